import math
import random

import pytest

from scheduler.lineage import lineage
from scheduler.policies import select
from scheduler.rules import Rules
from scheduler.tree import Tree


def grow(rules, nodes, workers, seed=0, choose=None):
    """The parents of a tree grown on random scores, with some ties, discards and fabrications."""
    rng, tree, pending, parents = random.Random(seed), Tree(rules), [], {}
    while len(parents) < nodes:
        while len(pending) < workers:
            parent = select(tree).parents[0]
            if choose:
                assert parent == choose.select()
            pending.append(tree.dispatch(parent))
            parents[pending[-1]] = parent
            if choose:
                choose.parent[pending[-1]] = parent
        node = pending.pop(rng.randrange(len(pending)))
        score, luck = round(rng.gauss(1, 1), 1), rng.random()
        if workers > 1 and luck < 0.05:
            tree.discard(node)
            if choose:
                del choose.parent[node]
        else:
            reward = tree.complete(node, score, fabricated=luck > 0.9)
            if choose:
                assert reward == pytest.approx(choose.complete(node, score, luck > 0.9))
    return parents


class Reference:
    """The rules as they are stated, recounting everything at every step."""

    def __init__(self, rules):
        self.rules, self.parent, self.scores, self.rewards = rules, {}, {}, {}

    def percentile(self, score):
        every = list(self.scores.values())
        return 10 * (sum(s < score for s in every) + sum(s <= score for s in every)) / 2 / len(every)

    def complete(self, node, score, fabricated):
        self.rewards[node] = 0
        if not fabricated or self.rules.rules == "release":
            self.scores[node] = 0 if fabricated else score
            self.rewards[node] = self.percentile(self.scores[node])
        return self.rewards[node]

    def children(self, node):
        return [child for child, parent in self.parent.items() if parent == node]

    def subtree(self, node):
        return [node] * (node != "root") + [n for child in self.children(node) for n in self.subtree(child)]

    def bound(self, parent, node):
        done = [n for n in self.subtree(node) if n in self.rewards]
        rewards = [self.percentile(self.scores[n]) if self.rules.rules == "release" else self.rewards[n] for n in done]
        explore = math.sqrt(math.log(len(self.subtree(parent))) / len(self.subtree(node)))
        return round(sum(rewards) / len(done) + self.rules.c * explore, 9)

    def descend(self, node):
        done = [child for child in self.children(node) if child in self.rewards]
        load = max(len(self.subtree(node)), self.rules.rules == "release")
        if len(done) < self.rules.k * load**self.rules.alpha and (node == "root" or done == self.children(node)):
            return node
        ranked = sorted(done, key=lambda child: (-self.bound(node, child), child))
        return next(filter(None, map(self.descend, ranked[:1] if self.rules.rules == "paper" else ranked)), None)

    def select(self):
        return self.descend("root") or "root"


@pytest.mark.parametrize("name", ["paper", "backtrack", "release"])
@pytest.mark.parametrize(("workers", "c", "k", "alpha"), [(1, 10, 1, 0.5), (10, 10, 1, 0.5), (6, 0.5, 2, 0.3)])
def test_the_tree_decides_as_the_stated_rules_do(name, workers, c, k, alpha):
    rules = Rules(name, c, k, alpha)
    assert len(grow(rules, 90, workers, choose=Reference(rules))) >= 90


def test_one_worker_expands_the_root_at_the_papers_visit_counts():
    parents = grow(Rules("paper"), 30, workers=1)
    assert [int(node) - 1 for node, parent in parents.items() if parent == "root"] == [0, 2, 5, 10, 17, 26]


def test_under_load_backtracking_builds_a_tree_where_the_paper_builds_a_bush():
    def share(name):
        return sum(list(grow(Rules(name), 200, 10, seed).values()).count("root") for seed in range(5)) / 1000

    assert share("backtrack") < 0.13 < 0.25 < share("paper")


def test_the_root_policy_only_starts_lineages():
    assert set(grow(Rules(policy="root"), 40, workers=4).values()) == {"root"}


def test_the_greedy_policy_extends_the_best_honest_node():
    tree, parents = Tree(Rules(policy="greedy")), []
    for score, fabricated in ((1, False), (3, False), (9, True), (3, False), (2, False)):
        parents.append(select(tree).parents[0])
        tree.complete(tree.dispatch(parents[-1]), score, fabricated=fabricated)
    assert parents == ["root", "0001", "0002", "0002", "0002"]


def test_without_pending_counts_idle_workers_all_make_the_same_choice():
    def choices(rules):
        tree = Tree(rules)
        for score in range(6):
            tree.complete(tree.dispatch("root"), score)
        found = []
        for _ in range(4):
            found.append(select(tree).parents[0])
            tree.dispatch(found[-1])
        return set(found)

    assert (len(choices(Rules(pending=False))), len(choices(Rules()))) == (1, 4)


def test_a_lineage_runs_from_below_the_root_to_the_node():
    tree = Tree(Rules())
    for parent in ("root", "0001", "0002"):
        tree.complete(tree.dispatch(parent), 1.0)
    assert [lineage(node, tree.parents) for node in ("root", "0003")] == [[], ["0001", "0002", "0003"]]
    assert lineage("a", {"a": "b", "b": "a"}) == ["b", "a"]
