"""Window statistics that cost the same at any length, and never subtract what leaves the window.

Days are cut into blocks as long as the window, so each window is the end of one block and the start of the next (van
Herk; Gil and Werman). Both parts are built by adding alone: a huge value leaves no trace once it has left the window.

A statistic is an `empty` state; `push(state, x, y, day, params)`, which adds a day; and `finish(older, newer, x, y,
day, params)`, which gives today's result from the two parts. Days count from the newer block's start, and those of the
older block are pushed newest first. A statistic may also have a `quick` form that does not count gaps, for stretches in
which no stock has both values and gaps. It must give the same bits.
"""

import math
from collections.abc import Callable
from enum import IntEnum, auto
from typing import Any, NamedTuple, TypeAlias

from sim_adapters.local.engine.kernels.launch import Launch, Operands, down_columns
from sim_adapters.local.engine.simd.jit import inlined, kernel, pasted
from sim_adapters.local.engine.simd.lanes import (
    WIDTH,
    Lanes,
    bits,
    copysign,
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
from sim_adapters.local.engine.simd.maths import power_of_two, split_exponent
from sim_adapters.local.engine.simd.pointers import Pointer, get, get_state, offset, prefetch, put, put_state, row

State: TypeAlias = Any

AHEAD = 4 * WIDTH
"""How far along its row a cell is fetched before it is needed."""
_LARGEST_STATE = 24
"""In lanes of singles. A state and its quick form must fit in half of it each."""


class Parameters(NamedTuple):
    """A node's numbers. The first, second and last are copied, so that they need not be read again after each store."""

    window: float
    statistic: int
    factor: float
    numbers: Pointer


@inlined
def _block(
    empty: State,
    push: Any,
    finish: Any,
    xs: Pointer,
    ys: Pointer,
    results: Pointer,
    stocks: int,
    oldest: int,
    size: int,
    ends: Pointer,
    params: Parameters,
) -> None:
    """WIDTH stocks' results for the `size` days of a block, whose windows reach back to the day `oldest`."""
    state = empty
    for day in range(-1, oldest - 1, -1):
        prefetch(xs, day * stocks + AHEAD)
        state = push(state, get(xs, day * stocks), get(ys, day * stocks), day, params)
        put_state(ends, day - oldest, state)
    state = empty
    for day in range(size):
        cell = day * stocks
        prefetch(xs, cell + AHEAD)
        prefetch(ys, cell + AHEAD)
        prefetch(results, cell + AHEAD)
        a, b = get(xs, cell), get(ys, cell)
        state = push(state, a, b, day, params)
        put(results, cell, finite(singles(finish(get_state(ends, day, empty), state, a, b, day, params))))


@inlined
def _is_gapless(xs: Pointer, stocks: int, oldest: int, size: int) -> bool:
    """Whether each stock has a value on all of these days or on none."""
    count = ints(0)
    if bits(valid(get(xs, 0)) ^ valid(get(xs, oldest * stocks))):  # where gaps abound, this mostly spares the count
        return False
    for day in range(oldest, size):
        count += one_if(valid(get(xs, day * stocks)))
    return not bits((count > 0) & (count < size - oldest))


@pasted
def slide(
    empty: State,
    push: Any,
    finish: Any,
    operands: Operands,
    quick: State = None,
    push_quick: Any = None,
    finish_quick: Any = None,
) -> None:
    """Compute a statistic over every window of the stocks from `first` to `last`, one block of days at a time."""
    x, y, _, _, out, scratch, numbers, first, last = operands
    days, stocks = out.shape
    window, params = min(int(numbers[0]), days), Parameters(numbers[0], int(numbers[1]), numbers[-1], row(numbers, 0))
    ends, quick_ends = row(scratch, 0), row(scratch, window * _LARGEST_STATE // 2)
    for day in range(window):
        put_state(ends, day, empty)
    if quick is not None:
        put_state(quick_ends, window - 1, quick)
    start = 0
    while start < days:
        oldest, size = 1 - window if start else 0, min(window, days - start)
        for own in range(first, last, WIDTH):
            j = min(own, stocks - WIDTH)
            xs, ys, results = offset(row(x, start), j), offset(row(y, start), j), offset(row(out, start), j)
            if quick is not None and start and _is_gapless(xs, stocks, oldest, size):
                _block(quick, push_quick, finish_quick, xs, ys, results, stocks, oldest, size, quick_ends, params)
            else:
                _block(empty, push, finish, xs, ys, results, stocks, oldest, size, ends, params)
        start += window


def sliding(function: Callable[..., None]) -> Launch:
    """Decorates a rolling-window kernel: compiles it, and gives a launcher that shares the stocks among threads."""
    return down_columns(kernel(function), lambda days, stocks, window: window * _LARGEST_STATE)


class Total(IntEnum):
    """The statistics of `totals`. ABOVE_MEAN is today's value less the window's mean."""

    SUM = auto()
    MEAN = auto()
    ABOVE_MEAN = auto()
    COUNT = auto()


@inlined
def _push_total(state: State, x: Lanes, y: Lanes, day: int, params: Parameters) -> State:
    count, total = state
    return count + one_if(valid(x)), total + doubles(where(valid(x), x, 0))


@inlined
def _total_of(total: Lanes, count: Lanes, x: Lanes, statistic: int) -> Lanes:
    if statistic == Total.SUM:
        return where(count > 0, singles(total), math.nan)
    if statistic == Total.COUNT:
        return where(valid(singles(total)), singles(count), 0)  # a quick total of no values is NaN
    if statistic == Total.ABOVE_MEAN:
        return singles(doubles(x) * doubles(count) - total) / singles(count)
    return singles(total * (1 / doubles(count)))


@inlined
def _finish_total(older: State, newer: State, x: Lanes, y: Lanes, day: int, params: Parameters) -> Lanes:
    return _total_of(older[1] + newer[1], older[0] + newer[0], x, params.statistic)


@inlined
def _push_quick_total(state: State, x: Lanes, y: Lanes, day: int, params: Parameters) -> State:
    return state + doubles(x)


@inlined
def _finish_quick_total(older: State, newer: State, x: Lanes, y: Lanes, day: int, params: Parameters) -> Lanes:
    return _total_of(older + newer, ints(params.window), x, params.statistic)


@sliding
def totals(operands: Operands) -> None:
    """Compute a `Total` of x. Numbers: the window and the statistic."""
    empty, quick = (ints(0), doubles(0)), doubles(0)
    slide(empty, _push_total, _finish_total, operands, quick, _push_quick_total, _finish_quick_total)


class Extreme(IntEnum):
    """The statistics of `extreme`: the extreme value, or how many days ago it was."""

    VALUE = auto()
    AGE = auto()


@inlined
def _push_extreme(state: State, x: Lanes, y: Lanes, day: int, params: Parameters) -> State:
    best, when = state
    x *= params.factor
    better = x > best if day < 0 else x >= best  # the newest of equals wins
    return greater(x, best), where(better, day, when)


@inlined
def _finish_extreme(older: State, newer: State, x: Lanes, y: Lanes, day: int, params: Parameters) -> Lanes:
    if params.statistic == Extreme.VALUE:
        return greater(older[0], newer[0]) * params.factor
    return day - where(older[0] > newer[0], older[1], newer[1])


@sliding
def extreme(operands: Operands) -> None:
    """Compute an `Extreme` of x. Numbers: the window, the statistic, and 1 for the high or -1 for the low."""
    empty = singles(-math.inf), singles(math.nan)
    slide(empty, _push_extreme, _finish_extreme, operands)


@inlined
def _push_first_extreme(state: State, x: Lanes, y: Lanes, day: int, params: Parameters) -> State:
    best, when, seen = state
    key = where(valid(x), x * params.factor, y * 0 + math.inf)
    better = key >= best if day < 0 else key > best  # the oldest of equals wins
    return greater(key, best), where(better, day, when), greater(x * 0, seen)


@inlined
def _finish_first_extreme(older: State, newer: State, x: Lanes, y: Lanes, day: int, params: Parameters) -> Lanes:
    age = day - where(older[0] >= newer[0], older[1], newer[1])
    return lesser(params.window, y + 1) - age + greater(older[2], newer[2])


@sliding
def first_extreme(operands: Operands) -> None:
    """Give the place of the window's first extreme or gap, from 1 for its oldest day.

    y counts the days since x's first value, before which no window reaches. Numbers: the window, 0, and 1 for the high
    or -1 for the low.
    """
    empty = singles(-math.inf), singles(math.nan), singles(-math.inf)
    slide(empty, _push_first_extreme, _finish_first_extreme, operands)


class Span(IntEnum):
    """The statistics of `span`. PLACE is today's value from the window's low (0) to its high (1)."""

    PLACE = auto()
    LOW_PLUS_HIGH = auto()


@inlined
def _push_span(state: State, x: Lanes, y: Lanes, day: int, params: Parameters) -> State:
    return lesser(x, state[0]), greater(x, state[1])


@inlined
def _finish_span(older: State, newer: State, x: Lanes, y: Lanes, day: int, params: Parameters) -> Lanes:
    low, high = lesser(older[0], newer[0]), greater(older[1], newer[1])
    return (x - low) / finite(high - low) if params.statistic == Span.PLACE else low + high


@sliding
def span(operands: Operands) -> None:
    """Compute a `Span` of x. Numbers: the window and the statistic."""
    slide((singles(math.inf), singles(-math.inf)), _push_span, _finish_span, operands)


@inlined
def _push_linear(state: State, x: Lanes, y: Lanes, day: int, params: Parameters) -> State:
    count, days, total, moment = state
    value = doubles(where(valid(x), x, 0))
    days += where(valid(x), ints(day), 0)
    return count + one_if(valid(x)), days, total + value, multiply_add(value, day, moment)


@inlined
def _finish_linear(older: State, newer: State, x: Lanes, y: Lanes, day: int, params: Parameters) -> Lanes:
    window, dense = params.window, params.statistic
    count, weight_of_day_0 = older[0] + newer[0], window - day
    total = multiply_add(older[2] + newer[2], weight_of_day_0, older[3] + newer[3])
    if dense:
        return singles(total * (1 / doubles(count * weight_of_day_0 + older[1] + newer[1])))
    return where(count > 0, singles(total * params.factor), math.nan)


@inlined
def _push_quick_linear(state: State, x: Lanes, y: Lanes, day: int, params: Parameters) -> State:
    return state[0] + doubles(x), multiply_add(doubles(x), day, state[1])


@inlined
def _finish_quick_linear(older: State, newer: State, x: Lanes, y: Lanes, day: int, params: Parameters) -> Lanes:
    total = multiply_add(older[0] + newer[0], params.window - day, older[1] + newer[1])
    return total * params.factor


@sliding
def linear_decay(operands: Operands) -> None:
    """Average x with linearly falling weights. Numbers: the window, whether to skip gaps, and 1 over all weights."""
    empty, quick = (ints(0), ints(0), doubles(0), doubles(0)), (doubles(0), doubles(0))
    slide(empty, _push_linear, _finish_linear, operands, quick, _push_quick_linear, _finish_quick_linear)


@inlined
def _push_exponential(state: State, x: Lanes, y: Lanes, day: int, params: Parameters) -> State:
    fade, weight = (1.0, params.numbers[1 - day]) if day < 0 else (params.numbers[2], 1.0)
    weights = where(valid(x), doubles(weight), 0)
    return multiply_add(state[0], fade, weights), multiply_add(state[1], fade, doubles(where(valid(x), x, 0)) * weight)


@inlined
def _finish_exponential(older: State, newer: State, x: Lanes, y: Lanes, day: int, params: Parameters) -> Lanes:
    fade = params.numbers[1 + day]
    return multiply_add(older[1], fade, newer[1]) / multiply_add(older[0], fade, newer[0])


@sliding
def exponential_decay(operands: Operands) -> None:
    """Average x with exponential weights. Numbers: the window, then the weight of each age from 0 to the window."""
    slide((doubles(0), doubles(0)), _push_exponential, _finish_exponential, operands)


@inlined
def _push_product(state: State, x: Lanes, y: Lanes, day: int, params: Parameters) -> State:
    """The exponent is kept apart, as a part of a product may overflow although the whole does not."""
    seen, mantissa, exponent = state
    product = mantissa * doubles(where(abs(x) > 0, x, 1))
    size, shift = split_exponent(abs(product))
    return where(valid(x), 1, seen), copysign(size, product), exponent + where(x == 0, -(1 << 32), shift)


@inlined
def _finish_product(older: State, newer: State, x: Lanes, y: Lanes, day: int, params: Parameters) -> Lanes:
    product = older[1] * newer[1] * power_of_two(lesser(greater(older[2] + newer[2], -500), 500))
    return where(older[0] + newer[0] > 0, product, math.nan)


@sliding
def product(operands: Operands) -> None:
    """Multiply the window's values. Numbers: the window and 0."""
    slide((singles(0), doubles(1), longs(0)), _push_product, _finish_product, operands)


@inlined
def _push_projection(state: State, x: Lanes, y: Lanes, day: int, params: Parameters) -> State:
    both = valid(x) & valid(y)
    a, b = doubles(where(both, x, 0)), doubles(where(both, y, 0))
    return multiply_add(a, b, state[0]), multiply_add(b, b, state[1])


@inlined
def _finish_projection(older: State, newer: State, x: Lanes, y: Lanes, day: int, params: Parameters) -> Lanes:
    return doubles(y + x * 0) * (older[0] + newer[0]) / (older[1] + newer[1])


@sliding
def projection(operands: Operands) -> None:
    """Project today's x on y, by least squares over the window with no intercept. Numbers: the window and 0."""
    slide((doubles(0), doubles(0)), _push_projection, _finish_projection, operands)
