"""Budgets in tokens, dollars, hours and patience, with a proposer that makes calls as a model's would."""

import asyncio
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest

from agonalpha import Config, StopError, open_run
from agonalpha.verify.reexecute import reexecute
from roles.calls import LostReplyError, Reply, Request, Usage
from tests.support.runs import sql
from tests.support.toy import ToyProposer, ToySimulator, toy_search

BOUND, USED = Usage(input_tokens=300, output_tokens=100, usd=0.04), Usage(input_tokens=90, output_tokens=10, usd=0.01)


@dataclass
class Provider:
    faults: list = field(default_factory=list)
    billed: int = 0

    async def answer(self):
        await asyncio.sleep(0.002)
        fault = self.faults.pop(0) if self.faults else None
        self.billed += USED.tokens * (not isinstance(fault, StopError))
        if fault:
            raise fault
        return Reply(answered_by="toy", text="yes", usage=USED)


class Caller(ToyProposer):
    def __init__(self, provider):
        super().__init__()
        self.provider = provider

    async def propose(self, brief, count):
        for number in range(3):
            request = Request(role="proposer", model="toy", instructions="", prompt=await brief.summary(), bound=BOUND)
            await brief.context.call(f"{brief.step}/{number}", request, self.provider.answer)
        return await super().propose(brief, count)


async def spend(folder, provider, workers=10, **budget):
    options = {"workers": workers, "tournament": {"candidates": 2}, "budget": {"nodes": 40} | budget}
    return (await toy_search(folder, proposer=Caller(provider), **options)).status()


@pytest.mark.parametrize(("name", "cap", "higher"), [("tokens", 2500, 5000), ("usd", 0.25, 0.5)])
async def test_ten_workers_pass_no_cap_and_leave_no_node_half_done(tmp_path, name, cap, higher):
    provider = Provider()
    for limit in (cap, higher):
        status = await spend(tmp_path, provider, **{name: limit})
        assert status["state"] == "finished"
        assert f"raise budget.{name}" in status["reason"]
        assert 0.7 * limit < status["budget"][name]["spent"] <= limit
        assert status["nodes"]["pending"] == 0
        assert status["spend"]["tokens"] == provider.billed == 300 * status["nodes"]["done"]


async def test_a_call_that_does_not_fit_is_not_made_and_its_node_waits_for_a_higher_cap(tmp_path):
    provider = Provider()
    status = await spend(tmp_path, provider, tokens=550)
    assert (status["state"], status["nodes"]["pending"], provider.billed) == ("finished", 1, 200)
    status = await spend(tmp_path, provider, tokens=5000, nodes=1)
    assert (status["nodes"]["done"], provider.billed) == (1, 300)


async def test_a_lost_reply_is_charged_at_its_bound_and_a_refused_call_costs_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("agonalpha.daemon.daemon.RETRY_WAITS", (0,))
    provider = Provider([None, LostReplyError("timed out"), StopError("no credit")])
    with pytest.raises(StopError, match="no credit"):
        await spend(tmp_path, provider, nodes=1)
    status = await spend(tmp_path, provider, nodes=1)
    assert status["spend"]["tokens"] == 3 * USED.tokens + BOUND.tokens
    assert [call.error for call in open_run(tmp_path).calls(1)] == [None, "timed out", "no credit", None, None]


async def test_hours_count_across_resumes_and_stop_even_a_node_at_work(tmp_path, monkeypatch):
    slow = ToySimulator(seconds=600)
    monkeypatch.setattr("agonalpha.daemon.stopping.time", SimpleNamespace(monotonic=lambda: 7200 * bool(slow.started)))
    options = {"simulator": slow, "budget": {"hours": 1}}
    status = (await toy_search(tmp_path, **options)).status()
    assert (status["state"], status["nodes"]["pending"]) == ("finished", 1)
    assert "budget.hours" in status["reason"]
    fast = ToySimulator()
    assert (await toy_search(tmp_path, **options | {"simulator": fast})).status()["nodes"]["done"] == 0


async def test_at_the_cap_on_hours_a_reply_on_its_way_is_kept_and_no_other_is_asked_for(tmp_path, monkeypatch):
    class Late(Provider):
        async def answer(self):
            clock.monotonic = lambda: 7200
            await asyncio.sleep(0.1)
            return await super().answer()

    clock, provider = SimpleNamespace(monotonic=lambda: 0), Late()
    monkeypatch.setattr("agonalpha.daemon.stopping.time", clock)
    monkeypatch.setattr("agonalpha.daemon.daemon.HEARTBEAT", 0.002)
    status = await spend(tmp_path, provider, workers=1, hours=1)
    assert (status["state"], status["nodes"]["pending"]) == ("finished", 1)
    assert all(call.reply for call in open_run(tmp_path).calls(1))
    assert status["spend"]["tokens"] == provider.billed < 3 * USED.tokens
    status = await spend(tmp_path, provider, nodes=1)
    assert status["spend"]["tokens"] == provider.billed == 3 * USED.tokens


async def test_patience_ends_a_run_that_finds_nothing_better(tmp_path):
    texts = {f"{number:04}": [f"ts_mean(a, {number + 1})"] for number in range(1, 20)}
    scores = {text: 0.9 if node == "0003" else 0.5 for node, (text,) in texts.items()}
    simulator, proposer = ToySimulator(scores, failing=scores), ToyProposer(texts, revising=False)
    status = (await toy_search(tmp_path, simulator, proposer, budget={"patience": 4})).status()
    assert status["nodes"]["done"] == 3 + 4
    assert "budget.patience" in status["reason"]


@pytest.mark.parametrize(
    ("given", "caps"),
    [
        ({"budget": {"tokens": 9}}, {"nodes": 100, "tokens": 9}),
        ({"proposer": "anthropic:claude-sonnet-4-5"}, {"nodes": 100, "usd": 5}),
        ({"proposer": "anthropic:claude-sonnet-4-5", "budget": {"usd": 50}}, {"usd": 50}),
        ({"reviewer": "openai:unheard-of", "budget": {"nodes": 7}}, {"nodes": 7, "tokens": 2_000_000}),
    ],
)
def test_no_run_is_left_without_an_end_and_no_paid_model_without_a_cap(given, caps):
    assert Config(**given).caps.model_dump(exclude_none=True) == caps


async def test_a_run_is_executed_again_from_its_journal_and_a_changed_answer_is_named(tmp_path):

    await toy_search(tmp_path, nodes=6, workers=3, tournament={"candidates": 4})
    await toy_search(tmp_path, nodes=9, workers=3, tournament={"candidates": 2})
    assert await reexecute(tmp_path) == (9, None)
    sql(tmp_path, "UPDATE steps SET result = replace(result, 'Things', 'Days') WHERE node = '0008'")
    _, difference = await reexecute(tmp_path)
    assert difference.message == "node 0008 was run again, and its report differs in prose"
