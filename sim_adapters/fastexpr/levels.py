"""Whether an alpha depends on the level of prices. If it does, back-adjusted prices leak later splits into it.

Suppose that each stock's prices are multiplied by its own factor c, and its share counts divided by it. The analysis
follows the power of c in each part of the expression. It never passes an alpha that changes; it may fail one that does
not.

It fails every logarithm of a level, although a difference of two cancels c on paper: the rounding error that remains
grows with the level, and can be ranked. Evaluating such an alpha on rescaled prices decides it.
"""

from collections.abc import Mapping

from sim_adapters.catalogue import Field
from sim_adapters.fastexpr.operators import OPERATORS
from sim_adapters.fastexpr.printer import render
from sim_adapters.fastexpr.problems import shorten
from sim_adapters.fastexpr.scaling import scale_degree
from sim_adapters.fastexpr.tree import Call, Expr, FieldRef, subexpressions

_MAX_POWER = 4
"""Higher powers of a price or a volume overflow for some stocks, and where they do tells of the level."""


def is_level_free(expr: Expr, fields: Mapping[str, Field]) -> bool:
    """Whether the values stay the same when each stock's prices are rescaled, going by `Field.price_power`."""
    return _dependent_part(expr, fields) is None


def _dependent_part(expr: Expr, fields: Mapping[str, Field]) -> Expr | None:
    """The first part that carries a level to where nothing cancels it; None if there is none."""
    powers: dict[str, float] = {}
    for part in subexpressions(expr):
        if isinstance(part, FieldRef) and part.name in fields:
            powers[part.key] = fields[part.name].price_power
        elif isinstance(part, Call) and any(inputs := [powers.get(x.key, 0) for x in part.inputs]):
            operator = OPERATORS.get(part.operator)
            power = None if operator is None or operator.mixes_stocks else scale_degree(part, inputs)
            if power is None or abs(power) > _MAX_POWER:
                return next(x for x in part.inputs if powers.get(x.key))
            powers[part.key] = power
    return expr if powers.get(expr.key) else None


def level_advice(expr: Expr, fields: Mapping[str, Field]) -> str | None:
    """How to mend an expression that is not level-free, naming the part at fault; None if it is level-free."""
    part = _dependent_part(expr, fields)
    if part is None:
        return None
    text = shorten(render(part).rpartition("; ")[2])
    return (
        f'"{text}" depends on the level of prices or share counts, which back-adjustment lets know of later splits. '
        "Before it meets a constant or other stocks, divide it by something of the same scale "
        "(ts_delta(close, 5) / close, volume / ts_mean(volume, 20)), multiply shares by a price (volume * close), "
        "or set it against its own history (ts_zscore, ts_rank)."
    )
