"""How alike two alphas are, as BRAIN measures it: the correlation of their daily PnL in recent years."""

from collections.abc import Sequence
from datetime import date
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from sim_adapters.records import Pnl

CORRELATION_YEARS = 4


def correlation(a: Pnl, b: Pnl) -> float:
    """Pearson correlation of daily PnL over the last four years of the common dates; 0 where it is undefined."""
    return float(correlations(a, [b])[0])


def correlations(pnl: Pnl, others: Sequence[Pnl]) -> NDArray[np.float64]:
    """`correlation` with each of the others, in one step for all that have the same dates."""
    result = np.zeros(len(others))
    calendar = pnl.dates.tobytes()
    alike = []
    for i, other in enumerate(others):
        if other.dates is pnl.dates or other.dates.tobytes() == calendar:
            alike.append(i)
        else:
            dates = np.intersect1d(pnl.dates, other.dates, assume_unique=True)
            result[i] = _recent_pearson(dates, [pnl.on(dates), other.on(dates)])[0]
    if alike:
        result[alike] = _recent_pearson(pnl.dates, [pnl.values, *(others[i].values for i in alike)])
    return result


def _recent_pearson(dates: NDArray[np.datetime64], series: list[NDArray[np.float32]]) -> NDArray[np.float64]:
    """The first series against each of the rest."""
    shapes = recent_shapes(dates, series)
    return np.asarray(np.round(np.einsum("ij,j->i", shapes[1:], shapes[0]), 4) + 0.0, np.float64)


def recent_shapes(dates: NDArray[np.datetime64], series: list[NDArray[np.float32]]) -> NDArray[np.float64]:
    """A row for each series on these dates, such that the product of two rows is their `correlation`."""
    if len(dates) < 2:
        return np.zeros((len(series), 1))
    first = dates.searchsorted(_first_recent_day(dates[-1].item()))
    rows = np.array([values[first:] for values in series], dtype=np.float64)
    rows -= rows.sum(axis=1, keepdims=True) / rows.shape[1]
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return rows / np.where(norms > 0, norms, np.inf)


@lru_cache(maxsize=16)
def _first_recent_day(last: date) -> np.datetime64:
    return np.datetime64(f"{last.year - CORRELATION_YEARS:04}-{last.month:02}", "D") + np.timedelta64(last.day, "D")
