"""Statistics of daily bars: a simple, unit-free family of ideas for markets where price and volume predict returns.

Each reads one or two *daily measures*, such as the overnight return or the change in volume, over one window. Every
measure is a ratio of like quantities, so no statistic mixes units or depends on a stock's price level.
"""

import functools
import itertools
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from roles.proposers.builtin.search_space import SearchSpace, call, identity
from sim_adapters.fastexpr import Call, Expr

_MARKET = "the market's return"
_MEASURES = {
    "the return": "returns",
    "the return over the market's": "returns - group_mean(returns, 1, market)",
    "the size of the return": "abs(returns)",
    "the overnight return": "open / ts_delay(close, 1) - 1",
    "the size of the overnight return": "abs(open / ts_delay(close, 1) - 1)",
    "the intraday return": "close / open - 1",
    "the day's range": "high / low - 1",
    "the upper shadow": "high / max(open, close) - 1",
    "the lower shadow": "min(open, close) / low - 1",
    "the fall from the day's high": "high / close - 1",
    "the rise from the day's low": "close / low - 1",
    "the close over the VWAP": "close / vwap - 1",
    "the close over its month's mean": "close / ts_mean(close, 20)",
    "relative volume": "log(volume / ts_mean(volume, 60))",
    "the change in volume": "log(volume / ts_delay(volume, 1))",
    "the range for its volume": "(high / low - 1) * ts_mean(volume, 60) / volume",
    _MARKET: "group_mean(returns, 1, market)",
}
_WINDOWS = (3, 5, 10, 20, 40, 60, 120)


class _Form(NamedTuple):
    words: str
    operator: str
    windows: tuple[int, ...]
    """Those of a first test."""
    paired: bool = False
    lagged: bool = False


_FORMS = (
    _Form("mean of", "ts_mean", (3, 10, 40, 120)),
    _Form("volatility of", "ts_std_dev", (5, 20, 120)),
    _Form("skewness of", "ts_skewness", (20, 120)),
    _Form("maximum of", "ts_max", (5, 40)),
    _Form("minimum of", "ts_min", (5, 40)),
    _Form("z-score of", "ts_zscore", (20, 120)),
    _Form("time since the peak of", "ts_arg_max", (20,)),
    _Form("mean over the volatility of", "ts_ir", (10, 60)),
    _Form("correlation of", "ts_corr", (10, 60), paired=True),
    _Form("covariance of", "ts_covariance", (5, 20), paired=True),
    _Form("correlation of", "ts_corr", (40,), paired=True, lagged=True),
)


class Statistic(NamedTuple):
    """A form applied to daily measures, which are given by name."""

    form: _Form
    measures: tuple[str, ...]
    days: int

    @property
    def words(self) -> str:
        """What it is, as a noun phrase."""
        return (
            f"the {self.days}-day {self.form.words} {' with '.join(self.measures)}{' a day before' * self.form.lagged}"
        )


class BarStatistics:
    """The statistics that one market's fields and operators allow."""

    def __init__(self, space: SearchSpace) -> None:
        self._measures = space.named(_MEASURES)
        self._names = {identity(expr): name for name, expr in self._measures.items()}
        self._forms = [form for form in _FORMS if form.operator in space.operators]
        self.screens = functools.lru_cache(4)(self._screens)
        self.relatives = functools.lru_cache(256)(self._relatives)

    def core(self, statistic: Statistic) -> Expr:
        """The statistic as an expression."""
        inputs = [self._measures[name] for name in statistic.measures]
        if statistic.form.lagged:
            inputs[1] = call("ts_delay", inputs[1], lookback=1)
        return call(statistic.form.operator, *inputs, lookback=statistic.days)

    def read(self, core: Expr) -> Statistic | None:
        """The statistic that an expression is, if it is one."""
        if not isinstance(core, Call) or not isinstance(days := core.attributes.get("lookback"), int):
            return None
        delayed = [x for x in core.inputs if isinstance(x, Call) and x == call("ts_delay", x.inputs[0], lookback=1)]
        inputs = [x for x in core.inputs if x not in delayed] + [x.inputs[0] for x in delayed]
        names = tuple(self._names.get(identity(x), "") for x in inputs)
        form = next((it for it in self._forms if (it.operator, it.lagged) == (core.operator, len(delayed))), None)
        return Statistic(form, names, days) if form and all(names) else None

    def versions(self, statistic: Statistic) -> list[tuple[Statistic, str]]:
        """The same statistic over the windows next to its own."""
        longer = [days for days in _WINDOWS if days > statistic.days][:1]
        shorter = [days for days in _WINDOWS[statistic.form.operator != "ts_mean" :] if days < statistic.days][-1:]
        return [(statistic._replace(days=days), f"tries {days} days") for days in (*longer, *shorter)]

    def _screens(self, seed: int) -> list[Statistic]:
        """All of them, in the run's order: each form over its usual windows, and then over the others."""
        random, found = (
            Random(f"{seed}/statistics"),
            [
                Statistic(form, measures, days)
                for form in self._forms
                for measures in self._inputs(form)
                for days in _WINDOWS[form.operator != "ts_mean" :]
            ],
        )
        return sorted(random.sample(found, len(found)), key=lambda it: it.days not in it.form.windows)

    def _relatives(self, statistic: Statistic) -> list[Statistic]:
        """Those that keep a statistic's window and change one other thing: its form, or one of its measures."""
        own = set(statistic.measures)
        found = [
            Statistic(form, measures, statistic.days if form.operator == "ts_mean" else max(statistic.days, 5))
            for form in self._forms
            for measures in self._inputs(form)
            if (len(set(measures) - own) == 1 if form == statistic.form else own.issuperset(measures))
        ]
        return Random(statistic.words).sample(found, len(found))

    def _inputs(self, form: _Form) -> Iterator[tuple[str, ...]]:
        choose = itertools.permutations if form.lagged else itertools.combinations
        return (names for names in choose(self._measures, 1 + form.paired) if names[0] != _MARKET)


bar_statistics_of = functools.lru_cache(maxsize=8)(BarStatistics)
