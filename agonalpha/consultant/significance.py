"""Which of many alphas hold up on their test period. docs/statistics.md gives the reasoning.

The method is Benjamini and Bogomolov's control of the false discovery rate over families. A family is an idea: the
versions of an alpha that read the same fields. A thousand versions of one good idea then make it no easier for noise.
Nor does noise get in beside a good idea: a sum has to beat its own parts. Ideas are weighted by what they
showed before the test period, so that hundreds of faint ones do not hide the few that promised most.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from agonalpha.store.ledger import AccountLedger, Filter, UnseenResult

FALSE_DISCOVERY_RATE = 0.05
LEAST_SHARPE = 1.0
"""An alpha with less than this before its test period is no candidate, and is not tested."""

Idea = tuple[str, frozenset[str]]
"""A region, and fields."""


class Discoveries(NamedTuple):
    """The significant alphas' ids, each with the p-value that it had to beat, and how many alphas were tested."""

    levels: dict[str, float]
    alphas: int
    outdone: set[str]
    """The sums that a part of them did as well as. They count as tested, and as no discovery."""


class _Family(NamedTuple):
    """An idea's `size` versions. Those that may hold up are listed, by rising p-value divided by the idea's weight."""

    p_values: list[float]
    ids: list[str]
    size: int
    weight: float

    def simes(self) -> float:
        """One p-value for the claim that no version has an edge."""
        return min((p * self.size / rank for rank, p in enumerate(self.p_values, 1)), default=math.inf)


def p_value(t: float) -> float:
    """The chance of so high a t-statistic without an edge."""
    return math.erfc(t / math.sqrt(2)) / 2


def discoveries(ledger: AccountLedger, among: Filter) -> Discoveries:
    """Test those alphas. The filter must not depend on test days, as one on BRAIN's whole-window figures does."""
    results = ledger.tested(among, LEAST_SHARPE)
    tested = [alpha for alpha in results if alpha.train_sharpe > 0]
    outdone = _outdone(tested, results)
    ideas: dict[Idea, list[UnseenResult]] = defaultdict(list)
    for alpha in sorted(tested, key=_promise, reverse=True):
        ideas[alpha.region, alpha.fields].append(alpha)
    total = sum(1 / place for place in range(1, len(ideas) + 1))
    families = []
    for place, alphas in enumerate(ideas.values(), 1):
        weight = len(ideas) / (place * total)
        hopeful = ((p_value(alpha.t), alpha.id) for alpha in alphas if alpha.id not in outdone)
        rising = sorted((p / weight, alpha_id) for p, alpha_id in hopeful if p <= FALSE_DISCOVERY_RATE)
        families.append(_Family([p for p, _ in rising], [alpha_id for _, alpha_id in rising], len(alphas), weight))
    families.sort(key=_Family.simes)
    found = _passing(map(_Family.simes, families), len(families), FALSE_DISCOVERY_RATE)
    levels: dict[str, float] = {}
    for family in families[:found]:
        rate = FALSE_DISCOVERY_RATE * found / len(families)
        count = _passing(family.p_values, family.size, rate)
        levels |= dict.fromkeys(
            family.ids[:count], min(family.weight * rate * count / family.size, FALSE_DISCOVERY_RATE)
        )
    return Discoveries(levels, len(tested), outdone)


def _promise(alpha: UnseenResult) -> float:
    """Its Sharpe before the test period. For a sum, the Sharpe of one term, taking them as equal and independent."""
    return alpha.train_sharpe / math.sqrt(len(alpha.terms) or 1)


def _outdone(alphas: Iterable[UnseenResult], results: Iterable[UnseenResult]) -> set[str]:
    """The sums among the alphas that did no better on the test period than one, two or all but one of their terms.

    Every version of those terms' idea counts, the way round that it earned before the test period.
    """
    best: dict[Idea, float] = {}
    for each in results:
        idea = each.region, each.fields
        best[idea] = max(best.get(idea, 0.0), each.t if each.train_sharpe > 0 else -each.t)

    def parts(alpha: UnseenResult) -> Iterator[float]:
        for size in {1, 2, len(alpha.terms) - 1} - {len(alpha.terms)}:
            for terms in itertools.combinations(alpha.terms, size):
                if (fields := frozenset[str]().union(*terms)) != alpha.fields:
                    yield best.get((alpha.region, fields), 0.0)

    return {alpha.id for alpha in alphas if alpha.terms and alpha.t > 0 and any(t >= alpha.t for t in parts(alpha))}


def _passing(rising: Iterable[float], count: int, rate: float) -> int:
    """How many the Benjamini-Hochberg procedure takes of so many p-values, of which these are the lowest."""
    return max((rank for rank, p in enumerate(rising, 1) if p <= rate * rank / count), default=0)
