"""Ranks the trials of the graph as parents: by Pareto front, and within a front by how far each stands from others."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scheduler.graph import UTILITIES, TrialGraph
from scheduler.likeness import Values
from scheduler.rules import Rules

_DECIMALS = 7
"""Utilities are compared at so many, so that what is left of the propagation's error decides nothing."""


@dataclass(frozen=True)
class Pick:
    """A trial that may be the next node's parent, and the figures that rank it."""

    trial: str
    front: int
    """1 if no other trial is at least as good in all three utilities and better in one, 2 if only those are, ..."""
    front_size: int
    crowding: float | None
    """How far apart its neighbours on the front are. None stands for infinity: it is at an end of the front."""
    own: dict[str, float]
    propagated: dict[str, float]
    attempts: int
    """How many nodes were built on it before."""
    among: int
    """How many trials had attempts left."""
    passed_over: int
    """How many ranked higher, but were the parents of pending nodes."""


def rank_trials(graph: TrialGraph, rules: Rules, salt: str) -> Iterator[Pick]:
    """The trials that have attempts left and no pending child, the best first. Ties go by a hash with `salt`."""
    left = np.flatnonzero(graph.attempts < rules.attempts)
    busy = set(graph.at_work.values()) if rules.pending else set()
    utilities, passed_over = graph.utilities[left].round(_DECIMALS), 0
    for depth, front in enumerate(fronts(utilities), 1):
        order = sorted(
            (-distance, hashlib.sha256(f"{salt}/{graph.names[number]}".encode()).digest(), number)
            for number, distance in zip(left[front].tolist(), crowding(utilities[front]).tolist(), strict=True)
        )
        for nearness, _, number in order:
            if number in busy:
                passed_over += 1
                continue
            yield Pick(
                trial=graph.names[number],
                front=depth,
                front_size=len(front),
                crowding=None if math.isinf(nearness) else round(abs(nearness), 4),
                own=dict(zip(UTILITIES, graph.own[number].round(4).tolist(), strict=True)),
                propagated=dict(zip(UTILITIES, graph.utilities[number].round(4).tolist(), strict=True)),
                attempts=int(graph.attempts[number]),
                among=len(left),
                passed_over=passed_over,
            )


def fronts(points: Values) -> Iterator[NDArray[np.intp]]:
    """The places of the rows that no other dominates, then of those that only these dominate, and so on."""
    left = np.arange(len(points))
    columns = np.ascontiguousarray(points.T)
    # No point is dominated by one with a lower sum. Scaled so, the highest sums also dominate the most.
    spreads = columns.std(axis=1, keepdims=True) if len(points) else 1.0
    sums = (columns / np.where(spreads, spreads, 1)).sum(axis=0)
    while len(left):
        contenders, values, found = left, columns[:, left], []
        while len(contenders):
            best = values[:, sums[contenders].argmax(), None]
            beaten = (values <= best).all(axis=0)
            found.append(contenders[(values == best).all(axis=0)])
            contenders, values = contenders[~beaten], values.compress(~beaten, axis=1)
        front = np.sort(np.concatenate(found))
        yield front
        left = np.setdiff1d(left, front, assume_unique=True)


def crowding(front: Values) -> Values:
    """For each row, the gaps between its two neighbours in each column, as shares of that column's range."""
    distances = np.zeros(len(front))
    for column in front.T:
        order = np.argsort(column, kind="stable")
        rising = column[order]
        if span := rising[-1] - rising[0]:
            distances[order[1:-1]] += (rising[2:] - rising[:-2]) / span
            distances[order[[0, -1]]] = np.inf
    return distances
