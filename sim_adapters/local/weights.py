"""From a signal to target weights: neutralize, scale and truncate, on rows that stay in the processor's cache.

Every step treats long and short alike, so the negated signal gives exactly the negated weights.
"""

import numpy as np
from numpy.typing import NDArray

from sim_adapters.local.engine import auto_vectorised
from sim_adapters.local.engine.simd.jit import inlined, kernel
from sim_adapters.local.engine.simd.lanes import (
    WIDTH,
    Lanes,
    count_true,
    doubles,
    greater,
    greatest,
    ints,
    reinterpret,
    singles,
    valid,
    where,
)
from sim_adapters.local.engine.simd.pointers import Pointer, load, put, row, store

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Tiers = NDArray[np.uint8]

MEMBER, LIQUID = 1, 2
"""A stock's tier on a day: 0 outside the universe, MEMBER in it, LIQUID in the sub-universe too."""
RAW, BY_MARKET = -1, 0
"""In place of a number of groups: no neutralization, and one group of all."""
LARGEST, NET, SQUARES = range(3)
PROFILE_COLUMNS = 3
"""The columns of the targets' profile, which has a row a day: the largest weight, their sum, and that of squares."""

_VALUE_NOISE = 2.0**-22
"""A value this close to its group's mean, as a share of the day's mean size, differs from it by rounding alone."""
_DAY_NOISE = 2.0**-20
"""The same for the mean distance of a whole day's values."""
_COPIES = 4
"""Neighbouring stocks add to different copies of a group's sum, so that no addition waits for the one before."""
_ZERO = np.float32(0)


def fill_targets(
    signal: Floats,
    tiers: Tiers,
    labels: Floats,
    groups: int,
    cap: float,
    first: int,
    sign: int,
    weights: Floats,
    profile: Doubles,
) -> None:
    """Fill each row of `weights` and `profile` from a day's signal, times `sign`, beginning with the day `first`."""
    stocks, early = signal.shape[1], max(0, -first)
    sums = np.empty((max(groups, 0) + 2) * _COPIES, np.complex128)
    scratch = np.empty(stocks, np.uint32), sums, np.empty(stocks * (groups > 0)), np.empty(WIDTH)
    weights[:early] = 0
    _weigh(signal, tiers, labels, groups, cap, first + early, float(sign), *scratch, weights[early:], profile[early:])


@auto_vectorised
def _weigh(
    signal: Floats,
    tiers: Tiers,
    labels: Floats,
    groups: int,
    cap: float,
    first: int,
    sign: float,
    slots: NDArray[np.uint32],
    sums: NDArray[np.complex128],
    centres: Doubles,
    spare: Doubles,
    targets: Floats,
    profile: Doubles,
) -> None:
    for t in range(len(targets)):
        values, tier, weights = signal[first + t], tiers[first + t], targets[t]
        mean, size, count = _means(values, tier, spare)
        unit, noise = sign / size if size > 0 else 0.0, 0.0 if groups == RAW else 1.0
        if groups > 0:
            _group_means(values, tier, labels[first + t], slots, sums, centres)
        gross, largest = _distances(values, tier, centres, mean * noise, unit, noise * _VALUE_NOISE, weights, spare)
        largest = _scale(weights, gross if gross > noise * _DAY_NOISE * count else 0.0, largest, cap)
        net, squares = _ZERO, _ZERO
        for j in range(len(weights)):
            net += weights[j]
            squares += weights[j] * weights[j]
        profile[t, LARGEST], profile[t, NET], profile[t, SQUARES] = largest, net, squares


@inlined
def _total(sums: Lanes, spare: Pointer) -> float:
    put(spare, 0, sums)
    total = 0.0
    for lane in range(WIDTH):
        total += spare[lane]
    return total


@kernel
def _means(values: Floats, tier: Tiers, spare: Doubles) -> tuple[float, float, int]:
    """The mean of the members' values, the mean of their sizes, and their number."""
    stocks, total, size, count = len(values), doubles(0), doubles(0), 0
    for j in range(0, stocks, WIDTH):
        value = load(row(values, 0), j, stocks)
        counted = valid(value) & (ints(load(row(tier, 0), j, stocks)) != 0)
        value = doubles(where(counted, value, 0))
        total += value
        size += abs(value)
        count += count_true(counted)
    return _total(total, row(spare, 0)) / max(count, 1), _total(size, row(spare, 0)) / max(count, 1), count


@auto_vectorised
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
        counted = (tier[j] != 0) & (values[j] == values[j])
        group = np.int32(labels[j] + np.float32(2) if labels[j] == labels[j] else np.float32(1))
        slots[j] = (group if counted else 0) * _COPIES + (j & (_COPIES - 1))
    sums[:] = 0
    for j in range(len(values)):
        sums[slots[j]] += complex(values[j], 1.0)
    for first in range(0, len(sums), _COPIES):
        both = sums[first] + sums[first + 1] + sums[first + 2] + sums[first + 3]
        for copy in range(_COPIES):
            sums[first + copy] = both.real / both.imag
    for j in range(len(values)):
        centres[j] = sums[slots[j]].real


@kernel
def _distances(
    values: Floats, tier: Tiers, centres: Doubles, centre: float, unit: float, floor: float, out: Floats, spare: Doubles
) -> tuple[float, float]:
    """Write the members' distances from their `centres` or, without any, from `centre`, in units and if over `floor`.

    Gives their absolute sum and the largest.
    """
    stocks, gross, top = len(values), doubles(0), singles(0)
    for j in range(0, stocks, WIDTH):
        origin = load(row(centres, 0), j, stocks) if len(centres) else doubles(centre)
        distance = singles((doubles(load(row(values, 0), j, stocks)) - origin) * unit)
        distance = where((abs(distance) > floor) & (ints(load(row(tier, 0), j, stocks)) != 0), distance, 0)
        store(row(out, 0), j, stocks, distance)
        gross += doubles(abs(distance))
        top = greater(abs(distance), top)
    return _total(gross, row(spare, 0)), float(np.int32(greatest(reinterpret(top))).view(np.float32))


@auto_vectorised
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


@auto_vectorised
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
