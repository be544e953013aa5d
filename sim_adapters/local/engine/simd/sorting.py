"""Ordering and ranking several lists at once, one in each lane. A list is `values[:end]`, and NaN is a gap in it.

Sorting needs scratch, `work`, of WORK_ROWS rows that are `stride` apart and each as long as the values. Its first
number starts as 0, and the rest of its first row is free for other uses.
"""

import math

from sim_adapters.local.engine.simd.jit import inlined, pasted, subroutine
from sim_adapters.local.engine.simd.lanes import (
    WIDTH,
    WIDTH_BITS,
    Lanes,
    bits,
    doubles,
    greater,
    greatest,
    ints,
    lane_numbers,
    lesser,
    longs,
    reinterpret,
    singles,
    valid,
    where,
)
from sim_adapters.local.engine.simd.networks import sort
from sim_adapters.local.engine.simd.pointers import Pointer, as_doubles, as_ints, gather, get, offset, put

WORK_ROWS = 7
_LAST_KEY = 2**31 - 1
_PLACE_BITS = 29
_PATIENCE = 16
"""After rough keys have failed, this many sorts go without them."""


@inlined
def sort_key(x: Lanes) -> Lanes:
    """Integers in the same order as the singles x, with NaN last."""
    size = reinterpret(abs(x))
    return where(x < 0, -size, size)


@inlined
def from_sort_key(key: Lanes) -> Lanes:
    """The singles that `sort_key` made these keys from."""
    return where(key < 0, -reinterpret(-key), reinterpret(key))


@inlined
def twice_position(key: Lanes, keys: Pointer, size: int) -> Lanes:
    """Twice the number of `sort_key` keys below this one, plus the number equal to it. Gaps are above all.

    Each key is clipped to within 1 of this one and summed, which takes fewer instructions than two comparisons.
    """
    total = ints(0)
    for i in range(size):
        total += lesser(greater(get(keys, i * WIDTH), key - 1), key + 1)
    return (key + 1) * size - total


@inlined
def _squeezed(x: Lanes, unused: Lanes) -> Lanes:
    """As `sort_key`, with the `unused` sizes next to 0 left out."""
    size = greater(reinterpret(abs(x)) - unused, 0)
    return where(x < 0, -size, size)


@inlined
def _rough_keys(values: Pointer, end: int, keys: Pointer, index_bits: int) -> int:
    """A key is as many bits of the value as fit above its index. Indices that are gaps in every lane get none."""
    low, high, smallest = singles(math.inf), singles(-math.inf), singles(math.inf)
    for i in range(0, end, WIDTH):
        a = get(values, i)
        low, high, smallest = lesser(a, low), greater(a, high), lesser(where(a == 0, math.inf, abs(a)), smallest)
    unused = greater(reinterpret(smallest) - (1 << 23), 0)
    start = _squeezed(low, unused)
    width = singles(doubles(_squeezed(high, unused)) - doubles(start)) * 1.01
    shift = greater((reinterpret(abs(width)) >> 23) - (126 + 31 - index_bits), 0)
    used = 0
    for i in range(0, end, WIDTH):
        a = get(values, i)
        rough = where(valid(a), ((_squeezed(a, unused) >> shift) - (start >> shift)), _LAST_KEY >> index_bits)
        put(keys, used, (rough << index_bits) | (i >> WIDTH_BITS))
        used += WIDTH if bits(valid(a)) else 0
    return used


@inlined
def _settle(values: Pointer, places: Pointer, end: int, index_bits: int, result: Pointer) -> bool:
    """Turn sorted keys into places, and finish by insertion what they began. Gives up if that takes long."""
    for i in range(0, end, WIDTH):
        put(places, i, ((get(places, i) & ((1 << index_bits) - 1)) << WIDTH_BITS) + lane_numbers())
    for i in range(end):
        result[i] = values[places[i]]
    moves, highest = end, singles(-math.inf)
    for i in range(0, end, WIDTH):
        a = lesser(get(result, i), math.inf)
        before, highest, hole = highest, greater(a, highest), i
        while bits(a < before):
            here, other = get(places, hole), get(places, hole - WIDTH)
            change = where(a < before, here ^ other, 0)
            put(places, hole, here ^ change)
            put(places, hole - WIDTH, other ^ change)
            put(result, hole, greater(a, before))
            a, hole, moves = lesser(a, before), hole - WIDTH, moves - WIDTH
            before = get(result, hole - WIDTH) if hole else singles(-math.inf)
            if moves < 0:
                return False
        put(result, hole, a)
    return True


@pasted
def _sort_exactly(values: Pointer, end: int, keys: Pointer, result: Pointer, places: Pointer) -> int:
    """A key holds all of a value above its place, and is compared as a double."""
    used = 0
    for i in range(0, end, WIDTH):
        a = get(values, i)
        key = (longs(sort_key(lesser(a, math.inf))) << _PLACE_BITS) + longs(lane_numbers() + i)
        put(keys, used, reinterpret(key + (1 << 62)))
        used += WIDTH if bits(valid(a)) else 0
    sort(keys, used, doubles(math.inf))
    for i in range(0, used, WIDTH):
        key = reinterpret(get(keys, i))
        put(result, i, from_sort_key(ints(key >> _PLACE_BITS)))
        put(places, i, ints(key) & ((1 << _PLACE_BITS) - 1))
    return used


@subroutine
def arrange(values: Pointer, end: int, work: Pointer, stride: int) -> tuple[Pointer, Pointer, int]:
    """The values in order with gaps last as infinity, the place that each came from, and where both lists end.

    Keys of 32 bits sort twice as fast as whole values with their places, and nearly always leave little to put right.
    Both ways give the same order, apart from that among equal values.
    """
    result, places, keys = offset(work, stride), as_ints(offset(work, 2 * stride)), offset(work, 3 * stride)
    work[0] = max(work[0] - 1, 0)
    if work[0] == 0:
        index_bits = 1
        while WIDTH << index_bits < end:
            index_bits += 1
        used = _rough_keys(values, end, places, index_bits)
        sort(places, used, ints(_LAST_KEY))
        if _settle(values, places, used, index_bits, result):
            return result, places, used
        work[0] = _PATIENCE
    return result, places, _sort_exactly(values, end, as_doubles(keys), result, places)


@inlined
def quantile_of(in_order: Pointer, count: Lanes, share: float) -> Lanes:
    """The value with that share of the first `count` below it, by linear interpolation."""
    position = doubles(greater(count - 1, 0)) * share
    whole = ints(position)
    highest, rest = greatest(whole), position - doubles(whole)
    if bits(whole != highest):
        cells = whole * WIDTH + lane_numbers()
        low, high = gather(in_order, cells), gather(in_order, cells + WIDTH)
    else:
        low, high = get(in_order, highest * WIDTH), get(in_order, (highest + 1) * WIDTH)
    low = doubles(where(count > 0, low, math.nan))
    return where(rest > 0, low + rest * (doubles(high) - low), low)
