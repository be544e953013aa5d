"""Logarithms, exponentials and the like for lanes. The C library's take one number at a time, at 5 to 10 times the
cost.

They take singles and are good to the last bit or two. Those for doubles are good to about ten digits.
"""

import math

from sim_adapters.local.engine.simd.jit import inlined
from sim_adapters.local.engine.simd.lanes import (
    Lanes,
    bits,
    copysign,
    doubles,
    floor,
    greater,
    ints,
    lesser,
    multiply_add,
    reinterpret,
    singles,
    sqrt,
    valid,
    where,
)

_ONE, _ROOT_HALF, _SINGLE_ROOT_HALF = 0x3FF0000000000000, 0x3FE6A09E667F3BCD, 0x3F3504F3
_ROUNDER = 1.5 * 2.0**52
"""Adding this rounds a double to a whole number, which can then be read from its low bits."""
_LOG_2_HEAD = 355 / 512
"""So few bits that its whole multiples are exact."""
_TAN_67 = 1 + math.sqrt(2)

# Coefficients, highest power first.
_ATANH = tuple(2 / k for k in range(13, 0, -2))
_SINGLE_ATANH = _ATANH[2:-1]
_ATAN = tuple((-1) ** k / (2 * k + 1) for k in range(8, 0, -1))
_EXP = tuple(1 / math.factorial(k) for k in range(9, -1, -1))
_SINGLE_EXP = _EXP[2:-2]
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
    """Odd and even powers are summed apart, so that the processor can work on both at once."""
    square = x * x
    behind = multiply_add(square, coefficients[0], coefficients[2])
    leading = multiply_add(square, coefficients[1], coefficients[3])
    for i in range(4, len(coefficients)):
        behind, leading = leading, multiply_add(behind, square, coefficients[i])
    return multiply_add(behind, x, leading)


@inlined
def split_exponent(x: Lanes) -> tuple[Lanes, Lanes]:
    """For x > 0: m between the roots of 1/2 and 2, and a whole e, such that x = m * 2^e."""
    exponent = (reinterpret(x) - _ROOT_HALF) >> 52
    return reinterpret(reinterpret(x) - (exponent << 52)), exponent


@inlined
def power_of_two(exponent: Lanes) -> Lanes:
    """2 to a whole exponent (64-bit integers), as doubles."""
    return reinterpret((exponent << 52) + _ONE)


@inlined
def double_log(x: Lanes) -> Lanes:
    """The natural logarithm of doubles; NaN unless x is positive."""
    m, exponent = split_exponent(x)
    z = (m - 1) / (m + 1)
    return where(x > 0, multiply_add(doubles(ints(exponent)), math.log(2), z * _polynomial(z * z, _ATANH)), math.nan)


@inlined
def _split_log(x: Lanes) -> tuple[Lanes, Lanes]:
    """A small r and a whole n, such that x = e^r * 2^n. Also for tiny numbers, which have no exponent of their own."""
    tiny = x < 2.0**-100
    pattern = reinterpret(where(tiny, x * 2.0**32, x))
    exponent = (pattern - _SINGLE_ROOT_HALF) >> 23
    f, twos = reinterpret(pattern - (exponent << 23)) - 1, singles(exponent - where(tiny, ints(32), 0))
    z = f / (f + 2)
    return multiply_add(z, multiply_add(z * z, _polynomial(z * z, _SINGLE_ATANH), -f), f), twos


@inlined
def log(x: Lanes) -> Lanes:
    """The natural logarithm; NaN unless x is positive."""
    rest, twos = _split_log(x)
    return where(x > 0, multiply_add(twos, math.log(2), rest), math.nan)


@inlined
def log_of_power(x: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    """For x > 0 and a small y: a small r and a whole n, such that x^y = e^r * 2^n."""
    rest, twos = _split_log(x)
    head = reinterpret(reinterpret(y) & -4096)  # so few bits that its product is exact
    whole = floor(multiply_add(head, twos, 0.5))
    fraction = multiply_add(y - head, twos, multiply_add(head, twos, -whole))
    return multiply_add(y, rest, fraction * math.log(2)), ints(whole)


@inlined
def double_exp(x: Lanes) -> Lanes:
    """e^x for doubles. x is clipped at 200 either way, which is beyond the range of singles."""
    x = lesser(200, greater(-200, x))
    rounded = multiply_add(x, 1 / math.log(2), _ROUNDER)
    return _polynomial(multiply_add(rounded - _ROUNDER, -math.log(2), x), _EXP) * power_of_two(reinterpret(rounded))


@inlined
def _reduced(x: Lanes) -> tuple[Lanes, Lanes]:
    """A small r and a whole n, such that e^x = (1 + r) * 2^n."""
    twos = floor(multiply_add(x, 1 / math.log(2), 0.5))
    rest = multiply_add(twos, _LOG_2_HEAD - math.log(2), multiply_add(twos, -_LOG_2_HEAD, x))
    return multiply_add(rest * rest, _polynomial(rest, _SINGLE_EXP), rest), ints(where(valid(twos), twos, 0))


@inlined
def exp_times(x: Lanes, twos: Lanes) -> Lanes:
    """e^x * 2^twos, for whole `twos`. The power is applied as two factors, since one alone could overflow."""
    small, more = _reduced(x)
    twos = lesser(200, greater(-200, twos + more))
    return (1 + small) * reinterpret(((twos >> 1) + 127) << 23) * reinterpret((twos - (twos >> 1) + 127) << 23)


@inlined
def exp(x: Lanes) -> Lanes:
    """e^x."""
    return exp_times(lesser(110, greater(-110, x)), ints(0))


@inlined
def tanh(x: Lanes) -> Lanes:
    """The hyperbolic tangent."""
    small, twos = _reduced(2 * lesser(10, abs(x)))
    scale = reinterpret((twos + 127) << 23)
    growth = multiply_add(small, scale, scale - 1)
    return copysign(growth / (growth + 2), x)


@inlined
def angle(y: Lanes, x: Lanes) -> Lanes:
    """The angle of the point (x, y), for x >= 0, as a short series from the nearest multiple of 45 degrees."""
    size = abs(y)
    low, steep = size * _TAN_67 <= x, size > x * _TAN_67
    z = where(low, size, where(steep, -x, size - x)) / where(low, x, where(steep, size, size + x))
    start = where(low, 0, where(steep, singles(math.pi / 2), math.pi / 4))
    return copysign(start + multiply_add(z * z * z, _polynomial(z * z, _ATAN), z), y)


@inlined
def gaussian_quantile(tail: Lanes) -> Lanes:
    """The point that has probability abs(tail) beyond it, on the side of tail's sign."""
    p = abs(tail)
    w = -log(4 * p * (1 - p))
    factor = _polynomial(w - 2.5, _ERFINV_MIDDLE)
    if bits(w >= 5):
        factor = where(w < 5, factor, _polynomial(sqrt(w) - 3, _ERFINV_TAILS))
    return copysign(math.sqrt(2) * factor * (1 - 2 * p), tail)


@inlined
def cauchy_quantile(tail: Lanes) -> Lanes:
    """As `gaussian_quantile`, for the Cauchy distribution and for doubles."""
    a, b = math.pi * (0.5 - abs(tail)), math.pi * tail
    return a * _polynomial(a * a, _SINE) / (b * _polynomial(b * b, _SINE))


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
