"""Evaluates checked FASTEXPR trees on compiled kernels. See docs/engine.md."""

from sim_adapters.local.engine.evaluator import Engine, Source
from sim_adapters.local.engine.simd.jit import auto_vectorised

__all__ = ["Engine", "Source", "auto_vectorised"]
