"""The journal: the `Context` through which a pipeline's every effect is recorded, and on a resume answered."""

import json
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from random import Random
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import select, text

from agonalpha.config.model import Config
from agonalpha.journal.budget import SimulationBudget
from agonalpha.journal.memory import StoredMemory
from agonalpha.journal.model_calls import ModelCalls
from agonalpha.journal.simulations import Simulations, SimulationStep
from agonalpha.store.reader import Reader
from agonalpha.store.schema import artifacts, library, steps
from agonalpha.store.writer import Writer
from roles.artifact import Evidence, Report
from roles.context import Simulation, gather_to_completion
from roles.library import Library, LibraryEntry
from roles.llm.calls import Reply, Request
from roles.memory.memory import Lesson, Memory
from roles.portfolio.admission import RunPortfolio
from roles.step_id import OPENING
from sim_adapters.base_model import digest
from sim_adapters.errors import RepairError, StopError
from sim_adapters.keys import request_key
from sim_adapters.protocol import Platform, Simulator, SupportsConfirm, SupportsDetails, SupportsLookAhead, SupportsVet
from sim_adapters.records import Alpha, Pnl, Record, Result

T = TypeVar("T")


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class Journal:
    """What the pipelines of a run share: its simulations, model calls, memory, library and the winners taken."""

    def __init__(
        self,
        config: Config,
        simulator: Simulator,
        platform: Platform,
        writer: Writer,
        reader: Reader,
        pending: Collection[str],
    ) -> None:
        self.writer = writer
        self.reader = reader
        self._objective = config.objective
        self.budget = SimulationBudget(config.caps.simulations, *reader.simulations(pending))
        self.simulations = Simulations(simulator, platform.metered, writer, reader, self.budget)
        self.spending = ModelCalls(config.caps, writer, reader, pending)
        self.remembering = StoredMemory(config.portfolio, config.seed, self._pnl, writer, reader)
        self.vets = simulator if isinstance(simulator, SupportsVet) else None
        self.confirms = simulator if isinstance(simulator, SupportsConfirm) else None
        self.cuts_short = simulator if isinstance(simulator, SupportsLookAhead) else None
        self.details = simulator if isinstance(simulator, SupportsDetails) else None
        claimed = select(steps.c.request, steps.c.result).where(text("kind = 'claim'"))
        self.claims: dict[str, str] = {
            request: json.loads(node) for request, node in reader.connection.execute(claimed)
        }
        self.library = reader.library()

    def shelve(self, name: str, pnl: Pnl) -> None:
        """Add to the library."""
        self.library.add(LibraryEntry(name, pnl))
        series = {"days": pnl.dates.astype("<M8[D]").tobytes(), "pnl": pnl.values.astype("<f4").tobytes()}
        self.writer.put(library, {"number": len(self.library), "name": name} | series)

    def _pnl(self, alpha: Alpha) -> Pnl:
        paid = self.simulations.find(request_key(alpha))
        assert paid and paid.result
        return self._objective.series(paid.result)


class NodeContext:
    """One run of one node's pipeline. All that the node did before must be committed."""

    def __init__(self, journal: Journal, node: str, seed: int) -> None:
        self.node = node
        self._seed = seed
        self._journal = journal
        self._paid: dict[Alpha, SimulationStep] = {}
        self._waiting: Counter[str] = Counter()
        finished = select(steps.c.name, steps.c.request, steps.c.result)
        finished = finished.where(steps.c.node == node, steps.c.state == "result", steps.c.kind != "simulation")
        self._answers = {
            (name, request): result for name, request, result in journal.reader.connection.execute(finished)
        }
        self._replies = {
            (call.name, call.request.instructions, call.request.prompt): call.reply
            for call in journal.reader.calls(node)
            if call.reply
        }
        self._artifact = dict(journal.reader.frozen(node) or {})

    @property
    def waiting_for(self) -> str:
        return ", ".join(f"{what} x{count}" if count > 1 else what for what, count in (+self._waiting).items())

    @property
    def has_paid(self) -> bool:
        """Whether discarding the node would lose anything. Candidates count: any proposer may have paid for them."""
        return bool(self._replies) or any(name == OPENING for name, _ in self._answers)

    @property
    def memory(self) -> Memory:
        return self._journal.remembering.learner.memory

    @property
    def portfolio(self) -> RunPortfolio:
        return self._journal.remembering.learner.portfolio

    def learn(self, lesson: Lesson) -> None:
        self._journal.remembering.learn(lesson)

    def turns(self, queue: str) -> int:
        return self._journal.remembering.turns.get(queue, 0)

    def take_turn(self, queue: str) -> int:
        return self._journal.remembering.turn(queue)

    def random(self, name: str) -> Random:
        return Random(f"{self._seed}/{self.node}/{name}")

    async def step(
        self, name: str, request: str, shape: type[T], effect: Callable[[], Awaitable[T]], kind: str = "step"
    ) -> T:
        key = name, digest(request)
        if key in self._answers:
            recorded: T = _adapter(shape).validate_json(self._answers[key])
            return recorded
        with self._waits(name):
            given = await effect()
        try:  # an answer that cannot be read back would fail every resume
            answer: T = _adapter(shape).validate_python(given)
        except ValidationError as error:
            why = error.errors()[0]["msg"]
            raise StopError(f"Node {self.node}: the answer to {name} has the wrong type. {why}.") from None
        self._answers[key] = _adapter(shape).dump_json(answer).decode("utf-8")
        self._record(*key, kind, self._answers[key])
        return answer

    def answer(self, name: str, request: str, shape: type[T]) -> T | None:
        stored = self._answers.get((name, digest(request)))
        return None if stored is None else _adapter(shape).validate_json(stored)

    async def call(self, name: str, request: Request, effect: Callable[[], Awaitable[Reply]]) -> Reply:
        key = name, request.instructions, request.prompt
        if key not in self._replies:
            with self._waits(request.model):
                self._replies[key] = await self._journal.spending.call(self.node, name, request, effect)
        return self._replies[key]

    async def vet(self, name: str, alphas: Sequence[Alpha]) -> Sequence[str | None]:
        vets = self._journal.vets
        if not vets or not alphas:
            return [None] * len(alphas)

        async def objection(alpha: Alpha) -> str | None:
            try:
                await vets.vet(alpha)
            except RepairError as error:
                return str(error)
            return None

        request = "\n".join(alpha.model_dump_json() for alpha in alphas)
        return await self.step(name, request, list[str | None], lambda: gather_to_completion(map(objection, alphas)))

    async def simulate(self, name: str, alpha: Alpha, *, urgency: float) -> Simulation:
        request = request_key(alpha)
        paid = self._paid[alpha] = self._journal.simulations.open(self.node, name, request)
        own = paid.source == f"{self.node}/{name}"
        with self._waits(f"{name.partition('/slot')[0].removesuffix('/simulate')} simulation"):
            result = await self._journal.simulations.result(paid, alpha, self.node, urgency)
        if not own:
            self._record(name, request, "cached", json.dumps(paid.source))
        if self._journal.details:  # whether they have been fetched by now differs from one run of a node to the next
            result = Result(result.record.model_copy(update={"yearly": ()}), None)
        evidence = Evidence(origin="simulated" if own else "cached", source=paid.source, record=result.record)
        return Simulation(evidence, result.pnl)

    async def details(self, alpha: Alpha) -> Result:
        paid = self._find(alpha)
        assert paid
        with self._waits("PnL"):
            return await self._journal.simulations.details(paid)

    def recorded(self, alpha: Alpha) -> Simulation | None:
        paid = self._find(alpha)
        if not paid or not paid.result:
            return None
        return Simulation(Evidence(origin="cached", source=paid.source, record=paid.result.record), paid.result.pnl)

    async def confirm(self, name: str, record: Record) -> Record | None:
        if confirms := self._journal.confirms:
            return await self.step(name, record.alpha.model_dump_json(), Record, lambda: confirms.confirm(record))
        return None

    async def look_ahead(self, name: str, alpha: Alpha) -> Sequence[str] | None:
        cuts_short = self._journal.cuts_short
        if not cuts_short:
            return None

        async def leaks() -> list[str]:
            leak = await cuts_short.look_ahead(alpha)
            return [leak] if leak else []

        return await self.step(name, alpha.model_dump_json(), list[str], leaks)

    async def library(self, name: str) -> Library:
        async def size() -> int:  # it only grows, so its size says all
            return len(self._journal.library)

        return self._journal.library.as_it_was(await self.step(name, "", int, size, "library"))

    async def claim(self, name: str, alpha: Alpha) -> str:
        async def holder() -> str:
            return self._journal.claims.setdefault(request_key(alpha), self.node)

        return await self.step(name, alpha.model_dump_json(), str, holder, "claim")

    async def freeze(self, report: Report) -> str:
        content = report.model_dump_json(indent=1) + "\n"
        self._artifact = {"node": self.node, "report": content, "report_hash": digest(content)}
        self._journal.writer.put(artifacts, self._artifact)
        self._journal.writer.event("report", node=self.node, hash=self._artifact["report_hash"])
        await self._journal.writer.commit()
        return digest(content)

    def frozen(self) -> tuple[Report, str] | None:
        if not self._artifact:
            return None
        return Report.model_validate_json(self._artifact["report"]), self._artifact["report_hash"]

    def attach(self, review: str) -> None:
        """Store the verdict beside the frozen report."""
        self._journal.writer.put(artifacts, self._artifact | {"review": review})

    def _find(self, alpha: Alpha) -> SimulationStep | None:
        if alpha not in self._paid and (paid := self._journal.simulations.find(request_key(alpha))):
            self._paid[alpha] = paid
        return self._paid.get(alpha)

    def _record(self, name: str, request: str, kind: str, result: str) -> None:
        row = {"node": self.node, "name": name, "request": request, "kind": kind, "result": result}
        self._journal.writer.put(steps, row | {"state": "result", "simulations": 0})

    @contextmanager
    def _waits(self, what: str) -> Iterator[None]:
        self._waiting[what] += 1
        try:
            yield
        finally:
            self._waiting[what] -= 1
