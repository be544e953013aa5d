"""Completing a node: whether its alpha is accepted into the library, and what the tree records of it."""

from collections.abc import Sequence

from agonalpha.daemon.tree import StoredTree
from agonalpha.journal.context import NodeContext
from agonalpha.journal.journal import Journal
from agonalpha.store.records import WinnerSummary
from roles.artifact import Artifact
from roles.library import LibraryEntry, rejection_reason
from roles.tournament.tournament import TournamentRules
from scheduler.graph import Growth
from sim_adapters.keys import request_key


def complete_node(
    journal: Journal,
    tree: StoredTree,
    context: NodeContext,
    artifact: Artifact,
    ancestors: Sequence[Artifact],
    rules: TournamentRules,
    growth: Growth | None,
) -> bool:
    """Store a reviewed node, and say whether it was accepted.

    Nothing is awaited here, so the node meets the library as it is and lands in one transaction.
    """
    winner = artifact.report.winner
    simulation = context.recorded(winner.alpha) if winner else None
    pnl = simulation.pnl if simulation else None
    rejection = rejection_reason(artifact, pnl, ancestors, journal.library, rules.max_correlation, bool(rules.replace))
    if pnl and not rejection:
        if replaced := journal.library.outdone_by(pnl, rules.max_correlation, artifact.score):
            tree.withdraw(replaced, by=context.node)
        journal.add_to_library(LibraryEntry(context.node, pnl, artifact.score, replaced))
    context.save_review(artifact.review)
    tree.complete(
        context.node,
        artifact.score,
        fabricated=artifact.fabricated,
        winner=summarise_winner(artifact),
        simulations=journal.budget.spent,
        expression=winner.alpha.expression if winner else None,
        verdict=artifact.review.verdict,
        warnings=sum(not finding.verified for finding in artifact.review.findings),
        accepted=not rejection,
        objection=rejection,
        added=artifact.added,
        growth=growth,
    )
    return not rejection


def summarise_winner(artifact: Artifact) -> WinnerSummary | None:
    """What lists show of a node's alpha. A fabricated report has none."""
    if not (winner := artifact.report.winner) or artifact.fabricated:
        return None
    return {
        "request": request_key(winner.alpha),
        "settings": winner.alpha.settings.model_dump(mode="json"),
        "metrics": winner.evidence.record.metrics.model_dump(),
    }
