"""Every query on a run. Records are parsed here, and heavy modules are imported only by the queries that need them."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, cast

from sqlalchemy import ColumnElement, Select, and_, bindparam, case, func, or_, select, text

from agonalpha.store.connection import NoRunError, connect, parsing
from agonalpha.store.raw import RawReader
from agonalpha.store.records import (
    REPLACES,
    ArtifactRow,
    CallSummary,
    Json,
    NodeRow,
    NodeStatus,
    RunMeta,
    SetupRow,
    Spend,
    StepRow,
)
from agonalpha.store.schema import (
    artifacts,
    calendars,
    calls,
    events,
    lessons,
    library,
    meta,
    models,
    nodes,
    setups,
    steps,
    turns,
)
from agonalpha.wording import command
from sim_adapters.errors import StopError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from roles.artifact import Artifact
    from roles.calls import ModelCall, Request
    from roles.library import Library
    from sim_adapters.records import Pnl, Record

NODE_ORDERS: dict[str, ColumnElement[Any]] = {
    "score": nodes.c.score.desc(),
    **{
        name: nodes.c.winner["metrics", name].as_float().desc()
        for name in ("sharpe", "net_sharpe", "returns", "net_returns")
    },
    **{name: nodes.c.winner["metrics", name].as_float().asc() for name in ("turnover", "drawdown")},
    "newest": nodes.c.number.desc(),
}
NODE_KINDS: dict[str, ColumnElement[bool]] = {
    "all": nodes.c.number > 0,
    "accepted": nodes.c.accepted.is_(True),
    "pending": nodes.c.status == "pending",
    "warned": nodes.c.warnings > 0,
    "fabricated": nodes.c.verdict == "fabricated",
    "discarded": nodes.c.status == "discarded",
}

# Both are written out as in their indexes, for SQLite to use those.
_PAID, _CLAIM = text("simulations > 0"), text("kind = 'claim'")

_TOKENS = ("input_tokens", "output_tokens", "cached_tokens")
_NODE = select(nodes).where(nodes.c.id == bindparam("node"))
_STEPS = select(steps).where(steps.c.node == bindparam("node"))
_PAID_STEP = select(steps).where(steps.c.request == bindparam("request"), _PAID)
_CALLS = select(calls).where(calls.c.node == bindparam("node")).order_by(calls.c.number)
_ARTIFACT = select(*artifacts.c["node", "report_hash", "report", "review"]).where(artifacts.c.node == bindparam("node"))


def stored_meta(folder: Path) -> RunMeta:
    """The facts about the run in a folder; none if there is no run yet."""
    try:
        with closing(Reader(folder)) as reader:
            return reader.meta()
    except NoRunError:
        return {}


class Reader:
    """A read-only view of a run. Each query sees the latest commit, unless `snapshot` was called."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._db, revision = connect(folder)
        self.format = int(revision)
        """That in which the run is stored. The next command that writes to it brings it to the latest."""
        self.raw = RawReader(self._db)
        self._calendar = lru_cache(maxsize=64)(self._read_calendar)

    def close(self) -> None:
        """Let go of the database."""
        self._db.close()

    def snapshot(self) -> Self:
        """From the next query on, see only the commit that it saw, whatever a daemon writes afterwards."""
        self._db.rollback()
        self._db.exec_driver_sql("BEGIN")
        return self

    def meta(self) -> RunMeta:
        """The facts about the run as a whole."""
        return cast(RunMeta, dict(self._db.execute(select(meta.c.key, meta.c.value)).all()))

    def version(self) -> tuple[int, int]:
        """A value that changes with every event and every test on the validation period, for caches to go by."""
        tested = self._db.scalar(select(func.length(meta.c.value)).filter_by(key="validation"))
        return self.last_event(), tested or 0

    def setups(self) -> list[SetupRow]:
        """The configurations and platforms that the run has worked under, the earliest first."""
        return [SetupRow(*row) for *row, _ in self._db.execute(select(setups).order_by(setups.c.event))]

    # The tree

    def node(self, node: str) -> NodeRow:
        """The node with this id, where `7` stands for `0007`. Raises `StopError` if the run has none."""
        if row := self._db.execute(_NODE, {"node": node.zfill(4)}).first():
            return NodeRow(*row)
        raise StopError(f"{self.folder} has no node {node}. `{command(self.folder, 'tree show')}` lists them.")

    def nodes(self, status: NodeStatus | None = None, *, parent: str | None = None) -> list[NodeRow]:
        """All nodes, or those with this status or parent, in the order of dispatch."""
        wanted = {key: value for key, value in {"status": status, "parent": parent}.items() if value}
        return self._nodes(select(nodes).filter_by(**wanted))

    def outline(self) -> list[NodeRow]:
        """Every node, but without its `winner`, `decision` and `steer`, which take most of the time to read."""
        return self._nodes(select(*nodes.c[: nodes.c.keys().index("winner")], nodes.c.added))

    def leaders(self, top: int | None = None, accepted: bool | None = None) -> list[NodeRow]:
        """The nodes that have an alpha, the best first."""
        query = select(nodes).where(nodes.c.winner.is_not(None)).order_by(nodes.c.score.desc()).limit(top)
        return self._nodes(query if accepted is None else query.filter_by(accepted=accepted))

    def find_nodes(
        self, words: Sequence[str], node: str | None, kind: str | Sequence[str], order: str, offset: int, limit: int
    ) -> tuple[list[NodeRow], int]:
        """A page of `node` and then those whose expression, less its spaces, has all the words; and their number.

        `kind` is a key of `NODE_KINDS`, or the ids to choose among. `order` is a key of `NODE_ORDERS`.
        """
        tight, named = func.replace(func.replace(nodes.c.expression, " ", ""), "\n", ""), nodes.c.id == node
        wanted = [NODE_KINDS[kind] if isinstance(kind, str) else nodes.c.id.in_(kind)]
        if words:
            wanted.append(or_(named, and_(*(tight.icontains(word, autoescape=True) for word in words))))
        page = select(nodes).where(*wanted).order_by(named.desc(), NODE_ORDERS[order].nulls_last())
        return self._nodes(page.offset(offset).limit(limit)), self._db.scalar(select(func.count()).where(*wanted)) or 0

    def node_counts(self) -> dict[str, int]:
        """How many nodes are done, pending and discarded."""
        counts = self._db.execute(select(nodes.c.status, func.count()).group_by(nodes.c.status)).all()
        return {"done": 0, "pending": 0, "discarded": 0} | dict(counts)

    def accepted_count(self) -> int:
        """How many nodes were accepted into the library."""
        return self._db.scalar(select(func.count()).where(nodes.c.accepted)) or 0

    def best_score(self) -> float | None:
        """The highest score of any node; None until one has completed."""
        return cast(
            float | None,
            self._db.scalar(select(func.max(nodes.c.score)).where(nodes.c.verdict.is_distinct_from("fabricated"))),
        )

    def _nodes(self, query: Select[*tuple[Any, ...]]) -> list[NodeRow]:
        return [NodeRow(**row) for row in self._db.execute(query.order_by(nodes.c.number)).mappings()]

    # Reports and reviews

    def frozen(self, node: str) -> ArtifactRow | None:
        """A node's report and review as they are stored. A pending node has its report once that is frozen."""
        row = self._db.execute(_ARTIFACT, {"node": node}).first()
        return ArtifactRow(*row) if row else None

    def artifact(self, node: str) -> "Artifact | None":
        """A completed node's report and review."""
        from roles.artifact import Artifact, Report, Review

        row = self.frozen(node)
        if not row or not row.review:
            return None
        with parsing(self.folder, f"the report or the review of node {node}"):
            return Artifact(Report.model_validate_json(row.report), Review.model_validate_json(row.review))

    def report_hashes(self) -> dict[str, str]:
        """The hash that each report was frozen with, by node."""
        return dict(self._db.execute(select(artifacts.c.node, artifacts.c.report_hash)).all())

    def prose(self) -> dict[str, dict[str, str]]:
        """The hypothesis, rationale and lessons of each report, by node."""
        rows = self._db.execute(select(artifacts.c.node, func.json_extract(artifacts.c.report, "$.prose")))
        return {node: json.loads(prose) for node, prose in rows}

    # The journal

    def steps(self, node: str) -> list[StepRow]:
        """All of a node's steps, finished or not."""
        return [self._step(row) for row in self._db.execute(_STEPS, {"node": node}).all()]

    def paid_step(self, request: str) -> StepRow | None:
        """The step that paid for the simulation with this request key. A run has at most one."""
        row = self._db.execute(_PAID_STEP, {"request": request}).first()
        return self._step(row) if row else None

    def paid_steps(self) -> Iterator[StepRow]:
        """Every simulation that has a result."""
        return map(self._step, self._db.execute(select(steps).where(_PAID, steps.c.state == "result")))

    def simulation(self, request: str) -> "tuple[Record, Pnl]":
        """The record and the PnL of a node's winner or a portfolio's member, which always have both."""
        from sim_adapters.records import Record

        step = self.paid_step(request)
        if not step or not step.result or not step.pnl:
            raise StopError(f"The run lacks the evidence for an alpha. `{command(self.folder, 'verify')}` says more.")
        with parsing(self.folder, f"the record of {step.source}"):
            return Record.model_validate_json(step.result), step.pnl

    def simulations(self) -> int:
        """How many simulations the run has been charged."""
        return self._db.scalar(select(func.sum(steps.c.simulations)).where(_PAID)) or 0

    def simulations_by_node(self) -> dict[str, int]:
        """How many simulations each node has been charged, if any."""
        query = select(steps.c.node, func.sum(steps.c.simulations)).where(_PAID).group_by(steps.c.node)
        return dict(self._db.execute(query).all())

    def claims(self) -> dict[str, str]:
        """For the request key of each alpha that was taken as a winner, the node that took it."""
        rows = self._db.execute(select(steps.c.request, steps.c.result).where(_CLAIM))
        return {request: json.loads(node) for request, node in rows}

    def answers(self, name: str, among: Collection[str]) -> dict[str, str]:
        """By node, the recorded answer of the step `name`. Nodes that have not finished that step are left out."""
        query = select(steps.c.result).where(steps.c.name == name, steps.c.node == bindparam("node"))
        return {node: answer for node in among if (answer := self._db.scalar(query, {"node": node}))}

    def model(self, portfolio: str) -> str | None:
        """The JSON of the model that was fitted to the portfolio with this key, if it has been."""
        model: str | None = self._db.scalar(select(models.c.model).filter_by(portfolio=portfolio))
        return model

    def model_pnl(self, portfolio: str) -> "Pnl | None":
        """The daily PnL of the portfolio with this key in the search and validation periods, if it is stored."""
        import numpy as np

        row = self._db.execute(select(models.c.days, models.c.pnl).filter_by(portfolio=portfolio)).first()
        return _pnl(np.frombuffer(row.days, "<M8[D]"), row.pnl) if row else None

    def library(self) -> "Library":
        """The accepted and the known alphas, in the order in which they were added."""
        import numpy as np

        from roles.library import Library, LibraryEntry

        dates = lru_cache(lambda days: np.frombuffer(days, "<M8[D]"))
        scored = select(library, nodes.c.score).outerjoin(nodes, nodes.c.id == library.c.name)
        rows = self._db.execute(scored.order_by(library.c.number)).all()
        replaced = self.answers(REPLACES, [row.name for row in rows if row.score is not None])
        return Library(
            LibraryEntry(row.name, _pnl(dates(row.days), row.pnl), row.score, replaced.get(row.name)) for row in rows
        )

    def lessons(self, after: int) -> list[str]:
        """The memory's lessons after so many, each as JSON."""
        query = select(lessons.c.lesson).where(lessons.c.number > after).order_by(lessons.c.number)
        return list(self._db.scalars(query))

    def turns(self) -> dict[str, int]:
        """How many turns have been taken in each of the proposer's queues."""
        return dict(self._db.execute(select(turns)).all())

    def _step(self, row: Sequence[Any]) -> StepRow:
        *columns, calendar, values, _ = row
        return StepRow(*columns, None if values is None else _pnl(self._calendar(calendar), values))  # type: ignore[call-arg]

    def _read_calendar(self, name: str) -> "NDArray[np.datetime64]":
        import numpy as np

        return np.frombuffer(self._db.execute(select(calendars.c.days).filter_by(id=name)).scalar_one(), "<M8[D]")

    # Model calls

    def calls(self, node: str) -> "list[ModelCall]":
        """Every call that a node made to a model, in full."""
        from roles.calls import ModelCall, Reply, Request, Usage

        return [
            ModelCall(
                name=row["name"],
                request=Request.model_validate_json(row["request"]),
                reply=row["reply"] and Reply.model_validate_json(row["reply"]),
                error=row["error"],
                usage=Usage(**{name: row[name] for name in Usage.model_fields}),
            )
            for row in self._db.execute(_CALLS, {"node": node}).mappings()
        ]

    def latest_requests(self, count: int) -> "list[Request]":
        """What the run last asked of its models."""
        from roles.calls import Request

        query = select(calls.c.request).order_by(calls.c.number.desc()).limit(count)
        return [Request.model_validate_json(request) for request in self._db.scalars(query)]

    def call_summaries(self) -> list[CallSummary]:
        """Every model call of the run, without its prompt and reply."""
        models = func.json_extract(calls.c.request, "$.model"), func.json_extract(calls.c.reply, "$.answered_by")
        query = select(*calls.c["node", "name", "role"], *models, *calls.c[_TOKENS], calls.c.usd)
        return [CallSummary._make(row) for row in self._db.execute(query)]

    def spend(self, by: Literal["role", "node"], *, in_flight: bool | None = None) -> dict[str, Spend]:
        """What the calls of each role, or of each node, are charged: all, or those that are or are not in flight.

        A call is in flight, and charged at its bound, if it has no outcome and was made since the run's last start.
        """
        tokens = (func.sum(calls.c[name]).label(name) for name in _TOKENS)
        usd = case((func.count(calls.c.usd) == func.count(), func.sum(calls.c.usd))).label("usd")
        query = select(calls.c[by], func.count().label("calls"), *tokens, usd).group_by(calls.c[by])
        if in_flight is not None:
            recent = calls.c.number > self.meta().get("earlier_calls", 0)
            waiting = recent & calls.c.reply.is_(None) & calls.c.error.is_(None)
            query = query.where(waiting if in_flight else ~waiting)
        rows = self._db.execute(query).mappings()
        return {row[by]: cast(Spend, {key: value for key, value in row.items() if key != by}) for row in rows}

    # Events

    def event_lines(self) -> Sequence[str]:
        """Every event as a line of JSON, in order."""
        return self._db.scalars(select(events.c.line).order_by(events.c.number)).all()

    def events(self) -> list[Json]:
        """Every event, in order."""
        return list(map(json.loads, self.event_lines()))

    def last_event(self) -> int:
        """The number of the latest event."""
        return self._db.scalar(select(func.max(events.c.number))) or 0

    def event_count(self, *kinds: str) -> int:
        """How many events are of these types."""
        return self._db.scalar(select(func.count()).where(func.json_extract(events.c.line, "$.type").in_(kinds))) or 0


def _pnl(dates: "NDArray[np.datetime64]", values: bytes) -> "Pnl":
    import numpy as np

    from sim_adapters.records import Pnl

    return Pnl.unstack(dates, np.frombuffer(values, "<f4").reshape(-1, len(dates)))
