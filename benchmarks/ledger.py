"""Listing a large account ledger: `python -m benchmarks.ledger`.

The ledger has 100,000 made-up alphas over 3,000 fields, of which a fifth are sums and a tenth are good enough to be
tested. Each row is the whole `agonalpha brain alphas` command, start-up included, at the best of three tries.
"""

import os
import subprocess
import tempfile
import time
from contextlib import closing
from random import Random

import psutil

from agonalpha.config.simulator import SimulatorConfig
from sim_adapters.brain.ledger import LedgerEntry
from sim_adapters.brain.settings import values_of
from sim_adapters.records import Settings
from tests.support.commands import COMMAND

ALPHAS, URL = 100_000, "http://127.0.0.1:1"
LISTINGS = (
    [],
    ["--json"],
    ["--dataset", "set7", "--passing", "--sort", "test"],
    ["--significant"],
    ["--json", "--top", "0"],
)


def entry(number, random):
    field, train, test = random.randrange(3000), random.gauss(0, 0.8), random.gauss(0, 0.7)
    test += 2.5 * (field < 30)
    fields = [f"field_{each}" for each in sorted({field, field if number % 5 else random.randrange(30)})]
    terms = [f"rank(ts_mean(ts_backfill({name}, 60), {number % 250 + 2}))" for name in fields]
    sharpe = round(0.8 * train + 0.2 * test, 2)
    return LedgerEntry(
        **dict.fromkeys(LedgerEntry._fields)
        | {"id": f"a{number:07}", "expression": " + ".join(terms)}
        | {"region": "USA", "universe": "TOP3000", "delay": 1, "settings": values_of(Settings(test_period="P2Y"))}
        | {"created": number, "end_date": "2023-12-31", "status": "UNSUBMITTED", "test_start": "2021-12-31"}
        | {"sharpe": sharpe, "fitness": round(0.7 * sharpe, 2), "turnover": 0.1, "returns": 0.05, "margin": 0.0005}
        | {"train_sharpe": round(train, 2), "test_sharpe": round(test, 2), "test_t": round(1.41 * test, 3)}
        | {"failed": ["LOW_SHARPE", "LOW_FITNESS"] * (sharpe < 1.58), "power_pool": sharpe >= 1}
        | {"fields": fields, "datasets": [f"set{field % 100}"], "pyramids": ["USA/D1/MODEL"]}
        | {"terms": [[name] for name in fields if len(fields) > 1]}
        | {"classes": [], "tags": [], "themes": [], "sources": ["simulate"]}
    )


def timed(options):
    began, before = time.perf_counter(), sum(psutil.Process().cpu_times()[2:4])
    subprocess.run([COMMAND, "brain", "alphas", "--url", URL, *options], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began, sum(psutil.Process().cpu_times()[2:4]) - before


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as state:
        os.environ |= {"AGONALPHA_STATE_DIR": state, "BRAIN_EMAIL": "benchmark@example.invalid"}
        with closing(SimulatorConfig(kind="brain", url=URL).ledger()) as ledger:
            random = Random(0)
            ledger.store([(str(number), entry(number, random)) for number in range(ALPHAS)])
        print("| `brain alphas` | Seconds | CPU seconds |\n|---|--:|--:|")
        for options in LISTINGS:
            seconds = map(min, zip(*(timed(options) for _ in range(3)), strict=True))
            print("| {} | {:.2f} | {:.2f} |".format(f"`{' '.join(options)}`" if options else "the best 50", *seconds))
