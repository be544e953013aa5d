"""A compiled kernel's machine code: keeping it on disk, and linking it into the process without importing Numba.

This does what Numba does when it reads its own cache. It needs only LLVM's linker and three small C extensions of
Numba's, which unpack the arguments and allocate arrays.
"""

import builtins
import ctypes
import hashlib
import importlib.util
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding as llvm

_LOCK = threading.Lock()


class MachineCode(NamedTuple):
    """An object file, with what it takes to call it from Python."""

    object_file: bytes
    entry: str
    """The symbol of the function that takes Python's arguments."""
    environment: str
    """The symbol of the variable that must point to `constants`."""
    constants: list[Any]
    maths: list[str]
    """The C library's functions that Numba binds by name."""


class CacheFile:
    """Where one kernel's code is kept for one signature, on this kind of machine.

    That is in NUMBA_CACHE_DIR if it is set; else beside the source or, if that is read-only, in the user's cache
    folder. `stamp` identifies the source code: a file with another stamp is out of date.
    """

    def __init__(self, source: Path, function: str, signature: str, stamp: bytes) -> None:
        variant = hashlib.sha256(f"{source.parent.name} {signature} {_platform()}".encode()).hexdigest()[:16]
        self._name, self._source, self._stamp = f"{source.stem}.{function}.{variant}.kernel", source, stamp

    def _paths(self) -> Iterator[Path]:
        if chosen := os.environ.get("NUMBA_CACHE_DIR"):
            yield Path(chosen, self._name)
        else:
            yield self._source.parent / "__pycache__" / self._name
            from platformdirs import user_cache_path

            yield user_cache_path("agonalpha") / "kernels" / self._name

    def read(self) -> MachineCode | None:
        """The code, or None if it is absent, out of date or damaged."""
        for path in self._paths():
            with suppress(OSError):
                content = path.read_bytes()
                if content[:32] == self._checksum(content[32:]):
                    return MachineCode(*pickle.loads(content[32:]))
        return None

    def write(self, code: MachineCode) -> None:
        """Keep the code in the first place that takes it. With none, each process compiles for itself."""
        content = pickle.dumps(tuple(code))
        for path in self._paths():
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                draft = path.with_suffix(f".{os.urandom(8).hex()}")
                draft.write_bytes(self._checksum(content) + content)
                draft.replace(path)
                return

    def _checksum(self, content: bytes) -> bytes:
        return hashlib.sha256(self._stamp + content).digest()


def link(code: MachineCode, function: Callable[..., Any]) -> Callable[..., Any]:
    """Load the code that was compiled from `function`, and give it as a callable. It checks no argument's type."""
    with _LOCK:
        functions, helpers = _runtime()
        for name in code.maths:
            llvm.add_symbol(name, helpers.c_helpers[name])
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
        linker = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        linker.add_object_file(llvm.ObjectFileRef.from_data(code.object_file))
        linker.finalize_object()
        environment = functions.Environment(function.__globals__)
        environment.consts.extend(code.constants)
        ctypes.c_void_p.from_address(linker.get_global_value_address(code.environment)).value = id(environment)
        entry, module = linker.get_function_address(code.entry), sys.modules[function.__module__]
        linker.detach()  # Never freed: a thread may still be in the kernel while the interpreter shuts down.
        linked: Callable[..., Any] = functions.make_function(module, function.__name__, "", entry, environment, None)
        return linked


@cache
def _numba_folder() -> Path:
    spec = importlib.util.find_spec("numba")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent


@cache
def processor_features() -> str:
    """The instructions that kernels are compiled for, as LLVM lists them: the host's, or NUMBA_CPU_FEATURES."""
    with suppress(RuntimeError):  # LLVM cannot list them on every processor.
        return os.environ.get("NUMBA_CPU_FEATURES", str(llvm.get_host_cpu_features().flatten()))
    return ""


@cache
def _platform() -> str:
    """Everything but the source that machine code depends on."""
    options = sorted((x, value) for x, value in os.environ.items() if x.startswith("NUMBA_") and "CACHE" not in x)
    versions = sys.version, np.__version__, (_numba_folder() / "_version.py").read_bytes(), llvm.llvm_version_info
    return repr((versions, options, llvm.get_process_triple(), llvm.get_host_cpu_name(), processor_features()))


def _extension(name: str) -> Any:
    """One of Numba's C extensions, without the packages above it."""
    if name in sys.modules:
        return sys.modules[name]
    spec = PathFinder.find_spec(name, [str(_numba_folder().joinpath(*name.split(".")[1:-1]))])
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules.pop(name, None)  # So that Numba, if it is imported later, binds it in the usual way.
    return module


@cache
def _runtime() -> tuple[Any, Any]:
    """Tell LLVM where the functions are that compiled code calls, and give Numba's `_dynfunc` and `_helperlib`."""
    functions, helpers, memory = map(
        _extension, ("numba._dynfunc", "numba._helperlib", "numba.core.runtime._nrt_python")
    )
    memory.memsys_use_cpython_allocator()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    symbols = {f"numba_{name}": address for name, address in (functions.c_helpers | helpers.c_helpers).items()}
    symbols |= {name if name[0] == "_" else f"NRT_{name}": address for name, address in memory.c_helpers.items()}
    errors = [x for x in vars(builtins).values() if isinstance(x, type) and issubclass(x, BaseException)]
    symbols |= {f"PyExc_{error.__name__}": id(error) for error in errors} | {"_Py_NoneStruct": id(None)}
    for name, address in symbols.items():
        llvm.add_symbol(name, address)
    return functions, helpers
