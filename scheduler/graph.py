"""The graph of trials: each trial's own quality, fertility and novelty, and those spread over its relations."""

from bisect import insort
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from scheduler.likeness import Likeness, Values, with_room
from scheduler.relations import Relation
from scheduler.rules import Rules

UTILITIES = ("quality", "fertility", "novelty")
_STRONGEST, _LEAST_STRUCTURE, _LEAST_CORRELATION = 30, 0.2, 0.1
"""How many edges of each kind a trial names, and the least weight of one."""
_NEAREST = 10
"""Novelty is the mean distance from so many references."""
_OWN_SHARE, _TOLERANCE, _MOST_STEPS = 0.25, 1e-8, 100
_WORK = 50_000
"""Steps times trials, for each node. A large graph catches up over several nodes, so that none waits long for it."""


@dataclass(frozen=True)
class Vertex:
    """An evaluated trial, as the log has it."""

    name: str
    """Such as `0007/pass1/slot3`."""
    origin: str | None
    """The trial that it is a version or a relative of."""
    quality: float
    """The t-statistic of what it added to the portfolio."""
    margin: float
    """By how much that passed the threshold for admission, or 0."""
    parts: tuple[int, ...]
    """A number for each distinct subtree of its expression."""
    signature: bytes | None = None
    """The `signature_of` its values, if they are known."""


@dataclass(frozen=True)
class Growth:
    """What a completed node brings to the graph."""

    trials: tuple[Vertex, ...]
    references: tuple[str, ...]
    """The trials that are in the portfolio by then. Novelty is the distance from them."""


class TrialGraph:
    """The evaluated trials of the completed nodes. Lists and arrays go by their order of arrival."""

    def __init__(self, likeness: Likeness | None = None) -> None:
        self.names: list[str] = []
        self.nodes: list[str] = []
        """The node that each trial belongs to."""
        self.numbers: dict[str, int] = {}
        self.attempts = np.zeros(0, np.int64)
        """How many completed nodes had the trial as their parent."""
        self.at_work: dict[str, int] = {}
        """For each pending node, its parent trial."""
        self.own: Values = np.zeros((0, 3))
        """A row of `UTILITIES` for each trial."""
        self.utilities: Values = np.zeros((0, 3))
        """`own`, after it has been mixed with that of related trials."""
        self._likeness = likeness or Likeness()
        self._generation = Relation(1, 1.0)
        self._alike = Relation(_STRONGEST, _LEAST_STRUCTURE), Relation(_STRONGEST, _LEAST_CORRELATION)
        self._margins: defaultdict[int, list[float]] = defaultdict(list)
        self._references: dict[int, Values] = {}  # each with its likeness to every trial, a row for each

    def begin(self, node: str, trial: str) -> None:
        """Note that a pending node builds on a trial."""
        self.at_work[node] = self.numbers[trial]

    def settle(self, node: str, *, completed: bool) -> None:
        """Free a node's parent trial. A discarded node met a fault of the infrastructure, and is no attempt."""
        if (parent := self.at_work.pop(node, None)) is not None:
            self.attempts[parent] += completed

    def grow(self, node: str, growth: Growth, rules: Rules) -> None:
        """Add a node's trials with their edges, and bring every trial's own utilities up to date."""
        first = len(self.names)
        for vertex in growth.trials:
            self._add(node, vertex)
        self.attempts = np.append(self.attempts, np.zeros(len(growth.trials), np.int64))
        self.own = np.vstack([self.own, *([vertex.quality, 0, 0] for vertex in growth.trials)])
        for parent, margins in self._margins.items():
            self.own[parent, 1] = sum(margins[-rules.best_children :]) / rules.best_children
        references = sorted({self.numbers[name] for name in growth.references if name in self.numbers})
        stale = first if references == list(self._references) else 0
        self._references = {number: self._likeness_to(number) for number in references}
        self.own[stale:, 2] = self._novelty(stale)
        typical = self.utilities.mean(axis=0) if first else self.own  # the best guess at a new trial's neighbours
        self.utilities = np.vstack([self.utilities, _OWN_SHARE * self.own[first:] + (1 - _OWN_SHARE) * typical])

    def propagate(self, rules: Rules, most: int | None = None) -> int:
        """Move the utilities towards a mix of each trial's own and its neighbours', and give the number of steps."""
        if not self.names:
            return 0
        most = most or min(_MOST_STEPS, max(1, _WORK // len(self.names)))
        shares = [(1 - _OWN_SHARE) * weight / sum(rules.relations) for weight in rules.relations]
        means = [relation.averaging() for relation in (self._generation, *self._alike)]
        steps, moved = 0, np.inf
        while steps < most and moved > _TOLERANCE:
            before, self.utilities = self.utilities, _OWN_SHARE * self.own
            for share, mean in zip(shares, means, strict=True):
                self.utilities += share * mean(before)
            steps, moved = steps + 1, np.abs(self.utilities - before).max()
        return steps

    def _add(self, node: str, vertex: Vertex) -> None:
        number, kin = len(self.names), np.zeros(len(self.names))
        if (origin := self.numbers.get(vertex.origin or "")) is not None:
            kin[origin] = 1
            if vertex.margin > 0:
                insort(self._margins[origin], vertex.margin)
        self.names.append(vertex.name)
        self.nodes.append(node)
        self.numbers[vertex.name] = number
        self._likeness.add(vertex.parts, vertex.signature)
        likeness = self._likeness.to_all(number)
        self._generation.add(kin, both_ways=False)
        for relation, weights in zip(self._alike, likeness, strict=True):
            relation.add(weights[:number])
        for reference, rows in self._references.items():
            self._references[reference] = with_room(rows, number + 1)
            self._references[reference][number] = likeness[:, reference]

    def _likeness_to(self, reference: int) -> Values:
        if (rows := self._references.get(reference)) is None:
            rows = self._likeness.to_all(reference).T
            rows[reference] = np.nan
        return rows

    def _novelty(self, first: int) -> Values:
        """From this trial on: the distance from the nearest references, half in structure and half in values."""
        known = [rows[first : len(self.names)] for rows in self._references.values()]
        if not known:
            return np.zeros(len(self.names) - first)
        nearest = np.sort(1 - np.stack(known, axis=2))[:, :, :_NEAREST]  # NaN sorts last
        halves = np.nansum(nearest, axis=2) / np.maximum(np.isfinite(nearest).sum(axis=2), 1)
        return np.asarray(halves.mean(axis=1))
