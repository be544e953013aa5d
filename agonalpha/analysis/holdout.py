"""Opening the hold-out: scoring a run's alphas and portfolio on it, and recording that it was opened."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date
from typing import TYPE_CHECKING, Any, cast

from agonalpha.analysis.caveats import disclosure
from agonalpha.analysis.listing import alpha_of, listed, seal_of
from agonalpha.analysis.periods import reads_by_others
from agonalpha.analysis.portfolio import StoredPortfolio
from agonalpha.analysis.positions import PositionSimulator, cost_of, market_of, performance
from agonalpha.analysis.trading import on_half_the_book, trade_since_search, unsealed_weights
from agonalpha.analysis.validation import keep_figures
from agonalpha.results import HoldoutScores
from agonalpha.store.folder import is_served, locked
from agonalpha.store.reader import Reader
from agonalpha.store.records import Json, Opening, StoredHoldout
from agonalpha.store.writer import writing
from agonalpha.unseen import now, record_read
from sim_adapters.errors import StopError
from sim_adapters.importer.open import MarketSource
from sim_adapters.market import Market
from sim_adapters.market.periods import Period
from sim_adapters.records import Alpha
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
        held = StoredPortfolio.of(reader)
        if not alphas and not held:
            nothing: Json = {"alphas": [], "combined": None, "equal_weight": None, "period": None, "cost_bps": cost_bps}
            return cast(HoldoutScores, {**nothing, **disclosure(reader)}), lambda: unsealed_weights(reader, moved)
        market = market_of(meta, moved, holdout=True)
        sealed = sealed_period(market, seal)
        found = _scored(PositionSimulator(market, sealed, sealed, cost_bps=cost_bps), alphas, held)
        pnl = None
        if held:
            track, search, weights = trade_since_search(held, market, seal, sealed, cost_bps)
            found["combined"] |= track.figures(sealed) | _in_search(track.figures(search))
            pnl = track.daily(replace(sealed, start=market.periods(seal).validation.stop)).pnl.net
        period = {"first": str(sealed.first), "last": str(sealed.last), "days": sealed.days}
        stored: StoredHoldout = {
            "period": period,
            "cost_bps": cost_bps,
            "alphas": {row["request"]: keep_figures(its) for row, its in zip(alphas, found["alphas"], strict=True)},
            "portfolio": held.key if held else None,
            "combined": found["combined"] and keep_figures(found["combined"]),
            "equal_weight": {name: rival and keep_figures(rival) for name, rival in found["equal_weight"].items()},
            "pnl": {"dates": pnl.dates.astype(str).tolist(), "net": pnl.values.round().tolist()} if pnl else {},
        }
        record_opening(reader, market, stored)
    scores = cast(HoldoutScores, {**found, "period": period, "cost_bps": cost_bps, **disclosure(reader)})
    return scores, weights if held else lambda: unsealed_weights(reader, moved)


def record_opening(
    reader: Reader, market: Market | None = None, figures: StoredHoldout | None = None, loop: str = ""
) -> None:
    """Store that the hold-out was opened now, in the run and with its market. The caller holds the run's lock.

    To look again at the same alphas on the same days is no new opening, nor is it to repeat a forward `loop`.
    """
    counts = {"simulations": reader.simulations(), "nodes": reader.node_counts()["done"]}
    opening = cast(Opening, {"time": now(), **counts} | ({"loop": loop} if loop else {}))
    meta = reader.meta()
    openings, reads, before = meta.get("openings", []), meta.get("reads", []), meta.get("holdout")
    again = figures and before and _subject(figures) == _subject(before) and counts.items() <= openings[-1].items()
    if figures and again and figures["cost_bps"] != cost_of(meta["platform"].get("cost_bps")):
        figures = before  # What pages show is not replaced by a look at another cost than the run's.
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
            writer.set_meta(reads=reads)
            if figures:
                writer.set_meta(holdout=figures)
            if not again and not any(earlier.get("loop") == loop for earlier in openings):
                writer.set_meta(openings=[*openings, opening])
                writer.event("holdout", opening=len(openings) + 1, **counts)
            await writer.commit()

    with ThreadPoolExecutor(1) as thread:  # in a notebook, this thread has an event loop already
        thread.submit(asyncio.run, write()).result()


def _subject(figures: StoredHoldout) -> tuple[object, ...]:
    return figures["period"], figures["portfolio"], set(figures["alphas"])


def _in_search(row: Mapping[str, Any]) -> Json:
    return {"search_sharpe": row["sharpe"], "search_net_sharpe": row.get("net_sharpe")}


def _scored(simulator: PositionSimulator, alphas: Sequence[Json], held: StoredPortfolio | None) -> Json:
    def alone(row: Mapping[str, Any], *keys: str) -> Json:
        named = {key: row[key] for key in (*keys, "expression", "settings")}
        return named | _in_search(row) | performance(simulator.daily(alpha_of(row)))

    members, equal = held.members if held else [], None
    settings = (held.alpha if held else alpha_of(alphas[0])).settings
    if shares := [(1.0, alpha_of(row)) for row in members]:
        equal = performance(simulator.execute(simulator.netted(shares), shares[0][1], simulator.days).daily)
    long_only = settings.model_copy(update={"neutralization": "NONE", "decay": 0, "truncation": 0.0})
    stocks = on_half_the_book(simulator.daily(Alpha(expression="1", settings=long_only)))
    return {
        "alphas": [alone(row, "node", "accepted") for row in alphas],
        "combined": {"members": [alone(row, "member", "weight") for row in members]} if held else None,
        "equal_weight": {"members": equal, "stocks": performance(stocks)},
    }
