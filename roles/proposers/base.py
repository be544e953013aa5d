"""The Proposer protocol. The tournament journals each answer, so a finished call is never made again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Protocol

from roles.artifact import Artifact, Candidate, Prose, Refusal, Trial, Winner, parent_of
from roles.context import Context
from roles.memory.summary import summarise
from roles.objective import FITNESS, Objective
from roles.steering import Steer
from sim_adapters.base_model import FrozenModel
from sim_adapters.protocol import Platform


class Proposal(FrozenModel):
    """A proposer's opening move: one hypothesis, stated before any result, and the candidates that test it."""

    hypothesis: str
    candidates: tuple[Candidate, ...]


@dataclass(frozen=True)
class Brief:
    """What a proposer knows at one call."""

    context: Context
    """Journals any effect of the proposer's own."""
    step: str
    """This call's name in the journal. A proposer's own steps are named below it."""
    random: Random
    """Seeded by the run's seed, the node and the step: the only randomness that a proposer may use."""
    platform: Platform
    """The fields, operators and settings on offer."""
    ancestors: Sequence[Artifact]
    """The parent comes last. A fabricated one has no prose, winner or trials."""
    hypothesis: str
    """Empty until the proposer has stated one."""
    trials: Sequence[Trial]
    """This node's finished passes."""
    steer: Steer = field(default_factory=Steer)
    """The user's direction, seed and limits for this lineage."""
    remembers: bool = False
    """Whether the proposer may read the run's memory, `context.memory`."""
    objective: Objective = FITNESS
    """Gives a record's score."""
    gains: Mapping[str, float] = field(default_factory=dict)
    """By trial id, the t-statistic of what each finished trial added to the portfolio as it then was."""
    replaces: bool = False
    """Whether a near-copy of a node in the library takes its place if it scores higher, instead of being dropped."""

    async def summary(self) -> str:
        """What the run has learnt, as a short text that stays the same on a resume. It may be empty."""
        if not self.remembers:
            return ""

        async def read() -> str:
            return summarise(self.context.memory, self.platform.catalogue, self.context.node, parent_of(self.ancestors))

        return await self.context.step(f"{self.step}/memory", "", str, read)


class Proposer(Protocol):
    """Writes a tournament's candidates and its report's prose. Pass your own to `search(proposer=...)`.

    All workers share one instance. A method may raise any `AgonAlphaError`, which says what the search does next.
    """

    @property
    def name(self) -> str:
        """Recorded in each report."""

    async def propose(self, brief: Brief, count: int) -> Proposal:
        """Open a tournament.

        Args:
            brief: The platform, the lineage and the user's steering.
            count: How many candidates the first pass has room for.

        Returns:
            A hypothesis and its candidates. Any beyond `count` are ignored.
        """

    async def repair(self, brief: Brief, refusals: Sequence[Refusal]) -> Sequence[Candidate | None]:
        """Mend candidates that were refused before simulation.

        Args:
            brief: As for `propose`, with the hypothesis and the finished passes.
            refusals: Each candidate with the reason.

        Returns:
            For each refusal, in order, another candidate, or None to give up the slot.
        """

    async def revise(self, brief: Brief, survivors: Sequence[Trial]) -> Sequence[Candidate | None]:
        """Improve the trials that advance to the next pass.

        Args:
            brief: As for `propose`, with the hypothesis and the finished passes.
            survivors: The best trials of the last pass, best first.

        Returns:
            For each survivor, in order, the version to simulate next, or None to give up the slot.
        """

    async def explain(self, brief: Brief, winner: Winner | None) -> Prose:
        """Write the words of the report.

        Args:
            brief: As for `propose`, with the hypothesis and every trial.
            winner: None if every candidate was refused or dropped.

        Returns:
            Prose that cites the winner's figures by placeholders, such as `{sharpe}`.
        """
