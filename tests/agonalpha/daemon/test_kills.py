"""Real processes and real kills, against a simulator that keeps its own ledger of what it was asked to start."""

import random
import sqlite3
import sys
import time
from collections import Counter
from contextlib import closing

from agonalpha import open_run
from agonalpha.verify.replay import read_log
from tests.support.commands import events, finish, frozen_files, launch, wait_until
from tests.support.toy import toy_search

PROGRAM = """
import asyncio, json, sys
from tests.support.toy import ToySimulator, toy_search
folder, workers, cap, metered = sys.argv[1], *map(int, sys.argv[2:])
simulator = ToySimulator(ledger=folder + ".ledger", seconds=0.04, metered=metered)
asyncio.run(toy_search(folder, simulator, workers=workers, budget={"simulations": cap}))
"""


def ledger(folder):
    file = folder.with_suffix(".ledger")
    return file.read_text(encoding="utf-8").splitlines() if file.exists() else []


def kill_often(folder, kills, *arguments):
    """Kill the search soon after each start, check that it never restarts what it had begun, then let it finish."""
    luck, known = random.Random(7), set()
    for turn in range(kills + 1):
        before = len(ledger(folder))
        process = launch(folder, *arguments, program=(sys.executable, "-c", PROGRAM))
        if turn < kills:
            wait_until(lambda before=before: len(ledger(folder)) > before, process)
            time.sleep(luck.uniform(0, 0.12))
            process.kill()
            process.communicate()
        else:
            finish(process)
        assert not known & set(ledger(folder)[before:])
        with closing(sqlite3.connect(folder / "run.db")) as database:
            known = {handle for (handle,) in database.execute("SELECT handle FROM steps WHERE handle NOT NULL")}
        with open_run(folder) as run:
            assert run.status()["state"] == ("crashed" if turn < kills else "finished")
    assert read_log(folder).replay().ok
    assert sum(event["type"] == "start" for event in events(folder)) == kills + 1
    return open_run(folder)


async def test_one_worker_killed_again_and_again_grows_the_tree_of_an_uninterrupted_run(tmp_path):
    killed = kill_often(tmp_path / "killed", 6, 1, 200, 0)
    whole = await toy_search(tmp_path / "whole", budget={"simulations": 200})
    assert killed.nodes() == whole.nodes()
    assert frozen_files(killed.path) == frozen_files(whole.path)
    assert killed.status()["simulations"] == whole.status()["simulations"] == len(set(ledger(killed.path)))


def test_ten_workers_killed_again_and_again_never_pass_the_cap(tmp_path):
    run = kill_often(tmp_path / "run", 4, 10, 1200, 1)
    status = run.status()
    assert len(ledger(run.path)) <= status["simulations"] <= 1200
    assert status["nodes"]["pending"] == 0
    assert set(Counter(event["node"] for event in events(run.path) if event["type"] == "complete").values()) == {1}
    assert len(frozen_files(run.path)) == 2 * status["nodes"]["done"]
