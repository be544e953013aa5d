"""The only way from a pipeline to the outside. Each effect is a named step of the journal.

A resumed pipeline runs again from the top, and its finished steps answer from the record.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Protocol, TypeVar

from roles.artifact import Evidence, Report
from roles.calls import Reply, Request
from roles.library import Library
from roles.memory.memory import Lesson, Memory
from roles.portfolio.admission import RunPortfolio
from sim_adapters.inspection import SupportsInspection
from sim_adapters.records import Alpha, Pnl, Record, Result

T = TypeVar("T")


@dataclass(frozen=True)
class Simulation:
    """A finished simulation: its record, the step that paid for it, and its PnL if the simulator has given that."""

    evidence: Evidence
    pnl: Pnl | None

    @property
    def result(self) -> Result:
        return Result(self.evidence.record, self.pnl)


class Calls(Protocol):
    """Makes a node's calls to models."""

    @property
    def node(self) -> str:
        """The id of the node that this pipeline makes, such as `0007`."""

    async def call(self, name: str, request: Request, effect: Callable[[], Awaitable[Reply]]) -> Reply:
        """Make one call to a model within the budget, unless the journal has the reply to this name and prompt.

        If `effect` raises an `AgonAlphaError` other than `LostReplyError`, the call is taken to have cost nothing.
        """


class Steps(Calls, Protocol):
    """Runs a node's effects once, and on a resume answers them from the journal."""

    def random(self, name: str) -> Random:
        """A generator that depends on the run's seed, the node and `name` alone."""

    async def step(self, name: str, request: str, shape: type[T], effect: Callable[[], Awaitable[T]]) -> T:
        """Run `effect` and record its answer, unless the journal has one for this name and request.

        Args:
            name: Unique within the node. A proposer names its own steps below `Brief.step`.
            request: A text that changes whenever the recorded answer would no longer do.
            shape: The answer's type, which pydantic must be able to store as JSON.
            effect: Does the work.

        Returns:
            The answer, new or recorded.

        Raises:
            StopError: The answer is not of that type.
        """

    def answer(self, name: str, request: str, shape: type[T]) -> T | None:
        """The recorded answer of a step, or None if it has not finished."""

    async def commit(self) -> None:
        """Wait until the finished steps are on disk. Otherwise a kill may lose the latest, which then run again."""


class Simulations(Protocol):
    """The simulator behind the journal: a run pays for each alpha once. `name` is always the step's."""

    @property
    def inspector(self) -> SupportsInspection | None:
        """Looks at expressions without scoring them, if the simulator can. Use it only inside a step."""

    async def vet(self, name: str, alphas: Sequence[Alpha]) -> Sequence[str | None]:
        """For each alpha, why the simulator would not trust its score, or None. Free of charge."""

    async def simulate(self, name: str, alpha: Alpha, *, urgency: float) -> Simulation:
        """Simulate, or answer from the run's record. Raises `RepairError` if the platform rejects the alpha.

        Where a simulator gives the PnL and the yearly table only on request, they come from `details` alone.
        """

    async def details(self, alpha: Alpha) -> Result:
        """A simulated alpha's record with its yearly table and PnL, fetched if the simulator left them out."""

    def recorded(self, alpha: Alpha) -> Simulation | None:
        """What the journal holds for this alpha, if the run has simulated it."""

    async def confirm(self, name: str, record: Record) -> Record | None:
        """The platform's record, got anew past every cache; None if this simulator cannot give one."""

    async def look_ahead(self, name: str, alpha: Alpha) -> Sequence[str] | None:
        """How earlier weights change when the data is cut short: empty if they do not, None if there is no telling."""


class SharedState(Protocol):
    """What all pipelines of a run read and change. It moves on while a node is at work."""

    @property
    def memory(self) -> Memory:
        """What the run has learnt by now. Read it only inside a step, whose answer the journal keeps."""

    @property
    def portfolio(self) -> RunPortfolio:
        """The portfolio as it is now. Read it only inside a step, too."""

    def learn(self, lesson: Lesson) -> None:
        """Update the memory and the portfolio. Only as the last act of a step, so that all is stored together."""

    def turns(self, queue: str) -> int:
        """How many items the run's pipelines have taken from a named queue of things to try."""

    def take_turn(self, queue: str) -> int:
        """Take that queue's next item, and give its index. Only in a step that awaits nothing afterwards."""

    async def library(self, name: str) -> Library:
        """The library as it was when the step `name` first ran."""

    async def claim(self, name: str, alpha: Alpha) -> str:
        """Take `alpha` as this node's winner unless another node has, and give the node that holds it."""


class Reports(Protocol):
    """Stores a node's report, which cannot change afterwards."""

    async def freeze(self, report: Report) -> str:
        """Store the report for good and give its hash."""

    def frozen(self) -> tuple[Report, str] | None:
        """The report and its hash, if an earlier run of this pipeline got that far."""


class Context(Steps, Simulations, SharedState, Reports, Protocol):
    """All that one node's pipeline may do. A proposer gets it as `Brief.context`, and a reviewer as an argument."""


async def gather_to_completion(effects: Iterable[Awaitable[T]]) -> list[T]:
    """Await effects at once. If one fails the others still finish first, so nothing that was paid for is abandoned."""
    answers = []
    for answer in await asyncio.gather(*effects, return_exceptions=True):
        if isinstance(answer, BaseException):
            raise answer
        answers.append(answer)
    return answers
