"""Vector fields: a list of events for each cell, reduced to one number."""

import math
from enum import IntEnum, auto

import numpy as np
from numpy.typing import NDArray

from sim_adapters.local.engine.kernels.launch import KernelArgs, Panel
from sim_adapters.local.engine.simd.jit import kernel
from sim_adapters.local.engine.simd.lanes import (
    WIDTH,
    bits,
    doubles,
    finite,
    greater,
    ints,
    lesser,
    singles,
    sqrt,
    valid,
    where,
)
from sim_adapters.local.engine.simd.pointers import gather, load, row, store


class VectorOp(IntEnum):
    """The statistic of a cell's events. NORM is the sum of their absolute values."""

    COUNT = auto()
    SUM = auto()
    MEAN = auto()
    NORM = auto()
    DEVIATION = auto()
    LOW = auto()
    HIGH = auto()
    RANGE = auto()


@kernel
def _reduce(offsets: NDArray[np.int64], values: Panel, out: Panel, statistic: int, first: int, last: int) -> None:
    for cell in range(first, last, WIDTH):
        base = offsets[cell]
        place, end = ints(load(row(offsets, 0), cell, last) - base), ints(load(row(offsets, 1), cell, last) - base)
        count, anchor, low, high = singles(0), singles(math.nan), singles(math.inf), singles(-math.inf)
        total, squares = doubles(0), doubles(0)
        while bits(place < end):
            a = where(place < end, gather(row(values, base), where(place < end, place, 0)), math.nan)
            count, low, high = where(valid(a), count + 1, count), lesser(a, low), greater(a, high)
            term = doubles(abs(a) if statistic == VectorOp.NORM else a)
            if statistic == VectorOp.DEVIATION:
                anchor = where(valid(anchor), anchor, a)
                term -= doubles(anchor)
                squares += where(valid(a), term * term, 0)
            total += where(valid(term), term, 0)
            place += 1
        if statistic == VectorOp.MEAN:
            total /= doubles(count)
        elif statistic == VectorOp.DEVIATION:
            total = sqrt(squares * doubles(count) - total * total) / doubles(count)
        elif statistic >= VectorOp.LOW:
            total = doubles(low if statistic == VectorOp.LOW else high if statistic == VectorOp.HIGH else high - low)
        result = count if statistic == VectorOp.COUNT else where(count > 0, singles(total), math.nan)
        store(row(out, 0), cell, last, finite(result))


def reduce_events(args: KernelArgs) -> None:
    """Reduce each cell's events to one number. The inputs are a vector field's offsets and values."""
    offsets, values = args.inputs
    _reduce(offsets, values, args.out, int(args.numbers[0]), *args.portion(args.out.size, WIDTH))
