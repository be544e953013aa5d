"""Dimensional analysis: how an operator passes on the scale of its inputs. units.py and levels.py both use it."""

import math
from collections.abc import Sequence

from sim_adapters.fastexpr.operators import OPERATORS
from sim_adapters.fastexpr.signature import Scaling
from sim_adapters.fastexpr.transform import constant_value
from sim_adapters.fastexpr.tree import Call, Constant, Expr

_THRESHOLDS = {
    "to_nan": ("value",),
    "tail": ("lower", "upper", "newval"),
    "left_tail": ("maximum",),
    "right_tail": ("minimum",),
    "ts_backfill": ("ignore",),
    "kth_element": ("ignore",),
    "normalize": ("limit",),
    "hump_decay": ("p",),
}
"""Attributes that are measured on the input's own scale."""

_REGRESSION = ((1, 0), (1, 0), (1, -1), (1, 0), (2, 0), (2, 0), (0, 0), (2, 0), (1, -1), (1, 0))
"""By `rettype`, the powers of y's and x's scale in the result."""


def fits_any_scale(expr: Expr) -> bool:
    """Whether it is the constant 0 or NaN, which can be added to or compared with a value of any unit."""
    return isinstance(expr, Constant) and (expr.value == 0 or math.isnan(expr.value))


def scale_degree(call: Call, degrees: Sequence[float]) -> float | None:
    """Give the k such that multiplying each input i by c ** degrees[i] multiplies the result by c ** k, or None."""
    if call.operator not in OPERATORS:
        return None
    if not any(degrees):
        return 0.0
    if _has_fixed_scale(call):
        return None
    result: float | None = None
    match OPERATORS[call.operator].scaling:
        case Scaling.SAME:
            result = 0.0 if call.attributes.get("usestd") else _shared(call, degrees, 0)
        case Scaling.COMPARE:
            result = None if _shared(call, degrees, 0) is None else 0.0
        case Scaling.BRANCH:
            result = _shared(call, degrees, 1)
        case Scaling.FREE:
            result = 0.0
        case Scaling.FIRST:
            result = degrees[0]
        case Scaling.SECOND:
            result = degrees[1]
        case Scaling.PRODUCT:
            result = sum(degrees)
        case Scaling.QUOTIENT:
            result = degrees[0] - degrees[1]
        case Scaling.INVERSE:
            result = -degrees[0]
        case Scaling.ROOT:
            result = degrees[0] / 2
        case Scaling.POWER:
            exponent = call.attributes["k"] if "k" in call.attributes else constant_value(call.inputs[1])
            if isinstance(exponent, int | float) and math.isfinite(exponent * degrees[0]):
                result = degrees[0] * exponent
        case Scaling.REGRESSION:
            of_y, of_x = _REGRESSION[int(str(call.attributes["rettype"]))]
            result = of_y * degrees[0] + of_x * degrees[1]
    return result


def _shared(call: Call, degrees: Sequence[float], first: int) -> float | None:
    """The one degree of the inputs from `first` on; None if they differ."""
    kinds = OPERATORS[call.operator].inputs
    found = {
        degrees[index]
        for index in range(first, len(degrees))
        if not fits_any_scale(call.inputs[index]) and kinds[index : index + 1] != ("GROUP",)
    }
    return None if len(found) > 1 else next(iter(found), 0.0)


def _has_fixed_scale(call: Call) -> bool:
    """Whether the call sets its input against a number other than 0."""
    attributes = call.attributes
    if call.operator == "multiply":
        return bool(attributes["filter"])
    if call.operator == "jump_decay":
        return not attributes["stddev"]
    if attributes.get("relative"):
        return False
    for name in _THRESHOLDS.get(call.operator, ()):
        value = attributes[name]
        if any(isinstance(x, float) and abs(x) > 0 for x in (value if isinstance(value, tuple) else (value,))):
            return True
    return False
