"""The search tree: select a parent, dispatch a child, then complete or discard it.

Nodes are numbered from 1 in the order of dispatch, and the root is 0. Their counts live in arrays, so that a root
with thousands of children is still weighed in microseconds.
"""

import math
from array import array
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scheduler.rules import ROOT, Rules

TIE = 1e-9
TOP_REWARD = 10.0
RIVALS_KEPT = 3


@dataclass(frozen=True)
class DescentStep:
    """One step of a descent: the child that was taken, and the highest upper confidence bounds among its siblings."""

    node: str
    child: str
    bounds: dict[str, float]


@dataclass(frozen=True)
class Decision:
    parent: str
    descent: tuple[DescentStep, ...]
    dead_end: bool
    """No eligible node was reached, so the root is expanded."""


def node_id(number: int) -> str:
    return f"{number:04d}" if number else ROOT


def _number(node: str) -> int:
    return 0 if node == ROOT else int(node)


class Tree:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self._parent = [0]
        self._children = [array("q")]  # the completed ones, by number
        self._busy = [0]  # pending direct children
        self._visits = array("q", [0])
        self._pending = array("q", [0])
        self._value = array("d", [0.0])
        self._open: set[str] = set()
        self._ranked: list[float] = []
        self._best = (-math.inf, 0)  # the highest score, and the first node to reach it
        # One entry for each completed node and each of its ancestors, for rules that recompute every reward.
        self._credited = array("q")
        self._credit_score = array("d")

    def __contains__(self, node: str) -> bool:
        return node == ROOT or (node.isdecimal() and int(node) < len(self._parent) and node == node_id(int(node)))

    def is_pending(self, node: str) -> bool:
        return node in self._open

    def visits(self, node: str) -> int:
        return self._visits[_number(node)]

    def ancestors(self, node: str) -> list[str]:
        """The lineage above a node, the parent last and the root left out."""
        return [node_id(n) for n in self._chain(_number(node))][-2:0:-1]

    def select(self) -> Decision:
        """Descend from the root to the first eligible node. Changes nothing."""
        if self.rules.policy != "tree":
            return Decision(node_id(self._best[1] if self.rules.policy == "greedy" else 0), (), dead_end=False)
        value = self._values()
        descent: list[DescentStep] = []

        def descend(node: int) -> int | None:
            if self._eligible(node):
                return node
            for child, bounds in self._best_first(node, value):
                descent.append(DescentStep(node_id(node), node_id(child), bounds))
                found = descend(child)
                if found is not None or not self.rules.backs_up:
                    return found
                descent.pop()
            return None

        found = descend(0)
        return Decision(node_id(found or 0), tuple(descent), dead_end=found is None)

    def dispatch(self, parent: str) -> str:
        """Make one pending child of `parent`, and give its id."""
        number = len(self._parent)
        self._parent.append(_number(parent))
        self._children.append(array("q"))
        for column in (self._busy, self._visits, self._pending, self._value):
            column.append(0)
        self._open.add(node_id(number))
        self._count_pending(number, 1)
        return node_id(number)

    def complete(self, node: str, score: float, *, fabricated: bool = False) -> float:
        """Back a pending node's percentile reward up its lineage, and give that reward."""
        self.discard(node)
        number, reward = _number(node), 0.0
        score = 0.0 if fabricated else score
        if not fabricated and score > self._best[0]:
            self._best = score, number
        if self.rules.reranks or not fabricated:
            insort(self._ranked, score)
            positions = bisect_left(self._ranked, score) + bisect_right(self._ranked, score)
            reward = TOP_REWARD * positions / 2 / len(self._ranked)
        insort(self._children[self._parent[number]], number)
        for ancestor in self._chain(number):
            self._visits[ancestor] += 1
            self._value[ancestor] += reward
            if self.rules.reranks:
                self._credited.append(ancestor)
                self._credit_score.append(score)
        return reward

    def discard(self, node: str) -> None:
        """Take back a pending node. It counts no visit, and its id is not used again."""
        self._open.remove(node)
        self._count_pending(_number(node), -1)

    def bound(self, node: str) -> float:
        """The upper confidence bound that a completed node has among its siblings."""
        number = _number(node)
        return float(self._bounds(self._parent[number], np.array([number]), self._values())[0])

    def _chain(self, node: int) -> Iterator[int]:
        yield node
        while node:
            node = self._parent[node]
            yield node

    def _count_pending(self, node: int, change: int) -> None:
        self._busy[self._parent[node]] += change
        for ancestor in self._chain(node):
            self._pending[ancestor] += change

    def _load(self, node: int) -> int:
        return self._visits[node] + self._pending[node] * self.rules.pending

    def _eligible(self, node: int) -> bool:
        free = node == 0 or not (self._busy[node] and self.rules.pending)
        return free and len(self._children[node]) < self.rules.width(self._load(node))

    def _values(self) -> NDArray[np.float64]:
        """The sum of each subtree's rewards."""
        if not (self.rules.reranks and self._ranked):
            return np.array(self._value)
        ranked, scores = np.array(self._ranked), np.array(self._credit_score)
        positions = np.searchsorted(ranked, scores, "left") + np.searchsorted(ranked, scores, "right")
        sums = np.bincount(np.array(self._credited), positions, len(self._parent))
        return np.asarray(sums * (TOP_REWARD / 2 / len(ranked)), dtype=np.float64)

    def _bounds(self, node: int, children: NDArray[np.int64], value: NDArray[np.float64]) -> NDArray[np.float64]:
        visits = np.frombuffer(self._visits, np.int64)[children]
        load = visits + np.frombuffer(self._pending, np.int64)[children] * self.rules.pending
        bounds: NDArray[np.float64] = value[children] / visits + self.rules.c * np.sqrt(
            math.log(self._load(node)) / load
        )
        return bounds

    def _best_first(self, node: int, value: NDArray[np.float64]) -> Iterator[tuple[int, dict[str, float]]]:
        """The completed children by falling bound, each with its own bound and those of its nearest rivals."""
        children = np.array(self._children[node])
        if not len(children):
            return
        bounds = self._bounds(node, children, value)
        left = bounds.copy()
        rivals: list[int] = []
        for _ in range(min(RIVALS_KEPT, len(children))):
            rivals.append(_take_best(left))
        for turn in range(len(children)):
            best = rivals[turn] if turn < len(rivals) else _take_best(left)
            yield int(children[best]), {node_id(children[i]): float(bounds[i]) for i in (*rivals, best)}


def _take_best(bounds: NDArray[np.float64]) -> int:
    """Strike out the highest bound and give its place. The first of those that tie wins."""
    best = int(np.argmax(bounds >= bounds.max() - TIE))
    bounds[best] = -np.inf
    return best
