"""The `Context` of a node that is at work: each effect is answered from the journal, or else run and recorded."""

import json
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from pydantic import ValidationError

from agonalpha.journal.history import NodeHistory, adapter, call_key, request_text, simulation_of
from agonalpha.journal.journal import Journal
from agonalpha.journal.simulations import SimulationStep
from agonalpha.logs import log_step
from agonalpha.store.records import ArtifactRow, StepRow
from roles.artifact import Report, Review
from roles.calls import Reply, Request
from roles.context import Simulation, gather_to_completion
from roles.library import Library
from roles.memory.memory import Lesson, Memory
from roles.portfolio.admission import RunPortfolio
from roles.step_id import OPENING, StepId
from sim_adapters.base_model import digest
from sim_adapters.errors import RepairError, StopError
from sim_adapters.inspection import SupportsInspection
from sim_adapters.keys import request_key
from sim_adapters.protocol import SupportsConfirm, SupportsDetails, SupportsLookAhead, SupportsVet
from sim_adapters.records import Alpha, Record, Result

T = TypeVar("T")


class NodeContext(NodeHistory):
    """One run of one node's pipeline. All that the node did before must be committed. See `Context` for the methods."""

    def __init__(self, journal: Journal, node: str, seed: int) -> None:
        super().__init__(journal.reader, node, seed, isinstance(journal.simulator, SupportsDetails))
        self._journal = journal
        self._paid: dict[Alpha, SimulationStep] = {}
        self._waiting: Counter[str] = Counter()
        self._artifact = journal.reader.frozen(node)

    @property
    def waiting_for(self) -> str:
        """The effects that are under way, in words."""
        waiting = (+self._waiting).items()
        return ", ".join(what.replace("{count}", str(n)).replace("{s}", "s" * (n > 1)) for what, n in waiting)

    @property
    def has_paid(self) -> bool:
        """Whether discarding the node would lose anything. Candidates count: any proposer may have paid for them."""
        return bool(self._replies) or any(name == OPENING for name, _ in self._answers)

    @property
    def memory(self) -> Memory:
        return self._journal.stored_memory.learner.memory

    @property
    def portfolio(self) -> RunPortfolio:
        return self._journal.stored_memory.learner.portfolio

    @property
    def inspector(self) -> SupportsInspection | None:
        return simulator if isinstance(simulator := self._journal.simulator, SupportsInspection) else None

    def learn(self, lesson: Lesson) -> None:
        self._journal.stored_memory.learn(lesson)

    def turns(self, queue: str) -> int:
        return self._journal.stored_memory.turns.get(queue, 0)

    def take_turn(self, queue: str) -> int:
        return self._journal.stored_memory.take_turn(queue)

    async def step(
        self, name: str, request: str, shape: type[T], effect: Callable[[], Awaitable[T]], kind: str = "step"
    ) -> T:
        key = name, digest(request)
        if key in self._answers:
            recorded: T = adapter(shape).validate_json(self._answers[key])
            return recorded
        with self._waits(name, StepId.of(self.node, name).in_words):
            given = await effect()
        try:  # an answer that cannot be read back would fail every resume
            answer: T = adapter(shape).validate_python(given)
        except ValidationError as error:
            why = error.errors()[0]["msg"]
            raise StopError(f"Node {self.node}: the answer to {name} has the wrong type. {why}.") from None
        self._answers[key] = adapter(shape).dump_json(answer).decode("utf-8")
        self._journal.writer.save_step(StepRow(self.node, *key, kind, result=self._answers[key]))
        return answer

    async def commit(self) -> None:
        await self._journal.writer.commit()

    async def call(self, name: str, request: Request, effect: Callable[[], Awaitable[Reply]]) -> Reply:
        if (key := call_key(name, request)) not in self._replies:
            with self._waits(name, f"a reply from {request.model}"):
                self._replies[key] = await self._journal.model_calls.call(self.node, name, request, effect)
        return self._replies[key]

    async def vet(self, name: str, alphas: Sequence[Alpha]) -> Sequence[str | None]:
        simulator = self._journal.simulator
        if not alphas or not isinstance(simulator, SupportsVet):
            return [None] * len(alphas)

        async def refusal(alpha: Alpha) -> str | None:
            try:
                await simulator.vet(alpha)
            except RepairError as error:
                return str(error)
            return None

        request = request_text(alphas)
        return await self.step(name, request, list[str | None], lambda: gather_to_completion(map(refusal, alphas)))

    async def simulate(self, name: str, alpha: Alpha, *, urgency: float) -> Simulation:
        request, step = request_key(alpha), StepId.of(self.node, name)
        paid = self._paid[alpha] = self._journal.simulations.open(self.node, name, request)
        with self._waits(name, "{count} simulation{s}" + (f" of pass {step.pass_number}" if step.pass_number else "")):
            result = await self._journal.simulations.result(paid, alpha, self.node, urgency)
        simulation = self._as_simulated(name, paid.row, result)
        if simulation.evidence.origin == "cached":
            self._journal.writer.save_step(
                StepRow(self.node, name, request, "cached", result=json.dumps(paid.row.source))
            )
        return simulation

    async def details(self, alpha: Alpha) -> Result:
        paid = self._find(alpha)
        assert paid
        if paid.result and paid.result.pnl:
            return paid.result
        with self._waits(paid.row.name, "{count} download{s} of PnL"):
            return await self._journal.simulations.fetch_details(paid)

    def recorded(self, alpha: Alpha) -> Simulation | None:
        paid = self._find(alpha)
        return simulation_of(paid.row, paid.result) if paid and paid.result else None

    async def confirm(self, name: str, record: Record) -> Record | None:
        if not isinstance(simulator := self._journal.simulator, SupportsConfirm):
            return None
        return await self.step(name, request_text([record.alpha]), Record, lambda: simulator.confirm(record))

    async def look_ahead(self, name: str, alpha: Alpha) -> Sequence[str] | None:
        if not isinstance(simulator := self._journal.simulator, SupportsLookAhead):
            return None

        async def leaks() -> list[str]:
            leak = await simulator.look_ahead(alpha)
            return [leak] if leak else []

        return await self.step(name, request_text([alpha]), list[str], leaks)

    async def library(self, name: str) -> Library:
        async def size() -> int:
            return len(self._journal.library.history)

        return self._journal.library.as_it_was(await self.step(name, "", int, size, "library"))

    async def claim(self, name: str, alpha: Alpha) -> str:
        async def holder() -> str:
            return self._journal.claims.setdefault(request_key(alpha), self.node)

        return await self.step(name, request_text([alpha]), str, holder, "claim")

    async def freeze(self, report: Report) -> str:
        content = report.model_dump_json(indent=1) + "\n"
        self._artifact = ArtifactRow(self.node, digest(content), content)
        self._journal.writer.save_artifact(self._artifact)
        self._journal.writer.event("report", node=self.node, hash=self._artifact.report_hash)
        await self._journal.writer.commit()
        return self._artifact.report_hash

    def frozen(self) -> tuple[Report, str] | None:
        if not self._artifact:
            return None
        return Report.model_validate_json(self._artifact.report), self._artifact.report_hash

    def save_review(self, review: Review) -> None:
        """Store the verdict beside the frozen report."""
        assert self._artifact
        self._journal.writer.save_artifact(replace(self._artifact, review=review.model_dump_json(indent=1) + "\n"))

    def _find(self, alpha: Alpha) -> SimulationStep | None:
        if alpha not in self._paid and (paid := self._journal.simulations.find(request_key(alpha))):
            self._paid[alpha] = paid
        return self._paid.get(alpha)

    @contextmanager
    def _waits(self, step: str, what: str) -> Iterator[None]:
        """In `what`, `{count}` stands for how many are under way, and `{s}` for their plural."""
        self._waiting[what] += 1
        try:
            with log_step(step):
                yield
        finally:
            self._waiting[what] -= 1
