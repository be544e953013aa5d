"""What the days so far say: of each signal's rank IC, and of the state of the market."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from agonalpha.construction.environment import Environment
from agonalpha.construction.features import Feature, rank_expression
from agonalpha.construction.risk import Matrix
from agonalpha.worldlines.extension import disclosed_narratives
from roles.advisers import SignalRecord
from sim_adapters.local.ic import daily_rank_ic
from sim_adapters.market.calendar import DAYS_A_YEAR
from sim_adapters.market.contents import Panel
from sim_adapters.records import Alpha

RECENT_DAYS = 60
"""The days of a signal's recent record, as a model is told it."""


class MeanIc(NamedTuple):
    """The mean of some daily ICs, their standard deviation, and their number. All are 0 without two of them."""

    mean: float
    deviation: float
    days: int

    @property
    def ratio(self) -> float:
        """The ICIR: the mean over the standard deviation."""
        return self.mean / self.deviation if self.deviation else 0.0

    @property
    def quality(self) -> float:
        """The size of the IC times that of the ICIR, by which FactorMiner ranks signals."""
        return abs(self.mean * self.ratio)

    @property
    def error(self) -> float:
        """The standard error of the mean, for days that do not overlap."""
        return self.deviation / math.sqrt(self.days or 1)


class Evidence:
    """Signals' rank ICs with returns over `horizon` days. Each is dated by the close at which that return is known."""

    def __init__(self, environment: Environment, horizon: int = 1) -> None:
        self._environment, self._horizon = environment, horizon
        self.returns = _trailing_returns(environment.view.returns, horizon)
        """Each stock's return over the horizon that ends at each close."""
        self._daily = lru_cache(None)(self._find_daily)

    def ic(self, alpha: Alpha, days: range) -> MeanIc:
        """The mean IC of an alpha with the returns that ended on those days."""
        daily = self._daily(alpha)[max(days.start, 0) : days.stop]
        daily = daily[np.isfinite(daily)]
        return MeanIc(float(daily.mean()), float(daily.std(ddof=1)), len(daily)) if len(daily) > 1 else MeanIc(0, 0, 0)

    def records(self, held: Iterable[tuple[Feature, float]], days: range) -> list[SignalRecord]:
        """What a model is told of signals, each with its weight, on the last of those days. The heaviest come first."""
        found = []
        for feature, weight in held:
            sign, expression = math.copysign(1, feature.weight), feature.alpha.expression
            whole, recent = self.ic(feature.alpha, days), self.ic(feature.alpha, days[-RECENT_DAYS:])
            figures = sign * whole.mean, sign * recent.mean, recent.error * math.sqrt(self._horizon)
            found.append(SignalRecord(feature.name, expression if sign > 0 else f"-({expression})", weight, *figures))
        return sorted(found, key=lambda record: -record.weight)

    def _find_daily(self, alpha: Alpha) -> Matrix:
        view, delay = self._environment.view, self._environment.settings.delay
        with view.engine.evaluate(rank_expression(alpha)) as ranks:
            return daily_rank_ic(view, ranks, delay + self._horizon - 1, range(len(ranks)), self.returns)


def _trailing_returns(returns: Panel, days: int) -> Panel:
    """The returns compounded over the last `days`, or NaN for a stock that traded on none of them."""
    if days == 1:
        return returns
    growth, traded = np.ones_like(returns), np.zeros(returns.shape, bool)
    for back in range(min(days, len(returns))):
        earlier = returns[: len(returns) - back]
        known = np.isfinite(earlier)
        np.multiply(growth[back:], 1 + earlier, out=growth[back:], where=known)
        traded[back:] |= known
    return np.where(traded, growth - 1, np.float32(np.nan))


def describe_regime(environment: Environment, day: int) -> list[str]:
    """The universe's trend, volatility and dispersion up to a close, in sentences, and any news of a worldline."""
    view, rows = environment.view, slice(max(day + 1 - DAYS_A_YEAR, 0), day + 1)
    returns = np.ma.masked_invalid(np.where(view.members[rows], view.returns[rows], np.nan).astype(np.float64))
    market, spread = returns.mean(axis=1).filled(0), returns.std(axis=1).filled(0)
    trend = ", ".join(f"{np.prod(1 + market[-days:]) - 1:+.1%} over {days} days" for days in (20, 60, DAYS_A_YEAR))
    recent, usual = (part.std() * math.sqrt(DAYS_A_YEAR) for part in (market[-20:], market))
    return [
        f"Trend: the universe of {view.sizes[day]} stocks, in equal weights, returned {trend}.",
        f"Volatility: {recent:.1%} a year over 20 days, against {usual:.1%} over {DAYS_A_YEAR}.",
        f"Dispersion of stocks' daily returns: {spread[-20:].mean():.2%} over 20 days, against {spread.mean():.2%}.",
        *(f"News: {narrative}" for narrative in disclosed_narratives(view.market, day)),
    ]
