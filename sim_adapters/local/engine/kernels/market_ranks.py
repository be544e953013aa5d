"""Ranks across the whole market, which most alphas take, by a quicker way than the one that groups need.

Each value becomes a 32-bit key: a rough image of the value, in the same order, above the stock's number. WIDTH days'
keys are sorted at once. A stock's place in its day's list is then its position, except among the few neighbours whose
images are equal, and only their values are compared. The results are those of `cross_section.ranks`, bit for bit.
"""

import math

from sim_adapters.local.engine.kernels import cross_section
from sim_adapters.local.engine.kernels.groups import STATISTIC, load_square
from sim_adapters.local.engine.kernels.launch import KernelArgs, Members, Panel, Scratch, aligned
from sim_adapters.local.engine.simd.jit import inlined, kernel, subroutine
from sim_adapters.local.engine.simd.lanes import (
    WIDTH,
    WIDTH_BITS,
    Lanes,
    bits,
    copysign,
    count_true,
    finite,
    greater,
    ints,
    lesser,
    lowest_bit,
    one_if,
    singles,
    valid,
    where,
)
from sim_adapters.local.engine.simd.networks import sort, sort_8
from sim_adapters.local.engine.simd.pointers import (
    LINE,
    Pointer,
    as_ints,
    get,
    offset,
    prefetch,
    put,
    row,
    store,
    transpose,
)

_GAP = 2**31 - 1
"""The key of a missing value, which sorts last."""
_KEYS, _LISTS, _POSITIONS, _SPARE = range(4)
"""The rows of scratch."""
_DAYS_ASIDE = 2 * WIDTH
"""From a day with too many equal images, this many go the general way, and four times as many if it stays so."""


@inlined
def _centre_and_scale(x: Panel, members: Members, t: int, sample: Pointer) -> tuple[Lanes, Lanes]:
    """Guess where each day's values lie from eight of them. A bad guess costs time, and changes no result."""
    days, stocks = x.shape
    for lane in range(WIDTH):
        day, j, value = min(t + lane, days - 1), 0, x.dtype.type(0)
        for i in range(8):
            j = max(j, i * stocks >> 3)
            while j < stocks and (math.isnan(x[day, j]) or (len(members) and not members[day, j])):
                j += 1
            value, j = x[day, j] if j < stocks else value, j + 1
            sample[i * WIDTH + lane] = value
    sort_8(sample, 0, 4 * WIDTH, WIDTH)
    centre = get(sample, 3 * WIDTH)
    inner, outer = get(sample, 6 * WIDTH) - get(sample, WIDTH), get(sample, 7 * WIDTH) - get(sample, 0)
    scale = where(inner > 0, inner, where(outer > 0, outer, where(centre == 0, 1, abs(centre))))
    return centre, lesser(greater(scale * 0.5, 1e-30), 1e30)


@inlined
def _make_keys(
    x: Panel, members: Members, t: int, keys: Pointer, square: Pointer, index_bits: int
) -> tuple[int, Lanes]:
    """Write the keys of the stocks that have a value on any of WIDTH days. Give where they end, and each day's count.

    The image is d / (|d| + scale) for the distance d from the centre, which spreads most distributions evenly enough.
    """
    centre, scale = _centre_and_scale(x, members, t, square)
    end, count, reach = 0, ints(0), (_GAP >> index_bits) * 0.999
    for j in range(0, x.shape[1], WIDTH):
        load_square(x, members, t, j, square)
        for i in range(WIDTH):
            a = get(square, i * WIDTH)
            image = copysign(1 - scale / (abs(a - centre) + scale), a - centre) * reach
            put(keys, end, where(valid(a), ints(image) << index_bits | j + i, _GAP))
            count += one_if(valid(a))
            end += WIDTH if bits(valid(a)) else 0
    return end, count


@inlined
def _split_by_day(keys: Pointer, end: int, lists: Pointer, stride: int) -> None:
    for i in range(0, end, WIDTH * WIDTH):
        square = offset(keys, i)
        transpose(square, square)
        for lane in range(WIDTH):
            put(lists, lane * stride + (i >> WIDTH_BITS), get(square, lane * WIDTH))


@inlined
def _settle_ties(keys: Pointer, count: int, index_mask: int, xs: Pointer, positions: Pointer, run: Pointer) -> bool:
    """Correct the positions in each run of equal images. Gives up where the general way would be quicker."""
    start, budget = 0, count + 256
    while start < count - 1:
        tied = bits((get(keys, start) ^ get(keys, start + 1)) & ~index_mask == 0)
        if not tied:
            start += WIDTH
            continue
        start += lowest_bit(tied)
        own, size = offset(keys, start), 2
        if start >= count - 1:
            break
        while start + size < count and (own[size] ^ own[0]) & ~index_mask == 0:
            size += 1
        budget -= 8 + 2 * size
        if budget < 0:
            return False
        if size == 2:  # by far the commonest
            a, b = xs[own[0] & index_mask], xs[own[1] & index_mask]
            positions[own[0] & index_mask] = 2 * start + (b < a) + (b <= a)
            positions[own[1] & index_mask] = 2 * start + (a < b) + (a <= b)
        else:
            budget = _compare_run(own, size, 2 * start, index_mask, xs, positions, run, budget)
        start += size
    return budget >= 0


@subroutine
def _compare_run(
    keys: Pointer, size: int, base: int, index_mask: int, xs: Pointer, positions: Pointer, run: Pointer, budget: int
) -> int:
    """Place each of the run's stocks by counting the values below its own. Gives what is left of the budget."""
    for i in range(size):
        run[i] = xs[keys[i] & index_mask]
    put(run, size, singles(math.nan))
    twice = 0
    for i in range(size):
        if i == 0 or run[i] != run[i - 1]:
            twice, budget = base - 1, budget - (size >> WIDTH_BITS)
            if budget < 0:
                break
            for j in range(0, size, WIDTH):
                twice += count_true(get(run, j) < run[i]) + count_true(get(run, j) <= run[i])
        positions[keys[i] & index_mask] = twice
    return budget


@kernel
def _rank_days(x: Panel, members: Members, out: Panel, scratch: Scratch, statistic: int, index_bits: int) -> int:
    """Give the number of days that were ranked, which is all of them unless too many images were equal."""
    days, stocks = out.shape
    keys, lists = as_ints(row(scratch, _KEYS)), as_ints(row(scratch, _LISTS))
    positions, spare = as_ints(row(scratch, _POSITIONS)), row(scratch, _SPARE)
    counts, stride, index_mask = offset(positions, stocks + WIDTH), stocks + 2 * WIDTH & -WIDTH, (1 << index_bits) - 1
    for j in range(0, stocks, WIDTH):
        put(positions, j, ints(-1))
    for t in range(0, days, WIDTH):
        end, each_count = _make_keys(x, members, t, keys, spare, index_bits)
        put(counts, 0, each_count)
        sort(keys, end, ints(_GAP))
        _split_by_day(keys, end, lists, stride)
        for day in range(t, min(days, t + WIDTH)):
            in_order, count = offset(lists, (day - t) * stride), counts[day - t]
            for i in range(0, count - LINE, LINE):
                prefetch(row(x, day + WIDTH), i)
                prefetch(row(out, day), i)
                for k in range(LINE):
                    positions[in_order[i + k] & index_mask] = 2 * (i + k)
            for i in range(max(0, count - LINE), count):
                positions[in_order[i] & index_mask] = 2 * i
            if not _settle_ties(in_order, count, index_mask, row(x, day), positions, spare):
                return day
            for j in range(0, stocks, WIDTH):
                twice = where(get(positions, j) < 0, math.nan, singles(get(positions, j)))
                put(positions, j, ints(-1))
                store(row(out, day), j, stocks, finite(cross_section.from_position(statistic, twice, singles(count))))
    return len(out)


def ranks(args: KernelArgs) -> None:
    """Compute a `RankOp` other than the median across all the stocks. Numbers are as for `cross_section.ranks`."""
    (x,), members, out = args.inputs, args.members, args.out
    index_bits = max(WIDTH_BITS, (out.shape[1] - 1).bit_length())
    scratch = aligned(_SPARE + 1, (WIDTH << index_bits) + (2 * WIDTH + 2) * WIDTH)
    (day, last), aside = args.portion(len(out), WIDTH), _DAYS_ASIDE
    while day < last:
        rest = slice(day, last)
        done = _rank_days(x[rest], members[rest], out[rest], scratch, int(args.numbers[STATISTIC]), index_bits)
        day, aside = day + done, _DAYS_ASIDE if done else 4 * aside
        if day < last:
            hard = slice(day, day := min(last, day + aside))
            cross_section.ranks(KernelArgs([x[hard]], args.numbers, members[hard], out[hard], 0, 1))
