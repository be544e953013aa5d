"""Opening the sealed period, and the portfolio's daily weights."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from agonalpha.analysis.caveats import disclosure
from agonalpha.analysis.findings import findings
from agonalpha.analysis.listing import alpha_of, listed, members_of, seal_of, shares_of
from agonalpha.analysis.periods import reads_by_others
from agonalpha.analysis.positions import PositionSimulator, cost_of, market_of, performance, periods_of
from agonalpha.results import HoldoutScores
from agonalpha.store.folder import is_served, locked
from agonalpha.store.reader import Reader
from agonalpha.store.records import Json, Member, Opening, RunMeta
from agonalpha.store.writer import writing
from agonalpha.unseen import now, record_read
from sim_adapters.errors import StopError
from sim_adapters.importer.open import MarketSource
from sim_adapters.market import Market
from sim_adapters.market.periods import Period
from sim_adapters.records import Alpha, Pnl
from sim_adapters.scoring.costs import check_cost

if TYPE_CHECKING:
    import pandas as pd


def sealed_period(market: Market, seal: date | None) -> Period:
    """The market's hold-out. Raises `StopError` if it has no day after the seal."""
    if sealed := market.periods(seal).holdout:
        return sealed
    raise StopError(f"The market {market.name} ends on {market.dates[-1]}, so it has no sealed day. Import later days.")


def open_holdout(
    reader: Reader, cost_bps: float | None, moved: MarketSource
) -> "tuple[HoldoutScores, Callable[[], pd.DataFrame]]":
    """The hold-out's figures, and a way to the portfolio's weights on every day. The opening is on disk by then."""
    cost_bps = cost_of(reader.meta().get("platform", {}).get("cost_bps") if cost_bps is None else cost_bps)
    check_cost(cost_bps)
    seal, folder = seal_of(reader.meta()), reader.folder
    if is_served(folder):
        raise StopError(f"{folder} is being served. The hold-out is the last test of a search, so stop that first.")
    with locked(folder):
        meta, alphas = reader.meta(), listed(reader)
        members = meta.get("portfolio", [])
        if not alphas and not members:
            nothing: Json = {"alphas": [], "combined": None, "equal_weight": None, "period": None, "cost_bps": cost_bps}
            return cast(HoldoutScores, {**nothing, **disclosure(reader)}), lambda: unsealed_weights(meta, moved)
        market = market_of(meta, moved, holdout=True)
        sealed = sealed_period(market, seal)
        found = _scored(PositionSimulator(market, sealed, sealed, cost_bps=cost_bps), alphas, members)
        if portfolio := findings(reader, 0, False, None)["portfolio"]:
            found["combined"] |= _in_search(portfolio)
        record_opening(reader, market)
    period = {"first": str(sealed.first), "last": str(sealed.last), "days": sealed.days}
    scores = cast(HoldoutScores, {**found, "period": period, "cost_bps": cost_bps, **disclosure(reader)})
    return scores, lambda: _weights(market, seal, sealed, members_of(meta))


def record_opening(reader: Reader, market: Market | None = None) -> None:
    """Store that the hold-out was opened now, in the run and with its market. The caller holds the run's lock."""
    counts = {"simulations": reader.simulations(), "nodes": reader.node_counts()["done"]}
    opening = cast(Opening, {"time": now(), **counts})
    meta = reader.meta()
    openings, reads = [*meta.get("openings", []), opening], meta.get("reads", [])
    if market:
        seal, run = meta["periods"]["seal"], str(reader.folder.resolve())
        # What was read of the validation period after the search had ended takes nothing from its test.
        new = reads_by_others(market, meta, reader.folder)[len(reads) :]
        clipped = (read | {"first": max(read["first"], seal)} for read in new if read["last"] >= seal)
        reads = reads + [read for read in clipped if read not in reads]
        last = str(market.dates[-1])
        record_read(market, {"time": opening["time"], "by": "holdout", "first": seal, "last": last, "run": run})

    async def write() -> None:
        async with writing(reader.folder) as writer:
            writer.set_meta(openings=openings, reads=reads)
            writer.event("holdout", opening=len(openings), **counts)
            await writer.commit()

    with ThreadPoolExecutor(1) as thread:  # in a notebook, this thread has an event loop already
        thread.submit(asyncio.run, write()).result()


def unsealed_weights(meta: RunMeta, moved: MarketSource) -> "pd.DataFrame":
    """The portfolio's daily weights over the search and validation periods."""
    seal, members = seal_of(meta), members_of(meta)
    market = market_of(meta, moved)
    return _weights(market, seal, market.periods(seal).validation, members)


def _in_search(row: Mapping[str, Any]) -> Json:
    return {"search_sharpe": row["sharpe"], "search_net_sharpe": row.get("net_sharpe")}


def _scored(simulator: PositionSimulator, alphas: Sequence[Json], members: Sequence[Member]) -> Json:
    def alone(row: Mapping[str, Any], *keys: str) -> Json:
        named = {key: row[key] for key in (*keys, "expression", "settings")}
        return named | _in_search(row) | performance(simulator.daily(alpha_of(row)))

    def together(shares: Sequence[tuple[float, Alpha]]) -> Json | None:
        if not shares:
            return None
        return performance(simulator.execute(simulator.netted(shares), shares[0][1], simulator.days).daily)

    settings = alpha_of(alphas[0] if alphas else members[0]).settings
    long_only = settings.model_copy(update={"neutralization": "NONE", "decay": 0, "truncation": 0.0})
    stocks = simulator.daily(Alpha(expression="1", settings=long_only))
    # Returns are reckoned on half the book, so that is what the stocks are bought for.
    stocks = replace(stocks, pnl=Pnl.unstack(stocks.pnl.dates, stocks.pnl.stack() / np.float32(2)))
    combined = together(shares_of(members))
    return {
        "alphas": [alone(row, "node", "accepted") for row in alphas],
        "combined": combined and combined | {"members": [alone(row, "member", "weight") for row in members]},
        "equal_weight": {"members": together([(1.0, alpha_of(row)) for row in members]), "stocks": performance(stocks)},
    }


def _weights(market: Market, seal: date, last: Period, members: Sequence[Member]) -> "pd.DataFrame":
    """The weights really held, from the start of the search to the end of `last`."""
    from agonalpha.backtest import frame_of

    shares, alpha = shares_of(members), alpha_of(members[0])
    simulator = PositionSimulator(market, periods_of(market, seal, alpha).search, last)
    execution = simulator.execute(simulator.netted(shares), alpha, simulator.days)
    return frame_of(execution.weights, execution.dates, simulator.symbols(alpha))
