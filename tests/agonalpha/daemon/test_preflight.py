import re

import pytest

from agonalpha.config.loading import load_config
from agonalpha.daemon.preflight import check_config
from tests.roles.llm.conftest import provider  # noqa: F401
from tests.roles.llm.provider import KEY, refusal
from tests.support.commands import command, command_json
from tests.support.toy import ToySimulator, toy_search


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def checked(folder, text, ping=False):
    """The messages, by check and status."""
    (folder / "search.yaml").write_text(text, encoding="utf-8")
    before, found = sorted(folder.rglob("*")), {}
    for outcome in await check_config(folder / "search.yaml", ping=ping):
        key = outcome.check, outcome.status
        found[key] = found.get(key, "") + outcome.message
    assert sorted(folder.rglob("*")) == before
    return found


def test_init_writes_a_file_that_passes_check_and_never_overwrites(tmp_path):
    command("init", "--model", "ollama:qwen3:8b")
    assert "exists already" in command("init", status=1)[1]
    report = command_json("check", "agonalpha.yaml")
    assert report["ok"]
    assert {each["check"] for each in report["checks"] if each["status"] != "ok"} == {"ping ollama:qwen3:8b"}
    assert [file.name for file in tmp_path.iterdir()] == ["agonalpha.yaml"]


@pytest.mark.parametrize("without", ["kind|url|region|slots", "market|holdout_start|cost_bps"])
def test_every_line_that_init_offers_is_valid(tmp_path, without):
    from agonalpha.cli.init import TEMPLATE

    text = re.sub(rf"^( *)# (?!{without})(?=[a-z_]+: |- )", r"\1", TEMPLATE, flags=re.MULTILINE)
    (tmp_path / "all.yaml").write_text(text, encoding="utf-8")
    config = load_config(tmp_path / "all.yaml")
    assert (config.budget.usd, config.known[0].decay, config.reviewer.models) == (20, 4, ["openai:gpt-6.1-sol"])


async def test_every_problem_is_reported_at_once(tmp_path):
    found = await checked(
        tmp_path,
        "worker: 3\nscheduler: {c: -1}\nrun: search.yaml/run\nbudget: {simulations: 5, tokens: 1000}\n"
        "seeds: ['rank(clsoe)']\nknown: ['ts_mean(close)']\nreviewer: {command: no-such-tool}\n"
        "proposer: {model: x, base_url: 'http://127.0.0.1:9/v1', api_key_env: UNSET_KEY, readings: nowhere}\n",
    )
    problems = " ".join(message for (_, status), message in found.items() if status == "problem")
    for words in (
        *("Did you mean workers?", "scheduler.c", "not a folder", "34 simulations", "reserves about", '"close"'),
        *("known, number 1", "no-such-tool", "UNSET_KEY", "found no text"),
    ):
        assert words in problems
    assert "--ping" in found["ping x", "skipped"]


async def test_a_check_that_cannot_be_made_says_why(tmp_path):
    found = await checked(tmp_path, "simulator: {market: nowhere}\nproposer: {model: x}\nseeds: rank(close)")
    assert "nowhere" in found["simulator", "problem"]
    assert found["proposer", "skipped"] == "Mend proposer first."
    assert "catalogue" in found["steering", "skipped"]
    assert ("the rest", "skipped") in await checked(tmp_path, "a: [")


async def test_brain_needs_its_credentials_and_is_not_reached_without_ping(tmp_path, monkeypatch):
    text = "simulator: {kind: brain, url: 'http://127.0.0.1:9', email_env: AN_EMAIL, password_env: A_PASSWORD}"
    assert "A_PASSWORD" in (await checked(tmp_path, text))["simulator", "problem"]
    for name in ("AN_EMAIL", "A_PASSWORD"):
        monkeypatch.setenv(name, "dummy")
    found = await checked(tmp_path, text + "\nportfolio: {long_only: true}")
    assert "--ping" in found["simulator", "skipped"]
    assert "needs the local simulator" in found["run", "problem"]


async def test_a_run_that_could_not_be_resumed_is_a_problem(tmp_path, monkeypatch):
    monkeypatch.setattr("agonalpha.config.simulator.SimulatorConfig.build", lambda _: ToySimulator())
    with await toy_search(tmp_path / "run", tournament={"candidates": 1}):
        text = "run: run\nproposer: builtin\n"
        assert ("run", "ok") in await checked(tmp_path, text)
        assert "scheduler.rules" in (await checked(tmp_path, text + "preset: paper"))["run", "problem"]


async def test_ping_calls_each_model_once(tmp_path, provider):  # noqa: F811
    provider.model = lambda heard: {"ready": True} if heard.body["model"] == "one" else refusal(401, f"Bad {KEY}")
    text = f"proposer: {provider.role(model=['one', 'two'])}"
    await checked(tmp_path, text)
    assert not provider.heard
    found = await checked(tmp_path, text, ping=True)
    assert "one answered" in found["ping one", "ok"]
    assert "Check TEST_MODEL_KEY" in found["ping two", "problem"]
    assert (len(provider.heard), KEY in str(found)) == (2, False)
