"""A signal's statistics on each day: how it ranks later returns, how fast it changes, and what it resembles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from agonalpha.tear_sheet import panels
from sim_adapters.local.ic import correlate, rank
from sim_adapters.market.contents import Array, Mask, Panel

DECAY_DAYS = (1, 2, 3, 5, 10, 20)
"""The single days after the trade whose returns show how the signal fades."""


class Prices:
    """What a stock bought at one close is worth at later ones. Where it has no price, it keeps its last."""

    def __init__(self, returns: Panel, delay: int) -> None:
        growth = np.maximum(np.nan_to_num(returns) + np.float64(1), 1e-12)
        self._value = np.cumprod(growth, axis=0, out=growth)[delay:]

    def forward(self, days: slice, start: int, stop: int) -> Panel:
        """The returns from `start` to `stop` days after the signals of these days are traded; NaN past the end."""
        first, last = (self._value[days.start + lag : days.stop + lag] for lag in (start, stop))
        returns = np.full((days.stop - days.start, last.shape[1]), panels.NAN)
        returns[: len(last)] = last / first[: len(last)] - 1
        return returns


@dataclass(frozen=True)
class Prediction:
    """How well a signal foretold returns. Each array is days by horizons."""

    rank_ic: Array
    ic: Array
    quantile_returns: Array
    """Days by horizons by quantiles, in excess of the mean of all stocks."""
    spread: Array
    """The return of the highest quantile that holds a stock, less that of the lowest."""


@dataclass(frozen=True)
class Persistence:
    """How a signal compares with itself some days earlier. Each array is days by horizons."""

    autocorrelation: Array
    turnover: Array
    """Days by horizons by quantiles: the share of a quantile's stocks that were not in it then."""


@dataclass(frozen=True)
class DailyStatistics:
    """Everything that a tear sheet takes from one day's stocks. The first axis of each array is the signal's day."""

    stocks: Array
    """Days by quantiles: how many each holds."""
    plain: Prediction
    tradable: Prediction
    """Without the stocks that were halted, or locked at a price limit, at the close of the trade."""
    neutral: Prediction
    """Of the part of the signal that the styles and a grouping do not explain."""
    decay: Array
    """Days by `DECAY_DAYS`."""
    persistence: Persistence
    exposures: Array
    """Days by styles: rank correlations."""
    explained: Array
    """The share of the ranks' variance that the styles and the grouping explain together."""
    residual: Panel


def predict(signal: Panel, ranks: Panel, forward: Sequence[Panel], quantiles: int) -> Prediction:
    """Compare a signal, and its ranks, with the returns over each horizon."""
    buckets, days, found = panels.quantile_of(ranks, quantiles), np.arange(len(signal)), []
    for returns in forward:
        sums, sizes = panels.group_totals(returns, buckets, quantiles)
        means = sums / sizes - (sums.sum(axis=1) / sizes.sum(axis=1))[:, None]
        top, bottom = quantiles - 1 - (sizes > 0)[:, ::-1].argmax(axis=1), (sizes > 0).argmax(axis=1)
        spread = np.where(top > bottom, means[days, top] - means[days, bottom], np.nan)
        found.append((panels.rank_correlation(ranks, returns), correlate(signal, returns), means, spread))
    return Prediction(*(np.stack(part, axis=1) for part in zip(*found, strict=True)))


def persist(ranks: Panel, days: slice, horizons: Sequence[int], quantiles: int) -> Persistence:
    """Compare the ranks of these days with those of each horizon before. `ranks` has every day."""
    lead = max(horizons)
    known = ranks[max(days.start - lead, 0) : days.stop]
    known = np.pad(known, ((max(lead - days.start, 0), 0), (0, 0)), constant_values=np.nan)
    buckets, found = panels.quantile_of(known, quantiles), []
    for horizon in horizons:
        then = slice(lead - horizon, -horizon)
        moved, sizes = panels.group_totals(
            (buckets[lead:] != buckets[then]).astype(np.float32), buckets[lead:], quantiles
        )
        had_signal = np.isfinite(known[then]).any(axis=1, keepdims=True)
        found.append((correlate(known[lead:], known[then]), np.where(had_signal, moved / sizes, np.nan)))
    return Persistence(*(np.stack(part, axis=1) for part in zip(*found, strict=True)))


@dataclass(frozen=True)
class Sample:
    """A signal and what it is measured against. Panels cover all of a market's days, and hold NaN for non-members."""

    signal: Panel
    ranks: Panel
    prices: Prices
    tradable: Mask
    """By the signal's day: whether the stock could be bought and sold at the close of the trade."""
    styles: Mapping[str, Panel]
    labels: Panel
    """The grouping to take out, as whole numbers from 0."""
    horizons: Sequence[int]
    quantiles: int

    def measure(self, days: slice) -> DailyStatistics:
        """The statistics of some days."""
        signal, ranks, labels = self.signal[days], self.ranks[days], self.labels[days]
        forward = [self.prices.forward(days, 0, horizon) for horizon in self.horizons]
        styles = [rank(panels.within(style[days], ranks)) for style in self.styles.values()]
        # A stock too new for a style counts as average in it.
        factors = [panels.within(np.nan_to_num(style, nan=0.5), ranks) for style in styles]
        residual = panels.residual(ranks, factors, labels, int(labels.max()) + 1)
        tradable = np.where(self.tradable[days], signal, panels.NAN)
        left, spread = (np.nansum(np.square(values), axis=1) for values in (residual, ranks - np.float32(0.5)))
        return DailyStatistics(
            stocks=panels.group_totals(ranks, panels.quantile_of(ranks, self.quantiles), self.quantiles)[1],
            plain=predict(signal, ranks, forward, self.quantiles),
            tradable=predict(tradable, rank(tradable), forward, self.quantiles),
            neutral=predict(residual, rank(residual), forward, self.quantiles),
            decay=np.stack(
                [panels.rank_correlation(ranks, self.prices.forward(days, d - 1, d)) for d in DECAY_DAYS], 1
            ),
            persistence=persist(self.ranks, days, self.horizons, self.quantiles),
            exposures=np.stack([correlate(ranks, style) for style in styles], axis=1),
            explained=1 - left / spread,
            residual=residual,
        )
