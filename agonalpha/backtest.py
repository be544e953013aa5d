"""Backtests from Python: `simulate`, and the `Backtest` that it returns."""

import functools
import warnings
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from agonalpha.unseen import open_window
from sim_adapters.errors import RepairError, UsageError
from sim_adapters.fastexpr import check, translate
from sim_adapters.importer.open import MarketSource, open_market
from sim_adapters.local import ic
from sim_adapters.local.backtester import Backtester, PreparedAlpha
from sim_adapters.local.pool import cores
from sim_adapters.local.simulator import DEFAULT_MEMORY_MB
from sim_adapters.market import Market
from sim_adapters.market.contents import Array, Dates, Panel
from sim_adapters.market.store import is_store
from sim_adapters.records import Alpha, Check, Metrics, Pnl, Record, user_settings
from sim_adapters.scoring.costs import DEFAULT_COST_BPS, check_cost
from sim_adapters.scoring.metrics import rounded

if TYPE_CHECKING:
    import pandas as pd

_DEFAULTS: dict[str, Any] = dict.fromkeys(("universe", "start_date", "end_date")) | {
    "cost_bps": DEFAULT_COST_BPS,
    "score_by": "NET_SHARPE",
}


@dataclass(frozen=True, eq=False)
class Backtest:
    """The outcome of `simulate`. The rank IC, `signal`, `targets` and `weights` are computed when they are read.

    Attributes:
        record: The figures, checks and warnings, as a search would store them.
    """

    record: Record
    _backtester: Backtester
    _prepared: PreparedAlpha
    _pnl: Pnl

    def __repr__(self) -> str:
        shown = "net_sharpe", "sharpe", "fitness", "turnover"
        figures = ", ".join(f"{name} {getattr(self.metrics, name)}" for name in shown)
        return f"<Backtest of {self.record.alpha.expression!r} on {self._prepared.view.market.name}: {figures}>"

    @property
    def metrics(self) -> Metrics:
        """The whole period's figures, by BRAIN's definitions."""
        return self.record.metrics

    @property
    def cost_bps(self) -> float:
        """What each dollar traded cost, in basis points."""
        return self._prepared.settings.cost_bps or 0.0

    @property
    def net_sharpe(self) -> float:
        """The Sharpe after costs."""
        return self.metrics.net_sharpe or 0.0

    @property
    def checks(self) -> tuple[Check, ...]:
        """BRAIN's submission checks."""
        return self.record.checks

    @property
    def yearly(self) -> "pd.DataFrame":
        """The figures of each calendar year, a row each."""
        import pandas as pd

        return pd.DataFrame([year.model_dump() for year in self.record.yearly]).set_index("year")

    @property
    def pnl(self) -> "pd.Series[float]":
        """Dollars made on each day, before costs and not cumulative."""
        return self._series(self._pnl.values, "pnl")

    @property
    def net_pnl(self) -> "pd.Series[float]":
        """The same after costs."""
        return self._series(self._pnl.net.values, "net_pnl")

    @property
    def daily_rank_ic(self) -> "pd.Series[float]":
        """The rank correlation of each day's returns with the signal that earns them; NaN where there is none."""
        return self._series(self._rank_ics(), "rank_ic")

    @property
    def rank_ic(self) -> float | None:
        """The mean of `daily_rank_ic`; None if no day has one."""
        daily = self._rank_ics()
        defined = daily[np.isfinite(daily)]
        return rounded(defined.mean(), 4) if len(defined) else None

    @functools.cached_property
    def signal(self) -> "pd.DataFrame":
        """The members' values after decay, dated by the close that they come from."""
        days = slice(self._prepared.days.start, None)
        with self._backtester.signal(self._prepared, threads=cores()) as signal:
            return self._scored(np.where(self._prepared.view.members[days], signal[days], np.nan))

    @functools.cached_property
    def weights(self) -> "pd.DataFrame":
        """The shares of the book that were really held, dated by the day whose return they earn."""
        return self._scored(self._backtester.ledger(self._prepared, cores(), keep_weights=True).execution.weights)

    @functools.cached_property
    def targets(self) -> "pd.DataFrame":
        """The weights that the signal called for. They differ from `weights` where a close could not be traded at."""
        return self._scored(self._backtester.targets(self._prepared, cores()))

    def _rank_ics(self) -> Array:
        prepared = self._prepared
        with self._backtester.signal(prepared) as signal:
            return ic.daily_rank_ic(prepared.view, signal, prepared.settings.delay, prepared.days)

    def _series(self, values: Array, name: str) -> "pd.Series[float]":
        return frame_of(values[:, None].astype(np.float64), self._pnl.dates, (name,))[name]

    def _scored(self, values: Panel) -> "pd.DataFrame":
        return frame_of(values, self._pnl.dates, self._prepared.view.market.symbols)


def simulate(
    expression: str,
    market: MarketSource = None,
    *,
    dialect: str | None = None,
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
    borrow_bps: float = 0.0,
    capital: float | None = None,
    price_limit: float | None = None,
    memory_mb: int = DEFAULT_MEMORY_MB,
) -> Backtest:
    """Backtest an expression. Calls on the same open market share their sub-expressions.

    Args:
        expression: In FASTEXPR, or in `dialect`.
        market: Whatever `open_market` takes. By default the demo.
        dialect: "qlib" or "alpha101". The record then has the translation.
        universe: ALL or TOPn. By default TOP1000, or all of a smaller market.
        delay: Days from a signal's close to the close at which it is traded.
        decay: Days over which the signal is averaged, the newest weighing most.
        neutralization: NONE, MARKET, or a group such as SECTOR.
        truncation: The largest share of the book in one stock; 0 for no limit.
        pasteurization: ON hides stocks outside the universe from cross-sectional operators.
        nan_handling: ON fills empty windows with 0, and a group's gaps with its value.
        start: The first day that is scored. By default the end of the warm-up.
        end: The last. By default the end of the search period. A later one is recorded with the market.
        cost_bps: What each dollar traded costs, in basis points.
        borrow_bps: What each dollar held short costs a year, in basis points.
        capital: The book's size, long plus short, in the market's currency. With it, orders pay for market impact.
        price_limit: The exchange's daily price limit in percent, or 0 for none. By default the data shows it.
        memory_mb: The memory to stay within.

    Returns:
        The figures, PnL and weights. A doubt about them is a Python warning, and is kept in the record.

    Raises:
        RepairError: The expression is wrong, or names a field that the market lacks.
        StopError: A setting is wrong (`UsageError`), or the market cannot be opened or is too large for the memory.
    """
    session = BacktestSession(
        shared_backtester(opened_market(market), memory_mb),
        dialect,
        universe=universe,
        delay=delay,
        decay=decay,
        neutralization=neutralization,
        truncation=truncation,
        pasteurization=pasteurization,
        nan_handling=nan_handling,
        start_date=start,
        end_date=end,
        cost_bps=cost_bps,
        borrow_bps=borrow_bps,
        capital=capital,
        price_limit=price_limit,
    )
    backtest = session.simulate(expression, cores())
    degenerate = [f"The book is degenerate: {backtest.record.degenerate}."] if backtest.record.degenerate else []
    for doubt in (*backtest.record.warnings, *degenerate):
        warnings.warn(doubt, stacklevel=2)
    return backtest


class BacktestSession:
    """Backtests any number of expressions with the same dialect and settings. Raises `UsageError` if one is wrong."""

    def __init__(self, backtester: Backtester, dialect: str | None = None, **chosen: Any) -> None:
        chosen = _DEFAULTS | chosen
        check_cost(chosen["cost_bps"])
        chosen["universe"] = chosen["universe"] or backtester.market.default_universe
        chosen |= {key: as_day(chosen[key]) for key in ("start_date", "end_date") if chosen[key] is not None}
        market, start = backtester.market, chosen["start_date"]
        chosen["end_date"] = chosen["end_date"] or open_window(market, start, None, "simulate")[0]
        try:
            self.settings, view, _ = backtester.resolve(user_settings(**chosen))
        except RepairError as error:
            raise UsageError(str(error)) from error
        _, self._past_the_search = open_window(market, self.settings.start_date, self.settings.end_date, "simulate")
        self.simulations_at_once = view.simulations_at_once
        self.backtester, self._dialect, self._catalogue = backtester, dialect, view.catalogue

    def simulate(self, expression: str, threads: int) -> Backtest:
        """Backtest an expression, with a warning for whatever a search would refuse it for."""
        backtester, translated = self.backtester, translate(expression, self._dialect, self._catalogue)
        prepared = backtester.prepare(Alpha(expression=translated, settings=self.settings))
        ledger = backtester.ledger(prepared, threads)
        record = backtester.result(prepared, ledger).record
        level = backtester.level_dependence(prepared.alpha, threads)
        lint = map(str, check(translated, prepared.view.catalogue, translated=self._dialect is not None).warnings)
        doubts = (*record.warnings, *filter(None, [self._past_the_search, level]), *lint)
        record = record.model_copy(update={"warnings": doubts})
        return Backtest(record, backtester, prepared, ledger.execution.daily.pnl)


def as_day(given: object) -> date:
    """A date, from a date, a timestamp or ISO text. Raises `UsageError` for anything else."""
    try:
        return datetime.fromisoformat(str(given)).date()
    except ValueError as error:
        raise UsageError(f"{given!r} is not a date. Write it as YYYY-MM-DD.") from error


def opened_market(source: MarketSource) -> Market:
    """Open a market, and warn of what an import on the way has found. The demo is opened only once."""
    if source is None or isinstance(source, Market):
        return source or _demo()
    market = open_market(source)
    if not isinstance(source, str | Path) or not is_store(Path(source).expanduser()):
        for line in market.notes:
            warnings.warn(line, stacklevel=3)
    return market


_demo = functools.cache(open_market)


@functools.lru_cache(maxsize=1)
def shared_backtester(market: Market, memory_mb: int) -> Backtester:
    """The backtester of the last market used, so that calls on it share their sub-expressions."""
    return Backtester(market, None, memory_mb)


def frame_of(values: Array, dates: Dates, columns: tuple[str, ...]) -> "pd.DataFrame":
    """A DataFrame over the array, with dates as its index and symbols as its columns."""
    import pandas as pd

    return pd.DataFrame(values, pd.DatetimeIndex(dates, name="date"), pd.Index(columns, name="symbol"), copy=False)
