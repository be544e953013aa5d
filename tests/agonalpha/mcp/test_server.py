"""The official SDK's client against the server: once over a real process's pipes, and otherwise in this process."""

import os
import re
import sys
from contextlib import aclosing, asynccontextmanager, closing
from dataclasses import replace

import pytest
from mcp import Client, StdioServerParameters
from typer.testing import CliRunner

from agonalpha import Config, LocalSimulator, StopError, UsageError, open_run, search
from agonalpha.cli.main import app
from agonalpha.mcp.server import build_server
from agonalpha.store.ledger import Filter
from agonalpha.verify.reexecute import reexecute
from roles.llm.asking import TRIES
from sim_adapters.records import Alpha
from tests.support.commands import PATIENCE
from tests.support.markets import market_with_later_days, write_market
from tests.support.stage import staged, use_dummy_login
from tests.support.toy import ToySimulator, toy_search

REPORT = {"rationale": "It ranks a field, for a Sharpe of {sharpe}.", "lessons": "Try another."}
PATIENT = f"""
import runpy, agonalpha.mcp.tasks
agonalpha.mcp.tasks.LONGEST_WAIT = {PATIENCE}
runpy.run_module("agonalpha")
"""


@pytest.fixture
def toy(monkeypatch):
    simulator = ToySimulator({"a": 2, "b": 1, "c": 3})
    monkeypatch.setattr("agonalpha.config.simulator.SimulatorConfig.build", lambda self, **use: simulator)
    return simulator


@asynccontextmanager
async def connected(server):
    async with Client(server) as client:

        async def call(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            return "Error: " * result.is_error + result.content[0].text

        call.tools = [tool.name for tool in (await client.list_tools()).tools]
        yield call


def serving(folder, options=None, **config):
    usual = {"run": folder, "workers": 1, "proposer": "agent", "tournament": {"candidates": 2}, "budget": {"nodes": 2}}
    return connected(build_server(Config(**usual | config), **options or {}))


async def reply(call, task, answer):
    return await call("answer", task=re.match(r"Task (\S+),", task)[1], answer=answer)


async def test_a_real_client_completes_a_node_and_sees_no_day_past_the_search_period(tmp_path):
    write_market(tmp_path / "market", stocks=40, days=700)
    config = "{run: run, simulator: {market: market}, tournament: {candidates: 2}, reviewer: agent}"
    (tmp_path / "search.yaml").write_text(config, encoding="utf-8")
    arguments = ["-c", PATIENT, "mcp", str(tmp_path / "search.yaml"), "--role", "both"]
    async with connected(StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))) as call:
        assert "submit" not in call.tools
        first = await call("next_task")
        looked = await reply(call, first, {"describe": ["returns"]})
        assert "Percentiles" in looked
        revise = await reply(
            call, looked, {"hypothesis": "Losers recover.", "candidates": ["rank(-returns)", "rank(adv20 / volume)"]}
        )
        assert "## Survivors" in revise
        assert "## Operators" in first
        assert "so they have no gain: past return; momentum" in first
        assert "## Operators" not in revise + looked
        explain = await reply(call, revise, {"candidates": [{"number": 1, "expression": "rank(-ts_sum(returns, 5))"}]})
        assert "for a reviewer with a fresh context" in await reply(call, explain, REPORT)
        review = await call("next_task", role="reviewer")
        assert "Node 0001 is done, with a score of" in await reply(call, review, {"findings": []})
        tried = await call("simulate", expressions=["rank(-returns)"])
        shown = [
            tried,
            await call("market"),
            await call("runs"),
            await call("results"),
            await call("show_node", node="1"),
        ]
    with open_run(tmp_path / "run") as run:
        assert (run.status()["resume"], run.status()["finish"].split()[-2:]) == (None, ["--nodes", "1"])
        artifact, last = run.artifact(1), run.platform["end_date"]
        assert (artifact.report.proposer, artifact.review.reviewer, len(artifact.report.trials)) == (
            "agent",
            "agent",
            3,
        )
        assert run.status()["spend"]["roles"]["proposer"]["input_tokens"] < len(first + looked + revise + explain) / 2.9
    assert f"turnover {artifact.report.trials[0].evidence.record.metrics.turnover:.2%}" in tried
    assert artifact.report.winner.alpha.expression in shown[3]
    assert max(re.findall(r"\b20\d\d\b(?!\.)", " ".join(shown))) == last[:4]
    assert await reexecute(tmp_path / "run") == (1, None)


async def test_a_run_that_its_agent_has_left_can_be_ended_without_one(tmp_path, toy):
    async with serving(tmp_path, tournament={"candidates": 1}) as call:
        assert "next_task starts one" in await call("results")
        assert "is done" in await reply(call, await reply(call, await call("next_task"), {"candidates": ["a"]}), REPORT)
    with await search({"run": tmp_path, "proposer": "agent", "budget": {"nodes": 1}}) as run:
        assert (run.status()["state"], run.status()["nodes"]["done"]) == ("finished", 1)


async def test_a_task_outlives_a_restart_and_a_bad_answer_loses_nothing(tmp_path, toy):
    async with serving(tmp_path) as call:
        revise = await reply(call, await call("next_task"), {"candidates": ["a", "b"]})
    with pytest.raises(StopError, match=r"`mcp` serves this run.* set --nodes"):
        await search({"run": tmp_path, "proposer": "agent"})
    async with serving(tmp_path) as call:
        again = await reply(call, revise, "I would rather not.")
        assert "could not be used" in again
        assert "Error: " in await reply(call, revise, {"candidates": ["d"]})
        assert "Shorten it" in await reply(call, again, "x" * 100_000)
        assert "## Survivors" in await call("next_task", node="1")
        done = await reply(call, await reply(call, again, {"candidates": ["c"]}), REPORT)
        assert "score of 3.00 and the verdict pass. It joined the library" in done
        assert "has no node 0009" in await call("next_task", node="9")
        explain = await reply(call, await reply(call, await call("next_task"), {"candidates": ["b"]}), {"stop": True})
        assert "Node 0002 is done" in await reply(call, explain, REPORT)
        assert "The search has ended" in await call("next_task")
    assert toy.started == ["a", "b", "c"]


async def test_an_agent_whose_answers_paused_the_search_is_told_how_to_go_on_and_can(tmp_path, toy):
    async with serving(tmp_path) as call:
        said = await reply(call, await call("next_task"), {"candidates": ["a", "b"]})
        for _ in range(TRIES):
            said = await reply(call, said, "I would rather not.")
        assert re.fullmatch("Error: .* in a row .* next_task resumes the search.", said)
        again = await call("next_task")
        assert ("## Operators" in again, "## Survivors" in again) == (True, True)


async def test_agents_side_by_side_each_keep_their_node(tmp_path, toy, monkeypatch):
    monkeypatch.setattr("agonalpha.mcp.tasks._WAIT_BESIDE_OTHERS", PATIENCE)
    async with serving(tmp_path, workers=2) as call:
        first, second = await call("next_task"), await call("next_task")
        assert "node 0002" in await reply(call, second, {"candidates": ["a"]})
        monkeypatch.setattr("agonalpha.mcp.tasks._WAIT_BESIDE_OTHERS", 0.01)
        assert "taken (nodes 0001, 0002)" in await call("next_task")
        assert "node 0001" in await reply(call, first, {"candidates": ["b"]})


async def test_simulations_outside_the_search_are_capped_and_never_paid_twice(tmp_path, toy):
    async with serving(tmp_path, {"simulations": 2}) as call:
        lines = (await call("simulate", expressions=["a", "A", "rank(nothing)", "b", "c"])).splitlines()
        assert "Error: " in await call("simulate", expressions=["a"] * 17)
        assert "#1 and #2" in await call("correlate", expressions=["a", "b"])
    words = ["score 2.00", "score 2.00", "refused", "score 1.00", "2 simulations are spent"]
    assert all(word in line for word, line in zip(words, lines, strict=True))
    assert toy.started == ["a", "b"]


async def test_only_runs_that_saw_no_later_day_are_shown(tmp_path, toy):
    class Longer(ToySimulator):
        async def describe(self):
            return replace(await super().describe(), fingerprint="more days")

    for name, simulator in (("runs/same", None), ("runs/longer", Longer()), ("elsewhere", None)):
        (await toy_search(tmp_path / name, simulator, tournament={"candidates": 1})).close()
    async with serving(tmp_path / "runs" / "new") as call:
        assert re.fullmatch("same: finished.*", await call("runs"))
        assert "## The best nodes\n0001" in await call("results", run="same")
        assert "unseen here" in await call("show_node", run="longer", node="1")
        assert "There is no run" in await call("results", run="../elsewhere")


async def test_nothing_can_be_submitted_without_the_flag(tmp_path, toy):
    with pytest.raises(UsageError, match="--allow-submit"):
        build_server(Config(run=tmp_path, submit=True, simulator={"kind": "brain", "url": "http://127.0.0.1:9"}))
    async with serving(tmp_path, {"allow_submit": True}) as call:
        assert "Only an alpha on BRAIN" in await call("submit", node="1")
        skill = CliRunner().invoke(app, ["mcp", "--skill"]).stdout
        assert skill.startswith("---\nname: agonalpha\n")
        assert set(re.findall(r"`(\w+)`", skill)) - set(call.tools) == {"node", "holdout", "export"}


async def test_other_later_days_change_no_word_of_a_backtest_or_a_tear_sheet(tmp_path, monkeypatch):
    shown = []
    for seed in (0, 1):
        simulator = LocalSimulator(market_with_later_days(seed), threads=1)
        monkeypatch.setattr("agonalpha.config.simulator.SimulatorConfig.build", lambda self, made=simulator, **_: made)
        async with serving(tmp_path) as call:
            sheet = await call("analyze", expression="rank(returns)", decay=3)
            shown.append([sheet, await call("simulate", expressions=["rank(returns)"]), await call("market")])
    assert shown[0] == shown[1]
    assert "Rank IC" in sheet
    assert f"({simulator.periods.search.days} days, " in sheet


async def test_on_brain_the_ledger_shows_no_figure_that_the_test_period_enters(tmp_path, monkeypatch):
    use_dummy_login(monkeypatch, tmp_path)
    async with staged() as stage:
        section, shown = {"kind": "brain", "url": stage.url}, {}
        for period, expression in (("none", "rank(-ts_sum(returns, 5))"), ("P3M", "rank(returns)")):
            async with serving(tmp_path / period, simulator=section | {"test_period": period}) as call:
                assert "analyze" not in call.tools
                shown[period] = await call("simulate", expressions=[expression]), await call("brain_alphas")
    with closing(Config(simulator=section).simulator.ledger()) as ledger:
        tested, whole = ledger.entries(Filter(), "created")
    simulated, listed = shown["P3M"]
    assert tested.train_sharpe != tested.sharpe
    assert f"Sharpe {tested.train_sharpe:.2f}," in simulated
    assert listed.splitlines()[1].endswith(f"Sharpe {tested.train_sharpe}, fitness {tested.train_fitness}")
    assert listed.splitlines()[2].endswith("include unseen days")
    assert f"Sharpe {whole.sharpe}," in shown["none"][1]


async def test_the_workbench_has_the_limits_of_the_power_pool_if_the_search_does(tmp_path, monkeypatch):
    use_dummy_login(monkeypatch, tmp_path)
    async with staged(consultant=True) as stage:
        section, shown = {"kind": "brain", "url": stage.url}, {}
        for pool in (False, True):
            async with serving(tmp_path / str(pool), simulator=section, limits={"power_pool": pool}) as call:
                shown[pool] = await call("market")
    assert "1.58" in shown[False]
    assert "1.58" not in shown[True]


async def test_a_profile_without_dates_keeps_to_the_search_period():
    profiles = []
    for seed in (0, 1):
        async with aclosing(LocalSimulator(market_with_later_days(seed), threads=1)) as simulator:
            settings = (await simulator.describe()).settings.model_copy(update={"start_date": None, "end_date": None})
            profiles.append(await simulator.profile(Alpha(expression="returns", settings=settings)))
    assert profiles[0] == profiles[1]
