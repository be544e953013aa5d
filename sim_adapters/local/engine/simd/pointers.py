"""Moving lanes to and from memory.

Kernels hold plain pointers, which cost less than arrays to compile and to pass. `load` and `store` stop at the end of
a row. `get` and `put` check nothing.
"""

import math
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils

from sim_adapters.local.engine.simd.lanes import I32, WIDTH, Builder, LanesType, call, constant, first_lanes, primitive

Pointer: TypeAlias = Any

_INDEX, _BYTES = types.int64, ir.IntType(8).as_pointer()


def _vector_at(code: Builder, pointer: Any, index: Any) -> Any:
    return code.bitcast(code.gep(pointer, [index]), ir.VectorType(pointer.type.pointee, WIDTH).as_pointer())


def _is_inside(code: Builder, index: Any, end: Any) -> Any:
    return code.icmp_signed("<=", code.add(index, index.type(WIDTH)), end)


def _before(code: Builder, index: Any, end: Any) -> Any:
    return first_lanes(code, code.trunc(code.sub(end, index), I32))


def _blank(vector: Any) -> Any:
    return vector(None) if isinstance(vector.element, ir.IntType) else vector([math.nan] * WIDTH)


def _addresses(code: Builder, pointer: Any, indices: Any) -> Any:
    """LLVM takes a vector of indices, which llvmlite's builder does not."""
    addresses = code.gep(pointer, [I32(0)])
    addresses.indices, addresses.type = [indices], ir.VectorType(pointer.type, WIDTH)
    return addresses


@primitive(lambda array, index: types.CPointer(array.dtype)(array, _INDEX))
def row(code: Builder, array: Any, index: Any) -> Any:
    """Point to the start of `array[index]`."""
    parts = code.context.make_array(code.signature.args[0])(code.context, code, array)
    return cgutils.pointer_add(code, parts.data, code.mul(index, code.extract_value(parts.strides, 0)))


@primitive(lambda pointer, count: pointer(pointer, _INDEX))
def offset(code: Builder, pointer: Any, count: Any) -> Any:
    """Point `count` elements further on."""
    return code.gep(pointer, [count])


@primitive(types.CPointer(types.int32))
def as_ints(code: Builder, pointer: Any) -> Any:
    """View the same memory as 32-bit integers."""
    return code.bitcast(pointer, code.result)


@primitive(types.CPointer(types.float64))
def as_doubles(code: Builder, pointer: Any) -> Any:
    """View the same memory as doubles."""
    return code.bitcast(pointer, code.result)


@primitive(types.int64)
def address_of(code: Builder, pointer: Any) -> Any:
    """Give the pointer as an integer."""
    return code.ptrtoint(pointer, code.result)


@primitive(lambda address: types.CPointer(types.float32)(_INDEX))
def floats_at(code: Builder, address: Any) -> Any:
    """Point to the singles at an integer address."""
    return code.inttoptr(address, code.result)


@primitive(lambda pointer, index: LanesType(pointer.dtype)(pointer, _INDEX))
def get(code: Builder, pointer: Any, index: Any) -> Any:
    """Read eight elements from `index` on."""
    return code.load(_vector_at(code, pointer, index), align=1)


@primitive(lambda pointer, index, a: types.none(pointer, _INDEX, LanesType(pointer.dtype)))
def put(code: Builder, pointer: Any, index: Any, a: Any) -> None:
    """Write eight elements from `index` on."""
    code.store(a, _vector_at(code, pointer, index), align=1)


@primitive(lambda pointer, index, end: LanesType(pointer.dtype)(pointer, _INDEX, _INDEX))
def load(code: Builder, pointer: Any, index: Any, end: Any) -> Any:
    """As `get`, but lanes from `end` on are not read: they are NaN, or 0 for integers."""
    result = cgutils.alloca_once(code, code.result)
    with code.if_else(_is_inside(code, index, end), likely=True) as (inside, at_end):
        with inside:
            code.store(get(code, pointer, index), result)
        with at_end:
            arguments = _vector_at(code, pointer, index), I32(1), _before(code, index, end), _blank(code.result)
            code.store(call(code, "masked.load", code.result, code.result, *arguments), result)
    return code.load(result)


@primitive(lambda pointer, index, end, a: types.none(pointer, _INDEX, _INDEX, LanesType(pointer.dtype)))
def store(code: Builder, pointer: Any, index: Any, end: Any, a: Any) -> None:
    """As `put`, but lanes from `end` on are not written."""
    with code.if_else(_is_inside(code, index, end), likely=True) as (inside, at_end):
        with inside:
            put(code, pointer, index, a)
        with at_end:
            arguments = a, _vector_at(code, pointer, index), I32(1), _before(code, index, end)
            call(code, "masked.store", ir.VoidType(), a.type, *arguments)


@primitive(lambda pointer, indices: LanesType(pointer.dtype)(pointer, indices))
def gather(code: Builder, pointer: Any, indices: Any) -> Any:
    """Read one element for each lane's own index."""
    arguments = _addresses(code, pointer, indices), I32(1), first_lanes(code, I32(WIDTH)), _blank(code.result)
    return call(code, "masked.gather", code.result, code.result, *arguments)


@primitive(types.none)
def transpose(code: Builder, source: Any, target: Any) -> None:
    """Copy a square of WIDTH by WIDTH numbers, with rows for columns."""
    rows = [get(code, source, I32(i * WIDTH)) for i in range(WIDTH)]
    for bit in (1, 2, 4):
        low = [WIDTH + lane - bit if lane & bit else lane for lane in range(WIDTH)]
        halves = constant(low), constant(lane + bit for lane in low)
        rows = [code.shuffle_vector(rows[i & ~bit], rows[i | bit], halves[bool(i & bit)]) for i in range(WIDTH)]
    for i, lanes in enumerate(rows):
        put(code, target, I32(i * WIDTH), lanes)


@primitive(lambda pointer, index: types.none(pointer, _INDEX))
def prefetch(code: Builder, pointer: Any, index: Any) -> None:
    """Start fetching into the second-level cache. Any address is harmless."""
    signature = ir.FunctionType(ir.VoidType(), [_BYTES, I32, I32, I32])
    function = cgutils.get_or_insert_function(code.module, signature, "llvm.prefetch.p0")
    code.call(function, [code.bitcast(code.gep(pointer, [index]), _BYTES), I32(0), I32(2), I32(1)])


def _state_at(code: Builder, pointer: Any, slot: Any, state: Any) -> Any:
    return code.gep(code.bitcast(pointer, state.type.as_pointer()), [slot])


@primitive(lambda pointer, slot, state: types.none(pointer, _INDEX, state))
def put_state(code: Builder, pointer: Any, slot: Any, state: Any) -> None:
    """Keep a tuple of lanes in scratch, which counts as an array of such tuples."""
    code.store(state, _state_at(code, pointer, slot, state), align=1)


@primitive(lambda pointer, slot, like: like(pointer, _INDEX, like))
def get_state(code: Builder, pointer: Any, slot: Any, like: Any) -> Any:
    """Read back what `put_state` kept. `like` is any tuple of the same types."""
    return code.load(_state_at(code, pointer, slot, like), align=1)
