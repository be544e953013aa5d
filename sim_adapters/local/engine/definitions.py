"""What each operator means, as a graph of kernels and element-wise instructions.

A definition takes the operator's inputs, and then its attributes by name. Inputs that are groups arrive as labels that
the kernels can use. Conventions where BRAIN's documentation is silent are listed in docs/engine.md.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

from sim_adapters.errors import RepairError
from sim_adapters.local.engine.kernels import (
    cross_section,
    elementwise,
    market_ranks,
    recurrences,
    vectors,
    window_moments,
    window_scans,
    window_sums,
)
from sim_adapters.local.engine.kernels.cross_section import CrossSectionOp, RankOp
from sim_adapters.local.engine.kernels.elementwise import Op
from sim_adapters.local.engine.kernels.groups import FILLED
from sim_adapters.local.engine.kernels.launch import Launch
from sim_adapters.local.engine.kernels.recurrences import Recurrence
from sim_adapters.local.engine.kernels.vectors import VectorOp
from sim_adapters.local.engine.kernels.window_moments import Dispersion, Pair, Shape
from sim_adapters.local.engine.kernels.window_scans import Scan
from sim_adapters.local.engine.kernels.window_sums import Extreme, Span, Total
from sim_adapters.local.engine.nodes import FieldInput, Operand, OpNode, apply, as_node, delay

Definition: TypeAlias = Callable[..., OpNode]

_NAN = math.nan
_if_else, _fill, _equal = partial(apply, Op.IF_ELSE), partial(apply, Op.FILL), partial(apply, Op.EQUAL)
_max, _min, _sign, _sqrt = (partial(apply, op) for op in (Op.MAX, Op.MIN, Op.SIGN, Op.SQRT))


def _truth(x: OpNode) -> OpNode:
    return apply(Op.NOT_EQUAL, x, 0)


def _plus(x: OpNode, constant: float) -> OpNode:
    return x + constant if constant else x


def _chain(op: Op, neutral: float = _NAN) -> Definition:
    """Define an operator that combines its inputs from left to right. With `filter`, a gap counts as `neutral`."""

    def define(*inputs: OpNode, filter: bool = False) -> OpNode:
        return reduce(partial(apply, op), [_fill(x, neutral) if filter else x for x in inputs])

    return define


def _power(x: OpNode, y: OpNode, precise: bool = False) -> OpNode:
    """The usual exponents are products and roots, which are several times faster."""
    exponent = y.constant
    if not exponent or not abs(exponent) <= 4:
        return apply(Op.POWER, x, y)
    if exponent % 0.5:
        return apply(Op.ROOT, x, y)
    base = x if exponent > 0 else as_node(1) / x
    return reduce(OpNode.__mul__, [base] * int(abs(exponent)) + [_sqrt(base)] * bool(exponent % 1))


def _sigmoid(x: OpNode) -> OpNode:
    small = apply(Op.EXP, abs(x) * -1)
    return _if_else(x < 0, small, 1) / (small + 1)


def _arc_cos(x: OpNode) -> OpNode:
    return apply(Op.ANGLE, _sqrt(as_node(1) - x), _sqrt(x + 1)) * 2


def _bucket(x: OpNode, buckets: tuple[float, ...], range: Any, **flags: bool) -> OpNode:
    label = OpNode(elementwise.count_below, (x,), buckets)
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
    "inverse": lambda x: as_node(1) / x,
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
    "arc_sin": lambda x: apply(Op.ANGLE, x, _sqrt((as_node(1) - x) * (x + 1))),
    "arc_cos": _arc_cos,
    "arc_tan": lambda x: apply(Op.ANGLE, x, 1),
}


def _window(launch: Launch, statistic: float = 0, *numbers: float) -> Definition:
    """Define an operator that is one call of a time-series kernel."""
    return lambda *inputs, lookback=1: OpNode(launch, inputs, (lookback, statistic, *numbers))


_sum, _mean, count_values = (_window(window_sums.totals, total) for total in (Total.SUM, Total.MEAN, Total.COUNT))
_high, _low = _window(window_sums.extreme, Extreme.VALUE, 1), _window(window_sums.extreme, Extreme.VALUE, -1)
_low_plus_high = _window(window_sums.span, Span.LOW_PLUS_HIGH)
_deviation, _project = _window(window_moments.dispersion, Dispersion.DEVIATION), _window(window_sums.projection)


def _quantile(tail: OpNode, driver: str) -> OpNode:
    """Turn a rank, given as a signed tail probability, into the quantile of the distribution `driver`."""
    if driver == "uniform":
        return _sign(tail) * 0.5 - tail
    return apply(Op.GAUSSIAN if driver == "gaussian" else Op.CAUCHY, tail)


def _without(x: OpNode, ignore: tuple[float, ...]) -> OpNode:
    """x with a gap wherever it has one of the values in `ignore`."""
    for value in ignore:
        x = x if math.isnan(value) else _if_else(_equal(x, value), _NAN, x)
    return x


def _kth_element(x: OpNode, lookback: int, k: int, ignore: tuple[float, ...]) -> OpNode:
    if k == 1:
        return OpNode(recurrences.carry, (_without(x, ignore),), (lookback, Recurrence.NEWEST))
    return OpNode(window_scans.scan, (_without(x, ignore),), (lookback, Scan.KTH_NEWEST, k))


def _backfill(x: OpNode, lookback: int, k: int, ignore: tuple[float, ...]) -> OpNode:
    older = _kth_element(x, lookback, k, ignore)
    return older if k == 1 else _fill(_without(x, ignore), older)


def _exponential_decay(x: OpNode, lookback: int, factor: float, nan: bool) -> OpNode:
    result = OpNode(window_sums.exponential_decay, (x,), (lookback, *(factor**age for age in range(lookback + 1))))
    return result if nan else _fill(result, 0)


def _returns(x: OpNode, lookback: int, mode: int) -> OpNode:
    old = delay(x, lookback)
    return (x - old) / (old if mode == 1 else (x + old) * 0.5)


def _log_diff(x: OpNode) -> OpNode:
    """By way of the relative change, which keeps the digits that two logarithms would have in common."""
    old = delay(x, 1)
    return apply(Op.SIGNED_LOG, (x - old) / _max(_min(x, old), 0))


def _moment(x: OpNode, lookback: int, k: int) -> OpNode:
    if k < 3:
        deviation = _deviation(x, lookback=lookback)
        return deviation * deviation if k == 2 else deviation * 0 + (1 - k)
    return OpNode(window_scans.scan, (x,), (lookback, Scan.MOMENT, k))


def _entropy(x: OpNode, lookback: int) -> OpNode:
    return OpNode(
        window_scans.scan, (x, _low(x, lookback=lookback), _high(x, lookback=lookback)), (lookback, Scan.ENTROPY)
    )


def _theil_sen(x: OpNode, y: OpNode, lookback: int) -> OpNode:
    if lookback > window_scans.MAX_THEIL_SEN_WINDOW:
        raise RepairError(
            f"ts_theilsen compares every pair of days, so locally its window is at most "
            f"{window_scans.MAX_THEIL_SEN_WINDOW}. Shorten it, or use ts_regression with rettype=2."
        )
    return OpNode(window_scans.theil_sen, (x, y), (lookback,))


def _hump_decay(x: OpNode, p: float, relative: bool) -> OpNode:
    old = delay(x, 1)
    return _if_else(_fill(abs(x - old) > (abs(x + old) * p if relative else p), 1), x, old)


def _jump_decay(x: OpNode, lookback: int, sensitivity: float, force: float, stddev: bool) -> OpNode:
    old = delay(x, 1)
    limit: Operand = _deviation(x, lookback=lookback) * sensitivity if stddev else sensitivity
    return _if_else(_fill(abs(x - old) > limit, 0), old + (x - old) * force, x)


def _trade_when(entry: OpNode, x: OpNode, exit: OpNode) -> OpNode:
    if exit.constant is not None and not exit.constant > 0:  # It never exits, and needs no panel to say so.
        return OpNode(recurrences.carry, (entry, x), (1, Recurrence.HOLD))
    return OpNode(recurrences.carry, (entry, x, exit), (1, Recurrence.TRADE_WHEN))


def _index_of(sign: int) -> Definition:
    """Define ts_index_of_max, or with a negative sign ts_index_of_min."""

    def define(x: OpNode, lookback: int) -> OpNode:
        begun = _trade_when(_equal(x, x), x * 0, as_node(-1))
        days = OpNode(recurrences.carry, (begun,), (1, Recurrence.SINCE_CHANGE))
        return OpNode(window_sums.first_extreme, (x, days), (lookback, 0, sign))

    return define


def _own_turnover(x: OpNode, lookback: int) -> OpNode:
    if lookback == 1:
        return as_node(_NAN)
    return _sum(abs(x - delay(x, 1)), lookback=lookback - 1) / _sum(abs(x), lookback=lookback - 1)


WINDOW_STATISTICS: dict[str, Definition] = {
    "ts_sum": _sum,
    "ts_mean": _mean,
    "ts_av_diff": _window(window_sums.totals, Total.ABOVE_MEAN),
    "ts_product": _window(window_sums.product),
    "ts_std_dev": _deviation,
    "ts_zscore": _window(window_moments.dispersion, Dispersion.ZSCORE),
    "ts_ir": _window(window_moments.dispersion, Dispersion.MEAN_OVER_DEVIATION),
    "ts_max": _high,
    "ts_min": _low,
    "ts_arg_max": _window(window_sums.extreme, Extreme.AGE, 1),
    "ts_arg_min": _window(window_sums.extreme, Extreme.AGE, -1),
    "ts_index_of_max": _index_of(1),
    "ts_index_of_min": _index_of(-1),
    "ts_mean_abs_dev": _window(window_scans.scan, Scan.MEAN_DEVIATION),
    "ts_max_diff": lambda x, lookback: x - _high(x, lookback=lookback),
    "ts_min_diff": lambda x, lookback: x - _low(x, lookback=lookback),
    "ts_min_max_diff": lambda x, lookback, f: x - _low_plus_high(x, lookback=lookback) * f,
    "ts_min_max_cps": lambda x, lookback, f: _low_plus_high(x, lookback=lookback) - x * f,
    "ts_scale": lambda x, lookback, constant: _plus(OpNode(window_sums.span, (x,), (lookback, Span.PLACE)), constant),
    "ts_rank": lambda x, lookback, constant: _plus(OpNode(window_scans.rank, (x,), (lookback, False)), constant),
    "ts_quantile": lambda x, lookback, driver: _quantile(OpNode(window_scans.rank, (x,), (lookback, True)), driver),
    "ts_median": _window(window_scans.percentile, 0.5),
    "ts_percentage": lambda x, lookback, percentage: OpNode(window_scans.percentile, (x,), (lookback, percentage)),
    "ts_corr": _window(window_moments.pair, Pair.CORRELATION),
    "ts_covariance": _window(window_moments.pair, Pair.COVARIANCE),
    "ts_regression": lambda y, x, lookback, lag, rettype: OpNode(
        window_moments.fit, (delay(x, lag), y), (lookback, rettype)
    ),
    "ts_skewness": _window(window_moments.shape, Shape.SKEWNESS),
    "ts_kurtosis": lambda x, lookback: OpNode(window_moments.shape, (x,), (lookback, Shape.KURTOSIS)) - 3,
    "ts_co_skewness": lambda y, x, lookback: OpNode(window_moments.shape, (x, y), (lookback, Shape.SKEWNESS)),
    "ts_co_kurtosis": lambda y, x, lookback: OpNode(window_moments.shape, (x, y), (lookback, Shape.KURTOSIS)),
    "ts_moment": _moment,
    "ts_entropy": _entropy,
    "ts_theilsen": _theil_sen,
    "ts_vector_proj": _project,
    "ts_vector_neut": lambda x, y, lookback: x - _project(x, y, lookback=lookback),
    "ts_decay_linear": lambda x, lookback, dense: OpNode(
        window_sums.linear_decay, (x,), (lookback, dense, 2 / (lookback * (lookback + 1)))
    ),
    "ts_decay_exp_window": _exponential_decay,
    "ts_backfill": _backfill,
    "kth_element": _kth_element,
    "last_diff_value": _window(recurrences.carry, Recurrence.LAST_DIFFERENT),
}
"""With NaN handling on, these give 0 for a window without values."""

_DAY = OpNode(recurrences.carry, (as_node(0),), (1, Recurrence.DAY))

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
    "days_from_last_change": _window(recurrences.carry, Recurrence.SINCE_CHANGE),
    "trade_when": _trade_when,
    "hump": lambda x, hump: OpNode(
        recurrences.carry, (x, _across(CrossSectionOp.SUM, abs(x)) * hump), (1, Recurrence.HUMP)
    ),
    "ts_delta_limit": lambda x, y, limit_volume: OpNode(
        recurrences.carry, (x, y * limit_volume), (1, Recurrence.FOLLOW)
    ),
}


def _across(
    statistic: CrossSectionOp | RankOp,
    x: OpNode,
    y: OpNode | None = None,
    group: OpNode | None = None,
    constants: tuple[float, float] = (0, 0),
) -> OpNode:
    """A statistic across each day's stocks, or across each group if `group` is given."""
    launch = cross_section.moments
    if isinstance(statistic, RankOp):
        launch = market_ranks.ranks if group is None else cross_section.ranks
        if statistic is RankOp.RANK and x.action is Op.MULTIPLY and x.inputs[1].constant == -1:
            statistic, x = RankOp.RANK_OF_NEGATIVE, x.inputs[0]  # which spares the pass that would negate it
    return OpNode(
        launch,
        tuple(node for node in (x, y, group) if node is not None),
        (group is not None, y is not None, False, statistic, *constants),
    )


def _within(statistic: CrossSectionOp | RankOp) -> Definition:
    return lambda x, group: _across(statistic, x, group=group)


def fill_members(node: OpNode) -> OpNode:
    """If the node gives each group one value, give it also to the members whose own input is missing."""
    if node.action not in (cross_section.moments, cross_section.ranks):
        return node
    return OpNode(node.action, node.inputs, (*node.numbers[:FILLED], True, *node.numbers[FILLED + 1 :]))


def relabel(x: OpNode) -> OpNode:
    """Turn any values into group labels that the kernels can use: small whole numbers, equal where x is equal."""
    return _across(RankOp.LABEL, x)


def _densify(group: OpNode) -> OpNode:
    return _across(CrossSectionOp.ORDINAL, group, group=group)


def _cartesian_product(first: OpNode, second: OpNode) -> OpNode:
    second = _densify(second)
    return _densify(relabel(_densify(first) * (_across(CrossSectionOp.HIGH, second) + 1) + second))


def _normalize(x: OpNode, usestd: bool, limit: float) -> OpNode:
    x = _across(CrossSectionOp.STANDARDIZE, x, constants=(1, 0)) if usestd else _across(CrossSectionOp.DEMEAN, x)
    return _max(_min(x, limit), -limit) if limit else x


def _scale(x: OpNode, scale: float, longscale: float | None, shortscale: float | None) -> OpNode:
    if longscale is None and shortscale is None:
        return _across(CrossSectionOp.SCALE, x, constants=(scale, 0))
    legs = _NAN if longscale is None else longscale, _NAN if shortscale is None else shortscale
    return _across(CrossSectionOp.SCALE_LEGS, x, constants=legs)


def _group_normalize(x: OpNode, group: OpNode, constantcheck: bool, tolerance: float, scale: float) -> OpNode:
    result = _across(CrossSectionOp.SCALE, x, group=group, constants=(scale, 0))
    if not constantcheck:
        return result
    spread = _across(CrossSectionOp.HIGH, x, group=group) - _across(CrossSectionOp.LOW, x, group=group)
    return _if_else(spread < tolerance, _NAN, result)


def _group_backfill(x: OpNode, group: OpNode, lookback: int, std: float) -> OpNode:
    """The group's figures over the window are pooled from each member's."""
    n, mean, deviation = (define(x, lookback=lookback) for define in (count_values, _mean, _deviation))

    def pooled(values: OpNode) -> OpNode:
        return fill_members(_across(CrossSectionOp.WEIGHTED_MEAN, values, n, group))

    centre, size = pooled(mean), _across(CrossSectionOp.SUM, n, group=group)
    reach = _sqrt(pooled(deviation * deviation + (mean - centre) * (mean - centre)) * (size / (size - 1))) * std
    clipped = OpNode(window_scans.scan, (x, centre - reach, centre + reach), (lookback, Scan.CLIPPED_MEAN))
    return _fill(x, pooled(clipped)) + size * 0


_CROSS_SECTIONS: dict[str, Definition] = {
    "rank": lambda x, rate: _across(RankOp.RANK, x),
    "quantile": lambda x, driver, sigma: _quantile(_across(RankOp.TAIL, x), driver) * sigma,
    "zscore": partial(_across, CrossSectionOp.STANDARDIZE),
    "normalize": _normalize,
    "scale": _scale,
    "scale_down": lambda x, constant: _plus(_across(CrossSectionOp.PLACE, x), -constant),
    "winsorize": lambda x, std: _across(CrossSectionOp.WINSORIZE, x, constants=(std, 0)),
    "truncate": lambda x, maxpercent: _across(CrossSectionOp.TRUNCATE, x, constants=(maxpercent, 0)),
    "pasteurize": partial(_across, CrossSectionOp.KEEP),
    "vector_proj": partial(_across, CrossSectionOp.PROJECTION),
    "vector_neut": lambda x, y: x - _across(CrossSectionOp.PROJECTION, x, y),
    "regression_proj": partial(_across, CrossSectionOp.FITTED),
    "regression_neut": partial(_across, CrossSectionOp.RESIDUAL),
}

GROUP_OPERATORS: dict[str, Definition] = {
    "group_neutralize": _within(CrossSectionOp.DEMEAN),
    "group_zscore": _within(CrossSectionOp.STANDARDIZE),
    "group_scale": _within(CrossSectionOp.PLACE),
    "group_rank": _within(RankOp.RANK),
    "group_median": _within(RankOp.MEDIAN),
    "group_sum": _within(CrossSectionOp.SUM),
    "group_count": _within(CrossSectionOp.COUNT),
    "group_max": _within(CrossSectionOp.HIGH),
    "group_min": _within(CrossSectionOp.LOW),
    "group_std_dev": _within(CrossSectionOp.DEVIATION),
    "group_mean": partial(_across, CrossSectionOp.WEIGHTED_MEAN),
    "group_vector_neut": lambda x, y, group: x - _across(CrossSectionOp.PROJECTION, x, y, group),
    "group_normalize": _group_normalize,
    "group_backfill": _group_backfill,
    "densify": _densify,
    "group_cartesian_product": _cartesian_product,
}


def _events(statistic: VectorOp) -> Definition:
    def define(field: OpNode) -> OpNode:
        assert isinstance(field.action, FieldInput)
        return OpNode(vectors.reduce_events, (OpNode(FieldInput(field.action.name, vector=True)),), (statistic,))

    return define


_VECTORS: dict[str, Definition] = {
    "vec_avg": _events(VectorOp.MEAN),
    "vec_sum": _events(VectorOp.SUM),
    "vec_max": _events(VectorOp.HIGH),
    "vec_min": _events(VectorOp.LOW),
    "vec_count": _events(VectorOp.COUNT),
    "vec_range": _events(VectorOp.RANGE),
    "vec_stddev": _events(VectorOp.DEVIATION),
    "vec_norm": _events(VectorOp.NORM),
}

DEFINITIONS = _ELEMENT_WISE | WINDOW_STATISTICS | _OTHER_TIME_SERIES | _CROSS_SECTIONS | GROUP_OPERATORS | _VECTORS
"""Every operator that runs locally, by name."""
