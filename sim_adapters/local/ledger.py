"""The ledger of a backtest: each day's profit, turnover and counts, from one compiled pass over the days."""

import numpy as np

from sim_adapters.local.engine import auto_vectorised
from sim_adapters.local.weights import LANES, LIQUID, Doubles, Floats, Tiers, weigh_day

PROFIT, TURNOVER, LONGS, SHORTS, NET, SQUARES, LARGEST, SUB_PROFIT, SUB_HELD = range(9)
COLUMNS = 9
"""The columns of a ledger, which has a row for each day. Sums are shares of the book; SQUARES sums squared weights."""

_SUM_NOISE = 2.0**-14
"""Weights this close to their mean, as a share of their size, differ from it by rounding alone."""
_ZERO, _ONE = np.float32(0), np.float32(1)


@auto_vectorised
def trade(
    signal: Floats,
    tiers: Tiers,
    has_liquid: bool,
    labels: Floats,
    groups: int,
    cap: float,
    returns: Floats,
    lag: int,
    start: int,
    ledger: Doubles,
    weights: Floats,
) -> None:
    """Fill the ledger for the days from `start`, each held by the signal of `lag` days before, and `weights` if any."""
    stocks = signal.shape[1]
    held, before = np.zeros(stocks, np.float32), np.zeros(stocks, np.float32)
    scratch = np.empty(stocks, np.uint32), np.empty((max(groups, 0) + 2) * LANES, np.complex128), np.empty(stocks)
    for row in range(-1, len(ledger)):
        day = start + row - lag
        if day < 0:
            continue
        held, before = before, held
        values, tier = signal[day], tiers[day]
        largest = weigh_day(values, tier, labels[day], groups, cap, scratch, held)
        if row >= 0:
            entry = ledger[row]
            entry[LARGEST] = largest
            _settle(held, before, returns[start + row], entry)
            if has_liquid:
                _settle_sub_universe(held, values, tier, returns[start + row], entry)
            if len(weights):
                for j in range(stocks):
                    weights[row, j] = held[j]


@auto_vectorised
def _settle(held: Floats, before: Floats, returns: Floats, entry: Doubles) -> None:
    """Dollars are summed in double precision, so that the width of a processor's vectors does not show in them."""
    profit, turnover, net, squares, longs, shorts = 0.0, 0.0, _ZERO, _ZERO, _ZERO, _ZERO
    for j in range(len(held)):
        profit += np.float64(held[j] * (returns[j] if returns[j] == returns[j] else _ZERO))
        turnover += np.float64(abs(held[j] - before[j]))
    for j in range(len(held)):
        weight = held[j]
        net += weight
        squares += weight * weight
        longs += _ONE if weight > 0 else _ZERO
        shorts += _ONE if weight < 0 else _ZERO
    entry[PROFIT], entry[TURNOVER], entry[NET], entry[SQUARES] = profit, turnover, net, squares
    entry[LONGS], entry[SHORTS] = longs, shorts


@auto_vectorised
def _settle_sub_universe(held: Floats, values: Floats, tier: Tiers, returns: Floats, entry: Doubles) -> None:
    """The profit of the same weights on the most liquid stocks alone, less their mean and scaled to the book."""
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
            profit += weight * (returns[j] if returns[j] == returns[j] else _ZERO)
            gross += abs(weight)
        if gross > _SUM_NOISE * size:
            entry[SUB_PROFIT], entry[SUB_HELD] = profit / gross, 1
