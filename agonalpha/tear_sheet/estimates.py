"""Means of daily series, with errors that allow for overlapping returns and for days that resemble their neighbours."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from sim_adapters.market.contents import Array


class Estimate(NamedTuple):
    """A mean, and the half-width of its 95% interval. Each is NaN if there are too few days for it."""

    mean: float
    margin: float


def mean(series: Array) -> float:
    """The mean of the days that have a value; NaN if none has."""
    values = series[np.isfinite(series)]
    return float(values.mean()) if len(values) else math.nan


def estimate(series: Array, overlap: int = 1) -> Estimate:
    """The mean of a daily series whose values each span `overlap` days.

    The variance is the equal-weighted cosine estimator (Lazarus, Lewis, Stock and Watson, 2018): the mean square of
    the series' slowest waves, each of which is one degree of freedom. No wave is shorter than six overlaps.
    """
    values = series[np.isfinite(series)]
    days = len(values)
    waves = min(int(0.4 * days ** (2 / 3)), days // (3 * overlap))
    if waves < 2:
        return Estimate(mean(values), math.nan)
    turns = np.arange(1, waves + 1)
    heights = (np.fft.rfft(values, 2 * days)[turns] * np.exp(-0.5j * np.pi * turns / days)).real
    return Estimate(mean(values), float(stdtrit(waves, 0.975)) * math.sqrt(2 * np.mean(heights**2)) / days)
