"""The decorators that make Python functions into compiled kernels and their helpers.

Importing Numba and readying it takes half a second, far longer than a simulation. So declaring a kernel imports
nothing, and calling one loads its machine code from disk. Numba is imported only when there is something to compile.
"""

import hashlib
import importlib
import inspect
import threading
from collections.abc import Callable
from functools import cache, cached_property, update_wrapper
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from sim_adapters.local.engine.simd import machine_code

_Function = TypeVar("_Function", bound=Callable[..., Any])

_C_ORDER, _FORTRAN_ORDER, _ALIGNED, _WRITABLE = 0x1, 0x2, 0x100, 0x400
"""Bits of a NumPy array's flags."""


class LazyModule:
    """Stands for a module, which is imported when one of its names is first used."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self._name), name)


compiler = LazyModule("sim_adapters.local.engine.simd.compiler")

declarations: list[Callable[[], object]] = []
"""What Numba has yet to be told of helpers and primitives. Each is called once, before the next compilation."""


class Kernel:
    """A function that runs as machine code, without the GIL. Other kernels may call it too.

    It is compiled once for each set of argument types, which are arrays, numbers, None and tuples of them.
    """

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        update_wrapper(self, function)
        self.py_func, self.targetoptions = function, options  # Numba's inliner looks for these two names.
        self.loaded: dict[object, Callable[..., Any]] = {}
        self._lock = threading.Lock()

    def __call__(self, *arguments: Any) -> Any:
        signature = _type_of(arguments)
        if signature not in self.loaded:
            with self._lock:
                if signature not in self.loaded:
                    self.loaded[signature] = self._load(signature, arguments)
        return self.loaded[signature](*arguments)

    def _load(self, signature: object, arguments: tuple[Any, ...]) -> Callable[..., Any]:
        source, modules = Path(inspect.getfile(self.py_func)), self._modules()
        parts = [*map(_digest, _engine_sources() | set(modules)), *map(_constants, modules.values())]
        stamp = hashlib.sha256(b"".join(sorted(parts))).digest()
        file = machine_code.CacheFile(source, self.py_func.__name__, repr((signature, self.targetoptions)), stamp)
        code = file.read()
        if code is None:
            code = compiler.compile_for(self._dispatcher, arguments, declarations)
            file.write(code)
        return machine_code.link(code, self.py_func)

    def _modules(self) -> dict[Path, dict[str, Any]]:
        """Its own file, and those of the kernels that it can reach from there, each with its global names."""
        found, waiting = {}, [self.py_func]
        while waiting:
            function = waiting.pop()
            if (file := Path(inspect.getfile(function))) not in found:
                found[file] = function.__globals__
                names = list(function.__globals__.values())
                waiting += [value.py_func for value in names if isinstance(value, Kernel)]
        return found

    @cached_property
    def _dispatcher(self) -> Any:
        return compiler.make_dispatcher(self.py_func, self.targetoptions)

    @property
    def _numba_type_(self) -> Any:
        """What Numba asks of an object that it meets in another kernel."""
        return self._dispatcher._numba_type_


def _type_of(value: Any) -> object:
    """Equal for values that the same machine code can take. That code checks nothing itself."""
    if isinstance(value, np.ndarray):
        flags = value.flags.num
        return value.dtype, value.ndim, flags & _C_ORDER or flags & _FORTRAN_ORDER, flags & (_ALIGNED | _WRITABLE)
    if isinstance(value, tuple):
        return type(value), *map(_type_of, value)
    if value is None or isinstance(value, int | float | np.number | np.bool_):
        return type(value)
    raise TypeError(f"A kernel takes arrays, numbers and tuples of them, not {type(value).__name__}.")


@cache
def _engine_sources() -> frozenset[Path]:
    engine = Path(__file__).parents[1]
    return frozenset(path for folder in ("simd", "kernels") for path in (engine / folder).glob("*.py"))


def _constants(names: dict[str, Any]) -> bytes:
    """A module's numbers. Numba compiles them in, and they may have been imported from a file with no kernel."""
    return repr(sorted(pair for pair in names.items() if isinstance(pair[1], int | float | np.number))).encode()


@cache
def _digest(source: Path) -> bytes:
    return hashlib.sha256(source.read_bytes()).digest()


def kernel(function: _Function) -> _Function:
    """Compile on first use, and keep the machine code on disk."""
    return cast(_Function, Kernel(function))


def auto_vectorised(function: _Function) -> _Function:
    """A kernel of plain loops, whose sums LLVM may reorder so as to use SIMD instructions."""
    return cast(_Function, Kernel(function, fastmath={"reassoc"}))


def pasted(function: _Function) -> _Function:
    """Inline a large helper as source, so that it is not also compiled by itself."""
    return cast(_Function, Kernel(function, inline="always"))


def inlined(function: _Function) -> _Function:
    """A helper that becomes part of each kernel that calls it. It may be passed to another helper."""
    declarations.append(lambda: compiler.declare_helper(function, forceinline=True))
    return function


def subroutine(function: _Function) -> _Function:
    """A helper too large to copy into each of its callers."""
    declarations.append(lambda: compiler.declare_helper(function))
    return function
