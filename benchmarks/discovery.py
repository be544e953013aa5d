"""How much of what was planted in a market each search finds, and how often one finds something in noise.

    python -m benchmarks.discovery [FOLDER...] [--arms NAME...] [--simulations 1550] [--candidates 16] [--out DIR]

Each folder holds market.parquet and truth.json, as `benchmarks.planted` writes them; without any, three are made. The
market is imported beside them, once. Every arm of `agonalpha compare` searches all stocks of every market, at no
cost. Its hold-out Sharpe is given as a share of the oracle's, which holds the planted formulas. Intervals are 95%
t-intervals over all pairs of market and seed. With `--out`, finished searches and the plot are kept there.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path

from agonalpha.compare import report
from agonalpha.compare.arms import BASELINES, DEFAULT, chosen
from agonalpha.compare.cells import Terms
from agonalpha.compare.comparison import SHARPES, compare, summary
from benchmarks import planted
from benchmarks.tables import print_table
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.run import import_market


def terms_of(folder: Path, simulations: int) -> tuple[Terms, float | None]:
    """How to search a planted market, and its oracle's Sharpe. That is None if nothing was planted."""
    truth = json.loads((folder / "truth.json").read_bytes())
    seal, store = date.fromisoformat(truth["holdout_start"]), folder / "store"
    if not store.exists():
        import_market([folder / "market.parquet"], store, ImportOptions(holdout_start=seal))
    return Terms(str(store), "ALL", seal, simulations, cost_bps=0), truth["oracle_holdout_sharpe"]


def _as_share(cell: Mapping, oracle: float) -> dict:
    return {**cell, **{key: cell[key] / oracle for key in SHARPES}, "curve": [x / oracle for x in cell["curve"]]}


def measure(folders: Sequence[Path], options: argparse.Namespace, out: Path) -> None:
    arms, shares, noise = chosen(options.arms, [], out), {}, {}
    for name in arms.keys() - BASELINES.keys():
        tournament = arms[name].tournament.model_copy(update={"candidates": options.candidates})
        arms[name] = arms[name].model_copy(update={"tournament": tournament})
    for number, folder in enumerate(folders):
        terms, oracle = terms_of(folder, options.simulations)
        seeds = range(number * options.seeds + 1, (number + 1) * options.seeds + 1)
        for arm in compare(arms, terms, seeds, out, options.jobs, lambda line: print(line, file=sys.stderr))["arms"]:
            cells = [_as_share(cell, oracle) if oracle else cell for cell in arm["cells"]]
            (shares if oracle else noise).setdefault(arm["name"], []).extend(cells)
    if shares:
        found = summary(shares, terms.budgets)
        print_table(report.HEADERS, list(report.rows(found)))
        curves = [[arm["name"], *(f"{point['mean']:.2f}" for point in arm["curve"])] for arm in found["arms"]]
        print_table(["Simulations", *(f"{budget:,}" for budget in terms.budgets)], curves)
        title = f"Planted markets: {options.simulations:,} simulations"
        (out / "discovery.svg").write_text(report.plot(found, title, "Share of the oracle"), encoding="utf-8")
    counts = [
        [
            f"{name}, on {kind}",
            len(cells),
            sum(cell["significant"] for cell in cells),
            sum(cell["significant"] or cell["significant_alphas"] > 0 for cell in cells),
        ]
        for kind, results in (("planted markets", shares), ("noise", noise))
        for name, cells in results.items()
        if name not in BASELINES
    ]
    print_table(["Arm", "Runs", "Portfolio significant", "Anything significant"], counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--arms", nargs="+", default=[DEFAULT, *BASELINES])
    for name, default in (("simulations", 1550), ("seeds", 1), ("jobs", 1), ("candidates", 16)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folders = options.folders or [planted.write(Path(scratch, str(seed)), seed) for seed in (1, 2, 3)]
        measure(folders, options, options.out or Path(scratch))


if __name__ == "__main__":
    main()
