"""An alpha as an input of the model: its daily ranks for the linear blend, and its raw values for the others."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sim_adapters.base_model import FrozenModel
from sim_adapters.fastexpr import Call, Expr, canonical_text, ordered, parse
from sim_adapters.local.universe_view import UniverseView
from sim_adapters.market.contents import Indexes, Panel
from sim_adapters.records import Alpha

Origin = Literal["classic", "known", "search"]
Codes = NDArray[np.int8]
"""Standardised values in whole numbers, so that sums of their products are exact in any order."""

RANK_SPAN = 240
"""Ranks from 0 to 1 become codes from -120 to 120."""
_STANDARDISERS = ("rank", "zscore", "quantile", "winsorize", "normalize", "scale", "reverse")


class Feature(FrozenModel):
    """One signal in the model, with its place in the linear blend."""

    name: str
    """A classic's name, `known 1` and so on, or the step that simulated a member."""
    origin: Origin
    alpha: Alpha
    weight: float = 0.0
    """The signed share of its centred rank in the blend. The sizes of all weights add up to 1."""
    penalty: float | None = None
    """Its ridge penalty, which is higher the likelier it is luck. None leaves it out of the linear blend."""


def wrap_in_call(text: str, part: Expr) -> Expr:
    """The call that `text` spells, with `part` in place of its first input."""
    call = parse(text)
    assert isinstance(call, Call)
    return Call(call.operator, (part, *call.inputs[1:]), call.attributes)


def with_settings(expr: Expr, alpha: Alpha) -> Expr:
    """An expression with the alpha's decay and group neutralization written out."""
    if alpha.settings.decay > 1:
        expr = wrap_in_call(f"ts_decay_linear(x, {alpha.settings.decay}, dense=true)", expr)
    group = alpha.settings.neutralization.lower()
    return expr if group in ("none", "market") else wrap_in_call(f"group_neutralize(x, {group})", expr)


def rank_expression(alpha: Alpha) -> Expr:
    """The alpha's rank among the universe's stocks, from 0 to 1."""
    expr = with_settings(ordered(parse(alpha.expression)), alpha)
    return expr if isinstance(expr, Call) and expr.operator == "rank" else wrap_in_call("rank(x)", expr)


def raw_expression(alpha: Alpha) -> Expr:
    """The alpha before it is standardised across stocks. Nonlinear models learn more from sizes than from ranks."""
    expr = ordered(parse(alpha.expression))
    while isinstance(expr, Call) and expr.operator in _STANDARDISERS:
        expr = expr.inputs[0]
    return with_settings(expr, alpha)


def nonlinear_inputs(features: Iterable[Feature], shapes: Iterable[str] = ()) -> tuple[str, ...]:
    """The expressions that the nonlinear models read: each feature's raw values, and then the chart's shapes."""
    raw = (canonical_text(raw_expression(feature.alpha)) for feature in features)
    return tuple(dict.fromkeys((*raw, *shapes)))


def values_at(view: UniverseView, expr: Expr, cells: Indexes) -> Panel:
    """An expression's values at cells of the view, each `day * stocks + stock`."""
    with view.engine.evaluate(expr) as panel:
        return panel.take(cells)


def rank_codes(view: UniverseView, alpha: Alpha, cells: Indexes) -> Codes:
    """The alpha's centred ranks at those cells. A stock without a value stands in the middle."""
    ranks = values_at(view, rank_expression(alpha), cells)
    ranks[np.isnan(ranks)] = 0.5
    ranks -= 0.5
    ranks *= RANK_SPAN
    return np.rint(ranks, out=ranks).astype(np.int8)
