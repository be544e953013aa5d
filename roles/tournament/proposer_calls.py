"""A pipeline's calls to its proposer, each a step of the journal."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from roles.artifact import Artifact, Candidate, Prose, Refusal, Trial, Winner, parent_of
from roles.context import Context
from roles.memory.memory import Lesson
from roles.memory.update import record_lesson
from roles.proposers.base import Brief, Proposal, Proposer
from roles.steering import Steer
from sim_adapters.protocol import Platform

T = TypeVar("T")


def withheld(ancestor: Artifact) -> Artifact:
    """An ancestor as a proposer may see it: a fabricated report keeps only its verdict."""
    if not ancestor.fabricated:
        return ancestor
    blank = {"prose": Prose(hypothesis=""), "score": 0.0, "winner": None, "trials": ()}
    findings = tuple(finding.model_copy(update={"message": "withheld"}) for finding in ancestor.review.findings)
    return Artifact(ancestor.report.model_copy(update=blank), ancestor.review.model_copy(update={"findings": findings}))


@dataclass
class ProposerCalls:
    """Briefs a proposer, and fits what it answers to what was asked."""

    context: Context
    proposer: Proposer
    platform: Platform
    ancestors: Sequence[Artifact]
    steer: Steer
    remembers: bool
    hypothesis: str = ""
    trials: Sequence[Trial] = field(default_factory=tuple)

    async def propose(self, name: str, count: int) -> Sequence[Candidate]:
        self.hypothesis = ""
        proposal = await self._ask(name, [str(count)], Proposal, lambda brief: self.proposer.propose(brief, count))
        self.hypothesis = proposal.hypothesis
        await record_lesson(
            self.context,
            f"{name}/tell",
            Lesson(node=self.context.node, parent=parent_of(self.ancestors), hypothesis=self.hypothesis),
        )
        seed = self.steer.seed
        if seed and not self.trials:
            return [seed, *(each for each in proposal.candidates if each != seed)][:count]
        return proposal.candidates[:count]

    async def repair(self, name: str, refusals: Sequence[Refusal]) -> list[Candidate | None]:
        asked = [refusal.model_dump_json() for refusal in refusals]
        return await self._each(name, asked, lambda brief: self.proposer.repair(brief, refusals))

    async def revise(self, name: str, survivors: Sequence[Trial]) -> list[Candidate | None]:
        asked = [trial.id + trial.candidate.model_dump_json() for trial in survivors]
        return await self._each(name, asked, lambda brief: self.proposer.revise(brief, survivors))

    async def explain(self, winner: Winner | None) -> Prose:
        asked = [winner.alpha.model_dump_json()] if winner else []
        return await self._ask("explain", asked, Prose, lambda brief: self.proposer.explain(brief, winner))

    async def _each(
        self, name: str, asked: list[str], call: Callable[[Brief], Awaitable[Any]]
    ) -> list[Candidate | None]:
        answers = await self._ask(name, asked, list[Candidate | None], call)
        return [*answers, *[None] * len(asked)][: len(asked)]

    async def _ask(self, name: str, asked: list[str], shape: type[T], call: Callable[[Brief], Awaitable[T]]) -> T:
        ancestors = [withheld(ancestor) for ancestor in self.ancestors]
        random = self.context.random(name)
        brief = Brief(
            self.context,
            name,
            random,
            self.platform,
            ancestors,
            self.hypothesis,
            tuple(self.trials),
            self.steer,
            self.remembers,
        )
        return await self.context.step(name, "\n".join(asked), shape, lambda: call(brief))
