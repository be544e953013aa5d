"""Lanes: eight numbers that a kernel treats as one.

Numba vectorises a loop only when it can prove that safe, which fails for most of what an operator does. This Numba type
is an LLVM vector, so code that uses it is SIMD by construction, in whatever instructions the machine has. Arithmetic
and comparisons work as on NumPy arrays, a scalar stands for eight copies of itself, and lanes of different types
meet only through a conversion. The functions here exist only inside kernels.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

WIDTH = 8

Lanes: TypeAlias = Any
Builder: TypeAlias = Any
"""The LLVM builder that a primitive writes its instructions to."""
Typer: TypeAlias = Callable[..., Any]

I32 = ir.IntType(32)


class LanesType(types.Type):  # type: ignore[misc]
    """Numba's type for eight numbers of one `dtype`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"lanes({dtype})")


@register_model(LanesType)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: LanesType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), WIDTH))


MASK, INTS = LanesType(types.boolean), LanesType(types.int32)


def primitive(typer: Typer, name: Any = None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a function that writes LLVM instructions callable in kernels, under its own name or as the operator `name`.

    `typer` maps argument types to a signature. The function gets the builder and then each argument's value; the
    builder also carries Numba's `context`, the `signature` and the LLVM type of the `result`.
    """

    def declare(emit: Callable[..., Any]) -> Callable[..., Any]:
        class Template(AbstractTemplate):  # type: ignore[misc]
            key = name or emit

            def generic(self, arguments: Any, keywords: Any) -> Any:
                if name is None or any(isinstance(kind, LanesType) for kind in arguments):
                    return typer(*map(types.unliteral, arguments))
                return None

        def lower(context: Any, code: Builder, signature: Any, values: Any) -> Any:
            code.context, code.signature = context, signature
            code.result = context.get_value_type(signature.return_type)
            result = emit(code, *values)
            return context.get_dummy_value() if result is None else result

        infer_global(Template.key, types.Function(Template))
        for pattern in [(LanesType,), (LanesType, types.Any), (types.Number, LanesType)] if name else []:
            lower_builtin(name, *pattern)(lower)
        if name is None:
            lower_builtin(emit, types.VarArg(types.Any))(lower)
        return emit

    return declare


def constant(values: Any, element: Any = I32) -> Any:
    """Make an LLVM vector of these values."""
    return ir.Constant(ir.VectorType(element, WIDTH), list(values))


def broadcast(code: Builder, value: Any) -> Any:
    """Put a scalar in every lane. Lanes stay as they are."""
    if isinstance(value.type, ir.VectorType):
        return value
    blank = ir.Constant(ir.VectorType(value.type, WIDTH), ir.Undefined)
    return code.shuffle_vector(code.insert_element(blank, value, I32(0)), blank, constant([0] * WIDTH))


def call(code: Builder, name: str, result: Any, vector: Any, *arguments: Any) -> Any:
    """Call the LLVM intrinsic `name`, in its form for the type `vector`."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    full_name = f"llvm.{name}.v{WIDTH}{vector.element.intrinsic_name}"
    return code.call(cgutils.get_or_insert_function(code.module, signature, full_name), arguments)


def _is_whole(vector: Any) -> bool:
    return isinstance(vector.element, ir.IntType)


def _alike(*kinds: Any) -> Any:
    """All operands and the result are lanes of one type."""
    lanes = next(kind for kind in kinds if isinstance(kind, LanesType))
    return lanes(*(lanes if isinstance(kind, LanesType) else lanes.dtype for kind in kinds))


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
    primitive(lambda a, b: MASK(*_alike(a, b).args), getattr(operator, name))(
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


@primitive(INTS)
def one_if(code: Builder, mask: Any) -> Any:
    """Give integers: 1 where the mask is true, else 0."""
    return code.zext(mask, code.result)


@primitive(MASK)
def valid(code: Builder, a: Any) -> Any:
    """Give the mask of the lanes that are not NaN."""
    return _compare(code, "==", a, a)


@primitive(_alike)
def finite(code: Builder, a: Any) -> Any:
    """NaN in place of infinity, and 0 in place of -0."""
    return multiply_add(code, a, a.type.element(-0.0), a)


def _declare_conversion(dtype: Any) -> Callable[..., Any]:
    def emit(code: Builder, a: Any) -> Any:
        a, target = broadcast(code, a), code.result
        if a.type == target:
            return a
        if _is_whole(a.type) and _is_whole(target):
            return (code.sext if a.type.element.width < target.element.width else code.trunc)(a, target)
        if _is_whole(a.type) or _is_whole(target):
            return (code.sitofp if _is_whole(a.type) else code.fptosi)(a, target)
        return (code.fpext if dtype == types.float64 else code.fptrunc)(a, target)

    return primitive(lambda a: LanesType(dtype)(a if isinstance(a, LanesType) else dtype))(emit)


# Each makes lanes of its type from a scalar or from other lanes.
singles, doubles = _declare_conversion(types.float32), _declare_conversion(types.float64)
ints, longs = _declare_conversion(types.int32), _declare_conversion(types.int64)

_TWINS = {types.float32: types.int32, types.float64: types.int64}
_TWINS |= {whole: real for real, whole in _TWINS.items()}


@primitive(lambda a: LanesType(_TWINS[a.dtype])(a))
def reinterpret(code: Builder, a: Any) -> Any:
    """The bits of floats as integers of the same size, or the reverse."""
    return code.bitcast(a, code.result)


@primitive(INTS)
def lane_numbers(code: Builder) -> Any:
    """Give the integers 0 to 7."""
    return constant(range(WIDTH))


@primitive(lambda count: MASK(types.int32))
def first_lanes(code: Builder, count: Any) -> Any:
    """Give the mask of the first `count` lanes."""
    return _compare(code, "<", constant(range(WIDTH)), count)


@primitive(types.int64)
def bits(code: Builder, mask: Any) -> Any:
    """Pack a mask into a number whose bit i is lane i, and which is 0 if no lane is true."""
    return code.zext(code.bitcast(mask, ir.IntType(WIDTH)), code.result)


@primitive(lambda a: a.dtype(a))
def greatest(code: Builder, a: Any) -> Any:
    """Give the greatest of eight integers, as a scalar."""
    return call(code, "vector.reduce.smax", code.result, a.type, a)
