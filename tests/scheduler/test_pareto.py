import numpy as np
import pytest

from scheduler.graph import Growth, TrialGraph, Vertex
from scheduler.likeness import Likeness, signature_of
from scheduler.pareto import fronts, rank_trials
from scheduler.policies import select
from scheduler.relations import Relation
from scheduler.rules import Rules
from scheduler.tree import Tree

RULES = Rules(policy="pareto")
PAIRS = {"AB": (0.1, 0.3), "AC": (0.5, 0.6), "AE": (0.4, 0.5), "BD": (0.3, -0.7), "CE": (0.25, 0.4)}
PAIRS |= {"CF": (0.15, 0.2), "DF": (0, 0.05)}


class StatedLikeness:
    count = 0

    def add(self, parts, signature):
        self.count += 1

    def to_all(self, number):
        pairs = ("".join(sorted("ABCDEF"[number] + other)) for other in "ABCDEF"[: self.count])
        return np.abs([PAIRS.get(pair, (0.0, 0.0)) for pair in pairs]).T


def test_the_worked_example_to_four_decimals():
    """The qualities and margins are those of the method's first authors: from daily ICs, and from hypervolumes."""
    graph = TrialGraph(StatedLikeness())
    for name, origin, (m, s, t), margin in [
        ("A", None, (0.015, 0.070, 0.0006), 0),
        ("B", None, (0.040, 0.055, 0.0003), 0),
        ("C", "A", (0.040, 0.080, 0.0004), 0.015625),
        ("D", "B", (-0.015, 0.080, 0.0004), 0),
        ("E", "A", (0.040, 0.080, 0.0006), 0.03125),
        ("F", "C", (0.030, 0.075, 0.0007), 0.0609375),
    ]:
        quality = np.mean([abs(m) / 0.05, (0.09 - s) / 0.04, t / 0.0008])
        graph.grow(name, Growth((Vertex(name, origin, quality, margin, ()),), ("B", "E", "F")), RULES)
    for parent in "AAAAABC":
        graph.begin("node", parent)
        graph.settle("node", completed=True)
    graph.utilities = graph.own.copy()
    assert [[*front] for front in fronts(graph.own[1:])] == [[0, 1], [4], [3], [2]]
    assert graph.propagate(RULES) == 53
    assert np.hstack([graph.own, graph.utilities]).round(4).tolist() == [
        [0.5167, 0.0156, 0.7833, 0.5399, 0.0117, 0.8581],
        [0.6833, 0, 1, 0.5476, 0.0018, 0.9186],
        [0.5167, 0.0203, 0.8333, 0.5410, 0.0129, 0.8670],
        [0.3500, 0, 0.8250, 0.4982, 0.0013, 0.8952],
        [0.6000, 0, 1, 0.5551, 0.0090, 0.8954],
        [0.6167, 0, 1, 0.5662, 0.0086, 0.9113],
    ]
    ranked = [(pick.trial, pick.front, pick.crowding) for pick in rank_trials(graph, RULES, "")]
    assert sorted(ranked[:3]) == [("B", 1, None), ("C", 1, None), ("F", 1, None)]
    assert ranked[3:] == [("E", 1, 1.9833), ("D", 2, 0)]


def test_edges_kept_one_trial_at_a_time_are_those_of_the_whole_matrix():
    weights = np.tril(np.random.default_rng(0).random((60, 60)).round(1), -1)
    weights[7] = weights[:, 7] = 0
    relation = Relation(4, 0.2)
    for number, row in enumerate(weights):
        relation.add(row[:number])
    weights = (weights + weights.T) * (weights + weights.T >= 0.2)
    named = np.argsort(np.argsort(-weights, kind="stable")) < 4
    edges = weights * (named | named.T)
    edges[7, 7] = 1
    assert relation.averaging()(np.eye(60)) == pytest.approx(edges / edges.sum(axis=1, keepdims=True))


def test_fronts_are_those_of_comparing_every_pair():
    points = np.random.default_rng(0).integers(0, 6, (200, 3)).astype(float)
    dominates = (points[:, None] >= points).all(axis=2) & (points[:, None] > points).any(axis=2)
    left = np.arange(200)
    for front in fronts(points):
        assert [*front] == [*left[~dominates[left][:, left].any(axis=0)]]
        left = np.setdiff1d(left, front)
    assert not len(left)


@pytest.mark.parametrize("length", [250, 20_000])
def test_signatures_keep_the_size_of_a_correlation(length):
    first, noise = np.random.default_rng(0).normal(size=(2, length))
    series, likeness = [share * first + (1 - abs(share)) * noise for share in (1, -0.7, 0.3, 0)], Likeness()
    for number, values in enumerate(series):
        likeness.add(range(number, number + 3), signature_of(values - values.mean()))
    likeness.add([9], None)
    structure, correlation = likeness.to_all(0)
    assert [*structure] == [1, 0.5, 0.2, 0, 0]
    assert correlation[:4] == pytest.approx(np.abs(np.corrcoef(series)[0]), abs=0.06)
    assert np.isnan([correlation[4], *likeness.to_all(4)[1]]).all()


def test_pending_nodes_get_distinct_parents_and_only_completed_ones_use_up_attempts():
    tree = Tree(Rules(policy="pareto", attempts=1, k=0.1))

    def begin():
        decision = select(tree)
        return tree.dispatch(decision.parents[0], decision.trial), decision.trial

    assert [begin() for _ in range(3)] == [("0001", None), ("0002", None), ("0003", None)]
    trials = tuple(Vertex(name, None, 3 - place, 0, (place,)) for place, name in enumerate("ab"))
    tree.complete("0001", 1, growth=Growth(trials, ()))
    assert [begin() for _ in range(3)] == [("0004", "a"), ("0005", "b"), ("0006", None)]
    tree.complete("0004", 1, growth=Growth((), ()))
    tree.discard("0005")
    assert [begin() for _ in range(2)] == [("0007", "b"), ("0008", None)]
    assert tree.parents["0007"] == "0001"
