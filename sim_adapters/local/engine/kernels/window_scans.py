"""Window statistics that must look at every day of the window: ranks, percentiles and the like.

WIDTH stocks' histories are copied side by side into scratch, where a window lies in the first-level cache.
A statistic is `measure(history, work, start, t, count, y, z, numbers)`. The window is the days from `start` to `t` and
has `count` values; `work` is further scratch, kept from one day to the next; y and z are today's other inputs.
"""

import math
from collections.abc import Callable
from enum import IntEnum, auto
from typing import Any

from sim_adapters.local.engine.kernels.launch import Launch, Operands, down_columns
from sim_adapters.local.engine.kernels.window_sums import AHEAD
from sim_adapters.local.engine.simd import maths
from sim_adapters.local.engine.simd.jit import inlined, kernel, pasted
from sim_adapters.local.engine.simd.lanes import (
    WIDTH,
    Lanes,
    bits,
    doubles,
    finite,
    greater,
    ints,
    lesser,
    longs,
    multiply_add,
    one_if,
    singles,
    valid,
    where,
)
from sim_adapters.local.engine.simd.pointers import Pointer, as_ints, get, offset, prefetch, put, row
from sim_adapters.local.engine.simd.sorting import from_sort_key, quantile_of, sort_key, twice_position

MAX_THEIL_SEN_WINDOW = 60
_BINS = 10
_BIN_BITS = 6
_DAYS_AHEAD = 24


@pasted
def _walk(measure: Any, operands: Operands) -> None:
    """Call `measure` on every window of the stocks from `first` to `last`, day by day."""
    x, y, z, _, out, scratch, numbers, first, last = operands
    days, stocks = out.shape
    history, work, window = row(scratch, 0), row(scratch, days), int(numbers[0])
    for own in range(first, last, WIDTH):
        j, count = min(own, stocks - WIDTH), ints(0)
        for t in range(days):
            prefetch(row(x, t + _DAYS_AHEAD), j + WIDTH - 1)
            prefetch(row(out, t + _DAYS_AHEAD), j + WIDTH - 1)
            a = get(row(x, t), j)
            put(history, t * WIDTH, a)
            count += one_if(valid(a))
            if t >= window:
                count -= one_if(valid(get(history, (t - window) * WIDTH)))
            b, c = get(row(y, t), j), get(row(z, t), j)
            result = measure(history, work, max(0, t - window + 1), t, singles(count), b, c, row(numbers, 0))
            put(row(out, t), j, finite(singles(result)))


def _walking(function: Callable[..., None]) -> Launch:
    """Compile a kernel and make its launcher. Its scratch holds two histories, and a window, the bins or all pairs."""
    return down_columns(kernel(function), lambda days, stocks, window: 2 * days + MAX_THEIL_SEN_WINDOW**2 // 2)


@inlined
def _rank_days(
    xs: Pointer, results: Pointer, stocks: int, begin: int, end: int, keys: Pointer, numbers: Pointer
) -> None:
    window, as_tail, count, gap = int(numbers[0]), numbers[1] != 0, ints(0), sort_key(singles(math.inf))
    for t in range(max(0, begin - window + 1), end):
        prefetch(xs, t * stocks + AHEAD)
        put(keys, t * WIDTH, sort_key(get(xs, t * stocks)))
        if t < begin:
            count += one_if(get(keys, t * WIDTH) < gap)
    for t in range(begin, end):
        prefetch(results, t * stocks + AHEAD)
        start, today = max(0, t - window + 1), get(keys, t * WIDTH)
        count += one_if(today < gap)
        position = singles(twice_position(today, offset(keys, start * WIDTH), t - start)) * 0.5
        result = maths.scaled_rank(where(today < gap, position, math.nan), singles(count), as_tail)
        put(results, t * stocks, finite(result))
        if t >= window - 1:
            count -= one_if(get(keys, start * WIDTH) < gap)


@_walking
def rank(operands: Operands) -> None:
    """Rank today's x in its window. Numbers: the window, and whether to give a signed tail probability.

    A short window costs less than fetching a whole history does, so this takes a few windows' days at a time.
    """
    x, _, _, _, out, scratch, numbers, first, last = operands
    days, stocks = out.shape
    keys, stretch = as_ints(row(scratch, 0)), max(24, 4 * int(numbers[0]))
    for begin in range(0, days, stretch):
        for own in range(first, last, WIDTH):
            j, end = min(own, stocks - WIDTH), min(days, begin + stretch)
            _rank_days(offset(row(x, 0), j), offset(row(out, 0), j), stocks, begin, end, keys, row(numbers, 0))


@inlined
def _percentile(
    history: Pointer, work: Pointer, start: int, t: int, count: Lanes, y: Lanes, z: Lanes, numbers: Pointer
) -> Lanes:
    """`work` holds the window in order, gaps last. One pass takes the oldest value out and puts today's in."""
    size = t - start + 1
    leaving = lesser(get(history, (start - 1) * WIDTH), math.inf) if start else singles(math.inf)
    if not start:
        put(work, t * WIDTH, leaving)
    put(work, size * WIDTH, singles(math.inf))
    entering, lower, here = lesser(get(history, t * WIDTH), math.inf), singles(-math.inf), get(work, 0)
    for i in range(size):
        following = get(work, (i + 1) * WIDTH)
        kept = where(here < leaving, here, following)
        put(work, i * WIDTH, lesser(greater(lower, entering), kept))
        lower, here = kept, following
    return quantile_of(work, count, numbers[1])


@_walking
def percentile(operands: Operands) -> None:
    """Give the value with a share of the window below it. Numbers: the window and that share."""
    _walk(_percentile, operands)


class Scan(IntEnum):
    """The statistics of `scan`. CLIPPED_MEAN clips each value to the bounds first, and MOMENT is about the mean."""

    KTH_NEWEST = auto()
    CLIPPED_MEAN = auto()
    MOMENT = auto()
    MEAN_DEVIATION = auto()
    ENTROPY = auto()


@inlined
def _kth_newest(history: Pointer, t: int, count: Lanes, k: float) -> Lanes:
    wanted, result = where(count >= k, singles(k), 0), singles(math.nan)
    while bits(wanted > 0):
        a = get(history, t * WIDTH)
        result, wanted = where(wanted == 1, a, result), where(valid(a), wanted - 1, wanted)
        t -= 1
    return result


@inlined
def _clipped_mean(history: Pointer, start: int, t: int, count: Lanes, low: Lanes, high: Lanes) -> Lanes:
    total = doubles(0)
    for day in range(start, t + 1):
        a = get(history, day * WIDTH)
        total += doubles(where(valid(a), lesser(high, greater(low, a)), 0))
    return total / doubles(count)


@inlined
def _moment(history: Pointer, start: int, t: int, count: Lanes, k: int) -> Lanes:
    mean = _clipped_mean(history, start, t, count, singles(-math.inf), singles(math.inf))
    total, size = doubles(0), doubles(0)
    for day in range(start, t + 1):
        a = get(history, day * WIDTH)
        distance, term = where(valid(a), doubles(a) - mean, 0), where(valid(a), doubles(1), 0)
        for _ in range(k):
            term *= distance
        total, size = total + term, size + abs(term)
    return where(abs(total) < 1e-12 * size, 0, total) / doubles(count)  # odd powers that cancel leave only rounding


@inlined
def _mean_deviation(history: Pointer, start: int, t: int, count: Lanes) -> Lanes:
    mean, total = _clipped_mean(history, start, t, count, singles(-math.inf), singles(math.inf)), doubles(0)
    for day in range(start, t + 1):
        total += greater(abs(doubles(get(history, day * WIDTH)) - mean), 0)
    return total / doubles(count)


@inlined
def _tally(history: Pointer, bins: Pointer, start: int, stop: int, low: Lanes, scale: Lanes, sign: int) -> None:
    """Add days to the bins, or take them out. All ten counts fit in one integer for 63 days at a time."""
    for begin in range(start, stop, 2**_BIN_BITS - 1):
        counts = longs(0)
        for day in range(begin, min(stop, begin + 2**_BIN_BITS - 1)):
            a = get(history, day * WIDTH)
            place = ints(lesser((doubles(a) - doubles(low)) * scale, _BINS - 1))
            counts += longs(one_if(valid(a))) << longs(place * _BIN_BITS)
        for i in range(_BINS):
            size = ints(counts >> (i * _BIN_BITS)) & (2**_BIN_BITS - 1)
            put(bins, i * WIDTH, multiply_add(singles(size), sign, get(bins, i * WIDTH)))


@inlined
def _entropy(history: Pointer, work: Pointer, start: int, t: int, count: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """`work` holds the bins and then their bounds. While those stay, only two days need counting."""
    scale = where(high > low, (_BINS + 1e-12) / (doubles(high) - doubles(low)), 0)
    low, high = lesser(low, math.inf), lesser(high, math.inf)
    if t == 0 or bits((low != get(work, _BINS * WIDTH)) | (high != get(work, (_BINS + 1) * WIDTH))):
        for i in range(_BINS + 2):
            put(work, i * WIDTH, singles(0) if i < _BINS else low if i == _BINS else high)
        _tally(history, work, start, t, low, scale, 1)
    else:
        _tally(history, work, max(0, start - 1), start, low, scale, -1)
    _tally(history, work, t, t + 1, low, scale, 1)
    result = singles(0)
    for i in range(_BINS):
        share = get(work, i * WIDTH) / count
        result -= share * maths.log(where(share > 0, share, 1))
    return doubles(result)


@inlined
def _scan(
    history: Pointer, work: Pointer, start: int, t: int, count: Lanes, y: Lanes, z: Lanes, numbers: Pointer
) -> Lanes:
    statistic = int(numbers[1])
    if statistic == Scan.KTH_NEWEST:
        return doubles(_kth_newest(history, t, count, numbers[2]))
    if statistic == Scan.CLIPPED_MEAN:
        return _clipped_mean(history, start, t, count, y, z)
    if statistic == Scan.MOMENT:
        return _moment(history, start, t, count, int(numbers[2]))
    if statistic == Scan.MEAN_DEVIATION:
        return _mean_deviation(history, start, t, count)
    return _entropy(history, work, start, t, count, y, z)


@_walking
def scan(operands: Operands) -> None:
    """Compute a `Scan` of x, with y and z as a low and a high bound. Numbers: the window, the statistic and k."""
    _walk(_scan, operands)


@inlined
def _kth_smallest(values: Pointer, size: int, k: Lanes) -> Lanes:
    """Bisect on the bits of the answer until no more than k + 1 values lie at or below the upper bound."""
    low, high, settled = longs(sort_key(singles(-math.inf))), longs(sort_key(singles(math.inf))), k < 0
    while bits(~settled):
        middle = (low + high) >> 1
        bound, count = from_sort_key(ints(middle)), ints(0)
        for i in range(size):
            count = where(get(values, i * WIDTH) <= bound, count + 1, count)
        low, high = where(~settled & (count <= k), middle + 1, low), where(~settled & (count > k), middle, high)
        settled |= (count == k + 1) | (low >= high)
    bound, result = from_sort_key(ints(high)), singles(-math.inf)
    for i in range(size):
        result = where(get(values, i * WIDTH) <= bound, greater(get(values, i * WIDTH), result), result)
    return result


@inlined
def _median_slope(
    history: Pointer, work: Pointer, start: int, t: int, count: Lanes, y: Lanes, z: Lanes, numbers: Pointer
) -> Lanes:
    """`work` holds a slope for each pair of places in a ring of days, and after those the history of y."""
    window = int(numbers[0])
    ys, pairs = offset(work, window * (window - 1) // 2 * WIDTH), (t - start + 1) * (t - start) // 2
    put(ys, t * WIDTH, y)
    for day in range(start, t):
        a, b = max(day % window, t % window), min(day % window, t % window)
        slope = (get(history, t * WIDTH) - get(history, day * WIDTH)) / (y - get(ys, day * WIDTH))
        put(work, (a * (a - 1) // 2 + b) * WIDTH, finite(slope))
    slopes = ints(0)
    for i in range(pairs):
        slopes = where(valid(get(work, i * WIDTH)), slopes + 1, slopes)
    lower = _kth_smallest(work, pairs, (slopes - 1) >> 1)
    not_above, following = ints(0), singles(math.inf)
    for i in range(pairs):
        slope = get(work, i * WIDTH)
        not_above = where(slope <= lower, not_above + 1, not_above)
        following = where(slope > lower, lesser(slope, following), following)
    return (doubles(lower) + doubles(where(not_above > slopes >> 1, lower, following))) * 0.5


@_walking
def theil_sen(operands: Operands) -> None:
    """Give the median slope of x on y over all pairs of the window's days. Numbers: the window."""
    _walk(_median_slope, operands)
