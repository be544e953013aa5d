"""Combining alphas as daily PnL series, which is all that BRAIN or a user's own simulator gives.

An alpha's gain is here the t-statistic of its mean PnL once the part that the other members explain is taken out.
Correlations that chance could give count as 0, because hedging against them only adds noise.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from roles.portfolio.admission import Observation
from roles.portfolio.selection import LEAST_GAIN, SHRINKAGE_SLOPE, Series, complexity_penalty, degrees_of_freedom
from sim_adapters.records import Alpha, Pnl

MAX_T_SHARE, _SHARE_OF_BEST = 0.95, 0.6
"""The admission threshold, or bar, is the lower of these shares: of the luckiest gain, and of the best member's."""
CORRELATION_Z_CUTOFF = 3.0
"""In standard errors, the correlation that counts as 0."""
_LEAST_NEW = 0.1
"""At least this share of every series is taken to be its own: what a near-copy adds is mostly noise."""


class NormalisedPnl(NamedTuple):
    """An alpha's daily PnL, as the portfolio needs it."""

    unit_vector: Series
    """Less its mean, at length 1, so that the product of two is their correlation."""
    t: float
    """The t-statistic of its mean."""
    deviation: float
    """The length that was divided out."""
    choices: float
    """The alpha's `degrees_of_freedom`."""

    @classmethod
    def of(cls, pnl: Series, choices: float) -> "NormalisedPnl":
        """Normalise a daily series."""
        centred = pnl - pnl.mean()
        length = math.sqrt(centred @ centred) or math.inf
        return cls(centred / length, float(pnl.sum()) / length, length, choices)


class PnlFit:
    """The mean-variance solution for a set of members, in units of t-statistics."""

    capacity = 30

    def __init__(self, members: Sequence[NormalisedPnl], days: int) -> None:
        self.members, self._days = list(members), days
        self._vectors = self._stacked(members)
        self._own = np.array([member.t for member in members])
        values, vectors = np.linalg.eigh(self._related(self._vectors))
        self._inverse = vectors / np.maximum(values, _LEAST_NEW / 2) @ vectors.T
        self._loadings = self._inverse @ self._own
        self.gains: Series = np.abs(self._loadings / np.sqrt(self._inverse.diagonal())).round(2)

    def gains_of(self, alphas: Sequence[NormalisedPnl]) -> list[float]:
        related = self._related(self._stacked(alphas))
        new = np.maximum(1 - (related @ self._inverse * related).sum(axis=1), _LEAST_NEW)
        gains = (np.array([alpha.t for alpha in alphas]) - related @ self._loadings) / np.sqrt(new)
        return [round(abs(gain), 2) for gain in gains.tolist()]

    def correlations(self, alpha: NormalisedPnl, others: Sequence[NormalisedPnl]) -> Series:
        return np.abs([other.unit_vector @ alpha.unit_vector for other in others])

    def improvement(self, place: int, newcomer: NormalisedPnl) -> float:
        swapped = PnlFit([*self.members[:place], *self.members[place + 1 :], newcomer], self._days)
        return float(swapped._own @ swapped._loadings - self._own @ self._loadings)

    def threshold(self, alpha: NormalisedPnl, trials: int, rival: NormalisedPnl | None = None) -> float:
        """Nearly what the luckiest of `trials` alphas shows, or less while members are weak."""
        luck, best = math.sqrt(2 * math.log(max(trials, 1))), float(self.gains.max(initial=0))
        return max(LEAST_GAIN, min(MAX_T_SHARE * luck, _SHARE_OF_BEST * best)) * complexity_penalty(alpha.choices)

    def weights(self, trials: int) -> Series:
        """Those of the highest Sharpe ratio, as shares of the book whose sizes add up to 1."""
        bars = np.array([self.threshold(member, trials) for member in self.members])
        odds = np.exp(SHRINKAGE_SLOPE * (bars - self.gains))
        weights = np.linalg.solve(np.linalg.inv(self._inverse) + np.diag(odds / self._inverse.diagonal()), self._own)
        weights /= np.array([member.deviation for member in self.members])
        shares: Series = (weights / np.abs(weights).sum()).round(4)
        return shares

    def _stacked(self, alphas: Sequence[NormalisedPnl]) -> Series:
        return np.array([alpha.unit_vector for alpha in alphas]).reshape(len(alphas), self._days)

    def _related(self, vectors: Series) -> Series:
        correlations = vectors @ self._vectors.T
        return np.where(correlations**2 * self._days > CORRELATION_Z_CUTOFF**2, correlations, 0)


class PnlBasis:
    """Measures alphas by their daily PnL, which `pnl_of` gives."""

    stock_level = False
    description = ""

    def __init__(self, pnl_of: Callable[[Alpha], Pnl]) -> None:
        self._pnl_of, self._dates = pnl_of, np.array([], "datetime64[D]")
        self._cached = lru_cache(512)(self._normalised)

    def set_calendar(self, alpha: Alpha) -> None:
        self._dates = self._pnl_of(alpha).dates
        self._cached.cache_clear()

    def series_of(self, alpha: Alpha) -> NormalisedPnl:
        return self._cached(alpha)

    def fit(self, members: Sequence[NormalisedPnl]) -> PnlFit:
        return PnlFit(members, len(self._dates))

    async def measure(self, observation: Observation) -> Observation:
        """The record's own t-statistic is all that is known before the PnL is fetched."""
        return observation

    async def profile(self, alpha: Alpha) -> Series:
        """Each day has its place by its date, so that no calendar is needed."""
        pnl = self._pnl_of(alpha)
        places = (pnl.dates - np.datetime64("1900-01-01")).astype(np.int64).clip(0)
        return np.asarray(np.bincount(places, pnl.values - pnl.values.mean()), np.float64)

    def _normalised(self, alpha: Alpha) -> NormalisedPnl:
        return NormalisedPnl.of(self._pnl_of(alpha).on(self._dates).astype(np.float64), degrees_of_freedom(alpha))
