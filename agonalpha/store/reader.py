"""A read-only connection to a run. In WAL mode it neither blocks the daemon nor waits for it."""

import sqlite3
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import RowMapping, bindparam, create_engine, select, text
from sqlalchemy.exc import DatabaseError
from sqlalchemy.pool import NullPool

from agonalpha.store.folder import DATABASE
from agonalpha.store.schema import REVISIONS, artifacts, calendars, meta, steps
from sim_adapters.errors import StopError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from roles.artifact import Artifact
    from sim_adapters.records import Pnl

PAID = text("simulations > 0")
"""Written out as in the index, for SQLite to use it."""

_PAID_STEP = select(steps).where(steps.c.request == bindparam("request"), PAID)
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
        uri = f"{database.resolve().as_uri()}?mode=ro"
        engine = create_engine(
            "sqlite://", creator=lambda: sqlite3.connect(uri, uri=True, check_same_thread=False), poolclass=NullPool
        )
        try:
            self.connection = engine.connect()
            tables = self.connection.scalars(text("SELECT name FROM sqlite_master")).all()
            revision = tables and self.connection.scalar(text("SELECT version_num FROM alembic_version"))
        except DatabaseError as error:
            raise StopError(f"{database} cannot be read as a run: {error.orig}.") from None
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

    def frozen(self, node: str) -> RowMapping | None:
        return self.connection.execute(_ARTIFACT, {"node": node}).mappings().first()

    def artifact(self, node: str) -> "Artifact | None":
        from roles.artifact import Artifact, Report, Review

        row = self.frozen(node)
        if not row or not row["review"]:
            return None
        return Artifact(Report.model_validate_json(row["report"]), Review.model_validate_json(row["review"]))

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
