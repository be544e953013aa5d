"""How alike trials are, in their expressions and in their values. Both follow from whole numbers in the log."""

from array import array
from collections import defaultdict
from collections.abc import Collection
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
A = TypeVar("A", bound=NDArray[Any])

SIGNATURE_BITS = 4096
"""So many give a correlation with a standard error of at most 0.025."""


def signature_of(series: NDArray[np.floating[Any]]) -> bytes:
    """The signs of fixed random projections of a centred series. The share on which two differ gives their angle."""
    length = 2 * SIGNATURE_BITS
    scrambled = series * (np.random.PCG64(0).random_raw(len(series)) % 2 * 2.0 - 1)
    waves = np.fft.rfft(np.bincount(np.arange(len(series)) % length, scrambled, length))[1 : SIGNATURE_BITS // 2 + 1]
    return np.packbits(np.concatenate([waves.real, waves.imag]) > 0).tobytes()


def with_room(rows: A, count: int) -> A:
    """The array itself if it has `count` rows, or else a longer copy that ends in zeros."""
    if len(rows) >= count:
        return rows
    longer = np.zeros_like(rows, shape=(2 * count, *rows.shape[1:]))
    longer[: len(rows)] = rows
    return cast(A, longer)


class Likeness:
    """Compares a trial with all others at once. Trials are numbered from 0, in the order in which they are added."""

    def __init__(self) -> None:
        self._parts: list[Collection[int]] = []
        self._sizes = array("q")
        self._holders: defaultdict[int, array[int]] = defaultdict(lambda: array("q"))
        self._signatures = np.zeros((2, SIGNATURE_BITS // 64), np.uint64, order="F")
        self._unknown: list[int] = []
        self._sizes_of_correlation = np.abs(np.cos(np.linspace(0, np.pi, SIGNATURE_BITS + 1))).round(4)

    def add(self, parts: Collection[int], signature: bytes | None) -> None:
        """Take in the next trial: a number for each distinct subtree of its expression, and its `signature_of`."""
        number = len(self._parts)
        self._parts.append(parts)
        self._sizes.append(len(parts))
        for part in parts:
            self._holders[part].append(number)
        self._signatures = with_room(self._signatures, number + 1)
        if signature:
            self._signatures[number] = np.frombuffer(signature, np.uint64)
        else:
            self._unknown.append(number)

    def to_all(self, number: int) -> Values:
        """Two rows: the Jaccard index of the subtrees, and the size of the correlation, which is NaN if unknown."""
        count, parts = len(self._parts), self._parts[number]
        shared = np.bincount(np.concatenate([self._holders[part] for part in parts]), minlength=count)
        found = np.full((2, count), np.nan)
        found[0] = shared / (np.array(self._sizes) + len(parts) - shared)
        if number not in self._unknown:
            differing = np.bitwise_count(self._signatures[:count] ^ self._signatures[number])
            found[1] = self._sizes_of_correlation[differing.sum(axis=1, dtype=np.uint16)]
            found[1, self._unknown] = np.nan
        return found
