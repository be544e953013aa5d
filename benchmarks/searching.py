"""A whole search with ten workers and the built-in roles, on all cores, with every guard on.

On 3,000 stocks by 1,512 searched days, 40 nodes take some minutes in three phases: preparing the classic features, the
search, and fitting the portfolio's model. For the search it gives new simulations a second and where the CPU time goes.
The daemon is all but the simulator's threads and the proposer: scheduler, journal, database, gate, memory, audits and
the portfolio's gains.

With `--long`, 10,000 nodes through the command, on a market so small that alphas are combined as PnL series: speed and
memory as the tree grows, the disk used, and then the time that each command and page takes, from process start for a
command. It takes a quarter of an hour or more.
"""

import argparse
import asyncio
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from datetime import date, datetime
from pathlib import Path

import httpx
import psutil

import agonalpha
from benchmarks.simulation import seconds
from benchmarks.tables import print_table
from roles.proposers.builtin import BuiltinProposer
from tests.support.commands import COMMAND
from tests.support.markets import write_market

SEARCHED = 1512


class TimedProposer:
    """The built-in proposer awaits nothing, so the time around a call is all its own."""

    name, spent = "builtin", 0.0

    def __getattr__(self, method):
        async def timed(*arguments):
            began = time.thread_time()
            answer = await getattr(BuiltinProposer(), method)(*arguments)
            self.spent += time.thread_time() - began
            return answer

        return timed


def throughput(folder: Path, nodes: int) -> None:
    process, proposer, marks, memory = psutil.Process(), TimedProposer(), {}, []

    def mark(name):
        names = {thread.native_id: thread.name for thread in threading.enumerate()}
        simulating = (x for x in process.threads() if names.get(x.id, "").startswith("simulator"))
        marks[name] = time.perf_counter(), time.process_time(), sum(x.user_time + x.system_time for x in simulating)
        print(f"{marks[name][0] - marks['begun'][0]:.0f} s: {name}", file=sys.stderr)

    def watch(event):
        memory.append(process.memory_info().rss)
        if event["type"] in ("start", "complete", "end"):
            mark(event["type"])

    def between(first, last):
        return [end - start for start, end in zip(marks[first], marks[last], strict=True)]

    sys.setswitchinterval(0.0005)  # as `serve` does
    config = {"run": folder / "run", "budget": {"nodes": nodes}, "simulator": {"market": folder, "universe": "ALL"}}
    mark("begun")
    with asyncio.run(agonalpha.search(config, proposer=proposer, watch=watch)) as run:
        status = run.status()
    phases = {"Preparing": ("begun", "start"), "Searching": ("start", "complete"), "Fitting": ("complete", "end")}
    rows = [[name, *(f"{x:.0f}" for x in between(*ends)[:2])] for name, ends in phases.items()]
    print_table(["Phase", "Seconds", "CPU seconds"], rows)
    wall, cpu, simulator = between("start", "complete")
    shares = (simulator, proposer.spent, cpu - simulator - proposer.spent)
    period = f"{status['platform']['start_date']} to {status['platform']['end_date']}"
    row = [period, f"{status['simulations']:,}", f"{status['simulations'] / wall:.1f}"]
    row.append(f"{cpu / status['simulations'] * 1000:.0f}")
    row += [*(f"{share / cpu:.1%}" for share in shares), f"{max(memory) / 2**20:,.0f}"]
    print_table(
        ["Scored", "Simulations", "A second", "CPU ms each", "Simulator", "Proposer", "Daemon", "Peak MB"], [row]
    )


def grow(run: Path, market: Path, nodes: int, candidates: int) -> None:
    config = run.with_name("search.yaml")
    config.write_text(f"tournament: {{candidates: {candidates}}}\nportfolio: {{combine: pnl}}", encoding="utf-8")
    serve = [COMMAND, "serve", config, "--run", run, "--market", market, "--nodes", str(nodes), "--no-web"]
    daemon = psutil.Popen(serve, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, encoding="utf-8")
    marks, done = [], 0
    for line in daemon.stderr:
        done += line[:4].isdecimal()
        if line[:4].isdecimal() and (done == 1 or done % (nodes // 10) == 0):
            marks.append((done, time.perf_counter(), sum(daemon.cpu_times()[:2]), daemon.memory_info().rss))
    assert daemon.wait() == 0
    rows = [
        [f"{a[0]:,} to {b[0]:,}", *(f"{(b[0] - a[0]) / (b[i] - a[i]):.2f}" for i in (1, 2)), f"{b[3] / 2**20:.0f}"]
        for a, b in zip(marks, marks[1:], strict=False)  # noqa: RUF007
    ]
    print_table(["Nodes", "A second", "A CPU-second", "Resident MB"], rows)
    sizes = Counter()
    for file in run.rglob("*"):
        sizes[file.relative_to(run).parts[0]] += file.stat().st_size * file.is_file()
    print_table(["Part", "kB a node"], [[part, f"{size / nodes / 1e3:.1f}"] for part, size in sizes.most_common(3)])


def resume(run: Path, nodes: int) -> float:
    """From process start to the first new dispatch."""
    began = datetime.now().astimezone()
    subprocess.run([COMMAND, "serve", "--run", run, "--nodes", str(nodes), "--no-web"], capture_output=True, check=True)
    with (run / "events.jsonl").open(encoding="utf-8") as lines:
        last = next(json.loads(line) for line in reversed(lines.readlines()) if '"type": "dispatch"' in line)
    return (datetime.fromisoformat(last["time"]) - began).total_seconds()


def answers(run: Path) -> None:
    with agonalpha.open_run(run) as opened:
        rows = [["resume", f"{resume(run, opened.status()['nodes']['done'] + 1):.2f}"]]
    out = run.with_name("export")
    for words in ("status", "tree show", "tree show --json", "show 5000", "alphas", f"export --out {out}", "verify"):
        call = [COMMAND, *words.split(), "--run", run]
        times = 1 if words == "verify" else 3
        taken = seconds(lambda call=call: subprocess.run(call, capture_output=True, check=True), times=times)
        rows.append([f"`{words.partition(' --out')[0]}`", f"{taken:.2f}"])
    rows.append(["`replay`", f"{seconds(lambda: subprocess.check_output([COMMAND, 'replay', run])):.2f}"])
    view = [COMMAND, "view", "--run", run, "--port", "0"]
    with subprocess.Popen(view, stderr=subprocess.PIPE, encoding="utf-8") as viewer:
        try:
            url, token = re.search(r"(http://[\d.:]+)/\?token=(\w+)", viewer.stderr.readline()).groups()
            with httpx.Client(base_url=url, params={"token": token}, timeout=60) as browser:
                browser.get("/nothing")  # the server is up
                for page in ("/", "/alphas", "/nodes", "/nodes/5000"):
                    first = seconds(lambda page=page: browser.get(page).raise_for_status(), times=1)
                    rows.append([f"page `{page}`, first request", f"{first:.2f}"])
        finally:
            viewer.terminate()
    print_table(["At that size", "Seconds"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long", action="store_true")
    parser.add_argument("--candidates", type=int, default=16, help="With --long: the size of each tournament.")
    parser.add_argument("--keep", type=Path, help="With --long: keep the run here, or time the one that is here.")
    parser.add_argument("--on", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        if options.on:
            throughput(options.on, nodes=40)
        elif options.long:
            if not (folder / "run").exists():
                write_market(folder / "market", stocks=30, days=500)
                grow(folder / "run", folder / "market", 10_000, options.candidates)
            answers(folder / "run")
        else:
            # A fifth is kept back for validation. The search has a process of its own, for its memory to count alone.
            write_market(folder, 3000, SEARCHED * 5 // 4, holdout_start=date(2100, 1, 1))
            subprocess.run([sys.executable, "-m", "benchmarks.searching", "--on", folder], check=True)
