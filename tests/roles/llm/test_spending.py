"""Real kills, caps under ten workers, and a replay with the server down. The server keeps its own bill."""

import json
from collections import Counter
from itertools import count

import pytest

from agonalpha import open_run
from agonalpha.verify.reexecute import reexecute
from tests.roles.llm.preload import serve
from tests.roles.llm.provider import Cut, model_search, sensible
from tests.support.commands import command_json, frozen_files
from tests.support.processes import PRELOADED, Forked
from tests.support.runs import sql

PRICE = {"input": 3, "output": 15}
PRELOADED.append(serve.__module__)


async def test_a_kill_between_any_two_calls_repeats_none_and_grows_the_same_tree(tmp_path, provider):
    def wayward(heard):
        """It needs a second ask and a repair, and as a reviewer a re-run and a confirmation."""
        if heard.task == "propose":
            return {"candidates": ["a", "rank(nothing)"]} if "could not be used" in heard.prompt else "Hm."
        if heard.task == "review":
            charge = {"dimension": "integrity", "quote": "It averages a field", "message": "No."}
            return {"rerun": ["h"]} if '"rerun"' in heard.prompt else {"findings": [charge]}
        return {"confirmed": False} if heard.task == "confirm" else sensible(heard)

    provider.model, role = wayward, provider.role()
    await model_search(tmp_path / "whole", role, reviewer=role)
    expected = [heard.prompt for heard in provider.heard]
    assert len(expected) == 8
    provider.heard.clear()
    for finished in range(len(expected) + 1):
        process = Forked(serve, tmp_path / "killed", role, reviewer=role, die_after_a_call=True)
        process.communicate()
        assert (process.returncode == 0) == (finished == len(expected))
        assert [heard.prompt for heard in provider.heard] == expected[: finished + 1]
    assert frozen_files(tmp_path / "killed") == frozen_files(tmp_path / "whole")


def test_a_kill_between_two_tool_calls_repeats_none(tmp_path, provider):
    provider.script["propose"] = [{"lint": ["a", "b"]}, {"operators": ["rank"]}]
    log, endings = tmp_path / "tools.log", []
    for _ in range(3):
        process = Forked(serve, tmp_path / "run", provider.role(), tool_log=log, candidates=1)
        process.communicate()
        endings.append(process.returncode == 0)
    assert endings == [False, False, True]
    assert log.read_text(encoding="utf-8").splitlines() == ["lint a", "lint b", "operators rank"]
    assert [heard.task for heard in provider.heard] == ["propose"] * 3 + ["explain"]


@pytest.mark.parametrize(("wire", "cap", "limit"), [("compatible", "tokens", 250_000), ("anthropic", "usd", 1.2)])
async def test_ten_workers_never_pass_a_cap(tmp_path, provider, wire, cap, limit):
    def costly(heard):
        """Cheap until all ten are at work, and then every answer takes all that it may."""
        return Cut(json.dumps(sensible(heard))) if len(provider.heard) > 10 else sensible(heard)

    provider.model = costly
    role = provider.role(wire, price=PRICE, max_tokens=4000)
    run = await model_search(tmp_path, role, workers=10, budget={cap: limit})
    sent, got = map(sum, zip(*(heard.billed for heard in provider.heard), strict=True))
    billed = sent + got if cap == "tokens" else (3 * sent + 15 * got) / 1e6
    status = run.status()
    assert 0.75 * limit < billed <= limit
    assert status["budget"][cap]["spent"] == pytest.approx(billed)
    assert f"budget.{cap}" in status["reason"]
    assert status["nodes"]["done"] + status["nodes"]["pending"] >= 10


def test_ten_workers_killed_with_calls_in_flight_never_pass_the_cap(tmp_path, provider):
    def killing(heard):
        if next(numbers) in (9, 25, 40):
            process.kill()
        return Cut(json.dumps(sensible(heard))) if len(provider.heard) > 9 else sensible(heard)

    provider.model, endings, numbers = killing, [], count(1)
    while 0 not in endings:
        process = Forked(serve, tmp_path, provider.role(max_tokens=2000), workers=10, budget={"tokens": 600_000})
        process.communicate()
        endings.append(process.returncode)
        assert len(endings) <= 4
    assert len(endings) == 4
    billed = sum(sum(heard.billed) for heard in provider.heard)
    assert billed <= open_run(tmp_path).status()["budget"]["tokens"]["spent"] <= 600_000
    answered = Counter(sql(tmp_path, "SELECT node, name FROM calls WHERE reply NOT NULL"))
    assert set(answered.values()) == {1}


async def test_a_run_is_executed_again_with_the_server_down_and_no_key(tmp_path, provider, monkeypatch):
    provider.script = {"propose": ["Hm."], "review": [{"rerun": ["h"]}]}
    await model_search(tmp_path, provider.role("anthropic"), nodes=4, workers=3, reviewer=provider.role("openai"))
    provider.close()
    monkeypatch.delenv("TEST_MODEL_KEY")
    replayed = command_json("replay", tmp_path, "--execute")
    assert (replayed["ok"], replayed["executed"]) == (True, 4)
    sql(tmp_path, "UPDATE calls SET reply = replace(reply, 'Long windows', 'Short windows') WHERE node = '0001'")
    assert "differs in prose" in (await reexecute(tmp_path))[1].message
