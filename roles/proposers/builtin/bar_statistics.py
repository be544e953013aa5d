"""Statistics of daily bars: a simple, unit-free family of ideas for markets where price and volume predict returns.

Each applies a *form*, such as a mean or a correlation, to one or two *measures* over one window. A daily measure, such
as the overnight return, is a ratio of like quantities. A level, such as the close, is read only by forms that ignore
its scale, which describe the shape of its path. So no statistic mixes units or depends on a stock's price.

Windows are short. A correlation over months is mostly a fixed draw of stocks, which looks good by luck and then fails.
"""

import functools
import itertools
from collections import ChainMap
from collections.abc import Iterator
from random import Random
from typing import Literal, NamedTuple

from roles.portfolio.selection import window_of
from roles.proposers.builtin.search_space import SearchSpace, identity, substitute
from sim_adapters.fastexpr import Call, Expr, FieldRef, parse, subexpressions

_MARKET = "the market's return"
_DAILY = {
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
    "the high over the last close": "high / ts_delay(close, 1) - 1",
    "the low over the last close": "low / ts_delay(close, 1) - 1",
    "the low over the open": "low / open - 1",
    "the close over the VWAP": "close / vwap - 1",
    "the close over its month's mean": "close / ts_mean(close, 20)",
    "relative volume": "log(volume / ts_mean(volume, 60))",
    "the change in volume": "log(volume / ts_delay(volume, 1))",
    "the range for its volume": "(high / low - 1) * ts_mean(volume, 60) / volume",
    _MARKET: "group_mean(returns, 1, market)",
}
_PRICES = {"the close": "close", "the open": "open", "the high": "high", "the low": "low", "the VWAP": "vwap"}
_LEVELS = _PRICES | {"volume": "volume"}
_WINDOWS = (3, 5, 10, 20, 40, 60)


class _Form(NamedTuple):
    words: str
    """With `{0}` and `{1}` for the measures."""
    text: str
    """FASTEXPR, with `x` and `y` for the measures and `{d}` for the window."""
    reads: Literal["daily", "prices", "any"]
    windows: tuple[int, ...] = _WINDOWS[1:]
    daily_windows: tuple[int, ...] = ()
    """The windows that are tried early on daily measures. On levels, all windows are tried early."""

    @property
    def paired(self) -> bool:
        return "{1}" in self.words


_SHORT = (5, 10, 20, 40)
_FORMS = (
    _Form("z-score of {0}", "ts_zscore(x, {d})", "any", _WINDOWS, (20,)),
    _Form("size of the z-score of {0}", "abs(ts_zscore(x, {d}))", "any", _WINDOWS),
    _Form("place in its range of {0}", "ts_scale(x, {d})", "any", _WINDOWS),
    _Form("time since the peak of {0}", "ts_arg_max(x, {d})", "any", _WINDOWS, (5,)),
    _Form("time since the trough of {0}", "ts_arg_min(x, {d})", "any", _WINDOWS),
    _Form("skewness of {0}", "ts_skewness(x, {d})", "any", daily_windows=(10, 20)),
    _Form("kurtosis of {0}", "ts_kurtosis(x, {d})", "any"),
    _Form("trend of {0}", "ts_corr(x, ts_step(1), {d})", "any", _WINDOWS, (5, 20)),
    _Form("straightness of {0}", "abs(ts_corr(x, ts_step(1), {d}))", "any", _WINDOWS),
    _Form("distance of {0} from its trend", "ts_regression(x, ts_step(1), {d}) / ts_std_dev(x, {d})", "any"),
    _Form("smoothness of {0}", "ts_std_dev(x, {d}) / ts_std_dev(ts_delta(x, 1), {d})", "any"),
    _Form("spread of {0} in daily ranges", "ts_std_dev(x, {d}) / ts_mean(high - low, {d})", "prices", _WINDOWS),
    _Form("move of {0} in daily ranges", "ts_delta(x, {d}) / ts_mean(high - low, {d})", "prices", _WINDOWS),
    _Form("travel of {0} in daily ranges", "abs(ts_delta(x, {d})) / ts_mean(high - low, {d})", "prices", _WINDOWS),
    _Form("mean of {0}", "ts_mean(x, {d})", "daily", (*_WINDOWS, 120), (3, 10, 40)),
    _Form("volatility of {0}", "ts_std_dev(x, {d})", "daily", daily_windows=(5, 20)),
    _Form("maximum of {0}", "ts_max(x, {d})", "daily", _SHORT, (5,)),
    _Form("minimum of {0}", "ts_min(x, {d})", "daily", _SHORT, (5,)),
    _Form("mean over the volatility of {0}", "ts_ir(x, {d})", "daily", daily_windows=(10,)),
    _Form("mean rank of {0}", "ts_mean(rank(x), {d})", "daily", _WINDOWS, (10,)),
    _Form("distance of {0} from the crowd", "ts_mean(abs(rank(x) - 0.5), {d})", "daily", _WINDOWS, (3, 10)),
    _Form("correlation of {0} with {1}", "ts_corr(x, y, {d})", "any", _SHORT, (5, 10, 20)),
    _Form("covariance of {0} with {1}", "ts_covariance(x, y, {d})", "daily", _SHORT, (5,)),
    _Form("agreement of {0} with {1}", "ts_mean((rank(x) - 0.5) * (rank(y) - 0.5), {d})", "daily", _SHORT, (5, 20)),
    _Form("correlation of {0} with {1} a day before", "ts_corr(x, ts_delay(y, 1), {d})", "daily", _SHORT[1:], (10,)),
)


class Statistic(NamedTuple):
    """A form applied to measures, which are given by name."""

    form: _Form
    measures: tuple[str, ...]
    days: int

    @property
    def words(self) -> str:
        """What it is, as a noun phrase."""
        return f"the {self.days}-day {self.form.words.format(*self.measures)}"

    @property
    def round(self) -> int:
        """When it is first tried: 0 if it reads a level or one daily measure, and 1 for a pair of daily measures.

        It is 2 for daily measures over a window that is not among the form's `daily_windows`.
        """
        if not _LEVELS.keys().isdisjoint(self.measures):
            return 0
        return self.form.paired if self.days in self.form.daily_windows else 2


class BarStatistics:
    """The statistics that one market's fields and operators allow."""

    def __init__(self, space: SearchSpace) -> None:
        levels = {name: space.aliases[alias] for name, alias in _LEVELS.items() if alias in space.aliases}
        self._measures = levels | space.named(_DAILY)
        self._names = {identity(expr): name for name, expr in self._measures.items()}
        self._forms = [form for form in _FORMS if space.named({"": self._example(form)})]
        self.screens = functools.lru_cache(4)(self._screens)
        self.relatives = functools.lru_cache(256)(self._relatives)
        self.read = functools.lru_cache(4096)(self._read)

    def core(self, statistic: Statistic) -> Expr:
        """The statistic as an expression."""
        measures = (self._measures[name] for name in statistic.measures)
        return substitute(_pattern(statistic.form, statistic.days), dict(zip("xy", measures, strict=False)))

    def versions(self, statistic: Statistic) -> list[tuple[Statistic, str]]:
        """The same statistic over the windows next to its own."""
        longer = [days for days in statistic.form.windows if days > statistic.days][:1]
        shorter = [days for days in statistic.form.windows if days < statistic.days][-1:]
        return [(statistic._replace(days=days), f"tries {days} days") for days in (*longer, *shorter)]

    @staticmethod
    def _example(form: _Form) -> str:
        measure = "close" if form.reads == "prices" else "returns"
        return f"x = {measure}; y = x; {form.text.format(d=5)}"

    def _read(self, core: Expr) -> Statistic | None:
        """The statistic that an expression is, if it is one."""
        for form in self._forms:
            for found in self._matches(_pattern(form, 5), core):
                measures = tuple(found[name] for name in sorted(found))
                for days in filter(None, map(window_of, subexpressions(core))):
                    if identity(self.core(statistic := Statistic(form, measures, days))) == identity(core):
                        return statistic
        return None

    def _matches(self, pattern: Expr, expr: Expr) -> Iterator[ChainMap[str, str]]:
        """The measures that `x` and `y` could stand for, going by the operators alone."""
        if isinstance(pattern, FieldRef) and pattern.name in ("x", "y"):
            if name := self._names.get(identity(expr)):
                yield ChainMap({pattern.name: name})
        elif not isinstance(pattern, Call):
            yield ChainMap()
        elif isinstance(expr, Call) and (expr.operator, len(expr.inputs)) == (pattern.operator, len(pattern.inputs)):
            for inputs in itertools.permutations(expr.inputs):
                yield from itertools.starmap(ChainMap, itertools.product(*map(self._matches, pattern.inputs, inputs)))

    def _screens(self, seed: int) -> list[Statistic]:
        """All of them, in the run's order."""
        found = [
            Statistic(form, it, days) for form in self._forms for it in self._inputs(form) for days in form.windows
        ]
        return sorted(Random(f"{seed}/statistics").sample(found, len(found)), key=lambda it: it.round)

    def _relatives(self, statistic: Statistic) -> list[Statistic]:
        """Those that keep near a statistic's window and change one other thing: its form, or one of its measures."""
        own = set(statistic.measures)
        found = [
            Statistic(form, measures, min(form.windows, key=lambda days: abs(days - statistic.days)))
            for form in self._forms
            for measures in self._inputs(form)
            if (len(set(measures) - own) == 1 if form == statistic.form else own == set(measures))
        ]
        return Random(statistic.words).sample(found, len(found))

    def _inputs(self, form: _Form) -> Iterator[tuple[str, ...]]:
        readable = {"daily": _DAILY, "prices": _PRICES, "any": _LEVELS | _DAILY}[form.reads]
        choose = itertools.permutations if "ts_delay(y" in form.text else itertools.combinations
        for names in choose([name for name in self._measures if name in readable], 1 + form.paired):
            if names[0] != _MARKET and not (_MARKET in names and "rank" in form.text):
                yield names


@functools.cache
def _pattern(form: _Form, days: int) -> Expr:
    return parse(form.text.format(d=days))


bar_statistics_of = functools.lru_cache(maxsize=8)(BarStatistics)
