"""The signals that an alpha adds up, by which a sum is compared with its parts."""

from sim_adapters.eligibility import data_fields
from sim_adapters.fastexpr import Call, Expr, subexpressions

_STANDARDISING = frozenset(
    {"rank", "zscore", "quantile", "scale", "normalize", "group_rank", "group_zscore", "group_scale"}
    | {"ts_rank", "ts_zscore", "ts_quantile", "ts_scale"}
)


def terms_of(expr: Expr) -> list[list[str]]:
    """The data fields of each term, if the expression is a sum of standardised signals, and else nothing.

    What is done to the sum as a whole does not matter. `close - open` is no such sum, but one signal.
    """
    terms = _terms(expr)
    return [data_fields(term) for term in terms] if len(terms) > 1 else []


def _terms(expr: Expr) -> list[Expr]:
    if not isinstance(expr, Call):
        return [expr]
    signals = [part for part in expr.inputs if data_fields(part)]
    if expr.operator in ("add", "subtract"):
        terms = [term for part in signals for term in _terms(part)]
        return terms if all(map(_is_standardised, terms)) else [expr]
    if expr.operator == "trade_when":
        signals = [expr.inputs[1]]
    elif expr.operator.startswith("group_"):
        signals = [expr.inputs[0]]
    return inner if len(signals) == 1 and len(inner := _terms(signals[0])) > 1 else [expr]


def _is_standardised(term: Expr) -> bool:
    return any(isinstance(part, Call) and part.operator in _STANDARDISING for part in subexpressions(term))
