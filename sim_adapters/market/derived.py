"""What every market derives from its closes and volumes. No value depends on a later day."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sim_adapters.catalogue import Field
from sim_adapters.market.contents import OUT, UNRANKED, Array, Indexes, Mask, Panel

LIQUIDITY_DAYS, LIQUIDITY_MIN_VALUES = 63, 40
ADV_DAYS = 20
BLOCK_CELLS = 1 << 18

STANDARD_FIELDS = {
    field.name: field
    for field in (
        Field("open", dataset="pv", description="Opening price", price_power=1),
        Field("high", dataset="pv", description="Highest price of the day", price_power=1),
        Field("low", dataset="pv", description="Lowest price of the day", price_power=1),
        Field("close", dataset="pv", description="Closing price", price_power=1),
        Field("vwap", dataset="pv", description="Volume-weighted average price", price_power=1),
        Field("volume", dataset="pv", description="Shares traded", price_power=-1),
        Field("amount", dataset="pv", description="Money traded"),
        Field("adv20", dataset="pv", description="Mean volume of the last 20 days", price_power=-1),
        Field("returns", dataset="pv", description="Return from the previous close"),
        Field("cap", dataset="pv", description="Market capitalisation"),
        Field("sharesout", dataset="pv", description="Shares outstanding", price_power=-1),
        Field("market", "GROUP", "groups", "One group of every stock"),
        Field("sector", "GROUP", "groups", "Sector"),
        Field("industry", "GROUP", "groups", "Industry"),
        Field("subindustry", "GROUP", "groups", "Subindustry"),
    )
}


def blocks(count: int, cells_each: int) -> Iterator[slice]:
    """Slices of `count` rows or columns, few enough at a time that temporary arrays stay small."""
    step = max(1, BLOCK_CELLS // max(1, cells_each))
    for start in range(0, count, step):
        yield slice(start, min(count, start + step))


def daily_returns(close: Panel) -> Panel:
    """Each close over the stock's last one before it, less one. A move across a gap counts on the day it ends."""
    returns, last = np.empty(close.shape, np.float32), np.full(close.shape[1], np.nan)
    for row, today in enumerate(close):
        returns[row] = today / last - 1
        np.copyto(last, today, where=today == today)
    return returns


def last_rows(present: Mask) -> Indexes:
    """Each column's last row that is true, or the panel's last if none is."""
    rows: Indexes = len(present) - 1 - present[::-1].argmax(axis=0)
    return rows


def last_values(panel: Array) -> Array:
    """Each column's last value that is not NaN, or NaN if it has none, in double precision."""
    return np.array(panel[last_rows(np.isfinite(panel)), np.arange(panel.shape[1])], np.float64)


def one_group(listed: Mask) -> Panel:
    """The group `market`, in which every stock with a close has the same label."""
    return np.where(listed, np.float32(0), np.float32(np.nan))


def _with_history(panel: Array, rows: slice, days: int, before: float) -> Array:
    """Those rows and the `days - 1` before them, with `before` standing for days before the first."""
    start = rows.start - days + 1
    return np.pad(panel[max(0, start) : rows.stop], ((max(0, -start), 0), (0, 0)), constant_values=before)


def _window_sums(rows: Array, days: int) -> Array:
    """Added in a fixed order, so that a sum is the same whatever the panel's shape."""
    total = rows[days - 1 :].copy()
    for lag in range(days - 1):
        total += rows[lag : lag + len(total)]
    return total


def average_volume(volume: Panel, listed: Mask) -> Panel:
    """The field `adv20`: the mean of the volumes that exist among the last 20 days."""
    average = np.full(volume.shape, np.nan, np.float32)
    for rows in blocks(*volume.shape):
        recent = _with_history(volume, rows, ADV_DAYS, np.nan)
        present = ~np.isnan(recent)
        total = _window_sums(np.where(present, recent, np.float64(0)), ADV_DAYS)
        count = _window_sums(present.astype(np.uint8), ADV_DAYS)
        np.divide(total, count, out=average[rows], where=listed[rows] & (count > 0), casting="same_kind")
    return average


def _trailing_medians(traded_value: Panel, rows: slice) -> Panel:
    """Infinity stands for a missing value, since it sorts last and is quicker to sort than NaN."""
    recent = _with_history(traded_value, rows, LIQUIDITY_DAYS, np.nan)
    present = np.isfinite(recent)
    counts = _window_sums(present.astype(np.uint8), LIQUIDITY_DAYS).T.astype(np.intp)
    by_stock = np.ascontiguousarray(np.where(present, recent, np.float32(np.inf)).T)
    windows = sliding_window_view(by_stock, LIQUIDITY_DAYS, axis=1)
    medians = np.empty(counts.shape, np.float32)
    for stocks in blocks(len(windows), windows[0].size):
        ordered = windows[stocks].copy()
        ordered.sort()
        starts = np.arange(0, ordered.size, LIQUIDITY_DAYS).reshape(ordered.shape[:2])
        count = counts[stocks]
        medians[stocks] = ordered.take(starts + (count - 1) // 2) / 2 + ordered.take(starts + count // 2) / 2
    medians[counts < LIQUIDITY_MIN_VALUES] = np.nan
    return medians.T


def universe_ranks(traded_value: Panel | None, eligible: Mask) -> Array:
    """Each day's places by the trailing median of close times volume. A tie goes to the earlier symbol."""
    ranks = np.where(eligible, np.int32(UNRANKED), np.int32(OUT))
    if traded_value is not None:
        days, stocks = eligible.shape
        places = np.arange(1, stocks + 1, dtype=np.int32)[None, :]
        for rows in blocks(days, stocks // 4):
            medians = np.where(eligible[rows], _trailing_medians(traded_value, rows), np.float32(np.nan))
            # The bits of a float that is not negative order as the float does, so one integer sort settles ties too.
            keys = (~np.abs(np.nan_to_num(medians)).view(np.uint32)).astype(np.uint64) << np.uint64(32)
            keys[np.isnan(medians)] = 0xFFFFFFFF << 32
            keys |= np.isnan(medians).astype(np.uint64) << np.uint64(31) | np.arange(stocks, dtype=np.uint64)
            keys.sort()
            ranked = np.empty(medians.shape, np.int32)
            np.put_along_axis(ranked, (keys & np.uint64(0x7FFFFFFF)).astype(np.intp), places, axis=1)
            np.copyto(ranks[rows], ranked, where=~np.isnan(medians))
    return ranks
