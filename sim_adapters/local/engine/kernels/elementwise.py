"""Element-wise operators. A chain of them is a small program, run on one chunk of cells at a time.

The chunk stays in the first-level cache from the program's first instruction to its last, so a chain costs one pass
over memory however long it is.
"""

import math
from enum import IntEnum, auto

import numpy as np
from numpy.typing import NDArray

from sim_adapters.local.engine.kernels import maths
from sim_adapters.local.engine.kernels.jit import inlined, kernel
from sim_adapters.local.engine.kernels.lanes import (
    WIDTH,
    Lanes,
    copysign,
    doubles,
    finite,
    first_lanes,
    floor,
    greater,
    ints,
    lane_numbers,
    lesser,
    singles,
    sqrt,
    valid,
    where,
)
from sim_adapters.local.engine.kernels.launch import Job, Numbers, Panel, Scratch, aligned
from sim_adapters.local.engine.kernels.pointers import (
    Pointer,
    ahead,
    floats_at,
    gather,
    get,
    load,
    prefetch,
    put,
    row,
    store,
)

_CHUNK = 256


class Op(IntEnum):
    """An instruction is (op, target, a, b, c), which are registers. LOAD's a and b are an input and a delay in days."""

    LOAD = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    ABS = auto()
    SIGN = auto()
    SQRT = auto()
    FLOOR = auto()
    MAX = auto()
    MIN = auto()
    LESS = auto()
    LESS_EQUAL = auto()
    EQUAL = auto()
    NOT_EQUAL = auto()
    IS_NAN = auto()
    FILL = auto()
    IF_ELSE = auto()
    # From here on, computed in double precision.
    LOG = auto()
    LOG_RATIO = auto()
    SIGNED_LOG = auto()
    EXP = auto()
    POWER = auto()
    SIGMOID = auto()
    TANH = auto()
    ANGLE = auto()
    GAUSSIAN = auto()
    CAUCHY = auto()


@inlined
def _simple(op: int, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    if op == Op.ADD:
        return a + b
    if op == Op.SUBTRACT:
        return a - b
    if op == Op.MULTIPLY:
        return a * b
    if op == Op.DIVIDE:
        return a / b
    if op == Op.ABS:
        return abs(a)
    if op == Op.SIGN:
        return where(abs(a) > 0, copysign(1, a), a)
    if op == Op.SQRT:
        return sqrt(a)
    if op == Op.FLOOR:
        return floor(a)
    if op == Op.IS_NAN:
        return where(valid(a), singles(0), 1)
    if op == Op.FILL:
        return where(valid(a), a, b)
    if op == Op.IF_ELSE:
        return where(valid(a), where(a == 0, c, b), a)
    zero = a * 0 + b * 0  # NaN if either is
    if op == Op.MAX:
        return greater(a, b) + zero
    if op == Op.MIN:
        return lesser(a, b) + zero
    if op == Op.LESS:
        return where(a < b, 1, zero)
    if op == Op.LESS_EQUAL:
        return where(a <= b, 1, zero)
    if op == Op.EQUAL:
        return where(a == b, 1, zero)
    return where(a == b, zero, zero + 1)


@inlined
def _power(x: Lanes, y: Lanes) -> Lanes:
    size = where(x == 0, where(y > 0, 0, where(y == 0, doubles(1), math.nan)), maths.exp(y * maths.log(abs(x))))
    signed = where(floor(y * 0.5) == y * 0.5, size, -size)
    return where(x < 0, where(floor(y) == y, signed, math.nan), size)


@inlined
def _transcendental(op: int, a: Lanes, b: Lanes) -> Lanes:
    if op <= Op.SIGNED_LOG:
        if op == Op.LOG_RATIO:
            a = where(b > 0, a / b, math.nan)
        result = maths.log(1 + abs(a) if op == Op.SIGNED_LOG else a)
        return where(abs(a) < 1e-8, a, copysign(result, a)) if op == Op.SIGNED_LOG else result
    if op == Op.POWER:
        return _power(a, b)
    if op == Op.ANGLE:
        return maths.angle(a, b)
    if op == Op.GAUSSIAN:
        return maths.gaussian_quantile(a)
    if op == Op.CAUCHY:
        return maths.cauchy_quantile(a)
    grown = maths.exp(a + a if op == Op.TANH else a)
    if op == Op.EXP:
        return grown
    if op == Op.SIGMOID:
        return grown / (grown + 1)
    return where(abs(a) < 1e-5, a, (grown - 1) / (grown + 1))


@inlined
def _read(target: Pointer, panel: Pointer, start: int, size: int) -> None:
    """Copy `size` cells from `start`, which a delay may put before the panel's first day."""
    cells = ahead(panel, start)
    if start >= 0:
        for i in range(0, _CHUNK, WIDTH):
            prefetch(cells, i + 2 * _CHUNK)
            put(target, i, load(cells, i, size))
    else:
        for i in range(0, _CHUNK, WIDTH):
            inside = first_lanes(size - i) & ~first_lanes(min(-start - i, WIDTH))
            put(target, i, gather(cells, lane_numbers() + ints(i), inside))


@kernel
def _run(
    program: NDArray[np.int64], addresses: NDArray[np.int64], out: Panel, registers: Scratch, first: int, last: int
) -> None:
    for start in range(first, last, _CHUNK):
        size = min(_CHUNK, last - start)
        target = row(registers, 0)
        for line in range(len(program)):
            instruction = row(program, line)
            op, target = instruction[0], row(registers, instruction[1])
            if op == Op.LOAD:
                _read(target, floats_at(addresses[instruction[2]]), start - instruction[3] * out.shape[1], size)
                continue
            a, b, c = row(registers, instruction[2]), row(registers, instruction[3]), row(registers, instruction[4])
            if op < Op.LOG:
                for i in range(0, _CHUNK, WIDTH):
                    put(target, i, finite(_simple(op, get(a, i), get(b, i), get(c, i))))
            else:
                for i in range(0, _CHUNK, WIDTH):
                    put(target, i, finite(singles(_transcendental(op, doubles(get(a, i)), doubles(get(b, i))))))
        cells = ahead(row(out, 0), start)
        for i in range(0, size, WIDTH):
            prefetch(cells, i + 2 * _CHUNK)
            store(cells, i, size, finite(get(target, i)))


def run_program(program: NDArray[np.int64], job: Job) -> None:
    """The job's numbers fill the first registers. The result is the last instruction's, or else the first number."""
    registers = aligned(max(len(job.numbers), program[:, 1].max(initial=0) + 1), _CHUNK)
    registers[: len(job.numbers)] = job.numbers[:, None]
    addresses = np.array([panel.ctypes.data for panel in job.inputs], np.int64)
    _run(program, addresses, job.out, registers, *job.share(job.out.size, _CHUNK))


@kernel
def _count_below(x: Panel, out: Panel, boundaries: Numbers, first: int, last: int) -> None:
    stocks = out.shape[1]
    for t in range(first, last):
        for j in range(0, stocks, WIDTH):
            a = load(row(x, t), j, stocks)
            count = finite(a * 0)
            for i in range(len(boundaries)):
                count = where(a > boundaries[i], count + 1, count)
            store(row(out, t), j, stocks, count)


def count_below(job: Job) -> None:
    """How many of the job's numbers lie strictly below each value."""
    _count_below(job.inputs[0], job.out, job.numbers, *job.share(len(job.out)))
