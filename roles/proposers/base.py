"""The Proposer protocol. The tournament journals each answer, so a finished call is never made again."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Protocol

from roles.artifact import Artifact, Candidate, Prose, Refusal, Trial, Winner, parent_of
from roles.context import Context
from roles.memory.summary import summary
from roles.steering import Steer
from sim_adapters.base_model import FrozenModel
from sim_adapters.protocol import Platform


class Proposal(FrozenModel):
    hypothesis: str
    candidates: tuple[Candidate, ...]


@dataclass(frozen=True)
class Brief:
    """What a proposer knows at one call."""

    context: Context
    step: str
    """This call's name in the journal. A proposer's own steps are named below it."""
    random: Random
    """Seeded by the run's seed, the node and the step: the only randomness that a proposer may use."""
    platform: Platform
    ancestors: Sequence[Artifact]
    """The parent comes last. A fabricated one has no prose, winner or trials."""
    hypothesis: str
    """Empty until the proposer has stated one."""
    trials: Sequence[Trial]
    """This node's finished passes."""
    steer: Steer = field(default_factory=Steer)
    remembers: bool = False
    """Whether the proposer may read the run's memory, `context.memory`."""

    async def summary(self) -> str:
        """What the run has learnt, as a short text that stays the same on a resume. It may be empty."""
        if not self.remembers:
            return ""

        async def read() -> str:
            return summary(self.context.memory, self.platform.catalogue, self.context.node, parent_of(self.ancestors))

        return await self.context.step(f"{self.step}/memory", "", str, read)


class Proposer(Protocol):
    @property
    def name(self) -> str:
        """Recorded in each report."""

    async def propose(self, brief: Brief, count: int) -> Proposal:
        """A hypothesis and `count` candidates."""

    async def repair(self, brief: Brief, refusals: Sequence[Refusal]) -> Sequence[Candidate | None]:
        """For each refusal, in order, a mended candidate, or None to give up the slot."""

    async def revise(self, brief: Brief, survivors: Sequence[Trial]) -> Sequence[Candidate | None]:
        """For each survivor, in order, the version that the next pass simulates, or None to give up the slot."""

    async def explain(self, brief: Brief, winner: Winner | None) -> Prose:
        """The words of the report."""
