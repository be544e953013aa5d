"""The installed command, in a process of its own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

COMMAND = str(Path(sys.executable).with_name("agonalpha"))
ROOT = Path(__file__).parents[2]


def launch(*arguments, cwd=None, env=None, program=(COMMAND,)):
    return subprocess.Popen(
        [*program, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUTF8": "1"} | (env or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )


def finish(process, status=0):
    """Standard output and standard error of a process that must end with `status`, and with no traceback."""
    try:
        out, err = process.communicate(timeout=200)
    finally:
        process.kill()
    assert process.returncode == status, out + err
    assert "Traceback" not in err, err
    return out, err


def command(*arguments, status=0, **options):
    return finish(launch(*arguments, **options), status)


def command_json(*arguments, **options):
    return json.loads(command(*arguments, "--json", **options)[0])


def events(folder):
    file = Path(folder) / "events.jsonl"
    lines = file.read_text(encoding="utf-8").splitlines(keepends=True) if file.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def wait_until(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def frozen_files(folder):
    return {file.relative_to(folder): file.read_bytes() for file in Path(folder).glob("nodes/*/*")}
