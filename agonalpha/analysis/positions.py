"""The books of alphas and of portfolios on any days of a local market."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from agonalpha.analysis.combining import Weights, netted
from agonalpha.analysis.listing import seal_of
from agonalpha.store.records import Json, RunMeta
from sim_adapters.errors import StopError
from sim_adapters.importer.open import MarketSource, open_market
from sim_adapters.local.backtester import Backtester, PreparedAlpha
from sim_adapters.local.pool import cores
from sim_adapters.market import Market
from sim_adapters.market.periods import Period
from sim_adapters.records import Alpha, Pnl, Settings
from sim_adapters.scoring import metrics
from sim_adapters.scoring.metrics import Daily


def memory_for(market: Market) -> int:
    """How many MB a backtest of this market gets: little, since a search may still hold its own, but enough."""
    return max(512, 16 * 4 * math.prod(market.shape) >> 20)


def market_of(meta: RunMeta, moved: MarketSource = None) -> Market:
    """A run's market, which must still hold the data that was searched. `moved` is where it is now."""
    platform: Json = dict(meta["platform"])
    seal = seal_of(meta)
    try:
        market = open_market(meta["config"]["simulator"]["market"] if moved is None else moved)
        chosen = {key: platform[key] for key in ("universe", "start_date", "end_date")}
        if Backtester(market, seal, memory_for(market)).fingerprint(Settings(**chosen)) == platform["fingerprint"]:
            return market
        cause = f"{market.name} does not hold the data that this run searched."
    except StopError as error:
        cause = str(error)
    raise StopError(f"The run's market cannot be used: {cause} If it has moved, name it with --market.")


class PositionSimulator:
    """Trades from the first day of one period to the last of another, whatever dates an alpha's settings name."""

    def __init__(self, market: Market, first: Period, last: Period, threads: int | None = None) -> None:
        self._backtester = Backtester(market, None, memory_for(market))
        self._dates = {"start_date": first.first, "end_date": last.last}
        self._start, self._threads = first.start, threads or cores()
        self.dates = market.dates[first.start : last.stop]

    def symbols(self, alpha: Alpha) -> tuple[str, ...]:
        """The stocks that the columns of this alpha's weights stand for."""
        return self._prepare(alpha).view.market.symbols

    def daily(self, alpha: Alpha, period: Period | None = None) -> Daily:
        """An alpha's daily PnL, turnover and counts, over all the days or in one period."""
        prepared = self._prepare(alpha)
        prepared = replace(prepared, days=range(period.start, period.stop)) if period else prepared
        return prepared.daily(self._backtester.ledger(prepared, threads=self._threads))

    def weights(self, alpha: Alpha) -> Weights:
        """Shares of the book by the day whose return they earn, from the day before the first."""
        prepared = self._prepare(alpha)
        earlier = replace(prepared, days=range(prepared.days.start - 1, prepared.days.stop))
        return self._backtester.trade(earlier, self._threads)[1]

    def netted(self, members: Sequence[tuple[float, Alpha]]) -> Weights:
        """The weights of the members held together, each with its share of the book."""
        return netted((share, self.weights(alpha)) for share, alpha in members)

    def settled(self, weights: Weights, alpha: Alpha, period: Period) -> Daily:
        """What `weights` did in a period. `alpha` is any of those that they were made from."""
        rows = slice(period.start - self._start, period.stop - self._start)
        held, before = weights[1:][rows], weights[:-1][rows]
        returns = np.nan_to_num(self._prepare(alpha).view.returns[period.start : period.stop])
        pnl = Pnl(self.dates[rows], ((held * returns).sum(axis=1, dtype=float) * metrics.BOOK).astype(np.float32))
        turnover = np.abs(held - before).sum(axis=1, dtype=np.float64)
        return Daily(pnl, turnover, (held > 0).sum(axis=1, dtype=float), (held < 0).sum(axis=1, dtype=float))

    def _prepare(self, alpha: Alpha) -> PreparedAlpha:
        settings = alpha.settings.model_copy(update=self._dates)
        return self._backtester.prepare(Alpha(expression=alpha.expression, settings=settings))


def performance(daily: Daily, cost_bps: float) -> Json:
    """BRAIN's metrics, and the Sharpe and returns when each dollar traded costs so many basis points."""
    gross, _, _ = metrics.measure(daily)
    traded = float(daily.turnover.sum()) * metrics.BOOK
    held = int(np.count_nonzero(daily.longs + daily.shorts))
    return gross.model_dump() | {
        "net_sharpe": metrics.net_sharpe(daily, cost_bps),
        "net_returns": metrics.annual_returns(gross.pnl - traded * cost_bps / 10_000, held or 1),
        "days": len(daily.turnover),
    }
