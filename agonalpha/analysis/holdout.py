"""Opening the sealed period, and the portfolio's daily weights."""

import asyncio
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Any

import numpy as np

from agonalpha.analysis.listing import Row, alpha_of, listed, members_of, seal_of, shares_of
from agonalpha.analysis.positions import PositionSimulator, figures, market_of
from agonalpha.store.folder import is_served, locked
from agonalpha.store.writer import writing
from sim_adapters.errors import StopError, UsageError
from sim_adapters.importer.open import MarketSource
from sim_adapters.market import Market
from sim_adapters.market.periods import Period
from sim_adapters.records import Alpha, Pnl

if TYPE_CHECKING:
    import pandas as pd

    from agonalpha.run import Run


def sealed_period(market: Market, seal: date | None) -> Period:
    if sealed := market.periods(seal).holdout:
        return sealed
    raise StopError(f"The market {market.name} ends on {market.dates[-1]}, so it has no sealed day. Import later days.")


def open_holdout(run: "Run", cost_bps: float, moved: MarketSource) -> "tuple[Row, Callable[[], pd.DataFrame]]":
    """The hold-out's figures, and a way to the portfolio's weights on every day. The opening is on disk by then."""
    if not 0 <= cost_bps < math.inf:
        raise UsageError(f"The trading cost is {cost_bps}. Give basis points, 0 or more.")
    seal = seal_of(run.reader.meta())
    if is_served(run.path):
        raise StopError(f"{run.path} is being served. The hold-out is the last test of a search, so stop that first.")
    with locked(run.path):
        meta, alphas, members = run.reader.meta(), listed(run.reader), run.members()
        if not alphas and not members:
            nothing: Row = {"alphas": [], "combined": None, "equal_weight": None, "period": None, "cost_bps": cost_bps}
            return nothing | _history(run), lambda: unsealed_weights(meta, moved)
        market = market_of(meta, moved)
        sealed = sealed_period(market, seal)
        found = _scored(PositionSimulator(market, sealed, sealed), sealed, alphas, members, cost_bps)
        if members:
            found["combined"]["search_sharpe"] = run.findings(0, test=False)["portfolio"]["sharpe"]
        record_opening(run)
    period = {"first": str(sealed.first), "last": str(sealed.last), "days": sealed.days}
    found |= {"period": period, "cost_bps": cost_bps, **_history(run)}
    return found, lambda: _weights(PositionSimulator(market, market.periods(seal).search, sealed), members_of(meta))


def record_opening(run: "Run") -> None:
    """The caller holds the run's lock."""
    status = run.status()
    counts = {"simulations": status["simulations"], "nodes": status["nodes"]["done"]}
    openings = [*status["holdout"]["openings"], {"time": datetime.now(UTC).isoformat(timespec="seconds"), **counts}]

    async def write() -> None:
        async with writing(run.path) as writer:
            writer.note(openings=openings)
            writer.event("holdout", opening=len(openings), **counts)
            await writer.commit()

    with ThreadPoolExecutor(1) as thread:  # in a notebook, this thread has an event loop already
        thread.submit(asyncio.run, write()).result()


def unsealed_weights(meta: Mapping[str, Any], moved: MarketSource) -> "pd.DataFrame":
    seal, members = seal_of(meta), members_of(meta)
    market = market_of(meta, moved)
    periods = market.periods(seal)
    return _weights(PositionSimulator(market, periods.search, periods.validation), members)


def _scored(
    books: PositionSimulator, sealed: Period, alphas: Sequence[Row], members: Sequence[Row], cost_bps: float
) -> Row:
    def alone(row: Row, *keys: str) -> Row:
        named = {key: row[key] for key in (*keys, "expression", "settings")}
        return named | {"search_sharpe": row["sharpe"]} | figures(books.daily(alpha_of(row)), cost_bps)

    def together(shares: Sequence[tuple[float, Alpha]]) -> Row | None:
        return figures(books.settled(books.netted(shares), shares[0][1], sealed), cost_bps) if shares else None

    settings = alpha_of([*alphas, *members][0]).settings
    long_only = settings.model_copy(update={"neutralization": "NONE", "decay": 0, "truncation": 0.0})
    stocks = books.daily(Alpha(expression="1", settings=long_only))
    # Returns are reckoned on half the book, so that is what the stocks are bought for.
    stocks = replace(stocks, pnl=Pnl(stocks.pnl.dates, stocks.pnl.values / np.float32(2)))
    combined = together(shares_of(members))
    return {
        "alphas": [alone(row, "node", "accepted") for row in alphas],
        "combined": combined and combined | {"members": [alone(row, "member", "weight") for row in members]},
        "equal_weight": {
            "members": together([(1.0, alpha_of(row)) for row in members]),
            "stocks": figures(stocks, cost_bps / 2),
        },
    }


def _history(run: "Run") -> Row:
    status = run.status()
    return {key: status[key] for key in ("holdout", "caveats")}


def _weights(books: PositionSimulator, members: Sequence[Row]) -> "pd.DataFrame":
    from agonalpha.backtest import frame_of

    shares = shares_of(members)
    return frame_of(books.netted(shares)[1:], books.dates, books.symbols(shares[0][1]))
