"""The expressions of Microsoft's Qlib, such as `Mean($close, 5) / $close`, with the values that Qlib 0.9.7 gives."""

import math
from collections.abc import Callable

from sim_adapters.fastexpr.dialects.dialect import Dialect, Function, UntranslatableError
from sim_adapters.fastexpr.operators import MAX_WINDOW
from sim_adapters.fastexpr.syntax import Spelling

_LISTED = "trade_when(close == close, 0, -1)"
"""0 from a stock's first close on. Before that Qlib has no rows, where a comparison must not count as false."""
_COUNT = "n = ts_sum(x == x, d); "
_FLAT = "0.00002 * sqrt((d - 1) / d)"
"""Qlib takes a window for flat, and gives no correlation, if its sample deviation is 0.00002 or less."""
_SAMPLE = "Qlib's has the divisor n - 1, and FASTEXPR's n."
_FROM_TODAY = "It counts days back from today, where Qlib counts from the window's oldest day."
_NEGLIGIBLE = 1e-8
"""An exponential average is cut off where a day's weight falls below this share of today's."""


def _comparison(symbol: str, nearest: str) -> Function:
    """A comparison with a missing value is false."""
    return Function("x, y", f"add(x {symbol} y, 0, filter=true) + {_LISTED}", nearest)


def _lagged(operator: str) -> Callable[[float], str]:
    def write(days: float) -> str:
        if days < 0:
            raise UntranslatableError("A negative lag reads later days, as a label does. An alpha cannot.")
        if days == 0:
            raise UntranslatableError("A lag of 0 means the first day that Qlib happened to load. Give 1 or more.")
        return f"{operator}(x, d)"

    return write


def _exponential(span: float) -> str:
    """A span below 1 is the weight of the newest day."""
    if not span > 0:
        raise UntranslatableError("An exponential average needs a span above 0.")
    factor = 1 - (span if span < 1 else 2 / (span + 1))
    days = math.log(_NEGLIGIBLE) / math.log(min(max(factor, _NEGLIGIBLE), 1 - _NEGLIGIBLE))
    return f"ts_decay_exp_window(x, {min(MAX_WINDOW, math.ceil(days))}, factor={factor:.15f})"


def _overloads(written: str, last: float | None) -> bool:
    if written in ("max", "min", "greater", "less"):
        raise UntranslatableError(
            f"{written} means one thing in Qlib and another in FASTEXPR. Write Max or Min for a window, Greater or "
            "Less for the larger or smaller of two, and > or < to compare."
        )
    return written == "rank" and last is None


# fmt: off
_FUNCTIONS = {
    "Abs": Function("x", "abs(x)"),
    "Sign": Function("x", "sign(x)"),
    "Log": Function("x", "log(x)"),
    "Power": Function("x, y", "power(x, y)"),
    "Add": Function("x, y", "x + y"),
    "Sub": Function("x, y", "x - y", "subtract"),
    "Mul": Function("x, y", "x * y", "multiply"),
    "Div": Function("x, y", "x / y", "divide"),
    "Greater": Function("x, y", "max(x, y)", "max"),
    "Less": Function("x, y", "min(x, y)", "min"),
    "Gt": _comparison(">", "greater"),
    "Ge": _comparison(">=", "greater_equal"),
    "Lt": _comparison("<", "less"),
    "Le": _comparison("<=", "less_equal"),
    "Eq": _comparison("==", "equal"),
    "Ne": Function("x, y", f"!add(x == y, 0, filter=true) + {_LISTED}", "not_equal"),
    "And": Function("x, y", "x && y"),
    "Or": Function("x, y", "x || y"),
    "Not": Function("x", "!x"),
    "If": Function("c, x, y", "c ? x : y", "if_else"),
    "Ref": Function("x, d", _lagged("ts_delay"), "ts_delay"),
    "Delta": Function("x, d", _lagged("ts_delta"), "ts_delta"),
    "Mean": Function("x, d", lambda days: _exponential(days) if 0 < days < 1 else "ts_mean(x, d)", "ts_mean"),
    "Sum": Function("x, d", "ts_sum(x, d)", "ts_sum"),
    "Count": Function("x, d", f"ts_sum(!is_nan(x), d) + {_LISTED}"),
    "Max": Function("x, d", "ts_max(x, d)", "ts_max"),
    "Min": Function("x, d", "ts_min(x, d)", "ts_min"),
    "Med": Function("x, d", "ts_median(x, d)", "ts_median"),
    "Quantile": Function("x, d, q", "ts_percentage(x, d, percentage=q)", "ts_percentage"),
    "IdxMax": Function("x, d", "ts_index_of_max(x, d)", "ts_arg_max", _FROM_TODAY),
    "IdxMin": Function("x, d", "ts_index_of_min(x, d)", "ts_arg_min", _FROM_TODAY),
    "Rank": Function("x, d", _COUNT + "(ts_rank(x, d) * (n - 1) + 1) / n", "ts_rank"),
    "Mad": Function("x, d", "ts_mean_abs_dev(x, d)", "ts_mean_abs_dev"),
    "Std": Function("x, d", _COUNT + "ts_std_dev(x, d) * sqrt(n / (n - 1))", "ts_std_dev", _SAMPLE),
    "Var": Function("x, d", _COUNT + "ts_std_dev(x, d) ^ 2 * (n / (n - 1))"),
    "Skew": Function("x, d", _COUNT + "ts_skewness(x, d) * sqrt(n * (n - 1)) / (n - 2)", "ts_skewness"),
    "Kurt": Function("x, d", _COUNT + "((n + 1) * ts_kurtosis(x, d) + 6) * (n - 1) / (n - 2) / (n - 3)", "ts_kurtosis"),
    "Corr": Function("x, y, d", f"min(ts_std_dev(x, d), ts_std_dev(y, d)) > {_FLAT} ? ts_corr(x, y, d) : nan",
                     "ts_corr"),
    "Cov": Function("x, y, d", "n = ts_sum((x == x) * (y == y), d); ts_covariance(x, y, d) * (n / (n - 1))",
                    "ts_covariance", _SAMPLE),
    "Slope": Function("x, d", "ts_regression(x, ts_step(1), d, rettype=2)", "ts_regression"),
    "Rsquare": Function("x, d", f"ts_std_dev(x, d) > {_FLAT} ? ts_regression(x, ts_step(1), d, rettype=6) : nan",
                        "ts_regression"),
    "Resi": Function("x, d", "ts_regression(x, ts_step(1), d)", "ts_regression"),
    "EMA": Function("x, d", _exponential, "ts_decay_exp_window"),
    # The weights rise from 1 on the first of the window's rows and sum to 1. Qlib then divides by the count as well.
    "WMA": Function(
        "x, d",
        _COUNT + f"rows = ts_sum({_LISTED} + 1, d);"
        "(ts_decay_linear(x, d) * (d * (d + 1)) - 2 * (d - rows) * ts_sum(x, d)) / (rows * (rows + 1) * n)",
        "ts_decay_linear", "Qlib's is that divided by the number of days."),
}
# fmt: on

_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}

QLIB = Dialect(
    "qlib",
    Spelling(
        name=r"\$*[A-Za-z_][A-Za-z0-9_]*",
        exponents=True,
        powers=("**", "^"),
        negations="~",
        # As in Python, which is what reads Qlib's expressions.
        infix={symbol: (name, 1) for symbol, name in _COMPARISONS.items()}
        | {"|": ("or", 2), "&": ("and", 3), "+": ("add", 4), "-": ("sub", 4), "*": ("mul", 5), "/": ("div", 5)},
        unchained=1,
    ),
    _FUNCTIONS,
    data={r"\$change": "returns", r"\$(\w+)": r"\1"},
    window=lambda days: days or MAX_WINDOW,
    overloads=_overloads,
    refused={
        r"mask|changeinstrument": "It reads another instrument. Import that series as a field, and name the field.",
        r"tresample": "It changes the calendar, and every value here belongs to a trading day.",
        r"p|pref|\$\$.*": "It reads Qlib's point-in-time store. Import the figures as a field, and name the field.",
    },
    truths=frozenset({*_COMPARISONS.values(), "and", "or", "not"}),
    on_truths={"add": "or", "mul": "and"},
)
