"""Quotes that nobody could have traded at. Each is judged on its own day and earlier ones, never on what followed."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sim_adapters.market.contents import Mask, Panel
from sim_adapters.market.derived import blocks

RANGE_TOLERANCE = 0.005
"""How far rounding can put a price outside the day's range."""
JUMP = 1.4
THIN = 0.5
STALE_DAYS = 5


def find_outside(price: Panel, low: Panel | None, high: Panel | None) -> Mask:
    """The prices that lie outside their day's low and high."""
    wrong = np.zeros(price.shape, bool)
    for rows in blocks(*price.shape):
        if low is not None:
            wrong[rows] |= price[rows] < low[rows] * (1 - RANGE_TOLERANCE)
        if high is not None:
            wrong[rows] |= price[rows] > high[rows] * (1 + RANGE_TOLERANCE)
    return wrong


@dataclass(frozen=True)
class Suspects:
    """Doubtful closes, which count as real only if the day's volume confirms them."""

    jumps: Mask
    """Far from the previous close, with a range too narrow for such news: a bad print or an unadjusted split."""
    one_price: Mask
    """The same price all day: a halt, or a lock at the exchange's limit."""

    def unconfirmed(self, volume: Panel, average: Panel) -> Iterator[tuple[str, Mask]]:
        """Each kind of doubt, and the closes whose volume is too low against the `average` to lift it."""
        usual = np.zeros(volume.shape, bool)
        np.less_equal(volume[1:], average[:-1], out=usual[1:])
        yield "quiet_jump", self.jumps & usual
        yield "one_price", self.one_price & (volume > 0) & (volume < THIN * average)


def find_suspects(close: Panel, low: Panel | None, high: Panel | None) -> Suspects:
    """The closes that jump without a wide range, and those of days with one price."""
    jumps = np.zeros(close.shape, bool)
    for rows in blocks(len(close) - 1, close.shape[1]):
        size = np.abs(np.log(close[1:][rows] / close[rows]))
        jumps[1:][rows] = size > np.log(JUMP)
        if low is not None and high is not None:
            jumps[1:][rows] &= ~(np.log(high[1:][rows] / low[1:][rows]) > size / 2)
    return Suspects(jumps, np.zeros_like(jumps) if low is None or high is None else low == high)


def find_stale(close: Panel, volume: Panel | None) -> Mask:
    """Closes that have stood still for a week with no volume to show that they traded."""
    found, run = np.zeros(close.shape, bool), np.zeros(close.shape[1], np.int64)
    for row in range(1, len(close)):
        still = close[row] == close[row - 1]
        run = (run + 1) * (still if volume is None else still & np.isnan(volume[row]))
        found[row] = run >= STALE_DAYS
    return found
