"""The engine: evaluates expressions on a market by running their plans."""

import time
from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sim_adapters.fastexpr.operators import OPERATORS
from sim_adapters.fastexpr.tree import Call, Expr, FieldRef
from sim_adapters.local.engine.kernels.groups import label_limit
from sim_adapters.local.engine.kernels.launch import KernelArgs, Panel
from sim_adapters.local.engine.lowering import lower
from sim_adapters.local.engine.nodes import FieldInput, OpNode
from sim_adapters.local.engine.panel_cache import Buffer, PanelCache
from sim_adapters.local.engine.plan import Plan, is_field, is_fusable, make_plan
from sim_adapters.market.contents import read_only

Receiver = Callable[[int, slice, Panel], None]
"""Takes an expression's index, some days, and its values on those days, which it must copy. Threads call it at once."""

_NO_POOL = nullcontext(Executor())


class Source(Protocol):
    """What the engine needs of a market: its fields by name. Values are finite or NaN."""

    @property
    def shape(self) -> tuple[int, int]:
        """Days and stocks."""

    def matrix(self, name: str) -> NDArray[np.float32]:
        """Days by stocks. A group field holds labels from 0, or NaN."""

    def vector(self, name: str) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """Offsets and values. The events of cell `day * stocks + stock` lie between its offset and the next."""


def _checked(array: NDArray[Any], dtype: type, shape: tuple[int, ...]) -> NDArray[Any]:
    """Kernels check no bounds, so every array from outside has its shape checked here."""
    if array.shape != shape:
        raise ValueError(f"expected an array of shape {shape}, not {array.shape}")
    return read_only(np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"]))


class Engine:
    """Evaluates expressions on one market and universe. Any number of threads may use it at once.

    With a universe, operators that mix stocks see only its members and give NaN to the rest. `memory_bytes` bounds the
    panels of all evaluations under way together with the cache, whose own bound is `cache_bytes`.
    """

    def __init__(
        self,
        source: Source,
        universe: NDArray[np.bool_] | None = None,
        cache_bytes: int = 2**29,
        memory_bytes: int = 2**31,
    ) -> None:
        self.source, self._shape = source, tuple(source.shape)
        if universe is None:
            self._members = _checked(np.empty((0, 0)), np.uint8, (0, 0))
        else:
            self._members = _checked(universe, np.bool_, self._shape).view(np.uint8)
        self._panels = PanelCache(source.shape, memory_bytes, cache_bytes)
        self._label_fields: dict[str, bool] = {}

    @contextmanager
    def evaluate(
        self, expr: Expr, nan_handling: bool = False, cached: bool = True, threads: int = 1
    ) -> Iterator[Panel]:
        """Lend the expression's values, days by stocks, read-only and valid until the block ends.

        With `cached` off, the cache is neither read nor filled. The values are the same for any `cached` and `threads`.
        Raises `RepairError` if the expression cannot be computed locally or does not fit in memory.
        """
        root = lower(expr, nan_handling, self._holds_labels)
        if is_field(root):
            yield self._arrays(root, {})[0]
            return
        with self._computed(partial(make_plan, [root]), cached, threads) as held:
            yield self._arrays(root, held)[0]

    def evaluate_each(self, exprs: Sequence[Expr], receive: Receiver, threads: int = 1) -> None:
        """Evaluate many expressions, computing what they share once, and hand each result to `receive`.

        The cache is not used. Where the shared parts would not fit in memory, the list is taken in halves.
        """

        def deliver(index: int, args: KernelArgs) -> None:
            days = slice(*args.portion(len(args.out)))
            receive(index, days, args.inputs[0][days])

        def run(roots: list[OpNode]) -> None:
            plan = make_plan(roots, ())
            if len(roots) > 1 and not self._panels.fits(plan):
                run(roots[: len(roots) // 2])
                run(roots[len(roots) // 2 :])
            else:
                with self._computed(lambda _: plan, False, threads):
                    pass

        run([OpNode(partial(deliver, i), (lower(expr, False, self._holds_labels),)) for i, expr in enumerate(exprs)])

    @contextmanager
    def _computed(
        self, planner: Callable[[Container[OpNode]], Plan], cached: bool, threads: int
    ) -> Iterator[dict[OpNode, Buffer]]:
        """Wait for room, run the plan that `planner` makes for what is cached, and lend the last root's panel."""
        plan, held = self._panels.admit(planner, cached)
        try:
            try:
                self._run(plan, held, cached, threads)
            finally:
                self._panels.leave(plan)
            yield held
        finally:
            for buffer in held.values():
                self._panels.release(buffer)

    def _run(self, plan: Plan, held: dict[OpNode, Buffer], cached: bool, threads: int) -> None:
        """Run the plan's tasks in order. `held` has the panels that exist so far, and ends with the result alone."""
        with ThreadPoolExecutor(threads - 1) if threads > 1 else _NO_POOL as pool:
            for task in plan.tasks:
                inputs = [array for x in task.inputs for array in self._arrays(x, held)]
                spent = {x for x in task.inputs if plan.last_use.get(x) is task}
                # Writing over an input that nobody else holds saves a third of the traffic to memory.
                reused = next((x for x in task.overwritable if x in spent and held[x].holders == 1), None)
                buffer = held[task.node] = held.pop(reused) if reused else self._panels.take()
                args = partial(KernelArgs, inputs, np.array(task.numbers, np.float64), self._members, buffer.panel)
                started = time.perf_counter()
                others = [pool.submit(task.launch, args(part, threads)) for part in range(1, threads)]
                task.launch(args(0, threads))
                for other in others:
                    other.result()
                if cached and not is_fusable(task.node):  # a fused chain costs little more than reading it back
                    # The bound keeps a run that had to compile its kernel from looking precious.
                    self._panels.keep(task.node, buffer, min(time.perf_counter() - started, 2e-8 * buffer.panel.size))
                if task.node not in plan.last_use and task is not plan.tasks[-1]:
                    spent.add(task.node)
                for x in spent - {reused}:
                    self._panels.release(held.pop(x))

    def _arrays(self, node: OpNode, held: dict[OpNode, Buffer]) -> list[NDArray[Any]]:
        """What a kernel is given for the node: a panel, or a vector field's offsets and values."""
        if not isinstance(node.action, FieldInput):
            return [read_only(held[node].panel)]
        if not node.action.vector:
            return [_checked(self.source.matrix(node.action.name), np.float32, self._shape)]
        offsets, values = self.source.vector(node.action.name)
        cells = self._shape[0] * self._shape[1]
        return [_checked(offsets, np.int64, (cells + 1,)), _checked(values, np.float32, (int(offsets[-1]),))]

    def _holds_labels(self, expr: Expr) -> bool:
        """Whether the expression is known to give whole numbers below `label_limit`, as group kernels need."""
        limit = label_limit(self._shape[1])
        if isinstance(expr, Call):
            boundaries = expr.attributes.get("buckets")
            few = not isinstance(boundaries, tuple) or len(boundaries) + 2 <= limit
            return OPERATORS[expr.operator].result == "GROUP" and few
        if not isinstance(expr, FieldRef):
            return expr.value in (0, 1)
        if expr.name not in self._label_fields:
            panel = self.source.matrix(expr.name)
            blocks = (panel[day : day + 32] for day in range(0, len(panel), 32))
            self._label_fields[expr.name] = not any(((x < 0) | (x >= limit) | (x > np.floor(x))).any() for x in blocks)
        return self._label_fields[expr.name]
