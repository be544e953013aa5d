"""A fitted model, as a run stores it, and its forecasts and trades on any days."""

import math
from datetime import date

import numpy as np

from agonalpha.construction import trees
from agonalpha.construction.environment import Environment
from agonalpha.construction.features import Feature, rank_expression
from agonalpha.construction.optimizer import Optimizer, TradingRules
from sim_adapters.base_model import FrozenModel
from sim_adapters.local.execution import Book, Execution
from sim_adapters.market.contents import Panel


class FittedModel(FrozenModel):
    """Forecasts for stocks, and how to trade them.

    A day of the period that it was fitted on is forecast by the model of its fold, which has not seen that day.
    """

    features: tuple[Feature, ...]
    fold_ends: tuple[date, ...]
    """The first signal day after each fold."""
    coefficients: tuple[tuple[float, ...], ...]
    """Of the features' standardised ranks: a row for each fold, and a last one for all later days."""
    trees: tuple[str, ...] = ()
    """Each fold's boosted trees, as LightGBM's text. Empty unless cross-validation favours them."""
    tree_inputs: tuple[str, ...] = ()
    """The expressions that they read."""
    tree_share: float = 0.0
    rules: TradingRules = TradingRules()
    formula: str = ""
    """The linear blend as one expression, as nearly as the limit on operators allows."""
    formula_features: tuple[str, ...] = ()

    def forecast(self, environment: Environment, signal_days: range) -> Panel:
        """For each of those closes and each stock, the coming residual return over its volatility."""
        return self.mix(*self.forecast_parts(environment, signal_days))

    def mix(self, linear: Panel, boosted: Panel) -> Panel:
        """The forecast, from its parts."""
        return linear + np.float32(self.tree_share) * (boosted - linear)

    def forecast_parts(self, environment: Environment, signal_days: range) -> tuple[Panel, Panel]:
        """The linear blend's forecasts, and those of the trees."""
        view, rows = environment.view, slice(signal_days.start, signal_days.stop)
        folds = np.array(self.fold_ends, "datetime64[D]").searchsorted(view.market.dates[rows], side="right")
        linear, boosted = np.zeros((2, *view.members[rows].shape), np.float32)
        slopes = (np.array(self.coefficients) * math.sqrt(12)).astype(np.float32)
        for feature, slope in zip(self.features, slopes.T, strict=True):
            if slope.any():
                with view.engine.evaluate(rank_expression(feature.alpha)) as ranks:
                    term = (ranks[rows] - np.float32(0.5)) * slope[folds, None]
                np.add(linear, term, out=linear, where=term == term)
        if self.trees:
            cells, width = np.flatnonzero(view.members[rows]), view.members.shape[1]
            boosted.put(
                cells,
                trees.predict(view, self.tree_inputs, self.trees, cells + rows.start * width, folds[cells // width]),
            )
        return linear, boosted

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
