"""What each operator of the table means, in steps.

A definition takes the operator's inputs, and then its attributes by name. Inputs that are groups arrive as labels that
the kernels can use. Conventions where BRAIN's documentation is silent are listed in docs/engine.md.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

from sim_adapters.errors import RepairError
from sim_adapters.local.engine.kernels import elementwise, events, histories, moments, recurrences, sections, windows
from sim_adapters.local.engine.kernels.elementwise import Op
from sim_adapters.local.engine.kernels.events import Events
from sim_adapters.local.engine.kernels.groups import FILLED
from sim_adapters.local.engine.kernels.histories import Scan
from sim_adapters.local.engine.kernels.launch import Launch
from sim_adapters.local.engine.kernels.moments import Pair, Shape, Spread
from sim_adapters.local.engine.kernels.recurrences import Rule
from sim_adapters.local.engine.kernels.sections import Order, Section
from sim_adapters.local.engine.kernels.windows import Extreme, Span, Total
from sim_adapters.local.engine.steps import Field, Operand, Step, apply, as_step, delay

Definition: TypeAlias = Callable[..., Step]

_NAN = math.nan
_if_else, _fill, _equal = partial(apply, Op.IF_ELSE), partial(apply, Op.FILL), partial(apply, Op.EQUAL)
_max, _min, _sign, _sqrt = (partial(apply, op) for op in (Op.MAX, Op.MIN, Op.SIGN, Op.SQRT))


def _truth(x: Step) -> Step:
    return apply(Op.NOT_EQUAL, x, 0)


def _plus(x: Step, constant: float) -> Step:
    return x + constant if constant else x


def _chain(op: Op, neutral: float = _NAN) -> Definition:
    def define(*inputs: Step, filter: bool = False) -> Step:
        return reduce(partial(apply, op), [_fill(x, neutral) if filter else x for x in inputs])

    return define


def _power(x: Step, y: Step, precise: bool = False) -> Step:
    """The usual exponents are products and roots, which are several times faster."""
    exponent = y.constant
    if not exponent or not abs(exponent) <= 4:
        return apply(Op.POWER, x, y)
    if exponent % 0.5:
        return apply(Op.ROOT, x, y)
    base = x if exponent > 0 else as_step(1) / x
    return reduce(Step.__mul__, [base] * int(abs(exponent)) + [_sqrt(base)] * bool(exponent % 1))


def _sigmoid(x: Step) -> Step:
    small = apply(Op.EXP, abs(x) * -1)
    return _if_else(x < 0, small, 1) / (small + 1)


def _arc_cos(x: Step) -> Step:
    return apply(Op.ANGLE, _sqrt(as_step(1) - x), _sqrt(x + 1)) * 2


def _bucket(x: Step, buckets: tuple[float, ...], range: Any, **flags: bool) -> Step:
    label = Step(elementwise.count_below, (x,), buckets)
    if flags["skipbegin"] or flags["skipboth"]:
        label = _if_else(label, label, _NAN)
    if flags["skipend"] or flags["skipboth"]:
        label = _if_else(label < len(buckets), label, _NAN)
    return _if_else(apply(Op.IS_NAN, x), len(buckets) + 1, label) if flags["nangroup"] else label


_ELEMENT_WISE: dict[str, Definition] = {
    "add": _chain(Op.ADD, 0),
    "subtract": _chain(Op.SUBTRACT, 0),
    "multiply": _chain(Op.MULTIPLY, 1),
    "divide": _chain(Op.DIVIDE),
    "max": _chain(Op.MAX),
    "min": _chain(Op.MIN),
    "inverse": lambda x: as_step(1) / x,
    "reverse": lambda x: x * -1,
    "abs": abs,
    "sign": _sign,
    "sqrt": _sqrt,
    "log": partial(apply, Op.LOG),
    "power": _power,
    "signed_power": lambda x, y: _sign(x) * _power(abs(x), y),
    "less": lambda x, y: x < y,
    "greater": lambda x, y: x > y,
    "less_equal": partial(apply, Op.LESS_EQUAL),
    "greater_equal": lambda x, y: apply(Op.LESS_EQUAL, y, x),
    "equal": _equal,
    "not_equal": partial(apply, Op.NOT_EQUAL),
    "and": lambda x, y: _truth(x) * _truth(y),
    "or": lambda x, y: _max(_truth(x), _truth(y)),
    "not": lambda x: _equal(x, 0),
    "is_nan": partial(apply, Op.IS_NAN),
    "if_else": _if_else,
    "bucket": _bucket,
    "to_nan": lambda x, value, reverse: _fill(x, value) if reverse else _if_else(_equal(x, value), _NAN, x),
    "purify": lambda x: x + 0,
    "nan_mask": lambda x, y: _if_else(_fill(y < 0, 0), _NAN, x),
    "tail": lambda x, lower, upper, newval: _if_else((x > lower) * (x < upper), newval, x),
    "left_tail": lambda x, maximum: _if_else(x > maximum, _NAN, x),
    "right_tail": lambda x, minimum: _if_else(x < minimum, _NAN, x),
    "s_log_1p": partial(apply, Op.SIGNED_LOG),
    "exp": partial(apply, Op.EXP),
    "sigmoid": _sigmoid,
    "tanh": partial(apply, Op.TANH),
    "floor": partial(apply, Op.FLOOR),
    "round_down": lambda x, f: apply(Op.FLOOR, x / abs(f)) * abs(f),
    "fraction": lambda x: x - _sign(x) * apply(Op.FLOOR, abs(x)),
    "arc_sin": lambda x: apply(Op.ANGLE, x, _sqrt((as_step(1) - x) * (x + 1))),
    "arc_cos": _arc_cos,
    "arc_tan": lambda x: apply(Op.ANGLE, x, 1),
}


def _window(launch: Launch, statistic: float = 0, *numbers: float) -> Definition:
    return lambda *inputs, lookback=1: Step(launch, inputs, (lookback, statistic, *numbers))


_sum, _mean, count = (_window(windows.totals, total) for total in (Total.SUM, Total.MEAN, Total.COUNT))
_high, _low = _window(windows.extreme, Extreme.VALUE, 1), _window(windows.extreme, Extreme.VALUE, -1)
_low_plus_high = _window(windows.span, Span.LOW_PLUS_HIGH)
_deviation, _project = _window(moments.spread, Spread.DEVIATION), _window(windows.projection)


def _quantile(tail: Step, driver: str) -> Step:
    if driver == "uniform":
        return _sign(tail) * 0.5 - tail
    return apply(Op.GAUSSIAN if driver == "gaussian" else Op.CAUCHY, tail)


def _without(x: Step, ignore: tuple[float, ...]) -> Step:
    for value in ignore:
        x = x if math.isnan(value) else _if_else(_equal(x, value), _NAN, x)
    return x


def _kth_element(x: Step, lookback: int, k: int, ignore: tuple[float, ...]) -> Step:
    if k == 1:
        return Step(recurrences.carry, (_without(x, ignore),), (lookback, Rule.NEWEST))
    return Step(histories.scan, (_without(x, ignore),), (lookback, Scan.KTH_NEWEST, k))


def _backfill(x: Step, lookback: int, k: int, ignore: tuple[float, ...]) -> Step:
    older = _kth_element(x, lookback, k, ignore)
    return older if k == 1 else _fill(_without(x, ignore), older)


def _exponential_decay(x: Step, lookback: int, factor: float, nan: bool) -> Step:
    result = Step(windows.exponential_decay, (x,), (lookback, *(factor**age for age in range(lookback + 1))))
    return result if nan else _fill(result, 0)


def _returns(x: Step, lookback: int, mode: int) -> Step:
    old = delay(x, lookback)
    return (x - old) / (old if mode == 1 else (x + old) * 0.5)


def _log_diff(x: Step) -> Step:
    """By way of the relative change, which keeps the digits that two logarithms would have in common."""
    old = delay(x, 1)
    return apply(Op.SIGNED_LOG, (x - old) / _max(_min(x, old), 0))


def _moment(x: Step, lookback: int, k: int) -> Step:
    if k < 3:
        deviation = _deviation(x, lookback=lookback)
        return deviation * deviation if k == 2 else deviation * 0 + (1 - k)
    return Step(histories.scan, (x,), (lookback, Scan.MOMENT, k))


def _entropy(x: Step, lookback: int) -> Step:
    return Step(histories.scan, (x, _low(x, lookback=lookback), _high(x, lookback=lookback)), (lookback, Scan.ENTROPY))


def _theil_sen(x: Step, y: Step, lookback: int) -> Step:
    if lookback > histories.MAX_THEIL_SEN_WINDOW:
        raise RepairError(
            f"ts_theilsen compares every pair of days, so locally its window is at most "
            f"{histories.MAX_THEIL_SEN_WINDOW}. Shorten it, or use ts_regression with rettype=2."
        )
    return Step(histories.theil_sen, (x, y), (lookback,))


def _hump_decay(x: Step, p: float, relative: bool) -> Step:
    old = delay(x, 1)
    return _if_else(_fill(abs(x - old) > (abs(x + old) * p if relative else p), 1), x, old)


def _jump_decay(x: Step, lookback: int, sensitivity: float, force: float, stddev: bool) -> Step:
    old = delay(x, 1)
    limit: Operand = _deviation(x, lookback=lookback) * sensitivity if stddev else sensitivity
    return _if_else(_fill(abs(x - old) > limit, 0), old + (x - old) * force, x)


def _own_turnover(x: Step, lookback: int) -> Step:
    if lookback == 1:
        return as_step(_NAN)
    return _sum(abs(x - delay(x, 1)), lookback=lookback - 1) / _sum(abs(x), lookback=lookback - 1)


WINDOW_STATISTICS: dict[str, Definition] = {
    "ts_sum": _sum,
    "ts_mean": _mean,
    "ts_av_diff": _window(windows.totals, Total.ABOVE_MEAN),
    "ts_product": _window(windows.product),
    "ts_std_dev": _deviation,
    "ts_zscore": _window(moments.spread, Spread.ZSCORE),
    "ts_ir": _window(moments.spread, Spread.MEAN_OVER_DEVIATION),
    "ts_max": _high,
    "ts_min": _low,
    "ts_arg_max": _window(windows.extreme, Extreme.AGE, 1),
    "ts_arg_min": _window(windows.extreme, Extreme.AGE, -1),
    "ts_max_diff": lambda x, lookback: x - _high(x, lookback=lookback),
    "ts_min_diff": lambda x, lookback: x - _low(x, lookback=lookback),
    "ts_min_max_diff": lambda x, lookback, f: x - _low_plus_high(x, lookback=lookback) * f,
    "ts_min_max_cps": lambda x, lookback, f: _low_plus_high(x, lookback=lookback) - x * f,
    "ts_scale": lambda x, lookback, constant: _plus(Step(windows.span, (x,), (lookback, Span.PLACE)), constant),
    "ts_rank": lambda x, lookback, constant: _plus(Step(histories.rank, (x,), (lookback, False)), constant),
    "ts_quantile": lambda x, lookback, driver: _quantile(Step(histories.rank, (x,), (lookback, True)), driver),
    "ts_median": _window(histories.percentile, 0.5),
    "ts_percentage": lambda x, lookback, percentage: Step(histories.percentile, (x,), (lookback, percentage)),
    "ts_corr": _window(moments.pair, Pair.CORRELATION),
    "ts_covariance": _window(moments.pair, Pair.COVARIANCE),
    "ts_regression": lambda y, x, lookback, lag, rettype: Step(moments.fit, (delay(x, lag), y), (lookback, rettype)),
    "ts_skewness": _window(moments.shape, Shape.SKEWNESS),
    "ts_kurtosis": lambda x, lookback: Step(moments.shape, (x,), (lookback, Shape.KURTOSIS)) - 3,
    "ts_co_skewness": lambda y, x, lookback: Step(moments.shape, (x, y), (lookback, Shape.SKEWNESS)),
    "ts_co_kurtosis": lambda y, x, lookback: Step(moments.shape, (x, y), (lookback, Shape.KURTOSIS)),
    "ts_moment": _moment,
    "ts_entropy": _entropy,
    "ts_theilsen": _theil_sen,
    "ts_vector_proj": _project,
    "ts_vector_neut": lambda x, y, lookback: x - _project(x, y, lookback=lookback),
    "ts_decay_linear": lambda x, lookback, dense: Step(
        windows.linear_decay, (x,), (lookback, dense, 2 / (lookback * (lookback + 1)))
    ),
    "ts_decay_exp_window": _exponential_decay,
    "ts_backfill": _backfill,
    "kth_element": _kth_element,
    "last_diff_value": _window(recurrences.carry, Rule.LAST_DIFFERENT),
}
"""Those that give 0 for a window without values when NaN handling is on."""

_DAY = Step(recurrences.carry, (as_step(0),), (1, Rule.DAY))

_OTHER_TIME_SERIES: dict[str, Definition] = {
    "ts_delay": delay,
    "ts_delta": lambda x, lookback: x - delay(x, lookback),
    "ts_returns": _returns,
    "inst_tvr": _own_turnover,
    "log_diff": _log_diff,
    "ts_weighted_decay": lambda x, k: x * k + delay(x, 1) * (1 - k),
    "hump_decay": _hump_decay,
    "jump_decay": _jump_decay,
    "ts_count_nans": lambda x, lookback: _sum(apply(Op.IS_NAN, x), lookback=lookback),
    "ts_step": lambda x: _DAY,
    "days_from_last_change": _window(recurrences.carry, Rule.SINCE_CHANGE),
    "trade_when": _window(recurrences.carry, Rule.TRADE_WHEN),
    "hump": lambda x, hump: Step(recurrences.carry, (x, _across(Section.SUM, abs(x)) * hump), (1, Rule.HUMP)),
    "ts_delta_limit": lambda x, y, limit_volume: Step(recurrences.carry, (x, y * limit_volume), (1, Rule.FOLLOW)),
}


def _across(
    statistic: Section | Order,
    x: Step,
    y: Step | None = None,
    group: Step | None = None,
    constants: tuple[float, float] = (0, 0),
) -> Step:
    return Step(
        sections.order if isinstance(statistic, Order) else sections.measure,
        tuple(step for step in (x, y, group) if step is not None),
        (group is not None, y is not None, False, statistic, *constants),
    )


def _within(statistic: Section | Order) -> Definition:
    return lambda x, group: _across(statistic, x, group=group)


def filled(step: Step) -> Step:
    """If the step gives each group one value, give it also to the members that have no x."""
    if step.action not in (sections.measure, sections.order):
        return step
    return Step(step.action, step.inputs, (*step.numbers[:FILLED], True, *step.numbers[FILLED + 1 :]))


def labels_from(x: Step) -> Step:
    """Labels that the kernels can use, equal where x is equal."""
    return _across(Order.LABEL, x)


def _densify(group: Step) -> Step:
    return _across(Section.ORDINAL, group, group=group)


def _cartesian_product(first: Step, second: Step) -> Step:
    second = _densify(second)
    return _densify(labels_from(_densify(first) * (_across(Section.HIGH, second) + 1) + second))


def _normalize(x: Step, usestd: bool, limit: float) -> Step:
    x = _across(Section.STANDARDIZE, x, constants=(1, 0)) if usestd else _across(Section.DEMEAN, x)
    return _max(_min(x, limit), -limit) if limit else x


def _scale(x: Step, scale: float, longscale: float | None, shortscale: float | None) -> Step:
    if longscale is None and shortscale is None:
        return _across(Section.SCALE, x, constants=(scale, 0))
    legs = _NAN if longscale is None else longscale, _NAN if shortscale is None else shortscale
    return _across(Section.SCALE_LEGS, x, constants=legs)


def _group_normalize(x: Step, group: Step, constantcheck: bool, tolerance: float, scale: float) -> Step:
    result = _across(Section.SCALE, x, group=group, constants=(scale, 0))
    if not constantcheck:
        return result
    spread = _across(Section.HIGH, x, group=group) - _across(Section.LOW, x, group=group)
    return _if_else(spread < tolerance, _NAN, result)


def _group_backfill(x: Step, group: Step, lookback: int, std: float) -> Step:
    """The group's figures over the window are pooled from each member's."""
    n, mean, deviation = (define(x, lookback=lookback) for define in (count, _mean, _deviation))

    def pooled(values: Step) -> Step:
        return filled(_across(Section.WEIGHTED_MEAN, values, n, group))

    centre, size = pooled(mean), _across(Section.SUM, n, group=group)
    reach = _sqrt(pooled(deviation * deviation + (mean - centre) * (mean - centre)) * (size / (size - 1))) * std
    clipped = Step(histories.scan, (x, centre - reach, centre + reach), (lookback, Scan.CLIPPED_MEAN))
    return _fill(x, pooled(clipped)) + size * 0


_CROSS_SECTIONS: dict[str, Definition] = {
    "rank": lambda x, rate: _across(Order.RANK, x),
    "quantile": lambda x, driver, sigma: _quantile(_across(Order.TAIL, x), driver) * sigma,
    "zscore": partial(_across, Section.STANDARDIZE),
    "normalize": _normalize,
    "scale": _scale,
    "scale_down": lambda x, constant: _plus(_across(Section.PLACE, x), -constant),
    "winsorize": lambda x, std: _across(Section.WINSORIZE, x, constants=(std, 0)),
    "truncate": lambda x, maxpercent: _across(Section.TRUNCATE, x, constants=(maxpercent, 0)),
    "pasteurize": partial(_across, Section.KEEP),
    "vector_proj": partial(_across, Section.PROJECTION),
    "vector_neut": lambda x, y: x - _across(Section.PROJECTION, x, y),
    "regression_proj": partial(_across, Section.FITTED),
    "regression_neut": partial(_across, Section.RESIDUAL),
}

GROUP_OPERATORS: dict[str, Definition] = {
    "group_neutralize": _within(Section.DEMEAN),
    "group_zscore": _within(Section.STANDARDIZE),
    "group_scale": _within(Section.PLACE),
    "group_rank": _within(Order.RANK),
    "group_median": _within(Order.MEDIAN),
    "group_sum": _within(Section.SUM),
    "group_count": _within(Section.COUNT),
    "group_max": _within(Section.HIGH),
    "group_min": _within(Section.LOW),
    "group_std_dev": _within(Section.DEVIATION),
    "group_mean": partial(_across, Section.WEIGHTED_MEAN),
    "group_vector_neut": lambda x, y, group: x - _across(Section.PROJECTION, x, y, group),
    "group_normalize": _group_normalize,
    "group_backfill": _group_backfill,
    "densify": _densify,
    "group_cartesian_product": _cartesian_product,
}


def _events(statistic: Events) -> Definition:
    def define(field: Step) -> Step:
        assert isinstance(field.action, Field)
        return Step(events.reduce_events, (Step(Field(field.action.name, vector=True)),), (statistic,))

    return define


_VECTORS: dict[str, Definition] = {
    "vec_avg": _events(Events.MEAN),
    "vec_sum": _events(Events.SUM),
    "vec_max": _events(Events.HIGH),
    "vec_min": _events(Events.LOW),
    "vec_count": _events(Events.COUNT),
    "vec_range": _events(Events.RANGE),
    "vec_stddev": _events(Events.DEVIATION),
    "vec_norm": _events(Events.NORM),
}

DEFINITIONS = _ELEMENT_WISE | WINDOW_STATISTICS | _OTHER_TIME_SERIES | _CROSS_SECTIONS | GROUP_OPERATORS | _VECTORS
"""By the kernel name that the operator table gives."""
