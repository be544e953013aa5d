"""200 kills at random moments over one ten-worker run: `python -m benchmarks.kills`.

The search has the built-in roles and the local simulator, which writes each simulation that it computes to a ledger.
Nine kills in ten come up to 0.3 s after the daemon has committed a new report, and the rest at any time before that.
After each, all that had been committed must still be there, and no committed simulation may have been computed again.
`verify` runs after every fiftieth kill and at the end. The exit status is 1 if a promise is broken.
"""

import argparse
import asyncio
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import agonalpha
from agonalpha.verify import verify
from sim_adapters.keys import request_key
from tests.support.markets import write_market


def search(folder: Path, nodes: int) -> None:
    class Ledgered(agonalpha.LocalSimulator):
        async def result(self, handle):
            result = await super().result(handle)
            with (folder / "ledger").open("a", encoding="utf-8") as ledger:
                ledger.write(request_key(result.record.alpha) + "\n")
            return result

    sys.setswitchinterval(0.0005)  # as `serve` does
    config = {"run": folder / "run", "budget": {"nodes": nodes}}
    asyncio.run(agonalpha.search(config, simulator=Ledgered(folder / "market"))).close()


def committed(run: Path) -> tuple[set[str], set[tuple[object, ...]]]:
    """The finished simulations, and every other record that may never change."""
    with closing(sqlite3.connect(run / "run.db")) as db:
        finished = db.execute("SELECT request FROM steps WHERE kind = 'simulation' AND state = 'result'")
        queries = (
            "number, line FROM events",
            "node, report_hash FROM artifacts",
            "id, reward FROM nodes WHERE settled",
        )
        return {request for (request,) in finished}, {row for query in queries for row in db.execute(f"SELECT {query}")}


def soak(folder: Path, kills: int) -> Counter[str]:
    run, ledger, luck, counts = folder / "run", folder / "ledger", random.Random(0), Counter[str]()
    write_market(folder / "market", stocks=60, days=700)
    ledger.touch()
    finished, records, start_up, nodes = set[str](), set[tuple[object, ...]](), None, 10**6
    for turn in range(kills + 1):
        began, size, reports = time.monotonic(), ledger.stat().st_size, len(list(run.glob("nodes/*")))
        daemon = subprocess.Popen([sys.executable, "-m", "benchmarks.kills", "--search", folder, str(nodes)])
        if turn == kills:
            assert daemon.wait() == 0
        elif start_up and luck.random() < 0.1:
            time.sleep(luck.uniform(0, start_up))
        else:
            while len(list(run.glob("nodes/*"))) == reports:
                assert daemon.poll() is None
                time.sleep(0.02)
            start_up = time.monotonic() - began
            time.sleep(luck.uniform(0, 0.3))
        daemon.kill()
        counts["kills"] += daemon.wait() != 0
        counts["repeated"] += len(finished & set(ledger.read_text(encoding="utf-8")[size:].split()))
        now = committed(run)
        counts["lost"] += len(finished - now[0]) + len(records - now[1])
        finished, records = now
        if turn % 50 == 0 or turn == kills:
            counts["problems found by verify"] += sum(len(outcome.problems) for outcome in verify(run))
        with agonalpha.open_run(run) as opened:
            status = opened.status()
        if turn == kills - 1:
            nodes = sum(status["nodes"].values())
    counts["left pending or discarded"] = status["nodes"]["pending"] + status["nodes"]["discarded"]
    counts["charged but never made"] = status["simulations"] - len(finished)
    computed = ledger.read_text(encoding="utf-8").split()
    counts["committed but not in the ledger"] = len(finished - set(computed))
    print(f"{status['nodes']['done']} nodes and {len(finished):,} simulations.")
    print(f"{len(computed) - len(finished):,} more were computed but killed before their commit, and charged once.")
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--search", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.search:
        search(Path(options.search[0]), int(options.search[1]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            found = soak(Path(scratch), options.kills)
        print("\n".join(f"{name}: {count}" for name, count in found.items()))
        sys.exit(any(count for name, count in found.items() if name != "kills"))
