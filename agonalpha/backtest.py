"""Backtests from Python: `open_market`, `evaluate` and `simulate`."""

import functools
import math
import warnings
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pydantic

from sim_adapters.catalogue import Catalogue
from sim_adapters.errors import RepairError, UsageError
from sim_adapters.fastexpr import LOCAL_OPERATORS, check, parse
from sim_adapters.importer.open import MarketSource, open_market
from sim_adapters.local import ic
from sim_adapters.local.backtester import Backtester, PreparedAlpha
from sim_adapters.local.engine import Engine
from sim_adapters.local.pool import cores
from sim_adapters.local.simulator import DEFAULT_MEMORY_MB
from sim_adapters.market import Market
from sim_adapters.market.contents import Array, Dates, Panel
from sim_adapters.market.store import is_store
from sim_adapters.records import Alpha, Check, Metrics, Pnl, Record, Settings
from sim_adapters.scoring.costs import DEFAULT_COST_BPS
from sim_adapters.scoring.metrics import net_sharpe

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Backtest", "evaluate", "open_market", "simulate"]


@dataclass(frozen=True, eq=False)
class Backtest:
    """One simulation. `rank_ic`, `signal` and `weights` are computed when they are read."""

    record: Record
    net_sharpe: float
    """The Sharpe when each dollar traded costs `cost_bps` basis points."""
    cost_bps: float
    _backtester: Backtester
    _job: PreparedAlpha
    _pnl: Pnl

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
        return frame_of(self._pnl.values[:, None].astype(np.float64), self._pnl.dates, ("pnl",))["pnl"]

    @property
    def rank_ic(self) -> float | None:
        """The mean daily rank correlation of the signal with the return that it earns; None if no day has one."""
        job = self._job
        with self._backtester.explained(), job.scope.signal(job.expr, job.settings) as signal:
            return ic.rank_ic(job.scope, signal, job.settings.delay, job.days)

    @functools.cached_property
    def signal(self) -> "pd.DataFrame":
        """The members' values after decay, dated by the close that they come from."""
        job = self._job
        with self._backtester.explained(), job.scope.signal(job.expr, job.settings, threads=cores()) as signal:
            return self._scored(np.where(job.scope.members[job.days.start :], signal[job.days.start :], np.nan))

    @functools.cached_property
    def weights(self) -> "pd.DataFrame":
        """Shares of the book, dated by the day whose return they earn."""
        return self._scored(self._backtester.trade(self._job, cores())[1])

    def _scored(self, values: Panel) -> "pd.DataFrame":
        return frame_of(values, self._pnl.dates, self._job.scope.market.symbols)


def evaluate(expression: str, market: MarketSource = None, *, memory_mb: int = DEFAULT_MEMORY_MB) -> "pd.DataFrame":
    """The expression's values, dates by symbols: every day and every stock of the market, with no delay."""
    market = _opened(market)
    expr = parse(expression, Catalogue(market.fields, LOCAL_OPERATORS))
    with Engine(market, None, 0, memory_mb << 20).evaluate(expr, cached=False, threads=cores()) as values:
        return frame_of(values.copy(), market.dates, market.symbols)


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
    lab = BacktestSession(
        _backtester(_opened(market), memory_mb),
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


class BacktestSession:
    """Backtests for a user, all with the same settings: a search's simulation, and what a person wants beside it."""

    def __init__(self, backtester: Backtester, cost_bps: float, **chosen: Any) -> None:
        if not 0 <= cost_bps < math.inf:
            raise UsageError(f"The trading cost is {cost_bps}. Give basis points, 0 or more.")
        chosen["universe"] = chosen["universe"] or backtester.market.default_universe
        chosen |= {key: _day(chosen[key]) for key in ("start_date", "end_date") if chosen[key] is not None}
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
        backtester = self._backtester
        job = backtester.job(Alpha(expression=expression, settings=self.settings))
        ledger = backtester.ledger(job, threads=threads)
        record, daily = backtester.result(job, ledger).record, job.daily(ledger)
        level = backtester.level_dependence(job.alpha, threads)
        doubts = (*record.warnings, *filter(None, [level]), *map(str, check(expression, job.scope.catalogue).warnings))
        record = record.model_copy(update={"warnings": doubts})
        return Backtest(record, net_sharpe(daily, self._cost_bps), self._cost_bps, backtester, job, daily.pnl)


def _day(given: object) -> date:
    try:
        return datetime.fromisoformat(str(given)).date()
    except ValueError as error:
        raise UsageError(f"{given!r} is not a date. Write it as YYYY-MM-DD.") from error


def _opened(source: MarketSource) -> Market:
    """The demo is opened once. What is imported on the way has notes that the user has not seen."""
    if source is None or isinstance(source, Market):
        return source or _demo()
    market = open_market(source)
    if not isinstance(source, str | Path) or not is_store(Path(source).expanduser()):
        for line in market.notes:
            warnings.warn(line, stacklevel=3)
    return market


_demo = functools.cache(open_market)


@functools.lru_cache(maxsize=1)
def _backtester(market: Market, memory_mb: int) -> Backtester:
    return Backtester(market, None, memory_mb)


def frame_of(values: Array, dates: Dates, columns: tuple[str, ...]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(values, pd.DatetimeIndex(dates, name="date"), pd.Index(columns, name="symbol"), copy=False)
