"""The rank IC, which BRAIN does not give."""

from dataclasses import dataclass

import numpy as np

from sim_adapters.fastexpr import parse
from sim_adapters.local import book
from sim_adapters.local.engine import Engine
from sim_adapters.local.engine.kernels.launch import read_only
from sim_adapters.local.universe_view import UniverseView
from sim_adapters.market.contents import Indexes, Panel
from sim_adapters.market.derived import blocks
from sim_adapters.scoring import metrics


@dataclass(frozen=True)
class _Pair:
    """Two panels as the engine's source, so that its ranking serves here too."""

    panels: dict[str, Panel]
    shape: tuple[int, int]

    def matrix(self, name: str) -> Panel:
        return read_only(self.panels[name])

    def vector(self, name: str) -> tuple[Indexes, Panel]:
        raise KeyError(name)


def rank_ic(scope: UniverseView, signal: Panel, delay: int, days: range) -> float | None:
    """The mean daily Spearman correlation, among members, of the signal with the return that it earns."""
    lag = delay + 1
    earned = range(max(days.start, lag), days.stop)
    daily = np.full(len(earned), np.nan)
    for rows in blocks(len(earned), signal.shape[1]):
        later = slice(earned.start + rows.start, earned.start + rows.stop)
        earlier = slice(later.start - lag, later.stop - lag)
        x, y = signal[earlier], scope.returns[later]
        engine = Engine(_Pair({"x": x, "y": y}, x.shape), scope.members[earlier] & (x == x) & (y == y), 0)
        with engine.evaluate(parse("rank(x)")) as x_ranks, engine.evaluate(parse("rank(y)")) as y_ranks:
            book.correlate_ranks(read_only(x_ranks), read_only(y_ranks), daily[rows])
    defined = daily[np.isfinite(daily)]
    return metrics.rounded(defined.mean(), 4) if len(defined) else None
