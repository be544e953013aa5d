import os
import subprocess
import sys

import numpy as np
import pytest

from sim_adapters.local.engine.kernels import elementwise
from sim_adapters.local.engine.simd.compiler import make_dispatcher
from sim_adapters.local.engine.simd.jit import Kernel
from sim_adapters.local.engine.simd.machine_code import CacheFile, MachineCode
from sim_adapters.market.contents import read_only
from tests.support.calls import CALLS
from tests.support.panels import evaluate, random_fields

HELPER = """
from sim_adapters.local.engine import auto_vectorised

@auto_vectorised
def scaled(x):
    return x * {factor}
"""
SCRIPT = """
import sys
import numpy as np
from constants import OFFSET
from helper import auto_vectorised, scaled

@auto_vectorised
def total(values):
    doubled = np.empty(len(values))
    for i in range(len(values)):
        doubled[i] = scaled(values[i])
    return doubled[0] + doubled[1] + OFFSET

print(total(np.float32([1, 2])), "compiled" if "numba" in sys.modules else "loaded")
"""


def off_its_boundary(values):
    return np.frombuffer(b"\0" + values.tobytes(), values.dtype, offset=1).reshape(values.shape)


def test_each_kernel_is_compiled_for_one_signature(monkeypatch):
    """However a market holds its fields. Kernels are noted as they are called, since a frozen heap hides them."""
    kernels, call_kernel = set(), Kernel.__call__
    monkeypatch.setattr(Kernel, "__call__", lambda kernel, *given: kernels.add(kernel) or call_kernel(kernel, *given))
    for shape, window, stored in (((12, 20), 3, off_its_boundary), ((4, 3), 9, read_only), ((1, 9), 2, np.array)):
        fields = {name: stored(values) for name, values in random_fields(0, *shape).items()}
        for call in CALLS:
            evaluate(call.format(d=window), fields, np.asfortranarray(fields["z"] > 0) if window == 3 else None)
    assert len(kernels) > 15
    assert [x.__name__ for x in kernels if len(x.loaded) > 1] == []


def test_kernels_are_compiled_to_release_the_gil():
    assert make_dispatcher(lambda: 0, {}).targetoptions["nogil"]


def test_machine_code_is_never_given_a_type_that_it_was_not_compiled_for():
    with pytest.raises(TypeError, match="not list"):
        elementwise._count_below([1.0], np.zeros((1, 1), np.float32), np.zeros(1), 0, 1)


def test_code_is_kept_wherever_it_can_be_and_is_loaded_without_numba_until_its_source_changes(tmp_path):
    """A file in place of a cache folder stops even the superuser."""
    (tmp_path / "script.py").write_text(SCRIPT, encoding="utf-8")
    (tmp_path / "helper.py").write_text(HELPER.format(factor=2), encoding="utf-8")
    (tmp_path / "constants.py").write_text("OFFSET = 0", encoding="utf-8")
    (tmp_path / "__pycache__").touch()
    (tmp_path / "no home").touch()

    def start(home):
        environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
        environment |= dict.fromkeys(["HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"], str(tmp_path / home))
        command = [sys.executable, tmp_path / "script.py"]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, encoding="utf-8")

    at_once = [start("home"), start("home"), start("no home")]
    assert [process.communicate()[0].split()[0] for process in at_once] == ["6.0"] * 3
    assert start("home").communicate()[0] == "6.0 loaded\n"
    (tmp_path / "helper.py").write_text(HELPER.format(factor=3), encoding="utf-8")
    assert start("home").communicate()[0] == "9.0 compiled\n"
    (tmp_path / "constants.py").write_text("OFFSET = 1", encoding="utf-8")
    assert start("home").communicate()[0] == "10.0 compiled\n"


def test_a_damaged_or_outdated_file_is_not_loaded(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    code, file = MachineCode(b"code", "entry", "environment", [], []), CacheFile(tmp_path / "x.py", "f", "", b"stamp")
    file.write(code)
    assert file.read() == code
    assert CacheFile(tmp_path / "x.py", "f", "", b"another stamp").read() is None
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes().replace(b"code", b"c0de"))
    assert file.read() is None
