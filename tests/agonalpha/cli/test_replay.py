import json
import shutil

import pytest

from agonalpha import StopError
from agonalpha.verify.replay import read_log
from tests.support.commands import command, command_json

LOGS = {
    "paper-serial-40": 40,
    "paper-three-workers-100": 100,
    "paper-ten-workers-300": 300,
    "backtrack-ten-workers-200": 200,
}
RELEASES = {"release-serial-24": 24, "release-ten-workers-120": 120}


@pytest.mark.parametrize(
    ("name", "decisions"),
    [
        *((f"{name}.jsonl", count) for name, count in LOGS.items()),
        *((name + file, count) for name, count in RELEASES.items() for file in ("", "/stdout.log")),
        ("release-serial-24/state.json", 24),
        ("release-ten-workers-120/state.json", 0),
    ],
)
def test_every_reference_log_replays(shared, name, decisions):
    outcome = read_log(shared / "scheduler" / name).replay()
    assert (outcome.ok, outcome.decisions, bool(outcome.note)) == (True, decisions, not decisions)


def altered(shared, folder, name, kind, key, value):
    """The log with one late event changed, and that event's line."""
    entries = [
        json.loads(line) for line in (shared / f"scheduler/{name}.jsonl").read_text(encoding="utf-8").splitlines()
    ]
    place = [i for i, entry in enumerate(entries) if entry["type"] == kind and entry[key] != value][-9]
    entries[place][key] = value
    (folder / "events.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in entries), encoding="utf-8")
    return place + 1


@pytest.mark.parametrize("name", LOGS)
@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("dispatch", "parent", "0002"),
        ("dispatch", "parent", "nobody"),
        ("dispatch", "node", "0001"),
        ("complete", "reward", 1.2345),
        ("complete", "node", "0001"),
    ],
)
def test_one_altered_event_is_reported_at_its_line(shared, tmp_path, name, kind, key, value):
    line = altered(shared, tmp_path, name, kind, key, value)
    difference = read_log(tmp_path).replay().difference
    assert (difference.line, difference.type, difference.logged) == (line, kind, value)


def test_a_difference_exits_with_one_names_the_bounds_and_makes_no_run(shared, tmp_path):
    altered(shared, tmp_path, "paper-serial-40", "dispatch", "parent", "0002")
    outcome = command_json("replay", tmp_path, "--into", tmp_path / "run", status=1)
    assert (outcome["ok"], "0002" in outcome["difference"]["bounds"], (tmp_path / "run").exists()) == (
        False,
        True,
        False,
    )


@pytest.mark.parametrize(("key", "value"), [("visits", 99), ("score", 0.001), ("children", [])])
def test_a_state_that_does_not_add_up_is_reported(shared, tmp_path, key, value):
    source = shared / "scheduler/release-ten-workers-120"
    state = json.loads((source / "state.json").read_text(encoding="utf-8"))
    state["nodes"]["0003"][key] = value
    (tmp_path / "state.json").write_text(json.dumps(state), encoding="utf-8")
    shutil.copyfile(source / "stdout.log", tmp_path / "stdout.log")
    assert key in read_log(tmp_path).replay().difference.message


def test_a_release_folder_becomes_a_run_that_can_be_read_but_not_served(shared, tmp_path):
    for name in ("stdout.log", "state.json"):
        shutil.copyfile(shared / "scheduler/release-ten-workers-120" / name, tmp_path / name)
    (tmp_path / "0001").mkdir()
    report = '# Idea\n\n## Final expression\n\n```\nrank(-returns)\n```\n\n<review fitness="1.0">fine</review>\n'
    (tmp_path / "0001/alpha.md").write_text(report, encoding="utf-8")
    run = tmp_path / "run"
    assert command_json("replay", tmp_path, "--into", run)["decisions"] == 120
    nodes = command_json("tree", "show", "--run", run)["nodes"]
    state = json.loads((tmp_path / "state.json").read_text(encoding="utf-8"))["nodes"]
    assert {node["id"]: node["visits"] for node in nodes} == {name: node["visits"] for name, node in state.items()}
    assert "rank(-returns)" in command("show", 1, "--run", run)[0]
    assert read_log(run).replay().decisions == 120
    assert "not served" in command("serve", "--run", run, status=1)[1]
    assert "empty folder" in command("replay", tmp_path, "--into", run, status=2)[1]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "start event"),
        ("date,close\n", "line 1 is not JSON"),
        ('{"type": "start"}\n', "lacks the key 'scheduler'"),
        ('{"type": "start", "scheduler": {"rules": "greedy"}}\n', "rules must be one of"),
        ('{"schema": 2, "type": "start"}\n', "newer"),
        ("[1]\n", "not an event"),
    ],
)
def test_what_is_not_a_log_is_refused_with_the_cause(tmp_path, text, words):
    (tmp_path / "log").write_text(text, encoding="utf-8")
    with pytest.raises(StopError, match=words):
        read_log(tmp_path / "log").replay()
