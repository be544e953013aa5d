"""Functions of lanes. The C library's take one number at a time, which is five to ten times slower.

All take and give doubles, and are good to about ten digits, so that rounding to single precision decides the result.
"""

import math

from sim_adapters.local.engine.kernels.jit import inlined
from sim_adapters.local.engine.kernels.lanes import (
    Lanes,
    copysign,
    doubles,
    greater,
    lesser,
    multiply_add,
    reinterpret,
    singles,
    sqrt,
    where,
)

_ONE, _ROOT_HALF = 0x3FF0000000000000, 0x3FE6A09E667F3BCD
_ROUNDER = 1.5 * 2.0**52
"""Adding this rounds a double to a whole number, which can then be read from its low bits."""

# Coefficients, highest power first.
_ATANH = tuple(2 / k for k in range(13, 0, -2))
_ATAN = tuple(4 * (-1) ** k / (2 * k + 1) for k in range(6, -1, -1))
_EXP = tuple(1 / math.factorial(k) for k in range(9, -1, -1))
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(6, -1, -1))
# M. Giles, "Approximating the erfinv function" (2011), good to seven digits.
_ERFINV_MIDDLE = (
    2.81022636e-8,
    3.43273939e-7,
    -3.5233877e-6,
    -4.39150654e-6,
    2.1858087e-4,
    -1.25372503e-3,
    -4.17768164e-3,
    0.246640727,
    1.50140941,
)
_ERFINV_TAILS = (
    -2.00214257e-4,
    1.00950558e-4,
    1.34934322e-3,
    -3.67342844e-3,
    5.73950773e-3,
    -7.6224613e-3,
    9.43887047e-3,
    1.00167406,
    2.83297682,
)


@inlined
def _polynomial(x: Lanes, coefficients: tuple[float, ...]) -> Lanes:
    result = doubles(coefficients[0])
    for i in range(1, len(coefficients)):
        result = multiply_add(result, x, coefficients[i])
    return result


@inlined
def reciprocal(x: Lanes) -> Lanes:
    """1 / x for x within the range of singles, and NaN for 0. Dividing doubles takes three times as long."""
    guess = doubles(1 / singles(x))
    return multiply_add(multiply_add(-x, guess, 1), guess, guess)


@inlined
def inverse_root(x: Lanes) -> Lanes:
    """1 / sqrt(x) for x > 0, by Newton's method. For 0 it is large but finite, so x times this is always the root."""
    guess, half = reinterpret(0x5FE6EB50C7B537A9 - (reinterpret(x) >> 1)), x * -0.5
    for _ in range(3):
        guess *= multiply_add(half * guess, guess, 1.5)
    return guess


@inlined
def split_exponent(x: Lanes) -> tuple[Lanes, Lanes]:
    """For x > 0: m between the roots of 1/2 and 2, and a whole e, such that x = m * 2^e."""
    exponent = (reinterpret(x) - _ROOT_HALF) >> 52
    return reinterpret(reinterpret(x) - (exponent << 52)), exponent


@inlined
def power_of_two(exponent: Lanes) -> Lanes:
    return reinterpret((exponent << 52) + _ONE)


@inlined
def log(x: Lanes) -> Lanes:
    m, exponent = split_exponent(x)
    z = (m - 1) * reciprocal(m + 1)
    return where(x > 0, multiply_add(doubles(exponent), math.log(2), z * _polynomial(z * z, _ATANH)), math.nan)


@inlined
def exp(x: Lanes) -> Lanes:
    x = lesser(200, greater(-200, x))
    rounded = multiply_add(x, 1 / math.log(2), _ROUNDER)
    return _polynomial(multiply_add(rounded - _ROUNDER, -math.log(2), x), _EXP) * power_of_two(reinterpret(rounded))


@inlined
def angle(y: Lanes, x: Lanes) -> Lanes:
    """The angle of the point (x, y), for x >= 0. Halving it twice brings it within reach of a short series."""
    for _ in range(2):
        x += sqrt(x * x + y * y)
    z = y / (x + sqrt(x * x + y * y))
    return 2 * z * _polynomial(z * z, _ATAN)


@inlined
def gaussian_quantile(tail: Lanes) -> Lanes:
    """The point that has probability abs(tail) beyond it, on the side of tail's sign."""
    p = abs(tail)
    w = -log(4 * p * (1 - p))
    factor = where(w < 5, _polynomial(w - 2.5, _ERFINV_MIDDLE), _polynomial(w * inverse_root(w) - 3, _ERFINV_TAILS))
    return copysign(math.sqrt(2) * factor * (1 - 2 * p), tail)


@inlined
def cauchy_quantile(tail: Lanes) -> Lanes:
    a, b = math.pi * (0.5 - abs(tail)), math.pi * tail
    return a * _polynomial(a * a, _SINE) * reciprocal(b * _polynomial(b * b, _SINE))


@inlined
def scaled_rank(position: Lanes, count: Lanes, as_tail: bool) -> Lanes:
    """A position among `count` values (singles) as a rank from 0 to 1, or as the tail that the quantiles take.

    A tail comes from the rank squeezed into [1/n, 1 - 1/n]. It keeps the digits that a probability near 1 would lose.
    """
    last = count - 1
    if not as_tail:
        return where(last == 0, position + 0.5, position / last)
    tail = (last + lesser(position, last - position) * (count - 2)) / (last * count)
    return where(last == 0, position + 0.5, copysign(tail, position + position - last))
