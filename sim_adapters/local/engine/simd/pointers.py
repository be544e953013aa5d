"""Moving lanes to and from memory.

Kernels hold plain pointers, which cost less than arrays to compile and to pass. `load` and `store` stop at the end of
a row. `get` and `put` check nothing.
"""

# ruff: noqa: PLW0108 (a lambda puts off the import of Numba)

import math
from typing import Any, TypeAlias

from sim_adapters.local.engine.simd.lanes import (
    WIDTH,
    WIDTH_BITS,
    Builder,
    call,
    cgutils,
    constant,
    first_lanes,
    i32,
    ir,
    lanes_of,
    primitive,
    types,
)

Pointer: TypeAlias = Any

LINE = 16
"""How many singles a cache line holds, and so `prefetch` fetches."""


def _vector_at(code: Builder, pointer: Any, index: Any) -> Any:
    return code.bitcast(code.gep(pointer, [index]), ir.VectorType(pointer.type.pointee, WIDTH).as_pointer())


def _is_inside(code: Builder, index: Any, end: Any) -> Any:
    return code.icmp_signed("<=", code.add(index, index.type(WIDTH)), end)


def _before(code: Builder, index: Any, end: Any) -> Any:
    return first_lanes(code, code.trunc(code.sub(end, index), ir.IntType(32)))


def _blank(vector: Any) -> Any:
    return vector(None) if isinstance(vector.element, ir.IntType) else vector([math.nan] * WIDTH)


def _addresses(code: Builder, pointer: Any, indices: Any) -> Any:
    """LLVM takes a vector of indices, which llvmlite's builder does not."""
    addresses = code.gep(pointer, [i32(0)])
    addresses.indices, addresses.type = [indices], ir.VectorType(pointer.type, WIDTH)
    return addresses


@primitive(lambda array, index: types.CPointer(array.dtype)(array, types.int64))
def row(code: Builder, array: Any, index: Any) -> Any:
    """Point to the start of `array[index]`."""
    parts = code.context.make_array(code.signature.args[0])(code.context, code, array)
    return cgutils.pointer_add(code, parts.data, code.mul(index, code.extract_value(parts.strides, 0)))


@primitive(lambda pointer, count: pointer(pointer, types.int64))
def offset(code: Builder, pointer: Any, count: Any) -> Any:
    """Point `count` elements further on."""
    return code.gep(pointer, [count])


@primitive(lambda pointer: types.CPointer(types.int32)(pointer))
def as_ints(code: Builder, pointer: Any) -> Any:
    """View the same memory as 32-bit integers."""
    return code.bitcast(pointer, code.result)


@primitive(lambda pointer: types.CPointer(types.float64)(pointer))
def as_doubles(code: Builder, pointer: Any) -> Any:
    """View the same memory as doubles."""
    return code.bitcast(pointer, code.result)


@primitive(lambda pointer: types.int64(pointer))
def address_of(code: Builder, pointer: Any) -> Any:
    """Give the pointer as an integer."""
    return code.ptrtoint(pointer, code.result)


@primitive(lambda address: types.CPointer(types.float32)(types.int64))
def floats_at(code: Builder, address: Any) -> Any:
    """Point to the singles at an integer address."""
    return code.inttoptr(address, code.result)


@primitive(lambda pointer, index: lanes_of(pointer.dtype)(pointer, types.int64))
def get(code: Builder, pointer: Any, index: Any) -> Any:
    """Read WIDTH elements from `index` on."""
    return code.load(_vector_at(code, pointer, index), align=1)


@primitive(lambda pointer, index, a: types.none(pointer, types.int64, lanes_of(pointer.dtype)))
def put(code: Builder, pointer: Any, index: Any, a: Any) -> None:
    """Write WIDTH elements from `index` on."""
    code.store(a, _vector_at(code, pointer, index), align=1)


@primitive(lambda pointer, index, end: lanes_of(pointer.dtype)(pointer, types.int64, types.int64))
def load(code: Builder, pointer: Any, index: Any, end: Any) -> Any:
    """As `get`, but lanes from `end` on are not read: they are NaN, or 0 for integers."""
    result = cgutils.alloca_once(code, code.result)
    with code.if_else(_is_inside(code, index, end), likely=True) as (inside, at_end):
        with inside:
            code.store(get(code, pointer, index), result)
        with at_end:
            arguments = _vector_at(code, pointer, index), i32(1), _before(code, index, end), _blank(code.result)
            code.store(call(code, "masked.load", code.result, code.result, *arguments), result)
    return code.load(result)


@primitive(lambda pointer, index, end, a: types.none(pointer, types.int64, types.int64, lanes_of(pointer.dtype)))
def store(code: Builder, pointer: Any, index: Any, end: Any, a: Any) -> None:
    """As `put`, but lanes from `end` on are not written."""
    with code.if_else(_is_inside(code, index, end), likely=True) as (inside, at_end):
        with inside:
            put(code, pointer, index, a)
        with at_end:
            arguments = a, _vector_at(code, pointer, index), i32(1), _before(code, index, end)
            call(code, "masked.store", ir.VoidType(), a.type, *arguments)


@primitive(lambda pointer, indices: lanes_of(pointer.dtype)(pointer, indices))
def gather(code: Builder, pointer: Any, indices: Any) -> Any:
    """Read one element for each lane's own index."""
    arguments = _addresses(code, pointer, indices), i32(1), first_lanes(code, i32(WIDTH)), _blank(code.result)
    return call(code, "masked.gather", code.result, code.result, *arguments)


@primitive(lambda source, target: types.none(source, target))
def transpose(code: Builder, source: Any, target: Any) -> None:
    """Copy a square of WIDTH by WIDTH numbers, with rows for columns."""
    rows = [get(code, source, i32(i * WIDTH)) for i in range(WIDTH)]
    for bit in (1 << i for i in range(WIDTH_BITS)):
        low = [WIDTH + lane - bit if lane & bit else lane for lane in range(WIDTH)]
        halves = constant(low), constant(lane + bit for lane in low)
        rows = [code.shuffle_vector(rows[i & ~bit], rows[i | bit], halves[bool(i & bit)]) for i in range(WIDTH)]
    for i, lanes in enumerate(rows):
        put(code, target, i32(i * WIDTH), lanes)


@primitive(lambda pointer, index: types.none(pointer, types.int64))
def prefetch(code: Builder, pointer: Any, index: Any) -> None:
    """Start fetching into the second-level cache. Any address is harmless."""
    arguments = code.bitcast(code.gep(pointer, [index]), cgutils.voidptr_t), i32(0), i32(2), i32(1)
    signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    code.call(cgutils.get_or_insert_function(code.module, signature, "llvm.prefetch.p0"), arguments)


def _state_at(code: Builder, pointer: Any, slot: Any, state: Any) -> Any:
    return code.gep(code.bitcast(pointer, state.type.as_pointer()), [slot])


@primitive(lambda pointer, slot, state: types.none(pointer, types.int64, state))
def put_state(code: Builder, pointer: Any, slot: Any, state: Any) -> None:
    """Keep a tuple of lanes in scratch, which counts as an array of such tuples."""
    code.store(state, _state_at(code, pointer, slot, state), align=1)


@primitive(lambda pointer, slot, like: like(pointer, types.int64, like))
def get_state(code: Builder, pointer: Any, slot: Any, like: Any) -> Any:
    """Read back what `put_state` kept. `like` is any tuple of the same types."""
    return code.load(_state_at(code, pointer, slot, like), align=1)
