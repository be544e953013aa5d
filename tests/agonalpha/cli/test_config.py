import os
import re

import pytest

from agonalpha import UsageError
from agonalpha.config.loading import load_config
from agonalpha.config.model import Config
from tests.support.toy import toy_search


def loaded(folder, text, flags=None):
    (folder / "search.yaml").write_text(text, encoding="utf-8")
    return load_config(folder / "search.yaml", flags)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


def test_every_key_has_a_default(tmp_path):
    config = loaded(tmp_path, "budget:\n")
    assert (config.workers, config.caps.nodes, config.rules.rules, config.simulator.market) == (
        10,
        100,
        "backtrack",
        None,
    )


def test_paths_are_relative_to_the_file_and_flags_override_it(tmp_path):
    text = "\ufeffrun: out\r\nbudget: {nodes: 5, simulations: 99}\r\nsimulator: {market: data/us, universe: top500}\r\n"
    config = loaded(tmp_path, text, {"budget.nodes": 7, "workers": None, "preset": "paper"})
    assert (config.run, config.simulator.market) == (tmp_path / "out", tmp_path / "data/us")
    assert (config.caps.nodes, config.caps.simulations, config.simulator.universe) == (7, 99, "TOP500")
    assert config.rules.rules == "paper"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("worker: 3\nbudget: {nodes: 0}", ["Did you mean workers?", "budget.nodes: Input should be greater"]),
        ("nodes: 3", ["Did you mean budget.nodes?"]),
        ("simulator: {univers: ALL}", ["Did you mean simulator.universe?"]),
        ("workers: 2\nworkers: 3", ["line 2", "given twice"]),
        ("proposer: {api_key: hunter2}", ["proposer.api_key: a secret"]),
        ("password: 'hunter2", ["not valid YAML"]),
        ("budget: 100", ["budget: expected keys and values"]),
        ("- workers", ["keys and values"]),
        ("simulator: {holdout_start: 2023-13-01}", ["month"]),
        ("simulator: {holdout_start: 20230101}", ["holdout_start"]),
        ("preset: paper\nscheduler: {rules: release}", ["leave out scheduler.rules"]),
        ("worker: 3\nbudget: {usd: 5}\nproposer: {command: x}", ["Did you mean workers?", "price of command:x"]),
        ("simulator: {holdout_start: 01/02/2023}", ["holdout_start", "year first"]),
        ("budget: {hours: 1:30}", ["budget.hours"]),
        ('run: "C:\\new\\test"', ["line 1", "Windows path"]),
        ('run: "C:\\Users"', ["Windows path"]),
        ("budget:\n\tnodes: 3", ["line 2", "not tabs"]),
        ("proposer: {model: 'antropic:x'}", ["Did you mean anthropic:?"]),
        ("proposer: {kind: llm}", ["name a model"]),
        ("reviewer: {model: [{model: x, base_ur: y}]}", ["reviewer.model.1.base_ur", "reviewer.model.base_url?"]),
        ("reviewer: {model: 'openai:x', api_key_env: hunter2}", ["api_key_env", "not its value"]),
        ("reviewer: {model: x, base_url: 'http://me:hunter2@localhost'}", ["base_url: a secret"]),
        ("[" * 5000, ["cannot be read"]),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_mistake_is_named_and_no_secret_is_echoed(tmp_path, text, words):
    with pytest.raises(UsageError, match="(?s)" + "".join(f"(?=.*{re.escape(word)})" for word in words)) as refusal:
        loaded(tmp_path, text)
    assert "hunter2" not in str(refusal.value)


def test_the_env_file_beside_the_configuration_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    (tmp_path / ".env").write_text("SOME_KEY=dummy\n", encoding="utf-8")
    loaded(tmp_path, "")
    assert os.environ["SOME_KEY"] == "dummy"


async def test_without_a_file_a_run_goes_on_as_it_was_configured(tmp_path):
    await toy_search(tmp_path / "run", seed=5, tournament={"candidates": 2})
    config = load_config(None, {"run": tmp_path / "run", "budget.simulations": 9})
    assert (config.seed, config.tournament.candidates, config.caps.nodes, config.caps.simulations) == (5, 2, 1, 9)
    assert loaded(tmp_path, "run: run").caps.nodes == 1


def test_a_file_as_people_type_it_means_the_same(tmp_path):
    text = (
        "Seed: 010\nPreset: Paper\nBUDGET: {Tokens: 5e6}\nscheduler:\n  c:\n  policy: Tree\n"
        "score_by: Fitness\nportfolio: {combine: PnL}\ndirections: cash flow\n"
        "simulator: {kind: Local, market: 'data/新 us', holdout_start: 2023/1/31}\nproposer: Ollama:qwen3:8b\n"
    )
    config = loaded(tmp_path, text)
    assert (config.seed, config.preset, config.budget.tokens, config.scheduler.c) == (10, "paper", 5_000_000, 10)
    assert (config.directions, config.simulator.market) == (("cash flow",), tmp_path / "data/新 us")
    assert [(route.provider, route.model_id) for route in config.proposer.routes] == [("ollama", "qwen3:8b")]
    assert str(config.simulator.holdout_start) == "2023-01-31"
    (tmp_path / "wide.yaml").write_text(text, encoding="utf-16", newline="\r\n")
    assert load_config(tmp_path / "wide.yaml") == config


def test_an_env_file_that_is_not_utf8_is_named(tmp_path):
    (tmp_path / ".env").write_text("SOME_KEY=dummy\n", encoding="utf-16")
    with pytest.raises(UsageError, match=r"\.env is not UTF-8"):
        loaded(tmp_path, "")


@pytest.mark.parametrize(
    ("role", "paid", "unpriced"),
    [
        ("anthropic:claude-sonnet-5-5", True, []),
        ("openai:a-model-of-next-year", True, ["openai:a-model-of-next-year"]),
        ("{model: 'openai:a-model-of-next-year', price: {input: 1, output: 2}}", True, []),
        ("{model: qwen, base_url: 'http://localhost:8080/v1'}", False, []),
        ("{command: some-tool --quiet}", True, ["command:some-tool"]),
        ("{kind: builtin, model: 'openai:gpt-5'}", False, []),
    ],
)
def test_a_model_that_may_cost_money_gets_a_cap(tmp_path, role, paid, unpriced):
    config = loaded(tmp_path, f"proposer: {role}")
    assert (config.proposer.paid, config.proposer.unpriced) == (paid, unpriced)
    assert (bool(config.caps.tokens), bool(config.caps.usd)) == (bool(unpriced), paid and not unpriced)
    assert load_config(config.model_dump(mode="json")).proposer.routes == config.proposer.routes


def test_a_seed_or_known_alpha_may_be_in_a_dialect():
    own = {"expression": "Ref($close, 5) / $close", "dialect": "qlib", "decay": 3}
    config = Config.model_validate({"seeds": [own], "known": [own]})
    for alpha in (*config.seeds, *config.known):
        assert (alpha.candidate().expression, alpha.candidate().decay) == ("ts_delay(close, 5) / close", 3)
    with pytest.raises(ValueError, match="reads later days"):
        Config.model_validate({"known": [own | {"expression": "Ref($close, -1)"}]})
