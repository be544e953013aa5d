"""`serve` and the commands that read a run, as real processes on a small stored market."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from agonalpha import open_run
from agonalpha.daemon import start
from sim_adapters.local.simulator import LocalSimulator
from tests.support.commands import (
    COMMAND,
    command,
    command_json,
    events,
    finish,
    fork,
    frozen_files,
    run_main,
    wait_until,
)
from tests.support.markets import write_market
from tests.support.processes import Forked

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, limits or terminals")


@pytest.fixture(scope="module")
def market(tmp_path_factory):
    folder = tmp_path_factory.mktemp("market")
    write_market(folder, stocks=40, days=400)
    return folder


def serving(run, market, *more, nodes=6):
    return "serve", "--run", run, "--market", market, "--workers", 1, "--nodes", nodes, "--no-web", *more


@pytest.fixture(scope="module")
def whole(tmp_path_factory, market):
    """An uninterrupted run, made in a folder whose own modules have the names of ours."""
    home = tmp_path_factory.mktemp("home")
    (home / "prompts").mkdir()
    for name in ("scheduler.py", "roles.py", "prompts/__init__.py"):
        (home / name).write_text("raise SystemExit('the wrong module')", encoding="utf-8")
    summary = command_json(*serving("run", market), cwd=home, env={"PYTHONHASHSEED": "1", "PYTHONPATH": ""})
    assert (summary["state"], summary["nodes"]["done"]) == ("finished", 6)
    return home / "run"


def completed(run):
    return sum(event["type"] == "complete" for event in events(run))


def same(run, whole):
    with open_run(run) as ours, open_run(whole) as theirs:
        assert ours.nodes() == theirs.nodes()
        assert ours.members() == theirs.members()
        assert ours.status()["simulations"] == theirs.status()["simulations"]
    assert frozen_files(run) == frozen_files(whole)


def serve_until_a_report(stop, *arguments):
    """Get the signal at the first report or admission. No later simulation starts, so the search cannot end first."""
    search, stops = start.search, [stop]

    def watched(config, watch):
        def signal_once(event):
            watch(event)
            if stops and event["type"] in ("admit", "report"):
                LocalSimulator.start = lambda *_, **__: asyncio.Event().wait()
                os.kill(os.getpid(), stops.pop())

        return search(config, watch=signal_once)

    start.search = watched
    run_main(*arguments)


def serve_on_a_small_disk(*arguments):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (900_000,) * 2)
    run_main(*arguments)


@posix
def test_killed_interrupted_and_served_with_other_threads_a_run_ends_the_same(tmp_path, market, whole):
    run, config = tmp_path / "run", tmp_path / "search.yaml"
    config.write_text("simulator: {threads: 3, memory_mb: 64}", encoding="utf-8")
    for stop in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM):
        process = Forked(serve_until_a_report, stop, *serving(run, market, config))
        out, _ = finish(process, -stop if stop == signal.SIGKILL else 0)
        with open_run(run) as opened:
            assert opened.status()["state"] == ("crashed" if stop == signal.SIGKILL else "stopped")
        assert (f"agonalpha serve --run {run}\n" in out) == (stop != signal.SIGKILL)
    assert "http://" not in command("serve", "--run", run, "--no-web", env={"PYTHONHASHSEED": "2"})[1]
    same(run, whole)


SLOW_MODEL = """
import json, pathlib, sys, time
folder = pathlib.Path(sys.argv[1])
(folder / "asked").touch()
while not (folder / "go").exists():
    time.sleep(0.01)
print(json.dumps({"hypothesis": "h", "candidates": ["rank(close)"], "rationale": "r"}))
"""


@posix
@pytest.mark.parametrize("patient", [True, False])
def test_ctrl_c_waits_for_a_reply_that_is_paid_for_unless_it_is_pressed_again(tmp_path, market, patient):
    run, config = tmp_path / "run", tmp_path / "search.yaml"
    model = [sys.executable, "-S", "-c", SLOW_MODEL, str(tmp_path)]
    config.write_text(json.dumps({"proposer": {"command": model}}), encoding="utf-8")
    process = fork(*serving(run, market, config))
    try:
        wait_until((tmp_path / "asked").exists, process)
        os.kill(process.pid, signal.SIGINT)
        wait_until(lambda: "awaiting replies" in (run / "run.log").read_text(encoding="utf-8"), process)
        (tmp_path / "go").touch() if patient else os.kill(process.pid, signal.SIGINT)
        assert "Waiting for 1 paid call" in finish(process)[1]
    finally:
        process.kill()
        (tmp_path / "go").touch()
    with open_run(run) as opened:
        assert opened.status()["state"] == "stopped"
        assert [bool(call.reply) for call in opened.calls(1)] == [patient]


@posix
def test_a_full_disk_stops_the_run_with_that_reason_and_it_resumes_whole(tmp_path, market, whole):
    _, err = finish(Forked(serve_on_a_small_disk, *serving(tmp_path, market)), status=1)
    assert "Check that the disk has room" in err
    assert completed(tmp_path) < 6
    command(*serving(tmp_path, market))
    same(tmp_path, whole)


def test_a_second_daemon_is_refused_by_the_first_ones_pid_while_readers_are_answered(tmp_path, market):
    first = fork(*serving(tmp_path, market, nodes=10_000))
    try:
        wait_until(lambda: completed(tmp_path), first)
        assert f"process {first.pid}" in command(*serving(tmp_path, market), status=1)[1]
        status = command_json("status", "--run", tmp_path)
        assert status["state"] == "running"
        assert status["nodes"]["done"] > 0
    finally:
        first.kill()
        first.communicate()


def test_a_market_that_is_gone_or_a_change_of_universe_stops_a_resume_and_harms_nothing(tmp_path, market, whole):
    run = shutil.copytree(whole, tmp_path / "run")
    assert "no-such" in command(*serving(run, tmp_path / "no-such", nodes=9), status=1)[1]
    assert "simulator.universe" in command(*serving(run, market, "--universe", "TOP30", nodes=9), status=1)[1]
    same(run, whole)


def test_serving_a_finished_run_shows_its_results_and_how_to_go_on(tmp_path, whole):
    run = shutil.copytree(whole, tmp_path / "run")
    out, _ = command("serve", "--run", run, "--no-web")
    with open_run(run) as opened:
        best = opened.findings()["alphas"][0]
    lines = out.splitlines()
    assert (len(lines) <= 24, max(len(line.replace(str(run), "run")) for line in lines) <= 100) == (True, True)
    assert [line for line in lines if line[:1].strip()] == ["What was found", "Can it be trusted?", "What to do next"]
    figures = [best["node"], f"{best['net_sharpe']:.2f}", f"{best['validation']['net_sharpe']:.2f}", "no"]
    assert figures in [line.split()[:4] for line in lines]
    assert ("Nothing significant was found" in out, "5 bp" in out, "submit" in out.lower()) == (True, True, False)
    assert f"agonalpha serve --run {run} --nodes 12\n" in out
    same(run, whole)


def test_the_reading_commands_keep_their_contract(whole):
    tree = command_json("tree", "show", "--run", whole)["nodes"]
    assert (tree[0]["id"], tree[0]["visits"], len(tree)) == ("root", 6, 7)
    assert {"id", "parent", "status", "visits", "pending", "score", "reward", "expression"} <= tree[1].keys()
    assert command_json("replay", whole, "--execute") == {
        "ok": True,
        "decisions": 6,
        "difference": None,
        "note": None,
        "executed": 6,
        "unrepeatable": 0,
    }
    report = json.loads((whole / "nodes/0002/report.json").read_text(encoding="utf-8"))
    assert command_json("show", 2, "--run", whole)["report"] == report
    out, _ = command("show", 2, "--run", whole)
    for words in (report["winner"]["alpha"]["expression"], "pass5/slot1", "Verdict", "Why this parent"):
        assert words in out
    assert "no node 99" in command("show", 99, "--run", whole, status=1)[1]


@posix
def test_a_terminal_gets_a_live_panel(tmp_path, market):
    import pty

    screen, terminal = pty.openpty()
    arguments = [COMMAND, *map(str, serving(tmp_path, market, nodes=1))]
    process = subprocess.Popen(arguments, stdout=terminal, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # how Linux says that the other end is closed
        while chunk := os.read(screen, 65536):
            shown += chunk
    os.close(screen)
    assert process.wait() == 0
    assert b"of 1 node" in shown
    assert b"Waiting for" in shown
