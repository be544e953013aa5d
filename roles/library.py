"""The library: the alphas that a run has accepted. It only grows."""

from collections.abc import Sequence

from roles.artifact import Artifact
from roles.context import Member
from sim_adapters.metrics import correlations
from sim_adapters.records import Pnl, Record


def overlap(pnl: Pnl, library: Sequence[Member], limit: float) -> str | None:
    """In words, the highest correlation of daily PnL with a member, if it is above the limit."""
    if not library:
        return None
    values = correlations(pnl, [member.pnl for member in library])
    nearest = int(values.argmax())
    if values[nearest] <= limit:
        return None
    return f"correlates {values[nearest]:.2f} with {library[nearest].name} in the library"


def shortfall(record: Record, ancestors: Sequence[Artifact]) -> str | None:
    """Why a record is not good enough for the library, whatever the library holds."""
    if record.failed_checks:
        return f"fails {', '.join(record.failed_checks)}"
    best = max(ancestors, key=lambda ancestor: ancestor.score, default=None)
    if best and record.score <= best.score:
        return f"does not beat its ancestor {best.report.node} ({best.score:.2f})"
    return None


def objection(
    artifact: Artifact, pnl: Pnl | None, ancestors: Sequence[Artifact], library: Sequence[Member], limit: float
) -> str | None:
    """Why a completed node is not accepted into the library as it is now, or None if it is."""
    winner = artifact.report.winner
    if artifact.fabricated:
        return "its report is fabricated"
    if winner is None or pnl is None:
        return "every candidate was refused or dropped"
    return shortfall(winner.evidence.record, ancestors) or overlap(pnl, library, limit)
