"""The pipeline that extends a lineage by one node: tournament, frozen report, review."""

from collections.abc import Sequence
from dataclasses import dataclass

from roles.artifact import Artifact, Report, parent_of
from roles.context import Context
from roles.memory.memory import Lesson
from roles.memory.update import record_lesson
from roles.proposers.base import Proposer
from roles.reviewers.base import Reviewer, review
from roles.reviewers.citations import filled
from roles.steering import Steer
from roles.tournament.proposer_calls import ProposerCalls
from roles.tournament.tournament import Tournament, TournamentRules
from sim_adapters.protocol import Platform


@dataclass(frozen=True)
class Pipeline:
    platform: Platform
    rules: TournamentRules
    proposer: Proposer
    reviewer: Reviewer | None = None
    remembers: bool = False

    @property
    def worst_case(self) -> int:
        """The simulations that a dispatch reserves."""
        return self.rules.worst_case + (self.reviewer.reruns if self.reviewer else 0)

    async def run(self, context: Context, ancestors: Sequence[Artifact], steer: Steer) -> Artifact:
        report, report_hash = context.frozen() or await self._report(context, ancestors, steer)
        artifact = Artifact(report, await review(context, report, report_hash, self.platform, ancestors, self.reviewer))
        if artifact.fabricated:
            await record_lesson(context, "review/tell", Lesson(node=context.node, fabricated=True))
        return artifact

    async def _report(self, context: Context, ancestors: Sequence[Artifact], steer: Steer) -> tuple[Report, str]:
        proposing = ProposerCalls(context, self.proposer, self.platform, ancestors, steer, self.remembers)
        winner = await Tournament(context, proposing, self.rules).run()
        record = winner.evidence.record if winner else None
        report = Report(
            node=context.node,
            parent=parent_of(ancestors),
            parent_hash=ancestors[-1].review.report_hash if ancestors else None,
            platform=self.platform.name,
            proposer=self.proposer.name,
            prose=filled(await proposing.explain(winner), record),
            score=record.score if record else 0.0,
            winner=winner,
            trials=tuple(proposing.trials),
        )
        return report, await context.freeze(report)
