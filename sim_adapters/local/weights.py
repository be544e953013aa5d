"""From a signal to target weights: neutralize, scale and truncate, on rows that stay in the processor's cache.

Every step treats long and short alike, so the negated signal gives exactly the negated weights.
"""

import numpy as np
from numpy.typing import NDArray

from sim_adapters.local.engine.simd.jit import kernel, subroutine
from sim_adapters.local.engine.simd.lanes import (
    WIDTH,
    count_true,
    doubles,
    greater,
    greatest,
    ints,
    lesser,
    reinterpret,
    singles,
    valid,
    where,
)
from sim_adapters.local.engine.simd.pointers import Pointer, load, row, store
from sim_adapters.local.engine.simd.sums import add_to, empty_sum, sum_of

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
    scratch = np.empty(stocks, np.uint32), sums, np.empty(stocks * (groups > 0))
    weights[:early] = 0
    _weigh(signal, tiers, labels, groups, cap, first + early, float(sign), *scratch, weights[early:], profile[early:])


@kernel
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
    targets: Floats,
    profile: Doubles,
) -> None:
    stocks = targets.shape[1]
    for t in range(len(targets)):
        values, tier, weights = row(signal, first + t), row(tiers, first + t), row(targets, t)
        mean, size, count = _means(values, tier, stocks)
        unit, noise = sign / size if size > 0 else 0.0, 0.0 if groups == RAW else 1.0
        if groups > 0:
            _group_means(signal[first + t], tiers[first + t], labels[first + t], slots, sums, centres)
        gross, largest = _distances(values, tier, stocks, centres, mean * noise, unit, noise * _VALUE_NOISE, weights)
        _scale(weights, stocks, gross if gross > noise * _DAY_NOISE * count else 0.0, largest, cap, row(profile, t))


@subroutine
def _means(values: Pointer, tier: Pointer, stocks: int) -> tuple[float, float, int]:
    """The mean of the members' values, the mean of their sizes, and their number."""
    total, size, count = empty_sum(), empty_sum(), 0
    for j in range(0, stocks, WIDTH):
        value = load(values, j, stocks)
        counted = valid(value) & (ints(load(tier, j, stocks)) != 0)
        value = doubles(where(counted, value, 0))
        total, size, count = add_to(total, value), add_to(size, abs(value)), count + count_true(counted)
    return sum_of(total) / max(count, 1), sum_of(size) / max(count, 1), count


@subroutine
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


@subroutine
def _distances(
    values: Pointer,
    tier: Pointer,
    stocks: int,
    centres: Doubles,
    centre: float,
    unit: float,
    floor: float,
    out: Pointer,
) -> tuple[float, float]:
    """Write the members' distances from their `centres` or, without any, from `centre`, in units and if over `floor`.

    Gives their absolute sum and the largest.
    """
    gross, top = empty_sum(), singles(0)
    for j in range(0, stocks, WIDTH):
        origin = load(row(centres, 0), j, stocks) if len(centres) else doubles(centre)
        distance = singles((doubles(load(values, j, stocks)) - origin) * unit)
        distance = where((abs(distance) > floor) & (ints(load(tier, j, stocks)) != 0), distance, 0)
        store(out, j, stocks, distance)
        gross, top = add_to(gross, abs(distance)), greater(abs(distance), top)
    return sum_of(gross), float(np.int32(greatest(reinterpret(top))).view(np.float32))


@subroutine
def _scale(weights: Pointer, stocks: int, gross: float, largest: float, cap: float, profile: Pointer) -> None:
    """Scale to a book of 1 with no weight above `cap`, and write the profile. Too few stocks get equal weights."""
    truncated = cap > 0 and gross > 0 and largest > cap * gross
    if truncated:
        largest, gross = _water_level(weights, stocks, gross, cap)
    net, squares = empty_sum(), empty_sum()
    for j in range(0, stocks, WIDTH):
        weight = load(weights, j, stocks)
        if truncated:
            weight = singles(lesser(largest, greater(-largest, doubles(weight))) * (1 / gross))
        else:
            weight *= 1 / gross
        weight = where(valid(weight), weight, 0) if gross > 0 else singles(0)
        store(weights, j, stocks, weight)
        net, squares = add_to(net, weight), add_to(squares, weight * weight)
    profile[LARGEST], profile[NET], profile[SQUARES] = largest / gross if gross else 0.0, sum_of(net), sum_of(squares)


@subroutine
def _water_level(weights: Pointer, stocks: int, gross: float, cap: float) -> tuple[float, float]:
    """The size to clip at so that no stock is above `cap` of what is left, and the absolute sum after clipping."""
    level, clipped = cap * gross, 0
    while True:
        above, rest = 0, empty_sum()
        for j in range(0, stocks, WIDTH):
            size = doubles(abs(load(weights, j, stocks)))
            above, rest = above + count_true(size >= level), add_to(rest, where(size < level, size, 0))
        below = sum_of(rest)
        if above <= clipped or below == 0 or above * cap >= 1:
            return level, below + above * level
        level, clipped = cap * below / (1 - above * cap), above
