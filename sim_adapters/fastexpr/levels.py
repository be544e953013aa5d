"""Whether an alpha depends on the level of prices, which back-adjustment lets know of later splits.

Each stock's prices are multiplied by its own factor c, and its share counts divided by it. The analysis follows what
that does to each part of the expression. It never passes an alpha that changes by more than rounding; it may fail one
that does not change.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from sim_adapters.catalogue import Field
from sim_adapters.fastexpr.folding import constant_value
from sim_adapters.fastexpr.operators import OPERATORS
from sim_adapters.fastexpr.printer import render
from sim_adapters.fastexpr.problems import shorten
from sim_adapters.fastexpr.scaling import degree
from sim_adapters.fastexpr.signature import Scaling
from sim_adapters.fastexpr.tree import Call, Constant, Expr, FieldRef, subexpressions


class _Level(NamedTuple):
    """A value x becomes `x * c ** power + offset * log(c)`. At most one of the two is not zero."""

    power: float = 0.0
    offset: float = 0.0


_FREE = _Level()

# fmt: off
_CANCEL_OFFSETS = {
    "is_nan", "ts_delta", "ts_std_dev", "ts_av_diff", "ts_zscore", "ts_rank", "ts_scale", "ts_quantile", "ts_arg_max",
    "ts_arg_min", "ts_corr", "ts_covariance", "ts_count_nans", "days_from_last_change", "ts_max_diff", "ts_min_diff",
    "ts_moment", "ts_skewness", "ts_kurtosis", "ts_co_skewness", "ts_co_kurtosis", "ts_entropy", "ts_theilsen",
}
# fmt: on
_KEEP_OFFSETS = {"max", "min", "purify", "pasteurize", "ts_delay", "ts_weighted_decay"}
"""No window's mean or median is among them: with NaN handling on, an empty window gives 0 at every level."""
_MAX_POWER = 4
"""Higher powers of a price or a volume overflow for some stocks, and where they do tells of the level."""


def is_level_free(expr: Expr, fields: Mapping[str, Field]) -> bool:
    """Whether the values stay the same when each stock's prices are rescaled, going by `Field.price_power`."""
    return level_dependent_part(expr, fields) is None


def level_dependent_part(expr: Expr, fields: Mapping[str, Field]) -> Expr | None:
    """The first part that carries a level to where nothing cancels it; None if there is none."""
    levels: dict[str, _Level] = {}
    for part in subexpressions(expr):
        if isinstance(part, Call):
            inputs = [levels[x.key] for x in part.inputs]
            level = _through(part, inputs) if any(map(any, inputs)) else _FREE
            if level is None or abs(level.power) > _MAX_POWER:
                return next(x for x in part.inputs if levels[x.key] != _FREE)
        elif isinstance(part, FieldRef) and part.name in fields:
            level = _Level(fields[part.name].price_power)
        else:
            level = _FREE
        levels[part.key] = level
    return None if levels[expr.key] == _FREE else expr


def level_advice(expr: Expr, fields: Mapping[str, Field]) -> str | None:
    """How to mend an expression that is not level-free, naming the part at fault; None if it is level-free."""
    part = level_dependent_part(expr, fields)
    if part is None:
        return None
    text = shorten(render(part).rpartition("; ")[2])
    return (
        f'"{text}" depends on the level of prices or share counts, which back-adjustment lets know of later splits. '
        "Before it meets a constant or other stocks, divide it by something of the same scale "
        "(ts_delta(close, 5) / close, volume / ts_mean(volume, 20)), multiply shares by a price (volume * close), "
        "or set it against its own history (ts_zscore, ts_rank)."
    )


def _through(call: Call, inputs: list[_Level]) -> _Level | None:
    operator = OPERATORS.get(call.operator)
    if operator is None or operator.mixes_stocks:
        return None
    if any(level.offset for level in inputs):
        return _through_offsets(call, inputs)
    if operator.scaling is Scaling.LOG:
        return _Level(offset=inputs[0].power)
    power = degree(call, [level.power for level in inputs])
    return None if power is None else _Level(power)


def _through_offsets(call: Call, inputs: list[_Level]) -> _Level | None:
    """The rules for a call on the logarithm of a level."""
    name, attributes = call.operator, call.attributes
    powers, offsets = [level.power for level in inputs], [level.offset for level in inputs]
    if name in _CANCEL_OFFSETS or (name == "ts_regression" and attributes["rettype"] not in (1, 3, 9)):
        power = degree(call, powers)
        return None if power is None else _Level(power)
    if name == "if_else" and not offsets[0] and not any(powers[1:]):
        return _shared_offset(call.inputs[1:], offsets[1:])
    if name == "trade_when" and not offsets[0] and not offsets[2]:
        return inputs[1]
    if any(powers) or attributes.get("filter"):
        return None
    if OPERATORS[name].scaling is Scaling.COMPARE:
        return None if _shared_offset(call.inputs, offsets) is None else _FREE
    if name in _KEEP_OFFSETS:
        return _shared_offset(call.inputs, offsets)
    return _arithmetic_on_offsets(call, offsets)


def _shared_offset(inputs: tuple[Expr, ...], offsets: list[float]) -> _Level | None:
    pairs = zip(inputs, offsets, strict=True)
    found = {offset for x, offset in pairs if not (isinstance(x, Constant) and math.isnan(x.value))}
    return _Level(offset=found.pop()) if len(found) == 1 else None


def _arithmetic_on_offsets(call: Call, offsets: list[float]) -> _Level | None:
    match call.operator, offsets:
        case "exp", [offset]:
            return _Level(power=offset)
        case "reverse", [offset]:
            return _Level(offset=-offset)
        case "add", _:
            return _Level(offset=sum(offsets))
        case "subtract", [first, *others]:
            return _Level(offset=first - sum(others))
        case "multiply", [left, right] if factor := constant_value(call.inputs[1 if left else 0]):
            return _Level(offset=(left + right) * factor)
        case "divide", [offset, _] if divisor := constant_value(call.inputs[1]):
            return _Level(offset=offset / divisor)
    return None
