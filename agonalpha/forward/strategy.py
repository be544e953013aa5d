"""A strategy: the code for the stages admit, screen and propose. `portfolios` and `foresight` hold the three."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np
from pydantic import BaseModel

from agonalpha.construction.features import Feature
from agonalpha.construction.model import FittedModel
from agonalpha.construction.optimizer import Row
from agonalpha.forward.account import Terms
from agonalpha.forward.evidence import Evidence
from agonalpha.forward.ledger import Ensemble, LibraryChange, Vector
from agonalpha.forward.origin import Candidates
from roles.advisers import Stance
from sim_adapters.base_model import FrozenModel


class Library(FrozenModel):
    """The signals that may be traded, each with a signed weight, and the model that is fitted to them if any is."""

    features: tuple[Feature, ...] = ()
    model: FittedModel | None = None
    refused: tuple[str, ...] = ()
    """The candidates whose refusal is in the ledger already."""

    def chosen(self, ensemble: Ensemble) -> list[tuple[Feature, float]]:
        """The ensemble's signals with their weights, in the library's order."""
        return [(each, ensemble.weights[each.name]) for each in self.features if each.name in ensemble.weights]


class Carry(BaseModel):
    """What a strategy remembers from one proposal to the next."""

    scores: Vector | None = None
    """This and `aversion` are the optimizer's state: see `OptimizerState`."""
    aversion: float = 0.0
    full_book: Vector | None = None
    """The optimizer's last whole target. It is kept while a trader's stance has the account hold only a part."""


class Situation(NamedTuple):
    """What a proposal is made from."""

    day: int
    library: Library
    ensemble: Ensemble
    stance: Stance
    held: Row
    carry: Carry
    until: int
    """The library will not be refitted before this day, so signals may be computed up to it at once."""


class Proposal(NamedTuple):
    """Target weights, and whether they are worth trading to."""

    target: Row
    is_worthwhile: bool = True
    reason: str = ""


class Strategy(Protocol):
    """No answer for a day may depend on a later one."""

    terms: Terms
    evidence: Evidence
    admits_at_every_decision: bool
    """If not, it admits at each refit."""

    def inherit(self, candidates: Candidates) -> Library:
        """The library before the first decision."""

    def admit(self, day: int, library: Library, candidates: Candidates) -> tuple[Library, list[LibraryChange]]:
        """Score the library and the candidates on the days up to a close, and say who joins and who leaves."""

    def screen(self, library: Library) -> Ensemble:
        """The ensemble that code chooses."""

    def propose(self, situation: Situation) -> Proposal:
        """The target for a close. It may change the situation's `carry`."""


def admissions(features: Iterable[Feature], reason: str) -> list[LibraryChange]:
    """The changes that admit these signals."""
    return [LibraryChange(kind="admit", name=each.name, reason=reason, feature=each) for each in features]


def take_stance(weights: Row, stance: Stance) -> Row:
    """The largest positions of each side, scaled up to that side's size, and then to the exposure."""
    if stance.is_full:
        return weights
    kept = np.zeros_like(weights)
    for side in (np.flatnonzero(weights > 0), np.flatnonzero(weights < 0)):
        largest = side[np.argsort(-np.abs(weights[side]), kind="stable")[: math.ceil(stance.breadth * len(side))]]
        if len(largest):
            kept[largest] = weights[largest] * (stance.exposure * weights[side].sum() / weights[largest].sum())
    return kept
