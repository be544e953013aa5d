"""The risk model: how stocks' returns move together, estimated for each day from earlier days alone.

A day's covariance is `loadings @ loadings.T + diag(specific ** 2)`. The factors are the principal components of recent
returns, and then the market's groups and size for what those leave unexplained, and last the `styles`.
"""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from agonalpha.construction.styles import StyleModel
from sim_adapters.local.execution import Exchange
from sim_adapters.local.limits import HALTED
from sim_adapters.local.universe_view import UniverseView
from sim_adapters.market.contents import Mask, Panel

Matrix = NDArray[np.float64]

REFIT_DAYS = 20
_WINDOW, _HALF_LIFE = 500, 200
"""In days: the returns that a fit reads, and how fast they lose weight."""
_LEAST_DAYS = 30
"""A stock with fewer returns is given the typical stock's market loading, and a higher volatility."""
_NEW_STOCK, _FIRST_VOLATILITY = 1.3, 0.02
_COMPONENTS, _GROUP_FACTORS = 40, 20
_NOISE_SHARE = 0.6
"""This share of the largest eigenvalue that noise gives (Marchenko and Pastur's edge) is taken off each component's."""
_CLIP = 4.0
"""In standard deviations."""
_LEAST_SPECIFIC = 0.15
"""The share of a stock's variance that is always its own."""
_SPECIFIC_HALF_LIFE, _RECENT, _TYPICAL = 40, 0.55, 0.1
"""A specific variance is a mix of the stock's recent one, the median stock's, and for the rest its long-run one."""


class RiskModel:
    """The model for each day of a view. Later days, and stocks that join the universe later, change no earlier day."""

    def __init__(self, view: UniverseView, exchange: Exchange) -> None:
        self._view, self._exchange = view, exchange
        days, stocks = view.members.shape
        self.specific: Panel = np.empty((days, stocks), np.float32)
        """Each stock's own daily volatility, as known at each close."""
        self.residuals: Panel = np.empty((days, stocks), np.float32)
        """Each day's returns less what the components, groups and size explain, and 0 where a stock did not trade."""
        self._loadings: list[Panel] = []
        joined, recent = np.zeros(stocks, bool), np.full(stocks, np.nan)
        for start in range(0, days, REFIT_DAYS):
            joined |= view.members[max(0, start - REFIT_DAYS) : start + 1].any(axis=0)
            loadings, specific = self._fit(start, joined)
            self._loadings.append(loadings.astype(np.float32))
            self._follow(slice(start, start + REFIT_DAYS), loadings, specific, joined, recent)

    @cached_property
    def styles(self) -> StyleModel:
        """They are estimated on first use, from what the other factors leave."""
        return StyleModel(self._view, self.residuals, self.specific)

    def loadings(self, day: int) -> Panel:
        """Stocks by factors, in daily return for one standard deviation of a factor."""
        return np.hstack([self._loadings[day // REFIT_DAYS], self.styles.loadings(day)])

    def _returns(self, rows: slice) -> Matrix:
        halted = self._exchange.restrictions[rows] & HALTED == HALTED
        return np.where(halted, np.nan, self._exchange.returns[rows].astype(np.float64))

    def _fit(self, day: int, joined: Mask) -> tuple[Matrix, Matrix]:
        returns = self._returns(slice(max(0, day - _WINDOW), day))
        traded = np.isfinite(returns)
        returns[~traded] = 0
        seasoned = (traded.sum(axis=0) >= _LEAST_DAYS) & returns.any(axis=0)
        if (used := seasoned & joined).sum() < 2:
            return np.zeros((len(joined), 0)), np.full(len(joined), _FIRST_VOLATILITY)
        squares = returns * returns
        weights = _day_weights(squares @ used / np.maximum(traded[:, used].sum(axis=1), 1))
        coverage = weights @ traded
        volatility = np.sqrt(weights @ squares / np.maximum(coverage, 1e-9))
        volatility[~seasoned] = _NEW_STOCK * np.median(volatility[used])
        scores = np.clip(returns / volatility, -_CLIP, _CLIP) * np.sqrt(weights)[:, None] * seasoned
        components, kept = _principal_components(scores[:, used], 1 / float(weights @ weights))
        explained = scores.T @ components
        loadings = explained * kept / np.maximum(coverage, 0.5)[:, None]
        loadings[~seasoned, 0] = np.median(loadings[used, 0])
        known = self._group_factors(day - 1, scores[:, used] - components @ (explained[used] * kept).T, used)
        loadings = np.hstack([loadings, known])
        specific = np.sqrt(np.maximum(1 - (loadings * loadings).sum(axis=1), _LEAST_SPECIFIC))
        return loadings * volatility[:, None], specific * volatility

    def _group_factors(self, day: int, unexplained: Matrix, used: Mask) -> Matrix:
        """Loadings on the groups, and on size, whose stocks move together beyond the components and chance."""
        fields, columns = self._view.catalogue.fields, [np.zeros((len(used), 0))]
        if group := next((name for name in ("industry", "sector", "subindustry") if name in fields), None):
            labels = self._view.fields.matrix(group)[day]
            columns.append(labels[:, None] == np.unique(labels[used & np.isfinite(labels)]))
        if "cap" in fields and (sized := used & ((cap := self._view.fields.matrix("cap")[day]) > 0)).any():
            size = np.log(np.where(cap > 0, cap, np.nan).astype(np.float64))
            columns.append(np.nan_to_num(size - size[sized].mean())[:, None])
        exposures = np.hstack(columns)
        squares = exposures[used] ** 2
        together = ((unexplained @ exposures[used]) ** 2).sum(axis=0) - (unexplained**2).sum(axis=0) @ squares
        pairs = squares.sum(axis=0) ** 2 - (squares * squares).sum(axis=0)
        variances = np.maximum(together, 0) / np.maximum(pairs, 1)
        strength = variances * squares.sum(axis=0)
        largest = np.argsort(-strength, kind="stable")[: min(_GROUP_FACTORS, np.count_nonzero(strength))]
        factors: Matrix = exposures[:, largest] * np.sqrt(variances[largest])
        return factors

    def _follow(self, rows: slice, loadings: Matrix, specific: Matrix, joined: Mask, recent: Matrix) -> None:
        """Fill in the days up to the next fit, and bring the `recent` specific variances up to date."""
        returns, used = self._returns(rows), np.flatnonzero(joined)
        traded = np.isfinite(returns)
        market = np.nansum(returns[:, used], axis=1, keepdims=True) / np.maximum(traded[:, used].sum(1)[:, None], 1)
        returns = np.where(traded, returns, market)
        scaled = loadings[used] / specific[used, None]
        precision = scaled.T @ scaled + np.eye(loadings.shape[1])
        factors = np.linalg.solve(precision, scaled.T @ (returns[:, used] / specific[used]).T)
        residuals = self.residuals[rows] = (returns - (factors.T @ loadings.T if loadings.size else market)) * traded
        long_run, rate = specific * specific, 1 - 0.5 ** (1 / _SPECIFIC_HALF_LIFE)
        for day, (residual, moved) in enumerate(zip(residuals, traded, strict=True), rows.start):
            np.copyto(recent, long_run, where=moved & np.isnan(recent))
            recent += rate * moved * (np.minimum(residual * residual, 25 * long_run) - recent)
            own = _RECENT * np.where(np.isnan(recent), long_run, recent) + (1 - _RECENT - _TYPICAL) * long_run
            members = np.sort(own[self._view.members[day]])
            typical = members[len(members) // 2] / (1 - _TYPICAL) if len(members) else 0
            self.specific[day] = np.sqrt(own + _TYPICAL * typical)


def _day_weights(variances: Matrix) -> Matrix:
    """Recent days count more and wild ones less, so that one crash does not set every correlation. They add up to 1."""
    calm = np.sqrt(np.minimum(1, (np.median(variances) or math.inf) / np.maximum(variances, 1e-18)))
    weights: Matrix = 0.5 ** (np.arange(len(variances))[::-1] / _HALF_LIFE) * calm
    return weights / float(weights.sum())


def _principal_components(scores: Matrix, effective_days: float) -> tuple[Matrix, Matrix]:
    """The strongest components as unit series, by subspace iteration, and the share of each that is not noise."""
    days, stocks = scores.shape
    count = max(1, min(_COMPONENTS, stocks // 4, days // 4))
    basis = scores @ np.random.default_rng(0).standard_normal((stocks, min(count + 10, stocks, days)))
    for _ in range(2):
        basis = np.linalg.qr(scores @ (scores.T @ basis))[0]
    projected = basis.T @ scores
    values, vectors = np.linalg.eigh(projected @ projected.T)
    values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
    edge = (1 + math.sqrt(stocks / effective_days)) ** 2
    noise = max(0.0, float((scores * scores).sum() - values[values > edge].sum())) / stocks
    kept = np.sqrt(np.maximum(1 - _NOISE_SHARE * edge * noise / np.maximum(values, 1e-12), 0))
    count = max(1, int(np.count_nonzero(kept)))
    return (basis @ vectors)[:, :count], kept[:count]
