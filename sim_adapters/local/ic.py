"""The rank information coefficient (IC): how well a signal orders the stocks by the returns that follow."""

from dataclasses import dataclass

import numpy as np

from sim_adapters.fastexpr import parse
from sim_adapters.local.engine import Engine, auto_vectorised
from sim_adapters.local.universe_view import UniverseView
from sim_adapters.local.weights import Doubles
from sim_adapters.market.contents import Indexes, Mask, Panel, read_only
from sim_adapters.market.derived import blocks

_RANK = parse("rank(x)")


@dataclass(frozen=True)
class _Lone:
    """One panel as the engine's source, so that its ranking serves here too."""

    panel: Panel
    shape: tuple[int, int]

    def matrix(self, name: str) -> Panel:
        return self.panel

    def vector(self, name: str) -> tuple[Indexes, Panel]:
        raise KeyError(name)


def daily_rank_ic(view: UniverseView, signal: Panel, delay: int, days: range, returns: Panel | None = None) -> Doubles:
    """Each day's Spearman correlation, among members, of its returns with the signal that earns them, or NaN.

    `returns` stand in for the view's daily ones.
    """
    returns = view.returns if returns is None else returns
    lag, daily = delay + 1, np.full(len(days), np.nan)
    earned = range(max(days.start, lag), days.stop)
    for rows in blocks(len(earned), signal.shape[1]):
        later = slice(earned.start + rows.start, earned.start + rows.stop)
        earlier = slice(later.start - lag, later.stop - lag)
        x, y = signal[earlier], returns[later]
        both = view.members[earlier] & (x == x) & (y == y)
        daily[earned.start - days.start :][rows] = correlate(rank(x, both), rank(y, both))
    return daily


def rank(values: Panel, among: Mask | None = None) -> Panel:
    """Each day's ranks, from 0 to 1, of the stocks that have a value. Ties share their mean rank."""
    with Engine(_Lone(values, (len(values), values.shape[1])), among, 0).evaluate(_RANK, cached=False) as ranks:
        return ranks.copy()


def correlate(x: Panel, y: Panel) -> Doubles:
    """Each day's Pearson correlation over the stocks that have both values; NaN where either is the same for all."""
    out = np.empty(len(x))
    _correlate(read_only(x), read_only(y), out)
    return out


@auto_vectorised
def _correlate(x: Panel, y: Panel, out: Doubles) -> None:
    for row in range(len(out)):
        count, x_sum, y_sum = 0.0, 0.0, 0.0
        for j in range(x.shape[1]):
            present = (x[row, j] == x[row, j]) & (y[row, j] == y[row, j])
            count += 1.0 if present else 0.0
            x_sum += x[row, j] if present else 0.0
            y_sum += y[row, j] if present else 0.0
        # Rounded as the values are, so that values which are all alike are exactly their mean.
        x_mean, y_mean = np.float32(x_sum / count), np.float32(y_sum / count)
        both, first, second = 0.0, 0.0, 0.0
        for j in range(x.shape[1]):
            present = (x[row, j] == x[row, j]) & (y[row, j] == y[row, j])
            a, b = (x[row, j] - x_mean if present else 0.0), (y[row, j] - y_mean if present else 0.0)
            both += a * b
            first += a * a
            second += b * b
        out[row] = both / np.sqrt(first * second)
