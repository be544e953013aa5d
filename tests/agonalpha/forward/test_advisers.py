"""The screener and the trader as models, behind a loopback server."""

import re

import numpy as np
import pytest

from agonalpha import PauseError, stress, walk_forward
from agonalpha.worldlines.manifest import Manifest
from roles.advisers import Briefing, ModelScreener, SignalRecord
from roles.llm.answers import UnreadableError
from tests.agonalpha.forward.conftest import DATES, SEAL
from tests.roles.llm.conftest import provider  # noqa: F401
from tests.roles.llm.provider import refusal

END = DATES[SEAL + 25]


@pytest.fixture
def model(provider):  # noqa: F811
    def answer(heard):
        if "screener" in heard.instructions:
            return {"reason": "Only the first.", "signals": [{"number": 1, "weight": 3}]}
        return {"reason": "Half.", "exposure": 0.5, "breadth": 0.5}

    provider.model = answer
    return provider


def roles(model):
    return {role: model.role(price={"input": 1, "output": 1}, max_tokens=100) for role in ("screener", "trader")}


def test_models_choose_the_ensemble_and_the_stance_and_are_paid_once(runs, model):
    run = runs()
    done = walk_forward(run, roles(model), end=END)
    decision = list(done.ledger())[5]["decision"]
    assert [abs(weight) for weight in decision["ensemble"]["weights"].values()] == [1]
    assert (decision["ensemble"]["by"], decision["stance"]["reason"]) == ("local-model", "Half.")
    np.testing.assert_allclose(done.targets.abs().sum(axis=1), 0.5, atol=0.03)
    assert (done.targets != 0).sum(axis=1).max() <= 15
    assert done.summary["audit"]["ok"]
    assert [role["calls"] for role in done.summary["spend"].values()] == [3, 3]
    assert walk_forward(run, roles(model), end=END).summary["net_sharpe"] == done.summary["net_sharpe"]
    assert len(model.heard) == 6


def test_a_model_sees_no_date_no_symbol_and_nothing_after_the_day(runs, market, model):
    walk_forward(runs(), roles(model), end=END)
    whole, model.heard = [heard.prompt for heard in model.heard], []
    walk_forward(runs(), roles(model), market=market.head(SEAL + 9))
    assert [heard.prompt for heard in model.heard] == whole[:4]
    assert not re.search(r"201\d-|S\d\d", "".join(whole))


def test_a_failure_is_logged_the_holdings_stay_and_the_model_is_asked_again(runs, model):
    wild = {"exposure": 5, "breadth": 1}
    model.script["confirm"] = [*[model.model] * 2, refusal(401, "No."), model.model, wild, wild, wild]
    done = walk_forward(runs(), roles(model), end=END)
    failures = [(failure["date"], failure["stage"]) for failure in done.summary["failures"]]
    assert failures == [(str(DATES[SEAL + 8].date()), "screen"), (str(DATES[SEAL + 9].date()), "propose")]
    assert "The exposure must be a number from 0 to 1" in done.summary["failures"][1]["reason"]
    assert [bool(line["fills"]) for line in done.ledger()][11:15] == [True, False, False, True]
    assert done.summary["audit"]["ok"]


def test_a_spent_cap_pauses_the_loop_and_a_higher_one_goes_on(runs, model):
    run = runs()
    with pytest.raises(PauseError, match=r"raise budget\.tokens"):
        walk_forward(run, roles(model), end=END, budget={"tokens": 3500})
    assert 0 < len(model.heard) < 6
    assert walk_forward(run, roles(model), end=END, budget={"tokens": 10**6}).summary["failures"] == []
    assert len(model.heard) == 6


def test_under_foresight_a_model_is_told_a_stage_only_once_it_shows(runs, model):
    worldline = Manifest(stages=[{"years": 0.15, "market": -0.3, "narrative": "Banks fail."}])
    done = stress(runs(), {"trader": roles(model)["trader"]}, worldlines=[worldline], preset="foresight")
    assert ["Banks fail." in heard.prompt for heard in model.heard] == [False, False, False, True]
    assert done.summary["worldlines"][0]["audit"]["ok"]


async def test_the_screener_cannot_choose_a_signal_that_it_was_not_shown():
    class Guessing:
        async def ask(self, calls, name, question, read):
            assert "rank(x120)" not in question(0).text
            assert read('{"signals": [{"number": 120, "weight": 1}]}')[0] == {"119": 1.0}
            return read('{"signals": [{"number": 121, "weight": 1}]}')

    signals = [SignalRecord(str(number), f"rank(x{number})", 0.1, 0.01, 0.01, 0.01) for number in range(150)]
    with pytest.raises(UnreadableError):
        await ModelScreener(Guessing(), "").screen(None, Briefing("", [], signals))
