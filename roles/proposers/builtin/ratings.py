"""What past trials say about single terms. Eliminated trials count too."""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

from roles.artifact import Trial
from roles.objective import Objective
from roles.proposers.builtin.bar_statistics import bar_statistics_of
from roles.proposers.builtin.search_space import SearchSpace, identity
from roles.proposers.builtin.template import Term, read_template
from sim_adapters.fastexpr import Expr, fields_of

Results = tuple[tuple[str, float], ...]
"""Expressions with their Sharpe ratios."""


class Rating(NamedTuple):
    """How well one term has earned."""

    term: Term
    """With a weight of 1 or -1, whichever earned."""
    idea: str
    sharpe: float
    """Its own, or an estimate from what it added to a sum."""


@functools.lru_cache(maxsize=16384)
def idea_of(core: Expr, space: SearchSpace) -> str:
    """The name of a core's hypothesis, or else of the daily measures or the fields that it reads."""
    if measure := space.measure(core):
        return measure.hypothesis.name
    statistic = bar_statistics_of(space).read(core)
    return " with ".join(statistic.measures) if statistic else "/".join(fields_of(core))


def results_of(trials: Iterable[Trial], objective: Objective) -> Results:
    """The simulated expressions with their Sharpe ratios, or 0 where costs take all; degenerate books left out."""
    records = (trial.evidence.record for trial in trials if trial.evidence)
    return tuple((it.alpha.expression, max(objective.sharpe(it), 0.0)) for it in records if not it.degenerate)


@functools.lru_cache(maxsize=1024)
def ratings_in(results: Results, space: SearchSpace) -> tuple[Rating, ...]:
    """A rating from each term that was tried alone, or as the one difference between two sums.

    If terms were uncorrelated and equally volatile, a sum's Sharpe times the length of its weights would be the
    weighted sum of its terms' Sharpes. The difference of two such sums leaves one term's.
    """
    totals: dict[frozenset[tuple[str, float]], float] = {frozenset(): 0.0}
    sums = []
    for text, sharpe in results:
        if template := read_template(text, space.catalogue):
            keys = [(identity(term.core), term.weight) for term in template.terms]
            total = sharpe * math.hypot(*(term.weight for term in template.terms))
            totals[frozenset(keys)] = max(total, totals.get(frozenset(keys), total))
            sums.append((template.terms, keys))
    ratings = []
    for terms, keys in sums:
        whole = frozenset(keys)
        for term, key in zip(terms, keys, strict=True):
            if (without := totals.get(whole - {key})) is not None:
                added = (totals[whole] - without) / term.weight
                signed = Term(term.core, math.copysign(1, added), term.group)
                ratings.append(Rating(signed, idea_of(term.core, space), abs(added) / (1 if len(terms) == 1 else 2)))
    return tuple(ratings)


def best_ratings(ratings: Iterable[Rating]) -> list[Rating]:
    """The best rating of each idea, best first."""
    best: dict[str, Rating] = {}
    for rating in sorted(ratings, key=lambda rating: -rating.sharpe):
        best.setdefault(rating.idea, rating)
    return list(best.values())
