"""Operators that carry a little state from each day to the next."""

import math
from enum import IntEnum, auto

from sim_adapters.local.engine.kernels.launch import Operands, down_columns
from sim_adapters.local.engine.simd.jit import inlined, kernel
from sim_adapters.local.engine.simd.lanes import WIDTH, WIDTH_BITS, Lanes, copysign, finite, singles, valid, where
from sim_adapters.local.engine.simd.pointers import Pointer, get, prefetch, put, row

_STATE = 4
_AHEAD = 32 * WIDTH


class Recurrence(IntEnum):
    """How today's result follows from the state.

    DAY counts days, NEWEST backfills, HOLD is trade_when with no exit, and FOLLOW is ts_delta_limit.
    """

    DAY = auto()
    NEWEST = auto()
    TRADE_WHEN = auto()
    HOLD = auto()
    HUMP = auto()
    FOLLOW = auto()
    SINCE_CHANGE = auto()
    LAST_DIFFERENT = auto()


@inlined
def _advance(rule: int, state: Pointer, x: Lanes, y: Lanes, z: Lanes, today: Lanes, window: float) -> Lanes:
    """Today's result. The state is a value and its day, twice over, and starts as NaN.

    `finite` keeps LLVM from making a masked store of a choice between new and old, which is slow on some processors.
    """
    if rule == Recurrence.DAY:
        return today
    held = get(state, 0)
    if rule in (Recurrence.TRADE_WHEN.value, Recurrence.HOLD.value):
        held = where(x > 0, y, held)
        held = finite(where(z > 0, math.nan, held) if rule == Recurrence.TRADE_WHEN else held)
        put(state, 0, held)
        return held
    if rule in (Recurrence.HUMP.value, Recurrence.FOLLOW.value):
        limit, change = abs(y), x - held
        moved = where(abs(change) <= limit, held if rule == Recurrence.HUMP else x, held + copysign(limit, change))
        held = where(valid(x) & valid(y), where(valid(held), moved, x), math.nan)
        put(state, 0, held)
        return held
    day, changed, newest = get(state, WIDTH), valid(x) & (x != held), where(valid(x), x, held)
    newest_day = where(changed if rule == Recurrence.SINCE_CHANGE else valid(x), today, day)
    put(state, 0, newest)
    put(state, WIDTH, newest_day)
    if rule == Recurrence.NEWEST:
        return where(today - newest_day < window, newest, math.nan)
    if rule == Recurrence.SINCE_CHANGE:
        return where(valid(x), today - newest_day, math.nan)
    other, other_day = where(changed, held, get(state, 2 * WIDTH)), where(changed, day, get(state, 3 * WIDTH))
    put(state, 2 * WIDTH, finite(other))
    put(state, 3 * WIDTH, finite(other_day))
    return where(valid(x) & (today - other_day < window), other, math.nan)


@kernel
def _carry(operands: Operands) -> None:
    x, y, z, _, out, scratch, numbers, first, last = operands
    days, stocks = out.shape
    window, rule = numbers[0], int(numbers[1])
    for i in range(len(scratch)):
        put(row(scratch, i), 0, singles(math.nan))
    for t in range(days):
        for own in range(first, last, WIDTH):
            j = min(own, stocks - WIDTH)
            prefetch(row(x, t), j + _AHEAD)
            prefetch(row(y, t), j + _AHEAD)
            prefetch(row(out, t), j + _AHEAD)
            a, b, c = get(row(x, t), j), get(row(y, t), j), get(row(z, t), j)
            result = _advance(rule, row(scratch, (own >> WIDTH_BITS) * _STATE), a, b, c, singles(t), window)
            put(row(out, t), j, finite(result))


carry = down_columns(_carry, lambda days, stocks, window: (stocks // WIDTH + 1) * _STATE)
