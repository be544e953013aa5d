"""From steps to a plan: which panels to make, in what order, with element-wise steps fused."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import partial

import numpy as np

from sim_adapters.local.engine.kernels import cross_section
from sim_adapters.local.engine.kernels.elementwise import Op, run_program
from sim_adapters.local.engine.kernels.launch import Launch
from sim_adapters.local.engine.nodes import FieldInput, OpNode

_FUSED_PANELS = 3
"""A fused chain holds all its inputs at once, so it is cut where it would read more computed panels than this."""


@dataclass(frozen=True, slots=True)
class Task:
    """One pass that makes the panel of `step`."""

    step: OpNode
    launch: Launch
    inputs: tuple[OpNode, ...]
    numbers: tuple[float, ...]
    overwritable: tuple[OpNode, ...]
    """Inputs whose panel may take the result, since no day of it is read after that day is written."""


@dataclass(frozen=True, slots=True)
class Plan:
    tasks: list[Task]
    known: list[OpNode]
    """Steps whose panels are taken from the cache."""
    last_use: dict[OpNode, Task]
    panels: int
    """The most that are held at once."""


def is_field(step: OpNode) -> bool:
    return isinstance(step.action, FieldInput)


def is_fusable(step: OpNode) -> bool:
    return step.action is None or isinstance(step.action, Op)


class _Planner:
    def __init__(self, cached: Container[OpNode]) -> None:
        self.cached = cached
        self.known: list[OpNode] = []
        self.order: dict[OpNode, Task] = {}
        self._tasks: dict[OpNode, Task] = {}
        self._needs: dict[OpNode, int] = {}
        self._reads: dict[OpNode, set[OpNode]] = {}
        self._cuts: set[OpNode] = set()

    def schedule(self, step: OpNode) -> None:
        if is_field(step) or step in self.order or step in self.known:
            return
        if step in self.cached:
            self.known.append(step)
            return
        task = self._task(step)
        for x in sorted(task.inputs, key=self._need, reverse=True):
            self.schedule(x)
        self.order[step] = task

    def _need(self, step: OpNode) -> int:
        """Making the most demanding input first keeps the fewest panels waiting (Sethi and Ullman)."""
        if is_field(step) or step in self.cached:
            return 0
        if step not in self._needs:
            needs = sorted(filter(None, map(self._need, self._task(step).inputs)), reverse=True)
            self._needs[step] = max([len(needs) + 1, *(waiting + own for waiting, own in enumerate(needs))])
        return self._needs[step]

    def _task(self, step: OpNode) -> Task:
        if callable(step.action):
            by_day = step.action in (cross_section.measure, cross_section.order)
            return Task(step, step.action, step.inputs, step.numbers, step.inputs if by_day else ())
        if step not in self._tasks:
            self._read(step)
            self._tasks[step] = _fuse(step, lambda x: x is not step and (x in self._cuts or not is_fusable(x)))
        return self._tasks[step]

    def _read(self, step: OpNode) -> set[OpNode]:
        """The computed panels that a chain reads on account of this step."""
        if not is_fusable(step):
            return set() if is_field(step) else {step}
        if step.action is Op.LOAD:
            return {x for x in step.inputs if not is_field(x)}
        if step not in self._reads:
            parts = {x: self._read(x) for x in step.inputs}
            while len(panels := set().union(*parts.values())) > _FUSED_PANELS:
                widest = max(parts, key=lambda x: len(parts[x]))
                self._cuts.add(widest)
                parts[widest] = {widest}
            self._reads[step] = panels
        return self._reads[step]


def make_plan(root: OpNode, cached: Container[OpNode]) -> Plan:
    planner = _Planner(cached)
    planner.schedule(root)
    tasks, known = list(planner.order.values()), planner.known
    last_use = {x: each for each in tasks for x in each.inputs if not is_field(x)}
    held = most = len(known)
    for each in tasks:
        most = max(most, held + 1)
        held += 1 - sum(last_use.get(x) is each for x in set(each.inputs))
    return Plan(tasks, known, last_use, most)


def _visit(step: OpNode, is_panel: Callable[[OpNode], bool], visited: dict[OpNode, None]) -> None:
    if step not in visited:
        for x in () if is_panel(step) or step.action is Op.LOAD else step.inputs:
            _visit(x, is_panel, visited)
        visited[step] = None


def _fuse(root: OpNode, is_panel: Callable[[OpNode], bool]) -> Task:
    """Write the element-wise steps under `root` as one program."""
    visited: dict[OpNode, None] = {}
    _visit(root, is_panel, visited)
    constants = [step for step in visited if step.action is None]
    lines = [step for step in visited if step.action is not None]
    registers = {step: i for i, step in enumerate(constants)}
    last_line = {x: step for step in lines for x in step.inputs}
    panels: dict[OpNode, int] = {}
    free: list[int] = []
    program = []
    for step in lines:
        if is_panel(step):
            op, operands = Op.LOAD, [panels.setdefault(step, len(panels))]
        elif step.action is Op.LOAD:
            op, operands = Op.LOAD, [panels.setdefault(step.inputs[0], len(panels)), int(step.numbers[0])]
        else:
            assert isinstance(step.action, Op)
            op, operands = step.action, [registers[x] for x in step.inputs]
            free += {registers[x] for x in step.inputs if last_line[x] == step and x.action is not None}
        registers[step] = free.pop() if free else max(registers.values(), default=-1) + 1
        program.append([op.value, registers[step], *operands, 0, 0][:5])
    launch = partial(run_program, np.array(program, np.int64).reshape(-1, 5), max(registers.values()) + 1)
    delayed = {step.inputs[0] for step in lines if step.action is Op.LOAD}
    numbers = tuple(step.numbers[0] for step in constants)
    return Task(root, launch, tuple(panels), numbers, tuple(x for x in panels if x not in delayed))
