import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

from numba.core.dispatcher import Dispatcher

import sim_adapters
from tests.support.calls import CALLS
from tests.support.panels import evaluate, random_fields

SCRIPT = """
import numpy as np
from sim_adapters.local.engine.kernels import elementwise, launch
out, x = launch.aligned(1, 3), launch.read_only(np.float32([[0, 2, 4]]))
elementwise.count_below(launch.KernelArgs([x], np.array([1.0, 3.0]), None, out, 0, 1))
print(out.tolist(), len(elementwise._count_below.stats.cache_hits))
"""


def test_each_kernel_is_compiled_once_and_releases_the_gil():
    for shape, window in (((12, 20), 3), ((4, 3), 9)):
        fields = random_fields(0, *shape)
        for call in CALLS:
            evaluate(call.format(d=window), fields, fields["z"] > 0 if window == 3 else None)
    kernels = [x for x in gc.get_objects() if issubclass(type(x), Dispatcher) and "engine.kernels" in x.__module__]
    launched = [x for x in kernels if x.signatures and not x.targetoptions.get("no_cpython_wrapper")]
    assert len(launched) > 15
    assert [x for x in launched if len(x.signatures) > 1 or not x.targetoptions["nogil"]] == []


def test_processes_compile_at_once_from_an_install_that_cannot_be_written(tmp_path):
    """A file in place of each cache folder stops even the superuser."""
    package = shutil.copytree(
        Path(sim_adapters.__file__).parent, tmp_path / "sim_adapters", ignore=shutil.ignore_patterns("__pycache__")
    )
    (package / "local" / "engine" / "kernels" / "__pycache__").touch()
    (tmp_path / "no home").touch()

    def start(home):
        environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
        environment |= dict.fromkeys(["HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"], str(tmp_path / home))
        command = [sys.executable, "-c", SCRIPT]
        return subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, encoding="utf-8")

    for process in [start("home"), start("home"), start("no home")]:
        assert process.communicate()[0].startswith("[[0.0, 1.0, 2.0]]")
    assert start("home").communicate()[0] == "[[0.0, 1.0, 2.0]] 1\n"
