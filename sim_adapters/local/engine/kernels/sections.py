"""What cross-sectional and group operators compute from one group's values."""

import math
from enum import IntEnum, auto

import numpy as np
from numpy.typing import NDArray

from sim_adapters.local.engine.kernels import sorting
from sim_adapters.local.engine.kernels.groups import CONSTANTS, STATISTIC, by_group, each_group
from sim_adapters.local.engine.kernels.jit import inlined
from sim_adapters.local.engine.kernels.lanes import (
    WIDTH,
    doubles,
    first_lanes,
    greater,
    lesser,
    multiply_add,
    singles,
    total,
    where,
)
from sim_adapters.local.engine.kernels.launch import Numbers, Panel, Scratch
from sim_adapters.local.engine.kernels.maths import scaled_rank
from sim_adapters.local.engine.kernels.moments import PERFECT_FIT
from sim_adapters.local.engine.kernels.pointers import Pointer, as_ints, get, put


class Section(IntEnum):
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
def _sum(values: Pointer, n: int, low: float, high: float) -> float:
    """The sum of the values, each clipped to the bounds."""
    result = doubles(0)
    for i in range(0, n, WIDTH):
        result += doubles(where(first_lanes(n - i), lesser(greater(get(values, i), low), high), 0))
    return float(total(result))


@inlined
def _dot(a: Pointer, a_centre: float, b: Pointer, b_centre: float, n: int) -> float:
    result = doubles(0)
    for i in range(0, n, WIDTH):
        more = multiply_add(doubles(get(a, i)) - a_centre, doubles(get(b, i)) - b_centre, result)
        result = where(first_lanes(n - i), more, result)
    return float(total(result))


@inlined
def _summary(statistic: int, values: Pointer, weights: Pointer, n: int, ordinal: int) -> float:
    if statistic <= Section.ORDINAL:
        return float(n if statistic == Section.COUNT else ordinal)
    if statistic >= Section.LOW:
        low, high = sorting.extent(values, n)
        return low if statistic == Section.LOW else high
    if statistic == Section.WEIGHTED_MEAN:
        return _dot(values, 0.0, weights, 0.0, n) / _sum(weights, n, -math.inf, math.inf)
    result = _sum(values, n, -math.inf, math.inf)
    return result if statistic == Section.SUM else math.sqrt(_dot(values, result / n, values, result / n, n) / n)


@inlined
def _fit(statistic: int, ys: Pointer, xs: Pointer, n: int) -> None:
    mean_x = mean_y = 0.0
    if statistic != Section.PROJECTION:
        mean_x, mean_y = _sum(xs, n, -math.inf, math.inf) / n, _sum(ys, n, -math.inf, math.inf) / n
    xy = _dot(xs, mean_x, ys, mean_y, n)
    slope, keep = xy / _dot(xs, mean_x, xs, mean_x, n), 1.0
    if statistic == Section.RESIDUAL and slope * xy >= (1 - PERFECT_FIT) * _dot(ys, mean_y, ys, mean_y, n):
        keep = 0.0
    for i in range(0, n, WIDTH):
        fitted = (doubles(get(xs, i)) - mean_x) * slope + mean_y
        put(ys, i, singles((doubles(get(ys, i)) - fitted) * keep if statistic == Section.RESIDUAL else fitted))


@inlined
def _measure(
    values: Pointer,
    others: Pointer,
    columns: Pointer,
    n: int,
    ordinal: int,
    work: Pointer,
    stride: int,
    numbers: Pointer,
) -> None:
    statistic, first, second = int(numbers[STATISTIC]), numbers[CONSTANTS], numbers[CONSTANTS + 1]
    if statistic < Section.KEEP:
        values[0] = _summary(statistic, values, others, n, ordinal)
        return
    if statistic >= Section.PROJECTION:
        _fit(statistic, values, others, n)
        return
    # Every other result is x less a centre, times a gain for its sign, clipped.
    centre, up, down, low, high = 0.0, 1.0, 1.0, -math.inf, math.inf
    if statistic >= Section.SCALE:
        long, short = _sum(values, n, 0.0, math.inf), -_sum(values, n, -math.inf, 0.0)
        if statistic == Section.TRUNCATE:
            low, high = -first * (long + short), first * (long + short)
        elif statistic == Section.SCALE:
            up = down = first / (long + short)
        else:
            up = first / long if long > 0 and not math.isnan(first) else 1.0
            down = second / short if short > 0 and not math.isnan(second) else 1.0
    elif statistic == Section.PLACE:
        lowest, highest = sorting.extent(values, n)
        centre = lowest
        up = down = 1 / (highest - centre)
    elif statistic != Section.KEEP:
        centre = _sum(values, n, -math.inf, math.inf) / n
        if statistic == Section.STANDARDIZE:
            up = down = math.sqrt((n - first) / _dot(values, centre, values, centre, n))
        elif statistic == Section.WINSORIZE:
            reach = first * math.sqrt(_dot(values, centre, values, centre, n) / n)
            centre, low, high = 0.0, centre - reach, centre + reach
    for i in range(0, n, WIDTH):
        a = doubles(get(values, i)) - centre
        put(values, i, lesser(high, greater(low, singles(a * where(a > 0, doubles(up), down)))))


@by_group
def measure(
    x: Panel,
    y: Panel,
    g: Panel,
    members: NDArray[np.uint8],
    out: Panel,
    scratch: Scratch,
    numbers: Numbers,
    first: int,
    last: int,
) -> None:
    each_group(_measure, x, y, g, members, out, scratch, numbers, first, last)


class Order(IntEnum):
    RANK = auto()
    TAIL = auto()
    LABEL = auto()
    MEDIAN = auto()


@inlined
def _order(
    values: Pointer,
    others: Pointer,
    columns: Pointer,
    n: int,
    ordinal: int,
    work: Pointer,
    stride: int,
    numbers: Pointer,
) -> None:
    statistic = int(numbers[STATISTIC])
    if statistic == Order.MEDIAN:
        keys = as_ints(work)
        for i in range(0, n, WIDTH):
            put(keys, i, sorting.ordered(get(values, i)))
        sorting.sort(keys, n)
        middle = doubles(sorting.from_ordered(get(keys, (n - 1) // 2))) + doubles(
            sorting.from_ordered(get(keys, n // 2))
        )
        put(values, 0, singles(middle * 0.5))
        return
    sorting.rank(values, columns, others, n, work, stride)
    for i in range(0, n, WIDTH):
        position = get(others, i)
        put(
            values,
            i,
            position * 2 if statistic == Order.LABEL else scaled_rank(position, singles(n), statistic == Order.TAIL),
        )


@by_group
def order(
    x: Panel,
    y: Panel,
    g: Panel,
    members: NDArray[np.uint8],
    out: Panel,
    scratch: Scratch,
    numbers: Numbers,
    first: int,
    last: int,
) -> None:
    each_group(_order, x, x, g, members, out, scratch, numbers, first, last)
