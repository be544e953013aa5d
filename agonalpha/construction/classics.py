"""The classic library: well-known price and volume features that every model starts from.

None has a sign or a weight here. Both are fitted on the search period, and on a market where the library predicts
nothing it gets no weight.
"""

from agonalpha.construction.features import Feature
from sim_adapters.fastexpr import canonical, fields_of, parse
from sim_adapters.protocol import Platform
from sim_adapters.records import Alpha

_MARKET = "group_mean(returns, 1, market)"

CLASSICS: tuple[tuple[str, str, tuple[int, ...]], ...] = (
    ("past return", "close / ts_delay(close, {d})", (1, 5, 20, 60)),
    ("momentum without the last month", "ts_delay(close, 20) / ts_delay(close, {d})", (120, 240)),
    ("return a year ago", "ts_delay(ts_sum(returns, {d}), 225)", (20,)),
    ("distance from the moving average", "close / ts_mean(close, {d})", (5, 20, 60)),
    ("distance from the high", "close / ts_max(high, {d})", (20, 240)),
    ("distance from the low", "close / ts_min(low, {d})", (5, 20, 60)),
    ("stochastic oscillator", "ts_scale(close, {d})", (10, 60)),
    ("relative strength", "ts_sum(returns, {d}) / ts_sum(abs(returns), {d})", (14,)),
    ("share of up days", "ts_mean(sign(returns), {d})", (20,)),
    ("overnight return", "ts_mean(open / ts_delay(close, 1) - 1, {d})", (1, 20)),
    ("intraday return", "ts_mean(close / open - 1, {d})", (1, 20)),
    ("close within the day's range", "ts_mean((close - low) / (high - low), {d})", (1, 20)),
    ("volatility", "ts_std_dev(returns, {d})", (5, 20, 60)),
    ("idiosyncratic volatility", f"ts_std_dev(returns - {_MARKET}, {{d}})", (20,)),
    ("daily range", "ts_mean(high / low, {d})", (1, 20)),
    ("best day", "ts_max(returns, {d})", (20,)),
    ("worst day", "ts_min(returns, {d})", (20,)),
    ("skewness", "ts_skewness(returns, {d})", (60,)),
    ("beta", f"ts_regression(returns, {_MARKET}, {{d}}, rettype=2)", (120,)),
    ("volume against the quarter's", "ts_mean(volume, {d}) / ts_mean(volume, 60)", (1, 5)),
    ("volume against the year's", "ts_mean(volume, {d}) / ts_mean(volume, 240)", (20,)),
    ("variation of volume", "ts_std_dev(volume, {d}) / ts_mean(volume, {d})", (20, 60)),
    ("money traded", "log(ts_mean(close * volume, {d}))", (20,)),
    ("Amihud's illiquidity", "ts_mean(abs(returns), {d}) / ts_mean(close * volume, {d})", (20,)),
    ("correlation of price and volume", "ts_corr(close, volume, {d})", (10, 60)),
    ("correlation of return and volume", "ts_corr(returns, volume, {d})", (20,)),
)
"""Each feature's name, its FASTEXPR with `{d}` for the window, and its windows in days."""

_SHAPES = (
    *("close / ts_delay(close, {d})", "close / ts_mean(close, {d})", "close / ts_max(high, {d})"),
    *("close / ts_min(low, {d})", "ts_std_dev(close, {d}) / close", "ts_rank(close, {d})"),
    *("ts_arg_max(high, {d})", "ts_arg_min(low, {d})", "ts_corr(close, ts_step(1), {d})"),
    *("ts_regression(close, ts_step(1), {d}) / close", "ts_sum(returns, {d}) / ts_sum(abs(returns), {d})"),
    *("ts_mean(sign(returns), {d})", "volume / ts_mean(volume, {d})", "ts_std_dev(volume, {d}) / volume"),
    *("ts_corr(close, log(volume), {d})", "ts_corr(returns, log(volume / ts_delay(volume, 1)), {d})"),
    "ts_std_dev(abs(returns) * volume, {d}) / ts_mean(abs(returns) * volume, {d})",
    *("high / max(open, close)", "min(open, close) / low", "high / close", "low / close"),
)
_SHAPE_WINDOWS = (5, 10, 20, 30, 60)


def chart_shapes(platform: Platform) -> list[str]:
    """More classics, for the nonlinear models alone: the shape of a stock's recent chart, over five windows.

    They are too much alike for a linear model, while the others gain from telling one shape from another.
    """
    texts = dict.fromkeys(canonical(shape.format(d=days)) for shape in _SHAPES for days in _SHAPE_WINDOWS)
    return [text for text in texts if _is_allowed(text, platform)]


def _is_allowed(text: str, platform: Platform) -> bool:
    return all(field in platform.catalogue.fields for field in fields_of(parse(text)))


def classic_features(platform: Platform) -> list[Feature]:
    """The classics that the run's allowed fields can compute."""
    settings = platform.settings.model_copy(update={"neutralization": "MARKET", "decay": 0})
    return [
        Feature(
            name=f"{name}, {days} day{'s' * (days > 1)}",
            origin="classic",
            alpha=Alpha(expression=canonical(template.format(d=days)), settings=settings),
        )
        for name, template, windows in CLASSICS
        if _is_allowed(template.format(d=2), platform)
        for days in windows
    ]
