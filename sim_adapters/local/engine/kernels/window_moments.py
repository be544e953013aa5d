"""Window moments: deviation, correlation, regression, skewness and kurtosis.

Windows are cut into blocks as in window_sums.py. Sums are taken about an anchor, a value that lies in the window, so no
digits are lost to a large mean and a flat window has a spread of exactly 0.

A statistic is an `empty` state, which starts with its count of days; `push(state, a, b)`, which adds a day's distances
from the anchors; `merge(older, newer, a, b, x0, y0, statistic)`, which boils today's window down to a few figures; and
`finish(figures, statistic)`, which gives the result. That has a loop of its own, where divisions and roots overlap.
The figures take the place of spent states in scratch, so they must be no larger than a state.
"""

import math
from enum import IntEnum, auto
from typing import Any

from sim_adapters.local.engine.kernels.launch import Operands, Panel
from sim_adapters.local.engine.kernels.window_sums import AHEAD, State, sliding
from sim_adapters.local.engine.simd.jit import inlined, pasted
from sim_adapters.local.engine.simd.lanes import (
    WIDTH,
    Lanes,
    bits,
    copysign,
    doubles,
    finite,
    greater,
    ints,
    multiply_add,
    one_if,
    singles,
    sqrt,
    valid,
    where,
)
from sim_adapters.local.engine.simd.pointers import Pointer, get, get_state, offset, prefetch, put, put_state, row

PERFECT_FIT = 1e-12
"""A fit that leaves less than this share of the variance has no residual: what is left is rounding."""


@inlined
def _anchors(xs: Pointer, ys: Pointer, stocks: int, day: int, oldest: int, x0: Lanes, y0: Lanes) -> State:
    """Where x0 is NaN, take the newest complete day from `day` back to `oldest`. Also gives which day that was."""
    when = ints(0)
    while day >= oldest and bits(~valid(x0)):
        x, y = get(xs, day * stocks), get(ys, day * stocks)
        found = valid(x) & valid(y) & ~valid(x0)
        x0, y0, when = where(found, x, x0), where(found, y, y0), where(found, day, when)
        day -= 1
    return x0, y0, when


@pasted
def _slide_about(empty: State, push: Any, merge: Any, finish: Any, y: Panel, operands: Operands) -> None:
    """The anchor is a block's first day, which is in all its windows. After a gap there, it is replaced on leaving.

    A statistic of one input gives x again as y, which lets the compiler read it once.
    """
    x, _, _, _, out, scratch, numbers, first, last = operands
    days, stocks = out.shape
    ends, window, statistic = row(scratch, 0), min(int(numbers[0]), days), int(numbers[1])
    start, unset = 0, singles(math.nan)
    like = merge(empty, empty, unset, unset, unset, unset, statistic)
    while start < days:
        oldest = 1 - window if start else 0
        for own in range(first, last, WIDTH):
            j, state = min(own, stocks - WIDTH), empty
            xs, ys, results = offset(row(x, start), j), offset(row(y, start), j), offset(row(out, start), j)
            x0, y0, when = _anchors(xs, ys, stocks, 0, oldest, unset, unset)
            for day in range(-oldest, window):
                put_state(ends, day, empty)
            for day in range(-1, oldest - 1, -1):
                prefetch(xs, day * stocks + AHEAD)
                prefetch(ys, day * stocks + AHEAD)
                state = push(state, get(xs, day * stocks) - x0, get(ys, day * stocks) - y0)
                put_state(ends, window + day - 1, state)
            state, leaves, day = empty, where(valid(x0), when + window, 0), 0
            exposed = bits(leaves < window)
            while day < min(window, days - start):
                cell = day * stocks
                prefetch(xs, cell + AHEAD)
                prefetch(ys, cell + AHEAD)
                prefetch(results, cell + AHEAD)
                a, b = get(xs, cell), get(ys, cell)
                lost = (leaves <= day) & ((state[0] > 0) | valid(a) & valid(b))
                if exposed and bits(lost):
                    x0, y0, _ = _anchors(xs, ys, stocks, day, 0, where(lost, unset, x0), y0)
                    state, leaves = empty, where(lost, window, leaves)
                    for earlier in range(day):
                        state = push(state, get(xs, earlier * stocks) - x0, get(ys, earlier * stocks) - y0)
                state = push(state, a - x0, b - y0)
                put_state(ends, day, merge(get_state(ends, day, empty), state, a - x0, b - y0, x0, y0, statistic))
                day += 1
            for i in range(day):
                put(results, i * stocks, finite(finish(get_state(ends, i, like), statistic)))
        start += window


@inlined
def _over_root(a: Lanes, b: Lanes) -> Lanes:
    """a / sqrt(b) in singles, for a result of moderate size. Roots of singles take a third of the time."""
    return copysign(sqrt(singles(a * a / b)), singles(a))


class Dispersion(IntEnum):
    """The statistics of `dispersion`. The deviation has divisor n."""

    DEVIATION = auto()
    ZSCORE = auto()
    MEAN_OVER_DEVIATION = auto()


@inlined
def _push_dispersion(state: State, a: Lanes, b: Lanes) -> State:
    count, total, squares = state
    distance = doubles(where(valid(a), a, 0))
    return count + one_if(valid(a)), total + distance, multiply_add(distance, distance, squares)


@inlined
def _merge_dispersion(older: State, newer: State, a: Lanes, b: Lanes, x0: Lanes, y0: Lanes, statistic: int) -> State:
    count, total = older[0] + newer[0], older[1] + newer[1]
    n = doubles(count)
    scatter = multiply_add(n, older[2] + newer[2], -total * total)  # n² times the variance
    if statistic == Dispersion.DEVIATION:
        return n, scatter
    if statistic == Dispersion.ZSCORE:
        return multiply_add(doubles(a), n, -total), scatter
    return multiply_add(doubles(x0), n, total), scatter


@inlined
def _finish_dispersion(figures: State, statistic: int) -> Lanes:
    if statistic != Dispersion.DEVIATION:
        return _over_root(figures[0], figures[1])
    n, scatter = figures
    result = sqrt(singles(scatter)) / singles(n)
    extreme = (result < 1e-18) | (result == math.inf)  # the square does not fit in a single
    return where(extreme, singles(sqrt(scatter) / n), result) if bits(extreme) else result


@sliding
def dispersion(operands: Operands) -> None:
    """Compute a `Dispersion` of x. Numbers: the window and the statistic."""
    empty = ints(0), doubles(0), doubles(0)
    _slide_about(empty, _push_dispersion, _merge_dispersion, _finish_dispersion, operands.x, operands)


class Pair(IntEnum):
    """The statistics of `pair`."""

    CORRELATION = auto()
    COVARIANCE = auto()


class Fit(IntEnum):
    """Statistics of y on x, numbered as ts_regression's rettype."""

    RESIDUAL = 0
    INTERCEPT = auto()
    SLOPE = auto()
    FITTED = auto()
    SSE = auto()
    SST = auto()
    R_SQUARED = auto()
    MSE = auto()
    SLOPE_ERROR = auto()
    INTERCEPT_ERROR = auto()


@inlined
def _push_pair(state: State, a: Lanes, b: Lanes) -> State:
    count, sx, sy, sxx, syy, sxy = state
    both = valid(a) & valid(b)
    x, y = doubles(where(both, a, 0)), doubles(where(both, b, 0))
    count += one_if(both)
    return count, sx + x, sy + y, multiply_add(x, x, sxx), multiply_add(y, y, syy), multiply_add(x, y, sxy)


@inlined
def _scatters(older: State, newer: State) -> State:
    """The count, both sums, and n² times each variance and the covariance."""
    n, sx, sy = doubles(older[0] + newer[0]), older[1] + newer[1], older[2] + newer[2]
    xx, yy = multiply_add(n, older[3] + newer[3], -sx * sx), multiply_add(n, older[4] + newer[4], -sy * sy)
    return n, sx, sy, xx, yy, n * (older[5] + newer[5]) - sx * sy


@inlined
def _merge_pair(older: State, newer: State, a: Lanes, b: Lanes, x0: Lanes, y0: Lanes, statistic: int) -> State:
    n, _, _, xx, yy, xy = _scatters(older, newer)
    return xy, xx * yy if statistic == Pair.CORRELATION else n


@inlined
def _finish_pair(figures: State, statistic: int) -> Lanes:
    if statistic == Pair.CORRELATION:
        return _over_root(figures[0], figures[1])
    xy, n = figures
    return where(singles(n) > 1, singles(xy / (n * n)), math.nan)


@sliding
def pair(operands: Operands) -> None:
    """Compute a `Pair` statistic of x and y. Numbers: the window and the statistic."""
    empty = ints(0), doubles(0), doubles(0), doubles(0), doubles(0), doubles(0)
    _slide_about(empty, _push_pair, _merge_pair, _finish_pair, operands.y, operands)


@inlined
def _merge_fit(older: State, newer: State, a: Lanes, b: Lanes, x0: Lanes, y0: Lanes, statistic: int) -> State:
    n, sx, sy, xx, yy, xy = _scatters(older, newer)
    slope = xy / xx
    if statistic == Fit.SLOPE:
        return singles(slope)
    unexplained = where(slope * xy >= (1 - PERFECT_FIT) * yy, 0, yy - slope * xy)
    if statistic == Fit.RESIDUAL:
        residual = doubles(b) * n - sy - slope * (doubles(a) * n - sx)
        return singles(where(unexplained == 0, residual * 0, residual)) / singles(older[0] + newer[0])
    if statistic == Fit.R_SQUARED:
        return singles(slope * xy / yy)
    sum_x, sum_y, freedom = multiply_add(doubles(x0), n, sx), multiply_add(doubles(y0), n, sy), greater(n - 2, 0)
    if statistic >= Fit.SLOPE_ERROR:
        factor = doubles(1) if statistic == Fit.SLOPE_ERROR else (xx + sum_x * sum_x) / (n * n)
        return singles(sqrt(unexplained * factor / (freedom * xx)))
    if statistic == Fit.INTERCEPT:
        result = sum_y - slope * sum_x
        result = where(result * result <= PERFECT_FIT * (yy + PERFECT_FIT * sum_y * sum_y), 0, result)
    elif statistic == Fit.FITTED:
        result = sum_y + slope * (doubles(a + b * 0) * n - sx)
    elif statistic == Fit.SST:
        result = yy + slope * 0
    else:
        result = unexplained if statistic == Fit.SSE else unexplained / freedom
    return singles(result / n)


@inlined
def _finish_fit(result: Lanes, statistic: int) -> Lanes:
    return result


@sliding
def fit(operands: Operands) -> None:
    """Regress y on x over the window. Numbers: the window and a `Fit`."""
    empty = ints(0), doubles(0), doubles(0), doubles(0), doubles(0), doubles(0)
    _slide_about(empty, _push_pair, _merge_fit, _finish_fit, operands.y, operands)


class Shape(IntEnum):
    """The statistics of `shape`: the mean of y's z-score times the square, or the cube, of x's."""

    SKEWNESS = auto()
    KURTOSIS = auto()


@inlined
def _push_shape(state: State, a: Lanes, b: Lanes) -> State:
    count, sx, sy, sxx, syy, sxy, sxxx, sxxy, sxxxy = state
    both = valid(a) & valid(b)
    x, y = doubles(where(both, a, 0)), doubles(where(both, b, 0))
    xx, xy = x * x, x * y
    sxxx, sxxy, sxxxy = multiply_add(xx, x, sxxx), multiply_add(xx, y, sxxy), multiply_add(xx, xy, sxxxy)
    return count + one_if(both), sx + x, sy + y, sxx + xx, multiply_add(y, y, syy), sxy + xy, sxxx, sxxy, sxxxy


@inlined
def _merge_shape(older: State, newer: State, a: Lanes, b: Lanes, x0: Lanes, y0: Lanes, statistic: int) -> State:
    n, sx, sy, xx, yy, xy = _scatters(older, newer)
    # Each is n to its degree times the mean of a power of x about the anchor, and y about its mean.
    xxy = n * (n * (older[7] + newer[7]) - sy * (older[3] + newer[3]))
    if statistic == Shape.SKEWNESS:
        return xxy - 2 * sx * xy, xx, yy
    xxxy = n * n * (n * (older[8] + newer[8]) - sy * (older[6] + newer[6]))
    return xxxy - 3 * sx * (xxy - sx * xy), xx, xx * yy


@inlined
def _finish_shape(figures: State, statistic: int) -> Lanes:
    result = _over_root(figures[0] / figures[1], figures[2])
    return where(abs(result) < 1e-9, 0, result) if statistic == Shape.SKEWNESS else result  # as for any two values


@sliding
def shape(operands: Operands) -> None:
    """Compute a `Shape` of x and y, which may be x again. Numbers: the window and the statistic."""
    zero = doubles(0)
    empty = ints(0), zero, zero, zero, zero, zero, zero, zero, zero
    _slide_about(empty, _push_shape, _merge_shape, _finish_shape, operands.y, operands)
