"""A node's alpha, backtested again exactly as its search did."""

from typing import Any

from agonalpha.analysis.listing import seal_of
from agonalpha.analysis.positions import market_of, memory_for
from agonalpha.backtest import BacktestSession
from agonalpha.store.reader import Reader
from sim_adapters.errors import StopError
from sim_adapters.importer.open import MarketSource
from sim_adapters.local.backtester import Backtester
from sim_adapters.records import Settings


def node_session(
    reader: Reader, node: str, moved: MarketSource, memory_mb: int, **changed: Any
) -> tuple[BacktestSession, str]:
    """A session on the run's market with the node's dates and settings, less those `changed`, and its expression."""
    row, meta = reader.node(node), reader.meta()
    if not row.winner or not row.expression:
        raise StopError(f"Node {row.id} has no alpha: {row.objection or f'it is {row.status}'}.")
    market = market_of(meta, moved)
    backtester = Backtester(market, seal_of(meta), max(memory_mb, memory_for(market)))
    return BacktestSession(backtester, **dict(Settings(**row.winner["settings"])) | changed), row.expression
