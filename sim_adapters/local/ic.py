"""The rank information coefficient (IC): how well a signal orders the stocks by the returns that follow."""

from dataclasses import dataclass

import numpy as np

from sim_adapters.fastexpr import parse
from sim_adapters.local.engine import Engine, auto_vectorised
from sim_adapters.local.engine.kernels.launch import read_only
from sim_adapters.local.universe_view import UniverseView
from sim_adapters.local.weights import Doubles
from sim_adapters.market.contents import Indexes, Panel
from sim_adapters.market.derived import blocks


@dataclass(frozen=True)
class _Pair:
    """Two panels as the engine's source, so that its ranking serves here too."""

    panels: dict[str, Panel]
    shape: tuple[int, int]

    def matrix(self, name: str) -> Panel:
        return read_only(self.panels[name])

    def vector(self, name: str) -> tuple[Indexes, Panel]:
        raise KeyError(name)


def daily_rank_ic(view: UniverseView, signal: Panel, delay: int, days: range) -> Doubles:
    """Each day's Spearman correlation, among members, of its returns with the signal that earns them, or NaN."""
    lag, daily = delay + 1, np.full(len(days), np.nan)
    earned = range(max(days.start, lag), days.stop)
    for rows in blocks(len(earned), signal.shape[1]):
        later = slice(earned.start + rows.start, earned.start + rows.stop)
        earlier = slice(later.start - lag, later.stop - lag)
        x, y = signal[earlier], view.returns[later]
        engine = Engine(_Pair({"x": x, "y": y}, x.shape), view.members[earlier] & (x == x) & (y == y), 0)
        with engine.evaluate(parse("rank(x)")) as x_ranks, engine.evaluate(parse("rank(y)")) as y_ranks:
            _correlate_ranks(read_only(x_ranks), read_only(y_ranks), daily[earned.start - days.start :][rows])
    return daily


@auto_vectorised
def _correlate_ranks(x: Panel, y: Panel, out: Doubles) -> None:
    """Each row's correlation of two rankings from 0 to 1 of the same stocks; NaN where either is all one tie."""
    for row in range(len(out)):
        both, first, second = 0.0, 0.0, 0.0
        for j in range(x.shape[1]):
            ranked = x[row, j] == x[row, j]
            a, b = (x[row, j] - 0.5 if ranked else 0.0), (y[row, j] - 0.5 if ranked else 0.0)
            both += a * b
            first += a * a
            second += b * b
        out[row] = both / np.sqrt(first * second)
