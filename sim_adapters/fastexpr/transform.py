"""Questions about an expression, and expressions made from others."""

import functools
import math
import operator
from collections.abc import Callable

from sim_adapters.fastexpr.operators import OPERATORS
from sim_adapters.fastexpr.tree import Call, Constant, Expr, FieldRef, subexpressions

_MIRRORED = {"greater": "less", "less": "greater", "greater_equal": "less_equal", "less_equal": "greater_equal"}
_BARE_ON_THE_LEFT = {"add": ("add", "subtract", "reverse"), "multiply": ("multiply", "divide", "reverse")}
_REACH_PAST_WINDOW = {"ts_delay", "ts_delta", "ts_returns"}
_READ_YESTERDAY = {"log_diff", "ts_weighted_decay", "hump_decay", "jump_decay", "ts_delta_limit"}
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


def negate(expr: Expr) -> Expr:
    """Minus the expression. Negating twice gives the original."""
    if isinstance(expr, Constant):
        return Constant(0.0 - expr.value)
    if isinstance(expr, Call) and expr.operator == "reverse":
        return expr.inputs[0]
    return Call("reverse", (expr,))


def rewrite(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """The expression with `change` applied to each distinct part, inputs first."""
    done: dict[str, Expr] = {}
    for part in subexpressions(expr):
        rebuilt = part
        if isinstance(part, Call):
            inputs = tuple([done[x.key] for x in part.inputs])
            if inputs != part.inputs:
                rebuilt = Call(part.operator, inputs, part.attributes)
        done[part.key] = change(rebuilt)
    return done[expr.key]


@functools.lru_cache(maxsize=4096)
def ordered(expr: Expr) -> Expr:
    """Put operands that may swap places in a fixed order. The values stay the same, bit for bit."""
    return rewrite(expr, _order_operands)


def _order_operands(part: Expr) -> Expr:
    if isinstance(part, Call) and len(part.inputs) == 2:
        name, (left, right) = part.operator, part.inputs
        if name in _MIRRORED or (name in OPERATORS and OPERATORS[name].commutative):
            swapped = _MIRRORED.get(name, name)
            if (_place(name, right), swapped) < (_place(name, left), name):
                return Call(swapped, (right, left), part.attributes)
    return part


def _place(name: str, operand: Expr) -> tuple[int, str]:
    """As people write: first what would need brackets on the right, then a factor, and any other constant last."""
    if isinstance(operand, Constant):
        return 1 if name == "multiply" else 3, operand.key
    bare = isinstance(operand, Call) and operand.operator in _BARE_ON_THE_LEFT.get(name, ())
    return 0 if bare else 2, operand.key


def fields_of(expr: Expr) -> tuple[str, ...]:
    """The names of the fields that the expression reads, sorted."""
    return tuple(sorted(part.name for part in subexpressions(expr) if isinstance(part, FieldRef)))


def lookback(expr: Expr) -> int:
    """How many days before today its windows reach, all told.

    Operators that carry a state, such as `trade_when` and `hump`, remember further back than this.
    """
    days: dict[str, int] = {}
    for part in subexpressions(expr):
        if isinstance(part, Call):
            days[part.key] = _reach(part) + max((days.get(x.key, 0) for x in part.inputs), default=0)
    return days.get(expr.key, 0)


def _reach(call: Call) -> int:
    counts = {name: value for name, value in call.attributes.items() if isinstance(value, int)}
    days = counts.get("lookback", 1) - (call.operator not in _REACH_PAST_WINDOW) + counts.get("lag", 0)
    return max(days, int(call.operator in _READ_YESTERDAY))


def constant_value(expr: Expr) -> float | None:
    """The value of arithmetic on numbers, such as the window `21 * 3`: NaN if undefined, None if it holds data."""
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
