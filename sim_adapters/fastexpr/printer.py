"""From an expression to text that BRAIN accepts."""

import itertools
import math
from collections import Counter
from decimal import Decimal

from sim_adapters.fastexpr.operators import MAX_OPERATORS, OPERATORS
from sim_adapters.fastexpr.syntax import INFIX
from sim_adapters.fastexpr.tree import Attribute, Call, Constant, Expr, FieldRef, subexpressions

# No recorded alpha has ||, ! or ^, so those print as calls. BRAIN's precedence is known only for arithmetic, so
# comparisons and && are bracketed wherever they meet, and so is a negated operand on the right.
_SYMBOLS = {name: (symbol, rank) for symbol, (name, rank) in INFIX.items() if name != "or"}
_SUM, _PREFIX, _ATOM = _SYMBOLS["add"][1], 7, 8
_WORTH_A_NAME = 4
"""A repeated part with fewer operators than this reads better written out."""


def render(expr: Expr) -> str:
    """Readable text that parses back to the same expression. Large repeated parts become variables."""
    parts = subexpressions(expr)
    named, _ = _layout(parts)
    taken = {part.name for part in parts if isinstance(part, FieldRef)}
    names = (name for number in itertools.count(1) if (name := f"subexpr_{number}") not in taken)
    statements: list[str] = []
    texts: dict[str, tuple[str, int]] = {}
    for part in parts:
        if isinstance(part, Call):
            texts[part.key] = _call(part, [texts[x.key] for x in part.inputs])
            if part.key in named:
                name = next(names)
                statements.append(f"{name} = {texts[part.key][0]}")
                texts[part.key] = name, _ATOM
        else:
            texts[part.key] = _number(part.value) if isinstance(part, Constant) else part.name, _ATOM
    return "; ".join([*statements, texts[expr.key][0]])


def operator_count(expr: Expr) -> int:
    """How many operators BRAIN counts in `render(expr)`."""
    return _layout(subexpressions(expr))[1]


def _layout(parts: list[Expr]) -> tuple[set[str], int]:
    """The keys of the parts that become variables, and the operator count that results."""
    calls = [part for part in parts if isinstance(part, Call)]
    uses = Counter([x.key for call in calls for x in call.inputs if isinstance(x, Call)])
    if len(uses) == uses.total():
        return set(), len(calls)
    named: dict[str, int] = {}
    inline: dict[str, int] = {}
    for call in calls:
        size = 1 + sum(inline.get(x.key, 0) for x in call.inputs)
        (named if uses[call.key] > 1 and size >= _WORTH_A_NAME else inline)[call.key] = size
    count = sum(named.values()) + inline[calls[-1].key]
    if count <= MAX_OPERATORS:
        return set(named), count
    return {key for key, times in uses.items() if times > 1}, len(calls)


def _call(call: Call, inputs: list[tuple[str, int]]) -> tuple[str, int]:
    """The text, and how tightly it binds."""
    attributes = _attributes(call) if call.attributes else []
    if call.operator == "reverse":
        return "-" + _bracket(inputs[0], _ATOM), _PREFIX
    if call.operator in _SYMBOLS and len(inputs) == 2 and not attributes:
        symbol, rank = _SYMBOLS[call.operator]
        left, right = _bracket(inputs[0], max(rank, _SUM)), _bracket(inputs[1], max(rank + 1, _SUM))
        return f"{left} {symbol} {f'({right})' if inputs[1][1] == _PREFIX else right}", rank
    return f"{call.operator}({', '.join([text for text, _ in inputs] + attributes)})", _ATOM


def _bracket(operand: tuple[str, int], least: int) -> str:
    text, rank = operand
    return text if rank >= least else f"({text})"


def _attributes(call: Call) -> list[str]:
    declared = OPERATORS[call.operator].attributes if call.operator in OPERATORS else {}
    words = [str(call.attributes["lookback"])] if "lookback" in call.attributes else []
    for name, value in call.attributes.items():
        if name == "lookback" or (name == "buckets" and declared and call.attributes.get("range")):
            continue
        parameter = declared.get(name)
        if parameter is None or value != parameter.default:
            words.append(f"{parameter.spelling if parameter else name}={_attribute(name, value)}")
    return words


def _attribute(name: str, value: Attribute) -> str:
    if isinstance(value, tuple):
        return '"' + (" " if name == "ignore" else ",").join(map(_number, value)).replace("nan", "NaN") + '"'
    if isinstance(value, str):
        return f"'{value}'" if '"' in value else f'"{value}"'
    return _number(value) if isinstance(value, float) else str(value).lower()


def _number(value: float) -> str:
    """The shortest digits that read back exactly, with no exponent, which BRAIN refuses."""
    return "nan" if math.isnan(value) else format(Decimal(repr(value)), "f").removesuffix(".0")
