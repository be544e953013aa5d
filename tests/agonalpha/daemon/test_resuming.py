"""A resume with another configuration. A node that has candidates is finished as it was begun."""

import asyncio
from dataclasses import replace

import pytest

from agonalpha import PauseError, Pnl, Result, open_run
from agonalpha.verify.reexecute import reexecute
from tests.support.commands import events, frozen_files
from tests.support.runs import problems
from tests.support.toy import ToyProposer, ToySimulator, toy_search

BEFORE = {"tournament": {"candidates": 4}}


class Interrupted(ToyProposer):
    """Pauses the run at one step. Its revisions depend on the seed."""

    def __init__(self, at=""):
        super().__init__()
        self.at = at

    def _reach(self, brief):
        if brief.step == self.at:
            raise PauseError("later")

    async def propose(self, brief, count):
        self._reach(brief)
        return await super().propose(brief, count)

    async def revise(self, brief, survivors):
        self._reach(brief)
        days = brief.random.randint(1, 99)
        revisions = await super().revise(brief, survivors)
        return [each.model_copy(update={"decay": days}) for each in revisions]


async def interrupted(folder, simulator, at):
    with pytest.raises(PauseError):
        await toy_search(folder, simulator, Interrupted(at), **BEFORE)


@pytest.mark.parametrize(
    "change",
    [
        {"tournament": {"candidates": 16}},
        {"tournament": {"candidates": 2}},
        {"tournament": {"candidates": 4, "halving": False}},
        {"fields": {"ban": ["a", "b", "c"]}},
        {"limits": {"lookback": 100}},
        {"seed": 5},
    ],
)
async def test_a_begun_tournament_loses_nothing_to_a_change_and_keeps_within_its_reservation(tmp_path, change):
    simulator, calm = ToySimulator(), ToySimulator()
    await interrupted(tmp_path / "changed", simulator, "pass2/revise")
    budget = {"budget": {"nodes": 1, "simulations": 8}}
    await toy_search(tmp_path / "changed", simulator, Interrupted(), **BEFORE | change | budget)
    await toy_search(tmp_path / "calm", calm, Interrupted(), **BEFORE)
    assert (simulator.started, frozen_files(tmp_path / "changed")) == (calm.started, frozen_files(tmp_path / "calm"))

    await toy_search(tmp_path / "changed", simulator, Interrupted(), nodes=2, **BEFORE | change)
    assert await reexecute(tmp_path / "changed") == (2, None)


async def test_a_node_keeps_its_first_rules_through_several_changes_and_the_next_takes_the_new(tmp_path):
    await interrupted(tmp_path, ToySimulator(), "pass1/revise")
    with pytest.raises(PauseError):
        await toy_search(tmp_path, proposer=Interrupted("pass2/revise"), tournament={"candidates": 8})
    run = await toy_search(tmp_path, proposer=Interrupted(), nodes=2, tournament={"candidates": 2})
    assert [len(run.artifact(node).report.trials) for node in (1, 2)] == [7, 3]
    assert await reexecute(tmp_path) == (2, None)


async def test_a_node_with_no_candidates_yet_takes_the_change(tmp_path):
    await interrupted(tmp_path, ToySimulator(), "propose")
    await toy_search(tmp_path, tournament={"candidates": 2})
    assert len(open_run(tmp_path).artifact(1).report.trials) == 3


def test_a_changed_run_verifies(tmp_path):
    asyncio.run(interrupted(tmp_path, ToySimulator(), "pass2/revise"))
    asyncio.run(toy_search(tmp_path, nodes=2, fields={"ban": ["a"]}, tournament={"candidates": 2}))
    assert problems(tmp_path) == []


async def test_a_lowered_capacity_holds_at_once(tmp_path):
    class Earning(ToySimulator):
        async def result(self, handle):
            result = await super().result(handle)
            return Result(result.record, Pnl(result.pnl.dates, result.pnl.values + 0.4))

    simulator, proposer = Earning(dict.fromkeys("abcd", 6)), ToyProposer({"0001": list("abcd")}, revising=False)
    assert len((await toy_search(tmp_path, simulator, proposer)).members()) > 2
    assert len((await toy_search(tmp_path, simulator, portfolio={"capacity": 2})).members()) == 2


async def test_a_note_of_the_platform_is_shown_once(tmp_path):
    class Noted(ToySimulator):
        async def describe(self):
            return replace(await super().describe(), notes=("No sectors.",))

    for nodes in (1, 2):
        await toy_search(tmp_path, Noted(), nodes=nodes, **BEFORE)
    assert str(events(tmp_path)).count("No sectors.") == 1
