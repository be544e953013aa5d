"""From the search's linear blend to a fitted model. Every choice is made out of fold, inside the sample's days."""

from collections.abc import Callable
from functools import cache

import numpy as np

from agonalpha.construction.basis import Blend
from agonalpha.construction.features import nonlinear_inputs, rank_codes
from agonalpha.construction.formula import blend_formula
from agonalpha.construction.model import FittedModel, trade, trade_universe
from agonalpha.construction.nonlinear import LEAST_ROWS, fit_committees, refit_committees
from agonalpha.construction.optimizer import TradingRules
from agonalpha.construction.regression import Regression, Signal
from agonalpha.construction.risk import Matrix
from agonalpha.construction.sample import Sample
from sim_adapters.market.contents import Panel

_PERSISTENCE = 0.6
"""The share of even a real edge that is expected to last."""
_SPEEDS = ((0, 1), (0.2, 1), (0.4, 1), (0.55, 1), (0.7, 1), (0.85, 0.9), (1, 0.6), (1.15, 0.2), (1.3, 0.05))
"""The ways to trade, from fast to slow: the no-trade band and the smoothing."""


def fit_model(
    sample: Sample,
    blend: Blend,
    *,
    long_only: bool = False,
    nonlinear: bool = True,
    check: Callable[[], None] = lambda: None,
) -> FittedModel:
    """Fit the blend for each fold, add nonlinear models if they help, and choose how fast to trade.

    Args:
        sample: The days to fit on.
        blend: The features and their penalties.
        long_only: Whether the book is the universe with a tilt, in place of long against short.
        nonlinear: Whether a neural network and boosted trees may be used.
        check: Called now and then. It may raise to give up.
    """
    environment, signal_days = sample.environment, sample.environment.signal_days(sample.days)
    regression, penalties = _regress(sample, blend)
    coefficients = np.vstack([regression.fold_coefficients(penalties), regression.coefficients(penalties)])
    model = FittedModel(
        features=blend.features,
        fold_ends=tuple(environment.view.market.dates[sample.fold_days[1:]].tolist()),
        coefficients=coefficients.round(8).tolist(),
    )
    linear, inputs = model.forecast(environment, signal_days), nonlinear_inputs(blend.features, blend.shapes)
    if nonlinear and len(sample) >= LEAST_ROWS:
        check()
        cells = sample.cells - signal_days.start * sample.present.shape[1]
        if committees := fit_committees(sample, inputs, linear.take(cells), check):
            model = model.model_copy(update={"committees": committees, "inputs": inputs})
    rules = _choose_rules(sample, model.forecast(environment, signal_days, linear), blend.credibility, long_only, check)
    formula, names = blend_formula(model, regression.covariance)
    return model.model_copy(update={"rules": rules, "formula": formula, "formula_features": tuple(names)})


def refit_model(sample: Sample, blend: Blend, like: FittedModel) -> FittedModel:
    """A model for the days after the sample, at a fraction of the work: it has no folds, and makes no choices.

    It trades as `like` does, and gives the nonlinear models the same shares.
    """
    regression, penalties = _regress(sample, blend)
    inputs = nonlinear_inputs(blend.features, blend.shapes) if like.committees else ()
    return FittedModel(
        features=blend.features,
        fold_ends=(),
        coefficients=(regression.coefficients(penalties).round(8).tolist(),),
        committees=refit_committees(sample, inputs, like.committees) if inputs else (),
        inputs=inputs,
        rules=like.rules,
    )


def _regress(sample: Sample, blend: Blend) -> tuple[Regression, Matrix]:
    """The regression on a blend's features, and their penalties."""
    codes = (rank_codes(sample.environment.view, feature.alpha, sample.cells) for feature in blend.features)
    regression = Regression(sample, [Signal(str(place), each) for place, each in enumerate(codes)])
    return regression, np.array([np.inf if it.penalty is None else it.penalty for it in blend.features])


def _choose_rules(
    sample: Sample, forecasts: Panel, credibility: float, long_only: bool, check: Callable[[], None]
) -> TradingRules:
    """The speed with the best Sharpe ratio, once profits are marked down to what is likely to last and costs are not.

    The members were chosen on these very days, so the profit that they show here would justify too much trading.
    """
    environment = sample.environment
    ladder = [TradingRules(band=band, smoothing=smoothing, long_only=long_only) for band, smoothing in _SPEEDS]
    if not environment.typical_cost_bps(sample.days):
        return ladder[0]
    benchmark = trade_universe(environment, sample.days).profit if long_only else 0.0

    @cache
    def worth(rung: int) -> float:
        check()
        traded = trade(environment, forecasts, ladder[rung], sample.days)
        active, costs = traded.profit - benchmark, float((traded.profit - traded.net).mean())
        return (_PERSISTENCE * credibility * max(float(active.mean()), 0) - costs) / (float(active.std()) or 1)

    rung = len(ladder) // 2
    for step in (1, -1):
        while 0 <= rung + step < len(ladder) and worth(rung + step) > worth(rung):
            rung += step
    return ladder[rung]
