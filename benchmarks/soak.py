"""A bad night on BRAIN in forty minutes: `python -m benchmarks.soak`.

The real `agonalpha serve`, with ten workers, the built-in roles and `submit: true`, searches a small planted market
through `sim serve` with three slots. Simulations take 0.5 to 1.5 times `--latency`, and `Retry-After` is a fixed 24th
of it, as BRAIN's 5 s are of two minutes. Logins last 30 s and are revoked early at random. Requests meet 429s, 504s and
dropped connections, before or after the server has acted on them; simulations stick or are forgotten; and the daemon
is killed at random moments and started again. The search is seeded with a template, and has no test period, so that it
submits as it goes. Beside it `agonalpha brain simulate` runs a larger template that includes the seeds. It shares the
account's ledger and slots, and is killed and started again with the daemon.

Every count is the server's own, checked against the run's journal. The daemon is up from its first request about a
simulation until it is killed or done. The exit status is 1 if a promise is broken.

A slot is idle from a simulation's end to the next poll, and from there until the next start is committed and sent. The
second part is this machine's time, which does not shrink with `--latency`: a short latency or a busy machine lowers the
share of busy slots in a way that BRAIN's minutes do not. Both parts are shown.
"""

import argparse
import asyncio
import json
import os
import random
import sqlite3
import sys
import tempfile
import time
from bisect import bisect
from collections import Counter, defaultdict
from contextlib import closing
from itertools import pairwise
from math import inf
from pathlib import Path
from statistics import median

import psutil

from agonalpha.store.ledger import AccountLedger, Filter
from sim_adapters.keys import canonical_alpha, request_key
from sim_adapters.templates import read_template
from tests.support.commands import COMMAND, events
from tests.support.stage import GATEWAY, LOGIN, Stage, after, answer, drop, planted, staged

SLOTS, WORKERS, SESSION = 3, 10, 30.0
RATE = answer(429, {"message": "API rate limit exceeded"})
FULL = answer(429, {"detail": "CONCURRENT_SIMULATION_LIMIT_EXCEEDED"})
ANY_REQUEST = {"504": (0.003, GATEWAY), "dropped": (0.003, drop), "429, request rate": (0.002, RATE)}
A_START = {"429, slots": (0.01, FULL), "504 after": (0.003, after(GATEWAY)), "dropped after": (0.003, after(drop))}
A_SUBMISSION = {"504 after": (0.2, after(GATEWAY)), "dropped after": (0.2, after(drop))}
STUCK, FORGOTTEN, REVOKED = 0.005, 0.003, 0.005
SEEDS = "rank(ts_decay_linear({dataset:other}, {2, 3, 4, 6}))"
LAST_REPLY = 1.0
"""A simulation that began within so many seconds of a kill may not have been recorded."""


def swept(simulations):
    """A template for about a fifth of the night."""
    return f"rank(ts_decay_linear({{dataset:other}}, {{{', '.join(map(str, range(2, max(7, simulations // 40))))}}}))"


class Night(Stage):
    def __post_init__(self):
        super().__post_init__()
        self.luck, self.faults = random.Random(1), Counter()
        self.up, self.since, self.noticed = [], None, {}
        self.logins, self.revoked, self.stuck, self.submissions = [], [], set(), Counter()
        self.spoiled, self.kills = set(), []
        account, log_in, submit = self.account, self.account.log_in, self.account.alphas.submit
        account.take_time = self.take_time
        account.log_in = lambda seconds: self.logins.append(time.monotonic()) or log_in(seconds)
        account.alphas.submit = lambda kept: self.submissions.update([kept.id]) or submit(kept)

    def happens(self, name, chance):
        happened = self.luck.random() < chance
        self.faults[name] += happened
        return happened

    async def take_time(self, job):
        account = self.account
        seconds = account.limits.latency * self.luck.uniform(0.5, 1.5)
        if self.logins[-1] + 5 < time.monotonic() and account.tokens and self.happens("revoked login", REVOKED):
            account.tokens.clear()
            self.revoked.append(time.monotonic())
        if self.happens("stuck", STUCK):
            self.stuck.add(job)
            seconds = 30 * account.limits.latency  # in the end the platform frees a slot that nobody cancels
        await asyncio.sleep(job.began + seconds - time.monotonic())
        if self.happens("forgotten id", FORGOTTEN):
            self.spoiled.add(job)
            asyncio.get_running_loop().call_soon(account.finished.pop, job.id, None)

    def next_fault(self, request):
        if self.since is None and request.startswith(("POST /simulations", "GET /simulations/")):
            self.since = time.monotonic()
        if request.startswith("GET /simulations/") and (name := request.rpartition("/")[2]) not in self.account.running:
            self.noticed.setdefault(name, time.monotonic())
        special = A_START if request == "POST /simulations" else {}
        special = A_SUBMISSION if request.startswith("POST") and request.endswith("/submit") else special
        if request.endswith("/authentication"):
            return None
        name = next((name for name, (odds, _) in (ANY_REQUEST | special).items() if self.happens(name, odds)), None)
        act = name and (ANY_REQUEST | special)[name][1]

        async def spoiling(*exchange):
            before = len(self.account.jobs)
            await act(*exchange)
            self.spoiled.update(self.account.jobs[before:])

        return spoiling if name in A_START and special is A_START else act

    def busy(self, jobs):
        """The share of slot time that those jobs held while the daemon was up."""
        now = time.monotonic()
        held = sum(max(min(job.ended or now, b) - max(job.began, a), 0) for job in jobs for a, b in self.up)
        return held / (SLOTS * sum(b - a for a, b in self.up))

    def gaps(self):
        """The median time from a simulation's end to the poll that sees it, and from there to the next start."""
        starts = [job.began for job in self.account.jobs]
        seen = [
            (job.ended, self.noticed[job.id]) for job in self.account.jobs if self.noticed.get(job.id, inf) < starts[-1]
        ]
        to_poll = median(poll - end for end, poll in seen)
        to_start = median(starts[bisect(starts, poll)] - poll for _, poll in seen)
        return f"{1000 * to_poll:.0f} ms + {1000 * to_start:.0f} ms"


async def endure(night, folder, simulations, kills):
    config = {
        "run": "run",
        "workers": WORKERS,
        "submit": True,
        "seeds": [SEEDS],
        "budget": {"simulations": round(0.9 * simulations) + 64},
        "simulator": {"kind": "brain", "url": night.url, "test_period": "none"},
    }
    config["simulator"]["deadline_minutes"] = 4 * night.account.limits.latency / 60
    (folder / "soak.yaml").write_text(json.dumps(config), encoding="utf-8")
    environment = os.environ | LOGIN | {"AGONALPHA_STATE_DIR": str(folder / "state")}
    for posts in [*sorted(random.Random(2).sample(range(10, simulations - 10), kills)), None]:
        with (folder / "log").open("wb") as log:
            command = COMMAND, "serve", str(folder / "soak.yaml"), "--no-web"
            daemon = await asyncio.create_subprocess_exec(*command, env=environment, stdout=log, stderr=log)
            command = COMMAND, "brain", "simulate", str(folder / "soak.yaml"), swept(simulations), "--yes", "--wait"
            sweep = await asyncio.create_subprocess_exec(*command, env=environment, stdout=log, stderr=log)
        try:
            while daemon.returncode is None and (not posts or not night.since or len(night.account.jobs) < posts):
                await asyncio.sleep(0.02)
            await asyncio.sleep(night.luck.uniform(0, night.account.limits.latency) if posts else 0)
            if daemon.returncode != (None if posts else 0) or (sweep.returncode if posts else await sweep.wait()):
                sys.exit(
                    f"Status {daemon.returncode}, {sweep.returncode}:\n{(folder / 'log').read_text(encoding='utf-8')}"
                )
        finally:
            for process in (daemon, sweep):
                if process.returncode is None:
                    process.kill()
        night.kills.append(time.monotonic())
        night.up.append((night.since, time.monotonic() if posts else max(job.ended for job in night.account.jobs)))
        await asyncio.gather(daemon.wait(), sweep.wait())
        await asyncio.sleep(0.1)  # for what it had already sent
        night.since = None


def promises(night, run, simulations):
    """Rows of what was measured, its figure, and whether that keeps a promise (None where none is made)."""
    account, log = night.account, events(run)
    with closing(sqlite3.connect(run / "run.db")) as database:
        steps = database.execute("SELECT request, simulations, state, result FROM steps WHERE kind = 'simulation'")
        steps = steps.fetchall()
        nodes = database.execute("SELECT status, verdict, score, winner ->> 'request' FROM nodes").fetchall()
    jobs = defaultdict(list)
    for job in account.jobs:
        jobs[request_key(canonical_alpha(account.catalogue.alpha_of(job.requests[0])))].append(job)
    texts = read_template(swept(simulations), account.catalogue.platform.catalogue).expand()
    shared = {request_key(canonical_alpha(night.alpha(text))) for text in texts}
    posts = Counter({request: len(each) for request, each in jobs.items() if request not in shared})
    needlessly = sum(
        job not in night.spoiled | night.stuck and not any(-0.2 < kill - job.began < LAST_REPLY for kill in night.kills)
        for request in shared
        for job in jobs[request][:-1]
    )
    with closing(AccountLedger(next(run.parent.glob("state/brain/*/ledger.db")))) as ledger:
        entries = {entry.id: entry for entry in ledger.entries(Filter())}
    figures = {
        name: (stored.record.metrics.sharpe, stored.json["status"]) for name, stored in account.alphas.stored.items()
    }
    untrue = sum((entry.sharpe, entry.status) != figures[entry.id] for entry in entries.values())
    of_sweep = [entry for entry in entries.values() if "simulate" in entry.sources]
    charged = sum((Counter({request: count}) for request, count, *_ in steps), Counter())
    losses = [event for event in log if event["type"] == "lost"]
    unexplained = (posts - Counter(posts.keys()) - Counter(event["request"] for event in losses)).total()
    records = {request: json.loads(result) for request, _, state, result in steps if state == "result"}
    truth = {request: account.alphas[record["id"]].record for request, record in records.items()}
    wrong = sum(
        (request_key(canonical_alpha(truth[request].alpha)), truth[request].metrics.model_dump())
        != (request, record["metrics"])
        for request, record in records.items()
    )
    wrong += sum(state == "rejected" for _, _, state, _ in steps)
    wrong += sum(
        status == "discarded" or (status == "done" and (not winner or score != truth[winner].score))
        for status, _, score, winner in nodes
    )
    needless = sum(
        later - earlier < 0.94 * SESSION and not any(earlier < moment < later for moment in night.revoked)
        for earlier, later in pairwise(night.logins)
    )
    busy, twice = night.busy(account.jobs), sum(count > 1 for count in night.submissions.values())
    last = {request: each[-1] for request, each in jobs.items()}
    causes = ", ".join(f"{count} {cause}" for cause, count in Counter(e["cause"] for e in losses).most_common())
    return [
        ("Different alphas simulated", len(jobs), len(jobs) >= simulations),
        ("The template's alphas in the ledger", f"{len(of_sweep)} of {len(texts)}", len(of_sweep) == len(texts)),
        ("Of those, also asked for by the search", sum(len(entry.sources) > 1 for entry in of_sweep), None),
        ("Of those, posted again with no fault or kill", needlessly, not needlessly),
        ("Ledger entries that are not the server's", untrue, not untrue),
        ("Nodes completed", sum(status == "done" for status, *_ in nodes), None),
        ("Kills", len(night.up) - 1, None),
        ("Faults", ", ".join(f"{count} x {name}" for name, count in night.faults.most_common()), None),
        ("Slots busy while the daemon is up", f"{busy:.1%}", busy >= 0.95),
        ("The same, without stuck and repeated simulations", f"{night.busy({*last.values()} - night.stuck):.1%}", None),
        ("Idle until the next poll + until the next start", night.gaps(), None),
        ("Simulations posted again", posts.total() - len(posts), None),
        ("Losses in the journal", causes, None),
        ("Posted again with no loss in the journal", unexplained, not unexplained),
        ("Posted and not charged", (posts - charged).total(), not posts - charged),
        (
            "Charged and never received",
            sum(n for request, n in (charged - posts).items() if request not in shared),
            None,
        ),
        ("Alphas submitted", night.submitted.total(), night.submitted.total() > 0),
        ("Submitted twice", twice, not twice),
        ("Logins", len(night.logins), None),
        ("Logins with no expiry since the last", needless, not needless),
        ("Records and scores that are not the server's", wrong, not wrong),
    ]


async def main(simulations, kills, latency):
    began, loads = time.monotonic(), [psutil.getloadavg()[0]]
    with tempfile.TemporaryDirectory() as folder:
        async with staged(planted(), Night, slots=SLOTS, latency=latency, session=SESSION) as night:
            await night.account.simulator.result(
                await night.account.simulator.start(night.alpha("ts_mean(rank(a), 5)"))
            )
            await endure(night, Path(folder), simulations, kills)
            rows = promises(night, Path(folder) / "run", simulations)
    loads.append(psutil.getloadavg()[1])
    print("| Soak | Measured | Promise |\n|---|---|---|")
    for name, figure, kept in rows:
        print(f"| {name} | {figure} | {'' if kept is None else 'kept' if kept else 'BROKEN'} |")
    print(
        f"\nLatency {latency} s, {time.monotonic() - began:.0f} s in all, on {os.cpu_count()} cores. "
        f"Load {loads[0]:.1f} at the start and {loads[1]:.1f} over the last five minutes."
    )
    return any(kept is False for *_, kept in rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", type=int, default=2000)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--latency", type=float, default=3.0)
    sys.exit(asyncio.run(main(**vars(parser.parse_args()))))
