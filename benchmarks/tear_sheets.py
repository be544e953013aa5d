"""`analyze` beside alphalens-reloaded: `python -m benchmarks.tear_sheets MARKET [--python PYTHON] [EXPRESSION...]`.

`--python` names an interpreter that has alphalens-reloaded, if this one does not. Both get the members' values of an
expression in the search period, five quantiles and horizons of 1, 5 and 20 days, and both trade at the next close.

Each makes its whole tear sheet from data in memory, on one thread, with imports left out, and is timed by its process's
CPU time. Ours also evaluates the expression, on a market opened anew so that nothing is cached, and writes the HTML
page. alphalens draws its figures, but they are not rendered to pixels. The run fails if their figures differ.
"""

import os

os.environ.update(dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"], "1"), MPLBACKEND="Agg")

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import agonalpha
from benchmarks.tables import print_table

EXPRESSIONS = ("-ts_delta(close, 5) / close", "-ts_corr(high, volume, 20)")
TOLERANCES = {"rank_ic": 1e-4, "returns": 1e-5, "turnover": 1e-3, "autocorrelation": 1e-4}
"""For the means over days. Our returns have single precision."""


def compare(source, expression, python, folder):
    market = agonalpha.open_market(source)
    agonalpha.analyze(expression, market).html()  # loads the kernels
    market, began = agonalpha.Market(market.contents), time.process_time()
    sheet = agonalpha.analyze(expression, market)
    sheet.html()
    seconds, searched = time.process_time() - began, market.periods().search.stop

    members = market.universe(sheet.figures["settings"]["universe"])
    signal = agonalpha.evaluate(expression, market).where(members).loc[sheet.daily.index].stack().dropna()
    signal.astype(float).to_frame("factor").to_parquet(folder / "factor.parquet")
    close = agonalpha.evaluate("close", market).iloc[:searched].astype(float)
    close.ffill().shift(-1).iloc[:-1].to_parquet(folder / "prices.parquet")
    program = Path(__file__).with_name("tear_sheets_alphalens.py")
    its_seconds = float(subprocess.check_output([python, program, folder], text=True).split()[-1])

    theirs = pd.read_parquet(folder / "daily.parquet").dropna(how="all")
    ours = sheet.daily.reindex(theirs.index)[theirs.columns].where(theirs.notna())
    gaps = {kind: (ours - theirs).filter(like=kind) for kind in TOLERANCES}
    for kind, gap in gaps.items():
        if not gap.mean().abs().max() <= TOLERANCES[kind] or gap.count().min() < 0.9 * len(sheet.daily):
            sys.exit(f"{expression}: the mean {kind} differs by {gap.mean().abs().max():.2g}.")
    agreement = (f"{gap.mean().abs().max():.1g}" for gap in gaps.values())
    return [expression, f"{seconds:.2f}", f"{its_seconds:.1f}", f"{its_seconds / seconds:.0f}", *agreement]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("market")
    parser.add_argument("expressions", nargs="*", default=EXPRESSIONS)
    parser.add_argument("--python", default=sys.executable)
    asked = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = [compare(asked.market, text, asked.python, Path(folder)) for text in asked.expressions]
    gaps = [f"Gap in {kind}" for kind in TOLERANCES]
    print_table(["Expression", "Ours, s", "alphalens, s", "Times as fast", *gaps], rows)


if __name__ == "__main__":
    main()
