"""Real processes that start at once, because each is forked from one that has the libraries loaded."""

import multiprocessing
import os
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

PRELOADED = ["tests.support.preload"]
"""The modules that are loaded ahead. A test module may add one while it is imported."""


@cache
def _context():
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    return context


class Forked:
    """Calls a function in a process of its own, with the present environment. It is handled as a `Popen` is."""

    def __init__(self, function, *arguments, **keywords):
        self._folder = TemporaryDirectory()
        self._outputs = [Path(self._folder.name, name) for name in ("out", "err")]
        call = self._outputs, dict(os.environ), function, arguments, keywords
        self._process = _context().Process(target=_call, args=call)
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def kill(self):
        self._process.kill()

    def communicate(self, timeout=None):
        """Wait for its end, and give its standard output and standard error."""
        self._process.join(timeout)
        if self.returncode is None:
            raise TimeoutError(f"The process has not ended in {timeout} s.")
        with self._folder:
            return tuple(file.read_text(encoding="utf-8") for file in self._outputs)


def _call(outputs, environment, function, arguments, keywords):
    os.environ.clear()
    os.environ.update(environment)
    for stream, output in zip((sys.stdout, sys.stderr), outputs, strict=True):
        with output.open("wb") as file:
            os.dup2(file.fileno(), stream.fileno())
        stream.reconfigure(encoding="utf-8")
    function(*arguments, **keywords)
