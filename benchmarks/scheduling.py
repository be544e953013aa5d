"""The time to choose a parent and complete a node, as the tree grows.

Ten nodes are pending at all times, scores are random, and each figure is the mean over the 500 nodes before that size.

For the policy `pareto`, each node brings 30 made-up trials in overlapping families, so that nearly every trial has all
its edges, and every third node changes one of 40 references. Each figure is the median of 10 nodes, in CPU time.
To save minutes, most trials between the two sizes get their edges by chance, as many as the others have.
"""

import time
from collections import deque
from itertools import islice
from random import Random
from statistics import median
from typing import get_args

import numpy as np

from scheduler.graph import Growth, TrialGraph, Vertex
from scheduler.likeness import SIGNATURE_BITS, Likeness, Values, signature_of
from scheduler.pareto import fronts
from scheduler.policies import select
from scheduler.rules import Rules, RuleSet
from scheduler.tree import Tree

SIZES = (1_000, 10_000)
MEASURED = 500
TRIALS = (3_000, 30_000)


def microseconds(rules: RuleSet) -> list[float]:
    tree, luck, pending, seconds = Tree(Rules(rules)), Random(0), deque[str](), []
    for _ in range(SIZES[-1]):
        began = time.perf_counter()
        pending.append(tree.dispatch(select(tree).parents[0]))
        if len(pending) > 10:
            tree.complete(pending.popleft(), luck.gauss(1, 0.5))
        seconds.append(time.perf_counter() - began)
    return [sum(seconds[size - MEASURED : size]) / MEASURED * 1e6 for size in SIZES]


def made_up_trial(name: str, origin: str | None, families: np.ndarray, luck: np.random.Generator) -> Vertex:
    own = luck.choice(len(families), 2, replace=False)
    parts = {*(int(family) * 4 + part for family in own for part in range(4)), int(luck.integers(1000, 10**9))}
    values = families[own].sum(axis=0) + luck.normal(size=families.shape[1])
    quality = round(abs(luck.normal(0, 1.3)), 2)
    return Vertex(name, origin, quality, max(quality - 2.5, 0), tuple(parts), signature_of(values))


class HurriedLikeness(Likeness):
    """While it has `luck`, each trial is like a few others by chance."""

    luck: np.random.Generator | None = None

    def to_all(self, number: int) -> Values:
        if not self.luck:
            return super().to_all(number)
        found = np.zeros((2, number + 1))
        found[[[0], [1]], self.luck.integers(number, size=(2, 32))] = self.luck.uniform(0.2, 0.6, (2, 32))
        return found


def fill(tree: Tree, likeness: HurriedLikeness, count: int, luck: np.random.Generator) -> None:
    """Add so many trials as one node's."""
    node, likeness.luck = tree.dispatch("root"), luck
    trials = [
        Vertex(f"{node}/{n}", f"{node}/{n // 3}", quality, max(quality - 2.5, 0), (n % 240, -n - 1), signature)
        for n, quality in enumerate(np.abs(luck.normal(0, 1.3, count)).round(2).tolist())
        for signature in [luck.bytes(SIGNATURE_BITS // 8)]
    ]
    tree.complete(node, 1.0, growth=Growth(tuple(trials), ()))
    likeness.luck = None


def time_pareto() -> None:
    tree, luck, pending = Tree(Rules(policy="pareto")), np.random.default_rng(0), deque[tuple[str, str | None]]()
    graph = tree.graph = TrialGraph(likeness := HurriedLikeness())
    families, references, times = luck.normal(size=(60, 1000)), deque[str](maxlen=40), []
    print(
        "\n| Trials | Edges and novelty, ms | Propagation, ms | Ranking, ms | The last two | Picks on the exact front |"
    )
    print("|--:|--:|--:|--:|--:|--:|")
    decision, exact = select(tree), []
    while len(graph.names) < TRIALS[-1]:
        pending.append((tree.dispatch(decision.parents[0], decision.trial), decision.trial))
        if len(pending) < 10:
            continue
        node, parent = pending.popleft()
        trials = [made_up_trial(f"{node}/{n}", parent if n < 12 else None, families, luck) for n in range(30)]
        if int(node) % 3 == 0:
            references.append(max(trials, key=lambda trial: trial.quality).name)
        tree.complete(node, 1.0)
        clock = [time.process_time()]
        graph.grow(node, Growth(tuple(trials), tuple(references)), tree.rules)
        clock.append(time.process_time())
        graph.propagate(tree.rules)
        clock.append(time.process_time())
        decision = select(tree)
        clock.append(time.process_time())
        if decision.pick and any(0 <= size - len(graph.names) < 10 * 30 for size in TRIALS):
            times.append(np.diff(clock) * 1e3)
            exact.append(is_on_exact_front(tree, decision.pick.trial, decision.pick.front))
        if len(graph.names) in TRIALS:
            choices = [each[1:].sum() for each in times]
            parts = " | ".join(f"{each:.0f}" for each in np.median(times, axis=0))
            choice = f"{median(choices):.0f}, at most {max(choices):.0f}"
            print(f"| {len(graph.names):,} | {parts} | {choice} | {sum(exact)} of {len(exact)} |")
            times, exact = [], []
        if len(graph.names) == TRIALS[0]:
            fill(tree, likeness, TRIALS[1] - TRIALS[0] - 20 * 30, luck)
            graph.grow(node, Growth((), tuple(references)), tree.rules)
            graph.propagate(tree.rules, most=100)


def is_on_exact_front(tree: Tree, trial: str, depth: int) -> bool:
    """Whether a pick is on that front or a better one, too, once the propagation has run to its end."""
    graph, before = tree.graph, tree.graph.utilities
    graph.propagate(tree.rules, most=100)
    exact, graph.utilities = graph.utilities, before
    left = np.flatnonzero(graph.attempts < tree.rules.attempts)
    return any(graph.numbers[trial] in left[front] for front in islice(fronts(exact[left]), depth))


if __name__ == "__main__":
    print(f"| Rules | {' | '.join(f'At {size:,} nodes, µs' for size in SIZES)} |\n|---|--:|--:|")
    for name in get_args(RuleSet):
        print(f"| {name} | {' | '.join(f'{each:.0f}' for each in microseconds(name))} |")
    time_pareto()
