"""The graph that operators are defined in. Each node stands for a panel of days by stocks.

Equal nodes are one object, so a part that expressions share is computed, and cached, once.
"""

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
    """The action of a node that reads a field of the market."""

    name: str
    vector: bool = False


Action: TypeAlias = Op | Launch | FieldInput | None

_LIVING: "WeakValueDictionary[object, OpNode]" = WeakValueDictionary()
_LOCK = threading.Lock()
_LARGEST = float(np.finfo(np.float32).max)


class OpNode:
    """An action applied to other nodes, with fixed `numbers` such as a window.

    The action is None for a constant, a `FieldInput` for a field, an `Op` for an element-wise instruction, and
    otherwise a function that launches a kernel. Python's arithmetic operators build element-wise nodes.
    """

    __slots__ = ("__weakref__", "action", "inputs", "numbers")
    action: Action
    inputs: tuple["OpNode", ...]
    numbers: tuple[float, ...]

    def __new__(cls, action: Action, inputs: tuple["OpNode", ...] = (), numbers: tuple[float, ...] = ()) -> "OpNode":
        node = super().__new__(cls)
        node.action, node.inputs, node.numbers = action, inputs, numbers
        with _LOCK:
            return _LIVING.setdefault((action, inputs, numbers), node)

    @property
    def constant(self) -> float | None:
        """The node's value if it is a constant, else None."""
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


def as_node(operand: Operand) -> OpNode:
    """Give a node as it is, and a number as a constant, in single precision like everything else."""
    if isinstance(operand, OpNode):
        return operand
    return OpNode(None, numbers=(float(np.float32(operand)) if abs(operand) <= _LARGEST else math.nan,))


def apply(op: Op, *operands: Operand) -> OpNode:
    """Give the node that applies an element-wise instruction to nodes or numbers."""
    return OpNode(op, tuple(map(as_node, operands)))


def delay(x: OpNode, lookback: int) -> OpNode:
    """Give the node for x as it was `lookback` days earlier."""
    return OpNode(Op.LOAD, (x,), (lookback,)) if lookback else x
