"""Sums across lanes, in double precision and in an order that is the same on every processor.

A running sum has eight parts whatever WIDTH is, and wider lanes join it eight at a time.
"""

# ruff: noqa: PLW0108 (a lambda puts off the import of Numba)

from functools import reduce
from typing import Any

from sim_adapters.local.engine.simd.jit import compiler
from sim_adapters.local.engine.simd.lanes import WIDTH, Builder, i32, ir, primitive, types

_PARTS = 8


@primitive(lambda: compiler.LanesType(types.float64, _PARTS)())
def empty_sum(code: Builder) -> Any:
    """Begin a running sum."""
    return code.result(None)


@primitive(lambda running, a: running(running, a))
def add_to(code: Builder, running: Any, a: Any) -> Any:
    """Give the running sum with these lanes of singles or doubles added."""
    for first in range(0, WIDTH, _PARTS):
        part = code.shuffle_vector(a, a, ir.VectorType(ir.IntType(32), _PARTS)(list(range(first, first + _PARTS))))
        running = code.fadd(running, code.fpext(part, running.type))
    return running


@primitive(lambda running: types.float64(running))
def sum_of(code: Builder, running: Any) -> Any:
    """Give a running sum as one number."""
    return reduce(code.fadd, [code.extract_element(running, i32(part)) for part in range(_PARTS)])
