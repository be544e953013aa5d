"""The pipeline that extends a lineage by one node: tournament, frozen report, review."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from roles.artifact import Artifact, Report, parent_of
from roles.context import Context
from roles.memory.memory import Lesson
from roles.objective import Objective, node_score
from roles.proposers.base import Brief, Proposer
from roles.reviewers.base import Reviewer, review
from roles.reviewers.placeholders import fill_placeholders
from roles.steering import Steer
from roles.tournament.memory_update import added_by_node, record_lesson
from roles.tournament.proposer_calls import ProposerCalls
from roles.tournament.tournament import Tournament, TournamentRules
from sim_adapters.protocol import Platform


@dataclass(frozen=True)
class Pipeline:
    """How a run makes each of its nodes. It holds no state, so all workers share one."""

    platform: Platform
    rules: TournamentRules
    objective: Objective
    proposer: Proposer
    reviewer: Reviewer | None = None
    remembers: bool = False
    """Whether the proposer may read the run's memory."""
    rewards_added: bool = False
    """Whether the tree rewards a node by what it added to the portfolio, in place of its score."""

    @property
    def worst_case(self) -> int:
        """The most simulations that one node can need, which its dispatch reserves."""
        return self.rules.worst_case + (self.reviewer.reruns if self.reviewer else 0)

    async def run(self, context: Context, ancestors: Sequence[Artifact], steer: Steer) -> Artifact:
        """Make the node that `context` stands for, or finish it. Its parent is the last of `ancestors`."""
        report, report_hash = context.frozen() or await self._report(context, ancestors, steer)
        verdict = await review(context, report, report_hash, self.platform, self.objective, ancestors, self.reviewer)
        artifact = Artifact(report, verdict)
        if artifact.fabricated:
            await record_lesson(context, "review/tell", Lesson(node=context.node, fabricated=True))
        return artifact

    async def _report(self, context: Context, ancestors: Sequence[Artifact], steer: Steer) -> tuple[Report, str]:
        random = context.random("")
        brief = Brief(context, "", random, self.platform, ancestors, "", (), steer, self.remembers, self.objective)
        calls = ProposerCalls(self.proposer, replace(brief, replaces=bool(self.rules.replace)))
        winner, trials, hypothesis = await Tournament(calls, self.rules).run()
        record = winner.evidence.record if winner else None
        report = Report(
            node=context.node,
            parent=parent_of(ancestors),
            parent_hash=ancestors[-1].review.report_hash if ancestors else None,
            platform=self.platform.name,
            proposer=self.proposer.name,
            prose=fill_placeholders(await calls.knowing(hypothesis, trials).explain(winner), record),
            score=node_score(self.objective, record),
            winner=winner,
            trials=trials,
            added=await added_by_node(context) if self.rewards_added else None,
        )
        return report, await context.freeze(report)
