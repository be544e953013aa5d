"""Sorting and ranking inside a kernel, where NumPy's sort cannot be called without taking the GIL."""

import math

from sim_adapters.local.engine.kernels.jit import inlined, subroutine
from sim_adapters.local.engine.kernels.lanes import (
    WIDTH,
    Lanes,
    bits,
    count_true,
    doubles,
    first_lanes,
    greater,
    greatest,
    ints,
    lane_numbers,
    least,
    lesser,
    reinterpret,
    singles,
    swapped,
    where,
)
from sim_adapters.local.engine.kernels.pointers import Pointer, ahead, as_ints, gather, get, put, store

_LAST_KEY = 2**31 - 1
_FEW = 32
"""Up to this many values are ranked by comparing all pairs."""
_REACH = 3
"""How far a value may be from its place after a sort by rough keys, without a second sort."""

RANKING_ROWS = 4


@inlined
def ordered(x: Lanes) -> Lanes:
    """Integers in the same order as the singles x."""
    size = reinterpret(abs(x))
    return where(x < 0, -size, size)


@inlined
def from_ordered(key: Lanes) -> Lanes:
    return where(key < 0, -reinterpret(-key), reinterpret(key))


@inlined
def _exchange(a: Lanes, distance: int, upper: int) -> Lanes:
    other = swapped(a, distance)
    return where((lane_numbers() & upper) == 0, lesser(a, other), greater(a, other))


@inlined
def _merge_lanes(a: Lanes) -> Lanes:
    return _exchange(_exchange(_exchange(_exchange(a, 8, 8), 4, 4), 2, 2), 1, 1)


@inlined
def _sort_lanes(a: Lanes) -> Lanes:
    a = _exchange(_exchange(_exchange(a, 1, 1), 3, 2), 1, 1)
    a = _exchange(_exchange(_exchange(a, 7, 4), 2, 2), 1, 1)
    return _exchange(_exchange(_exchange(_exchange(a, 15, 8), 4, 4), 2, 2), 1, 1)


@subroutine
def sort(keys: Pointer, n: int) -> None:
    """A bitonic network, which has no branch that depends on the keys. It overwrites up to WIDTH keys past the end."""
    put(keys, n, ints(_LAST_KEY))
    for i in range(0, n, WIDTH):
        put(keys, i, _sort_lanes(get(keys, i)))
    run = WIDTH
    while run < n:
        for middle in range(run, n, 2 * run):
            for i in range(0, min(run, n - middle), WIDTH):
                a, b = get(keys, middle - WIDTH - i), swapped(get(keys, middle + i), WIDTH - 1)
                put(keys, middle - WIDTH - i, lesser(a, b))
                put(keys, middle + i, swapped(greater(a, b), WIDTH - 1))
        distance = run >> 1
        while distance >= WIDTH:
            for middle in range(distance, n, 2 * distance):
                for i in range(middle, min(middle + distance, n), WIDTH):
                    a, b = get(keys, i - distance), get(keys, i)
                    put(keys, i - distance, lesser(a, b))
                    put(keys, i, greater(a, b))
            distance >>= 1
        for i in range(0, n, WIDTH):
            put(keys, i, _merge_lanes(get(keys, i)))
        run *= 2


@inlined
def part(values: Pointer, i: int, n: int) -> Lanes:
    """Lanes of scratch, NaN from n on."""
    return where(first_lanes(n - i), get(values, i), math.nan)


@inlined
def extent(values: Pointer, n: int) -> tuple[float, float]:
    low, high = singles(math.inf), singles(-math.inf)
    for i in range(0, n, WIDTH):
        a = part(values, i, n)
        low, high = lesser(a, low), greater(a, high)
    return least(low), greatest(high)


@inlined
def _compare_all(values: Pointer, positions: Pointer, n: int, base: int) -> None:
    for i in range(0, n, WIDTH):
        a, count = get(values, i), ints(-1)
        for other in range(n):
            count += where(values[other] < a, ints(1), 0) + where(values[other] <= a, ints(1), 0)
        store(positions, i, n, singles(count) * 0.5 + base)


@inlined
def _make_keys(values: Pointer, keys: Pointer, n: int, low: float, high: float, index_bits: int) -> None:
    """A key is a rough value above an index. The roughness follows the floats' own, less the unused sizes near 0."""
    smallest = singles(math.inf)
    for i in range(0, n, WIDTH):
        size = abs(part(values, i, n))
        smallest = where(size > 0, lesser(size, smallest), smallest)
    gap = reinterpret(singles(least(smallest))) - 1
    start, end = ordered(singles(low)), ordered(singles(high))
    start, end = start - lesser(greater(start, -gap), gap), end - lesser(greater(end, -gap), gap)
    width, shift = greatest(doubles(end) - doubles(start)), 0
    while width >= (1 << (31 - index_bits + shift)) - (2 << shift):
        shift += 1
    for i in range(0, n, WIDTH):
        key = ordered(get(values, i))
        key -= lesser(greater(key, -gap), gap)
        put(keys, i, (((key >> shift) - (start >> shift)) << index_bits) | (lane_numbers() + i))


@subroutine
def rank(values: Pointer, columns: Pointer, positions: Pointer, count: int, work: Pointer, stride: int) -> None:
    """Give each value its position in order, ties sharing their mean. Values and columns are permuted alike.

    Sorting 32-bit keys is twice as fast as sorting whole values with their indices. Values whose keys differ only in
    the index form a run. Short runs are put right by comparing neighbours, and long ones are ranked in their turn.
    `work` has RANKING_ROWS rows, `stride` apart and padded at both ends.
    """
    keys, pending = as_ints(work), as_ints(ahead(work, stride))
    nearly, moved = ahead(work, 2 * stride), as_ints(ahead(work, 3 * stride))
    pending[0], pending[1], top = 0, count, 2
    while top:
        top -= 2
        base, n = pending[top], pending[top + 1]
        own, places, results = ahead(values, base), ahead(columns, base), ahead(positions, base)
        if n <= _FEW:
            _compare_all(own, results, n, base)
            continue
        low, high = extent(own, n)
        if low == high:
            for i in range(0, n, WIDTH):
                store(results, i, n, singles(base + (n - 1) / 2))
            continue
        index_bits = 1
        while 1 << index_bits < n:
            index_bits += 1
        _make_keys(own, keys, n, low, high, index_bits)
        sort(keys, n)
        for i in range(0, n, WIDTH):
            index, inside = get(keys, i) & ((1 << index_bits) - 1), first_lanes(n - i)
            put(nearly, i, gather(own, index, inside))
            put(moved, i, gather(places, index, inside))
        put(nearly, -WIDTH, singles(math.nan))
        put(nearly, n, singles(math.nan))
        run_end = 0
        for i in range(0, n, WIDTH):
            a, twice = get(nearly, i), (lane_numbers() + (base + i)) << 1
            for distance in range(1, _REACH + 1):
                before, after = get(nearly, i - distance), get(nearly, i + distance)
                twice = where(before > a, twice - 1, twice)
                twice = where(before >= a, twice - 1, twice)
                twice = where(after < a, twice + 1, twice)
                twice = where(after <= a, twice + 1, twice)
            store(results, i, n, singles(twice) * 0.5)
            store(own, i, n, a)
            store(places, i, n, get(moved, i))
            long = ((get(keys, i) ^ get(keys, i + _REACH + 1)) >> index_bits == 0) & first_lanes(n - i - _REACH - 1)
            starts = bits(long & ~first_lanes(run_end - i))
            while starts:
                start = i + count_true((ints(starts ^ (starts - 1)) >> lane_numbers()) & 1 == 1) - 1
                run_end, more = start, WIDTH
                while more == WIDTH:
                    more = count_true(
                        ((get(keys, run_end) ^ keys[start]) >> index_bits == 0) & first_lanes(n - run_end)
                    )
                    run_end += more
                pending[top], pending[top + 1] = base + start, run_end - start
                top += 2
                starts = bits(long & ~first_lanes(run_end - i))
