"""Cross-sectional and group statistics. groups.py hands each function here one group's values at a time."""

import math
from enum import IntEnum, auto

from sim_adapters.local.engine.kernels.groups import CONSTANTS, FILLED, STATISTIC, by_group, each_group
from sim_adapters.local.engine.kernels.launch import Operands
from sim_adapters.local.engine.kernels.window_moments import PERFECT_FIT
from sim_adapters.local.engine.simd import sorting
from sim_adapters.local.engine.simd.jit import inlined, pasted
from sim_adapters.local.engine.simd.lanes import (
    WIDTH,
    WIDTH_BITS,
    Lanes,
    doubles,
    greater,
    ints,
    lesser,
    multiply_add,
    one_if,
    singles,
    sqrt,
    valid,
    where,
)
from sim_adapters.local.engine.simd.maths import scaled_rank
from sim_adapters.local.engine.simd.pointers import Pointer, as_ints, get, offset, put

_SHORT_LIST = 56 * WIDTH
"""Lists up to this long are ranked by comparing all pairs."""


class CrossSectionOp(IntEnum):
    """The statistics that need no sorting. Kernels compare members by their order, so a new one goes by its kind.

    ORDINAL numbers the groups from 0, KEEP leaves the universe's values as they are, and PLACE runs from the low (0) to
    the high (1).
    """

    # One result for the group.
    COUNT = auto()
    ORDINAL = auto()
    SUM = auto()
    WEIGHTED_MEAN = auto()
    DEVIATION = auto()
    LOW = auto()
    HIGH = auto()
    # One for each stock.
    KEEP = auto()
    DEMEAN = auto()
    STANDARDIZE = auto()
    WINSORIZE = auto()
    PLACE = auto()
    SCALE = auto()
    SCALE_LEGS = auto()
    TRUNCATE = auto()
    PROJECTION = auto()
    FITTED = auto()
    RESIDUAL = auto()


@inlined
def _total(values: Pointer, end: int, low: float, high: float) -> tuple[Lanes, Lanes]:
    """How many values there are, and their sum once each is clipped to the bounds."""
    count, total = ints(0), doubles(0)
    for i in range(0, end, WIDTH):
        a = get(values, i)
        count += one_if(valid(a))
        total += doubles(where(valid(a), lesser(high, greater(low, a)), 0))
    return doubles(count), total


@inlined
def _dot(a: Pointer, a_centre: Lanes, b: Pointer, b_centre: Lanes, end: int) -> Lanes:
    total = doubles(0)
    for i in range(0, end, WIDTH):
        term = (doubles(get(a, i)) - a_centre) * (doubles(get(b, i)) - b_centre)
        total += where(valid(term), term, 0)
    return total


@inlined
def _extent(values: Pointer, end: int) -> tuple[Lanes, Lanes]:
    low, high = singles(math.inf), singles(-math.inf)
    for i in range(0, end, WIDTH):
        low, high = lesser(get(values, i), low), greater(get(values, i), high)
    return doubles(low), doubles(high)


@inlined
def _give_all(values: Pointer, end: int, result: Lanes, filled: bool) -> None:
    """Give the group's one result to each stock that has a value or, if `filled`, to all."""
    for i in range(0, end, WIDTH):
        put(values, i, result if filled else get(values, i) * 0 + result)


@inlined
def _summary(statistic: int, values: Pointer, weights: Pointer, end: int, work: Pointer) -> Lanes:
    """A statistic that is one number for the whole group."""
    if statistic >= CrossSectionOp.LOW:
        low, high = _extent(values, end)
        return low if statistic == CrossSectionOp.LOW else high
    if statistic == CrossSectionOp.WEIGHTED_MEAN:
        total, weight = doubles(0), doubles(0)
        for i in range(0, end, WIDTH):
            a, b = get(values, i), get(weights, i)
            both = valid(a) & valid(b)
            a, b = where(both, a, 0), where(both, b, 0)
            total, weight = multiply_add(doubles(a), doubles(b), total), weight + doubles(b)
        return total / weight
    n, result = _total(values, end, -math.inf, math.inf)
    if statistic == CrossSectionOp.COUNT:
        result = n
    elif statistic == CrossSectionOp.ORDINAL:
        result = doubles(get(work, WIDTH))
        put(work, WIDTH, singles(result + lesser(n, 1)))
    elif statistic == CrossSectionOp.DEVIATION:
        result = sqrt(_dot(values, result / n, values, result / n, end) / n)
    return where(n > 0, result, math.nan)


@inlined
def _fit(statistic: int, ys: Pointer, xs: Pointer, end: int) -> None:
    """Replace ys with their least-squares fit on xs, or with its residual."""
    n, sum_x, sum_y = ints(0), doubles(0), doubles(0)
    for i in range(0, end, WIDTH):
        x, y = get(xs, i), get(ys, i)
        both = valid(x) & valid(y)
        n, sum_x, sum_y = n + one_if(both), sum_x + doubles(where(both, x, 0)), sum_y + doubles(where(both, y, 0))
        put(xs, i, where(both, x, math.nan))
        put(ys, i, where(both, y, math.nan))
    mean_x = mean_y = doubles(0)
    if statistic != CrossSectionOp.PROJECTION:
        mean_x, mean_y = sum_x / doubles(n), sum_y / doubles(n)
    xy = _dot(xs, mean_x, ys, mean_y, end)
    slope, keep = xy / _dot(xs, mean_x, xs, mean_x, end), doubles(1)
    if statistic == CrossSectionOp.RESIDUAL:
        keep = where(slope * xy >= (1 - PERFECT_FIT) * _dot(ys, mean_y, ys, mean_y, end), 0, keep)
    for i in range(0, end, WIDTH):
        fitted = (doubles(get(xs, i)) - mean_x) * slope + mean_y
        put(ys, i, singles((doubles(get(ys, i)) - fitted) * keep if statistic == CrossSectionOp.RESIDUAL else fitted))


@inlined
def _clip(values: Pointer, end: int, low: Lanes, high: Lanes) -> None:
    for i in range(0, end, WIDTH):
        put(values, i, lesser(singles(high), greater(singles(low), get(values, i))))


@inlined
def _rescale(values: Pointer, end: int, centre: Lanes, gain: Lanes) -> None:
    for i in range(0, end, WIDTH):
        put(values, i, singles((doubles(get(values, i)) - centre) * gain))


@inlined
def _resize(statistic: int, values: Pointer, end: int, first: float, second: float) -> None:
    """Scale or truncate by the sum of the absolute values."""
    size = doubles(0)
    for i in range(0, end, WIDTH):
        size += doubles(greater(get(values, i) if statistic == CrossSectionOp.SCALE_LEGS else abs(get(values, i)), 0))
    if statistic == CrossSectionOp.TRUNCATE:
        _clip(values, end, -first * size, first * size)
    elif statistic == CrossSectionOp.SCALE:
        _rescale(values, end, doubles(0), first / size)
    else:  # a leg that is empty, or has NaN for its size, is left alone
        long, short = size, -_total(values, end, -math.inf, 0)[1]
        up, down = where(valid(first / long * 0), first / long, 1), where(valid(second / short * 0), second / short, 1)
        for i in range(0, end, WIDTH):
            a = doubles(get(values, i))
            put(values, i, singles(a * where(a > 0, up, down)))


@pasted
def _moments(values: Pointer, others: Pointer, end: int, work: Pointer, stride: int, numbers: Pointer) -> None:
    statistic, first = int(numbers[STATISTIC]), numbers[CONSTANTS]
    if statistic < CrossSectionOp.KEEP:
        _give_all(values, end, singles(_summary(statistic, values, others, end, work)), numbers[FILLED] > 0)
    elif statistic >= CrossSectionOp.PROJECTION:
        _fit(statistic, values, others, end)
    elif statistic >= CrossSectionOp.SCALE:
        _resize(statistic, values, end, first, numbers[CONSTANTS + 1])
    elif statistic == CrossSectionOp.PLACE:
        low, high = _extent(values, end)
        _rescale(values, end, low, 1 / (high - low))
    elif statistic != CrossSectionOp.KEEP:
        n, total = _total(values, end, -math.inf, math.inf)
        mean = total / n
        squares = n if statistic == CrossSectionOp.DEMEAN else _dot(values, mean, values, mean, end)
        if statistic == CrossSectionOp.WINSORIZE:
            _clip(values, end, mean - first * sqrt(squares / n), mean + first * sqrt(squares / n))
        else:
            _rescale(values, end, mean, sqrt((n - first) / squares))


@by_group
def moments(operands: Operands) -> None:
    """Compute a `CrossSectionOp` of x, and of y if it takes two inputs, within the groups g."""
    each_group(_moments, operands)


class RankOp(IntEnum):
    """The statistics that need sorting.

    RANK runs from 0 to 1, TAIL is the rank as a signed tail probability, and LABEL is a whole number that equal values
    share.
    """

    RANK = auto()
    RANK_OF_NEGATIVE = auto()
    TAIL = auto()
    LABEL = auto()
    MEDIAN = auto()


@inlined
def from_position(statistic: int, twice: Lanes, count: Lanes) -> Lanes:
    """Give a `RankOp` from twice a value's position, which for ties is the sum of their first and last."""
    if statistic == RankOp.RANK_OF_NEGATIVE:
        twice = 2 * (count - 1) - twice
    return twice if statistic == RankOp.LABEL else scaled_rank(twice * 0.5, count, statistic == RankOp.TAIL)


@inlined
def _compare_all(statistic: int, values: Pointer, end: int, count: Lanes, keys: Pointer) -> None:
    for i in range(0, end, WIDTH):
        put(keys, i, sorting.sort_key(get(values, i)))
    for i in range(0, end, WIDTH):
        twice = sorting.twice_position(get(keys, i), keys, end >> WIDTH_BITS) - 1
        put(values, i, from_position(statistic, singles(twice) + get(values, i) * 0, count))


@pasted
def _ranks(values: Pointer, others: Pointer, end: int, work: Pointer, stride: int, numbers: Pointer) -> None:
    statistic, count = int(numbers[STATISTIC]), ints(0)
    for i in range(0, end, WIDTH):
        count += one_if(valid(get(values, i)))
    if end <= _SHORT_LIST and statistic != RankOp.MEDIAN:
        _compare_all(statistic, values, end, singles(count), as_ints(offset(work, stride)))
        return
    in_order, places, used = sorting.arrange(values, end, work, stride)
    if statistic == RankOp.MEDIAN:
        _give_all(values, end, singles(sorting.quantile_of(in_order, singles(count), 0.5)), numbers[FILLED] > 0)
        return
    before, first, last = singles(math.nan), singles(0), singles(0)
    for i in range(0, used, WIDTH):  # each value gives way to the position of the first that equals it
        a = get(in_order, i)
        before, first = a, greater(where(a == before, 0, singles(i >> WIDTH_BITS)), first)
        put(in_order, i, first + a * 0)
    for i in range(used - WIDTH, -1, -WIDTH):
        a = get(in_order, i)
        first, last = a, greater(where(a == first, last, 0), singles(i >> WIDTH_BITS))
        put(in_order, i, from_position(statistic, first + last, singles(count)))
        for cell in range(i, i + WIDTH):
            values[places[cell]] = in_order[cell]


@by_group
def ranks(operands: Operands) -> None:
    """Compute a `RankOp` of x within the groups g."""
    each_group(_ranks, operands)
