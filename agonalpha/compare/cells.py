"""One cell of a comparison: one arm, on one market, with one seed."""

import asyncio
import functools
import json
import shutil
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from agonalpha.analysis.holdout import record_opening, sealed_period
from agonalpha.analysis.listing import alpha_of
from agonalpha.analysis.portfolio import StoredPortfolio
from agonalpha.analysis.positions import PositionSimulator, memory_for, performance
from agonalpha.analysis.trading import model_of, trade_portfolio
from agonalpha.compare.baselines import Baseline, BaselineRun, explore
from agonalpha.construction.basis import Blend
from agonalpha.construction.model import FittedModel
from agonalpha.daemon.start import search
from agonalpha.run import Run
from agonalpha.store.folder import locked
from agonalpha.store.mirror import is_written, write_once
from agonalpha.store.records import Json
from roles.objective import choose_score
from scheduler.rules import ROOT
from sim_adapters.importer.open import open_market
from sim_adapters.local.backtester import Backtester
from sim_adapters.local.simulator import DEFAULT_MEMORY_MB, LocalSimulator, search_periods
from sim_adapters.market import Market
from sim_adapters.protocol import Platform
from sim_adapters.records import Alpha
from sim_adapters.scoring.costs import DEFAULT_COST_BPS

POINTS = 12
"""The learning curve has a point at each twelfth of the budget."""

opened = functools.lru_cache(maxsize=1)(open_market)


@dataclass(frozen=True)
class Terms:
    """What all arms have in common: the number of simulations, and keys of the configuration's `simulator` section."""

    market: str
    universe: str | None
    holdout_start: date | None
    simulations: int
    delay: int = 1
    start: date | None = None
    cost_bps: float = DEFAULT_COST_BPS
    borrow_bps: float = 0.0
    capital: float | None = None
    price_limit: float | None = None

    @property
    def budgets(self) -> list[int]:
        """The numbers of simulations at which the learning curve has its points."""
        return [self.simulations * point // POINTS for point in range(1, POINTS + 1)]

    @property
    def section(self) -> Json:
        """The `simulator` section of a search on these terms."""
        return {key: value for key, value in vars(self).items() if key != "simulations"}

    def simulator(self) -> LocalSimulator:
        """A new simulator with one thread, on the market that this process has open."""
        options = self.section
        market = opened(options.pop("market"))
        return LocalSimulator(market, threads=1, memory_mb=_memory_mb(market), **options)


def _memory_mb(market: Market) -> int:
    return max(DEFAULT_MEMORY_MB, memory_for(market))


def baseline_cell(baseline: Baseline, terms: Terms, seed: int) -> Json:
    """Run a baseline, and score its portfolios on the hold-out."""
    run = explored(baseline, terms, seed)
    portfolios = [StoredPortfolio((), blend.model_dump(mode="json")) for blend in run.blends()]
    return {"simulations": len(run.seen)} | _score_on_holdout(terms, portfolios, run.best())


def explored(baseline: Baseline, terms: Terms, seed: int, backtests: bool = True) -> BaselineRun:
    """Run a baseline to the end of its budget, and give all that it simulated."""

    async def describe() -> Platform:
        async with aclosing(terms.simulator()) as simulator:
            return choose_score(await simulator.describe())

    market = opened(terms.market)
    backtester = Backtester(market, terms.holdout_start, _memory_mb(market))
    with threadpool_limits(1, "blas"):
        run = BaselineRun(backtester, asyncio.run(describe()), terms.budgets, backtests)
        explore(baseline, run, seed)
    return run


def search_cell(config: Mapping[str, Any], terms: Terms, seed: int, folder: Path, keep: bool) -> Json:
    """Search in `folder`, or go on there. Unless the run is to be kept, it is deleted once it has been scored."""
    history = folder / "portfolios"

    def watch(event: Mapping[str, Any]) -> None:
        if event["type"] in ("start", "admit", "evict"):
            with Run(folder) as run:
                file = history / f"{run.reader.simulations()}.json"
                file.unlink(missing_ok=True)
                write_once(file, json.dumps([run.members(), run.reader.meta().get("blend")]))

    budget = {**config.get("budget", {}), "simulations": terms.simulations}
    chosen = {**config, "run": folder, "seed": seed, "budget": budget, "simulator": terms.section}
    with asyncio.run(search(chosen, simulator=terms.simulator(), watch=watch)) as run:
        status, found = run.status(), run.findings(test=False)
        done, best = [node for node in run.nodes() if node["status"] == "done"], run.leaders(1)
        files = filter(is_written, history.glob("*.json"))
        steps = sorted((int(file.stem), json.loads(file.read_bytes())) for file in files)
        steps.insert(0, (0, [[]]))
        held = [next(it for spent, it in reversed(steps) if spent <= budget) for budget in terms.budgets[:-1]]
        portfolios = [*(StoredPortfolio(*each) for each in held), StoredPortfolio.of(run.reader) or StoredPortfolio(())]
        result = _score_on_holdout(terms, portfolios, alpha_of(best[0]) if best else None)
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


def _score_on_holdout(terms: Terms, portfolios: Sequence[StoredPortfolio], best: Alpha | None) -> Json:
    """The hold-out Sharpe of the last portfolio and of the best single alpha. To hold nothing scores 0.

    The curve has the net Sharpe of each portfolio. Of an earlier blend only the linear part is traded, by the last
    one's rules and from the seal on, since a whole fit of each would take longer than the search.
    """
    market = opened(terms.market)
    sealed = sealed_period(market, terms.holdout_start)
    periods = search_periods(market, terms.holdout_start, terms.start)
    simulator, last = PositionSimulator(market, sealed, sealed, threads=1), portfolios[-1]
    rules = {"rules": model_of(last, market, periods).rules} if last.blend and not last.is_empty else {}
    figures: dict[str, Json] = {}
    for portfolio in reversed(portfolios):
        if portfolio.blend and portfolio is not last:
            features = Blend.model_validate(portfolio.blend).features
            weights = (tuple(feature.weight for feature in features),)
            portfolio.model = FittedModel(features=features, fold_ends=(), coefficients=weights, **rules)
        if portfolio.is_empty:
            figures[portfolio.key] = {"sharpe": 0.0, "net_sharpe": 0.0}
        elif portfolio.key not in figures:
            traded = PositionSimulator(market, periods.search, sealed, threads=1) if portfolio is last else simulator
            figures[portfolio.key] = trade_portfolio(portfolio, traded, periods).figures(sealed)
    found = [it for it in last.blend["features"] if it["origin"] == "search"] if last.blend else last.members
    return {
        **{key: figures[last.key][key] for key in ("sharpe", "net_sharpe")},
        "best_sharpe": performance(simulator.daily(best))["net_sharpe"] if best else 0.0,
        "members": len(found),
        "curve": [figures[portfolio.key]["net_sharpe"] for portfolio in portfolios],
    }
