"""Steps: the graph that operators are defined in. Each step gives a panel, and equal steps are one object."""

import math
import threading
from dataclasses import dataclass
from typing import TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from sim_adapters.local.engine.kernels.elementwise import Op
from sim_adapters.local.engine.kernels.launch import Launch


@dataclass(frozen=True, slots=True)
class FieldInput:
    name: str
    vector: bool = False


Action: TypeAlias = Op | Launch | FieldInput | None

_LIVING: "WeakValueDictionary[object, OpNode]" = WeakValueDictionary()
_LOCK = threading.Lock()
_LARGEST = float(np.finfo(np.float32).max)


class OpNode:
    """An action on inputs. No action is a constant, an `Op` is element-wise, and the rest launch a kernel."""

    __slots__ = ("__weakref__", "action", "inputs", "numbers")
    action: Action
    inputs: tuple["OpNode", ...]
    numbers: tuple[float, ...]

    def __new__(cls, action: Action, inputs: tuple["OpNode", ...] = (), numbers: tuple[float, ...] = ()) -> "OpNode":
        step = super().__new__(cls)
        step.action, step.inputs, step.numbers = action, inputs, numbers
        with _LOCK:
            return _LIVING.setdefault((action, inputs, numbers), step)

    @property
    def constant(self) -> float | None:
        return self.numbers[0] if self.action is None else None

    def __add__(self, other: "Operand") -> "OpNode":
        return apply(Op.ADD, self, other)

    def __sub__(self, other: "Operand") -> "OpNode":
        return apply(Op.SUBTRACT, self, other)

    def __mul__(self, other: "Operand") -> "OpNode":
        return apply(Op.MULTIPLY, self, other)

    def __truediv__(self, other: "Operand") -> "OpNode":
        return apply(Op.DIVIDE, self, other)

    def __lt__(self, other: "Operand") -> "OpNode":
        return apply(Op.LESS, self, other)

    def __gt__(self, other: "Operand") -> "OpNode":
        return apply(Op.LESS, other, self)

    def __abs__(self) -> "OpNode":
        return apply(Op.ABS, self)


Operand: TypeAlias = OpNode | float


def as_step(operand: Operand) -> OpNode:
    """A number becomes a constant, in single precision like everything else."""
    if isinstance(operand, OpNode):
        return operand
    return OpNode(None, numbers=(float(np.float32(operand)) if abs(operand) <= _LARGEST else math.nan,))


def apply(op: Op, *operands: Operand) -> OpNode:
    return OpNode(op, tuple(map(as_step, operands)))


def delay(x: OpNode, lookback: int) -> OpNode:
    return OpNode(Op.LOAD, (x,), (lookback,)) if lookback else x
