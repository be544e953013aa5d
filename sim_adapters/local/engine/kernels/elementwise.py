"""Element-wise operators. A chain of them is a small program, run on one chunk of cells at a time.

The chunk stays in the first-level cache from the program's first instruction to its last, so a chain costs one pass
over memory however long it is.
"""

import math
from enum import IntEnum, auto

import numpy as np
from numpy.typing import NDArray

from sim_adapters.local.engine.kernels.launch import KernelArgs, Numbers, Panel, Scratch, aligned
from sim_adapters.local.engine.simd import maths
from sim_adapters.local.engine.simd.jit import inlined, kernel, pasted
from sim_adapters.local.engine.simd.lanes import (
    WIDTH,
    WIDTH_BITS,
    Lanes,
    bits,
    copysign,
    doubles,
    finite,
    floor,
    greater,
    ints,
    lesser,
    multiply_add,
    singles,
    sqrt,
    valid,
    where,
)
from sim_adapters.local.engine.simd.pointers import (
    LINE,
    Pointer,
    address_of,
    as_doubles,
    floats_at,
    get,
    get_state,
    load,
    offset,
    prefetch,
    put,
    put_state,
    row,
    store,
)

_CHUNK = 128
_AHEAD = 512


class Op(IntEnum):
    """The element-wise instructions.

    A line of a program is (op, target, a, b, c), which are registers. LOAD's a and b are an input and a delay in days.
    FILL is a, or b where a is missing. ROOT is POWER for a small fractional exponent. ANGLE is atan2. GAUSSIAN and
    CAUCHY turn a signed tail probability into a quantile.
    """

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
    # From here on, functions that are computed by polynomial approximation.
    LOG = auto()
    SIGNED_LOG = auto()
    GAUSSIAN = auto()
    EXP = auto()
    TANH = auto()
    POWER = auto()
    ROOT = auto()
    ANGLE = auto()
    CAUCHY = auto()


@inlined
def _zero(a: Pointer, b: Pointer, i: int) -> Lanes:
    """0, or NaN if either input is."""
    return multiply_add(get(a, i), 0, get(b, i) * 0)


@pasted
def _arithmetic(op: int, target: Pointer, a: Pointer, b: Pointer, c: Pointer) -> None:
    """Each instruction has a loop of its own, as choosing costs more than the arithmetic."""
    cells = range(0, _CHUNK, WIDTH)
    if op == Op.ADD:
        for i in cells:
            put(target, i, finite(get(a, i) + get(b, i)))
    elif op == Op.SUBTRACT:
        for i in cells:
            put(target, i, finite(get(a, i) - get(b, i)))
    elif op == Op.MULTIPLY:
        for i in cells:
            put(target, i, finite(get(a, i) * get(b, i)))
    elif op == Op.DIVIDE:
        for i in cells:
            put(target, i, finite(get(a, i) / get(b, i)))
    elif op == Op.ABS:
        for i in cells:
            put(target, i, finite(abs(get(a, i))))
    elif op == Op.SIGN:
        for i in cells:
            put(target, i, finite(where(abs(get(a, i)) > 0, copysign(1, get(a, i)), get(a, i))))
    elif op == Op.SQRT:
        for i in cells:
            put(target, i, finite(sqrt(get(a, i))))
    elif op == Op.FLOOR:
        for i in cells:
            put(target, i, finite(floor(get(a, i))))
    elif op == Op.MAX:
        for i in cells:
            put(target, i, finite(greater(get(a, i), get(b, i)) + _zero(a, b, i)))
    elif op == Op.MIN:
        for i in cells:
            put(target, i, finite(lesser(get(a, i), get(b, i)) + _zero(a, b, i)))
    elif op == Op.LESS:
        for i in cells:
            put(target, i, finite(where(get(a, i) < get(b, i), 1, _zero(a, b, i))))
    elif op == Op.LESS_EQUAL:
        for i in cells:
            put(target, i, finite(where(get(a, i) <= get(b, i), 1, _zero(a, b, i))))
    elif op == Op.EQUAL:
        for i in cells:
            put(target, i, finite(where(get(a, i) == get(b, i), 1, _zero(a, b, i))))
    elif op == Op.NOT_EQUAL:
        for i in cells:
            put(target, i, finite(where(get(a, i) == get(b, i), 0, _zero(a, b, i) + 1)))
    elif op == Op.IS_NAN:
        for i in cells:
            put(target, i, finite(where(valid(get(a, i)), singles(0), 1)))
    elif op == Op.FILL:
        for i in cells:
            put(target, i, finite(where(valid(get(a, i)), get(a, i), get(b, i))))
    elif op == Op.IF_ELSE:
        for i in cells:
            put(target, i, finite(where(valid(get(a, i)), where(get(a, i) == 0, get(c, i), get(b, i)), get(a, i))))


@inlined
def _power(target: Pointer, xs: Pointer, ys: Pointer, spare: Pointer) -> None:
    """In two passes, as the processor overlaps short chains of arithmetic better than long ones."""
    for i in range(0, _CHUNK, WIDTH):
        put(spare, i, doubles(get(ys, i)) * maths.double_log(doubles(abs(get(xs, i)))))
    for i in range(0, _CHUNK, WIDTH):
        x, y, size = get(xs, i), get(ys, i), singles(maths.double_exp(get(spare, i)))
        if bits(x <= 0):
            signed = where(floor(y * 0.5) == y * 0.5, size, where(floor(y) == y, -size, math.nan))
            size = where(x < 0, signed, where(x == 0, where(y > 0, 0, where(y == 0, singles(1), math.nan)), size))
        put(target, i, finite(size))


@inlined
def _root(target: Pointer, xs: Pointer, ys: Pointer, spare: Pointer) -> None:
    """A power whose exponent is small and not whole, for which singles are precise enough. In two passes likewise."""
    for i in range(0, _CHUNK, WIDTH):
        rest, twos = maths.log_of_power(get(xs, i), get(ys, i))
        put_state(spare, i >> WIDTH_BITS, (where(get(xs, i) > 0, rest, math.nan), twos))
    for i in range(0, _CHUNK, WIDTH):
        rest, twos = get_state(spare, i >> WIDTH_BITS, (singles(0), ints(0)))
        put(target, i, finite(where((get(xs, i) == 0) & (get(ys, i) > 0), 0, maths.exp_times(rest, twos))))


@inlined
def _approximate(op: int, a: Lanes, b: Lanes) -> Lanes:
    if op == Op.LOG:
        return maths.log(a)
    if op == Op.SIGNED_LOG:
        whole = 1 + abs(a)
        return copysign(maths.log(whole) + (abs(a) - (whole - 1)) / whole, a)
    if op == Op.GAUSSIAN:
        return maths.gaussian_quantile(a)
    if op == Op.EXP:
        return maths.exp(a)
    if op == Op.TANH:
        return maths.tanh(a)
    if op == Op.ANGLE:
        return maths.angle(a, b)
    return singles(maths.cauchy_quantile(doubles(a)))


@inlined
def _fetch_ahead(chunk: Pointer) -> None:
    """Processors with AVX-512 foresee these reads by themselves, and prefetching only slows them."""
    for i in range(0, _CHUNK if WIDTH < LINE else 0, LINE):
        prefetch(chunk, _AHEAD + i)


@inlined
def _locate(panel: Pointer, start: int, size: int, spare: Pointer) -> Pointer:
    """A chunk of cells from `start`, which a delay may put before the first day. Only a partial chunk is copied."""
    _fetch_ahead(offset(panel, start))
    if start >= 0 and size == _CHUNK:
        return offset(panel, start)
    for i in range(_CHUNK):
        spare[i] = panel[start + i] if -start <= i < size else math.nan
    return spare


@pasted
def _execute(op: int, target: Pointer, a: Pointer, b: Pointer, c: Pointer, spare: Pointer) -> None:
    if op < Op.LOG:
        _arithmetic(op, target, a, b, c)
    elif op == Op.POWER:
        _power(target, a, b, spare)
    elif op == Op.ROOT:
        _root(target, a, b, spare)
    else:
        for i in range(0, _CHUNK, WIDTH):
            put(target, i, finite(_approximate(op, get(a, i), get(b, i))))


@kernel
def _run(
    program: NDArray[np.int64], addresses: NDArray[np.int64], out: Panel, registers: Scratch, first: int, last: int
) -> None:
    """`addresses` has where each register's values lie, and then the inputs. The last two registers are spare."""
    spare = as_doubles(row(registers, len(registers) - 2))
    for start in range(first, last, _CHUNK):
        size, results = min(_CHUNK, last - start), offset(row(out, 0), start)
        target = row(registers, 0)
        _fetch_ahead(results)
        for line in range(len(program)):
            instruction = row(program, line)
            op, target = instruction[0], row(registers, instruction[1])
            if op == Op.LOAD:
                panel = floats_at(addresses[len(registers) + instruction[2]])
                target = _locate(panel, start - instruction[3] * out.shape[1], size, target)
            else:
                if line == len(program) - 1 and size == _CHUNK:
                    target = results
                a, b = floats_at(addresses[instruction[2]]), floats_at(addresses[instruction[3]])
                _execute(op, target, a, b, floats_at(addresses[instruction[4]]), spare)
            addresses[instruction[1]] = address_of(target)
        if address_of(target) != address_of(results):
            for i in range(0, size, WIDTH):
                store(results, i, size, finite(get(target, i)))


def run_program(program: NDArray[np.int64], used_registers: int, args: KernelArgs) -> None:
    """Run a fused chain. `args.numbers` are its constants, which fill the first registers.

    The result is the last instruction's or, in an empty program, the first constant.
    """
    registers = aligned(used_registers + 2, _CHUNK)
    registers[: len(args.numbers)] = args.numbers[:, None]
    start = registers.ctypes.data
    addresses = [*range(start, start + registers.nbytes, 4 * _CHUNK), *(panel.ctypes.data for panel in args.inputs)]
    _run(program, np.array(addresses, np.int64), args.out, registers, *args.portion(args.out.size, _CHUNK))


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


def count_below(args: KernelArgs) -> None:
    """Count, for each value, how many of `args.numbers` lie strictly below it: its bucket."""
    _count_below(args.inputs[0], args.out, args.numbers, *args.portion(len(args.out)))
