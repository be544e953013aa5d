"""Sums of unlike ideas, for a platform that takes alphas one by one.

Such a platform refuses an alpha that correlates above 0.7 with an earlier one, so versions of a good idea are worth
little there. Sums of two or three unlike ideas stay below that even where they share all terms but one, and they earn
more steadily than their terms.
"""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

from roles.proposers.builtin.template import AlphaTemplate

LEAST_CHANCE = 0.25
"""An idea is used only if it is at least this likely to be more than luck."""
MOST_IDEAS = 16
_WORTH, _SURE = 0.9, 0.5
"""The worth of a sum that should pass with room to spare, and what it gains if every term is surely no luck."""
_ROOM = 1.2


class Idea(NamedTuple):
    """The best version of one idea, with the sign that earned."""

    name: str
    template: AlphaTemplate
    sharpe: float
    chance: float
    """That it is more than luck."""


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


def sums(ideas: Iterable[Idea], least_sharpe: float) -> list[Sum]:
    """Those whose expected Sharpe reaches the platform's limit, the worthiest first."""
    best: dict[str, Idea] = {}
    for idea in sorted(ideas, key=lambda idea: -idea.chance * idea.sharpe):
        if idea.chance >= LEAST_CHANCE and len(best) < MOST_IDEAS:
            best.setdefault(idea.name, idea)
    found = []
    for chosen in itertools.chain.from_iterable(itertools.combinations(best.values(), size) for size in (2, 3)):
        expected = sum(idea.chance * idea.sharpe for idea in chosen) / math.sqrt(len(chosen))
        if expected >= least_sharpe:
            sure = math.prod(idea.chance for idea in chosen)
            found.append(Sum(_WORTH * min(expected / (_ROOM * least_sharpe), 1) + _SURE * sure, chosen))
    return sorted(found, key=lambda each: -each.worth)
