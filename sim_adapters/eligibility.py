"""What an expression may use if BRAIN is to class it as a Power Pool alpha, or as a single-dataset one."""

from sim_adapters.catalogue import Catalogue
from sim_adapters.fastexpr import Call, Expr, fields_of, subexpressions

POWER_POOL_OPERATORS, POWER_POOL_FIELDS = 8, 3
FREE_FIELDS = ("country", "currency", "exchange", "market", "sector", "industry", "subindustry")
FREE_OPERATORS = ("ts_backfill", "group_backfill")


def data_fields(expr: Expr) -> list[str]:
    """The fields that count: all but the standard groups."""
    return sorted(name for name in fields_of(expr) if name not in FREE_FIELDS)


def datasets_of(expr: Expr, catalogue: Catalogue) -> list[str]:
    """The datasets of those of its `data_fields` that the catalogue has."""
    return sorted({catalogue.fields[name].dataset for name in data_fields(expr) if name in catalogue.fields})


def power_pool_breach(expr: Expr) -> str | None:
    """Why the expression is too large for the Power Pool, if it is. A part that is used twice counts twice."""
    sizes: dict[str, int] = {}
    for part in subexpressions(expr):
        if isinstance(part, Call):
            sizes[part.key] = (part.operator not in FREE_OPERATORS) + sum(sizes.get(x.key, 0) for x in part.inputs)
    for what, used, limit in (
        ("operators besides backfills", sizes.get(expr.key, 0), POWER_POOL_OPERATORS),
        ("fields besides groups", len(data_fields(expr)), POWER_POOL_FIELDS),
    ):
        if used > limit:
            return f"The expression uses {used} {what}, and the Power Pool allows {limit}. Simplify it."
    return None
