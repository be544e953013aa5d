"""The notation of Z. Kakushadze, "101 Formulaic Alphas" (2016), as the paper prints it.

Where the paper leaves a meaning open, this takes the one that its common implementations have.
"""

from sim_adapters.fastexpr.dialects.dialect import Dialect, Function
from sim_adapters.fastexpr.syntax import Spelling

_FROM_TODAY = "It counts days back from today, where alpha101 counts from the window's oldest day."
_SAMPLE = "That of alpha101 has the divisor d - 1, and FASTEXPR's d."
_DEVIATION = Function("x, d", "ts_std_dev(x, d) * sqrt(d / (d - 1))", "ts_std_dev", _SAMPLE)

ALPHA101 = Dialect(
    "alpha101",
    Spelling(name=r"[A-Za-z_][A-Za-z0-9_]*(?:\.[A-Za-z_]+)?", exponents=True, label=r"(?i:alpha) ?# ?[0-9]+ ?:"),
    {
        "delay": Function("x, d", lambda days: "x" if 0 <= days < 1 else "ts_delay(x, d)", "ts_delay"),
        "delta": Function("x, d", "ts_delta(x, d)", "ts_delta"),
        "sum": Function("x, d", "ts_sum(x, d)", "ts_sum"),
        "product": Function("x, d", "ts_product(x, d)", "ts_product"),
        "min": Function("x, d", "ts_min(x, d)", "ts_min"),
        "max": Function("x, d", "ts_max(x, d)", "ts_max"),
        "ts_argmax": Function("x, d", "d - ts_arg_max(x, d)", "ts_arg_max", _FROM_TODAY),
        "ts_argmin": Function("x, d", "d - ts_arg_min(x, d)", "ts_arg_min", _FROM_TODAY),
        "stddev": _DEVIATION,
        "ts_stddev": _DEVIATION,
        "correlation": Function("x, y, d", "ts_corr(x, y, d)", "ts_corr"),
        "covariance": Function("x, y, d", "ts_covariance(x, y, d) * (d / (d - 1))", "ts_covariance", _SAMPLE),
        "decay_linear": Function("x, d", "ts_decay_linear(x, d)", "ts_decay_linear"),
        "signedpower": Function("x, a", "signed_power(x, a)", "signed_power"),
        "scale": Function("x, a", "scale(x, scale=a)"),
        "indneutralize": Function("x, g", "group_neutralize(x, g)", "group_neutralize"),
    },
    data={r"adv([0-9]+)": r"ts_mean(volume, \1)", r"indclass\.(\w+)": r"\1"},
    window=lambda days: days // 1,
    overloads=lambda written, last: (
        last is None if written.lower() == "scale" else written.lower() in ("min", "max") and (last or 0) < 1
    ),
)
