"""From steps to a plan: which panels to make, in what order, with element-wise steps fused."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from sim_adapters.local.engine.kernels.elementwise import Op, run_program
from sim_adapters.local.engine.kernels.launch import Launch
from sim_adapters.local.engine.steps import Field, Step

_FUSED_PANELS = 3
"""A fused chain holds all its inputs at once, so it is cut where it would read more computed panels than this."""


@dataclass(frozen=True, slots=True)
class Task:
    """One pass that makes the panel of `step`."""

    step: Step
    launch: Launch
    inputs: tuple[Step, ...]
    numbers: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Plan:
    tasks: list[Task]
    known: list[Step]
    """Steps whose panels are taken from the cache."""
    last_use: dict[Step, Task]
    panels: int
    """The most that are held at once."""


def is_field(step: Step) -> bool:
    return isinstance(step.action, Field)


def is_fusable(step: Step) -> bool:
    return step.action is None or isinstance(step.action, Op)


def make_plan(root: Step, cached: Container[Step]) -> Plan:
    cuts: set[Step] = set()

    @cache
    def reads(step: Step) -> frozenset[Step]:
        """The computed panels that a chain reads on account of this step."""
        if not is_fusable(step):
            return frozenset() if is_field(step) else frozenset([step])
        if step.action is Op.LOAD:
            return frozenset(x for x in step.inputs if not is_field(x))
        parts = {x: reads(x) for x in step.inputs}
        for x in sorted(parts, key=lambda x: -len(parts[x])):
            if len(frozenset().union(*parts.values())) > _FUSED_PANELS and len(parts[x]) > 1:
                cuts.add(x)
                parts[x] = frozenset([x])
        return frozenset().union(*parts.values())

    @cache
    def task(step: Step) -> Task:
        if callable(step.action):
            return Task(step, step.action, step.inputs, step.numbers)
        reads(step)
        return _fuse(step, lambda x: x is not step and (x in cuts or not is_fusable(x)))

    @cache
    def need(step: Step) -> int:
        """Making the most demanding input first keeps the fewest panels waiting (Sethi and Ullman)."""
        if is_field(step) or step in cached:
            return 0
        needs = sorted(filter(None, map(need, task(step).inputs)), reverse=True)
        return max([len(needs) + 1, *(waiting + own for waiting, own in enumerate(needs))])

    tasks: list[Task] = []
    known: list[Step] = []

    @cache
    def schedule(step: Step) -> None:
        if step in cached:
            known.append(step)
        elif not is_field(step):
            for x in sorted(task(step).inputs, key=need, reverse=True):
                schedule(x)
            tasks.append(task(step))

    schedule(root)
    last_use = {x: each for each in tasks for x in each.inputs if not is_field(x)}
    held = most = len(known)
    for each in tasks:
        most = max(most, held + 1)
        held += 1 - sum(last_use.get(x) is each for x in set(each.inputs))
    return Plan(tasks, known, last_use, most)


def _fuse(root: Step, is_panel: Callable[[Step], bool]) -> Task:
    """Write the element-wise steps under `root` as one program."""
    constants: list[Step] = []
    lines: list[Step] = []

    @cache
    def visit(step: Step) -> None:
        if step.action is None:
            constants.append(step)
            return
        if not is_panel(step) and step.action is not Op.LOAD:
            for x in step.inputs:
                visit(x)
        lines.append(step)

    visit(root)
    registers = {step: i for i, step in enumerate(constants)}
    last_line = {x: step for step in lines for x in step.inputs}
    panels: dict[Step, int] = {}
    free: list[int] = []
    program = np.zeros((len(lines), 5), np.int64)
    for line, step in zip(program, lines, strict=True):
        if is_panel(step):
            op, operands = Op.LOAD, [panels.setdefault(step, len(panels))]
        elif step.action is Op.LOAD:
            op, operands = Op.LOAD, [panels.setdefault(step.inputs[0], len(panels)), int(step.numbers[0])]
        else:
            assert isinstance(step.action, Op)
            op, operands = step.action, [registers[x] for x in step.inputs]
            free += {registers[x] for x in step.inputs if last_line[x] == step and x.action is not None}
        registers[step] = free.pop() if free else max(registers.values(), default=-1) + 1
        line[: 2 + len(operands)] = op, registers[step], *operands
    return Task(root, partial(run_program, program), tuple(panels), tuple(step.numbers[0] for step in constants))
