"""The symmetric, weighted edges of one kind between trials, and averaging over them."""

from collections.abc import Callable

import numpy as np

from scheduler.likeness import Values, with_room


class Relation:
    """Each trial names its `width` strongest edges of at least `least`. An edge stays while either end names it."""

    def __init__(self, width: int, least: float) -> None:
        self._width, self._least, self._count = width, least, 0
        self._named = np.zeros((0, width), np.int32)
        self._weights = np.zeros((0, width))
        # The weights again, halved where both ends name the edge, so that this plus its transpose is the relation.
        self._shares = np.zeros((0, width))
        self._weakest = np.zeros(0)

    def add(self, weights: Values, *, both_ways: bool = True) -> None:
        """Take in the next trial, with its weight to each earlier one. With `both_ways`, those may name it too."""
        new = self._count
        self._count += 1
        self._named, self._weights = with_room(self._named, new + 1), with_room(self._weights, new + 1)
        self._shares, self._weakest = with_room(self._shares, new + 1), with_room(self._weakest, new + 1)
        near = np.flatnonzero(weights >= self._least)
        namers = near[weights[near] > self._weakest[near]] if both_ways else near[:0]
        if len(near) > self._width:
            near = near[weights[near] >= np.partition(weights[near], -self._width)[-self._width]]
        named = near[np.argsort(-weights[near], kind="stable")[: self._width]]

        # Each namer gives up its weakest edge, the latest of equals, which the other end then holds alone.
        is_weakest = self._weights[namers] == self._weakest[namers, None]
        slots = np.where(is_weakest, self._named[namers], -1).argmax(axis=1)
        full = self._weakest[namers] > 0
        dropped = self._named[namers, slots][full]
        rows, places = np.nonzero(self._named[dropped] == namers[full, None])
        self._shares[dropped[rows], places] = self._weights[dropped[rows], places]

        self._named[namers, slots], self._weights[namers, slots] = new, weights[namers]
        self._shares[namers, slots] = weights[namers] / (1 + np.isin(namers, named))
        self._named[new, : len(named)], self._weights[new, : len(named)] = named, weights[named]
        self._shares[new, : len(named)] = weights[named] / (1 + np.isin(named, namers))
        changed = np.append(namers, new)
        self._weakest[changed] = self._weights[changed].min(axis=1)

    def averaging(self) -> Callable[[Values], Values]:
        """Gives each trial the weighted mean of its neighbours' rows, or its own row if it has no edge."""
        from scipy.sparse import csr_array

        count = self._count
        starts = np.arange(count + 1, dtype=np.int32) * self._width
        half = csr_array((self._shares[:count].ravel(), self._named[:count].ravel(), starts), shape=(count, count))
        totals = (half @ np.ones(count) + half.T @ np.ones(count))[:, None]
        alone = totals == 0
        return lambda values: (half @ values + half.T @ values + alone * values) / (totals + alone)
