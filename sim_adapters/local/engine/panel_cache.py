"""The engine's memory: panels that are reused between evaluations, and kept as a cache while there is room."""

import threading
from collections.abc import Callable, Container
from dataclasses import dataclass
from heapq import heappop, heappush

from sim_adapters.errors import RepairError
from sim_adapters.local.engine.kernels.launch import Panel, aligned
from sim_adapters.local.engine.nodes import OpNode
from sim_adapters.local.engine.plan import Plan


@dataclass(slots=True, eq=False)
class Buffer:
    """A panel with a count of its users."""

    panel: Panel
    holders: int = 1
    """How many evaluations use it, plus one if it is cached."""
    seconds: float = 0
    """How long its values took to compute."""
    worth: float = 0
    """Its priority in the cache: `seconds` plus the cache's age when it was last used."""


class PanelCache:
    """Hands out panels under a memory limit, and keeps computed ones for later evaluations.

    An evaluation is admitted once its plan fits beside those under way, and the cache gives way to both. The cache
    drops what is cheapest to compute again, allowing for age (the GreedyDual policy).
    """

    def __init__(self, shape: tuple[int, int], memory_bytes: int, cache_bytes: int) -> None:
        self._shape = shape
        self._panel_bytes = max(1, 4 * shape[0] * shape[1])
        self._limit = memory_bytes // self._panel_bytes
        self._cache_limit = min(cache_bytes // self._panel_bytes, self._limit, 1024)
        self._changed = threading.Condition()
        self._free: list[Buffer] = []
        self._cache: dict[OpNode, Buffer] = {}
        self._queue: list[tuple[float, int, OpNode]] = []
        """A heap of the cached nodes, by the worth that each had when it was queued."""
        self._allocated = self._reserved = 0
        self._age = 0.0

    def fits(self, plan: Plan) -> bool:
        """Whether the plan, by itself, is within the memory limit."""
        return plan.panels <= self._limit

    def admit(self, planner: Callable[[Container[OpNode]], Plan], cached: bool) -> tuple[Plan, dict[OpNode, Buffer]]:
        """Wait for room, and give the plan with the cached panels that it uses. Call `leave` when it has run."""
        with self._changed:
            while True:
                plan = planner(self._cache if cached else ())
                if not self.fits(plan):
                    plan = planner(())
                if not self.fits(plan):
                    raise RepairError(
                        f"The expression needs {plan.panels * self._panel_bytes / 2**20:,.0f} MB at once on this "
                        f"market, which is over the memory limit. Simplify it, or raise the limit."
                    )
                if self._reserved + plan.panels <= self._limit:
                    break
                self._changed.wait()
            self._reserved += plan.panels
            hits = {node: self._cache[node] for node in plan.cached}
            for buffer in hits.values():
                buffer.holders += 1
                buffer.worth = self._age + buffer.seconds
            return plan, hits

    def leave(self, plan: Plan) -> None:
        """Give back the room that `admit` reserved for the plan."""
        with self._changed:
            self._reserved -= plan.panels
            self._changed.notify_all()

    def take(self) -> Buffer:
        """Give an uninitialised panel, to be handed back with `release`."""
        with self._changed:
            if not self._free and self._allocated >= self._limit:
                self._evict()
            if self._free:
                return Buffer(self._free.pop().panel)
            self._allocated += 1
        return Buffer(aligned(*self._shape))

    def release(self, buffer: Buffer) -> None:
        """Stop using a panel. It is free for reuse once nobody holds it."""
        with self._changed:
            buffer.holders -= 1
            if buffer.holders:
                return
            if self._allocated > self._limit:  # signals on loan can take it past the limit
                self._allocated -= 1
            else:
                self._free.append(buffer)

    def keep(self, node: OpNode, buffer: Buffer, seconds: float) -> None:
        """Cache the node's panel, which took `seconds` to compute, if there is room or room can be made."""
        with self._changed:
            if len(self._cache) >= self._cache_limit and node not in self._cache:
                self._evict()
            if len(self._cache) < self._cache_limit and node not in self._cache:
                buffer.holders += 1
                buffer.seconds, buffer.worth = seconds, self._age + seconds
                self._cache[node] = buffer
                self._enqueue(node)

    def _enqueue(self, node: OpNode) -> None:
        heappush(self._queue, (self._cache[node].worth, id(node), node))

    def _evict(self) -> None:
        """Drop the idle panel of least worth. One whose worth has risen in the queue goes back to its new place."""
        busy = []
        while self._queue:
            worth, _, node = heappop(self._queue)
            if self._cache[node].holders > 1:
                busy.append(node)
            elif self._cache[node].worth > worth:
                self._enqueue(node)
            else:
                self._age = worth
                self.release(self._cache.pop(node))
                break
        for node in busy:
            self._enqueue(node)
