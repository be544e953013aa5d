"""Lanes: WIDTH numbers that a kernel treats as one. No result may depend on WIDTH, which differs between processors.

Numba vectorises a loop only when it can prove that safe, which fails for most of what an operator does. This Numba type
is an LLVM vector, so code that uses it is SIMD by construction, in whatever instructions the machine has. Arithmetic
and comparisons work as on NumPy arrays, a scalar stands for a copy in each lane, and lanes of different types
meet only through a conversion. The functions here exist only inside kernels.
"""

# ruff: noqa: PLW0108 (a lambda puts off the import of Numba)

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from sim_adapters.local.engine.simd.jit import LazyModule, compiler, declarations
from sim_adapters.local.engine.simd.machine_code import processor_features

ir, types, cgutils = LazyModule("llvmlite.ir"), LazyModule("numba.core.types"), LazyModule("numba.core.cgutils")

WIDTH_BITS = 4 if "+avx512vl" in processor_features() else 3
WIDTH = 1 << WIDTH_BITS
"""As many singles as a register holds: 16 with AVX-512, and otherwise 8."""

Lanes: TypeAlias = Any
Builder: TypeAlias = Any
"""The LLVM builder that a primitive writes its instructions to."""
Typer: TypeAlias = Callable[..., Any]


def lanes_of(dtype: Any) -> Any:
    """Give Numba's type for lanes of that type of number. Calling it with argument types gives a signature."""
    return compiler.LanesType(dtype, WIDTH)


def i32(value: int) -> Any:
    """Make a 32-bit constant for LLVM."""
    return ir.IntType(32)(value)


def primitive(typer: Typer, name: Any = None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a function that writes LLVM instructions callable in kernels, under its own name or as the operator `name`.

    `typer` maps argument types to a signature. The function gets the builder and then each argument's value; the
    builder also carries Numba's `context`, the `signature` and the LLVM type of the `result`.
    """

    def declare(emit: Callable[..., Any]) -> Callable[..., Any]:
        declarations.append(lambda: compiler.declare_primitive(typer, emit, name))
        return emit

    return declare


def constant(values: Any) -> Any:
    """Make an LLVM vector of these 32-bit integers."""
    return ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), list(values))


def broadcast(code: Builder, value: Any) -> Any:
    """Put a scalar in every lane. Lanes stay as they are."""
    if isinstance(value.type, ir.VectorType):
        return value
    blank = ir.Constant(ir.VectorType(value.type, WIDTH), ir.Undefined)
    return code.shuffle_vector(code.insert_element(blank, value, i32(0)), blank, constant([0] * WIDTH))


def call(code: Builder, name: str, result: Any, vector: Any, *arguments: Any) -> Any:
    """Call the LLVM intrinsic `name`, in its form for the type `vector`."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    full_name = f"llvm.{name}.v{WIDTH}{vector.element.intrinsic_name}"
    return code.call(cgutils.get_or_insert_function(code.module, signature, full_name), arguments)


def _is_whole(vector: Any) -> bool:
    return isinstance(vector.element, ir.IntType)


def _is_lanes(kind: Any) -> bool:
    return isinstance(kind, compiler.LanesType)


def _gives(dtype: str) -> Typer:
    """The result is lanes of that type, whatever the operands."""
    return lambda *kinds: lanes_of(getattr(types, dtype))(*kinds)


def _alike(*kinds: Any) -> Any:
    """All operands and the result are lanes of one type."""
    lanes = next(kind for kind in kinds if _is_lanes(kind))
    return lanes(*(lanes if _is_lanes(kind) else lanes.dtype for kind in kinds))


def _compare(code: Builder, symbol: str, a: Any, b: Any) -> Any:
    a, b = broadcast(code, a), broadcast(code, b)
    if _is_whole(a.type):
        return code.icmp_signed(symbol, a, b)
    return code.fcmp_unordered(symbol, a, b) if symbol == "!=" else code.fcmp_ordered(symbol, a, b)


def _declare_arithmetic(name: str, whole: str, real: str) -> None:
    def emit(code: Builder, a: Any, b: Any) -> Any:
        return getattr(code, whole if _is_whole(code.result) else real)(broadcast(code, a), broadcast(code, b))

    primitive(_alike, getattr(operator, name))(emit)
    primitive(_alike, getattr(operator, "i" + name.rstrip("_")))(emit)


def _declare_comparison(name: str, symbol: str) -> None:
    primitive(lambda a, b: _gives("boolean")(*_alike(a, b).args), getattr(operator, name))(
        lambda code, a, b: _compare(code, symbol, a, b)
    )


for _name in ("add", "sub", "mul"):
    _declare_arithmetic(_name, _name, "f" + _name)
for _name, _instruction in {"and_": "and_", "or_": "or_", "xor": "xor", "lshift": "shl", "rshift": "ashr"}.items():
    _declare_arithmetic(_name, _instruction, _instruction)
_declare_arithmetic("truediv", "sdiv", "fdiv")
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _declare_comparison(_name, _symbol)
primitive(_alike, operator.invert)(lambda code, a: code.not_(a))
primitive(_alike, operator.neg)(lambda code, a: code.sub(a.type(None), a) if _is_whole(a.type) else code.fneg(a))
primitive(_alike, abs)(lambda code, a: call(code, "fabs", a.type, a.type, a))


def _declare_function(name: str) -> Callable[..., Any]:
    def emit(code: Builder, *values: Any) -> Any:
        return call(code, name, code.result, code.result, *(broadcast(code, value) for value in values))

    return primitive(_alike)(emit)


sqrt, floor, copysign = _declare_function("sqrt"), _declare_function("floor"), _declare_function("copysign")
multiply_add = _declare_function("fmuladd")


@primitive(lambda mask, a, b: _alike(a, b).return_type(mask, *_alike(a, b).args))
def where(code: Builder, mask: Any, a: Any, b: Any) -> Any:
    """Take `a` in the lanes where the mask is true, and `b` in the rest."""
    return code.select(mask, broadcast(code, a), broadcast(code, b))


@primitive(_alike)
def lesser(code: Builder, a: Any, b: Any) -> Any:
    """The lesser of each pair, and `b` if either is NaN."""
    return code.select(_compare(code, "<", a, b), broadcast(code, a), broadcast(code, b))


@primitive(_alike)
def greater(code: Builder, a: Any, b: Any) -> Any:
    """The greater of each pair, and `b` if either is NaN."""
    return code.select(_compare(code, ">", a, b), broadcast(code, a), broadcast(code, b))


@primitive(_gives("int32"))
def one_if(code: Builder, mask: Any) -> Any:
    """Give integers: 1 where the mask is true, else 0."""
    return code.zext(mask, code.result)


@primitive(_gives("boolean"))
def valid(code: Builder, a: Any) -> Any:
    """Give the mask of the lanes that are not NaN."""
    return _compare(code, "==", a, a)


@primitive(_alike)
def finite(code: Builder, a: Any) -> Any:
    """NaN in place of infinity, and 0 in place of -0."""
    return multiply_add(code, a, a.type.element(-0.0), a)


def _declare_conversion(dtype: str) -> Callable[..., Any]:
    def emit(code: Builder, a: Any) -> Any:
        a, target = broadcast(code, a), code.result
        if a.type == target:
            return a
        if _is_whole(a.type) and _is_whole(target):
            return (code.sext if a.type.element.width < target.element.width else code.trunc)(a, target)
        if _is_whole(a.type) or _is_whole(target):
            return (code.sitofp if _is_whole(a.type) else code.fptosi)(a, target)
        return (code.fpext if dtype == "float64" else code.fptrunc)(a, target)

    return primitive(lambda a: _gives(dtype)(a if _is_lanes(a) else getattr(types, dtype)))(emit)


# Each makes lanes of its type from a scalar or from other lanes.
singles, doubles = _declare_conversion("float32"), _declare_conversion("float64")
ints, longs = _declare_conversion("int32"), _declare_conversion("int64")

_TWINS = {"float32": "int32", "int32": "float32", "float64": "int64", "int64": "float64"}


@primitive(lambda a: _gives(_TWINS[a.dtype.name])(a))
def reinterpret(code: Builder, a: Any) -> Any:
    """The bits of floats as integers of the same size, or the reverse."""
    return code.bitcast(a, code.result)


@primitive(_gives("int32"))
def lane_numbers(code: Builder) -> Any:
    """Give the integers from 0, one in each lane."""
    return constant(range(WIDTH))


@primitive(lambda count: _gives("boolean")(types.int32))
def first_lanes(code: Builder, count: Any) -> Any:
    """Give the mask of the first `count` lanes."""
    return _compare(code, "<", constant(range(WIDTH)), count)


@primitive(lambda mask: types.int64(mask))
def bits(code: Builder, mask: Any) -> Any:
    """Pack a mask into a number whose bit i is lane i, and which is 0 if no lane is true."""
    return code.zext(code.bitcast(mask, ir.IntType(WIDTH)), code.result)


@primitive(lambda number: types.int64(types.int64))
def lowest_bit(code: Builder, number: Any) -> Any:
    """Give the place of the lowest bit that is set, of which there must be one: the first true lane of `bits`."""
    return code.cttz(number, cgutils.true_bit)


@primitive(lambda mask: types.int64(mask))
def count_true(code: Builder, mask: Any) -> Any:
    """Count the lanes in which the mask is true."""
    return code.ctpop(bits(code, mask))


@primitive(lambda a: a.dtype(a))
def greatest(code: Builder, a: Any) -> Any:
    """Give the greatest of the lanes' integers, as a scalar."""
    return call(code, "vector.reduce.smax", code.result, a.type, a)
