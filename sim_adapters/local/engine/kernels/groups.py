"""The loop that cross-sectional kernels share. A whole cross-section is a single group.

It takes WIDTH days at a time, with a day in each lane, and the stocks group by group in order of label. Sums run over a
group's stocks one by one, so they are the same to the last bit however many empty columns lie between.

A statistic is a function `compute(values, others, end, work, stride, numbers)`. `values[:end]` has lanes for each
stock, NaN on days when it is not in the group, and takes the results. `others` is the second input, and `work` is
scratch whose rows are `stride` apart.
"""

import math
from collections.abc import Callable
from typing import Any

from sim_adapters.local.engine.kernels.launch import (
    KernelArgs,
    Launch,
    Members,
    Operands,
    Panel,
    aligned,
)
from sim_adapters.local.engine.simd.jit import inlined, kernel, pasted, subroutine
from sim_adapters.local.engine.simd.lanes import (
    WIDTH,
    WIDTH_BITS,
    Lanes,
    bits,
    finite,
    greatest,
    ints,
    lane_numbers,
    reinterpret,
    singles,
    where,
)
from sim_adapters.local.engine.simd.pointers import (
    Pointer,
    as_ints,
    get,
    load,
    offset,
    prefetch,
    put,
    row,
    store,
    transpose,
)
from sim_adapters.local.engine.simd.sorting import WORK_ROWS

# The first numbers of every such kernel are flags. FILLED: a group's one result goes even to members that have no x.
GROUPED, PAIRED, FILLED, STATISTIC, CONSTANTS = range(5)

_XS, _YS, _RESULTS, _VALUES, _OTHERS, _PLACES, _DAYS, _LINKS, _HEADS, _CHOSEN, _WORK = range(11)
"""The rows of scratch."""
_AHEAD = 16 * WIDTH


@inlined
def label_limit(stocks: int) -> int:
    """The bound on group labels, which must be whole numbers from 0 to below it."""
    return 2 * stocks + 32


@inlined
def load_square(panel: Panel, members: Members, t: int, j: int, square: Pointer) -> None:
    """Copy the members' values among the WIDTH stocks from j on the WIDTH days from t, with a day in each lane."""
    days, stocks = panel.shape
    for lane in range(WIDTH):
        day = min(t + lane, days - 1)
        prefetch(row(panel, day), j + _AHEAD)
        a = load(row(panel, day), j, stocks)
        if len(members):
            a = where(ints(load(row(members, day), j, stocks)) != 0, a, math.nan)
        put(square, lane * WIDTH, a)
    transpose(square, square)


@subroutine
def _transpose_in(panel: Panel, members: Members, t: int, target: Pointer) -> None:
    for j in range(0, panel.shape[1], WIDTH):
        load_square(panel, members, t, j, offset(target, j * WIDTH))


@subroutine
def _transpose_out(source: Pointer, t: int, out: Panel) -> None:
    days, stocks = out.shape
    for j in range(0, stocks, WIDTH):
        square = offset(source, j * WIDTH)
        transpose(square, square)
        for lane in range(min(WIDTH, days - t)):
            prefetch(row(out, t + lane), j + _AHEAD)
            store(row(out, t + lane), j, stocks, finite(get(square, lane * WIDTH)))


@subroutine
def _link(labels: Pointer, stocks: int, heads: Pointer, links: Pointer, places: Pointer, days: Pointer) -> int:
    """Chain together the stocks that bear each label, and give the number of labels. The labels are blanked.

    An entry has the place of a stock's lanes, and a bit for each of the days on which it bears the label.
    """
    entry, count = 0, 0
    for stock in range(stocks - 1, -1, -1):
        label = get(labels, stock * WIDTH)
        put(as_ints(labels), stock * WIDTH, ints(-1))
        left = ints(where(label < label_limit(stocks), label, -1))
        waiting = bits(left >= 0)
        while waiting:
            highest = greatest(left)
            bearing = left == highest
            entry, count = entry + 1, max(count, highest + 1)
            places[entry], days[entry] = stock * WIDTH, bits(bearing)
            links[entry], heads[highest] = heads[highest], entry
            left, waiting = where(bearing, -1, left), waiting ^ bits(bearing)
    return count


@inlined
def _on_its_days(days: int, a: Lanes) -> Lanes:
    """On other days all bits are set, which is a NaN, and which `&` can fill in later."""
    return reinterpret(a) | (~ints(days) << (31 - lane_numbers())) >> 31


@pasted
def each_group(compute: Any, operands: Operands) -> None:
    """Call `compute` on every group of the days from `first` to `last`, and write its results to `out`."""
    x, y, g, members, out, scratch, numbers, first, last = operands
    stocks, stride, paired, grouped = out.shape[1], scratch.shape[1], numbers[PAIRED] > 0, numbers[GROUPED] > 0
    xs, ys, results, work = row(scratch, _XS), row(scratch, _YS), row(scratch, _RESULTS), row(scratch, _WORK)
    values, others = (row(scratch, _VALUES), row(scratch, _OTHERS)) if grouped else (xs, ys)
    heads, links = as_ints(row(scratch, _HEADS)), as_ints(row(scratch, _LINKS))
    places, days, chosen = as_ints(row(scratch, _PLACES)), as_ints(row(scratch, _DAYS)), as_ints(row(scratch, _CHOSEN))
    work[0] = 0
    for i in range(0, label_limit(stocks), WIDTH):
        put(heads, i, ints(0))
    for t in range(first, last, WIDTH):
        put(work, WIDTH, singles(0))
        labels = 1
        if grouped:
            _transpose_in(g, members, t, results)
            labels = _link(results, stocks, heads, links, places, days)
        _transpose_in(x, members, t, xs)
        if paired:
            _transpose_in(y, members, t, ys)
        for label in range(labels):
            link, end = heads[label], 0 if grouped else stocks * WIDTH
            while link:
                chosen[end >> WIDTH_BITS], place = link, places[link]
                put(as_ints(values), end, _on_its_days(days[link], get(xs, place)))
                if paired:
                    put(others, end, get(ys, place))
                link, end = links[link], end + WIDTH
            heads[label] = 0
            if end:
                compute(values, others, end, work, stride, row(numbers, 0))
            for i in range(0, end if grouped else 0, WIDTH):
                link = chosen[i >> WIDTH_BITS]
                result = offset(as_ints(results), places[link])
                put(result, 0, get(result, 0) & _on_its_days(days[link], get(values, i)))
        _transpose_out(results if grouped else xs, t, out)


def by_group(function: Callable[..., None]) -> Launch:
    """Launch a kernel built on `each_group`. Its inputs are x, then y if paired, then the labels if grouped."""
    compiled = kernel(function)

    def launch(args: KernelArgs) -> None:
        days, stocks = args.out.shape
        x, y = args.three_inputs()[:2]
        scratch = aligned(_WORK + WORK_ROWS, (stocks // WIDTH + 2) * WIDTH * WIDTH + 2 * WIDTH)
        first, last = args.portion(days, WIDTH)
        compiled(Operands(x, y, args.inputs[-1], args.members, args.out, scratch, args.numbers, first, last))

    return launch
