"""Sorting several lists at once, one in each lane, with a bitonic network.

No branch depends on the keys, and no key changes lanes. Up to three rounds of the network are done on each trip through
the registers.
"""

from collections.abc import Callable
from typing import Any

from sim_adapters.local.engine.simd.jit import inlined, subroutine
from sim_adapters.local.engine.simd.lanes import WIDTH, Builder, greater, lesser, primitive, types
from sim_adapters.local.engine.simd.pointers import Pointer, get, put

_TILE = 512
"""This many keys in each lane fit in the first-level cache."""


def _network(size: int, *rounds: int) -> Callable[..., Any]:
    """A piece of network on `size` keys. A round orders each key i with key i ^ round."""

    def emit(code: Builder, keys: Any, low: Any, high: Any, step: Any) -> None:
        """Half of the keys start at `low` and half at `high`, each `step` after the last."""
        places = [code.add(start, code.mul(step, step.type(i))) for start in (low, high) for i in range(size // 2)]
        held = [get(code, keys, place) for place in places]
        for other in rounds:
            held = [
                (lesser if i < i ^ other else greater)(code, held[min(i, i ^ other)], held[max(i, i ^ other)])
                for i in range(size)
            ]
        for place, lanes in zip(places, held, strict=True):
            put(code, keys, place, lanes)

    return primitive(lambda keys, *places: types.none(keys, types.int64, types.int64, types.int64))(emit)


sort_8, _clean_8 = _network(8, 1, 3, 1, 7, 2, 1), _network(8, 4, 2, 1)
_fold_2, _fold_4, _fold_8 = _network(2, 1), _network(4, 3, 1), _network(8, 7, 2, 1)


@inlined
def _merge(keys: Pointer, start: int, end: int, size: int, step: int) -> None:
    """Merge sorted halves into runs of `size`, as far as keys that are `step` apart."""
    while start + (size >> 1) < end:
        for i in range(0, step, WIDTH):
            low, high = start + i, start + (size >> 1) + step - WIDTH - i
            if size == 2 * step:
                _fold_2(keys, low, high, step)
            elif size == 4 * step:
                _fold_4(keys, low, high, step)
            else:
                _fold_8(keys, low, high, step)
        start += size


@inlined
def _clean(keys: Pointer, start: int, end: int, step: int) -> None:
    while start < end:
        for low in range(start, start + step, WIDTH):
            _clean_8(keys, low, low + 4 * step, step)
        start += 8 * step


@subroutine
def sort(keys: Pointer, end: int, last: Any) -> None:
    """Sort `keys[:end]`, which is padded to a power of two with `last`, lanes of a key that no other exceeds."""
    padded, tile = 8 * WIDTH, _TILE * WIDTH
    while padded < end:
        padded *= 2
    for i in range(end, padded, WIDTH):
        put(keys, i, last)
    for start in range(0, end, tile):
        stop, size, step = min(start + tile, end), 16 * WIDTH, 8 * WIDTH
        for i in range(start, stop, 8 * WIDTH):
            sort_8(keys, i, i + 4 * WIDTH, WIDTH)
        while size <= min(tile, padded):
            _merge(keys, start, stop, size, step)
            if step > 8 * WIDTH:
                _clean(keys, start, stop, 8 * WIDTH)
            _clean(keys, start, stop, WIDTH)
            size, step = 2 * size, step * 8 if size == 8 * step else step
    size, step = 2 * tile, tile
    while size <= padded:
        _merge(keys, 0, end, size, step)
        finer = step >> 3
        while finer >= tile:
            _clean(keys, 0, end, finer)
            finer >>= 3
        for start in range(0, end, tile):
            stop = min(start + tile, end)
            _clean(keys, start, stop, 64 * WIDTH)
            _clean(keys, start, stop, 8 * WIDTH)
            _clean(keys, start, stop, WIDTH)
        size, step = 2 * size, step * 8 if size == 8 * step else step
