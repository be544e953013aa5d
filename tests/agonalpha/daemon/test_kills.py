"""Real processes and real kills, against a simulator that keeps its own ledger of what it was asked to start."""

import asyncio
import math
import random
import time
from collections import Counter

import pytest

from agonalpha import open_run
from agonalpha.verify.replay import read_log
from tests.support.commands import events, finish, frozen_files, wait_until
from tests.support.processes import Forked
from tests.support.runs import sql
from tests.support.toy import ToySimulator, toy_search


def ledger(folder):
    file = folder.with_suffix(".ledger")
    return file.read_text(encoding="utf-8").splitlines() if file.exists() else []


def graph_of(folder):
    return [(event["trials"], event["references"]) for event in events(folder) if "trials" in event]


class Stalling(ToySimulator):
    """Gives no result once its ledger has `stall` lines, so that however late a kill comes, the search is not over."""

    def __init__(self, folder, stall, metered):
        super().__init__(ledger=folder.with_suffix(".ledger"), seconds=0.04, metered=metered)
        self.room = stall - len(ledger(folder))

    async def result(self, handle):
        if len(self.started) >= self.room:
            await asyncio.Event().wait()
        return await super().result(handle)


def serve(folder, stall, metered, config):
    asyncio.run(toy_search(folder, Stalling(folder, stall, metered), **config))


def kill_often(folder, kills, *, stall, late=0, metered=False, **config):
    """Kill the search `late` simulations after each start, check that it restarts none, then let it finish."""

    def starts():
        return sum(event["type"] == "start" for event in events(folder))

    luck, known = random.Random(7), set()
    for turn in range(kills + 1):
        before = len(ledger(folder))
        process = Forked(serve, folder, stall if turn < kills else math.inf, metered, config)
        if turn < kills:
            due = min(before + late + 1, stall)
            wait_until(lambda due=due, turn=turn: len(ledger(folder)) >= due and starts() > turn, process)
            time.sleep(luck.uniform(0, 0.12))
            process.kill()
            process.communicate()
        else:
            finish(process)
        assert not known & set(ledger(folder)[before:])
        known = {handle for (handle,) in sql(folder, "SELECT handle FROM steps WHERE handle NOT NULL")}
        with open_run(folder) as run:
            assert run.status()["state"] == ("crashed" if turn < kills else "finished")
    assert read_log(folder).replay().ok
    assert starts() == kills + 1
    return open_run(folder)


@pytest.mark.parametrize(("policy", "kills"), [("tree", 6), ("pareto", 1)])
async def test_one_worker_killed_again_and_again_grows_the_tree_of_an_uninterrupted_run(tmp_path, policy, kills):
    config = {"budget": {"simulations": 200}, "scheduler": {"policy": policy}}
    killed = kill_often(tmp_path / "killed", kills, stall=160, late=100 * (policy == "pareto"), **config)
    whole = await toy_search(tmp_path / "whole", **config)
    assert graph_of(killed.path) == graph_of(whole.path)
    assert killed.nodes() == whole.nodes()
    assert frozen_files(killed.path) == frozen_files(whole.path)
    assert killed.status()["simulations"] == whole.status()["simulations"] == len(set(ledger(killed.path)))


def test_ten_workers_killed_again_and_again_never_pass_the_cap(tmp_path):
    config = {"workers": 10, "budget": {"simulations": 400}, "tournament": {"candidates": 4}}
    run = kill_often(tmp_path / "run", 4, stall=220, metered=True, **config)
    status = run.status()
    assert len(ledger(run.path)) <= status["simulations"] <= 400
    assert status["nodes"]["pending"] == 0
    assert set(Counter(event["node"] for event in events(run.path) if event["type"] == "complete").values()) == {1}
    assert len(frozen_files(run.path)) == 2 * status["nodes"]["done"]
