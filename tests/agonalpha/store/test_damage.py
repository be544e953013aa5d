"""A run.db that is empty, cut short, garbled or stale is named as such, and nothing is written beside it."""

import asyncio
import shutil
import sqlite3
from contextlib import closing

import pytest

from agonalpha import StopError, open_run
from agonalpha.store.writer import writing
from agonalpha.verify import verify
from tests.support.runs import sql
from tests.support.toy import toy_search

SMALL = {"tournament": {"candidates": 4}}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damage") / "run"
    asyncio.run(toy_search(folder, nodes=2, **SMALL)).close()
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run", ignore=shutil.ignore_patterns("run.db-*"))


def contents(folder):
    return {file: file.read_bytes() for file in (folder / "run.db", folder / "events.jsonl", *folder.glob("nodes/*/*"))}


@pytest.mark.parametrize(
    "spoil",
    [
        lambda whole: b"",
        lambda whole: whole[: len(whole) // 2],
        lambda whole: b"date,close\n" * 999,
        lambda whole: whole[:12288] + b"\xff" * (len(whole) - 12288),
    ],
    ids=["empty", "half", "no database", "garbled"],
)
async def test_a_damaged_database_is_named_and_left_untouched(folder, spoil):
    (folder / "run.db").write_bytes(spoil((folder / "run.db").read_bytes()))
    before = contents(folder)
    with pytest.raises(StopError, match="cannot be read as a run"), open_run(folder) as run:
        run.findings()
    with pytest.raises(StopError, match="cannot be read as a run"):
        await toy_search(folder, nodes=3, **SMALL)
    assert contents(folder) == before


async def test_damage_that_no_query_meets_still_stops_a_resume(folder):
    with closing(sqlite3.connect(folder / "run.db")) as db:
        (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'ix_calls_node'").fetchone()
    with (folder / "run.db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    before = contents(folder)
    with pytest.raises(StopError, match="cannot be read as a run"):
        await toy_search(folder, nodes=3, **SMALL)
    assert contents(folder) == before


@pytest.mark.parametrize("statement", ["UPDATE meta SET value = '{oops'", "UPDATE artifacts SET report = '{oops'"])
def test_text_that_no_longer_parses_is_named(folder, statement):
    sql(folder, statement)
    with pytest.raises(StopError, match="is damaged"), open_run(folder) as run:
        assert run.status() and run.artifact(1)


async def test_a_database_that_is_older_than_its_files_is_not_served(folder):
    stale = (folder / "run.db").read_bytes()
    (await toy_search(folder, nodes=3, **SMALL)).close()
    (folder / "run.db").write_bytes(stale)
    with pytest.raises(StopError, match=r"older than events\.jsonl"):
        await toy_search(folder, nodes=4, **SMALL)


async def test_a_finished_command_leaves_nothing_only_in_the_log_though_a_reader_is_open(folder):
    with open_run(folder) as run:
        run.status()
        async with writing(folder) as writer:
            writer.set_meta(reason="Written last.")
        shutil.copy(folder / "run.db", folder.parent)
    with open_run(folder.parent) as copy:
        assert copy.status()["reason"] == "Written last."


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("UPDATE meta SET value = replace(value, '\"seed\": 0', '\"seed\": 1')", "The run's config"),
        ("UPDATE setups SET config = replace(config, '\"seed\": 0', '\"seed\": 1')", "The setup that came into force"),
        ("UPDATE meta SET value = value + 0.001 WHERE key = 'seconds'", "The run's seconds"),
    ],
)
def test_verify_names_a_changed_setting(folder, statement, named):
    sql(folder, statement)
    [problem] = next(verify(folder)).problems
    assert problem.startswith(named)
