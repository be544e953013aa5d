"""Backtests under a run's own terms, so that they give the figures that its search did."""

from typing import Any

from agonalpha.analysis.listing import seal_of
from agonalpha.analysis.positions import market_of, memory_for
from agonalpha.backtest import BacktestSession
from agonalpha.store.reader import Reader
from sim_adapters.errors import StopError
from sim_adapters.importer.open import MarketSource
from sim_adapters.local.backtester import Backtester
from sim_adapters.records import Settings


def run_session(reader: Reader, moved: MarketSource, memory_mb: int, **changed: Any) -> BacktestSession:
    """A session on the run's market, with its universe, dates and costs, less those `changed`."""
    meta, seal = reader.meta(), seal_of(reader.meta())
    own: dict[str, Any] = {key: value for key, value in meta["platform"].items() if key in Settings.model_fields}
    market = market_of(meta, moved)
    return BacktestSession(Backtester(market, seal, max(memory_mb, memory_for(market))), **own | changed)


def node_session(
    reader: Reader, node: str, moved: MarketSource, memory_mb: int, **changed: Any
) -> tuple[BacktestSession, str]:
    """A session on the run's market with the settings of a node's alpha, and that alpha's expression."""
    row = reader.node(node)
    if not row.winner or not row.expression:
        raise StopError(f"Node {row.id} has no alpha: {row.objection or f'it is {row.status}'}.")
    return run_session(reader, moved, memory_mb, **dict(Settings(**row.winner["settings"])) | changed), row.expression
