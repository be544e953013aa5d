"""A pipeline's calls to its proposer, each a step of the journal."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from roles.artifact import Artifact, Candidate, Prose, Refusal, Trial, Winner, parent_of
from roles.memory.memory import Lesson
from roles.proposers.base import Brief, Proposal, Proposer
from roles.tournament.memory_update import record_lesson

T = TypeVar("T")


def withhold_if_fabricated(ancestor: Artifact) -> Artifact:
    """An ancestor as a proposer may see it: a fabricated report keeps only its verdict."""
    if not ancestor.fabricated:
        return ancestor
    blank = {"prose": Prose(hypothesis=""), "score": 0.0, "winner": None, "trials": ()}
    findings = tuple(finding.model_copy(update={"message": "withheld"}) for finding in ancestor.review.findings)
    return Artifact(ancestor.report.model_copy(update=blank), ancestor.review.model_copy(update={"findings": findings}))


@dataclass(frozen=True)
class ProposerCalls:
    """Briefs a proposer, journals what it answers, and fits the answer to what was asked.

    Each call takes its step's name. `brief` holds what all calls share.
    """

    proposer: Proposer
    brief: Brief

    def knowing(
        self, hypothesis: str, trials: Sequence[Trial], gains: Mapping[str, float] | None = None
    ) -> "ProposerCalls":
        """The same calls, with a brief that tells how far the tournament has come."""
        return replace(self, brief=replace(self.brief, hypothesis=hypothesis, trials=tuple(trials), gains=gains or {}))

    async def propose(self, name: str, count: int) -> Proposal:
        """At most `count` candidates. In a node's first attempt the user's seed, if any, comes first."""
        proposal = await self._ask(name, [str(count)], Proposal, lambda brief: self.proposer.propose(brief, count))
        context, seed, candidates = self.brief.context, self.brief.steer.seed, proposal.candidates
        lesson = Lesson(node=context.node, parent=parent_of(self.brief.ancestors), hypothesis=proposal.hypothesis)
        await record_lesson(context, f"{name}/tell", lesson)
        if seed and not self.brief.trials:
            given = (seed, *self.brief.steer.companions)
            candidates = (*given, *(each for each in candidates if each not in given))
        return Proposal(hypothesis=proposal.hypothesis, candidates=candidates[:count])

    async def repair(self, name: str, refusals: Sequence[Refusal]) -> list[Candidate | None]:
        """Exactly one answer for each refusal."""
        asked = [refusal.model_dump_json() for refusal in refusals]
        return await self._ask_for_each(name, asked, lambda brief: self.proposer.repair(brief, refusals))

    async def revise(self, name: str, survivors: Sequence[Trial]) -> list[Candidate | None]:
        """Exactly one answer for each survivor."""
        asked = [trial.id + trial.candidate.model_dump_json() for trial in survivors]
        return await self._ask_for_each(name, asked, lambda brief: self.proposer.revise(brief, survivors))

    async def explain(self, winner: Winner | None) -> Prose:
        """The report's prose, with its placeholders still unfilled."""
        asked = [winner.alpha.model_dump_json()] if winner else []
        return await self._ask("explain", asked, Prose, lambda brief: self.proposer.explain(brief, winner))

    async def _ask_for_each(
        self, name: str, asked: list[str], call: Callable[[Brief], Awaitable[Any]]
    ) -> list[Candidate | None]:
        answers = await self._ask(name, asked, list[Candidate | None], call)
        return [*answers, *[None] * len(asked)][: len(asked)]

    async def _ask(self, name: str, asked: list[str], shape: type[T], call: Callable[[Brief], Awaitable[T]]) -> T:
        context, ancestors = self.brief.context, [withhold_if_fabricated(each) for each in self.brief.ancestors]
        brief = replace(self.brief, step=name, random=context.random(name), ancestors=ancestors)
        return await context.step(name, "\n".join(asked), shape, lambda: call(brief))
