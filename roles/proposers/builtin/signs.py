"""Which expressions are sure to keep one sign. A ratio whose denominator crosses zero ranks stocks by noise."""

from sim_adapters.fastexpr import Call, Constant, Expr, FieldRef, subexpressions

_POSITIVE_FIELDS = frozenset(
    {"open", "high", "low", "close", "vwap", "volume", "adv20", "amount", "cap", "market_cap", "sharesout"}
    | {"assets", "total_assets", "sales", "revenue"}
)
_NEVER_NEGATIVE = frozenset({"abs", "sqrt", "exp", "rank", "group_rank", "ts_std_dev", "vec_count", "vec_stddev"})
_SIGN_KEEPING = frozenset(
    {"add", "multiply", "divide", "min", "max", "power", "ts_delay", "ts_backfill", "ts_sum", "ts_mean", "ts_median"}
    | {"ts_min", "ts_max", "ts_decay_linear", "vec_avg", "vec_sum", "vec_min", "vec_max"}
)
_HIGH, _LOW = FieldRef("high"), FieldRef("low")


def is_non_negative(expr: Expr) -> bool:
    """Whether its form alone shows that it is never below zero."""
    match expr:
        case Constant(value):
            return value >= 0
        case FieldRef(name):
            return name in _POSITIVE_FIELDS
        case Call("subtract", (left, right)):
            return (left, right) == (_HIGH, _LOW) or (right == Constant(1.0) and _is_high_over_low(left))
    assert isinstance(expr, Call)
    return expr.operator in _NEVER_NEGATIVE or (
        expr.operator in _SIGN_KEEPING and all(map(is_non_negative, expr.inputs))
    )


def _is_high_over_low(expr: Expr) -> bool:
    return isinstance(expr, Call) and (expr.operator, expr.inputs) == ("divide", (_HIGH, _LOW))


def divides_safely(expr: Expr) -> bool:
    """Whether every denominator in it is sure not to cross zero."""
    calls = (part for part in subexpressions(expr) if isinstance(part, Call))
    return all(is_non_negative(call.inputs[-1]) for call in calls if call.operator in ("divide", "inverse"))
