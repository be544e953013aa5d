"""FASTEXPR operators as a user of each peer library would write them, for panels without gaps.

A peer takes the panels, in whatever layout suits it best, and prepares an expression. That gives a function to time,
and another that turns its result into days by stocks. An operator that a peer lacks raises `KeyError`.
"""

import operator
import platform
from functools import partial, reduce

import bottleneck as bn
import numpy as np
import pandas as pd
import polars as pl
from KunQuant import Op, ops
from KunQuant.Driver import KunCompilerConfig
from KunQuant.jit import cfake
from KunQuant.runner import KunRunner
from KunQuant.Stage import Function
from numpy.lib.stride_tricks import sliding_window_view
from polars_ta import wq

from sim_adapters.fastexpr import OPERATORS, Call, Constant
from sim_adapters.fastexpr.tree import subexpressions
from sim_adapters.local.engine.kernels.launch import aligned
from sim_adapters.local.engine.simd.lanes import WIDTH

BLOCK = 4 if platform.machine() in ("aarch64", "arm64") else WIDTH
ARITHMETIC = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "reverse": operator.neg,
    "less": operator.lt,
    "greater": operator.gt,
    "less_equal": operator.le,
    "greater_equal": operator.ge,
    "and": operator.and_,
    "inverse": lambda x: 1 / x,
}
TRUTHS = "less", "greater", "less_equal", "greater_equal", "and"
CONDITIONS = ("and", 0), ("and", 1), ("if_else", 0), ("trade_when", 0), ("trade_when", 2)
"""The inputs that take a truth as it is. For any other, a peer's `number` makes it 1 or 0."""
NUMPY = ARITHMETIC | {
    **{name: getattr(np, name) for name in ("abs", "sign", "log", "sqrt", "power")},
    "number": lambda x: x.astype(np.float32),
    "max": np.maximum,
    "min": np.minimum,
    "signed_power": lambda x, y: np.sign(x) * np.abs(x) ** y,
}


def interpret(expr, field, functions, after=lambda call, value: value):
    """Each distinct part is computed once. Attributes other than the window must have their defaults."""
    values = {}

    def given(x, place=None):
        converted = isinstance(x, Call) and x.operator in TRUTHS and place not in CONDITIONS
        return functions["number"](values[x.key]) if converted else values[x.key]

    for part in subexpressions(expr):
        if isinstance(part, Call):
            declared = OPERATORS[part.operator].attributes
            if any(value != declared[name].default for name, value in part.attributes.items() if name != "lookback"):
                raise KeyError(part.operator)
            window = [part.attributes["lookback"]] if "lookback" in part.attributes else []
            function, inputs = (
                functions[part.operator],
                [given(x, (part.operator, i)) for i, x in enumerate(part.inputs)],
            )
            variadic = OPERATORS[part.operator].variadic
            values[part.key] = after(part, reduce(function, inputs) if variadic else function(*inputs, *window))
        else:
            values[part.key] = part.value if isinstance(part, Constant) else field(part.name)
    return given(expr)


def completed(f):
    """Add the operators that follow from others, where a library has none of its own."""

    def residual(y, x, d):
        slope = f["ts_covariance"](y, x, d) / f["ts_covariance"](x, x, d)
        return y - f["ts_mean"](y, d) - slope * (x - f["ts_mean"](x, d))

    def place(x, d):
        low = f["ts_min"](x, d)
        return (x - low) / (f["ts_max"](x, d) - low)

    return {
        "ts_delta": lambda x, d: x - f["ts_delay"](x, d),
        "ts_av_diff": lambda x, d: x - f["ts_mean"](x, d),
        "ts_zscore": lambda x, d: (x - f["ts_mean"](x, d)) / f["ts_std_dev"](x, d),
        "ts_ir": lambda x, d: f["ts_mean"](x, d) / f["ts_std_dev"](x, d),
        "ts_scale": place,
        "ts_regression": residual,
    } | f


def _decay(x, d):
    out, weights = np.full_like(x, np.nan, np.float32), np.arange(1, d + 1, dtype=np.float32) / (d * (d + 1) / 2)
    np.einsum("tsd,d->ts", sliding_window_view(np.asarray(x, np.float32), d, axis=0), weights, out=out[d - 1 :])
    return out


def bottleneck(panels, by_stock=False):
    """Bottleneck, with NumPy for what it lacks. `by_stock` keeps each stock's days together, which suits windows."""
    panels = {name: np.asarray(x, order="F" if by_stock else "C") for name, x in panels.items()}

    def moving(function):
        return lambda x, d: function(x.T, d).T if by_stock else function(x, d, axis=0)

    def delay(x, d):
        return np.concatenate([np.full_like(x[:d], np.nan), x[:-d]])

    def covariance(x, y, d):
        return mean(x * y, d) - mean(x, d) * mean(y, d)

    def across(function, x):
        return function(x, axis=1)[:, None]

    def winsorize(x):
        centre, reach = across(bn.nanmean, x), 4 * across(bn.nanstd, x)
        return np.clip(x, centre - reach, centre + reach)

    def neutralize(x, group):
        member = (group[0][:, None] == np.unique(group[0])).astype(np.float32)
        return x - (x @ member / member.sum(axis=0)) @ member.T

    def trade_when(x, y, z):
        held = push(np.where(z > 0, np.inf, np.where(x > 0, y, np.nan)), len(x))
        return np.where(np.isinf(held), np.nan, held)

    mean, deviation, push = moving(bn.move_mean), moving(bn.move_std), moving(bn.push)
    functions = NUMPY | {
        "if_else": np.where,
        "trade_when": trade_when,
        "rank": lambda x: ((bn.nanrankdata(x, axis=1) - 1) / (x.shape[1] - 1)).astype(np.float32),
        "zscore": lambda x: (x - across(bn.nanmean, x)) / across(bn.nanstd, x),
        "scale": lambda x: x / across(bn.nansum, np.abs(x)),
        "winsorize": winsorize,
        "group_neutralize": neutralize,
        "ts_delay": delay,
        "ts_mean": mean,
        "ts_std_dev": deviation,
        **{f"ts_{name}": moving(getattr(bn, f"move_{name}")) for name in ("sum", "min", "max", "median")},
        "ts_arg_max": moving(bn.move_argmax),
        "ts_arg_min": moving(bn.move_argmin),
        "ts_rank": lambda x, d: (moving(bn.move_rank)(x, d) + 1) / 2,
        "ts_backfill": lambda x, d: push(x, d - 1),
        "ts_covariance": covariance,
        "ts_corr": lambda x, y, d: covariance(x, y, d) / (deviation(x, d) * deviation(y, d)),
        "ts_decay_linear": _decay,
    }
    return lambda expr: (partial(interpret, expr, panels.__getitem__, completed(functions)), np.asarray)


def pandas(panels):
    """Wide frames. Rolling results are doubles, and are left so."""

    def rolling(name, **options):
        return lambda *inputs: getattr(inputs[0].rolling(inputs[-1]), name)(*inputs[1:-1], **options)

    def grouped(x, group):
        return x.T.groupby(group.iloc[0])

    def zscore(x):
        return x.sub(x.mean(axis=1), axis=0).div(x.std(axis=1, ddof=0), axis=0)

    def winsorize(x):
        centre, reach = x.mean(axis=1), 4 * x.std(axis=1, ddof=0)
        return x.clip(centre - reach, centre + reach, axis=0)

    frames = {name: pd.DataFrame(values) for name, values in panels.items()}
    functions = NUMPY | {
        "if_else": lambda c, a, b: pd.DataFrame(np.where(c, a, b)),
        "rank": lambda x: (x.rank(axis=1) - 1) / (x.shape[1] - 1),
        "zscore": zscore,
        "scale": lambda x: x.div(x.abs().sum(axis=1), axis=0),
        "winsorize": winsorize,
        "group_neutralize": lambda x, g: x - grouped(x, g).transform("mean").T,
        "group_rank": lambda x, g: (grouped(x, g).rank().T - 1) / (g.iloc[0].map(g.iloc[0].value_counts()) - 1),
        "group_zscore": lambda x, g: (x - grouped(x, g).transform("mean").T) / grouped(x, g).transform("std", ddof=0).T,
        "ts_delay": pd.DataFrame.shift,
        **{f"ts_{name}": rolling(name) for name in ("sum", "mean", "min", "max", "median", "corr")},
        "ts_std_dev": rolling("std", ddof=0),
        "ts_covariance": rolling("cov", ddof=0),
        "ts_skewness": lambda x, d: x.rolling(d).skew() * ((d - 2) / (d * (d - 1)) ** 0.5),
        "ts_rank": lambda x, d: (x.rolling(d).rank() - 1) / (d - 1),
        "ts_backfill": lambda x, d: x.ffill(limit=d - 1),
        "ts_decay_linear": lambda x, d: pd.DataFrame(_decay(x.to_numpy(), d)),
    }
    return lambda expr: (partial(interpret, expr, frames.__getitem__, completed(functions)), np.asarray)


def polars_ta(panels):
    """A long frame in order of stock and day, with a lazy column for each operator that needs a partition."""
    days, stocks = panels["close"].shape
    keys = {"stock": np.arange(stocks, dtype=np.int32).repeat(days), "day": np.tile(np.arange(days), stocks)}
    table = pl.DataFrame(keys | {name: values.T.ravel() for name, values in panels.items()}).set_sorted("stock")
    own = "delay delta sum mean min max median std_dev zscore scale corr arg_max arg_min decay_linear skewness ir"

    def rank(x):
        return (x.rank() - 1) / (x.count() - 1)

    functions = ARITHMETIC | {
        **{name: getattr(pl.Expr, name) for name in ("abs", "sign", "log", "sqrt")},
        **{f"ts_{name}": getattr(wq, f"ts_{name}") for name in own.split()},
        "number": lambda x: x.cast(pl.Float32),
        "power": operator.pow,
        "signed_power": wq.signed_power,
        "max": pl.max_horizontal,
        "min": pl.min_horizontal,
        "if_else": wq.if_else,
        "rank": rank,  # its own cs_rank is a dense rank
        "zscore": wq.cs_zscore,
        "scale": lambda x: x / x.abs().sum(),
        "winsorize": partial(wq.cs_3sigma, n=4),
        "group_neutralize": lambda x, g: wq.cs_demean(x),
        "group_zscore": lambda x, g: wq.cs_zscore(x),
        "group_rank": lambda x, g: rank(x),
        "ts_rank": lambda x, d: (x.rolling_rank(d) - 1) / (d - 1),
        "ts_covariance": partial(wq.ts_covariance, ddof=0),
        "ts_skewness": partial(wq.ts_skewness, bias=True),
        "ts_backfill": lambda x, d: wq.ts_fill_null(x, d - 1),
    }

    def prepare(expr):
        query = table.lazy()

        def partitioned(call, value):
            nonlocal query
            if call.operator.startswith("ts_"):
                value = value.over("stock")
            elif OPERATORS[call.operator].mixes_stocks:
                value = value.over("day", *(group.name for group in call.inputs[1:]))
            query = query.with_columns(value.alias(call.key))
            return pl.col(call.key)

        result = interpret(expr, pl.col, completed(functions), partitioned)
        return query.select(result).collect, lambda frame: frame.to_numpy().reshape(stocks, days).T

    return prepare


def laid_out(panel, layout="TS"):
    """A copy that starts on a cache line: days by stocks, or for "STs" in KunQuant's blocks of stocks."""
    if layout == "STs":
        padded = np.pad(panel, [(0, 0), (0, -panel.shape[1] % BLOCK)], "edge")
        panel = padded.reshape(len(panel), -1, BLOCK).transpose(1, 0, 2)
    copy = aligned(1, panel.size).reshape(panel.shape)
    copy[:] = panel
    return copy


def kunquant_runner(builder, panels, shape, layout, running_sums, cores=1, **outputs):
    """Compile what was built, for this processor's widest registers, and give a function that runs it.

    `running_sums` turns on KunQuant's fast statistics, which in single precision it leaves off by default.
    """
    options = {"no_fast_stat": "no_warn" if running_sums else True}
    config = KunCompilerConfig(blocking_len=BLOCK, input_layout=layout, output_layout=layout, options=options)
    inputs = {x.attrs["name"]: panels[x.attrs["name"]] for x in builder.ops if isinstance(x, Op.Input)}
    library = cfake.compileit([("alpha", Function(builder.ops), config)], "alpha", cfake.CppCompilerConfig())
    executor = KunRunner.createMultiThreadExecutor(cores) if cores > 1 else KunRunner.createSingleThreadExecutor()
    days, stocks = shape
    return lambda: KunRunner.runGraph(executor, library.getModule("alpha"), inputs, 0, days, outputs, num_stocks=stocks)


def kunquant(panels, layout, running_sums):
    """Writing into a reused array. The layout is days by stocks, or its own blocks of stocks."""
    days, stocks = panels["close"].shape
    panels = {name: laid_out(x, layout) for name, x in panels.items()}
    out = laid_out(np.zeros((days, stocks)), layout)

    def on_ops(function):
        return lambda *inputs: function(*(x if isinstance(x, Op.OpBase) else Op.ConstantOp(x) for x in inputs))

    functions = {
        **{name: on_ops(function) for name, function in ARITHMETIC.items()},
        "inverse": lambda x: Op.ConstantOp(1) / x,
        "number": lambda x: on_ops(ops.Select)(x, 1, 0),
        "reverse": lambda x: x * -1,
        **{name: on_ops(getattr(ops, name.title())) for name in ("abs", "sign", "log", "sqrt", "max", "min")},
        "power": on_ops(ops.Pow),
        "signed_power": lambda x, y: ops.Sign(x) * on_ops(ops.Pow)(ops.Abs(x), y),
        "if_else": on_ops(ops.Select),
        "rank": lambda x: (Op.Rank(x) * stocks - 1) / (stocks - 1),
        "scale": Op.Scale,
        "ts_delay": ops.BackRef,
        "ts_sum": ops.WindowedSum,
        "ts_mean": ops.WindowedAvg,
        "ts_min": ops.WindowedMin,
        "ts_max": ops.WindowedMax,
        "ts_median": lambda x, d: ops.WindowedQuantile(x, d, 0.5),
        "ts_std_dev": lambda x, d: ops.WindowedStddev(x, d) * (1 - 1 / d) ** 0.5,
        "ts_skewness": lambda x, d: ops.WindowedSkew(x, d) * ((d - 2) / (d * (d - 1)) ** 0.5),
        "ts_covariance": lambda x, y, d: ops.WindowedCovariance(x, d, y) * (1 - 1 / d),
        "ts_corr": lambda x, y, d: ops.WindowedCorrelation(x, d, y),
        "ts_arg_max": lambda x, d: ops.TsArgMax(x, d) * -1 + d,
        "ts_arg_min": lambda x, d: ops.TsArgMin(x, d) * -1 + d,
        "ts_rank": lambda x, d: (ops.TsRank(x, d) - 1) / (d - 1),
        "ts_decay_linear": ops.DecayLinear,
    }

    def prepare(expr):
        builder = Op.Builder()
        with builder:
            Op.Output(interpret(expr, Op.Input, completed(functions)), "out")
        return (
            kunquant_runner(builder, panels, (days, stocks), layout, running_sums, out=out),
            lambda _: out.transpose(1, 0, 2).reshape(days, -1)[:, :stocks] if layout == "STs" else out,
        )

    return prepare


PEERS = {
    "pandas": [pandas],
    "polars_ta": [polars_ta],
    "Bottleneck": [bottleneck, partial(bottleneck, by_stock=True)],
    "KunQuant": [partial(kunquant, layout="TS", running_sums=on) for on in (False, True)],
    "KunQuant, blocked": [partial(kunquant, layout="STs", running_sums=on) for on in (False, True)],
}
"""Each peer's setups, with its default first."""
