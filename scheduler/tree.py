"""The search tree and its counts: dispatch a child, then complete or discard it. `policies` chooses the parents.

Nodes are numbered from 1 in the order of dispatch, and the root is 0. Their counts live in arrays, so that a root
with thousands of children is still weighed in microseconds.
"""

import math
from array import array
from bisect import insort

import numpy as np
from numpy.typing import NDArray

from scheduler.graph import Growth, TrialGraph
from scheduler.lineage import lineage
from scheduler.rewards import percentile_reward, reranked_sums
from scheduler.rules import ROOT, Rules


def node_id(number: int) -> str:
    """A node's name, such as `0007`."""
    return f"{number:04d}" if number else ROOT


def node_number(node: str) -> int:
    """The inverse of `node_id`."""
    return 0 if node == ROOT else int(node)


class Tree:
    """The nodes of a search, each with the visits and the rewards of its subtree. Lists and arrays go by number."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.parents: dict[str, str] = {}
        self.children = [array("q")]
        """Each node's completed children."""
        self.pending_children = [0]
        self.completed = array("q", [0])
        """How many nodes of the subtree are completed: its visits."""
        self.pending = array("q", [0])
        """How many nodes of the subtree are at work."""
        self.best = 0
        """The first node to reach the highest score."""
        self.graph = TrialGraph()
        """The nodes' trials. It is empty unless the policy `pareto` has been in force."""
        self._best_score = -math.inf
        self._values = array("d", [0.0])
        self._paths: dict[str, list[int]] = {}  # of the pending nodes, from the root
        self._ranked: list[float] = []
        # One entry for each completed node and each of its ancestors, for rules that recompute every reward.
        self._credited = array("q")
        self._credited_scores = array("d")

    def __contains__(self, node: str) -> bool:
        return node == ROOT or node in self.parents

    def is_pending(self, node: str) -> bool:
        """Whether the node was dispatched, and is neither completed nor discarded."""
        return node in self._paths

    def visits(self, node: str) -> int:
        """How many nodes of its subtree are completed, itself included."""
        return self.completed[node_number(node)]

    def load(self, number: int) -> int:
        """A node's visits, with those that are still at work if the rules count them."""
        return self.completed[number] + self.pending[number] * self.rules.pending

    def values(self) -> NDArray[np.float64]:
        """The sum of each subtree's rewards."""
        if self.rules.reranks and self._ranked:
            return reranked_sums(self._ranked, self._credited_scores, self._credited, len(self.children))
        return np.array(self._values)

    def dispatch(self, parent: str, trial: str | None = None) -> str:
        """Make one pending child of `parent`, which may build on one `trial` of it, and give its id."""
        node = node_id(len(self.children))
        if trial:
            self.graph.begin(node, trial)
        self.parents[node] = parent
        self.children.append(array("q"))
        for column in (self.pending_children, self.completed, self.pending, self._values):
            column.append(0)
        self._paths[node] = [0, *map(int, lineage(node, self.parents))]
        self._count_pending(self._paths[node], 1)
        return node

    def complete(self, node: str, score: float, *, fabricated: bool = False, growth: Growth | None = None) -> float:
        """Back a pending node's percentile reward up its lineage, and give that reward."""
        path, reward = self._paths[node], 0.0
        self._settle(node, completed=True)
        if growth:
            self.graph.grow(node, growth, self.rules)
            self.graph.propagate(self.rules)
        score = 0.0 if fabricated else score
        if not fabricated and score > self._best_score:
            self._best_score, self.best = score, path[-1]
        if self.rules.reranks or not fabricated:
            insort(self._ranked, score)
            reward = percentile_reward(score, self._ranked)
        insort(self.children[path[-2]], path[-1])
        for number in path:
            self.completed[number] += 1
            self._values[number] += reward
            if self.rules.reranks:
                self._credited.append(number)
                self._credited_scores.append(score)
        return reward

    def discard(self, node: str) -> None:
        """Take back a pending node. It counts no visit, and its id is not used again."""
        self._settle(node, completed=False)

    def _settle(self, node: str, *, completed: bool) -> None:
        self._count_pending(self._paths.pop(node), -1)
        self.graph.settle(node, completed=completed)

    def _count_pending(self, path: list[int], change: int) -> None:
        self.pending_children[path[-2]] += change
        for number in path:
            self.pending[number] += change
