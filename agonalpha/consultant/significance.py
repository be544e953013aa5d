"""Which of many alphas hold up on their test period. docs/statistics.md gives the reasoning.

The method is Benjamini and Bogomolov's control of the false discovery rate over families. A family is an idea: the
versions of an alpha that read the same fields. A thousand versions of one good idea then make it no easier for noise.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from agonalpha.store.ledger import AccountLedger, Filter

FALSE_DISCOVERY_RATE = 0.05
LEAST_SHARPE = 1.0
"""An alpha with less than this before its test period is no candidate, and is not tested."""


class Discoveries(NamedTuple):
    """The significant alphas' ids, each with the p-value that it had to beat, and how many alphas were tested."""

    levels: dict[str, float]
    alphas: int


def p_value(t: float) -> float:
    """The chance of so high a t-statistic without an edge."""
    return math.erfc(t / math.sqrt(2)) / 2


def discoveries(ledger: AccountLedger, among: Filter) -> Discoveries:
    """Test those alphas. The filter must not depend on test days, as one on BRAIN's whole-window figures does."""
    ideas: dict[str, list[tuple[float, str]]] = defaultdict(list)
    for alpha in (tested := ledger.tested(among, LEAST_SHARPE)):
        ideas[alpha.idea].append((p_value(alpha.t), alpha.id))
    families = sorted((_simes(versions := sorted(each)), versions) for each in ideas.values())
    found = _passing([p for p, _ in families], FALSE_DISCOVERY_RATE)
    levels: dict[str, float] = {}
    for _, versions in families[:found]:
        rate = FALSE_DISCOVERY_RATE * found / len(families)
        count = _passing([p for p, _ in versions], rate)
        levels |= {alpha_id: rate * count / len(versions) for _, alpha_id in versions[:count]}
    return Discoveries(levels, len(tested))


def _simes(rising: Sequence[tuple[float, str]]) -> float:
    """One p-value for the claim that none of them has an edge."""
    return min(p * len(rising) / rank for rank, (p, _) in enumerate(rising, 1))


def _passing(rising: Sequence[float], rate: float) -> int:
    """How many of these p-values the Benjamini-Hochberg procedure takes."""
    return max((rank for rank, p in enumerate(rising, 1) if p <= rate * rank / len(rising)), default=0)
