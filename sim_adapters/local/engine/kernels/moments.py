"""Window moments: deviation, correlation, regression, skewness and kurtosis.

Sums are taken about an anchor, the first value pushed. It lies in the window, so no digits are lost to a large mean,
and a flat window has a spread of exactly 0.
"""

import math
from enum import IntEnum, auto

from sim_adapters.local.engine.kernels.jit import inlined
from sim_adapters.local.engine.kernels.lanes import Lanes, doubles, greater, multiply_add, singles, valid, where
from sim_adapters.local.engine.kernels.launch import Numbers, Panel, Scratch
from sim_adapters.local.engine.kernels.maths import inverse_root, reciprocal
from sim_adapters.local.engine.kernels.pointers import Pointer
from sim_adapters.local.engine.kernels.windows import State, slide, sliding

PERFECT_FIT = 1e-12
"""A fit that leaves less than this share of the variance has no residual: what is left is rounding."""


@inlined
def _offset(anchor: Lanes, x: Lanes, present: Lanes) -> tuple[Lanes, Lanes]:
    """The anchor, set if it was not yet, and the distance of x from it."""
    anchor = where(present & ~valid(anchor), x, anchor)
    return anchor, where(present, doubles(x) - doubles(anchor), 0)


@inlined
def _common(older: Lanes, newer: Lanes) -> tuple[Lanes, Lanes]:
    """The anchor for both parts of a window, and the distance of the older part's from it."""
    anchor = doubles(where(valid(newer), newer, older))
    return anchor, where(valid(older), doubles(older) - anchor, 0)


class Spread(IntEnum):
    DEVIATION = auto()
    ZSCORE = auto()
    MEAN_OVER_DEVIATION = auto()


@inlined
def _push_spread(state: State, x: Lanes, y: Lanes, day: int, numbers: Pointer) -> State:
    count, anchor, total, squares = state
    anchor, a = _offset(anchor, x, valid(x))
    return where(valid(x), count + 1, count), anchor, total + a, multiply_add(a, a, squares)


@inlined
def _finish_spread(older: State, newer: State, x: Lanes, y: Lanes, day: int, numbers: Pointer) -> Lanes:
    count = older[0] + newer[0]
    n = doubles(count)
    anchor, shift = _common(older[1], newer[1])
    moved = multiply_add(doubles(older[0]), shift, older[2])
    total, squares = moved + newer[2], multiply_add(shift, moved + older[2], older[3] + newer[3])
    scatter = multiply_add(n, squares, -total * total)  # n² times the variance
    scale = inverse_root(scatter)
    if numbers[1] == Spread.DEVIATION.value:
        return singles(scatter * scale) / count
    if numbers[1] == Spread.ZSCORE.value:
        return where(scatter > 0, singles(multiply_add(doubles(x) - anchor, n, -total) * scale), math.nan)
    return where(scatter > 0, singles(multiply_add(anchor, n, total) * scale), math.nan)


@sliding
def spread(x: Panel, y: Panel, z: Panel, out: Panel, scratch: Scratch, numbers: Numbers, first: int, last: int) -> None:
    empty = singles(0), singles(math.nan), doubles(0), doubles(0)
    slide(empty, _push_spread, _finish_spread, x, x, out, scratch, numbers, first, last)


class Pair(IntEnum):
    """Statistics of y against x. The first ten are numbered as ts_regression's rettype."""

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
    CORRELATION = auto()
    COVARIANCE = auto()


@inlined
def _push_pair(state: State, x: Lanes, y: Lanes, day: int, numbers: Pointer) -> State:
    count, x0, y0, sx, sy, sxx, syy, sxy = state
    both = valid(x) & valid(y)
    x0, a = _offset(x0, x, both)
    y0, b = _offset(y0, y, both)
    count = where(both, count + 1, count)
    return count, x0, y0, sx + a, sy + b, multiply_add(a, a, sxx), multiply_add(b, b, syy), multiply_add(a, b, sxy)


@inlined
def _finish_pair(older: State, newer: State, x: Lanes, y: Lanes, day: int, numbers: Pointer) -> Lanes:
    statistic, n = int(numbers[1]), doubles(older[0] + newer[0])
    x0, dx = _common(older[1], newer[1])
    y0, dy = _common(older[2], newer[2])
    moved_x, moved_y = multiply_add(doubles(older[0]), dx, older[3]), multiply_add(doubles(older[0]), dy, older[4])
    sx, sy = moved_x + newer[3], moved_y + newer[4]
    # Each of these is n² times a variance or the covariance.
    xy = n * multiply_add(dx, moved_y, multiply_add(dy, older[3], older[7] + newer[7])) - sx * sy
    if statistic == Pair.COVARIANCE:
        return where(n > 1, xy * reciprocal(n * n), math.nan)
    xx = n * multiply_add(dx, moved_x + older[3], older[5] + newer[5]) - sx * sx
    yy = n * multiply_add(dy, moved_y + older[4], older[6] + newer[6]) - sy * sy
    if statistic == Pair.CORRELATION:
        return where(xx * yy > 0, xy * inverse_root(xx * yy), math.nan)
    over_xx, over_n = where(xx > 0, 1 / xx, math.nan), reciprocal(n)
    slope, mean_x, mean_y = xy * over_xx, x0 + sx * over_n, y0 + sy * over_n
    unexplained = yy - slope * xy
    perfect = unexplained <= PERFECT_FIT * yy
    sse = where(perfect, 0, unexplained * over_n)
    if statistic == Pair.RESIDUAL:
        residual = ((doubles(y) - y0) * n - sy - slope * ((doubles(x) - x0) * n - sx)) * over_n
        return where(perfect, residual * 0, residual)
    if statistic == Pair.INTERCEPT:
        intercept = mean_y - slope * mean_x
        return where(abs(intercept) <= PERFECT_FIT * abs(mean_y), 0, intercept)
    if statistic == Pair.SLOPE:
        return slope
    if statistic == Pair.FITTED:
        return mean_y + slope * (doubles(x) - mean_x)
    if statistic == Pair.SSE:
        return sse
    if statistic == Pair.SST:
        return yy * over_n + slope * 0
    if statistic == Pair.R_SQUARED:
        return slope * xy / yy
    mse = sse * reciprocal(greater(n - 2, 0))
    if statistic == Pair.MSE:
        return mse
    variance = mse * (n * over_xx if statistic == Pair.SLOPE_ERROR else over_n + mean_x * mean_x * n * over_xx)
    return variance * inverse_root(variance)


@sliding
def pair(x: Panel, y: Panel, z: Panel, out: Panel, scratch: Scratch, numbers: Numbers, first: int, last: int) -> None:
    zero, unset = doubles(0), singles(math.nan)
    empty = singles(0), unset, unset, zero, zero, zero, zero, zero
    slide(empty, _push_pair, _finish_pair, x, y, out, scratch, numbers, first, last)


class Shape(IntEnum):
    """The mean of y's z-score times a power of x's."""

    SKEWNESS = auto()
    KURTOSIS = auto()


@inlined
def _push_shape(state: State, x: Lanes, y: Lanes, day: int, numbers: Pointer) -> State:
    count, x0, y0, sums, syy = state
    sx, sxx, sxxx, sy, syx, syxx, syxxx = sums
    both = valid(x) & valid(y)
    x0, a = _offset(x0, x, both)
    y0, b = _offset(y0, y, both)
    aa, ab = a * a, a * b
    sums = (
        sx + a,
        sxx + aa,
        multiply_add(aa, a, sxxx),
        sy + b,
        syx + ab,
        multiply_add(ab, a, syxx),
        multiply_add(ab, aa, syxxx),
    )
    return where(both, count + 1, count), x0, y0, sums, multiply_add(b, b, syy)


@inlined
def _moved(s0: Lanes, s1: Lanes, s2: Lanes, s3: Lanes, d: Lanes) -> State:
    """From the sums of w, wx, wx² and wx³, the last three with x + d in place of x."""
    t1, t2, t3 = multiply_add(s0, d, s1), multiply_add(s1, d, s2), multiply_add(s2, d, s3)
    u2, u3 = multiply_add(t1, d, t2), multiply_add(t2, d, t3)
    return t1, u2, multiply_add(u2, d, u3)


@inlined
def _shifted(n: Lanes, sums: State, syy: Lanes, dx: Lanes, dy: Lanes) -> State:
    sx, sxx, sxxx = _moved(n, sums[0], sums[1], sums[2], dx)
    syx, syxx, syxxx = _moved(sums[3], sums[4], sums[5], sums[6], dx)
    sy = multiply_add(n, dy, sums[3])
    moved = sx, sxx, sxxx, sy, multiply_add(sx, dy, syx), multiply_add(sxx, dy, syxx), multiply_add(sxxx, dy, syxxx)
    return moved, multiply_add(sy + sums[3], dy, syy)


@inlined
def _finish_shape(older: State, newer: State, x: Lanes, y: Lanes, day: int, numbers: Pointer) -> Lanes:
    n = doubles(older[0] + newer[0])
    dx, dy = _common(older[1], newer[1])[1], _common(older[2], newer[2])[1]
    (a, syy), b = _shifted(doubles(older[0]), older[3], older[4], dx, dy), newer[3]
    sums = a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3], a[4] + b[4], a[5] + b[5], a[6] + b[6]
    over_n = reciprocal(n)
    central, syy = _shifted(n, sums, syy + newer[4], -sums[0] * over_n, -sums[3] * over_n)
    over_x, over_y = inverse_root(central[1] * over_n), inverse_root(syy * over_n)
    moment = central[5] if numbers[1] == Shape.SKEWNESS.value else central[6] * over_x
    result = moment * over_n * over_x * over_x * over_y
    return where((central[1] > 0) & (syy > 0), where(abs(result) < 1e-9, 0, result), math.nan)  # as for any two values


@sliding
def shape(x: Panel, y: Panel, z: Panel, out: Panel, scratch: Scratch, numbers: Numbers, first: int, last: int) -> None:
    zero, unset = doubles(0), singles(math.nan)
    empty = singles(0), unset, unset, (zero, zero, zero, zero, zero, zero, zero), zero
    slide(empty, _push_shape, _finish_shape, x, y, out, scratch, numbers, first, last)
