"""The one table of operators. The checker, the evaluator, the proposers and the reference page derive from it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from types import MappingProxyType

from sim_adapters.fastexpr.signature import Category, Level, Operator, Parameter, Scaling

MAX_OPERATORS = 64
MAX_WINDOW = 5040
"""Twenty years of trading days."""

_Rows = list[tuple[str, Scaling, str]]
_SAME, _COMPARE, _FREE, _PURE, _FIRST = Scaling.SAME, Scaling.COMPARE, Scaling.FREE, Scaling.PURE, Scaling.FIRST
_TUNING = "lambda_min=0, lambda_max=1, target_tvr=0.1"

# fmt: off
_BASE: dict[Category, _Rows] = {
    Category.ELEMENT_WISE: [
        ("add(x, y, ..., filter=false)", _SAME, "x + y. With filter, a missing input counts as 0."),
        ("subtract(x, y, ..., filter=false)", _SAME, "x - y. With filter, a missing input counts as 0."),
        ("multiply(x, y, ..., filter=false)", Scaling.PRODUCT, "x * y. With filter, a missing input counts as 1."),
        ("divide(x, y)", Scaling.QUOTIENT, "x / y, missing where y is 0."),
        ("inverse(x)", Scaling.INVERSE, "1 / x."),
        ("reverse(x)", _SAME, "-x."),
        ("abs(x)", _SAME, "x without its sign."),
        ("sign(x)", _FREE, "-1, 0 or 1 as x is negative, zero or positive."),
        ("log(x)", Scaling.LOG, "The natural logarithm, missing unless x is positive."),
        ("sqrt(x)", Scaling.ROOT, "The square root, missing where x is negative."),
        ("power(x, y, precise=false)", Scaling.POWER, "x ^ y, missing for a negative x and a fractional y."),
        ("signed_power(x, y)", Scaling.POWER, "The size of x to the power y, with the sign of x."),
        ("max(x, y, ...)", _SAME, "The largest input."),
        ("min(x, y, ...)", _SAME, "The smallest input."),
        ("less(x, y)", _COMPARE, "x < y, as 1 or 0."),
        ("less_equal(x, y)", _COMPARE, "x <= y, as 1 or 0."),
        ("greater(x, y)", _COMPARE, "x > y, as 1 or 0."),
        ("greater_equal(x, y)", _COMPARE, "x >= y, as 1 or 0."),
        ("equal(x, y)", _COMPARE, "x == y, as 1 or 0."),
        ("not_equal(x, y)", _COMPARE, "x != y, as 1 or 0."),
        ("and(x, y)", _FREE, "x && y: 1 where neither is 0."),
        ("or(x, y)", _FREE, "x || y: 1 where at least one is not 0."),
        ("not(x)", _FREE, "!x: 1 where x is 0."),
        ("is_nan(x)", _FREE, "1 where x is missing, else 0."),
        ("if_else(c, a, b)", Scaling.BRANCH, "c ? a : b, which is a where c is not 0, else b."),
    ],
    Category.TIME_SERIES: [
        ("ts_delay(x, d)", _SAME, "x as it was d days ago."),
        ("ts_delta(x, d)", _SAME, "Today's x less that of d days ago."),
        ("ts_sum(x, d)", _SAME, "The total of the window's values."),
        ("ts_mean(x, d)", _SAME, "The average of the window's values."),
        ("ts_product(x, d)", _PURE, "The window's values multiplied together."),
        ("ts_std_dev(x, d)", _SAME, "The window's standard deviation, with divisor n."),
        ("ts_av_diff(x, d)", _SAME, "How far today's x lies above the window's average."),
        ("ts_zscore(x, d)", _FREE, "How many standard deviations today's x lies above the window's average."),
        ("ts_rank(x, d, constant=0)", _FREE, "Today's rank within the window, from 0 to 1, plus constant."),
        ("ts_scale(x, d, constant=0)", _FREE, "Today's place from the window's low (0) to high (1), plus constant."),
        ("ts_quantile(x, d, driver=gaussian)", _FREE, "Today's rank within the window, reshaped to a distribution."),
        ("ts_arg_max(x, d)", _FREE, "Days since the window's high; 0 if that is today."),
        ("ts_arg_min(x, d)", _FREE, "Days since the window's low; 0 if that is today."),
        ("ts_corr(x, y, d)", _FREE, "The Pearson correlation of x and y over the window."),
        ("ts_covariance(y, x, d)", Scaling.PRODUCT, "The covariance of y and x over the window, with divisor n."),
        ("ts_count_nans(x, d)", _FREE, "How many of the window's days have no value."),
        ("ts_decay_linear(x, d, dense=false)", _SAME,
         "An average with weights from d (today) down to 1. A missing day counts as 0, or is left out if dense."),
        ('ts_backfill(x, d, k=1, ignore="NAN")', _SAME, "x, or where it is missing the window's k-th newest value."),
        ('kth_element(x, d, k, ignore="NAN")', _SAME,
         "The window's k-th newest value that ignore does not list. k must be named: k=1."),
        ("last_diff_value(x, d)", _SAME, "The window's newest value that differs from today's."),
        ("days_from_last_change(x)", _FREE, "Days since x last took a new value; 0 on that day."),
        ("ts_step(1)", _FREE, "A count of days, the same for every stock."),
        ("ts_regression(y, x, d, lag=0, rettype=0)", Scaling.REGRESSION,
         "Least squares of y on x, delayed by lag. rettype: 0 residual, 1 intercept, 2 slope, 3 fitted value, 4 SSE, "
         "5 SST, 6 R squared, 7 MSE, 8 standard error of the slope, 9 that of the intercept."),
        ("trade_when(x, y, z)", Scaling.SECOND,
         "No position where z > 0; else y where x > 0; else yesterday's result. z = -1 never exits."),
        ("hump(x, hump=0.01)", _SAME,
         "Stays put on small changes of x and moves by one limit on large ones. The limit is hump times the book."),
    ],
    Category.CROSS_SECTION: [
        ("rank(x, rate=2)", _FREE, "The stock's rank among all stocks that day, from 0 to 1."),
        ("zscore(x)", _FREE, "How many standard deviations the stock lies above the day's average."),
        ("normalize(x, useStd=false, limit=0.0)", _SAME,
         "x less the day's average; divided by the sample deviation if useStd; clipped at limit unless that is 0."),
        ("quantile(x, driver=gaussian, sigma=1.0)", _FREE, "The day's ranks reshaped to a distribution, times sigma."),
        ("scale(x, scale=1, longscale=1, shortscale=1)", _FREE,
         "x resized so that its absolute values total scale. Naming longscale or shortscale resizes that side alone."),
        ("winsorize(x, std=4)", _SAME, "x clipped at std standard deviations from the day's average."),
    ],
    Category.GROUP: [
        ("group_neutralize(x, group)", _SAME, "x less its group's average."),
        ("group_rank(x, group)", _FREE, "The stock's rank within its group, from 0 to 1."),
        ("group_zscore(x, group)", _FREE, "How many standard deviations the stock lies above its group's average."),
        ("group_scale(x, group)", _FREE, "The stock's place from its group's low (0) to high (1)."),
        ("group_mean(x, weight, group)", _FIRST, "The group's weighted average of x."),
        ("group_backfill(x, group, d, std=4.0)", _SAME,
         "x, or where it is missing the group's average over d days, with outliers clipped at std deviations."),
        ("densify(group)", _FREE, "The same groups, numbered from 0 without gaps."),
        ('bucket(x, range="0,1,0.1" or buckets="2,5,7", skipBegin=false, skipEnd=false, skipBoth=false, '
         "NaNGroup=false)", _PURE,
         "Groups by the interval that x falls in. range is start, end and step; buckets lists the boundaries."),
    ],
    Category.VECTOR: [
        ("vec_avg(v)", _SAME, "The average of the day's events."),
        ("vec_sum(v)", _SAME, "The total of the day's events."),
    ],
}

_HIGHER: dict[Category, _Rows] = {
    Category.ELEMENT_WISE: [
        ("to_nan(x, value=0, reverse=false)", _SAME, "Missing where x is value; if reverse, value where x is missing."),
        ("purify(x)", _SAME, "Missing where x is infinite."),
        ("nan_mask(x, y)", _FIRST, "x, missing where y is negative."),
        ("tail(x, lower=0, upper=0, newval=0)", _SAME, "newval where x is strictly between lower and upper, else x."),
        ("left_tail(x, maximum=0)", _SAME, "x, missing where it exceeds maximum."),
        ("right_tail(x, minimum=0)", _SAME, "x, missing where it is below minimum."),
        ("s_log_1p(x)", _PURE, "The logarithm of 1 plus the size of x, with the sign of x."),
        ("exp(x)", _PURE, "e to the power x."),
        ("sigmoid(x)", _PURE, "1 / (1 + exp(-x))."),
        ("tanh(x)", _PURE, "The hyperbolic tangent."),
        ("floor(x)", _PURE, "The largest whole number that does not exceed x."),
        ("round_down(x, f=1)", _PURE, "The largest multiple of f that does not exceed x."),
        ("fraction(x)", _PURE, "What follows the decimal point, with the sign of x."),
        ("arc_sin(x)", _PURE, "The inverse sine, missing outside -1 to 1."),
        ("arc_cos(x)", _PURE, "The inverse cosine, missing outside -1 to 1."),
        ("arc_tan(x)", _PURE, "The inverse tangent."),
    ],
    Category.TIME_SERIES: [
        ("ts_max(x, d)", _SAME, "The window's high."),
        ("ts_min(x, d)", _SAME, "The window's low."),
        ("ts_median(x, d)", _SAME, "The window's median."),
        ("ts_percentage(x, d, percentage=0.5)", _SAME, "The value with that share of the window below it."),
        ("ts_max_diff(x, d)", _SAME, "x less the window's high."),
        ("ts_min_diff(x, d)", _SAME, "x less the window's low."),
        ("ts_min_max_diff(x, d, f=0.5)", _SAME, "x less f times the sum of the window's low and high."),
        ("ts_min_max_cps(x, d, f=2)", _SAME, "The sum of the window's low and high, less f times x."),
        ("ts_returns(x, d, mode=1)", _FREE, "The d-day change over the old value; in mode 2, over the two's average."),
        ("ts_ir(x, d)", _FREE, "The window's average over its standard deviation."),
        ("ts_moment(x, d, k=0)", Scaling.POWER, "The window's k-th moment about its average."),
        ("ts_skewness(x, d)", _FREE, "The window's skewness."),
        ("ts_kurtosis(x, d)", _FREE, "The window's excess kurtosis."),
        ("ts_co_skewness(y, x, d)", _FREE, "The window's average of y's z-score times the square of x's."),
        ("ts_co_kurtosis(y, x, d)", _FREE, "The window's average of y's z-score times the cube of x's."),
        ("ts_entropy(x, d)", _FREE, "The entropy of the window's values in ten equal bins."),
        ("ts_theilsen(x, y, d)", Scaling.QUOTIENT, "The median slope of x on y over all pairs of the window's days."),
        ("ts_vector_proj(x, y, d)", _FIRST, "The part of today's x that y explains over the window, no intercept."),
        ("ts_vector_neut(x, y, d)", _FIRST, "x less ts_vector_proj(x, y, d)."),
        ("ts_decay_exp_window(x, d, factor=1.0, nan=true)", _SAME,
         "An average whose weights shrink by factor for each day of age. With nan=false an empty window gives 0."),
        ("ts_weighted_decay(x, k=0.5)", _SAME, "k times today's x plus 1 - k times yesterday's."),
        ("hump_decay(x, p=0, relative=false)", _SAME, "Yesterday's x, unless today's differs from it by more than p."),
        ("jump_decay(x, d, sensitivity=0.5, force=0.1, stddev=true)", _SAME,
         "x, but a jump of over sensitivity times the window's deviation is cut to force times its size."),
        ("ts_delta_limit(x, y, limit_volume=0.1)", _SAME, "Follows x, moving at most limit_volume times y a day."),
        (f"ts_target_tvr_decay(x, {_TUNING})", _SAME, "x under a decay that is tuned to a target turnover."),
        (f"ts_target_tvr_hump(x, {_TUNING})", _SAME, "x under a hump that is tuned to a target turnover."),
        (f"ts_target_tvr_delta_limit(x, y, {_TUNING})", _FIRST, "x under a daily limit tuned to a target turnover."),
        ("inst_tvr(x, d)", _FREE, "The stock's own turnover: the total change of x over its total size."),
        ("log_diff(x)", _FREE, "The logarithm of x less that of yesterday's x."),
    ],
    Category.CROSS_SECTION: [
        ("vector_proj(x, y)", _FIRST, "The part of x that y explains across stocks, with no intercept."),
        ("vector_neut(x, y)", _FIRST, "x less vector_proj(x, y)."),
        ("regression_proj(y, x)", _FIRST, "The fitted value of least squares of y on x across stocks."),
        ("regression_neut(y, x)", _FIRST, "The residual of least squares of y on x across stocks."),
        ("scale_down(x, constant=0)", _FREE, "The stock's place from the day's low (0) to high (1), less constant."),
        ("truncate(x, maxPercent=0.01)", _SAME, "x with its size capped at that share of the day's total size."),
        ("pasteurize(x)", _SAME, "x, missing outside the universe."),
    ],
    Category.GROUP: [
        ("group_sum(x, group)", _SAME, "The group's total."),
        ("group_count(x, group)", _FREE, "How many stocks of the group have a value."),
        ("group_max(x, group)", _SAME, "The group's high."),
        ("group_min(x, group)", _SAME, "The group's low."),
        ("group_median(x, group)", _SAME, "The group's median."),
        ("group_std_dev(x, group)", _SAME, "The group's standard deviation, with divisor n."),
        ("group_normalize(x, group, constantCheck=false, tolerance=0.01, scale=1)", _FREE,
         "x resized so that each group's absolute values total scale."),
        ("group_vector_neut(x, y, group)", _FIRST, "vector_neut(x, y) within each group."),
        ("group_cartesian_product(g1, g2)", _FREE, "One group for each pair of labels."),
    ],
    Category.VECTOR: [
        ("vec_max(v)", _SAME, "The largest of the day's events."),
        ("vec_min(v)", _SAME, "The smallest of the day's events."),
        ("vec_count(v)", _FREE, "How many events the day has."),
        ("vec_range(v)", _SAME, "The largest of the day's events less the smallest."),
        ("vec_stddev(v)", _SAME, "The standard deviation of the day's events."),
        ("vec_norm(v)", _SAME, "The total size of the day's events."),
    ],
}

# What Qlib's formulas need and BRAIN's operators cannot express.
_EXTENSIONS: dict[Category, _Rows] = {
    Category.TIME_SERIES: [
        ("ts_index_of_max(x, d)", _FREE,
         "The place of the window's first high, or first gap, from 1 for its oldest day since x began."),
        ("ts_index_of_min(x, d)", _FREE,
         "The place of the window's first low, or first gap, from 1 for its oldest day since x began."),
        ("ts_mean_abs_dev(x, d)", _SAME, "The average distance of the window's values from their average."),
    ],
}
# fmt: on

_DRIVER = Parameter("driver", "word", "gaussian", choices=("gaussian", "uniform", "cauchy"))
_IGNORE = Parameter("ignore", "numbers", (math.nan,))

_NARROWER: dict[str, tuple[Parameter, ...]] = {
    "bucket": (Parameter("range", "numbers"), Parameter("buckets", "numbers")),
    "hump": (Parameter("hump", "number", 0.01, minimum=0),),
    "group_backfill": (Parameter("std", "number", 4.0, minimum=0),),
    "kth_element": (Parameter("k", "integer", required=True, minimum=1, maximum=MAX_WINDOW), _IGNORE),
    "normalize": (Parameter("limit", "number", 0.0, minimum=0),),
    "quantile": (_DRIVER,),
    "rank": (Parameter("rate", "integer", 2, minimum=0, maximum=100),),
    "scale": (Parameter("longscale", "number"), Parameter("shortscale", "number")),
    "truncate": (Parameter("maxPercent", "number", 0.01, minimum=0),),
    "ts_backfill": (Parameter("k", "integer", 1, minimum=1, maximum=MAX_WINDOW), _IGNORE),
    "ts_decay_exp_window": (Parameter("factor", "number", 1.0, minimum=0, maximum=1),),
    "ts_moment": (Parameter("k", "integer", 0, minimum=0, maximum=16),),
    "ts_percentage": (Parameter("percentage", "number", 0.5, minimum=0, maximum=1),),
    "ts_quantile": (_DRIVER,),
    "ts_regression": (
        Parameter("lag", "integer", 0, minimum=0, maximum=MAX_WINDOW),
        Parameter("rettype", "integer", 0, minimum=0, maximum=9),
    ),
    "ts_returns": (Parameter("mode", "integer", 1, minimum=1, maximum=2),),
    "winsorize": (Parameter("std", "number", 4.0, minimum=0),),
}
"""Attributes that take fewer values than their printed default suggests."""

_COMMUTATIVE = {"add", "multiply", "max", "min", "equal", "not_equal", "and", "or"}
_MAKE_GROUPS = {"bucket", "densify", "group_cartesian_product"}
_TUNED = {"ts_target_tvr_decay", "ts_target_tvr_hump", "ts_target_tvr_delta_limit"}
"""BRAIN does not publish how these are tuned."""


def _mixes_stocks(name: str, category: Category) -> bool:
    if category in (Category.CROSS_SECTION, Category.GROUP):
        return name not in ("bucket", "pasteurize")
    return name == "hump" or name in _TUNED


def _declare(level: Level, table: dict[Category, _Rows]) -> Iterator[Operator]:
    for category, rows in table.items():
        for signature, scaling, meaning in rows:
            read = Operator.from_signature(signature, meaning)
            name = read.name
            yield replace(
                read,
                attributes={**read.attributes, **{p.spelling.lower(): p for p in _NARROWER.get(name, ())}},
                category=category,
                result="GROUP" if name in _MAKE_GROUPS else "MATRIX",
                level=level,
                scaling=scaling,
                commutative=name in _COMMUTATIVE,
                mixes_stocks=_mixes_stocks(name, category),
                local=name not in _TUNED,
            )


OPERATORS: Mapping[str, Operator] = MappingProxyType(
    {x.name: x for x in (*_declare("base", _BASE), *_declare("higher", _HIGHER), *_declare("extension", _EXTENSIONS))}
)
BASE_OPERATORS = frozenset(name for name, operator in OPERATORS.items() if operator.level == "base")
BRAIN_OPERATORS = frozenset(name for name, operator in OPERATORS.items() if operator.level != "extension")
LOCAL_OPERATORS = frozenset(name for name, operator in OPERATORS.items() if operator.local)
"""Those that the local simulator can evaluate."""

RETIRED = {"delay": "ts_delay", "delta": "ts_delta", "sum": "ts_sum", "groupmax": "group_max", "ts_std": "ts_std_dev"}
"""Names that BRAIN no longer takes, with those that replace them."""
