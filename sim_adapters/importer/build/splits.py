"""Recognises splits that a file does not record, and prices that slip between pounds and pence.

A split and a crash can move the close alike. After a split the whole bar stands at a common ratio to the last close,
the day's range is ordinary, and as much money trades as usual. News widens the range and multiplies the money. Only
the day itself and earlier ones are judged, so what followed never decides whether a loss counts.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sim_adapters.importer.build.grid import Grid
from sim_adapters.market.contents import Array, Indexes, Mask, Panel

_WHOLE = np.array([2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100.0])
SPLITS = np.concatenate([[1.5], _WHOLE, 1 / _WHOLE])
"""New shares for each old one."""
SMALLEST_MOVE = 1.35
MINOR_UNIT = 100.0
HISTORY_DAYS, MIN_HISTORY = 20, 5


@dataclass(frozen=True)
class Evidence:
    """For each of some large moves, in logarithms. NaN where the files do not say."""

    move: Array
    """The close over the last close."""
    gap: Array
    """The open over the last close."""
    range: Array
    """The high over the low."""
    usual_range: Array
    money: Array
    """The money traded over the usual amount."""
    money_step: Array
    """The money traded over that of the last day that had any."""
    volume: Array
    """The shares traded over the usual number."""


def gather(grid: Grid, close: Panel, factor: Panel, cells: tuple[Indexes, Indexes], moves: Array) -> Evidence:
    """The evidence on the `moves` of the adjusted `close` in those rows and columns."""
    rows, columns = cells[0][:, None] - np.arange(HISTORY_DAYS + 1), cells[1][:, None]
    stored = np.zeros(grid.shape[1], np.int64) - 1
    stored[grid.old_columns] = np.arange(len(grid.old_columns))

    def window(name: str, adjust: Callable[[Array, Array], Array] = np.multiply) -> Array:
        """The day of each move and the days before it, newest first, on the basis of `close`."""
        found = np.full(rows.shape, np.nan)
        if name in grid.series and len(rows):
            found[:] = adjust(grid.panel(name)[rows.clip(0), columns], factor[rows.clip(0), columns])
        elif f"adj_{name}" in grid.series and len(rows):
            found[:] = grid.panel(f"adj_{name}")[rows.clip(0), columns]
        if grid.base and name in grid.base.fields:
            old = grid.base.matrix(name)[rows.clip(0, grid.old_days - 1), stored[columns]]
            found = np.where(rows < grid.old_days, np.where(stored[columns] < 0, np.nan, old), found)
        return np.where((rows >= 0) & (found > 0), found, np.nan)

    closes = np.where(rows >= 0, close[rows.clip(0), columns], np.nan)
    with np.errstate(invalid="ignore"):
        ranges = np.log(window("high") / window("low"))
    shares = np.log(window("volume", np.divide))
    money = np.log(closes) + shares
    # A day's range is typically a little over twice its move from close to close.
    usual = _median(ranges[:, 1:])
    usual = np.where(np.isnan(usual), 2.5 * _median(np.abs(np.diff(np.log(closes[:, 1:])))), usual)
    move = np.log(moves)
    gap = move + np.log(window("open")[:, 0] / closes[:, 0])
    latest = money[np.arange(len(money)), 1 + np.isnan(money[:, 1:]).argmin(axis=1)]
    more_money, more_shares = (each[:, 0] - _median(each[:, 1:]) for each in (money, shares))
    return Evidence(move, gap, ranges[:, 0], usual, more_money, money[:, 0] - latest, more_shares)


def _median(windows: Array) -> Array:
    counts = np.count_nonzero(~np.isnan(windows), axis=1)
    middle: Array = np.sort(windows, axis=1)[np.arange(len(windows)), (counts - 1) // 2]
    return np.where(counts >= MIN_HISTORY, middle, np.nan)


def find_unit_slips(seen: Evidence) -> Array:
    """100 or 0.01 where the price moved by that factor and the number of shares traded did not answer, else NaN."""
    slip = np.sign(seen.move) * np.log(MINOR_UNIT)
    found = (np.abs(seen.move - slip) < 0.2) & ~(np.abs(seen.money_step) < np.abs(seen.money_step - slip))
    return np.where(found, MINOR_UNIT ** np.sign(seen.move), np.nan)


def find_splits(seen: Evidence) -> Array:
    """The new shares for each old one where the move is a split, else NaN."""
    opened, ranged = ~np.isnan(seen.gap), ~np.isnan(seen.range)
    first = np.where(opened, seen.gap, seen.move)
    split = SPLITS[np.abs(first[:, None] + np.log(SPLITS)).argmin(axis=1)]
    size, usual = np.abs(np.log(split)), seen.usual_range
    # The larger the ratio, the rarer is news that matches it, so the more room each test can leave.
    room = np.minimum(0.01 + np.where(opened, 1.0, 1.5) * usual + 0.05 * size, size / 8)
    near = (np.abs(first + np.log(split)) < room) & (np.abs(seen.move + np.log(split)) < size / 4)
    widest = np.minimum(0.03 + (2.5 + 2 * size) * usual, np.minimum(size / 3.3, 0.1 + size / 7))
    calm = (seen.range > 0) & (seen.range < widest)
    most_money = np.where(ranged, np.log(3) + size / 5, np.log(2.5))
    usual_money = (seen.money < most_money) & (seen.money > -np.log(5) - size)
    found = near & np.where(ranged, calm, split != 1.5) & usual_money & (size > 3.5 * usual)
    return np.where(found, split, np.nan)


def find_traded_moves(seen: Evidence) -> Mask:
    """The moves that the day's own trading bears out: a range far wider than usual, on three times the usual shares.

    A crash comes mostly overnight, so a sixth of it in the range is enough. A rise must lie mostly within the range,
    since reverse splits and relistings often come on wild days too.
    """
    least = np.maximum(np.where(seen.move < 0, -seen.move / 6, 0.75 * seen.move), 4 * seen.usual_range)
    traded: Mask = (seen.usual_range > 0) & (seen.range > least) & (seen.volume > np.log(3))
    return traded
