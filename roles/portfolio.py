"""The portfolio: a weighted set of alphas, chosen by what each adds to the others in the search period.

Regressing a constant on the members' daily PnL gives the weights with the highest Sharpe ratio, and each member's
t-statistic says what it adds. A newcomer's *gain* is the t-statistic that it would have among them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pydantic
from numpy.typing import NDArray

from sim_adapters.model import Model

Series = NDArray[np.float64]

LEAST_GAIN = 2.0
_LUCK, _SHARE_OF_BEST = 0.87, 0.6
_LEEWAY = 0.7
"""A member stays until its t-statistic is this far below the bar."""
_MARGIN = 1.5
"""A displacement must raise the portfolio's squared t-statistic by this much."""
_DOUBT, _EVEN = 3.0, 0.3
_PER_OPERATOR = 0.025
"""Each operator raises an alpha's bar by this share, because each was one more chance to fit noise."""
_LEAST_NEW = 0.05
"""A gain is reckoned as if at least this share of a series' variance were new: a near-copy adds only noise."""


class PortfolioRules(Model):
    model_config = pydantic.ConfigDict(extra="forbid")

    capacity: int = pydantic.Field(default=30, ge=1, le=200)
    max_correlation: float = pydantic.Field(default=0.8, gt=0, le=0.99)
    """Above this, a newcomer conflicts with a member."""


class Change(NamedTuple):
    kind: Literal["admit", "evict"]
    name: str
    reason: str


class Holding(NamedTuple):
    pnl: Series
    operators: int


@dataclass(frozen=True)
class _Fit:
    basis: Series
    """Orthonormal rows that span the members."""
    t: Series
    explained: float
    noise: float
    """The variance of the residual."""


def _fit(rows: Series) -> _Fit:
    count, days = rows.shape
    whiten = np.linalg.inv(np.linalg.cholesky(rows @ rows.T + 1e-9 * np.eye(count)))
    basis = whiten @ rows
    sums = basis.sum(axis=1)
    explained = float(sums @ sums)
    noise = max(days - explained, 1e-9) / max(days - count, 1)
    weights = whiten.T @ sums
    return _Fit(basis, weights / np.sqrt(noise * np.square(whiten).sum(axis=0)), explained, noise)


def unit(values: Series) -> Series:
    return values / (math.sqrt(values @ values) or 1.0)


def likeness(rows: Series, series: Series) -> Series:
    """The absolute correlation of one unit series with each of several."""
    means, mean = rows.sum(axis=1) / math.sqrt(len(series)), series.sum() / math.sqrt(len(series))
    return np.abs(rows @ series - means * mean) / np.sqrt(np.maximum((1 - means**2) * (1 - mean**2), 1e-12))


class Portfolio:
    def __init__(self, rules: PortfolioRules, days: int, members: Sequence[tuple[str, Holding]] = ()) -> None:
        self._rules = rules
        self._days = days
        self._hold(dict(members))

    @property
    def names(self) -> list[str]:
        return list(self._members)

    @property
    def strengths(self) -> dict[str, float]:
        """Each member's t-statistic among the others."""
        return dict(zip(self._members, np.abs(self._fit.t).round(2).tolist(), strict=True))

    def weights(self, trials: int) -> dict[str, float]:
        """Shares of the book, negative where the opposite of a member is held. Their sizes add up to 1.

        A member that barely clears its bar may be luck, and is shrunk by the odds of that.
        """
        bars = np.array([self._bar_for(member, trials) for member in self._members.values()])
        odds = np.exp(np.clip(_DOUBT * (bars + _EVEN - np.abs(self._fit.t)), -30, 10))
        gram = self._rows @ self._rows.T + 1e-9 * np.eye(len(bars))
        weights = np.linalg.solve(gram + np.diag(odds / np.linalg.inv(gram).diagonal()), self._rows.sum(axis=1))
        weights /= [np.linalg.norm(member.pnl) for member in self._members.values()]
        return dict(zip(self._members, (weights / np.abs(weights).sum()).round(4).tolist(), strict=True))

    def gains(self, rows: Series) -> Series:
        """The t-statistic that each unit series would have as one more member; negative if its opposite earns."""
        known = rows @ self._fit.basis.T
        new = np.maximum(1 - np.square(known).sum(axis=1), _LEAST_NEW)
        return ((rows.sum(axis=1) - known @ self._fit.basis.sum(axis=1)) / np.sqrt(new * self._fit.noise)).round(2)

    def bar(self, trials: int) -> float:
        """The gain that admits: nearly what the luckiest of so many trials shows, or less while no member does."""
        best = float(np.abs(self._fit.t).max(initial=0))
        return max(LEAST_GAIN, min(_LUCK * math.sqrt(2 * math.log(max(trials, 1))), _SHARE_OF_BEST * best))

    def place_for(self, newcomer: Holding, trials: int) -> tuple[str | None, str] | None:
        """The member that a newcomer would displace, if any, and why it is admitted. None if it is refused."""
        series = unit(newcomer.pnl)
        alike = likeness(self._rows, series)
        conflicts = np.flatnonzero(alike > self._rules.max_correlation)
        gain, bar = abs(float(self.gains(series[None])[0])), self._bar_for(newcomer, trials)
        if len(conflicts) > 1 or self._days < 10 * (len(self._members) + 1) or not gain:
            return None
        if not len(conflicts) and gain >= bar and len(self._members) < self._rules.capacity:
            return None, f"it adds a t of {gain:.2f}, and its bar is {bar:.2f}"
        if len(conflicts):
            place = int(conflicts[0])
            why = f"it correlates {alike[place]:.2f} with"
        elif gain >= bar:
            place, why = int(np.abs(self._fit.t).argmin()), "the portfolio is full, and its weakest member is"
        else:
            return None
        name, swapped = self.names[place], _fit(np.vstack([np.delete(self._rows, place, axis=0), series]))
        dearer = bar**2 - self._bar_for(self._members[name], trials) ** 2
        if round((swapped.explained - self._fit.explained) / self._fit.noise - dearer, 2) < _MARGIN:
            return None
        return name, f"{why} {name}, and does better in its place"

    def offer(self, name: str, newcomer: Holding, trials: int) -> list[Change]:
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
            adds = self.strengths
            owes = {other: self._bar_for(member, trials) - _LEEWAY for other, member in self._members.items()}
            weakest = min(adds, key=lambda other: adds[other] - owes[other])
            if adds[weakest] >= owes[weakest]:
                break
            reason = f"it now adds a t of {adds[weakest]:.2f}, and must add {owes[weakest]:.2f}"
            changes.append(self.evict(weakest, reason))
        return changes

    def evict(self, name: str, reason: str) -> Change:
        self._hold({other: member for other, member in self._members.items() if other != name})
        return Change("evict", name, reason)

    def _bar_for(self, alpha: Holding, trials: int) -> float:
        return self.bar(trials) * (1 + _PER_OPERATOR * alpha.operators)

    def _hold(self, members: dict[str, Holding]) -> None:
        self._members = members
        self._rows = np.array([unit(member.pnl) for member in members.values()]).reshape(len(members), self._days)
        self._fit = _fit(self._rows)
