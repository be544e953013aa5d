"""The real commands, on the demo market."""

import re
import signal
import socket
import sqlite3
import sys
from contextlib import closing

import httpx
import psutil
import pytest

from agonalpha.store import schema
from agonalpha.store.checksums import with_checksum
from agonalpha.verify import verify
from tests.agonalpha.web.runs import Page
from tests.support.commands import command, events, finish, launch, wait_until


def address(process):
    said = next(line for line in process.stderr if line.startswith("Dashboard"))
    return re.search(r"http://127\.0\.0\.1:\d+/", said)[0], said


def text(url):
    return Page(httpx.get(url, timeout=100, trust_env=False).text).text


def problems(folder, **options):
    return [problem for outcome in verify(folder, **options) for problem in outcome.problems]


def test_a_search_shows_itself_beside_a_busy_port_and_verifies_live_and_after_a_kill(tmp_path):
    config, folder = tmp_path / "search.yaml", tmp_path / "run"
    config.write_text("{run: run, workers: 1, tournament: {candidates: 2}, simulator: {threads: 1}}", encoding="utf-8")
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        with launch("serve", config, "--port", port, "--nodes", 9999) as process:
            try:
                url, said = address(process)
                assert f"port {port} is not free" in said
                served = psutil.Process(process.pid)
                assert [each.laddr.ip for each in served.net_connections() if each.status == "LISTEN"] == ["127.0.0.1"]
                assert served.children() == []
                wait_until(lambda: any(event["type"] == "complete" for event in events(folder)), process)
                assert problems(folder) == []
                shown, helpers = text(url), served.children()
            finally:
                process.kill()
            process.communicate(timeout=100)  # the pipes close once the dashboard's process has gone too
    assert all(words in shown for words in ("running", "synthetic market", "Nothing has been tested yet"))
    assert helpers
    assert problems(folder) == []


def test_resimulating_finds_a_record_that_was_changed_and_sealed_again(tmp_path):
    config, folder = tmp_path / "search.yaml", tmp_path / "run"
    config.write_text("{run: run, tournament: {candidates: 2}}", encoding="utf-8")
    _, err = command("serve", config, "--nodes", 1, "--no-web")
    assert "http://" not in err
    assert problems(folder, resimulate=True) == []
    with closing(sqlite3.connect(folder / "run.db")) as db, db:
        db.row_factory = sqlite3.Row
        row = dict(db.execute("SELECT * FROM steps WHERE name = 'pass1/slot2/simulate'").fetchone())
        row = with_checksum(row | {"pnl": row["pnl"][4:] + row["pnl"][:4]})
        db.execute(f"REPLACE INTO steps VALUES ({', '.join(f':{name}' for name in schema.steps.c.keys())})", row)  # noqa: SIM118
    *_, last = verify(folder, resimulate=True)
    assert last.problems == ["The simulation 0001/pass1/slot2/simulate, run again, differs in its daily PnL."]


@pytest.mark.skipif(sys.platform == "win32", reason="it sends SIGTERM")
def test_view_serves_a_run_until_it_is_stopped(model_run):
    process = launch("view", "--run", model_run, "--port", 0)
    try:
        assert model_run.name in text(address(process)[0])
    finally:
        process.send_signal(signal.SIGTERM)
        finish(process)
