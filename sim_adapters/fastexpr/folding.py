"""The value of an expression that holds no data, such as the window `21 * 3`."""

import functools
import math
import operator
from collections.abc import Callable

from sim_adapters.fastexpr.tree import Call, Constant, Expr, subexpressions

_BINARY: dict[str, Callable[[float, float], float]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": math.pow,
    "max": max,
    "min": min,
}
_UNARY: dict[str, Callable[[float], float]] = {"reverse": operator.neg, "abs": abs, "sqrt": math.sqrt}


def constant_value(expr: Expr) -> float | None:
    """None unless it is arithmetic on numbers; NaN if that overflows or is undefined. Floats keep each step cheap."""
    if not isinstance(expr, Call):
        return expr.value if isinstance(expr, Constant) else None
    if expr.operator not in _BINARY and expr.operator not in _UNARY:
        return None
    values: dict[str, float] = {}
    for part in subexpressions(expr):
        if isinstance(part, Constant):
            values[part.key] = part.value
        elif isinstance(part, Call) and (part.operator in _BINARY or part.operator in _UNARY):
            values[part.key] = _apply(part.operator, [values[x.key] for x in part.inputs])
        else:
            return None
    return values[expr.key]


def _apply(name: str, inputs: list[float]) -> float:
    if any(map(math.isnan, inputs)):
        return math.nan
    try:
        value = _UNARY[name](inputs[0]) if name in _UNARY else functools.reduce(_BINARY[name], inputs)
    except (ArithmeticError, ValueError):
        return math.nan
    return value if math.isfinite(value) else math.nan
