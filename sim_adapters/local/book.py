"""From a signal to weights and profit: one compiled pass over the days, on rows that stay in the processor's cache.

Every step treats long and short alike, so the negated signal gives exactly the negated book.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

F = TypeVar("F", bound=Callable[..., Any])
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Tiers = NDArray[np.uint8]

MEMBER, LIQUID = 1, 2
"""A stock's tier on a day: 0 outside the universe, MEMBER in it, LIQUID in the sub-universe too."""
RAW, BY_MARKET = -1, 0
"""In place of a number of groups: no neutralization, and one group of all."""
PROFIT, TURNOVER, LONGS, SHORTS, NET, SQUARES, LARGEST, SUB_PROFIT, SUB_HELD = range(9)
COLUMNS = 9
"""The columns of a ledger, which has a row for each day. Sums are shares of the book; SQUARES sums squared weights."""

_VALUE_NOISE = 2.0**-22
"""A value this close to its group's mean, as a share of the day's mean size, differs from it by rounding alone."""
_DAY_NOISE = 2.0**-20
"""The same for the mean distance of a whole day's values."""
_LANES = 4
"""Neighbouring stocks add to different copies of a group's sum, so that no addition waits for the one before."""
_ZERO = np.float32(0)


def _compiled(function: F) -> F:
    return cast(F, numba.njit(nogil=True, cache=True, error_model="numpy", fastmath={"reassoc"})(function))


@_compiled
def trade(
    signal: Floats,
    tiers: Tiers,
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
    centres, slots = np.empty(stocks), np.empty(stocks, np.uint32)
    sums = np.empty((max(groups, 0) + 2) * _LANES, np.complex128)
    for row in range(-1, len(ledger)):
        day = start + row - lag
        if day < 0:
            continue
        held, before = before, held
        values, tier = signal[day], tiers[day]
        mean, size = _means(values, tier)
        if groups > 0:
            _group_means(values, tier, labels[day], slots, sums, centres)
        else:
            centres[:] = mean if groups == BY_MARKET else 0.0
        gross = _distances(values, tier, centres, size, 0.0 if groups == RAW else 1.0, held)
        largest = _scale(held, gross, cap)
        if row >= 0:
            entry = ledger[row]
            entry[LARGEST] = largest
            _settle(held, before, returns[start + row], entry)
            _settle_sub_universe(held, values, tier, returns[start + row], entry)
            if len(weights):
                for j in range(stocks):
                    weights[row, j] = held[j]


@_compiled
def _means(values: Floats, tier: Tiers) -> tuple[float, float]:
    """The mean of the members' values, and of their sizes."""
    total, size, count = 0.0, 0.0, 0
    for j in range(len(values)):
        valid = (tier[j] != 0) & (values[j] == values[j])
        value = np.float64(values[j] if valid else _ZERO)
        total += value
        size += abs(value)
        count += valid
    return total / max(count, 1), size / max(count, 1)


@_compiled
def _group_means(
    values: Floats,
    tier: Tiers,
    labels: Floats,
    slots: NDArray[np.uint32],
    sums: NDArray[np.complex128],
    centres: Doubles,
) -> None:
    """Stocks without a label form a group: to drop them would let a listing made later choose the stocks."""
    for j in range(len(values)):
        valid = (tier[j] != 0) & (values[j] == values[j])
        group = np.int32(labels[j] + np.float32(2) if labels[j] == labels[j] else np.float32(1))
        slots[j] = (group if valid else 0) * _LANES + (j & (_LANES - 1))
    sums[:] = 0
    for j in range(len(values)):
        sums[slots[j]] += complex(values[j], 1.0)
    for first in range(0, len(sums), _LANES):
        both = sums[first] + sums[first + 1] + sums[first + 2] + sums[first + 3]
        for lane in range(_LANES):
            sums[first + lane] = both.real / both.imag
    for j in range(len(values)):
        centres[j] = sums[slots[j]].real


@_compiled
def _distances(values: Floats, tier: Tiers, centres: Doubles, size: float, noise: float, out: Floats) -> float:
    """Each member's distance from its centre, in units of `size`, and their absolute sum: 0 if all is rounding."""
    unit, floor = 1 / size if size > 0 else 0.0, np.float32(noise * _VALUE_NOISE)
    gross, count = 0.0, 0
    for j in range(len(values)):
        distance = np.float32((values[j] - centres[j]) * unit)
        kept = (tier[j] != 0) & (abs(distance) > floor)
        out[j] = distance if kept else _ZERO
        gross += np.float64(abs(out[j]))
        count += (tier[j] != 0) & (values[j] == values[j])
    return gross if gross > noise * _DAY_NOISE * count else 0.0


@_compiled
def _scale(weights: Floats, gross: float, cap: float) -> float:
    """Scale to a book of 1 with no weight above `cap`, and give the largest. Too few stocks get equal weights."""
    if gross == 0:
        weights[:] = 0
        return 0.0
    bits, top = weights.view(np.int32), np.int32(0)
    for j in range(len(bits)):
        top = max(top, np.int32(bits[j] & 0x7FFFFFFF))
    largest = np.float64(np.int32(top).view(np.float32))
    if cap > 0 and largest > cap * gross:
        largest, gross = _water_level(weights, gross, cap)
    for j in range(len(weights)):
        weights[j] = min(max(np.float64(weights[j]), -largest), largest) * (1 / gross)
    return float(largest / gross)


@_compiled
def _water_level(weights: Floats, gross: float, cap: float) -> tuple[float, float]:
    """The size to clip at so that no stock is above `cap` of what is left, and the absolute sum after clipping."""
    level, clipped = cap * gross, 0
    while True:
        above, below = 0, 0.0
        for j in range(len(weights)):
            size = np.float64(abs(weights[j]))
            above += size >= level
            below += 0.0 if size >= level else size
        if above <= clipped or below == 0 or above * cap >= 1:
            return level, below + above * level
        level, clipped = cap * below / (1 - above * cap), above


@_compiled
def _settle(held: Floats, before: Floats, returns: Floats, entry: Doubles) -> None:
    profit, turnover, net, squares, longs, shorts = 0.0, 0.0, _ZERO, _ZERO, _ZERO, _ZERO
    for j in range(len(held)):
        weight = held[j]
        profit += np.float64(weight * (returns[j] if returns[j] == returns[j] else _ZERO))
        turnover += np.float64(abs(weight - before[j]))
        net += weight
        squares += weight * weight
        longs += np.float32(weight > 0)
        shorts += np.float32(weight < 0)
    entry[PROFIT], entry[TURNOVER], entry[NET], entry[SQUARES] = profit, turnover, net, squares
    entry[LONGS], entry[SHORTS] = longs, shorts


@_compiled
def _settle_sub_universe(held: Floats, values: Floats, tier: Tiers, returns: Floats, entry: Doubles) -> None:
    """The profit of the same weights on the most liquid stocks alone, less their mean and scaled to the book."""
    total, size, count = 0.0, _ZERO, _ZERO
    for j in range(len(held)):
        valid = (tier[j] == LIQUID) & (values[j] == values[j])
        weight = held[j] if valid else _ZERO
        total += np.float64(weight)
        size += abs(weight)
        count += np.float32(valid)
    if size > 0:
        mean, profit, gross = np.float32(total / count), _ZERO, _ZERO
        for j in range(len(held)):
            weight = held[j] - mean if (tier[j] == LIQUID) & (values[j] == values[j]) else _ZERO
            profit += weight * (returns[j] if returns[j] == returns[j] else _ZERO)
            gross += abs(weight)
        if gross > _DAY_NOISE * size:
            entry[SUB_PROFIT], entry[SUB_HELD] = profit / gross, 1


@_compiled
def correlate_ranks(x: Floats, y: Floats, out: Doubles) -> None:
    """Each row's correlation of two rankings from 0 to 1 of the same stocks; NaN where either is all one tie."""
    for row in range(len(out)):
        both, first, second = 0.0, 0.0, 0.0
        for j in range(x.shape[1]):
            ranked = x[row, j] == x[row, j]
            a, b = (x[row, j] - 0.5 if ranked else 0.0), (y[row, j] - 0.5 if ranked else 0.0)
            both += a * b
            first += a * a
            second += b * b
        out[row] = both / np.sqrt(first * second)
