"""Backtests from Python: `open_market`, `evaluate` and `simulate`."""

import functools
import math
import warnings
from dataclasses import dataclass, field
from datetime import date
from typing import TYPE_CHECKING, Any

import numpy as np
import pydantic

from sim_adapters.catalogue import Catalogue
from sim_adapters.errors import RepairError, UsageError
from sim_adapters.fastexpr import LOCAL_OPERATORS, check, parse
from sim_adapters.local import analysis, guards
from sim_adapters.local.backtester import Backtester, Job
from sim_adapters.local.engine import Engine
from sim_adapters.local.market import Market, MarketSource, open_market
from sim_adapters.local.market.contents import Array, Dates, Panel
from sim_adapters.local.pool import cores
from sim_adapters.local.simulator import DEFAULT_MEMORY_MB
from sim_adapters.records import Alpha, Check, Metrics, Record, Result, Settings

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Backtest", "evaluate", "open_market", "simulate"]

DEFAULT_COST_BPS = 5.0


@dataclass(frozen=True, eq=False)
class Backtest:
    """One simulation. `signal` and `weights` are computed when they are first read."""

    record: Record
    rank_ic: float | None
    """The mean daily rank correlation of the signal with the return that it earns; None if no day has one."""
    net_sharpe: float
    """The Sharpe when each dollar traded costs `cost_bps` basis points."""
    cost_bps: float
    _job: Job = field(repr=False)
    _result: Result = field(repr=False)

    def __repr__(self) -> str:
        figures = ", ".join(f"{name} {getattr(self.metrics, name)}" for name in ("sharpe", "fitness", "turnover"))
        return f"<Backtest of {self.record.alpha.expression!r} on {self._job.scope.market.name}: {figures}>"

    @property
    def metrics(self) -> Metrics:
        return self.record.metrics

    @property
    def checks(self) -> tuple[Check, ...]:
        return self.record.checks

    @property
    def yearly(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame([year.model_dump() for year in self.record.yearly]).set_index("year")

    @property
    def pnl(self) -> "pd.Series[float]":
        """Dollars made on each day, not cumulative."""
        assert self._result.pnl is not None
        pnl = self._result.pnl
        return _frame(pnl.values[:, None].astype(np.float64), pnl.dates, ("pnl",))["pnl"]

    @functools.cached_property
    def signal(self) -> "pd.DataFrame":
        """The members' values after decay, dated by the close that they come from."""
        job = self._job
        with job.scope.signal(job.expr, job.settings, threads=cores()) as signal:
            return self._scored(np.where(job.scope.members[job.days.start :], signal[job.days.start :], np.nan))

    @functools.cached_property
    def weights(self) -> "pd.DataFrame":
        """Shares of the book, dated by the day whose return they earn."""
        job = self._job
        weights = np.zeros((len(job.days), job.scope.market.shape[1]), np.float32)
        with job.scope.signal(job.expr, job.settings, threads=cores()) as signal:
            job.scope.trade(signal, job.settings, job.days, weights, cores())
        return self._scored(weights)

    def _scored(self, values: Panel) -> "pd.DataFrame":
        market = self._job.scope.market
        return _frame(values, market.dates[self._job.days.start :], market.symbols)


def evaluate(expression: str, market: MarketSource = None) -> "pd.DataFrame":
    """The expression's values, dates by symbols: every day and every stock of the market, with no delay."""
    market = open_market(market)
    expr = parse(expression, Catalogue(market.fields, LOCAL_OPERATORS))
    with Engine(market, None, 0).evaluate(expr, cached=False, threads=cores()) as values:
        return _frame(values.copy(), market.dates, market.symbols)


def simulate(
    expression: str,
    market: MarketSource = None,
    *,
    universe: str | None = None,
    delay: int = 1,
    decay: int = 0,
    neutralization: str = "MARKET",
    truncation: float = 0.08,
    pasteurization: str = "ON",
    nan_handling: str = "OFF",
    start: date | str | None = None,
    end: date | str | None = None,
    cost_bps: float = DEFAULT_COST_BPS,
    memory_mb: int = DEFAULT_MEMORY_MB,
) -> Backtest:
    """Backtest an expression, by default on the demo market, from the end of the warm-up to the seal.

    A doubt about the result is raised as a Python warning and kept in its record. Calls on the same open market
    share their sub-expressions.
    """
    lab = Lab(
        _backtester(open_market(market), memory_mb),
        cost_bps,
        universe=universe,
        delay=delay,
        decay=decay,
        neutralization=neutralization,
        truncation=truncation,
        pasteurization=pasteurization,
        nan_handling=nan_handling,
        start_date=start,
        end_date=end,
    )
    backtest = lab.simulate(expression, cores())
    degenerate = [f"The book is degenerate: {backtest.record.degenerate}."] if backtest.record.degenerate else []
    for doubt in (*backtest.record.warnings, *degenerate):
        warnings.warn(doubt, stacklevel=2)
    return backtest


class Lab:
    """Backtests for a user, all with the same settings: a search's simulation, and what a person wants beside it."""

    def __init__(self, backtester: Backtester, cost_bps: float, **chosen: Any) -> None:
        if not 0 <= cost_bps < math.inf:
            raise UsageError(f"The trading cost is {cost_bps}. Give basis points, 0 or more.")
        chosen["universe"] = chosen["universe"] or backtester.market.default_universe
        try:
            settings = Settings(**{key: x.upper() if isinstance(x, str) else x for key, x in chosen.items()})
            self.settings, scope, _ = backtester.prepare(settings)
        except pydantic.ValidationError as error:
            problems = (f"{x['loc'][0]} cannot be {x['input']!r}: {x['msg']}." for x in error.errors())
            raise UsageError(" ".join(f"The setting {problem}" for problem in problems)) from error
        except RepairError as error:
            raise UsageError(str(error)) from error
        self.simulations_at_once = scope.simulations_at_once
        self._backtester, self._cost_bps = backtester, cost_bps

    def simulate(self, expression: str, threads: int) -> Backtest:
        job = self._backtester.job(Alpha(expression=expression, settings=self.settings))
        scope, settings = job.scope, job.settings
        with self._backtester.explained():
            with scope.signal(job.expr, settings, threads=threads) as signal:
                ledger = scope.trade(signal, settings, job.days, threads=threads)
                rank_ic = analysis.rank_ic(scope, signal, settings.delay, job.days)
            level = guards.level_dependence(scope, job.expr, settings, job.days, threads)
        result = self._backtester.result(job, ledger)
        doubts = (*result.record.warnings, *filter(None, [level]), *map(str, check(expression, scope.catalogue).warnings))
        record = result.record.model_copy(update={"warnings": doubts})
        return Backtest(record, rank_ic, analysis.net_sharpe(ledger, self._cost_bps), self._cost_bps, job, result)


@functools.lru_cache(maxsize=1)
def _backtester(market: Market, memory_mb: int) -> Backtester:
    return Backtester(market, None, memory_mb)


def _frame(values: Array, dates: Dates, columns: tuple[str, ...]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(values, pd.DatetimeIndex(dates, name="date"), pd.Index(columns, name="symbol"), copy=False)
