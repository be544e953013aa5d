"""A fitted model, as a run stores it, and its forecasts and trades on any days."""

import math
from datetime import date

import numpy as np

from agonalpha.construction import nonlinear
from agonalpha.construction.environment import Environment
from agonalpha.construction.features import Feature, rank_expression
from agonalpha.construction.nonlinear import Committee
from agonalpha.construction.optimizer import Optimizer, TradingRules
from sim_adapters.base_model import FrozenModel
from sim_adapters.local.execution import Book, Execution
from sim_adapters.market.contents import Indexes, Panel


class FittedModel(FrozenModel):
    """Forecasts for stocks, and how to trade them.

    A day of the period that it was fitted on is forecast by the model of its fold, which has not seen that day.
    """

    features: tuple[Feature, ...]
    fold_ends: tuple[date, ...]
    """The first signal day after each fold."""
    coefficients: tuple[tuple[float, ...], ...]
    """Of the features' standardised ranks: a row for each fold, and a last one for all later days."""
    committees: tuple[Committee, ...] = ()
    """The nonlinear models. Empty unless cross-validation favours them."""
    inputs: tuple[str, ...] = ()
    """The expressions that they read."""
    rules: TradingRules = TradingRules()
    formula: str = ""
    """The linear blend as one expression, as nearly as the limit on operators allows."""
    formula_features: tuple[str, ...] = ()

    def share_of(self, *kinds: nonlinear.Kind) -> float:
        """The share of the forecast that those kinds of nonlinear model make, or all kinds if none is named."""
        return round(sum(it.share for it in self.committees if it.kind in kinds or not kinds), 2)

    def forecast(self, environment: Environment, signal_days: range, linear: Panel | None = None) -> Panel:
        """For each of those closes and each stock, the coming residual return over its volatility.

        `linear` is the linear blend's forecast, if the caller has it at hand.
        """
        view, width = environment.view, environment.view.members.shape[1]
        linear = self._linear_forecast(environment, signal_days) if linear is None else linear
        if not self.committees:
            return linear
        cells = np.flatnonzero(view.members[signal_days.start : signal_days.stop])
        forecasts: Panel = linear * np.float32(1 - self.share_of())
        forecasts.flat[cells] += nonlinear.predict(
            view, self.inputs, self.committees, cells + signal_days.start * width, self._fold_ends(environment)
        )
        return forecasts

    def _fold_ends(self, environment: Environment) -> Indexes:
        return environment.view.market.dates.searchsorted(np.array(self.fold_ends, "datetime64[D]"))

    def _linear_forecast(self, environment: Environment, signal_days: range) -> Panel:
        view, rows = environment.view, slice(signal_days.start, signal_days.stop)
        folds = self._fold_ends(environment).searchsorted(signal_days, side="right")
        linear = np.zeros(view.members[rows].shape, np.float32)
        slopes = (np.array(self.coefficients) * math.sqrt(12)).astype(np.float32)
        for feature, slope in zip(self.features, slopes.T, strict=True):
            if slope.any():
                with view.engine.evaluate(rank_expression(feature.alpha)) as ranks:
                    term = (ranks[rows] - np.float32(0.5)) * slope[folds, None]
                np.add(linear, term, out=linear, where=term == term)
        return linear

    def trade(self, environment: Environment, days: range) -> Execution:
        """Trade the model from an empty book through those days."""
        return trade(environment, self.forecast(environment, environment.signal_days(days)), self.rules, days)


def trade(environment: Environment, forecasts: Panel, rules: TradingRules, days: range) -> Execution:
    """Trade through `days`, from an empty book, on forecasts for their signal days."""
    book, optimizer = Book(environment.exchange, days, environment.costs), Optimizer(environment, rules)
    weights, idle = np.zeros((len(days), forecasts.shape[1]), np.float32), len(days) - len(forecasts)
    lag, done = environment.lag, 0
    for row, forecast in enumerate(forecasts, idle):
        # At a signal's close the rows up to that day have been traded, and those before this one are on their way.
        earned = max(row + 1 - lag, 0)
        book.trade(weights[done:earned])
        done, waiting = earned, [None] * (earned - (row + 1 - lag))
        held = environment.exchange.expect(days[row] - lag, book.position, [*waiting, *weights[done:row]])
        weights[row] = optimizer.target(days[row] - lag, forecast, held)
    book.trade(weights[done:])
    return book.close(weights)


def trade_universe(environment: Environment, days: range) -> Execution:
    """The universe held long in equal weights, at the same costs: the benchmark of a long-only book."""
    no_views = np.zeros((len(environment.signal_days(days)), environment.view.members.shape[1]), np.float32)
    return trade(environment, no_views, TradingRules(long_only=True), days)
