"""The only way from a pipeline to the outside. Each effect is a named step of the journal.

A resumed pipeline runs again from the top, and its finished steps answer from the record.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Protocol, TypeVar

from roles.artifact import Evidence, Report
from sim_adapters.records import Alpha, Pnl, Record, Result

T = TypeVar("T")


@dataclass(frozen=True)
class Member:
    """An alpha of the library."""

    name: str
    pnl: Pnl


@dataclass(frozen=True)
class Simulation:
    evidence: Evidence
    pnl: Pnl | None


class Context(Protocol):
    @property
    def node(self) -> str: ...

    def random(self, name: str) -> Random:
        """A generator that depends on the seed, the node and `name` alone."""

    async def step(self, name: str, request: str, shape: type[T], effect: Callable[[], Awaitable[T]]) -> T:
        """Run `effect` and record its answer, unless the journal has one for this name and request."""

    async def vet(self, alpha: Alpha) -> None:
        """Raise `RepairError` if the simulator would not trust this alpha's score. Free of charge."""

    async def simulate(self, name: str, alpha: Alpha, *, urgency: float) -> Simulation:
        """Simulate, or answer from the run's record. Raises `RepairError` if the platform rejects the alpha."""

    async def details(self, source: str, alpha: Alpha) -> Result | None:
        """What the step `source` recorded for this alpha, with its yearly table and PnL; None if there is none."""

    async def recorded(self, source: str, alpha: Alpha) -> Result | None:
        """The same, as far as the journal holds it: the platform is not asked."""

    async def confirm(self, name: str, record: Record) -> Record | None:
        """The platform's record, got anew past every cache; None if this simulator cannot give one."""

    async def look_ahead(self, name: str, alpha: Alpha) -> Sequence[str] | None:
        """How earlier weights change when the data is cut short; None if this simulator cannot tell."""

    async def library(self, name: str) -> Sequence[Member]:
        """The library as it was when this step first ran."""

    async def claim(self, name: str, alpha: Alpha) -> str:
        """Take `alpha` as this node's winner unless another node has, and give the node that holds it."""

    async def freeze(self, report: Report) -> str:
        """Store the report for good and give its hash."""
