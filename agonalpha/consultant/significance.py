"""Which of many alphas hold up on their test period. docs/statistics.md gives the reasoning.

The method is Benjamini and Bogomolov's control of the false discovery rate over families. A family is an idea: the
versions of an alpha that read the same fields. A thousand versions of one good idea then make it no easier for noise.
Nor does noise get in beside a good idea: a sum has to beat its own parts.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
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


def p_value(t: float) -> float:
    """The chance of so high a t-statistic without an edge."""
    return math.erfc(t / math.sqrt(2)) / 2


def discoveries(ledger: AccountLedger, among: Filter) -> Discoveries:
    """Test those alphas. The filter must not depend on test days, as one on BRAIN's whole-window figures does."""
    results = ledger.tested(among, LEAST_SHARPE)
    tested = [alpha for alpha in results if alpha.train_sharpe > 0]
    outdone = _outdone(tested, results)
    ideas: dict[Idea, list[tuple[float, str]]] = defaultdict(list)
    for alpha in tested:
        ideas[alpha.region, alpha.fields].append((1.0 if alpha.id in outdone else p_value(alpha.t), alpha.id))
    families = sorted((_simes(versions := sorted(each)), versions) for each in ideas.values())
    found = _passing([p for p, _ in families], FALSE_DISCOVERY_RATE)
    levels: dict[str, float] = {}
    for _, versions in families[:found]:
        rate = FALSE_DISCOVERY_RATE * found / len(families)
        count = _passing([p for p, _ in versions], rate)
        levels |= {alpha_id: rate * count / len(versions) for _, alpha_id in versions[:count]}
    return Discoveries(levels, len(tested), outdone)


def _outdone(alphas: Iterable[UnseenResult], results: Iterable[UnseenResult]) -> set[str]:
    """The sums among the alphas that did no better on the test period than one, two or all but one of their terms.

    Those terms are represented by the best version of their idea before the test period, the way round that it earned.
    """
    best = {(each.region, each.fields): each for each in sorted(results, key=lambda each: abs(each.train_sharpe))}

    def parts(alpha: UnseenResult) -> Iterator[UnseenResult]:
        for size in {1, 2, len(alpha.terms) - 1} - {len(alpha.terms)}:
            for terms in itertools.combinations(alpha.terms, size):
                fields = frozenset[str]().union(*terms)
                if fields != alpha.fields and (part := best.get((alpha.region, fields))):
                    yield part

    sums = (alpha for alpha in alphas if alpha.terms and alpha.t > 0)
    return {
        alpha.id
        for alpha in sums
        if any((part.t if part.train_sharpe > 0 else -part.t) >= alpha.t for part in parts(alpha))
    }


def _simes(rising: Sequence[tuple[float, str]]) -> float:
    """One p-value for the claim that none of them has an edge."""
    return min(p * len(rising) / rank for rank, (p, _) in enumerate(rising, 1))


def _passing(rising: Sequence[float], rate: float) -> int:
    """How many of these p-values the Benjamini-Hochberg procedure takes."""
    return max((rank for rank, p in enumerate(rising, 1) if p <= rate * rank / len(rising)), default=0)
