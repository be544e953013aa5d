"""The forward loop on real prices, under kills, and on a large market: `python -m benchmarks.forward PART --work DIR`.

`history PRICES` imports a file of A shares sealed from 2014, searches it at 10 bps with one worker, and
walks forward from the seal: refitted, with mining, and under the foresight preset. The frozen portfolio and the
reference come with each. `--scorer FILE` names an independent ledger, a module with `Exchange(PRICES).ledger(weights)`
and `figures(ledger, cost_bps)`, which then scores the loop's own weights and targets.

`daily PRICES` times `positions` on that run, on the first call and after each of the last days is appended, and
`stress` times the nine worldlines.

`kills` kills `agonalpha forward`, which mines, twenty times, each at a random moment after it has saved another day,
and compares the ledger with that of an unbroken one. `large` runs the foresight preset on 3,000 stocks.

Times are CPU seconds of the whole command, start-up included. What is in the work folder is used again.
"""

import argparse
import json
import random
import runpy
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import pandas as pd
import psutil

from tests.support.commands import COMMAND
from tests.support.markets import write_market

SEAL, COST_BPS, NODES, MINED = "2014-01-02", 10, 20, 3
KILLS = 20


def spent_by_commands() -> float:
    """The CPU seconds of all the commands that have ended."""
    return sum(psutil.Process().cpu_times()[2:4])


def timed(*words: object) -> dict:
    """Run a command, print its time, and give its JSON."""
    before, began = spent_by_commands(), time.monotonic()
    done = subprocess.run([COMMAND, *map(str, words), "--json"], stdout=subprocess.PIPE, check=True)
    shown = " ".join(word.name if isinstance(word, Path) else str(word) for word in words)
    print(f"{spent_by_commands() - before:6.1f} s CPU, {time.monotonic() - began:6.1f} s wall: {shown}", flush=True)
    return json.loads(done.stdout)


def searched(prices: Path, work: Path) -> Path:
    """The run, whose market ends three days before the file does."""
    if not (run := work / "run").exists():
        table = pd.read_parquet(prices)
        table[table.date.isin(sorted(set(table.date))[:-3])].to_parquet(work / "first.parquet")
        timed("data", "import", work / "first.parquet", "--out", work / "first", "--holdout-start", SEAL)
        search = ["--cost-bps", COST_BPS, "--nodes", NODES, "--workers", 1, "--no-web"]
        timed("serve", "--market", work / "first", "--run", run, *search)
    return run


def history(given: argparse.Namespace) -> None:
    run, work, end = searched(given.prices, given.work), given.work, ["--end", given.end] * bool(given.end)
    if not (work / "whole").exists():
        timed("data", "import", given.prices, "--out", work / "whole", "--holdout-start", SEAL)
    arms = {"refitted": [], "mining": ["--nodes", MINED], "foresight": ["--preset", "foresight"]}
    for name in given.only or arms:
        files = ["--weights", work / f"{name}.parquet", "--ledger", work / f"{name}.jsonl"]
        found = timed("forward", "--run", run, "--market", work / "whole", *end, *arms[name], *files)
        (work / f"{name}.json").write_text(json.dumps(found), encoding="utf-8")
        print(found["activity"], "audit:", found["audit"]["ok"])
        for label, book in ((name, found), ("frozen", found["frozen"]), ("reference", found["reference"])):
            years = " | ".join(f"{year['net_sharpe']:.2f}" for year in book["yearly"])
            print(f"| {label} | {years} | {book['net_sharpe']:.2f} |", end=" ")
            print(" | ".join(f"{book[key]:.1%}" for key in ("net_returns", "drawdown", "traded")), "|")
        if given.scorer and name != "foresight":
            compare(runpy.run_path(given.scorer), given.prices, work / name, found)


def compare(scorer: dict, prices: Path, stem: Path, found: dict) -> None:
    """Score the weights held and, in their place, every order as it was asked for, filled by the scorer's own rules."""
    held = pd.read_parquet(stem.with_suffix(".parquet")).set_index("date")
    held.index = pd.to_datetime(held.index)
    lines = [json.loads(line) for line in stem.with_suffix(".jsonl").read_text(encoding="utf-8").splitlines()]
    asked = held.copy()
    for day, decided, line in zip(held.index, lines, lines[2:], strict=False):
        for symbol in line["refusals"]:
            asked.loc[day, symbol] = decided["decision"]["target"].get(symbol, 0.0)
    own, exchange = pd.DataFrame(lines[2:], held.index)[["profit", "traded"]], scorer["Exchange"](prices)
    print("own:", {key: found[key] for key in ("sharpe", "net_sharpe", "net_returns", "traded")})
    for name, weights in (("held", held), ("asked", asked)):
        theirs = exchange.ledger(weights).loc[held.index]
        gap = (theirs.profit - own.profit).abs()
        print(
            f"{name}: {scorer['figures'](theirs, COST_BPS)}, correlation {theirs.profit.corr(own.profit):.6f},", end=" "
        )
        print(f"daily gap in bps: median {1e4 * gap.median():.4f}, largest {1e4 * gap.max():.2f}")


def daily(given: argparse.Namespace) -> None:
    run, table, market = searched(given.prices, given.work), pd.read_parquet(given.prices), given.work / "growing"
    shutil.rmtree(market, ignore_errors=True)
    shutil.copytree(given.work / "first", market)
    days, ask = sorted(set(table.date))[-4:], ["positions", "--run", run, "--market", market, "--capital", 10**8]
    ask += ["--start", f"{pd.Timestamp(days[0]) - pd.offsets.MonthBegin(2):%F}"]
    timed(*ask)
    for place in range(2):
        table[table.date.isin(days[place : place + 2])].to_parquet(given.work / "new.parquet")
        timed("data", "import", given.work / "new.parquet", "--out", market, "--append")
        found = timed(*ask)
    assert timed(*ask) == found


def stress(given: argparse.Namespace) -> None:
    found = timed("stress", "--run", searched(given.prices, given.work))
    for row in [*found["worldlines"], *({"name": name, **found[name]} for name in ("median", "worst"))]:
        cells = (f"{book[key]:.1%}" for book in (row, row["reference"]) for key in ("net_returns", "drawdown"))
        print("|", row["name"], "|", " | ".join(cells), "|", row.get("audit", {}).get("ok", ""))


def days_saved(run: Path) -> int:
    """How many days the journal of a run's only forward loop holds."""
    for file in run.glob("forward/*/run.db"):
        address = f"{file.resolve().as_uri()}?mode=ro"
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(address, uri=True)) as db:
            return db.execute("SELECT count(*) FROM steps WHERE kind = 'day'").fetchone()[0]
    return 0


def kills(given: argparse.Namespace) -> None:
    from tests.agonalpha.forward import conftest as small

    work, luck = given.work / "kills", random.Random(0)
    shutil.rmtree(work, ignore_errors=True)
    run = small.searched(work / "unbroken", small.store(small.prices(), work / "market"))
    shutil.copytree(run, work / "broken")

    def words(name: str) -> list[str]:
        ledger = ["--ledger", str(work / f"{name}.jsonl")]
        return ["forward", "--run", str(work / name), "--refit", "2", "--nodes", "1", *ledger]

    before = spent_by_commands()
    refits = timed(*words("unbroken"))["activity"]["refits"]
    seconds_a_refit = (spent_by_commands() - before) / refits
    for kill in range(KILLS):
        saved = days_saved(work / "broken")
        process = psutil.Popen([COMMAND, *words("broken")], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None and days_saved(work / "broken") <= saved:
            time.sleep(0.005)
        assert process.poll() is None, "it ended without saving another day"
        until = sum(process.cpu_times()[:2]) + luck.uniform(0, seconds_a_refit)
        while process.poll() is None and sum(process.cpu_times()[:2]) < until:
            time.sleep(0.005)
        assert process.poll() is None, "it ended before the kill"
        process.kill()
        process.wait()
        print(f"kill {kill + 1}, with {days_saved(work / 'broken')} days saved", flush=True)
    timed(*words("broken"))
    same = (work / "broken.jsonl").read_bytes() == (work / "unbroken.jsonl").read_bytes()
    print("The ledgers are", "identical." if same else "DIFFERENT.")
    raise SystemExit(not same)


def large(given: argparse.Namespace) -> None:
    market, run = given.work / "large", given.work / "large-run"
    if not run.exists():
        write_market(market)
        timed("serve", "--market", market, "--run", run, "--universe", "ALL", "--nodes", 2, "--no-web")
    found = timed("forward", "--run", run, "--preset", "foresight")
    print(found["days"], "days", found["activity"], found["audit"])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (history, daily, stress, kills, large)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("prices", type=Path, nargs="?")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--end", help="The last day of `history`.")
    parser.add_argument("--only", action="append", choices=["refitted", "mining", "foresight"])
    parser.add_argument("--scorer")
    arguments = parser.parse_args()
    if arguments.part in ("history", "daily", "stress") and not arguments.prices:
        parser.error(f"{arguments.part} needs a file of prices")
    arguments.work.mkdir(parents=True, exist_ok=True)
    parts[arguments.part](arguments)
