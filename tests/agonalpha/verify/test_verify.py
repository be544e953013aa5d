import asyncio
import json
import random
import shutil

import pytest

from agonalpha import UsageError
from agonalpha.store.writer import writing
from agonalpha.verify import verify
from sim_adapters.base_model import digest
from tests.agonalpha.web.runs import run_from_log
from tests.support.commands import command, frozen_files
from tests.support.runs import forge, sql
from tests.support.toy import ToyProposer, toy_search


@pytest.fixture
def folder(model_run, tmp_path):
    return shutil.copytree(model_run, tmp_path / "run")


def problems(folder, *names):
    """Of the checks named, or of all. Those that come after the last are not run."""
    found, left = [], set(names)
    for outcome in verify(folder):
        found += outcome.problems if outcome.name in names or not names else []
        if left == {outcome.name}:
            break
        left -= {outcome.name}
    return found


def flipped(content, place, bit=1):
    return content[:place] + bytes([content[place] ^ bit]) + content[place + 1 :]


def test_a_sound_run_passes_every_check_and_is_left_as_it_was(folder):
    before = (folder / "run.db").read_bytes(), frozen_files(folder)
    outcomes = list(verify(folder))
    assert [outcome.name for outcome in outcomes if outcome.problems or outcome.notes] == []
    assert len(outcomes) == 9
    assert [outcome.name for outcome in outcomes if outcome.checked.startswith("0 ")] == ["holdout"]
    assert before == ((folder / "run.db").read_bytes(), frozen_files(folder))


def test_the_command_names_a_changed_report_and_exits_with_1(folder):
    file = folder / "nodes" / "0002" / "report.json"
    file.write_bytes(file.read_bytes().replace(b'"node": "0002"', b'"node": "0003"'))
    found = json.loads(command("verify", "--run", folder, "--json", status=1)[0])
    assert (found["ok"], found["problems"]) == (
        False,
        ["nodes/0002/report.json differs from run.db on line 2, at byte 14."],
    )


@pytest.mark.parametrize("name", ["nodes/0001/report.json", "nodes/0004/review.json", "events.jsonl"])
def test_any_changed_byte_of_a_file_is_named(folder, name):
    content, luck = (folder / name).read_bytes(), random.Random(name)
    for place in (0, len(content) - 1, *luck.sample(range(len(content)), 4)):
        (folder / name).write_bytes(flipped(content, place, luck.choice([1, 32, 128])))
        [problem] = problems(folder, "files")
        assert problem.startswith(f"{name} differs from run.db on line {content[:place].count(10) + 1:,},")


@pytest.mark.parametrize(
    ("table", "column", "where", "named"),
    [
        ("artifacts", "report", "node = '0002'", "The report of node 0002"),
        ("artifacts", "review", "node = '0002'", "The review of node 0002"),
        ("events", "line", "number = 5", "Event 5"),
        ("steps", "result", "node = '0002' AND name = 'pass1/slot2/simulate'", "0002/pass1/slot2/simulate"),
        ("steps", "pnl", "node = '0002' AND name = 'pass1/slot2/simulate'", "0002/pass1/slot2/simulate"),
        ("calls", "reply", "number = 1", "The model call 0001/propose"),
        ("library", "pnl", "number = 1", "The library's entry 0001"),
        ("calendars", "days", "1", "The calendar"),
    ],
)
def test_a_changed_byte_in_the_database_is_named(folder, table, column, where, named):
    [(content, kind)] = sql(folder, f"SELECT CAST({column} AS BLOB), typeof({column}) FROM {table} WHERE {where}")
    for bit in (1, 128):
        changed = flipped(content, len(content) // 2, bit)
        sql(folder, f"UPDATE {table} SET {column} = CAST(? AS {kind}) WHERE {where}", changed)
        [problem] = problems(folder, "hashes")
        assert named in problem
    assert problems(folder)[0] == problem  # text that no longer decodes stops no other check


def test_a_report_that_is_rewritten_with_all_its_hashes_breaks_the_chain_and_the_audits(folder):
    def boast(row):
        report = json.loads(row["report"])
        report["winner"]["evidence"]["record"]["metrics"]["sharpe"] = 9.5
        text = json.dumps(report)
        return {
            "report": text,
            "report_hash": digest(text),
            "review": row["review"].replace(row["report_hash"], digest(text)),
        }

    forge(folder, "artifacts", "node = '0001'", boast)
    found = " ".join(problems(folder, "scheduler", "audits"))
    assert "The report of node 0001 is not the one that was frozen" in found
    assert (
        "the audits give fabricated with a new finding: The winner differs from the journal's record in sharpe" in found
    )
    assert "does not name the hash of its parent 0001's report" in found


def meta(key, path, value):
    return f"UPDATE meta SET value = json_set(value, '{path}', {value}) WHERE key = '{key}'"


@pytest.mark.parametrize(
    ("statement", "check", "words"),
    [
        ("UPDATE nodes SET score = 7 WHERE number = 2", "scheduler", "Node 0002 differs from its events in score"),
        ("DELETE FROM nodes WHERE number = 4", "scheduler", "Node 0004 is in the events but not in the tree"),
        ("DELETE FROM events WHERE number = 3", "scheduler", "Events are missing"),
        ("UPDATE events SET line = replace(line, '\"reward\": 5', '\"reward\": 6')", "scheduler", "given the reward 6"),
        ("UPDATE nodes SET winner = json_set(winner, '$.metrics.sharpe', 9)", "audits", "the tree lists other results"),
        ("UPDATE nodes SET accepted = 1", "audits", "it was accepted, but does not beat"),
        ("UPDATE nodes SET accepted = 0", "audits", "nothing speaks against it"),
        ("DELETE FROM steps WHERE name = 'pass1/slot2/simulate'", "audits", "which did not simulate it"),
        ("DELETE FROM artifacts WHERE node = '0004'", "audits", "node 0004 has no report"),
        ("DELETE FROM library WHERE number = 1", "library", "0001 was admitted to the library, but is not in it"),
        ("UPDATE library SET pnl = zeroblob(length(pnl))", "library", "PnL for 0001 is not that of its winner"),
        (meta("portfolio", "$[0].member", "'0009/x'"), "portfolio", "0009/x is in the portfolio without an admission"),
        (meta("portfolio", "$[0].expression", "'h'"), "portfolio", "differs from its evidence"),
        (meta("portfolio", "$[0].weight", 3), "portfolio", "weights add up to"),
        (meta("caps", "$.nodes", 3), "budget", "spent 4 nodes, over its cap of 3"),
        (meta("caps", "$.nodes", 50), "budget", "The budget that the run shows"),
        (meta("platform", "$.synthetic", "json('false')"), "budget", "The market that the run shows"),
        ("UPDATE steps SET simulations = 2 WHERE simulations", "budget", "but the journal has"),
        ("UPDATE events SET line = replace(line, '\"end\"', '\"holdout\"')", "holdout", "openings of the hold-out"),
        ("UPDATE calls SET usd = 0 WHERE number = 1", "budget", "is not charged as its event says"),
        ("UPDATE calls SET request = json_set(request, '$.model', 'other')", "models", "was never configured"),
        ("UPDATE calls SET reply = json_set(reply, '$.answered_by', 'local-model-mini')", "models", "mini answered"),
        ("DELETE FROM calls WHERE node = '0003' AND role = 'reviewer'", "models", "0003: the reviewer is configured"),
    ],
)
def test_what_a_run_declares_must_be_what_it_did(folder, statement, check, words):
    sql(folder, statement)
    assert words in " ".join(problems(folder, check))


@pytest.mark.parametrize("name", ["local-model-2025-04-14", "vendor/Local_Model:latest", "weights-q4.gguf"])
def test_a_provider_may_add_a_date_or_a_publisher_to_a_models_name(folder, name):
    sql(folder, "UPDATE calls SET reply = json_set(reply, '$.answered_by', ?)", name)
    assert problems(folder, "models") == []


def test_what_is_missing_is_a_problem_only_where_no_crash_explains_it(folder):
    events = (folder / "events.jsonl").read_bytes()

    def lose():
        (folder / "nodes" / "0004" / "review.json").unlink()
        (folder / "events.jsonl").write_bytes(events[:-30])

    async def crash():
        async with writing(folder) as writer:
            writer.set_meta(serving=True)

    lose()
    assert [problem.split()[0] for problem in problems(folder)] == ["events.jsonl", "nodes/0004/review.json"]
    asyncio.run(crash())
    lose()
    assert problems(folder) == []
    shutil.copytree(folder / "nodes" / "0001", folder / "nodes" / "0009")
    assert problems(folder, "files")[0] == "nodes/0009/report.json is not in run.db."


def test_an_honestly_fabricated_node_a_lowered_cap_and_many_processes_are_sound(tmp_path, monkeypatch):
    options = {"tournament": {"candidates": 2}, "workers": 3, "known": ["rank(h)"]}
    asyncio.run(toy_search(tmp_path, proposer=ToyProposer(rationale="Its Sharpe is 9.87."), **options)).close()
    for nodes in (8, 2):
        asyncio.run(toy_search(tmp_path, nodes=nodes, **options)).close()
    assert problems(tmp_path) == []
    monkeypatch.setattr("agonalpha.verify.audits.NODES_A_PROCESS", 4)
    monkeypatch.setattr("agonalpha.verify.audits.cores", lambda: 2)
    sql(tmp_path, "UPDATE nodes SET score = 7")
    assert len(problems(tmp_path, "audits")) == 8


def test_a_run_from_a_log_is_checked_as_far_as_it_can_be(tmp_path):
    folder = asyncio.run(run_from_log(tmp_path / "run", 30))
    assert [(each.name, each.problems) for each in verify(folder)] == [("hashes", []), ("files", []), ("scheduler", [])]
    with pytest.raises(UsageError, match="nothing to simulate"):
        next(verify(folder, resimulate=True))
