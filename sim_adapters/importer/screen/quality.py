"""Quotes that nobody could have traded at. Each is judged on its own day and earlier ones, never on what followed."""

import numpy as np

from sim_adapters.market.contents import Mask, Panel
from sim_adapters.market.derived import blocks

RANGE_TOLERANCE = 0.005
"""How far rounding can put a price outside the day's range."""
JUMP = 1.4
STALE_DAYS = 5
FAR = 1.5


def find_outside(price: Panel, low: Panel | None, high: Panel | None) -> Mask:
    """The prices that lie outside their day's low and high."""
    wrong = np.zeros(price.shape, bool)
    for rows in blocks(*price.shape):
        if low is not None:
            wrong[rows] |= price[rows] < low[rows] * (1 - RANGE_TOLERANCE)
        if high is not None:
            wrong[rows] |= price[rows] > high[rows] * (1 + RANGE_TOLERANCE)
    return wrong


def match_unit(price: Panel, close: Panel, factor: float) -> None:
    """Rescale, in place, the prices that are quoted in a unit `factor` times larger or smaller than their close."""
    for rows in blocks(*price.shape):
        for slip in (factor, 1 / factor):
            ratio = price[rows] / close[rows] / slip
            price[rows][(ratio > 1 / FAR) & (ratio < FAR)] /= slip


def find_other_basis(price: Panel, close: Panel, low: Panel | None, high: Panel | None) -> tuple[Mask, Mask]:
    """The stocks whose `price` is often out of its range or far from the close, and the stocks that have the price."""
    wrong = find_outside(price, low, high)
    for rows in blocks(*price.shape):
        wrong[rows] |= (price[rows] > close[rows] * FAR) | (price[rows] < close[rows] / FAR)
    counts, given = np.count_nonzero(wrong, axis=0), np.count_nonzero(~np.isnan(price), axis=0)
    return (counts >= 5) & (counts > 0.2 * given), given > 0


def find_untraded(close: Panel, volume: Panel) -> Mask:
    """Days with a volume of zero, and those on which a stock that has had volumes repeats its close without one."""
    found: Mask = volume == 0
    seen = volume[0] > 0
    for row in range(1, len(close)):
        found[row] |= seen & np.isnan(volume[row]) & (close[row] == close[row - 1])
        seen |= volume[row] > 0
    return found


def find_unconfirmed(jumps: Mask, volume: Panel, average: Panel) -> Mask:
    """The jumps that came on no more than the `average` volume of the day before."""
    usual = np.zeros(volume.shape, bool)
    np.less_equal(volume[1:], average[:-1], out=usual[1:])
    return jumps & usual


def find_jumps(close: Panel, low: Panel | None, high: Panel | None) -> Mask:
    """Closes far from the last, with a range too narrow for such news: a bad print or an unadjusted split."""
    jumps = np.zeros(close.shape, bool)
    for rows in blocks(len(close) - 1, close.shape[1]):
        size = np.abs(np.log(close[1:][rows] / close[rows]))
        jumps[1:][rows] = size > np.log(JUMP)
        if low is not None and high is not None:
            jumps[1:][rows] &= ~(np.log(high[1:][rows] / low[1:][rows]) > size / 2)
    return jumps


def find_stale(close: Panel, volume: Panel | None) -> Mask:
    """Closes that have stood still for a week with no volume to show that they traded."""
    found, run = np.zeros(close.shape, bool), np.zeros(close.shape[1], np.int64)
    for row in range(1, len(close)):
        still = close[row] == close[row - 1]
        run = (run + 1) * (still if volume is None else still & np.isnan(volume[row]))
        found[row] = run >= STALE_DAYS
    return found
