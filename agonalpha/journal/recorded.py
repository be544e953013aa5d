"""The `Context` of a completed node, for running it again. It asks no simulator and no model, and writes nothing."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

from pydantic import ValidationError

from agonalpha.journal.history import NodeHistory, call_key, request_text, simulation_of
from agonalpha.journal.simulations import result_of
from agonalpha.store.reader import Reader
from agonalpha.store.records import StepRow
from roles.artifact import Artifact, Report
from roles.calls import Reply, Request
from roles.context import Simulation
from roles.library import Library
from roles.step_id import StepId
from sim_adapters.base_model import digest
from sim_adapters.errors import RepairError
from sim_adapters.keys import request_key
from sim_adapters.records import Alpha, Record, Result

T = TypeVar("T")


class DepartureError(Exception):
    """A pipeline that is run again has left the path that its journal holds."""


class AbsentRole:
    """Stands in for a proposer or a reviewer whose answers all come from the journal."""

    reruns = 0

    def __init__(self, name: str) -> None:
        self.name = name

    async def _ask(self, *_: Any, **__: Any) -> NoReturn:
        raise DepartureError(f"it asks {self.name} for an answer that the journal lacks")

    propose = repair = revise = explain = review = _ask


class RecordedContext(NodeHistory):
    """Answers every effect from the journal, and raises `DepartureError` where the journal has no answer.

    The steps of the roles in `rerun` are the exception: they read their model's recorded replies anew.
    """

    def __init__(
        self,
        reader: Reader,
        stored: Artifact,
        node: str,
        library: Library,
        seed: int = 0,
        details_on_request: bool = False,
        rerun: Collection[str] = (),
    ) -> None:
        super().__init__(reader, node, seed, details_on_request)
        self._stored = stored
        self._library = library
        self._rerun = rerun
        self._names = {name for name, _ in self._answers}
        self._own = {step.request: step for step in self._steps if step.kind == "simulation"}
        self._found: dict[Alpha, tuple[StepRow | None, Result | None]] = {}

    inspector = None

    def _moved_on(self, *_: object) -> NoReturn:
        raise DepartureError("it uses the run's shared state outside a recorded step")

    memory = portfolio = property(_moved_on)
    learn = turns = take_turn = _moved_on

    async def step(self, name: str, request: str, shape: type[T], effect: Callable[[], Awaitable[T]]) -> T:
        answer: T = self._answer(name, request, shape)
        return await effect() if self._rerun and StepId.of(self.node, name).role in self._rerun else answer

    async def commit(self) -> None:
        return None

    async def call(self, name: str, request: Request, effect: Callable[[], Awaitable[Reply]]) -> Reply:
        if reply := self._replies.get(call_key(name, request)):
            return reply
        raise DepartureError(f"the journal has no reply to the prompt of its call {name}")

    async def vet(self, name: str, alphas: Sequence[Alpha]) -> Sequence[str | None]:
        return self._if_asked(name, alphas, list[str | None]) or [None] * len(alphas)

    async def simulate(self, name: str, alpha: Alpha, *, urgency: float) -> Simulation:
        step, result = self._find(alpha)
        if step and step.state == "rejected":
            raise RepairError(step.result)
        if not step or not result:
            raise DepartureError("it asks for a simulation that the journal lacks")
        return self._as_simulated(name, step, result)

    async def details(self, alpha: Alpha) -> Result:
        _, result = self._find(alpha)
        if not result or not result.pnl:
            raise DepartureError("it asks for a PnL that the journal lacks")
        return result

    def recorded(self, alpha: Alpha) -> Simulation | None:
        step, result = self._find(alpha)
        return simulation_of(step, result) if step and result else None

    async def confirm(self, name: str, record: Record) -> Record | None:
        return self._if_asked(name, [record.alpha], Record)

    async def look_ahead(self, name: str, alpha: Alpha) -> Sequence[str] | None:
        return self._if_asked(name, [alpha], list[str])

    async def library(self, name: str) -> Library:
        return self._library.as_it_was(self._answer(name, "", int))

    async def claim(self, name: str, alpha: Alpha) -> str:
        return str(self._answer(name, request_text([alpha]), str))

    async def freeze(self, report: Report) -> str:
        ours, theirs = (each.model_dump() for each in (report, self._stored.report))
        if parts := [part for part in ours | theirs if ours.get(part) != theirs.get(part)]:
            raise DepartureError(f"its report differs in {', '.join(parts)}")
        return self._stored.review.report_hash

    def frozen(self) -> None:
        return None

    def _answer(self, name: str, request: str, shape: type[Any]) -> Any:
        if (name, digest(request)) in self._answers:
            with suppress(ValidationError):  # an answer in a shape that this version no longer asks for
                return self.answer(name, request, shape)
        raise DepartureError(f"the journal has no answer to its step {name}")

    def _if_asked(self, name: str, alphas: Sequence[Alpha], shape: type[T]) -> T | None:
        """The answer to a step that only some simulators can take; None if the run's simulator could not."""
        return self._answer(name, request_text(alphas), shape) if name in self._names else None

    def _find(self, alpha: Alpha) -> tuple[StepRow | None, Result | None]:
        if alpha not in self._found:
            request = request_key(alpha)
            step = self._own.get(request)
            if not step or not (step.simulations or step.state == "rejected"):
                step = self._reader.paid_step(request)
            self._found[alpha] = step, result_of(step) if step else None
        return self._found[alpha]
