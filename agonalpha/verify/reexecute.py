"""Run a stored run's nodes again from their journals. No simulator and no model is asked, and nothing is written.

The tournament and the audits are computed anew, and a model's replies are read anew. A proposer that calls no model
answers from the record, because what it saw of the run's memory has moved on.
"""

import re
from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from sqlalchemy import select

from agonalpha.daemon.resume import CAPABILITIES, Setup, pinned_setups, read_setups
from agonalpha.daemon.steering import steer_of
from agonalpha.journal.journal import Journal, NodeContext
from agonalpha.store.reader import Reader
from agonalpha.store.schema import nodes
from roles.artifact import Artifact, Report
from roles.llm.calls import Reply, Request
from roles.pipeline import Pipeline
from scheduler.replay import Difference
from sim_adapters.base_model import digest
from sim_adapters.errors import StopError

T = TypeVar("T")

_ROLE_STEPS = {"proposer": r"(.*/)?(propose|revise|repair\d+|explain)", "reviewer": "review/reviewer"}


class _DepartureError(Exception):
    """The pipeline has left the path that its journal holds."""


class _Absent:
    """Stands for a simulator or a role that is not to be asked."""

    reruns = 0

    def __init__(self, name: str = "") -> None:
        self.name = name

    async def start(self, *_: object, **__: object) -> NoReturn:
        raise _DepartureError("it asks for a simulation that the journal lacks")

    result = details = start


class _Unwritten:
    """Stands for the writer."""

    def put(self, *_: object, **__: object) -> None:
        pass

    note = event = put

    async def commit(self) -> None:
        pass


class _Rerun(NodeContext):
    def __init__(self, journal: Journal, stored: Artifact, seed: int, roles: set[str]) -> None:
        super().__init__(journal, stored.report.node, seed)
        self._stored = stored
        self._anew = re.compile("|".join(_ROLE_STEPS[role] for role in roles))

    async def step(
        self, name: str, request: str, shape: type[T], effect: Callable[[], Awaitable[T]], kind: str = "step"
    ) -> T:
        if (name, digest(request)) not in self._answers:
            raise _DepartureError(f"the journal has no answer to its step {name}")
        return await (effect() if self._anew.fullmatch(name) else super().step(name, request, shape, effect))

    async def call(self, name: str, request: Request, effect: Callable[[], Awaitable[Reply]]) -> Reply:
        if (name, request.instructions, request.prompt) not in self._replies:
            raise _DepartureError(f"the journal has no reply to the prompt of its call {name}")
        return await super().call(name, request, effect)

    def frozen(self) -> None:
        return None

    async def freeze(self, report: Report) -> str:
        ours, theirs = (each.model_dump() for each in (report, self._stored.report))
        if parts := [part for part in ours if ours[part] != theirs[part]]:
            raise _DepartureError(f"its report differs in {', '.join(parts)}")
        return self._stored.review.report_hash


async def reexecute(folder: Path) -> tuple[int, Difference | None]:
    """How many completed nodes arrive at their stored report and verdict, and the first that does not."""
    with closing(Reader(folder)) as reader:
        setups, texts = read_setups(reader), reader.meta().get("texts", {})
        if not setups:
            raise StopError(f"{folder} was made from a log, so it has no journal to execute.")
        artifact = lru_cache(maxsize=128)(reader.artifact)
        rows = reader.connection.execute(select(nodes).where(nodes.c.status == "done").order_by(nodes.c.settled)).all()
        parents, journals = {row.id: row.parent for row in rows}, dict[int, Journal]()
        pinned = pinned_setups(reader, parents)
        for count, row in enumerate(rows):
            before = [each for each in setups if each.first_event < row.settled]
            first = pinned.get(row.id, before[-1]).first_event
            spanned = [each for each in before if each.first_event >= first]
            if first not in journals:
                journals[first] = _journal(spanned[0], reader)
            lineage, node = list[Artifact](), row.id
            while node in parents and (found := artifact(node)):
                lineage, node = [found, *lineage], parents[node]
            try:
                await _again(spanned, texts, journals[first], lineage, row.steer)
            except _DepartureError as departure:
                message = f"node {row.id} was run again, and {departure}"
                return count, Difference(row.settled, "execute", row.id, None, None, message)
        return len(rows), None


def _journal(setup: Setup, reader: Reader) -> Journal:
    absent: Any = _Absent()
    unwritten: Any = _Unwritten()
    journal = Journal(setup.config, absent, setup.platform, unwritten, reader, [])
    for capability in CAPABILITIES:
        setattr(journal, capability, absent if capability in setup.capabilities else None)
    return journal


async def _again(
    spanned: list[Setup], texts: dict[str, Any], journal: Journal, lineage: list[Artifact], steer: Any
) -> None:
    """`spanned` are the setups that the node has worked under. A role that changed among them is not run anew."""
    *ancestors, stored = lineage
    setup, config = spanned[0], spanned[0].config
    called = {call.request.role for call in journal.reader.calls(stored.report.node)}
    roles: dict[str, Any] = {
        role: section.build(texts[role])
        for role in called
        if (section := getattr(config, role)).models and all(getattr(each.config, role) == section for each in spanned)
    }
    proposer: Any = roles.get("proposer") or _Absent(stored.report.proposer)
    reviewer: Any = roles.get("reviewer") or ("reviewer" in stored.review.audits and _Absent(stored.review.reviewer))
    platform = replace(setup.platform, name=stored.report.platform)
    pipeline = Pipeline(
        platform, config.tournament_rules, config.objective, proposer, reviewer or None, config.remembers
    )
    again = await pipeline.run(
        _Rerun(journal, stored, config.seed, set(roles)), ancestors, steer_of(steer, config.limits)
    )
    if again.review != stored.review:
        raise _DepartureError(
            f"its review differs: the verdict was {stored.review.verdict}, now {again.review.verdict}"
        )
