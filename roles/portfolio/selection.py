"""The portfolio: a weighted set of alphas, chosen by what each adds to the others in the search period.

An alpha's *gain* is the t-statistic of its mean PnL once the part that the other members explain is taken out.
Correlations that chance could give count as 0, because hedging against them only adds noise.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pydantic
from numpy.typing import NDArray

from sim_adapters.base_model import FrozenModel
from sim_adapters.fastexpr import Call, Expr, FieldRef, parse, subexpressions
from sim_adapters.records import Alpha

Series = NDArray[np.float64]

LEAST_GAIN = 2.0
"""Below this a gain is taken for chance, however simple the alpha."""
MAX_T_SHARE, _SHARE_OF_BEST = 0.95, 0.6
"""The admission threshold, or bar, is the lower of these shares: of the luckiest gain, and of the best member's."""
_MOST_CHOICES = 11
"""Further fields and windows raise a bar no more."""
EVICTION_MARGIN = 0.4
"""A member stays until its gain is this far below its bar."""
_MARGIN = 1.0
"""A displacement must raise the portfolio's squared t-statistic by this much."""
SHRINKAGE_SLOPE = 2.5
"""How fast a member's weight falls as its gain nears its bar. At the bar it is halved."""
CORRELATION_Z_CUTOFF = 3.0
"""In standard errors, the correlation that counts as 0."""
_LEAST_NEW = 0.1
"""At least this share of every series is taken to be its own: what a near-copy adds is mostly noise."""


class PortfolioRules(FrozenModel):
    """The `portfolio` section of the configuration."""

    model_config = pydantic.ConfigDict(extra="forbid")

    capacity: int = pydantic.Field(default=30, ge=1, le=200)
    max_correlation: float = pydantic.Field(default=0.8, gt=0, le=0.99)
    """Above this, a newcomer conflicts with a member."""


class Change(NamedTuple):
    """One admission or eviction, with its reason in words."""

    kind: Literal["admit", "evict"]
    name: str
    reason: str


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


def degrees_of_freedom(alpha: Alpha) -> float:
    """How many choices an alpha holds: its fields and windows, and half for each setting. Each can fit noise."""
    parts = subexpressions(parse(alpha.expression))
    settings = (alpha.settings.decay > 1) + (alpha.settings.neutralization != "MARKET")
    return sum(isinstance(part, FieldRef) or window_of(part) is not None for part in parts) + settings / 2


def complexity_penalty(choices: float) -> float:
    """The factor on the admission threshold for so many degrees of freedom. It is 1 for one field under one window."""
    return math.sqrt((min(choices, _MOST_CHOICES) + 1) / 3)


def window_of(part: Expr) -> int | None:
    """The days over which a call looks back, unless it only fills gaps."""
    days = part.attributes.get("lookback") if isinstance(part, Call) and part.operator != "ts_backfill" else None
    return days if isinstance(days, int) else None


class _Fit:
    """The mean-variance solution for a set of members, in units of t-statistics."""

    def __init__(self, members: Sequence[NormalisedPnl], days: int) -> None:
        self.vectors = np.array([member.unit_vector for member in members]).reshape(len(members), days)
        self.own = np.array([member.t for member in members])
        values, vectors = np.linalg.eigh(self.related(self.vectors))
        self.inverse = vectors / np.maximum(values, _LEAST_NEW / 2) @ vectors.T
        self.loadings = self.inverse @ self.own
        self.gains = np.abs(self.loadings / np.sqrt(self.inverse.diagonal())).round(2)
        self.squared_t = float(self.own @ self.loadings)

    def related(self, vectors: Series) -> Series:
        correlations = vectors @ self.vectors.T
        return np.where(correlations**2 * vectors.shape[1] > CORRELATION_Z_CUTOFF**2, correlations, 0)


class Portfolio:
    """Named PnL series of the same `days`, and the rules by which one joins or leaves them."""

    def __init__(self, rules: PortfolioRules, days: int, members: Sequence[tuple[str, NormalisedPnl]] = ()) -> None:
        self._rules = rules
        self._days = days
        self._hold(dict(members))

    @property
    def names(self) -> list[str]:
        return list(self._members)

    @property
    def member_gains(self) -> dict[str, float]:
        """Each member's gain among the others."""
        return dict(zip(self._members, self._fit.gains.tolist(), strict=True))

    def weights(self, trials: int) -> dict[str, float]:
        """Shares of the book, negative where the opposite of a member is held. Their sizes add up to 1.

        They are those of the highest Sharpe ratio, with each member shrunk by the odds that it is luck.
        """
        fit, members = self._fit, self._members.values()
        bars = np.array([self.admission_threshold(member, trials) for member in members])
        odds = np.exp(SHRINKAGE_SLOPE * (bars - fit.gains))
        weights = np.linalg.solve(np.linalg.inv(fit.inverse) + np.diag(odds / fit.inverse.diagonal()), fit.own)
        weights /= np.array([member.deviation for member in members])
        return dict(zip(self._members, (weights / np.abs(weights).sum()).round(4).tolist(), strict=True))

    def gains(self, alphas: Sequence[NormalisedPnl]) -> list[float]:
        """What each would add as one more member, held either way round."""
        related = self._fit.related(np.array([alpha.unit_vector for alpha in alphas]).reshape(len(alphas), self._days))
        new = np.maximum(1 - (related @ self._fit.inverse * related).sum(axis=1), _LEAST_NEW)
        gains = (np.array([alpha.t for alpha in alphas]) - related @ self._fit.loadings) / np.sqrt(new)
        return [round(abs(gain), 2) for gain in gains.tolist()]

    def place_for(self, newcomer: NormalisedPnl, trials: int) -> tuple[str | None, str] | None:
        """The member that a newcomer would displace, if any, and why it is admitted. None if it is refused."""
        alike = np.abs(self._fit.vectors @ newcomer.unit_vector)
        conflicts = np.flatnonzero(alike > self._rules.max_correlation)
        (gain,), bar = self.gains([newcomer]), self.admission_threshold(newcomer, trials)
        if len(conflicts) > 1 or (not len(conflicts) and gain < max(bar, LEAST_GAIN)):
            return None
        if len(conflicts):
            place = int(conflicts[0])
            why = f"it correlates {alike[place]:.2f} with"
        elif len(self._members) < self._rules.capacity:
            return None, f"it has a gain of {gain:.2f}, and its bar is {bar:.2f}"
        else:
            place, why = int(self._fit.gains.argmin()), "the portfolio is full, and its weakest member is"
        name = self.names[place]
        swapped = _Fit([*(member for other, member in self._members.items() if other != name), newcomer], self._days)
        dearer = bar**2 - self.admission_threshold(self._members[name], trials) ** 2
        if round(swapped.squared_t - self._fit.squared_t - dearer, 2) < _MARGIN:
            return None
        return name, f"{why} {name}, and does better in its place"

    def offer(self, name: str, newcomer: NormalisedPnl, trials: int) -> list[Change]:
        """Admit a newcomer if it earns a place, and evict the members that then add too little."""
        place = self.place_for(newcomer, trials)
        if place is None:
            return []
        displaced, reason = place
        changes = [Change("admit", name, reason)]
        if displaced:
            changes.append(self.evict(displaced, f"{name} does better in its place"))
        self._hold(self._members | {name: newcomer})
        while len(self._members) > 1:
            adds, bar = self.member_gains, self.admission_threshold
            owes = {other: bar(member, trials) - EVICTION_MARGIN for other, member in self._members.items()}
            weakest = min(adds, key=lambda other: adds[other] - owes[other])
            if adds[weakest] >= owes[weakest]:
                break
            changes.append(self.evict(weakest, f"its gain is now {adds[weakest]:.2f}, below {owes[weakest]:.2f}"))
        return changes

    def evict(self, name: str, reason: str) -> Change:
        """Remove a member."""
        self._hold({other: member for other, member in self._members.items() if other != name})
        return Change("evict", name, reason)

    def admission_threshold(self, alpha: NormalisedPnl, trials: int) -> float:
        """The gain that admits: nearly what the luckiest of `trials` alphas shows, or less while members are weak."""
        luck, best = math.sqrt(2 * math.log(max(trials, 1))), float(self._fit.gains.max(initial=0))
        return max(LEAST_GAIN, min(MAX_T_SHARE * luck, _SHARE_OF_BEST * best)) * complexity_penalty(alpha.choices)

    def _hold(self, members: dict[str, NormalisedPnl]) -> None:
        self._members = members
        self._fit = _Fit(list(members.values()), self._days)
