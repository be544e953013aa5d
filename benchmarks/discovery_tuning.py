"""Which settings serve the baselines of `agonalpha compare` best.

    python -m benchmarks.discovery_tuning [FOLDER...]

Each setting gets 1,550 simulations on each planted market (see `benchmarks.discovery`; without any, one is made). The
figure is the mean hold-out Sharpe as a share of the oracle's.
"""

import sys
import tempfile
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np

from agonalpha.compare.baselines import Baseline
from agonalpha.compare.cells import baseline_cell
from benchmarks import planted
from benchmarks.discovery import terms_of
from benchmarks.tables import print_table

SIMULATIONS = 1550
_GENETIC = Baseline((0, 2), population=100)
GRID = (
    *(Baseline(depths) for depths in ((0, 1), (0, 2), (1, 3))),
    Baseline((0, 2), ranked=False),
    Baseline((0, 2), "wide"),
    *(replace(_GENETIC, population=size, fitness=fitness) for size in (100, 400) for fitness in ("alone", "gain")),
    replace(_GENETIC, population=400, depths=(0, 1)),
    replace(_GENETIC, population=400, tournament=2, crossover=0.6),
    replace(_GENETIC, population=400, ranked=False),
)


def main(folders: list[Path]) -> None:
    shares = np.zeros(len(GRID))
    for seed, folder in enumerate(folders, 1):
        terms, oracle = terms_of(folder, SIMULATIONS)
        for place, baseline in enumerate(GRID):
            shares[place] += baseline_cell(baseline, terms, seed)["net_sharpe"] / oracle / len(folders)
    rows = []
    for baseline, found in zip(GRID, shares, strict=True):
        (low, high), operators, ranked, *evolution = astuple(baseline)
        grammar = f"{low} to {high}", operators, "yes" if ranked else "no"
        rows.append([*grammar, *(evolution if baseline.population else [None] * 4), f"{found:.2f}"])
    headers = ("Depth", "Operators", "Ranked", "Population", "Tournament", "Crossover", "Fitness", "Share")
    print_table(headers, rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main([Path(name) for name in sys.argv[1:]] or [planted.write(Path(scratch), 1)])
