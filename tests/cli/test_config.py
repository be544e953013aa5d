import os
import re

import pytest

from agonalpha import UsageError
from agonalpha.config.loading import load_config
from tests.toy import toy_search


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
