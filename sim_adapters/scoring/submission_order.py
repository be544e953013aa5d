"""The order of submission that BRAIN's self-correlation rule admits the most of.

Two alike alphas can both be submitted only if the later has a Sharpe a tenth higher. Rising Sharpe is therefore the
best order for any set, and what is left to choose is the largest set with no alike pair of near Sharpe.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sim_adapters.scoring.correlation import correlations
from sim_adapters.scoring.self_correlation import LIMIT, Entry, improves, obstacle

SOLVER_SECONDS = 5.0


@dataclass(frozen=True)
class SubmissionOrder:
    """Which alphas can all be submitted, in what order, and why the others cannot."""

    admitted: tuple[str, ...]
    """Names, in the order in which to submit them."""
    blocked: dict[str, str]
    """Why each of the others would be refused after those."""


def submission_order(
    candidates: Sequence[Entry], submitted: Sequence[Entry] = (), limit: float = LIMIT
) -> SubmissionOrder:
    """The order that gets the most candidates past the self-correlation rule; of equals, the highest total Sharpe.

    The candidates should pass every other check.
    """
    free = sorted((each for each in candidates if not obstacle(each, submitted, limit)), key=lambda each: each.sharpe)
    admitted = [free[index] for index in _largest_set([each.sharpe for each in free], list(_clashes(free, limit)))]
    names = {each.name for each in admitted}
    others = (each for each in candidates if each.name not in names)
    blocked = {each.name: obstacle(each, [*submitted, *admitted], limit) or "it would block others" for each in others}
    return SubmissionOrder(tuple(each.name for each in admitted), blocked)


def _clashes(rising: Sequence[Entry], limit: float) -> Iterator[tuple[int, int]]:
    for low, entry in enumerate(rising):
        near = [other.pnl for other in rising[low + 1 :] if not improves(other.sharpe, entry.sharpe)]
        yield from ((low, low + 1 + int(step)) for step in np.flatnonzero(correlations(entry.pnl, near) > limit))


def _largest_set(sharpes: Sequence[float], clashes: Sequence[tuple[int, int]]) -> list[int]:
    """The most alphas of which no two clash. If the solver runs out of time, it is the best set that it found."""
    count = len(sharpes)
    if not clashes:
        return list(range(count))
    from scipy.optimize import Bounds, LinearConstraint, milp
    from scipy.sparse import csr_array

    worth = 1 + np.array(sharpes) / (2 * np.abs(sharpes).sum() + 1)
    groups = list(_cliques(count, clashes))
    rows = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    one_of_each = LinearConstraint(
        csr_array((np.ones(len(rows)), (rows, np.concatenate(groups))), (len(groups), count)), ub=1
    )
    options = {"time_limit": SOLVER_SECONDS, "mip_rel_gap": 0}
    solved = milp(-worth, constraints=one_of_each, integrality=np.ones(count), bounds=Bounds(0, 1), options=options)
    chosen = set() if solved.x is None else set(np.flatnonzero(solved.x > 0.5).tolist())
    rivals = _rivals(count, clashes)
    for index in sorted(range(count), key=lambda index: len(rivals[index])):  # adds nothing to an exact answer
        if not rivals[index] & chosen:
            chosen.add(index)
    return sorted(chosen)


def _rivals(count: int, clashes: Sequence[tuple[int, int]]) -> list[set[int]]:
    rivals: list[set[int]] = [set() for _ in range(count)]
    for a, b in clashes:
        rivals[a].add(b)
        rivals[b].add(a)
    return rivals


def _cliques(count: int, clashes: Sequence[tuple[int, int]]) -> Iterator[list[int]]:
    """Groups that all clash with each other and cover every clash. They solve far faster than the pairs."""
    rivals, uncovered = _rivals(count, clashes), _rivals(count, clashes)
    for a, b in clashes:
        if b in uncovered[a]:
            group, common = [a, b], rivals[a] & rivals[b]
            while common:
                group.append(min(common & uncovered[a] or common))
                common &= rivals[group[-1]]
            for member in group:
                uncovered[member].difference_update(group)
            yield group
