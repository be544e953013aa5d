"""Planning: which panels to compute and in what order, with chains of element-wise nodes fused into one pass."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from sim_adapters.local.engine.kernels import cross_section, market_ranks
from sim_adapters.local.engine.kernels.elementwise import Op, run_program
from sim_adapters.local.engine.kernels.launch import Launch
from sim_adapters.local.engine.nodes import FieldInput, OpNode

_FUSED_PANELS = 3
"""A fused chain holds all its inputs at once, so it is cut where it would read more computed panels than this."""


@dataclass(frozen=True, slots=True)
class Task:
    """One launch of a kernel, which computes the panel of `node`."""

    node: OpNode
    launch: Launch
    inputs: tuple[OpNode, ...]
    numbers: tuple[float, ...]
    overwritable: tuple[OpNode, ...]
    """Inputs whose panel may take the result, since no day of it is read after that day is written."""


@dataclass(frozen=True, slots=True)
class Plan:
    """The tasks that compute an expression, in order, and the memory that they need."""

    tasks: list[Task]
    cached: list[OpNode]
    """Nodes whose panels are taken from the cache."""
    last_use: dict[OpNode, Task]
    """For each computed input, the task after which its panel is free."""
    panels: int
    """The most panels that are held at once."""


def is_field(node: OpNode) -> bool:
    """Whether the node reads a field, whose panel the market already has."""
    return isinstance(node.action, FieldInput)


def is_fusable(node: OpNode) -> bool:
    """Whether the node is a constant or element-wise, and so needs no panel of its own."""
    return node.action is None or isinstance(node.action, Op)


class _Planner:
    def __init__(self, cached: Container[OpNode]) -> None:
        self.cached = cached
        self.hits: list[OpNode] = []
        self.order: dict[OpNode, Task] = {}
        self._tasks: dict[OpNode, Task] = {}
        self._needs: dict[OpNode, int] = {}
        self._reads: dict[OpNode, set[OpNode]] = {}
        self._cuts: set[OpNode] = set()

    def schedule(self, node: OpNode) -> None:
        if is_field(node) or node in self.order or node in self.hits:
            return
        if node in self.cached:
            self.hits.append(node)
            return
        task = self._task(node)
        for x in sorted(task.inputs, key=self._need, reverse=True):
            self.schedule(x)
        self.order[node] = task

    def _need(self, node: OpNode) -> int:
        """Making the most demanding input first keeps the fewest panels waiting (Sethi and Ullman)."""
        if is_field(node) or node in self.cached:
            return 0
        if node not in self._needs:
            needs = sorted(filter(None, map(self._need, self._task(node).inputs)), reverse=True)
            self._needs[node] = max([len(needs) + 1, *(waiting + own for waiting, own in enumerate(needs))])
        return self._needs[node]

    def _task(self, node: OpNode) -> Task:
        if callable(node.action):
            by_day = node.action in (cross_section.moments, cross_section.ranks, market_ranks.ranks)
            return Task(node, node.action, node.inputs, node.numbers, node.inputs if by_day else ())
        if node not in self._tasks:
            self._read(node)
            self._tasks[node] = _fuse(node, lambda x: x is not node and (x in self._cuts or not is_fusable(x)))
        return self._tasks[node]

    def _read(self, node: OpNode) -> set[OpNode]:
        """The computed panels that a chain reads on account of this node."""
        if not is_fusable(node):
            return set() if is_field(node) else {node}
        if node.action is Op.LOAD:
            return {x for x in node.inputs if not is_field(x)}
        if node not in self._reads:
            parts = {x: self._read(x) for x in node.inputs}
            while len(panels := set().union(*parts.values())) > _FUSED_PANELS:
                widest = max(parts, key=lambda x: len(parts[x]))
                self._cuts.add(widest)
                parts[widest] = {widest}
            self._reads[node] = panels
        return self._reads[node]


def make_plan(roots: Sequence[OpNode], cached: Container[OpNode]) -> Plan:
    """Plan how to compute the roots in turn, given the nodes whose panels are already cached.

    What they share is computed once. Only the last root's panel is still held at the end.
    """
    planner = _Planner(cached)
    for root in roots:
        planner.schedule(root)
    tasks, hits = list(planner.order.values()), planner.hits
    last_use = {x: each for each in tasks for x in each.inputs if not is_field(x)}
    held = most = len(hits)
    for each in tasks:
        most = max(most, held + 1)
        held += (each.node in last_use) - sum(last_use.get(x) is each for x in set(each.inputs))
    return Plan(tasks, hits, last_use, most)


def _visit(node: OpNode, is_panel: Callable[[OpNode], bool], visited: dict[OpNode, None]) -> None:
    if node not in visited:
        for x in () if is_panel(node) or node.action is Op.LOAD else node.inputs:
            _visit(x, is_panel, visited)
        visited[node] = None


def _fuse(root: OpNode, is_panel: Callable[[OpNode], bool]) -> Task:
    """Write the element-wise nodes under `root` as one program."""
    visited: dict[OpNode, None] = {}
    _visit(root, is_panel, visited)
    constants = [node for node in visited if node.action is None]
    lines = [node for node in visited if node.action is not None]
    registers = {node: i for i, node in enumerate(constants)}
    last_line = {x: node for node in lines for x in node.inputs}
    panels: dict[OpNode, int] = {}
    free: list[int] = []
    program = []
    for node in lines:
        if is_panel(node):
            op, operands = Op.LOAD, [panels.setdefault(node, len(panels))]
        elif node.action is Op.LOAD:
            op, operands = Op.LOAD, [panels.setdefault(node.inputs[0], len(panels)), int(node.numbers[0])]
        else:
            assert isinstance(node.action, Op)
            op, operands = node.action, [registers[x] for x in node.inputs]
            free += {registers[x] for x in node.inputs if last_line[x] == node and x.action is not None}
        registers[node] = free.pop() if free else max(registers.values(), default=-1) + 1
        program.append([op.value, registers[node], *operands, 0, 0][:5])
    launch = partial(run_program, np.array(program, np.int64).reshape(-1, 5), max(registers.values()) + 1)
    delayed = {node.inputs[0] for node in lines if node.action is Op.LOAD}
    numbers = tuple(node.numbers[0] for node in constants)
    return Task(root, launch, tuple(panels), numbers, tuple(x for x in panels if x not in delayed))
