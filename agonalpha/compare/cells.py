"""One cell of a comparison: one arm, on one market, with one seed."""

import asyncio
import functools
import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from agonalpha.analysis.combining import netted
from agonalpha.analysis.holdout import record_opening, sealed_period
from agonalpha.analysis.listing import alpha_of, shares_of
from agonalpha.analysis.positions import PositionSimulator, memory_for, performance
from agonalpha.compare.baselines import Baseline, Ledger, Shares, explore
from agonalpha.daemon.start import search
from agonalpha.run import Run
from agonalpha.store.folder import locked
from agonalpha.store.mirror import write_once
from agonalpha.store.records import Json, Member
from scheduler.rules import ROOT
from sim_adapters.importer.open import open_market
from sim_adapters.local.backtester import Backtester
from sim_adapters.local.simulator import DEFAULT_MEMORY_MB, LocalSimulator
from sim_adapters.records import Alpha

POINTS = 12
"""The learning curve has a point at each twelfth of the budget."""

opened = functools.lru_cache(maxsize=1)(open_market)


@dataclass(frozen=True)
class Terms:
    """What all arms have in common on one market."""

    market: str
    universe: str | None
    holdout_start: date | None
    simulations: int
    delay: int = 1

    @property
    def budgets(self) -> list[int]:
        return [self.simulations * point // POINTS for point in range(1, POINTS + 1)]

    def simulator(self) -> LocalSimulator:
        market, seal = opened(self.market), self.holdout_start
        return LocalSimulator(market, self.universe, self.delay, seal, 1, max(DEFAULT_MEMORY_MB, memory_for(market)))


def baseline_cell(baseline: Baseline, terms: Terms, seed: int) -> Json:
    """Run a baseline, and score its portfolios on the hold-out."""
    ledger = explored(baseline, terms, seed)
    portfolios = ledger.portfolios(terms.budgets, baseline.combining)
    return {"simulations": len(ledger.seen)} | scored(terms, portfolios, ledger.best())


def explored(baseline: Baseline, terms: Terms, seed: int) -> Ledger:
    """Run a baseline to the end of its budget, and give all that it simulated."""

    async def describe() -> Any:
        simulator = terms.simulator()
        try:
            return await simulator.describe()
        finally:
            await simulator.aclose()

    market = opened(terms.market)
    backtester = Backtester(market, terms.holdout_start, max(DEFAULT_MEMORY_MB, memory_for(market)))
    ledger = Ledger(backtester, asyncio.run(describe()), terms.simulations)
    explore(baseline, ledger, seed)
    return ledger


def search_cell(config: Mapping[str, Any], terms: Terms, seed: int, folder: Path, keep: bool) -> Json:
    """Search in `folder`, or go on there. Unless the run is to be kept, it is deleted once it has been scored."""
    history = folder / "portfolios"

    def watch(event: Mapping[str, Any]) -> None:
        if event["type"] in ("admit", "evict"):
            with Run(folder) as run:
                file = history / f"{run.reader.simulations()}.json"
                file.unlink(missing_ok=True)
                write_once(file, json.dumps(run.members()))

    place = {key: getattr(terms, key) for key in ("market", "universe", "holdout_start", "delay")}
    budget = {**config.get("budget", {}), "simulations": terms.simulations}
    # Arms are compared by their Sharpe before costs, so like the baselines they search for that unless told otherwise.
    chosen = {"score_by": "fitness", **config, "run": folder, "seed": seed, "budget": budget, "simulator": place}
    with asyncio.run(search(chosen, simulator=terms.simulator(), watch=watch)) as run:
        status, found = run.status(), run.findings(test=False)
        done, best = [node for node in run.nodes() if node["status"] == "done"], run.leaders(1)
        steps = sorted((int(file.stem), json.loads(file.read_bytes())) for file in history.glob("*.json"))
        held: list[list[Member]] = [
            next((m for spent, m in reversed(steps) if spent <= budget), []) for budget in terms.budgets[:-1]
        ]
        portfolios = [shares_of(members) for members in (*held, run.members())]
        result = scored(terms, portfolios, alpha_of(best[0]) if best else None)
        if keep:
            with locked(folder):
                record_opening(run.reader)
    if not keep:
        shutil.rmtree(folder)
    return result | {
        "simulations": status["simulations"],
        "nodes": len(done),
        "depth": max((node["depth"] for node in done), default=0),
        "root_share": round(sum(node["parent"] == ROOT for node in done) / max(len(done), 1), 4),
        "significant": bool(found["portfolio"] and found["portfolio"]["significant"]),
        "significant_alphas": sum(bool(alpha["significant"]) for alpha in found["alphas"]),
        "usd": status["spend"]["usd"],
        "run": str(folder) if keep else None,
    }


def scored(terms: Terms, portfolios: Sequence[Shares], best: Alpha | None) -> Json:
    """The hold-out Sharpe of each portfolio and of the best single alpha. To hold nothing scores 0."""
    market = opened(terms.market)
    sealed = sealed_period(market, terms.holdout_start)
    books = PositionSimulator(market, sealed, sealed, threads=1)
    weights = functools.lru_cache(maxsize=48)(books.targets)

    @functools.cache
    def score(shares: tuple[tuple[float, Alpha], ...]) -> Json:
        if not shares:
            return {"sharpe": 0.0, "net_sharpe": 0.0}
        book = netted((share, weights(alpha)) for share, alpha in shares)
        return performance(books.execute(book, shares[0][1], sealed).daily)

    curve = [score(tuple(shares)) for shares in portfolios]
    return {
        "sharpe": curve[-1]["sharpe"],
        "net_sharpe": curve[-1]["net_sharpe"],
        "best_sharpe": score(((1.0, best),) if best else ())["sharpe"],
        "members": len(portfolios[-1]),
        "curve": [point["sharpe"] for point in curve],
    }
