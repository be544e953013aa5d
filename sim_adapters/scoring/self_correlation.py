"""BRAIN's rule on how alike an account's submitted alphas may be."""

from collections.abc import Sequence
from dataclasses import dataclass

from sim_adapters.records import Check, Pnl
from sim_adapters.scoring.correlation import correlations

LIMIT = 0.7
IMPROVEMENT = 1.1


@dataclass(frozen=True)
class Entry:
    """An alpha with what the self-correlation rule looks at: its Sharpe and its daily PnL."""

    name: str
    sharpe: float
    pnl: Pnl


def improves(sharpe: float, other: float) -> bool:
    """Whether a Sharpe is at least a tenth higher than another."""
    return sharpe > other and sharpe >= round(IMPROVEMENT * other, 6)


def likeness(alpha: Entry, pool: Sequence[Entry]) -> list[tuple[Entry, float]]:
    """Each alpha of the pool with its correlation to this one, the highest first."""
    values = correlations(alpha.pnl, [other.pnl for other in pool]).tolist()
    return sorted(zip(pool, values, strict=True), key=lambda pair: -pair[1])


def obstacle(alpha: Entry, pool: Sequence[Entry], limit: float = LIMIT) -> str | None:
    """Why the pool of submitted alphas would have this one refused, or None if it would not."""
    return _obstacle_among(alpha, likeness(alpha, pool), limit)


def _obstacle_among(alpha: Entry, pairs: Sequence[tuple[Entry, float]], limit: float) -> str | None:
    for other, value in pairs:
        if value > limit and not improves(alpha.sharpe, other.sharpe):
            return (
                f"it correlates {value:.2f} with {other.name}, and its Sharpe of {alpha.sharpe:.2f} is not "
                f"a tenth above {other.sharpe:.2f}"
            )
    return None


def self_correlation(alpha: Entry, pool: Sequence[Entry], limit: float = LIMIT) -> Check:
    """BRAIN's SELF_CORRELATION check of an alpha against those already submitted."""
    pairs = likeness(alpha, pool)
    highest = pairs[0][1] if pairs else 0.0
    result = "FAIL" if _obstacle_among(alpha, pairs, limit) else "PASS"
    return Check(name="SELF_CORRELATION", result=result, limit=limit, value=highest)
