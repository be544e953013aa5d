"""Style factors: the risk that stocks share through traits such as momentum or volatility.

Principal components miss most of it, because a stock's traits change faster than a year of returns can show. A forecast
from prices always leans on such traits, so this is the risk that it would otherwise carry unseen.
"""

import numpy as np

from sim_adapters.fastexpr import fields_of, parse
from sim_adapters.local.universe_view import UniverseView
from sim_adapters.market.contents import Panel

STYLES = {
    "week's return": "close / ts_delay(close, 5)",
    "month's return": "close / ts_delay(close, 20)",
    "quarter's return": "close / ts_delay(close, 60)",
    "momentum": "close / ts_mean(close, 240)",
    "volatility": "ts_std_dev(returns, 20)",
    "liquidity": "ts_mean(close * volume, 20)",
    "unusual volume": "ts_mean(volume, 10) / ts_mean(volume, 120)",
    "size": "cap",
}
_HALF_LIFE = 120
_UNIT = 36
"""Exposures are whole numbers, of which this many make a standard deviation."""


class StyleModel:
    """Each stock's exposure to the styles on each day, and the covariance of the styles' returns as known by then."""

    def __init__(self, view: UniverseView, residuals: Panel, specific: Panel) -> None:
        exprs = [parse(f"quantile({text})") for text in STYLES.values()]
        exprs = [expr for expr in exprs if all(name in view.catalogue.fields for name in fields_of(expr))]
        self._specific, size = specific, len(exprs)
        self._exposures = np.zeros((len(specific), size, specific.shape[1]), np.int8)
        for place, expr in enumerate(exprs):
            with view.engine.evaluate(expr, cached=False) as scores:
                self._exposures[:, place] = np.rint(np.nan_to_num(scores).clip(-3, 3) * _UNIT)
        grams, moments = np.zeros((len(specific), size, size)), np.zeros((len(specific), size, 1))
        for day in range(1, len(specific)):
            members = np.flatnonzero(view.members[day - 1] & (residuals[day] != 0))
            exposures = self._exposures[day - 1][:, members] / _UNIT
            grams[day] = exposures @ exposures.T
            moments[day, :, 0] = exposures @ (residuals[day, members] / specific[day - 1, members]).clip(-4, 4)
        noise = np.linalg.inv(grams + 10 * np.eye(size))
        returns = noise @ moments
        excess = returns @ returns.mT - noise @ grams @ noise
        covariances, rate = np.zeros_like(excess), 1 - 0.5 ** (1 / _HALF_LIFE)
        for day in range(1, len(excess)):
            covariances[day] = covariances[day - 1] + rate * (excess[day] - covariances[day - 1])
        variances, vectors = np.linalg.eigh(covariances)
        self._roots = vectors * np.sqrt(np.maximum(variances, 0))[:, None, :] / _UNIT

    def loadings(self, day: int) -> Panel:
        """Stocks by styles, in daily return for one standard deviation of each of as many independent factors."""
        loadings: Panel = (self._exposures[day].T @ self._roots[day] * self._specific[day, :, None]).astype(np.float32)
        return loadings
