"""Policies: how the parent of the next node is chosen.

To add one, write a `Policy`, list it in `POLICIES`, and add its name to `PolicyName` in `rules.py`.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scheduler.pareto import Pick, rank_trials
from scheduler.rules import ROOT, PolicyName
from scheduler.tree import Tree, node_id, node_number

TIE = 1e-9
"""Bounds and rewards that differ by no more than this count as equal."""
RIVALS_KEPT = 3
"""How many of the highest bounds a decision records at each level."""
FIRST_LINEAGES = 2
"""The policy `pareto` begins so many before it picks a trial."""


@dataclass(frozen=True)
class DescentStep:
    """One step down the tree: the child that was taken, and the highest upper confidence bounds among its siblings."""

    node: str
    child: str
    bounds: dict[str, float]


@dataclass(frozen=True)
class Decision:
    """What the next node builds on, and why. It becomes a child of the first of `parents`."""

    parents: tuple[str, ...]
    descent: tuple[DescentStep, ...] = ()
    dead_end: bool = False
    """No node that could take a child was reached, so a new lineage begins."""
    pick: Pick | None = None
    """The trial of the parent that the node builds on, if the policy picks one."""

    @property
    def trial(self) -> str | None:
        """That trial's name."""
        return self.pick.trial if self.pick else None


Policy = Callable[[Tree], Decision]
"""Chooses, and changes nothing. The same tree must always give the same decision, so that a log can be replayed."""


def select_ucb(tree: Tree) -> Decision:
    """From the root, follow the highest upper confidence bound to the first node that may take another child."""
    values = tree.values()
    descent: list[DescentStep] = []

    def descend(node: int) -> int | None:
        if is_eligible(tree, node):
            return node
        for child, bounds in _best_first(tree, node, values):
            descent.append(DescentStep(node_id(node), node_id(child), bounds))
            found = descend(child)
            if found is not None or not tree.rules.backs_up:
                return found
            descent.pop()
        return None

    found = descend(0)
    return Decision((node_id(found or 0),), tuple(descent), dead_end=found is None)


def select_root(tree: Tree) -> Decision:
    """Always begin a new lineage."""
    return Decision((ROOT,))


def select_greedy(tree: Tree) -> Decision:
    """Always extend the node with the best score."""
    return Decision((node_id(tree.best),))


def select_pareto(tree: Tree) -> Decision:
    """Build on the best free trial of the graph. The root widens as in the tree, for seeds and directions."""
    lineages = len(tree.children[0]) + tree.pending_children[0] * tree.rules.pending
    if lineages < max(FIRST_LINEAGES, tree.rules.width(tree.load(0))):
        return Decision((ROOT,))
    graph = tree.graph
    if pick := next(rank_trials(graph, tree.rules, salt=node_id(len(tree.children))), None):
        return Decision((graph.nodes[graph.numbers[pick.trial]],), pick=pick)
    return Decision((ROOT,), dead_end=True)


POLICIES: dict[PolicyName, Policy] = {
    "tree": select_ucb,
    "root": select_root,
    "greedy": select_greedy,
    "pareto": select_pareto,
}


def select(tree: Tree) -> Decision:
    """The decision of the policy that the tree's rules name."""
    return POLICIES[tree.rules.policy](tree)


def is_eligible(tree: Tree, node: int) -> bool:
    """Progressive widening: whether a node has fewer children than its visits allow, and none that is pending."""
    free = node == 0 or not (tree.pending_children[node] and tree.rules.pending)
    return free and len(tree.children[node]) < tree.rules.width(tree.load(node))


def ucb_score(tree: Tree, node: str) -> float:
    """The upper confidence bound that a completed node has among its siblings."""
    parent = node_number(tree.parents[node])
    return float(_bounds(tree, parent, np.array([node_number(node)]), tree.values())[0])


def _bounds(tree: Tree, node: int, children: NDArray[np.int64], values: NDArray[np.float64]) -> NDArray[np.float64]:
    visits = np.frombuffer(tree.completed, np.int64)[children]
    load = visits + np.frombuffer(tree.pending, np.int64)[children] * tree.rules.pending
    return np.asarray(values[children] / visits + tree.rules.c * np.sqrt(math.log(tree.load(node)) / load))


def _best_first(tree: Tree, node: int, values: NDArray[np.float64]) -> Iterator[tuple[int, dict[str, float]]]:
    """The completed children by falling bound, each with its own bound and those of its nearest rivals."""
    children = np.array(tree.children[node])
    if not len(children):
        return
    bounds = _bounds(tree, node, children, values)
    left = bounds.copy()
    rivals = [_take_best(left) for _ in range(min(RIVALS_KEPT, len(children)))]
    for turn in range(len(children)):
        best = rivals[turn] if turn < len(rivals) else _take_best(left)
        yield int(children[best]), {node_id(children[i]): float(bounds[i]) for i in (*rivals, best)}


def _take_best(bounds: NDArray[np.float64]) -> int:
    """Strike out the highest bound and give its place. The first of those that tie wins."""
    best = int(np.argmax(bounds >= bounds.max() - TIE))
    bounds[best] = -np.inf
    return best
