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
_SHARE_OF_BEST = 0.6
_LEEWAY = 0.7
"""A member stays until its t-statistic is this far below the bar."""
_MARGIN = 1.5
"""A displacement must raise the portfolio's squared t-statistic by this much."""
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


@dataclass(frozen=True)
class _Fit:
    basis: Series
    """Orthonormal rows that span the members."""
    weights: Series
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
    return _Fit(basis, weights, weights / np.sqrt(noise * np.square(whiten).sum(axis=0)), explained, noise)


def unit(values: Series) -> Series:
    return values / (math.sqrt(values @ values) or 1.0)


def likeness(rows: Series, series: Series) -> Series:
    """The absolute correlation of one unit series with each of several."""
    means, mean = rows.sum(axis=1) / math.sqrt(len(series)), series.sum() / math.sqrt(len(series))
    return np.abs(rows @ series - means * mean) / np.sqrt(np.maximum((1 - means**2) * (1 - mean**2), 1e-12))


class Portfolio:
    def __init__(self, rules: PortfolioRules, days: int, members: Sequence[tuple[str, Series]] = ()) -> None:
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

    @property
    def weights(self) -> dict[str, float]:
        """Shares of the book, negative where the opposite of a member is held. Their sizes add up to 1."""
        weights = self._fit.weights / np.array([np.linalg.norm(values) for values in self._members.values()])
        return dict(zip(self._members, (weights / np.abs(weights).sum()).round(4).tolist(), strict=True))

    def gains(self, rows: Series) -> Series:
        """The t-statistic that each unit series would have as one more member; negative if its opposite earns."""
        known = rows @ self._fit.basis.T
        new = np.maximum(1 - np.square(known).sum(axis=1), _LEAST_NEW)
        return ((rows.sum(axis=1) - known @ self._fit.basis.sum(axis=1)) / np.sqrt(new * self._fit.noise)).round(2)

    def bar(self, trials: int) -> float:
        """The gain that admits: what the luckiest of so many trials would show, or less while no member shows that."""
        best = float(np.abs(self._fit.t).max(initial=0))
        return max(LEAST_GAIN, min(math.sqrt(2 * math.log(max(trials, 1))), _SHARE_OF_BEST * best))

    def place_for(self, values: Series, trials: int) -> tuple[str | None, str] | None:
        """The member that a newcomer would displace, if any, and why it is admitted. None if it is refused."""
        series = unit(values)
        alike = likeness(self._rows, series)
        conflicts = np.flatnonzero(alike > self._rules.max_correlation)
        gain, bar = abs(float(self.gains(series[None])[0])), self.bar(trials)
        if len(conflicts) > 1 or self._days < 10 * (len(self._members) + 1) or not gain:
            return None
        if not len(conflicts) and gain >= bar and len(self._members) < self._rules.capacity:
            return None, f"it adds a t of {gain:.2f}, and the bar is {bar:.2f}"
        if len(conflicts):
            place = int(conflicts[0])
            why = f"it correlates {alike[place]:.2f} with"
        elif gain >= bar:
            place, why = int(np.abs(self._fit.t).argmin()), "the portfolio is full, and its weakest member is"
        else:
            return None
        swapped = _fit(np.vstack([np.delete(self._rows, place, axis=0), series]))
        if round((swapped.explained - self._fit.explained) / self._fit.noise, 2) < _MARGIN:
            return None
        return self.names[place], f"{why} {self.names[place]}, and does better in its place"

    def offer(self, name: str, values: Series, trials: int) -> list[Change]:
        """Admit a newcomer if it earns a place, and evict the members that then add too little."""
        place = self.place_for(values, trials)
        if place is None:
            return []
        displaced, reason = place
        changes = [Change("admit", name, reason)]
        if displaced:
            changes.append(self.evict(displaced, f"{name} does better in its place"))
        self._hold(self._members | {name: values})
        while len(self._members) > 1:
            weakest, strength = min(self.strengths.items(), key=lambda member: member[1])
            if strength >= (least := max(self.bar(trials) - _LEEWAY, LEAST_GAIN - _LEEWAY)):
                break
            changes.append(self.evict(weakest, f"it now adds a t of {strength:.2f}, and must add {least:.2f}"))
        return changes

    def evict(self, name: str, reason: str) -> Change:
        self._hold({other: values for other, values in self._members.items() if other != name})
        return Change("evict", name, reason)

    def _hold(self, members: dict[str, Series]) -> None:
        self._members = members
        self._rows = np.array([unit(values) for values in members.values()]).reshape(len(members), self._days)
        self._fit = _fit(self._rows)
