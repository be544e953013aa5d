"""What every kernel is given, and how its work is shared between threads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sim_adapters.local.engine.simd.lanes import WIDTH
from sim_adapters.market.contents import read_only

Panel: TypeAlias = NDArray[np.float32]
Scratch: TypeAlias = NDArray[np.float32]
Numbers: TypeAlias = NDArray[np.float64]
Members: TypeAlias = NDArray[np.uint8]

_CACHE_LINE = 64


@dataclass(frozen=True, slots=True)
class KernelArgs:
    """What one thread needs to fill its part of `out`.

    `numbers` are the node's fixed parameters, `members` is the universe (empty for all stocks), and this is part `part`
    of `parts`. Inputs are read-only, so that each kernel is compiled for one signature.
    """

    inputs: Sequence[NDArray[Any]]
    numbers: Numbers
    members: Members
    out: Panel
    part: int
    parts: int

    def portion(self, size: int, unit: int = 1) -> tuple[int, int]:
        """The start and end of this thread's portion of `size` things. It starts at a multiple of `unit`."""
        units = -(-size // unit)
        return units * self.part // self.parts * unit, min(size, units * (self.part + 1) // self.parts * unit)

    def three_inputs(self) -> list[Panel]:
        """The inputs, padded to three by repeating the first, so that kernels share one signature."""
        return [*self.inputs, self.inputs[0], self.inputs[0]][:3]


Launch: TypeAlias = Callable[[KernelArgs], None]


class Operands(NamedTuple):
    """A kernel's arguments. A time-series kernel fills `out[:, first:last]`, and a group kernel `out[first:last]`."""

    x: Panel
    y: Panel
    z: Panel
    members: Members
    out: Panel
    scratch: Scratch
    numbers: Numbers
    first: int
    last: int


def aligned(rows: int, columns: int) -> NDArray[np.float32]:
    """An uninitialised array that starts on a cache line."""
    raw = np.empty(rows * columns * 4 + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + rows * columns * 4].view(np.float32).reshape(rows, columns)


def down_columns(kernel: Callable[..., None], scratch_lanes: Callable[[int, int, int], int]) -> Launch:
    """Make the launcher of a time-series kernel, whose threads each take some of the stocks.

    `scratch_lanes(days, stocks, window)` counts the kernel's scratch, in lanes of singles. The first number of every
    such kernel is its window. Its last lanes overlap those before so as to end with the row, so a market of fewer than
    WIDTH stocks is padded.
    """

    def launch(args: KernelArgs) -> None:
        days, stocks = args.out.shape
        inputs, out, (first, last) = args.three_inputs(), args.out, args.portion(stocks, WIDTH)
        if first >= last:
            return
        if stocks < WIDTH:
            inputs, out = [read_only(np.pad(x, [(0, 0), (0, WIDTH - stocks)])) for x in inputs], aligned(days, WIDTH)
        scratch = aligned(scratch_lanes(days, stocks, min(days, int(args.numbers[0]))), WIDTH)
        kernel(Operands._make([*inputs, args.members, out, scratch, args.numbers, first, last]))
        if stocks < WIDTH:
            args.out[:] = out[:, :stocks]

    return launch
