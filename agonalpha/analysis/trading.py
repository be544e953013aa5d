"""Trading a run's portfolio on its market: fitting its model if that has not been done, and the figures that result."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from agonalpha.analysis.combining import as_one
from agonalpha.analysis.listing import seal_of, shares_of
from agonalpha.analysis.portfolio import StoredPortfolio
from agonalpha.analysis.positions import PositionSimulator, market_of, performance, periods_of
from agonalpha.construction.basis import Blend
from agonalpha.construction.fitting import fit_model
from agonalpha.construction.model import FittedModel, trade_universe
from agonalpha.construction.sample import Sample
from agonalpha.store.reader import Reader
from agonalpha.store.records import Json, RunMeta
from sim_adapters.importer.open import MarketSource
from sim_adapters.local.execution import Execution
from sim_adapters.market import Market
from sim_adapters.market.periods import Period, Periods
from sim_adapters.records import Alpha, Pnl
from sim_adapters.scoring import metrics
from sim_adapters.scoring.correlation import correlation
from sim_adapters.scoring.metrics import Daily

if TYPE_CHECKING:
    import pandas as pd

_DECAYS = (0, 4, 10, 25)
"""The formula is offered with the one that tracks the portfolio best."""


def model_of(
    portfolio: StoredPortfolio,
    market: Market,
    periods: Periods,
    sample: Sample | None = None,
    check: Callable[[], None] = lambda: None,
) -> FittedModel:
    """The fitted model of a portfolio that has a blend: the stored one, or else one fitted now on the search period.

    `sample` is that period's, if the caller has it at hand. `check` is called now and then, and may raise to give up.
    """
    if not portfolio.model and portfolio.reader and (text := portfolio.reader.model(portfolio.key)):
        portfolio.model = FittedModel.model_validate_json(text)
    if not portfolio.model:
        with threadpool_limits(1, "blas"):
            if sample is None:
                searched = PositionSimulator(market, periods.search, periods.search)
                sample = Sample(searched.environment(portfolio.alpha), searched.day_range)
            blend = Blend.model_validate(portfolio.blend)
            portfolio.model = fit_model(
                sample, blend, long_only=portfolio.long_only, nonlinear=portfolio.nonlinear, check=check
            )
    return portfolio.model


@dataclass(frozen=True)
class Track:
    """What a portfolio did from its first day on, and for a long-only one what the universe did."""

    execution: Execution
    start: int
    benchmark: Execution | None = None

    def daily(self, period: Period) -> Daily:
        """The portfolio's days in a period."""
        return self._part(self.execution, period)

    def figures(self, period: Period) -> Json:
        """Its performance. A long-only book also has its active return and information ratio, both after costs."""
        found = performance(self.daily(period))
        if self.benchmark:
            active = self.judged(period)
            found["active_returns"] = metrics.annual_returns(float(active.sum(dtype=np.float64)), len(active))
            found["information_ratio"] = metrics.sharpe(active, len(active))
        return found

    def active(self, period: Period) -> Pnl:
        """The PnL before costs that is the portfolio's own doing."""
        pnl = self.daily(period).pnl
        return Pnl(pnl.dates, pnl.values - self._part(self.benchmark, period).pnl.values) if self.benchmark else pnl

    def judged(self, period: Period) -> np.typing.NDArray[np.float32]:
        """Each day's profit after costs, or for a long-only book its active return: what significance tests."""
        net = self.daily(period).pnl.net.values
        return net - self._part(self.benchmark, period).pnl.net.values if self.benchmark else net

    def _part(self, execution: Execution, period: Period) -> Daily:
        rows = slice(period.start - self.start, period.stop - self.start)
        series = ("dates", "profit", "traded", "costs", "turnover", "longs", "shorts")
        daily = replace(execution, **{name: getattr(execution, name)[rows] for name in series}).daily
        return on_half_the_book(daily) if self.benchmark else daily


def on_half_the_book(daily: Daily) -> Daily:
    """Returns are reckoned on half the book, so that is what a long-only book's stocks are bought for."""
    return replace(daily, pnl=Pnl.unstack(daily.pnl.dates, daily.pnl.stack() / np.float32(2)))


def trade_portfolio(portfolio: StoredPortfolio, simulator: PositionSimulator, periods: Periods) -> Track:
    """Trade the portfolio through the simulator's days."""
    days = simulator.day_range
    if not portfolio.blend:
        targets = simulator.netted(shares_of(portfolio.members))
        return Track(simulator.execute(targets, portfolio.alpha, simulator.days), days.start)
    model, environment = model_of(portfolio, simulator.market, periods), simulator.environment(portfolio.alpha)
    with threadpool_limits(1, "blas"):
        benchmark = trade_universe(environment, days) if model.rules.long_only else None
        return Track(model.trade(environment, days), days.start, benchmark)


def trade_since_search(
    portfolio: StoredPortfolio, market: Market, seal: date, last: Period, cost_bps: float | None = None
) -> "tuple[Track, Period, Callable[[], pd.DataFrame]]":
    """The portfolio's track from the start of the search to the end of `last`, that search, and the weights held."""
    periods = periods_of(market, seal, portfolio.alpha)
    simulator = PositionSimulator(market, periods.search, last, cost_bps=cost_bps)
    track, symbols = trade_portfolio(portfolio, simulator, periods), simulator.symbols(portfolio.alpha)

    def weights() -> "pd.DataFrame":
        from agonalpha.backtest import frame_of

        return frame_of(track.execution.weights, track.execution.dates, symbols)

    return track, periods.search, weights


def search_pnl(portfolio: StoredPortfolio, meta: RunMeta) -> Pnl:
    """The portfolio's daily PnL in the search period of its run, traded now."""
    market, seal = market_of(meta), seal_of(meta)
    track, search, _ = trade_since_search(portfolio, market, seal, market.periods(seal).search)
    return track.daily(search).pnl


def unsealed_weights(reader: Reader, moved: MarketSource) -> "pd.DataFrame":
    """The daily weights of a run's portfolio over the search and validation periods."""
    meta = reader.meta()
    seal, portfolio, market = seal_of(meta), StoredPortfolio.require(reader), market_of(meta, moved)
    return trade_since_search(portfolio, market, seal, market.periods(seal).validation)[2]()


def describe_search(portfolio: StoredPortfolio, track: Track, simulator: PositionSimulator, search: Period) -> Json:
    """The portfolio's figures in the search period, its formula and how well that tracks, and its model in brief."""
    if model := portfolio.model:
        base = portfolio.alpha.settings.model_copy(update={"neutralization": "MARKET"})
        versions = [Alpha(expression=model.formula, settings=base.model_copy(update={"decay": d})) for d in _DECAYS]
        count = len(model.formula_features)
        shares = {"network_share": model.share_of("network"), "tree_share": model.share_of("trees")}
        brief = {**shares, "inputs": list(model.inputs), **model.rules.model_dump()}
    else:
        alpha, count = as_one(shares_of(portfolio.members))
        versions, brief = [alpha], None
    own = track.active(search)
    tracking = {alpha: correlation(simulator.daily(alpha, search).pnl, own) for alpha in versions}
    best = max(tracking, key=tracking.__getitem__)
    formula = best.model_dump(mode="json") | {"members": count, "tracking": tracking[best]}
    return {"metrics": track.figures(search), "formula": formula, "model": brief}
