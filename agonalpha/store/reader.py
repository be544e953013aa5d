"""A read-only connection to a run. In WAL mode it neither blocks the daemon nor waits for it."""

import os
import sqlite3
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import RowMapping, bindparam, case, create_engine, func, select, text
from sqlalchemy.exc import DatabaseError
from sqlalchemy.pool import NullPool

from agonalpha.store.folder import DATABASE
from agonalpha.store.schema import REVISIONS, artifacts, calendars, calls, library, meta, steps
from sim_adapters.errors import StopError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from roles.artifact import Artifact
    from roles.library import Library
    from roles.llm.calls import ModelCall
    from sim_adapters.records import Pnl

PAID = text("simulations > 0")
"""Written out as in the index, for SQLite to use it."""

_PAID_STEP = select(steps).where(steps.c.request == bindparam("request"), PAID)
_CALLS = select(calls).where(calls.c.node == bindparam("node")).order_by(calls.c.number)
_ARTIFACT = select(artifacts).where(artifacts.c.node == bindparam("node"))


class NoRunError(StopError):
    """The folder holds no run, or one that was killed before its first commit."""


class Reader:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        database = folder / DATABASE
        missing = NoRunError(f"There is no run in {folder}. Start one with `agonalpha serve`, or name it with --run.")
        if not database.is_file():
            raise missing
        # Reading in WAL mode makes files beside the database, which a read-only copy of a run has no room for.
        sealed = not os.access(folder, os.W_OK) and not (folder / f"{DATABASE}-wal").exists()
        uri = f"{database.resolve().as_uri()}?mode=ro{'&immutable=1' * sealed}"
        engine = create_engine(
            "sqlite://", creator=lambda: sqlite3.connect(uri, uri=True, check_same_thread=False), poolclass=NullPool
        )
        try:
            self.connection = engine.connect()
            tables = self.connection.scalars(text("SELECT name FROM sqlite_master")).all()
            revision = tables and self.connection.scalar(text("SELECT version_num FROM alembic_version"))
        except (DatabaseError, UnicodeDecodeError) as error:
            raise StopError(f"{database} cannot be read as a run: {getattr(error, 'orig', error)}.") from None
        if revision not in REVISIONS:
            self.close()
            newer = StopError(f"{folder} was written by a newer agonalpha (format {revision}). Upgrade to open it.")
            raise newer if revision else missing
        self.calendar = lru_cache(maxsize=64)(self._calendar)

    def close(self) -> None:
        self.connection.close()

    def meta(self) -> dict[str, Any]:
        return {key: value for key, value in self.connection.execute(select(meta))}  # noqa: C416

    def paid_step(self, request: str) -> RowMapping | None:
        """The step that paid for the simulation with this hash. A run has at most one."""
        return self.connection.execute(_PAID_STEP, {"request": request}).mappings().first()

    def simulations(self, nodes: Collection[str] = ()) -> tuple[int, dict[str, int]]:
        """How many the run has been charged, and how many each of these nodes has."""
        total = func.sum(steps.c.simulations)
        by_node = select(steps.c.node, total).where(steps.c.node.in_(nodes)).group_by(steps.c.node)
        return self.connection.scalar(select(total).where(PAID)) or 0, dict(self.connection.execute(by_node).all())

    def frozen(self, node: str) -> RowMapping | None:
        return self.connection.execute(_ARTIFACT, {"node": node}).mappings().first()

    def artifact(self, node: str) -> "Artifact | None":
        from roles.artifact import Artifact, Report, Review

        row = self.frozen(node)
        if not row or not row["review"]:
            return None
        return Artifact(Report.model_validate_json(row["report"]), Review.model_validate_json(row["review"]))

    def calls(self, node: str) -> "list[ModelCall]":
        from roles.llm.calls import ModelCall, Reply, Request, Usage

        rows = self.connection.execute(_CALLS, {"node": node}).mappings()
        return [
            ModelCall(
                name=row["name"],
                request=Request.model_validate_json(row["request"]),
                reply=row["reply"] and Reply.model_validate_json(row["reply"]),
                error=row["error"],
                usage=Usage(**{name: row[name] for name in Usage.model_fields}),
            )
            for row in rows
        ]

    def spend(self, by: str) -> dict[str, dict[str, Any]]:
        """The number of model calls and their usage, for each `role` or `node`. Dollars are None if any is unpriced."""
        tokens = (func.sum(calls.c[name]).label(name) for name in ("input_tokens", "output_tokens", "cached_tokens"))
        usd = case((func.count(calls.c.usd) == func.count(), func.sum(calls.c.usd))).label("usd")
        query = select(calls.c[by], func.count().label("calls"), *tokens, usd).group_by(calls.c[by])
        rows = self.connection.execute(query).mappings()
        return {row[by]: {key: value for key, value in row.items() if key != by} for row in rows}

    def library(self) -> "Library":
        import numpy as np

        from roles.library import Library, LibraryEntry
        from sim_adapters.records import Pnl

        dates = lru_cache(lambda days: np.frombuffer(days, "<M8[D]"))
        rows = self.connection.execute(select(library).order_by(library.c.number))
        return Library(LibraryEntry(row.name, Pnl(dates(row.days), np.frombuffer(row.pnl, "<f4"))) for row in rows)

    def pnl(self, step: RowMapping | None) -> "Pnl | None":
        import numpy as np

        from sim_adapters.records import Pnl

        if not step or step["pnl"] is None:
            return None
        return Pnl(self.calendar(step["calendar"]), np.frombuffer(step["pnl"], "<f4"))

    def _calendar(self, name: str) -> "NDArray[np.datetime64]":
        import numpy as np

        days = self.connection.execute(select(calendars.c.days).where(calendars.c.id == name)).scalar_one()
        return np.frombuffer(days, "<M8[D]")
