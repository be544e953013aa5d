"""Well-typed expressions over whatever fields a market has, drawn from the operator table."""

import functools
from random import Random

from roles.proposers.builtin.search_space import SearchSpace, call, over_its_mean, reading
from sim_adapters.catalogue import Field
from sim_adapters.fastexpr import OPERATORS, Call, Category, Constant, Expr, FieldRef, Operator
from sim_adapters.fastexpr.signature import Scaling

WINDOWS = (2, 3, 5, 10, 20, 40, 60, 120, 250)

_ODDS = {
    "ts_mean": 8,
    "ts_delta": 6,
    "ts_zscore": 5,
    "ts_corr": 4,
    "ts_rank": 3,
    "ts_av_diff": 2,
    "ts_std_dev": 2,
    **dict.fromkeys(("ts_product", "ts_count_nans", "ts_backfill", "kth_element", "last_diff_value"), 0),
}
"""How often an operator is drawn, against 1 for any other. Those at 0 overflow, or read gaps rather than values."""


@functools.cache
def windowed(arity: int) -> list[Operator]:
    """The operators over a window of so many series, each as often as it is to be drawn."""
    return [
        operator
        for operator in OPERATORS.values()
        if operator.level == "base" and operator.category is Category.TIME_SERIES and operator.windowed
        if len(operator.inputs) == arity
        for _ in range(_ODDS.get(operator.name, 1))
    ]


_REDUCTIONS = [op.name for op in OPERATORS.values() if op.level == "base" and op.category is Category.VECTOR]


def draw_core(space: SearchSpace, random: Random) -> Expr | None:
    """A random signal, mostly one field under at most one operator: a simple term that scores is less often luck."""
    if not space.others and not space.bars:
        return None
    field = _field(space, random)
    form = random.random()
    if form < 0.2 and field not in space.bars:
        return _unscaled(space, field, random)
    single = _transformed(space, field, random)
    if form < 0.7:
        return single
    if form < 0.78:
        return _over_window(random.choice(windowed(1)), random, single)
    other = _field(space, random)
    if other is field:
        return single
    left, right = _unscaled(space, field, random), _unscaled(space, other, random)
    if form < 0.87:
        return _over_window(random.choice(windowed(2)), random, left, right)
    if form < 0.94:
        return call("multiply", centred(random.choice((left, single))), centred(right))
    if "cap" in space.aliases and not field.price_power and field not in space.bars and field.name != "cap":
        return call("divide", left, space.aliases["cap"])
    return call("subtract", call("rank", left), call("rank", right))


def _field(space: SearchSpace, random: Random) -> Field:
    others = len(space.others)
    if space.bars and random.random() >= min(0.9, others / (others + 3)):
        return random.choice(space.bars)
    return random.choices(space.others, cum_weights=space.cumulative_odds)[0]


def _transformed(space: SearchSpace, field: Field, random: Random) -> Expr:
    operator = random.choice(windowed(1))
    if operator.scaling is Scaling.FREE and random.random() < 0.5:
        return _over_window(operator, random, reading(field, random.choice(_REDUCTIONS)))
    return _over_window(operator, random, _unscaled(space, field, random))


def _unscaled(space: SearchSpace, field: Field, random: Random) -> Expr:
    """The field in a form that can be compared between stocks: a price or a share count becomes a ratio."""
    value = reading(field, random.choice(_REDUCTIONS))
    if not field.price_power:
        return value
    alike = [bar for bar in space.bars if bar.price_power == field.price_power and bar is not field]
    if alike and random.random() < 0.7:
        return call("divide", value, FieldRef(random.choice(alike).name))
    return over_its_mean(value, random.choice((20, 60)))


def _over_window(operator: Operator, random: Random, *inputs: Expr) -> Expr:
    """A statistic such as a correlation needs more days than a sum or a difference does."""
    windows = WINDOWS[2:] if operator.scaling is Scaling.SAME and operator.name != "ts_std_dev" else WINDOWS[3:]
    return call(operator.name, *inputs, lookback=random.choice(windows))


def centred(expr: Expr) -> Expr:
    """The rank less a half, so that the sign of a product of two means something."""
    return call("subtract", call("rank", expr), Constant(0.5))


def uncentred(expr: Expr) -> Expr | None:
    """What `centred` was given, if it made this."""
    match expr:
        case Call("subtract", (Call("rank", (inner,)), Constant(0.5))):
            return inner
    return None
