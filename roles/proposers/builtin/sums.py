"""Sums of unlike ideas, for a platform that takes alphas one by one.

Such a platform refuses an alpha that correlates above 0.7 with an earlier one, so versions of a good idea are worth
little there. Sums of two or three unlike ideas stay below that even where they share all terms but one, and they earn
more steadily than their terms.

Most of what earned among hundreds of trials was lucky, so only strong ideas are added up freely. A doubtful one is only
paired with the strongest, and the test period then shows whether it adds anything to them.
"""

import itertools
import math
from collections.abc import Iterable
from statistics import NormalDist
from typing import NamedTuple

from roles.proposers.builtin.template import AlphaTemplate

LUCKY_TRIALS = 3
"""An idea is strong if only so many of the run's trials would match it by luck."""
PARTNERS = 2
"""How many of the strongest ideas a doubtful one is paired with."""
MOST_IDEAS = 20
_WORTH, _SURE = 0.9, 0.5
"""The worth of a sum that should pass with room to spare, and what it gains if every term is surely no luck."""
_ROOM = 1.2
"""A sum has room to spare if its expected Sharpe is this many times the platform's limit."""


class Idea(NamedTuple):
    """The best version of one idea, with the sign that earned."""

    name: str
    template: AlphaTemplate
    sharpe: float
    t: float
    """Its Sharpe in standard errors."""
    chance: float
    """The chance that it is more than luck."""


class Sum(NamedTuple):
    """A sum to try, and its worth beside the other experiments."""

    worth: float
    ideas: tuple[Idea, ...]

    @property
    def name(self) -> str:
        """The same for the same ideas, however they have been refined."""
        return f"sum of {', '.join(sorted(idea.name for idea in self.ideas))}"

    @property
    def template(self) -> AlphaTemplate:
        """The terms at equal weights, with the settings of the strongest."""
        terms = (idea.template.terms[0] for idea in self.ideas)
        signed = tuple(term._replace(weight=math.copysign(1, term.weight)) for term in terms)
        return self.ideas[0].template._replace(terms=signed, shape="rank", emphasis=False, condition=None)


def sums(ideas: Iterable[Idea], least_sharpe: float, trials: int) -> list[Sum]:
    """Those whose expected Sharpe reaches the platform's limit, the worthiest first, in a run of so many trials."""
    best: dict[str, Idea] = {}
    for idea in sorted(ideas, key=lambda idea: -idea.t):
        if len(best) < MOST_IDEAS:
            best.setdefault(idea.name, idea)
    bar = NormalDist().inv_cdf(1 - LUCKY_TRIALS / (2 * max(trials, LUCKY_TRIALS)))
    strong = [idea for idea in best.values() if idea.t >= bar]
    doubtful = [idea for idea in best.values() if idea.t < bar]
    found = []
    for chosen in (
        *itertools.combinations(strong, 2),
        *itertools.combinations(strong, 3),
        *itertools.product(strong[:PARTNERS], doubtful),
    ):
        # The platform judges the whole window, of which about half has been seen.
        expected = sum(idea.sharpe * (1 + idea.chance) / 2 for idea in chosen) / math.sqrt(len(chosen))
        if expected >= least_sharpe:
            sure = math.prod(idea.chance for idea in chosen)
            found.append(Sum(_WORTH * min(expected / (_ROOM * least_sharpe), 1) + _SURE * sure, chosen))
    return sorted(found, key=lambda each: -each.worth)
