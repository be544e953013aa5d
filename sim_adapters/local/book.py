"""From a signal to weights and profit: one compiled pass over the days, on rows that stay in the processor's cache.

Every step treats long and short alike, so the negated signal gives exactly the negated book.
"""

from collections.abc import Callable
from contextlib import suppress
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
_SUM_NOISE = 2.0**-14
"""The same where the mean was summed in single precision."""
_LANES = 4
"""Neighbouring stocks add to different copies of a group's sum, so that no addition waits for the one before."""
_ZERO, _ONE = np.float32(0), np.float32(1)


def _compiled(function: F) -> F:
    compiled = numba.njit(nogil=True, error_model="numpy", fastmath={"reassoc"})(function)
    with suppress(RuntimeError):  # With no folder to write to, each process compiles for itself.
        compiled.enable_caching()
    return cast(F, compiled)


@_compiled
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
    centres, slots = np.empty(stocks), np.empty(stocks, np.uint32)
    sums = np.empty((max(groups, 0) + 2) * _LANES, np.complex128)
    for row in range(-1, len(ledger)):
        day = start + row - lag
        if day < 0:
            continue
        held, before = before, held
        values, tier = signal[day], tiers[day]
        mean, size, count = _means(values, tier)
        unit, noise = 1 / size if size > 0 else 0.0, 0.0 if groups == RAW else 1.0
        if groups > 0:
            _group_means(values, tier, labels[day], slots, sums, centres)
            for j in range(stocks):
                held[j] = (values[j] - centres[j]) * unit
        else:
            centre = mean * noise
            for j in range(stocks):
                held[j] = (values[j] - centre) * unit
        gross, largest = _sift(held, tier, np.float32(noise * _VALUE_NOISE))
        largest = _scale(held, gross if gross > noise * _DAY_NOISE * count else 0.0, largest, cap)
        if row >= 0:
            entry = ledger[row]
            entry[LARGEST] = largest
            _settle(held, before, returns[start + row], entry)
            if has_liquid:
                _settle_sub_universe(held, values, tier, returns[start + row], entry)
            if len(weights):
                for j in range(stocks):
                    weights[row, j] = held[j]


@_compiled
def _means(values: Floats, tier: Tiers) -> tuple[float, float, int]:
    """The mean of the members' values, the mean of their sizes, and their number."""
    total, size, count = 0.0, 0.0, 0
    for j in range(len(values)):
        valid = (tier[j] != 0) & (values[j] == values[j])
        value = np.float64(values[j] if valid else _ZERO)
        total += value
        size += abs(value)
        count += valid
    return total / max(count, 1), size / max(count, 1), count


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
def _sift(distances: Floats, tier: Tiers, floor: np.float32) -> tuple[float, float]:
    """Keep the members' distances from their centres that are over `floor`. Give their absolute sum and the largest."""
    bits, top = distances.view(np.int32), np.int32(0)
    for j in range(len(bits)):
        size = np.int32(bits[j] & 0x7FFFFFFF)
        kept = np.int32(0) - np.int32((tier[j] != 0) & (np.int32(size).view(np.float32) > floor))
        bits[j] &= kept  # A conditional store would be several times slower on some processors.
        top = max(top, np.int32(size & kept))
    gross = 0.0
    for j in range(len(distances)):
        gross += np.float64(abs(distances[j]))
    return gross, float(np.int32(top).view(np.float32))


@_compiled
def _scale(weights: Floats, gross: float, largest: float, cap: float) -> float:
    """Scale to a book of 1 with no weight above `cap`, and give the largest. Too few stocks get equal weights."""
    if gross == 0:
        weights[:] = 0
        return 0.0
    if cap > 0 and largest > cap * gross:
        largest, gross = _water_level(weights, gross, cap)
        for j in range(len(weights)):
            weights[j] = min(max(np.float64(weights[j]), -largest), largest) * (1 / gross)
    else:
        factor = np.float32(1 / gross)
        for j in range(len(weights)):
            weights[j] *= factor
    return largest / gross


@_compiled
def _water_level(weights: Floats, gross: float, cap: float) -> tuple[float, float]:
    """The size to clip at so that no stock is above `cap` of what is left, and the absolute sum after clipping."""
    level, clipped = cap * gross, 0
    while True:
        above, below = 0, 0.0
        for j in range(len(weights)):
            size = np.float64(abs(weights[j]))
            above += int(size >= level)
            below += 0.0 if size >= level else size
        if above <= clipped or below == 0 or above * cap >= 1:
            return level, below + above * level
        level, clipped = cap * below / (1 - above * cap), above


@_compiled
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


@_compiled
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
