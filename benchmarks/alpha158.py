"""Alpha158 beside Qlib and KunQuant: `python -m benchmarks.alpha158 MARKET FORMULAS [--qlib PYTHON] [--cores N]`.

MARKET is whatever `open_market` takes. FORMULAS is Qlib's Alpha158 as JSON Lines, with the keys `name` and
`expression`. PYTHON is an interpreter that has pyqlib. All three get the same adjusted float32 prices. On one core,
times are CPU time, and on more they are by the clock. Compiling and importing are left out for all.

`agonalpha.evaluate` is timed from the formulas' text to its table. Qlib reads a store of its own format and gives the
long table, once, and its values are compared with ours. KunQuant runs its own Alpha158 in both its layouts, with and
without its fast statistics, and makes new arrays for its results as the others do. We and it get the best of five
rounds of two runs each, because a virtual machine is slow to hand out a gigabyte that has lain free for a while.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from KunQuant import Op
from KunQuant.predefined.Alpha158 import AllData

import agonalpha
from benchmarks.operators import best_ms
from benchmarks.peers_libraries import kunquant_runner, laid_out
from benchmarks.tables import print_table
from sim_adapters.fastexpr.syntax import read_statements

FIELDS = "open", "high", "low", "close", "volume"

QLIB = """
import json, sys, time
import numpy, qlib
from qlib.data import D

folder, cores = sys.argv[1], int(sys.argv[2])
qlib.init(provider_uri=folder, kernels=cores, logging_level="ERROR")
clock = time.process_time if cores == 1 else time.perf_counter
started = clock()
table = D.features(D.instruments("all"), json.load(sys.stdin))
print(1000 * (clock() - started))
numpy.save(f"{folder}/values.npy", table.to_numpy("float32"))
"""


def write_qlib_store(market, folder):
    """Each stock has rows from its first close to its last. Gives them as a mask of stocks by days."""
    closed = ~np.isnan(market.matrix("close").T)
    rows = np.maximum.accumulate(closed, axis=1) & np.maximum.accumulate(closed[:, ::-1], axis=1)[:, ::-1]
    listing = []
    for stock in np.flatnonzero(rows.any(axis=1)):
        days, home = np.flatnonzero(rows[stock]), folder / "features" / f"s{stock:06d}"
        home.mkdir(parents=True)
        listing.append(f"{home.name}\t{market.dates[days[0]]}\t{market.dates[days[-1]]}")
        for name in FIELDS:
            np.float32([days[0], *market.matrix(name)[days, stock]]).tofile(home / f"{name}.day.bin")
    for name, lines in (("instruments/all.txt", listing), ("calendars/day.txt", market.dates.astype(str))):
        (folder / name).parent.mkdir()
        (folder / name).write_text("\n".join(lines), encoding="utf-8")
    return rows


def run_qlib(python, market, formulas, cores):
    """Its time, and for each formula the share of its rows on which we agree."""
    with tempfile.TemporaryDirectory() as folder:
        rows = write_qlib_store(market, Path(folder))
        command, texts = [python, "-c", QLIB, folder, str(cores)], json.dumps(list(formulas.values()))
        ms = float(subprocess.check_output(command, input=texts, encoding="utf-8", cwd=folder).split()[-1])
        theirs = np.load(Path(folder, "values.npy"))
    ours, shares = agonalpha.evaluate(formulas, market, dialect="qlib"), {}
    for name, values in zip(formulas, theirs.T, strict=True):
        expected = np.where(np.isinf(values), np.nan, values)
        shares[name] = np.isclose(ours[name].to_numpy().T[rows], expected, 1e-4, 1e-5, equal_nan=True).mean()
    return ms, shares


def kunquant(market, layout, running_sums, cores):
    panels = {name: laid_out(market.matrix(name), layout) for name in FIELDS}
    builder = Op.Builder()
    with builder:
        inputs = {name: Op.Input(name) for name in FIELDS}
        features, names = AllData(**inputs, vwap=inputs["close"]).build(
            {"kbar": {}, "price": {"windows": [0]}, "rolling": {}}
        )
        for feature, name in zip(features, names, strict=True):
            Op.Output(feature, name)
    assert len(names) == 157
    return kunquant_runner(builder, panels, market.shape, layout, running_sums, cores)


def main(options):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    market = agonalpha.open_market(options.market)
    lines = map(json.loads, options.formulas.read_text(encoding="utf-8").splitlines())
    formulas = {line["name"]: line["expression"] for line in lines}

    def ours(long):
        read_statements.cache_clear()
        agonalpha.evaluate(formulas, market, dialect="qlib", long=long)

    programs = {"agonalpha, wide": partial(ours, False), "agonalpha, long": partial(ours, True)}
    for layout, fast in product(options.layouts, (False, True)):
        programs[f"KunQuant, {layout}{', fast statistics' * fast}"] = kunquant(market, layout, fast, options.cores)
    clock = time.process_time if options.cores == 1 else time.perf_counter
    rounds = [{name: best_ms(run, clock, least=2, seconds=0) for name, run in programs.items()} for _ in range(5)]
    times, shares = {name: min(each[name] for each in rounds) for name in programs}, {}
    if options.qlib:
        times["Qlib"], shares = run_qlib(options.qlib, market, formulas, options.cores)
    print(
        f"{len(formulas)} formulas on {market.shape[1]:,} stocks by {market.shape[0]:,} days, {options.cores} cores.\n"
    )
    print_table(["", "ms"], [[name, f"{ms:,.0f}"] for name, ms in times.items()])
    if shares:
        worst = ", ".join(f"{name} {shares[name]:.3%}" for name in sorted(shares, key=shares.get)[:12])
        print(f"{np.mean(list(shares.values())):.4%} of Qlib's values agree with ours. The least: {worst}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("market")
    parser.add_argument("formulas", type=Path)
    parser.add_argument("--qlib")
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--layouts", nargs="*", default=["TS", "STs"], help="KunQuant's. STs is its blocked one.")
    main(parser.parse_args())
