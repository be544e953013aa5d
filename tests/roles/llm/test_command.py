import json
import sys
from contextlib import suppress

import psutil
import pytest

from agonalpha import AgonAlphaError, PauseError, StopError, search
from tests.roles.llm.provider import KEY, calls, model_search
from tests.support.toy import ToySimulator

ANSWERING = """
import json, os, sys
prompt = sys.stdin.read()
seen = {"files": os.listdir(), "env": dict(os.environ), "argv": sys.argv[1:], "echo": "库存" in prompt}
print("Here it is:", json.dumps({"hypothesis": "库存", "candidates": ["a"], "rationale": "r", "seen": seen}))
"""


def script(folder, text, *arguments):
    (folder / "model.py").write_text(text, encoding="utf-8")
    return [sys.executable, "-S", str(folder / "model.py"), *arguments]


async def test_a_command_runs_without_a_shell_in_an_empty_folder_with_only_the_secrets_named(tmp_path, monkeypatch):
    for name in ("BRAIN_PASSWORD", "ANY_OTHER_NAME", "TOOL_KEY"):
        monkeypatch.setenv(name, f"{KEY}-{name}")
    script(tmp_path, ANSWERING)
    role = {"command": f'"{sys.executable}" -S model.py $HOME "a; b"', "env": "TOOL_KEY"}
    config = {"run": "run", "budget": {"nodes": 1}, "tournament": {"candidates": 1}, "proposer": role}
    (tmp_path / "search.yaml").write_text(json.dumps(config), encoding="utf-8")
    run = await search(tmp_path / "search.yaml", simulator=ToySimulator({"a": 1}))
    assert (run.artifact(1).report.prose.hypothesis, run.node(1)["score"]) == ("库存", 1)
    last = calls(run.path)[-1]
    seen = json.loads(last.reply.text.removeprefix("Here it is:"))["seen"]
    assert (seen["files"], seen["argv"], seen["echo"]) == ([], ["$HOME", "a; b"], True)
    assert seen["env"]["TOOL_KEY"] == "[TOOL_KEY]"
    assert KEY not in last.reply.text
    assert 0 < last.reply.usage.input_tokens <= last.request.bound.input_tokens


@pytest.mark.parametrize(
    ("text", "kind", "words"),
    [
        ("import sys; sys.exit('Please log in')", StopError, "status 1: Please log in"),
        ("while True: print('y' * 999)", PauseError, "cut off at 100 tokens"),
    ],
)
async def test_a_command_that_fails_or_never_stops_talking_ends_the_run(tmp_path, monkeypatch, text, kind, words):
    monkeypatch.setattr("agonalpha.daemon.daemon.RETRY_WAITS", ())
    with pytest.raises(kind, match=words):
        await model_search(tmp_path / "run", {"command": script(tmp_path, text), "max_tokens": 100})


async def test_a_command_past_its_time_limit_is_ended(tmp_path, monkeypatch):
    monkeypatch.setattr("agonalpha.daemon.daemon.RETRY_WAITS", ())
    monkeypatch.setattr("agonalpha.daemon.daemon.DISCARDS_IN_A_ROW", 0)
    before = set(psutil.Process().children())
    with pytest.raises(AgonAlphaError, match=r"no answer in 0\.2 s"):
        await model_search(
            tmp_path / "run", {"command": script(tmp_path, "import time; time.sleep(999)"), "timeout": 0.2}
        )
    assert set(psutil.Process().children()) <= before


async def test_a_missing_command_is_named_at_the_start(tmp_path):
    with pytest.raises(StopError, match="proposer: The command no-such-tool is not found"):
        await model_search(tmp_path, {"command": "no-such-tool"})


LEAVING = """
import os, subprocess, sys
child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(999)"])
for _ in range(20):
    os.write(2, b"x" * 2**20)
print('{"candidates": ["a"], "rationale": "r", "child": %d, "log": %d}' % (child.pid, os.fstat(2).st_size))
"""


async def test_an_answer_is_taken_though_a_child_holds_the_output_open_and_no_log_piles_up(tmp_path, monkeypatch):
    monkeypatch.setattr("roles.llm.backends.command._LAST_WORDS", 0.05)
    run = await model_search(tmp_path / "run", {"command": script(tmp_path, LEAVING)}, candidates=1)
    answers = [json.loads(call.reply.text) for call in calls(run.path)]
    assert len(answers) == 2
    assert answers[0]["log"] < 2**20
    with suppress(psutil.NoSuchProcess):
        assert psutil.Process(answers[0]["child"]).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    "arguments",
    [
        ["--api-key", "dummyMARKER"],
        ["--token=dummyMARKER"],
        ["MY_API_KEY=dummyMARKER"],
        ["-H", "Authorization: Bearer dummyMARKER"],
        ["http://127.0.0.1/ask?key=dummyMARKER"],
        ["http://me:dummyMARKER@127.0.0.1"],
        ["sk-dummyMARKER0123456789"],
        ["-x", "is-dummyMARKER-too"],
    ],
)
async def test_a_secret_among_the_arguments_is_refused_before_anything_is_stored(tmp_path, monkeypatch, arguments):
    monkeypatch.setenv("SOME_TOKEN", "dummyMARKER-too")
    with pytest.raises(StopError, match=r"looks like a secret.*\$\{NAME\}") as raised:
        await model_search(tmp_path, {"command": [sys.executable, *arguments]})
    assert "MARKER" not in str(raised.value)
    assert not (tmp_path / "run.db").exists()


async def test_a_listed_variable_takes_its_place_among_the_arguments_and_is_not_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOL_KEY", KEY)
    plain = ["--max-tokens", "160000", "--no-auth", "--verbose", "${HOME}"]
    arguments = [*plain, "--api-key", "${TOOL_KEY}", "Authorization: Bearer ${TOOL_KEY}"]
    role = {"command": script(tmp_path, ANSWERING, *arguments), "env": "TOOL_KEY"}
    run = await model_search(tmp_path / "run", role, candidates=1)
    seen = json.loads(calls(run.path)[0].reply.text.removeprefix("Here it is:"))["seen"]
    assert seen["argv"] == [*plain, "--api-key", "[TOOL_KEY]", "Authorization: Bearer [TOOL_KEY]"]
    assert not any(KEY.encode() in file.read_bytes() for file in run.path.rglob("*") if file.is_file())
