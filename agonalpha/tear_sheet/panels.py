"""Statistics across the stocks of each day. A panel is days by stocks, with NaN where a stock has no value."""

import numpy as np

from sim_adapters.local.engine import auto_vectorised
from sim_adapters.local.ic import correlate, rank
from sim_adapters.market.contents import Array, Panel, read_only

NAN = np.float32(np.nan)
_NOTHING_LEFT = 1e-6
"""A residual with less than this share of the signal's variance is rounding noise."""


def within(values: Panel, present: Panel) -> Panel:
    """The values of the stocks that have one in `present`, and NaN for the rest."""
    return values + present * np.float32(0)


def quantile_of(ranks: Panel, count: int) -> Panel:
    """Each stock's quantile, from 0 for the lowest ranks. As in `pandas.qcut`, a tie on an edge goes to the lower one.

    On a day when a tie spans a whole quantile, that could put all stocks in one. There the mean rank decides.
    """
    last = np.maximum(np.count_nonzero(ranks == ranks, axis=1, keepdims=True) - 1, 0)
    edges = np.take_along_axis(np.sort(ranks, axis=1), last * np.arange(count + 1) // count, axis=1)
    edges[(np.diff(edges, axis=1) == 0).any(axis=1)] = np.linspace(0, 1, count + 1)
    found = ranks * np.float32(0)
    for edge in edges.T[1:-1]:
        found += ranks > edge[:, None]
    return found


def group_totals(values: Panel, labels: Panel, count: int) -> tuple[Array, Array]:
    """The sum of the values in each of `count` groups, and their number: both days by groups."""
    sums, sizes = np.zeros((len(values), count)), np.zeros((len(values), count))
    _add_up(read_only(values), read_only(labels), sums, sizes)
    return sums, sizes


def demean(values: Panel, labels: Panel, count: int) -> Panel:
    """The values less their group's mean. Every stock must have a label."""
    sums, sizes = group_totals(values, labels, count)
    means = (sums / np.maximum(sizes, 1)).astype(np.float32)
    return values - np.take_along_axis(means, labels.astype(np.intp), axis=1)


def share_explained(values: Panel, labels: Panel, count: int) -> Array:
    """The share of each day's variance that lies between groups, less what so many groups explain by chance."""
    sums, sizes = group_totals(values, labels, count)
    stocks, groups = sizes.sum(axis=1), np.count_nonzero(sizes, axis=1)
    squares = np.nansum(np.square(values), axis=1, dtype=np.float64)
    inside, total = squares - (sums**2 / np.maximum(sizes, 1)).sum(axis=1), squares - sums.sum(axis=1) ** 2 / stocks
    return np.where((stocks > groups) & (total > 0), 1 - inside / (stocks - groups) / (total / (stocks - 1)), np.nan)


def residual(values: Panel, factors: list[Panel], labels: Panel, count: int) -> Panel:
    """What each day's least-squares fit on the groups and the factors leaves. The factors have the values' stocks."""
    rest = demean(values, labels, count)
    columns = np.stack([rest, *(demean(factor, labels, count) for factor in factors)], axis=1)
    columns[np.isnan(columns)] = 0
    moments = (columns @ columns.transpose(0, 2, 1)).astype(np.float64)
    slopes = np.linalg.pinv(moments[:, 1:, 1:], rcond=1e-6, hermitian=True) @ moments[:, 1:, :1]
    rest -= (slopes.transpose(0, 2, 1).astype(np.float32) @ columns[:, 1:])[:, 0]
    rest[np.nansum(np.square(rest), axis=1) <= _NOTHING_LEFT * np.nansum(np.square(values), axis=1)] = NAN
    return rest


def rank_correlation(ranks: Panel, values: Panel) -> Array:
    """Each day's Spearman correlation of ranked stocks with their values, which they all have or all lack."""
    return correlate(ranks, rank(within(values, ranks)))


@auto_vectorised
def _add_up(values: Panel, labels: Panel, sums: Array, sizes: Array) -> None:
    for day in range(values.shape[0]):
        for stock in range(values.shape[1]):
            value, label = values[day, stock], labels[day, stock]
            if value == value and 0 <= label < sums.shape[1]:
                sums[day, int(label)] += value
                sizes[day, int(label)] += 1
