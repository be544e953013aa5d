"""The command, in a process of its own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from tests.support.processes import Forked

COMMAND = str(Path(sys.executable).with_name("agonalpha"))
ROOT = Path(__file__).parents[2]
PATIENCE = 600
"""Seconds after which a process counts as hung. The first search compiles kernels, on a machine that may be busy."""


def launch(*arguments, cwd=None, env=None, program=(COMMAND,)):
    """The installed command, in a new interpreter. Its imports take a second or two, which `fork` saves."""
    return subprocess.Popen(
        [*program, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUTF8": "1"} | (env or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )


def fork(*arguments, cwd="."):
    return Forked(run_main, *arguments, cwd=cwd)


def run_main(*arguments, cwd="."):
    """What the installed command does. It ends the process that calls it."""
    from agonalpha.cli.main import main

    os.chdir(cwd)
    sys.argv = [COMMAND, *map(str, arguments)]
    main()


def finish(process, status=0):
    """Standard output and standard error of a process that must end with `status`, and with no traceback."""
    try:
        out, err = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    assert process.returncode == status, out + err
    assert "Traceback" not in err, err
    return out, err


def command(*arguments, status=0, **options):
    """Run it to its end. Only an `env` or a `program` of its own needs a new interpreter."""
    start = launch if options.keys() - {"cwd"} else fork
    return finish(start(*arguments, **options), status)


def unwrapped(printout):
    """Without its line breaks, whose places depend on the length of the paths in it."""
    return " ".join(printout.split())


def command_json(*arguments, **options):
    return json.loads(command(*arguments, "--json", **options)[0])


def events(folder):
    file = Path(folder) / "events.jsonl"
    lines = file.read_text(encoding="utf-8").splitlines(keepends=True) if file.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def wait_until(condition, process):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def frozen_files(folder):
    return {file.relative_to(folder): file.read_bytes() for file in Path(folder).glob("nodes/*/*")}
