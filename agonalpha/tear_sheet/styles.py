"""The common factors that a signal may be exposed to, in FASTEXPR."""

from collections.abc import Collection

_MONEY_TRADED = "ts_mean({}, 63)"


def style_expressions(fields: Collection[str]) -> dict[str, str]:
    """The styles that a market with these fields has, by name. Without market caps, money traded stands for size."""
    sizes = {"cap": "cap", "amount": _MONEY_TRADED.format("amount"), "volume": _MONEY_TRADED.format("close * volume")}
    size = [("size", expression) for field, expression in sizes.items() if field in fields]
    return dict(size[:1]) | {
        "beta": "ts_regression(returns, group_mean(returns, 1, market), 252, rettype=2)",
        "volatility": "ts_std_dev(returns, 63)",
        "momentum": "ts_delay(close, 21) / ts_delay(close, 252)",
        "reversal": "-close / ts_delay(close, 21)",
    }
