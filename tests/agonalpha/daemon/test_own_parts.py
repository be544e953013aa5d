"""Proposers, reviewers and simulators of the user's that answer oddly."""

import asyncio
from types import SimpleNamespace

import numpy as np
import pytest

from agonalpha import PauseError, Pnl, Result, RetryError, StopError, open_run, search
from agonalpha.daemon import daemon
from agonalpha.journal.budget import SpentError
from agonalpha.verify.reexecute import reexecute
from tests.support.commands import frozen_files
from tests.support.toy import ToyProposer, ToySimulator, toy_search

SMALL = {"tournament": {"candidates": 2}}


def changing_pnl(change):
    class Odd(ToySimulator):
        async def result(self, handle):
            result = await super().result(handle)
            return Result(result.record, Pnl(*change(result.pnl.dates, result.pnl.values)))

    return Odd()


class Sparing(ToySimulator):
    """Gives PnL only when asked."""

    async def result(self, handle):
        return Result((await super().result(handle)).record, None)

    async def details(self, record):
        return await super().result(record.alpha.model_dump_json())


@pytest.mark.parametrize(
    ("method", "rubbish"),
    [("propose", None), ("propose", ["rank(a)"]), ("revise", ["rank(a)"]), ("revise", None), ("explain", "Good.")],
)
async def test_an_answer_of_the_wrong_type_is_named_and_not_kept(tmp_path, method, rubbish):
    async def answer(*_):
        return rubbish

    proposer = ToyProposer()
    setattr(proposer, method, answer)
    with pytest.raises(StopError, match=f"{method} .*wrong type"):
        await toy_search(tmp_path, proposer=proposer, **SMALL)
    assert (await toy_search(tmp_path, **SMALL)).artifact(1).report.winner


@pytest.mark.parametrize(
    "change",
    [
        lambda dates, values: (dates, np.r_[np.nan, values[1:]]),
        lambda dates, values: (dates, values[1:]),
        lambda dates, values: (dates[::-1], values),
    ],
)
async def test_a_pnl_that_cannot_be_used_is_named_and_not_kept(tmp_path, change):
    with pytest.raises(StopError, match="one finite number for each"):
        await toy_search(tmp_path, changing_pnl(change), **SMALL)
    assert (await toy_search(tmp_path, **SMALL)).artifact(1).report.winner


async def test_a_pnl_in_the_types_of_pandas_gives_the_same_run(tmp_path):
    wide = changing_pnl(lambda dates, values: (dates.astype("M8[ns]"), values.astype(float)))
    await toy_search(tmp_path / "wide", wide, nodes=3, **SMALL)
    await toy_search(tmp_path / "plain", nodes=3, **SMALL)
    assert frozen_files(tmp_path / "wide") == frozen_files(tmp_path / "plain")


@pytest.mark.parametrize(
    "change",
    [
        lambda dates, values: (dates, 0 * values),
        lambda dates, values: (dates + np.timedelta64(int(abs(values[0]) * 300), "D"), values),
        lambda dates, values: (dates[:1], values[:1]),
    ],
)
async def test_flat_shifted_or_short_pnl_is_searched(tmp_path, change):
    simulator = changing_pnl(change)
    simulator.scores = dict.fromkeys("abcd", 40)
    proposer = ToyProposer({"0001": ["a", "b"], "0002": ["c", "d"]})
    assert (await toy_search(tmp_path, simulator, proposer, nodes=3, **SMALL)).status()["nodes"]["done"] == 3


async def test_pnl_that_is_fetched_later_changes_no_fate_when_a_node_is_run_again(tmp_path):
    simulator = Sparing({"a": 3, "b": 2.5, "c": 9, "d": 1}, alike=["a", "b"])
    proposer = ToyProposer({"0001": ["a"], "0002": ["c", "b"]}, revising=False)
    await toy_search(tmp_path, simulator, proposer, nodes=2, tournament={"candidates": 2, "rank": "score"})
    assert await reexecute(tmp_path) == (2, None)


async def test_an_outage_discards_no_node_that_has_its_candidates(tmp_path, monkeypatch):
    class Away(ToySimulator):
        async def vet(self, alpha):
            raise RetryError("no route")

    monkeypatch.setattr(daemon, "RETRY_WAITS", ())
    with pytest.raises(PauseError, match="no route"):
        await toy_search(tmp_path, Away(), **SMALL)
    assert open_run(tmp_path).status()["nodes"] == {"done": 0, "pending": 1, "discarded": 0}


@pytest.mark.parametrize("budget", [{"nodes": 2}, {"hours": 1}])
async def test_a_spent_budget_hides_no_fault(tmp_path, monkeypatch, budget):
    failing = []
    clock = SimpleNamespace(monotonic=lambda: 7200 * any(task.done() for task in failing))
    monkeypatch.setattr("agonalpha.daemon.stopping.time", clock)

    class Unlucky(ToyProposer):
        async def propose(self, brief, count):
            if brief.context.node == "0002":
                await asyncio.sleep(0.05)
                failing.append(asyncio.current_task())
                raise StopError("the key is wrong")
            if "hours" in budget:
                await asyncio.Event().wait()
            raise SpentError("no money")

    with pytest.raises(StopError, match="the key is wrong"):
        await toy_search(tmp_path, proposer=Unlucky(), workers=2, budget=budget)


@pytest.mark.parametrize(
    "config",
    [
        {"fields": {"allow": ["a"]}},
        {"tournament": {"candidates": 1}, "seeds": ["a - 3"]},
        {"limits": {"operators": 1}},
        {"limits": {"lookback": 1, "fields": 1}, "directions": ["nothing like it"]},
    ],
)
async def test_the_built_in_proposer_works_in_a_narrow_space(tmp_path, config):
    base = {"run": tmp_path, "workers": 2, "budget": {"nodes": 3}, "tournament": {"candidates": 4}}
    run = await search(base | config, simulator=ToySimulator())
    assert run.artifact(1).report.winner
