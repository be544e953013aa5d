"""Columns that never change for any stock. They come from a list of today, and so know how each stock turned out."""

import zlib

import numpy as np

from sim_adapters.market.contents import Array, Mask, Panel

MIN_DAYS = 60
ANNUAL_DAYS = 400
"""A figure is watched for at least this many days, where there are as many, so that an annual one gets to change."""
CONSTANT_SHARE = 0.99
MIN_STOCKS = 20
MIN_REPEATS = 3


def constant_values(panel: Panel, listed: Mask) -> Array | None:
    """Each stock's one value, or NaN if it never has one. None if the column changes over time."""
    glance = panel[::MIN_DAYS]
    if (np.fmin.reduce(glance) < np.fmax.reduce(glance))[listed[::MIN_DAYS].all(axis=0)].sum() > 0.1 * panel.shape[1]:
        return None
    valued = listed & ~np.isnan(panel)
    low = np.min(panel, axis=0, where=valued, initial=np.inf)
    high = np.max(panel, axis=0, where=valued, initial=-np.inf)
    some = valued.any(axis=0)
    constant = some & (low == high) & (valued == listed).all(axis=0)
    if not some.any() or np.count_nonzero(constant) < CONSTANT_SHARE * np.count_nonzero(some):
        return None
    return np.where(some, low, np.float32(np.nan))


def is_snapshot(panel: Panel, listed: Mask, searched: int, *, slower: bool) -> bool:
    """Whether a column of numbers tells stocks apart and never changes. The search period has `searched` days.

    A `slower` column has values only on the days of its rows, so it is also judged on those alone.
    """
    watched = slice(max(searched, ANNUAL_DAYS))
    panel, masks = panel[watched], [listed[watched]]
    if slower and is_repeated(reported := ~np.isnan(panel)):
        masks.append(reported)
    return len(panel) >= MIN_DAYS and any(
        (values := constant_values(panel, days)) is not None and len(np.unique(values[days.any(axis=0)])) > 1
        for days in masks
    )


def is_repeated(reported: Mask) -> bool:
    """Whether most stocks of a slower column have several rows. With one each it is a dated report, and no snapshot."""
    counts = np.count_nonzero(reported, axis=0)
    return bool(2 * np.count_nonzero(counts >= MIN_REPEATS) > np.count_nonzero(counts))


def lend_labels(panel: Panel, listed: Mask, labels: Array, symbols: tuple[str, ...]) -> list[str]:
    """Give each stock without an entry in `labels` that of another, picked by its symbol alone. Returns their symbols.

    Stocks that a list of today leaves out are mostly those that failed. Without a label they could be told apart, and
    a neutralised alpha would never hold them.
    """
    lenders, lent = labels[~np.isnan(labels)], []
    for stock in np.flatnonzero(np.isnan(labels)).tolist():
        if (blank := listed[:, stock] & np.isnan(panel[:, stock])).any():
            panel[blank, stock] = lenders[zlib.crc32(symbols[stock].encode()) % len(lenders)]
            lent.append(symbols[stock])
    return lent
