"""How kernels are compiled: lazily, without the GIL, and once for each machine."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit
from numba.extending import register_jitable

_Function = TypeVar("_Function", bound=Callable[..., Any])

_ENGINE = Path(__file__).parents[1]
_SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for folder in ("simd", "kernels") for path in sorted((_ENGINE / folder).glob("*.py")))
).digest()


def kernel(function: _Function, **options: Any) -> _Function:
    """Compile on first use and keep on disk: beside the source or, if that is read-only, in the user's cache."""
    compiled = njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    with suppress(RuntimeError):  # with no folder to write to, each process compiles for itself
        compiled.enable_caching()
        # Numba watches only the function's own file, and would go on running old code after a change to a helper.
        index = compiled._cache._cache_file
        index._source_stamp = (index._source_stamp, _SOURCES)
    return cast(_Function, compiled)


def auto_vectorised(function: _Function) -> _Function:
    """A kernel of plain loops, whose sums LLVM may reorder so as to use SIMD instructions."""
    return kernel(function, fastmath={"reassoc"})


def inlined(function: _Function) -> _Function:
    """A helper that becomes part of each kernel that calls it. It may be passed to another helper."""
    return cast(_Function, register_jitable(forceinline=True, error_model="numpy", no_cfunc_wrapper=True)(function))


def pasted(function: _Function) -> _Function:
    """A large helper with one caller, pasted in as source so that its code is not compiled twice."""
    return cast(_Function, njit(inline="always")(function))


def subroutine(function: _Function) -> _Function:
    """A helper too large to copy into each of its callers."""
    return cast(_Function, register_jitable(error_model="numpy", no_cfunc_wrapper=True)(function))
