"""The linear blend as one FASTEXPR expression, as nearly as the language's limit on operators allows."""

import numpy as np

from agonalpha.construction.features import rank_expression, wrap_in_call
from agonalpha.construction.model import FittedModel
from agonalpha.construction.risk import Matrix
from sim_adapters.fastexpr import Call, Expr, ExpressionError, canonical, operator_count, render


def blend_formula(model: FittedModel, covariance: Matrix) -> tuple[str, list[str]]:
    """The expression, and the names of the features in it. `covariance` is that of the features' ranks.

    Features are taken one by one, each time the one that explains most of the rest for its length, and are weighted
    anew to stand in for those left out.
    """
    cores = [_core(rank_expression(feature.alpha)) for feature in model.features]
    lengths = np.array([operator_count(core) + 2 for core in cores])
    gram = covariance + 1e-3 * np.eye(len(cores))
    target, open_ = gram @ model.coefficients[-1], np.array(model.coefficients[-1]) != 0
    chosen: list[int] = []
    text, rest, left = "", target.copy(), gram.copy()
    while open_.any():
        best = int(np.where(open_, rest * rest / np.maximum(left.diagonal(), 1e-9) / lengths, -1).argmax())
        open_[best], tried = False, [*chosen, best]
        weights = np.linalg.solve(gram[np.ix_(tried, tried)], target[tried])
        shares = weights / (np.abs(weights).sum() or 1)
        terms = tuple(
            wrap_in_call(f"x * {share:.4f}", wrap_in_call("quantile(x)", cores[place]))
            for place, share in zip(tried, shares, strict=True)
        )
        try:
            text = canonical(render(Call("add", terms, {"filter": True}) if chosen else terms[0]))
        except ExpressionError:
            continue
        chosen, column = tried, left[best] / left[best, best]
        rest, left = rest - column * rest[best], left - np.outer(column, left[best])
    return text, [model.features[place].name for place in chosen]


def _core(ranked: Expr) -> Expr:
    assert isinstance(ranked, Call)
    return ranked.inputs[0]
