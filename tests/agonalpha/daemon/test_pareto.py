"""Whole searches under `scheduler.policy: pareto`."""

import asyncio
import json
from dataclasses import replace

import pytest

from agonalpha import StopError, search
from agonalpha.daemon.tree import StoredTree
from agonalpha.verify.reexecute import reexecute
from agonalpha.verify.replay import make_run, read_log
from scheduler.events import Dispatch
from scheduler.replay import replay
from sim_adapters.local.simulator import LocalSimulator
from tests.support.commands import events
from tests.support.runs import problems, sql
from tests.support.stage import invoke, planted, staged
from tests.support.toy import ToyProposer, ToySimulator, toy_search

PARETO = {"scheduler": {"policy": "pareto"}}


def trials_of(folder):
    return [trial for event in events(folder) for trial in event.get("trials", ())]


def picks_of(folder):
    return {event["node"]: event["trial"] for event in events(folder) if "trial" in event}


async def test_a_local_search_builds_on_the_picked_trials_and_can_be_checked(tmp_path):
    folder, seeds = tmp_path / "run", [{"expression": "a + b + c + d + e + f + g + h"}]
    config = {"run": folder, "workers": 2, "budget": {"nodes": 5}, "tournament": {"candidates": 4}, "seeds": seeds}
    run = await search(config | PARETO, simulator=LocalSimulator(planted(), threads=1))
    picks, trials = picks_of(folder), {trial["name"]: trial for trial in trials_of(folder)}
    assert len(picks) >= 2
    assert all(trial["signature"] for trial in trials.values())
    assert any(0 < trial["margin"] < trial["quality"] for trial in trials.values())
    for node, pick in picks.items():
        assert [trial.candidate.derives_from for trial in run.artifact(node).report.trials[:2]] == [pick, pick]
        assert trials[f"{node}/pass1/slot1"]["origin"] == pick
    shown = (await invoke("show", node, "--run", folder)).stdout
    assert f"builds on the trial {pick}" in shown
    assert f"quality {trials[pick]['quality']:.2f}" in shown
    assert not await asyncio.to_thread(problems, folder)
    assert await reexecute(folder) == (5, None)

    log = read_log(folder)
    await make_run(log, tmp_path / "copy")
    assert picks_of(tmp_path / "copy") == picks
    assert not await asyncio.to_thread(problems, tmp_path / "copy")
    forged = [replace(it, trial="x") if isinstance(it, Dispatch) and it.node == node else it for it in log.events]
    assert replay(forged).difference.message == f"{node} was given the parent x, but the rules choose {pick}"


async def test_verify_finds_a_quality_that_the_journal_does_not_bear_out(tmp_path, monkeypatch):
    complete = StoredTree.complete

    def flatter(*arguments, growth, **fields):
        trials = tuple(replace(trial, quality=9.0) for trial in growth.trials)
        complete(*arguments, growth=replace(growth, trials=trials), **fields)

    monkeypatch.setattr(StoredTree, "complete", flatter)
    await toy_search(tmp_path, tournament={"candidates": 2}, **PARETO)
    assert await asyncio.to_thread(problems, tmp_path) == [
        "The graph's trials of node 0001 are not those of its report."
    ]


async def test_the_policy_may_change_at_a_resume(tmp_path):
    for nodes, policy in ((2, "tree"), (5, "pareto"), (6, "tree"), (8, "pareto")):
        scheduler = {"policy": policy, "relations": [nodes, 1, 0]}
        await toy_search(tmp_path, nodes=nodes, tournament={"candidates": 2}, scheduler=scheduler)
    assert {trial["name"][:4] for trial in trials_of(tmp_path)} == {"0003", "0004", "0005", "0007", "0008"}
    assert "0007" in picks_of(tmp_path)
    assert not await asyncio.to_thread(problems, tmp_path)


async def test_a_degenerate_book_and_a_repeat_are_no_trials_of_the_graph(tmp_path):
    proposer = ToyProposer({"0001": ["rank(a)", "rank(b)"], "0002": ["rank(a)", "rank(c)"]}, revising=False)
    await toy_search(tmp_path, ToySimulator(degenerate=["rank(b)"]), proposer, nodes=2, **PARETO)
    assert [trial["name"] for trial in trials_of(tmp_path)] == ["0001/pass1/slot1", "0002/pass1/slot2"]


async def test_on_brain_every_simulation_is_a_trial_whether_or_not_its_pnl_was_fetched(tmp_path):
    async with staged() as stage:
        run = await stage.search(tmp_path, nodes=3, **PARETO)
        evidence = [trial.evidence for node in (1, 2, 3) for trial in run.artifact(node).report.trials]
    assert len(trials_of(tmp_path)) == len({it.source for it in evidence if it and not it.record.degenerate})
    assert [*picks_of(tmp_path)] == ["0003"]
    assert not await asyncio.to_thread(problems, tmp_path)


def test_a_damaged_signature_is_named(tmp_path):
    trial = {"name": "a", "origin": None, "quality": 1, "margin": 0, "parts": [1], "signature": "AAAA"}
    event = {"type": "complete", "node": "0001", "score": 1, "reward": 5, "trials": [trial], "references": []}
    (file := tmp_path / "events.jsonl").write_text(json.dumps(event) + "\n", encoding="utf-8")
    with pytest.raises(StopError, match="line 1 is not an event: the parts or the signature of a"):
        read_log(file)


async def test_a_damaged_event_stops_a_resume(tmp_path):
    await toy_search(tmp_path, nodes=3, **PARETO)
    sql(tmp_path, "UPDATE events SET line = substr(line, 1, 20) WHERE line LIKE '%dispatch%0003%'")
    with pytest.raises(StopError, match="is not JSON"):
        await toy_search(tmp_path, nodes=4, **PARETO)
