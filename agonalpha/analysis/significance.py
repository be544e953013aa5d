"""Whether a Sharpe ratio is more than luck. docs/statistics.md gives the reasoning."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agonalpha.store.records import Family

Series = NDArray[np.floating[Any]]

_RECORDED = {"alphas": 0.01, "portfolio": 0.02}
_UNRECORDED = 0.01
"""With one share for each family, these add up to the 5% chance that a run on noise ever calls anything significant."""
_SERIES_SUM = 3.39
"""The sum of 1 / (n ln(n + 1)^2) over all n, rounded up."""
_NORMAL = NormalDist()


def p_value(pnl: Series) -> float:
    """The chance of so high a mean without an edge: a one-sided t-test, widened if days are positively correlated."""
    from scipy.special import stdtr

    days, mean = len(pnl), float(np.mean(pnl, dtype=np.float64))
    rest = pnl.astype(np.float64) - mean
    lags = int(4 * (days / 100) ** (2 / 9))  # Newey and West's rule
    autocovariances = sum((1 - lag / (lags + 1)) * float(rest[lag:] @ rest[:-lag]) for lag in range(1, lags + 1))
    spread = float(rest @ rest) + 2 * max(autocovariances, 0)
    if not spread:
        return 1.0
    return float(stdtr(days - 1, -mean / math.sqrt(spread / (days - 1) / days)))


def significance_level(family: Family, looks: int, tested: int) -> float:
    """The p-value to beat after so many recorded looks at a family, of which so many have been tested in all."""
    return _RECORDED[family] / (looks * (looks + 1) * tested)


def unrecorded_level(candidates: int) -> float:
    """The p-value to beat in a look that leaves no trace, and so may have been taken at every candidate so far."""
    candidates = max(candidates, 1)
    return _UNRECORDED / (_SERIES_SUM * candidates * math.log(candidates + 1) ** 2)


def deflated_sharpe(pnl: Series, trials: int, members: int = 1) -> float:
    """Bailey and López de Prado's chance that the true Sharpe is above that of the luckiest of so many trials.

    A trial may be held either way round, so it counts twice. Each of a portfolio's members had that much luck.
    """
    values, tries = pnl.astype(np.float64), 2 * max(trials, 1)
    if len(values) < 2 or not (deviation := values.std()):
        return 0.0
    sharpe, standard = values.mean() / deviation, (values - values.mean()) / deviation
    near, far = _NORMAL.inv_cdf(1 - 1 / tries), _NORMAL.inv_cdf(1 - 1 / (tries * math.e))
    luck = (near + np.euler_gamma * (far - near)) * math.sqrt(members / (len(values) - 1))
    squares = standard * standard
    variance = 1 - np.mean(squares * standard) * sharpe + (np.mean(squares * squares) - 1) / 4 * sharpe**2
    return round(_NORMAL.cdf((sharpe - luck) * math.sqrt((len(values) - 1) / max(variance, 1e-12))), 4)
