"""Real processes and real kills, against a simulator that keeps its own ledger of what it was asked to start."""

import random
import sqlite3
import sys
import time
from collections import Counter
from contextlib import closing

import pytest

from agonalpha import open_run
from agonalpha.verify.replay import read_log
from tests.support.commands import events, finish, frozen_files, launch, wait_until
from tests.support.toy import toy_search

PROGRAM = """
import asyncio, json, sys
from tests.support.toy import ToySimulator, toy_search
folder, policy, workers, cap, metered = *sys.argv[1:3], *map(int, sys.argv[3:])
simulator = ToySimulator(ledger=folder + ".ledger", seconds=0.04, metered=metered)
asyncio.run(toy_search(folder, simulator, workers=workers, budget={"simulations": cap}, scheduler={"policy": policy}))
"""


def ledger(folder):
    file = folder.with_suffix(".ledger")
    return file.read_text(encoding="utf-8").splitlines() if file.exists() else []


def graph_of(folder):
    return [(event["trials"], event["references"]) for event in events(folder) if "trials" in event]


def kill_often(folder, kills, *arguments, late=0):
    """Kill the search `late` simulations after each start, check that it restarts none, then let it finish."""
    luck, known = random.Random(7), set()
    for turn in range(kills + 1):
        before = len(ledger(folder))
        process = launch(folder, *arguments, program=(sys.executable, "-c", PROGRAM))
        if turn < kills:
            wait_until(lambda before=before: len(ledger(folder)) > before + late, process)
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


@pytest.mark.parametrize(("policy", "kills"), [("tree", 6), ("pareto", 1)])
async def test_one_worker_killed_again_and_again_grows_the_tree_of_an_uninterrupted_run(tmp_path, policy, kills):
    killed = kill_often(tmp_path / "killed", kills, policy, 1, 200, 0, late=100 * (policy == "pareto"))
    whole = await toy_search(tmp_path / "whole", budget={"simulations": 200}, scheduler={"policy": policy})
    assert graph_of(killed.path) == graph_of(whole.path)
    assert killed.nodes() == whole.nodes()
    assert frozen_files(killed.path) == frozen_files(whole.path)
    assert killed.status()["simulations"] == whole.status()["simulations"] == len(set(ledger(killed.path)))


def test_ten_workers_killed_again_and_again_never_pass_the_cap(tmp_path):
    run = kill_often(tmp_path / "run", 4, "tree", 10, 1200, 1)
    status = run.status()
    assert len(ledger(run.path)) <= status["simulations"] <= 1200
    assert status["nodes"]["pending"] == 0
    assert set(Counter(event["node"] for event in events(run.path) if event["type"] == "complete").values()) == {1}
    assert len(frozen_files(run.path)) == 2 * status["nodes"]["done"]
