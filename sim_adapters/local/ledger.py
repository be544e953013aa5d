"""An alpha's ledger: its signal turned into target weights and traded, a few days at a time."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from sim_adapters.local.engine import auto_vectorised
from sim_adapters.local.engine.kernels.launch import read_only
from sim_adapters.local.execution import Book, Execution
from sim_adapters.local.universe_view import UniverseView
from sim_adapters.local.weights import LIQUID, PROFILE_COLUMNS, Doubles, Tiers
from sim_adapters.market.contents import Panel
from sim_adapters.market.derived import blocks
from sim_adapters.records import Settings
from sim_adapters.scoring.costs import CostModel

_SUM_NOISE = 2.0**-14
"""Weights this close to their mean, as a share of their size, differ from it by rounding alone."""
_ZERO, _ONE = np.float32(0), np.float32(1)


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


@auto_vectorised
def _trade_sub_universe(
    weights: Panel, signal: Panel, tiers: Tiers, returns: Panel, start: int, lag: int, profits: Doubles
) -> None:
    """The profit of the same weights on the most liquid stocks alone, less their mean and scaled to the book."""
    for row in range(max(0, lag - start), len(weights)):
        held, gains = weights[row], returns[start + row]
        values, tier = signal[start + row - lag], tiers[start + row - lag]
        total, size, count = _ZERO, _ZERO, _ZERO
        for j in range(len(held)):
            inside = _ONE if (tier[j] == LIQUID) & (values[j] == values[j]) else _ZERO
            total += held[j] * inside
            size += abs(held[j]) * inside
            count += inside
        if size > 0:
            mean, profit, gross = total / count, _ZERO, _ZERO
            for j in range(len(held)):
                inside = _ONE if (tier[j] == LIQUID) & (values[j] == values[j]) else _ZERO
                weight = (held[j] - mean) * inside
                profit += weight * (gains[j] if gains[j] == gains[j] else _ZERO)
                gross += abs(weight)
            if gross > _SUM_NOISE * size:
                profits[row] = profit / gross
