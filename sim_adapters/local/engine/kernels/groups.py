"""Taking one day's stocks group by group. A cross-section is the case of a single group.

Each group's values are packed together, in the order of their columns. Sums over them are therefore the same to the
last bit however many empty columns lie between.

An operator is `compute(values, others, columns, n, ordinal, work, stride, numbers)`. It is given n >= 1 values, with
those of the second input and their columns, and puts its results in `values`; it may permute values and columns alike.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim_adapters.local.engine.kernels.jit import inlined, kernel, subroutine
from sim_adapters.local.engine.kernels.lanes import (
    WIDTH,
    bits,
    compress,
    count_true,
    finite,
    first_lanes,
    greater,
    greatest,
    ints,
    lane_numbers,
    singles,
    valid,
    where,
)
from sim_adapters.local.engine.kernels.launch import Job, Launch, Numbers, Panel, Scratch, aligned
from sim_adapters.local.engine.kernels.pointers import (
    Pointer,
    ahead,
    as_ints,
    gather,
    get,
    load,
    prefetch,
    put,
    row,
    scatter,
    store,
)
from sim_adapters.local.engine.kernels.sorting import RANKING_ROWS

# The first numbers of every such kernel are flags. SHARED: all of a group get one result. FILLED: even those with no x.
GROUPED, PAIRED, SHARED, FILLED, STATISTIC, CONSTANTS = range(6)

_WORK = 11


def label_limit(stocks: int) -> int:
    """Labels must be whole numbers from 0 to below this."""
    return 2 * stocks + 2 * WIDTH


@subroutine
def _arrange(labels: Pointer, stocks: int, order: Pointer, ends: Pointer) -> int:
    """Sort the columns by label, with those that have none first, as label 0. Gives the number of labels."""
    highest = ints(0)
    for j in range(0, stocks, WIDTH):
        highest = greater(highest, get(labels, j))
    count = greatest(highest) + 1
    for label in range(0, count, WIDTH):
        put(ends, label, ints(0))
    for j in range(stocks):
        ends[labels[j]] += 1
    start = 0
    for label in range(count):
        ends[label], start = start, start + ends[label]
    for j in range(stocks):
        place = ends[labels[j]]
        order[place], ends[labels[j]] = j, place + 1
    return int(count)


@inlined
def each_group(
    compute: Any,
    x: Panel,
    y: Panel,
    g: Panel,
    members: NDArray[np.uint8],
    out: Panel,
    scratch: Scratch,
    numbers: Numbers,
    first: int,
    last: int,
) -> None:
    stocks, stride = out.shape[1], scratch.shape[1]
    grouped, paired, shared, filled = (
        numbers[GROUPED] > 0,
        numbers[PAIRED] > 0,
        numbers[SHARED] > 0,
        numbers[FILLED] > 0,
    )
    xs, ys, blanks, results = row(scratch, 0), row(scratch, 1), row(scratch, 2), row(scratch, 3)
    values, others, columns = row(scratch, 4), row(scratch, 5), as_ints(row(scratch, 6))
    labels, order, ends = as_ints(row(scratch, 7)), as_ints(row(scratch, 8)), as_ints(row(scratch, 9))
    for j in range(0, stocks, WIDTH):
        put(labels, j, ints(0))
        put(order, j, lane_numbers() + j)
    ends[0], ends[1], count = 0, stocks, 1 if grouped else 2
    for t in range(first, last):
        stale = 0
        for j in range(0, stocks, WIDTH):
            prefetch(row(out, t), j)
            a, member = load(row(x, t), j, stocks), load(row(members, min(t, len(members) - 1)), j, stocks) != 0
            if grouped:
                # The arrangement is kept until a member's label changes.
                label = load(row(g, t), j, stocks)
                member &= (label >= 0) & (label < 2 * stocks + 2 * WIDTH)
                known, label = get(labels, j), ints(where(member, label, 0)) + 1
                stale |= bits(member & (label != known))
                put(labels, j, where(member, label, known))
            present = member & valid(a)
            complete = present
            if paired:
                b = load(row(y, t), j, stocks)
                put(ys, j, b)
                complete &= valid(b)
            put(xs, j, where(complete, a, math.nan))
            put(blanks, j, where(member if filled else present if shared else complete, singles(0), math.nan))
        if stale:
            count = _arrange(labels, stocks, order, ends)
        ordinal = 0
        for group in range(1, count):
            begin, end, n = ends[group - 1], ends[group], 0
            for i in range(begin, end, WIDTH):
                prefetch(row(x, t + 1), i)
                places, inside = get(order, i), first_lanes(end - i)
                a = gather(xs, places, inside) if grouped else get(xs, i)
                put(values, n, compress(a, valid(a)))
                put(columns, n, compress(places, valid(a)))
                if paired:
                    put(others, n, compress(gather(ys, places, inside) if grouped else get(ys, i), valid(a)))
                n += count_true(valid(a))
            if n:
                compute(values, others, columns, n, ordinal, ahead(row(scratch, _WORK), WIDTH), stride, row(numbers, 0))
                ordinal += 1
            if shared:
                for i in range(begin, end, WIDTH):
                    scatter(results, get(order, i), first_lanes(end - i), singles(values[0] if n else math.nan))
            else:
                for i in range(0, n, WIDTH):
                    scatter(results, get(columns, i), first_lanes(n - i), get(values, i))
        for j in range(0, stocks, WIDTH):
            store(row(out, t), j, stocks, finite(get(results, j) + get(blanks, j)))


def by_group(function: Callable[..., None]) -> Launch:
    """Launch a kernel built on `each_group`. Its inputs are x, then y if paired, then the labels if grouped."""
    compiled = kernel(function)

    def launch(job: Job) -> None:
        days, stocks = job.out.shape
        x, y = job.three_inputs()[:2]
        scratch = aligned(_WORK + RANKING_ROWS + 1, (stocks // WIDTH + 4) * WIDTH)
        compiled(x, y, job.inputs[-1], job.members, job.out, scratch, job.numbers, *job.share(days))

    return launch
