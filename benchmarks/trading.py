"""What the portfolio earns after costs on the hold-out of real A shares, beside its rivals, by an independent ledger.

    python -m benchmarks.trading LEDGER PRICES... --out DIR [--arms NAME...] [--seeds 1 2 3] [--qlib-python PYTHON]

PRICES are files as `benchmarks.fills` takes them. LEDGER is a script that shares no code with the product: its
`Exchange(file)` has `returns`, `members` and `ledger(weights)`, and `figures(ledger, bps)` sums a ledger up. Each
market is sealed from 2018, and every arm pays 10 bps. The arms:

    default    `agonalpha serve --cost-bps 10`, and then `agonalpha holdout --weights`
    tree, root-only, pareto    each scheduler policy, with 50 nodes and a linear model, so that members matter most
    long-only  the default's run, served again with `--long-only`; its figure is the information ratio
    classics   the same pipeline on the classic library alone, with no search
    random, genetic    the baselines of `agonalpha compare`, through the same pipeline and with as many simulations
    qlib       Alpha158 and LightGBM, as ranks; its horizon, smoothing and band are chosen on the validation period

Each finished cell is kept in DIR, and the table covers all that are there. Every cell opens the hold-out once.
"""

import argparse
import itertools
import json
import os
import runpy
import shutil
import subprocess
import sys
import time
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from agonalpha.analysis.portfolio import StoredPortfolio
from agonalpha.analysis.positions import PositionSimulator
from agonalpha.analysis.trading import trade_portfolio
from agonalpha.backtest import frame_of
from agonalpha.compare.arms import BASELINES
from agonalpha.compare.cells import Terms, explored, opened
from agonalpha.compare.comparison import interval
from agonalpha.compare.report import figure
from benchmarks.tables import print_table
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.run import import_market

SEAL, COST_BPS, SIMULATIONS = date(2018, 1, 2), 10, 3200
ARMS = ("default", "classics", "random", "genetic", "qlib", "long-only", "tree", "root-only", "pareto")
_POLICIES = {"tree": "tree", "root-only": "root", "pareto": "pareto"}
_UNSEEDED = ("classics", "qlib")


def command(*arguments: object) -> dict[str, float]:
    """Run the product's command, and give the seconds and the memory that it took."""
    began = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "agonalpha", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"agonalpha {arguments[0]} failed")
    return {"seconds": time.monotonic() - began, "cpu": usage.ru_utime + usage.ru_stime, "mb": usage.ru_maxrss / 1024}


def searched(arm: str, market: Path, seed: int, run: Path) -> tuple[pd.DataFrame, dict[str, float]]:
    flags = ["--market", market, "--cost-bps", COST_BPS, "--seed", seed]
    if arm in _POLICIES:
        keys = {"scheduler": {"policy": _POLICIES[arm]}, "budget": {"nodes": 50}, "portfolio": {"nonlinear": False}}
        (config := run.with_suffix(".yaml")).write_text(json.dumps(keys), encoding="utf-8")
        flags.append(config)
    if arm == "long-only":
        shutil.copytree(run.with_name(run.name.replace(arm, "default")), run, dirs_exist_ok=True)
        flags.append("--long-only")
    usage = command("serve", "--run", run, "--no-web", *flags)
    command("holdout", "--run", run, "--weights", file := run.with_suffix(".parquet"))
    weights = pd.read_parquet(file).set_index("date")
    return weights.set_axis(pd.to_datetime(weights.index)), usage


def unsearched(arm: str, market: Path, seed: int) -> pd.DataFrame:
    terms = Terms(str(market), None, None, SIMULATIONS if arm in BASELINES else 0, cost_bps=COST_BPS)
    blend = explored(BASELINES.get(arm, BASELINES["random"]), terms, seed, backtests=False).blends()[-1]
    portfolio, periods = StoredPortfolio((), blend.model_dump(mode="json")), opened(str(market)).periods()
    simulator = PositionSimulator(opened(str(market)), periods.search, periods.holdout)
    execution = trade_portfolio(portfolio, simulator, periods).execution
    return frame_of(execution.weights, execution.dates, simulator.symbols(portfolio.alpha))


def ranked_book(forecasts: pd.DataFrame, exchange: Any, smoothing: float, band: float) -> pd.DataFrame:
    """Centred ranks, smoothed, and traded a day later to within `band` average positions."""
    ranks = forecasts.reindex_like(exchange.returns).where(exchange.members).rank(axis=1, pct=True)
    smooth = ranks.sub(ranks.mean(axis=1), axis=0).fillna(0).ewm(alpha=smoothing, adjust=False).mean()
    targets = smooth.div(smooth.abs().sum(axis=1), axis=0).shift(2).fillna(0).to_numpy()
    widths, wishes, held = band / exchange.members.sum(axis=1).clip(lower=1).to_numpy(), [], 0.0
    for target, width, returns in zip(targets, widths, exchange.returns.to_numpy(), strict=True):
        wishes.append(np.where(np.abs(target) < 1e-6, 0, np.clip(held, target - width, target + width)))
        held = wishes[-1] * (1 + returns)
    return pd.DataFrame(wishes, exchange.returns.index, exchange.returns.columns)


def by_qlib(python: str, prices: Path, market: Path, file: Path, ledger: dict, exchange: Any) -> tuple[Any, dict]:
    periods = opened(str(market)).periods()
    days = [str(day) for period in (periods.search, periods.validation) for day in (period.first, period.last)]
    if not file.exists():
        subprocess.run([python, Path(__file__).with_name("trading_qlib.py"), prices, file, *days], check=True)
    forecasts, found = pd.read_parquet(file).pivot(index="datetime", columns="instrument"), {}
    for choice in itertools.product(("1", "5", "20"), (1.0, 0.5, 0.25, 0.1), (0.0, 0.3, 0.6)):
        traded = exchange.ledger(ranked_book(forecasts[choice[0]], exchange, *choice[1:]))
        parts = traded[days[2] : days[3]], traded[str(SEAL) :]
        found[choice] = [ledger["figures"](part, COST_BPS)["net_sharpe"] for part in parts]
    best = max(found, key=lambda choice: found[choice][0])
    notes = {"choice": best, "in_hindsight": max(sealed for _, sealed in found.values())}
    return ranked_book(forecasts[best[0]], exchange, *best[1:]), notes


def measure(options: argparse.Namespace, prices: Path) -> None:
    ledger, market = runpy.run_path(str(options.ledger)), options.out / prices.stem
    exchange = ledger["Exchange"](str(prices))
    if not market.exists():
        import_market([prices], market, ImportOptions(holdout_start=SEAL))
    for seed, arm in itertools.product(options.seeds, options.arms):
        name = options.out / f"{prices.stem.replace('.', '_')}-{arm}-{0 if arm in _UNSEEDED else seed}"
        if name.with_suffix(".json").exists():
            continue
        if arm == "qlib":
            weights, notes = by_qlib(
                options.qlib_python, prices, market, name.with_suffix(".parquet"), ledger, exchange
            )
        elif arm == "classics" or arm in BASELINES:
            weights, notes = unsearched(arm, market, seed), {}
        else:
            weights, notes = searched(arm, market, seed, name)
        traded = exchange.ledger(weights)[str(SEAL) :]
        if arm == "long-only":
            members = exchange.members.shift(2, fill_value=False)
            traded = traded - exchange.ledger(members.div(members.sum(axis=1), axis=0))[str(SEAL) :]
        cell = ledger["figures"](traded, COST_BPS) | {"at_20": ledger["figures"](traded, 20)["net_sharpe"]}
        cell |= {"market": prices.stem, "arm": arm, "seed": seed, **notes}
        cell["net_returns"] /= 1 + (arm == "long-only")  # The ledger reckons returns on half of a long-short book.
        name.with_suffix(".json").write_text(json.dumps(cell), encoding="utf-8")
        print(json.dumps(cell), file=sys.stderr, flush=True)


def report(out: Path) -> None:
    cells = pd.DataFrame([json.loads(file.read_bytes()) for file in out.glob("*.json")])
    usual, rows = cells[~cells.arm.isin(list(_POLICIES))], []
    for arm in (arm for arm in ARMS if arm in set(usual.arm)):
        means = usual[usual.arm == arm].groupby("market").mean(numeric_only=True)
        overall = means.mean()
        each = means.net_sharpe.reindex(sorted(set(cells.market)))
        rows.append([arm, *(f"{x:.2f}" for x in (*each, *overall[["net_sharpe", "sharpe", "at_20"]]))])
        rows[-1] += [f"{overall.net_returns:.1%}", f"{overall.turnover:.0%}"]
    columns = (*sorted(set(cells.market)), "Mean", "Before costs", "At 20 bps", "Net returns", "Traded a day")
    print_table(["Arm", *columns], rows)
    table = cells.pivot(index=["market", "seed"], columns="arm", values="net_sharpe")
    for arm in ("root-only", "pareto"):
        if {"tree", arm} <= set(table) and len(pairs := table[["tree", arm]].dropna()) > 1:
            gap = figure(interval(list(pairs["tree"] - pairs[arm])), "+")
            print(f"The tree against {arm}, over {len(pairs)} pairs: {pairs.mean().round(2).to_dict()}, {gap}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ledger", type=Path)
    parser.add_argument("prices", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--arms", nargs="*", choices=ARMS, default=ARMS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--qlib-python", default=sys.executable)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    for path in given.prices:
        measure(given, path)
    report(given.out)
