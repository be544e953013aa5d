"""The time to choose a parent and complete a node, as the tree grows.

Ten nodes are pending at all times, scores are random, and each figure is the mean over the 500 nodes before that size.
"""

import time
from collections import deque
from random import Random
from typing import get_args

from scheduler.policies import select
from scheduler.rules import Rules, RuleSet
from scheduler.tree import Tree

SIZES = (1_000, 10_000)
MEASURED = 500


def microseconds(rules: RuleSet) -> list[float]:
    tree, luck, pending, seconds = Tree(Rules(rules)), Random(0), deque[str](), []
    for _ in range(SIZES[-1]):
        began = time.perf_counter()
        pending.append(tree.dispatch(select(tree).parents[0]))
        if len(pending) > 10:
            tree.complete(pending.popleft(), luck.gauss(1, 0.5))
        seconds.append(time.perf_counter() - began)
    return [sum(seconds[size - MEASURED : size]) / MEASURED * 1e6 for size in SIZES]


if __name__ == "__main__":
    print(f"| Rules | {' | '.join(f'At {size:,} nodes, µs' for size in SIZES)} |\n|---|--:|--:|")
    for name in get_args(RuleSet):
        print(f"| {name} | {' | '.join(f'{each:.0f}' for each in microseconds(name))} |")
