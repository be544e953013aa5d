"""An alpha's ledger: its signal turned into target weights and traded, a few days at a time."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from sim_adapters.local.engine.simd.jit import inlined, kernel
from sim_adapters.local.engine.simd.lanes import WIDTH, Lanes, count_true, ints, valid, where
from sim_adapters.local.engine.simd.pointers import Pointer, load, row
from sim_adapters.local.engine.simd.sums import add_to, empty_sum, sum_of
from sim_adapters.local.execution import Book, Execution
from sim_adapters.local.universe_view import UniverseView
from sim_adapters.local.weights import LIQUID, PROFILE_COLUMNS, Doubles, Tiers
from sim_adapters.market.contents import Panel, read_only
from sim_adapters.market.derived import blocks
from sim_adapters.records import Settings
from sim_adapters.scoring.costs import CostModel

_SUM_NOISE = 2.0**-14
"""Weights this close to their mean, as a share of their size, differ from it by rounding alone."""


@dataclass(frozen=True, eq=False)
class Ledger:
    """All that a record is made from, for each scored day."""

    execution: Execution
    profile: Doubles
    """The targets' LARGEST weight, NET sum and sum of SQUARES, by which the guards judge them."""
    sub_universe: Doubles
    """The profit in the sub-universe, on those days only on which it holds a position."""


def trade_signal(
    view: UniverseView,
    signal: Panel,
    settings: Settings,
    days: range,
    *,
    sign: int = 1,
    keep_weights: bool = False,
    threads: int = 1,
) -> Ledger:
    """Trade the signal, times `sign`. With delay d, that of close t is held from close t+d to close t+d+1.

    The book is built a day early, so that the first scored day trades like any other.
    """
    unscored, lag, stocks = min(days.start, 1), settings.delay + 1, signal.shape[1]
    days = range(days.start - unscored, days.stop)
    exchange = view.exchange(settings.price_limit)
    book = Book(exchange, days, CostModel.of(settings))
    kept = np.empty((len(days) * keep_weights, stocks), np.float32)
    profile, sub_universe = np.zeros((len(days), PROFILE_COLUMNS)), np.full(len(days), np.nan)

    def weigh(rows: slice) -> Panel:
        weights = kept[rows] if keep_weights else np.empty((rows.stop - rows.start, stocks), np.float32)
        view.fill_targets(signal, settings, days.start + rows.start - lag, sign, weights, profile[rows])
        return weights

    parts = list(blocks(len(days), stocks))
    targets = _one_ahead(weigh, parts) if threads > 1 and len(parts) > 1 else map(weigh, parts)
    for rows, weights in zip(parts, targets, strict=True):
        book.trade(weights)
        if view.liquid_share is not None:
            market = read_only(signal), view.tiers, exchange.returns
            _trade_sub_universe(weights, *market, days.start + rows.start, lag, sub_universe[rows])
    sub_universe = sub_universe[unscored:]
    return Ledger(book.close(kept, unscored), profile[unscored:], sub_universe[~np.isnan(sub_universe)])


def _one_ahead(weigh: Callable[[slice], Panel], parts: Sequence[slice]) -> Iterator[Panel]:
    """Days must be traded in order, but a second thread can weigh the next ones meanwhile."""
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(weigh, parts[0])
        for rows in parts[1:]:
            ready, pending = pending.result(), pool.submit(weigh, rows)
            yield ready
        yield pending.result()


@inlined
def _is_liquid(values: Pointer, tier: Pointer, j: int, stocks: int) -> Lanes:
    return (ints(load(tier, j, stocks)) == LIQUID) & valid(load(values, j, stocks))


@kernel
def _trade_sub_universe(
    weights: Panel, signal: Panel, tiers: Tiers, returns: Panel, start: int, lag: int, profits: Doubles
) -> None:
    """The profit of the same weights on the most liquid stocks alone, less their mean and scaled to the book."""
    stocks = weights.shape[1]
    for t in range(max(0, lag - start), len(weights)):
        held, values, tier = row(weights, t), row(signal, start + t - lag), row(tiers, start + t - lag)
        total, size, count = empty_sum(), empty_sum(), 0
        for j in range(0, stocks, WIDTH):
            inside = _is_liquid(values, tier, j, stocks)
            weight = where(inside, load(held, j, stocks), 0)
            total, size, count = add_to(total, weight), add_to(size, abs(weight)), count + count_true(inside)
        mean, profit, gross = sum_of(total) / max(count, 1), empty_sum(), empty_sum()
        for j in range(0, stocks, WIDTH):
            weight = where(_is_liquid(values, tier, j, stocks), load(held, j, stocks) - mean, 0)
            gain = load(row(returns, start + t), j, stocks)
            profit, gross = add_to(profit, weight * where(valid(gain), gain, 0)), add_to(gross, abs(weight))
        if sum_of(gross) > _SUM_NOISE * sum_of(size):
            profits[t] = sum_of(profit) / sum_of(gross)
