"""Steps: the graph that operators are defined in. Each step gives a panel, and equal steps have equal keys."""

import hashlib
import math
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from sim_adapters.local.engine.kernels.elementwise import Op
from sim_adapters.local.engine.kernels.launch import Launch


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    vector: bool = False


@dataclass(frozen=True, slots=True)
class Step:
    """An action on inputs. No action is a constant, an `Op` is element-wise, and the rest launch a kernel."""

    action: Op | Launch | Field | None = field(compare=False)
    inputs: tuple["Step", ...] = field(compare=False, default=(), repr=False)
    numbers: tuple[float, ...] = field(compare=False, default=())
    key: bytes = field(init=False)

    def __post_init__(self) -> None:
        text = repr((self.action, [x.key for x in self.inputs], [float(number) for number in self.numbers]))
        object.__setattr__(self, "key", hashlib.blake2b(text.encode("utf-8"), digest_size=16).digest())

    @property
    def constant(self) -> float | None:
        return self.numbers[0] if self.action is None else None

    def __add__(self, other: "Operand") -> "Step":
        return apply(Op.ADD, self, other)

    def __sub__(self, other: "Operand") -> "Step":
        return apply(Op.SUBTRACT, self, other)

    def __mul__(self, other: "Operand") -> "Step":
        return apply(Op.MULTIPLY, self, other)

    def __truediv__(self, other: "Operand") -> "Step":
        return apply(Op.DIVIDE, self, other)

    def __lt__(self, other: "Operand") -> "Step":
        return apply(Op.LESS, self, other)

    def __gt__(self, other: "Operand") -> "Step":
        return apply(Op.LESS, other, self)

    def __abs__(self) -> "Step":
        return apply(Op.ABS, self)


Operand: TypeAlias = Step | float


def as_step(operand: Operand) -> Step:
    """A number becomes a constant, in single precision like everything else."""
    if isinstance(operand, Step):
        return operand
    with np.errstate(over="ignore"):
        value = float(np.float32(operand))
    return Step(None, numbers=(value if math.isfinite(value) else math.nan,))


def apply(op: Op, *operands: Operand) -> Step:
    return Step(op, tuple(map(as_step, operands)))


def delay(x: Step, lookback: int) -> Step:
    return Step(Op.LOAD, (x,), (lookback,)) if lookback else x
