"""What every kernel is given, and how its work is shared between threads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sim_adapters.local.engine.simd.lanes import WIDTH

Panel: TypeAlias = NDArray[np.float32]
Scratch: TypeAlias = NDArray[np.float32]
Numbers: TypeAlias = NDArray[np.float64]

_CACHE_LINE = 64


@dataclass(frozen=True, slots=True)
class KernelArgs:
    """One thread's part in filling `out`. Inputs are read-only, so that each kernel is compiled for one signature."""

    inputs: Sequence[NDArray[Any]]
    numbers: Numbers
    members: NDArray[np.uint8]
    out: Panel
    part: int
    parts: int

    def share(self, size: int, unit: int = 1) -> tuple[int, int]:
        """This thread's stretch of `size` things, which starts at a multiple of `unit`."""
        units = -(-size // unit)
        return units * self.part // self.parts * unit, min(size, units * (self.part + 1) // self.parts * unit)

    def three_inputs(self) -> list[Panel]:
        """The first stands in for those that an operator lacks."""
        return [*self.inputs, self.inputs[0], self.inputs[0]][:3]


Launch: TypeAlias = Callable[[KernelArgs], None]


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.flags.writeable = False
    return view


def aligned(rows: int, columns: int) -> NDArray[np.float32]:
    """An uninitialised array that starts on a cache line."""
    raw = np.empty(rows * columns * 4 + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + rows * columns * 4].view(np.float32).reshape(rows, columns)


def down_columns(kernel: Callable[..., None], scratch_lanes: Callable[[int, int, int], int]) -> Launch:
    """Launch a time-series kernel. `scratch_lanes(days, stocks, window)` counts its scratch, in lanes of singles.

    The first number of every such kernel is its window. Its last lanes overlap those before so as to end with the row,
    which must therefore be at least WIDTH long.
    """

    def launch(job: KernelArgs) -> None:
        days, stocks = job.out.shape
        inputs, out, (first, last) = job.three_inputs(), job.out, job.share(stocks, WIDTH)
        if first >= last:
            return
        if stocks < WIDTH:
            inputs, out = [read_only(np.pad(x, [(0, 0), (0, WIDTH - stocks)])) for x in inputs], aligned(days, WIDTH)
        scratch = aligned(scratch_lanes(days, stocks, min(days, int(job.numbers[0]))), WIDTH)
        kernel(*inputs, out, scratch, job.numbers, first, last)
        if stocks < WIDTH:
            job.out[:] = out[:, :stocks]

    return launch
