"""The books of alphas and of portfolios on any days of a local market."""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from agonalpha.analysis.combining import Weights, netted
from agonalpha.analysis.listing import seal_of
from agonalpha.analysis.periods import changed_days
from agonalpha.construction.environment import Environment
from agonalpha.store.records import Json, RunMeta
from sim_adapters.errors import StopError
from sim_adapters.importer.open import MarketSource, open_market
from sim_adapters.local.backtester import Backtester, PreparedAlpha
from sim_adapters.local.execution import Book, Execution
from sim_adapters.local.method import method_fingerprint
from sim_adapters.local.pool import cores
from sim_adapters.local.simulator import search_periods
from sim_adapters.market import Market
from sim_adapters.market.periods import Period, Periods
from sim_adapters.records import Alpha, Settings
from sim_adapters.scoring import metrics
from sim_adapters.scoring.costs import DEFAULT_COST_BPS, CostModel
from sim_adapters.scoring.metrics import Daily


def memory_for(market: Market) -> int:
    """How many MB a backtest of this market gets: little, since a search may still hold its own, but enough."""
    return max(512, 16 * 4 * math.prod(market.shape) >> 20)


def market_of(meta: RunMeta, moved: MarketSource = None, *, holdout: bool = False) -> Market:
    """A run's market, which must still hold the data that was searched and validated on, and with `holdout` sealed.

    `moved` is where it is now.
    """
    platform: Json = dict(meta["platform"])
    seal = seal_of(meta)
    try:
        market = open_market(meta["config"]["simulator"]["market"] if moved is None else moved)
        market = market.with_added(meta["periods"].get("added", ()))
        chosen = {key: platform[key] for key in ("universe", "start_date", "end_date")}
        _, view, _ = Backtester(market, seal, memory_for(market)).resolve(Settings(**chosen))
        if method_fingerprint(view.market.fingerprint, meta["periods"].get("method", 1)) != platform["fingerprint"]:
            cause = f"{market.name} does not hold the data that this run searched."
        elif not (cause := changed_days(market, meta["periods"], holdout=holdout) or ""):
            return market
    except StopError as error:
        cause = str(error)
    raise StopError(f"The run's market cannot be used: {cause} If it has moved, name it with --market.")


class PositionSimulator:
    """Trades from the first day of one period to the last of another, whatever dates an alpha's settings name.

    Costs are those of the settings, unless `cost_bps` overrules what a dollar traded costs. `environment` is
    that of these days, if the caller has it at hand.
    """

    def __init__(
        self,
        market: Market,
        first: Period,
        last: Period,
        threads: int | None = None,
        cost_bps: float | None = None,
        environment: Environment | None = None,
    ) -> None:
        self._backtester = Backtester(market, None, memory_for(market))
        self._dates = {"start_date": first.first, "end_date": last.last}
        self._start, self._threads, self._cost_bps = first.start, threads or cores(), cost_bps
        self.market, self.days = market, Period(first.start, last.stop, first.first, last.last)
        self.day_range = range(first.start, last.stop)
        self._environment = environment

    def environment(self, alpha: Alpha) -> Environment:
        """The market on these days as a model sees it, under the settings of `alpha`, which is any of the run's."""
        if self._environment is None:
            prepared = self._prepare(alpha)
            self._environment = Environment(prepared.view, prepared.settings)
        return self._environment

    def symbols(self, alpha: Alpha) -> tuple[str, ...]:
        """The stocks that the columns of this alpha's weights stand for."""
        return self._prepare(alpha).view.market.symbols

    def daily(self, alpha: Alpha, period: Period | None = None) -> Daily:
        """An alpha's daily PnL, costs, turnover and counts, over all the days or in one period."""
        prepared = self._prepare(alpha)
        prepared = replace(prepared, days=range(period.start, period.stop)) if period else prepared
        return self._backtester.ledger(prepared, self._threads).execution.daily

    def targets(self, alpha: Alpha) -> Weights:
        """The shares of the book that an alpha wants through each day, from the day before the first."""
        prepared = self._prepare(alpha)
        earlier = replace(prepared, days=range(prepared.days.start - 1, prepared.days.stop))
        return self._backtester.targets(earlier, self._threads)

    def netted(self, members: Sequence[tuple[float, Alpha]]) -> Weights:
        """The targets of the members held together, each with its share of the book."""
        return netted((share, self.targets(alpha)) for share, alpha in members)

    def execute(self, targets: Weights, alpha: Alpha, period: Period) -> Execution:
        """What trading `targets` from their first day did in a period. `alpha` is any that they were made from."""
        prepared, days = self._prepare(alpha), range(self._start - 1, period.stop)
        book = Book(prepared.view.exchange(prepared.settings.price_limit), days, CostModel.of(prepared.settings))
        book.trade(weights := targets[: len(days)].copy())
        return book.close(weights, unscored=period.start - days.start)

    def _prepare(self, alpha: Alpha) -> PreparedAlpha:
        cost = {"cost_bps": cost_of(alpha.settings.cost_bps if self._cost_bps is None else self._cost_bps)}
        settings = alpha.settings.model_copy(update=self._dates | cost)
        return self._backtester.prepare(Alpha(expression=alpha.expression, settings=settings))


def cost_of(bps: float | None) -> float:
    """What a dollar traded costs a run. One of format 1 names no cost, and pays the default."""
    return DEFAULT_COST_BPS if bps is None else bps


def periods_of(market: Market, seal: date, alpha: Alpha) -> Periods:
    """A run's periods. `alpha` is any that it simulated, whose settings say where its search began."""
    return search_periods(market, seal, alpha.settings.start_date)


def performance(daily: Daily) -> Json:
    """BRAIN's metrics, the Sharpe and returns after costs, and the number of days."""
    return metrics.measure(daily)[0].model_dump() | {"days": len(daily.turnover)}
