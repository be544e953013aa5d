"""Quotes that nobody could have traded at. Each is judged on its own day and earlier ones, never on what followed."""

import numpy as np

from sim_adapters.local.market.contents import Mask, Panel
from sim_adapters.local.market.derived import blocks

RANGE_TOLERANCE = 0.005
"""How far rounding can put a price outside the day's range."""
JUMP = 1.3
STALE_DAYS = 5


def outside(price: Panel, low: Panel | None, high: Panel | None) -> Mask:
    wrong = np.zeros(price.shape, bool)
    for rows in blocks(*price.shape):
        if low is not None:
            wrong[rows] |= price[rows] < low[rows] * (1 - RANGE_TOLERANCE)
        if high is not None:
            wrong[rows] |= price[rows] > high[rows] * (1 + RANGE_TOLERANCE)
    return wrong


def quiet_jumps(close: Panel, volume: Panel, average: Panel) -> Mask:
    """News that moves a price this far brings volume. A bad print or an unadjusted split brings none."""
    quiet = np.zeros(close.shape, bool)
    for rows in blocks(len(close) - 1, close.shape[1]):
        ratio = close[1:][rows] / close[rows]
        quiet[1:][rows] = ((ratio > JUMP) | (ratio < 1 / JUMP)) & (volume[1:][rows] <= average[rows])
    return quiet


def stale(close: Panel, volume: Panel | None) -> Mask:
    """Closes that have stood still for a week with no volume to show that they traded."""
    found, run = np.zeros(close.shape, bool), np.zeros(close.shape[1], np.int64)
    for row in range(1, len(close)):
        still = close[row] == close[row - 1]
        run = (run + 1) * (still if volume is None else still & np.isnan(volume[row]))
        found[row] = run >= STALE_DAYS
    return found
