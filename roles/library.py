"""The library: the alphas that a run has accepted. It only grows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from roles.artifact import Artifact, cause_of
from sim_adapters.records import Pnl, Record
from sim_adapters.scoring.correlation import correlation, recent_shapes


@dataclass(frozen=True)
class LibraryEntry:
    """An alpha in the library, named by its node or by where it came from."""

    name: str
    pnl: Pnl


@dataclass
class _Stack:
    """The alphas that have the same dates, ready to be compared with a PnL all at once."""

    shapes: NDArray[np.float64]
    places: list[int] = field(default_factory=list)


class Library:
    """The accepted alphas' daily PnL, in the order of their acceptance, for finding near-duplicates."""

    def __init__(self, alphas: Iterable[LibraryEntry] = ()) -> None:
        self._alphas = list(alphas)
        self._size = len(self._alphas)
        self._stacks: dict[bytes, _Stack] = {}

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[LibraryEntry]:
        return iter(self._alphas[: self._size])

    def add(self, alpha: LibraryEntry) -> None:
        """Append an alpha. Views that `as_it_was` has given do not see it."""
        self._alphas.append(alpha)
        self._size += 1

    def as_it_was(self, size: int) -> "Library":
        """A view of the first `size` alphas."""
        earlier = copy(self)
        earlier._size = min(size, self._size)
        return earlier

    def overlap(self, pnl: Pnl, limit: float) -> str | None:
        """In words, the highest correlation of daily PnL with one of its alphas, if it is above the limit."""
        if not self._size:
            return None
        self._stack_up()
        values = np.zeros(len(self._alphas))
        for dates, stack in self._stacks.items():
            if dates == pnl.dates.tobytes():
                (shape,) = recent_shapes(pnl.dates, [pnl.values])
                values[stack.places] = np.einsum("ij,j->i", stack.shapes[: len(stack.places)], shape).round(4)
            else:
                values[stack.places] = [correlation(pnl, self._alphas[place].pnl) for place in stack.places]
        nearest = int(values[: self._size].argmax())
        if values[nearest] <= limit:
            return None
        return f"correlates {values[nearest]:.2f} with {self._alphas[nearest].name} in the library"

    def _stack_up(self) -> None:
        for place in range(sum(len(stack.places) for stack in self._stacks.values()), len(self._alphas)):
            pnl = self._alphas[place].pnl
            shapes = recent_shapes(pnl.dates, [pnl.values])
            stack = self._stacks.setdefault(pnl.dates.tobytes(), _Stack(shapes))
            if len(stack.places) == len(stack.shapes):
                stack.shapes = np.vstack([stack.shapes, stack.shapes])
            stack.shapes[len(stack.places)] = shapes
            stack.places.append(place)


def quality_shortfall(record: Record, score: float, ancestors: Sequence[Artifact]) -> str | None:
    """Why a record with this score is not good enough for the library, whatever the library holds."""
    if record.failed_checks:
        return f"fails {', '.join(record.failed_checks)}"
    if score <= 0 and record.metrics.net_sharpe is not None:
        return "does not earn its costs"
    best = max(ancestors, key=lambda ancestor: ancestor.score, default=None)
    if best and score <= best.score:
        return f"does not beat its ancestor {best.report.node} ({best.score:.2f})"
    return None


def rejection_reason(
    artifact: Artifact, pnl: Pnl | None, ancestors: Sequence[Artifact], library: Library, limit: float
) -> str | None:
    """Why a completed node is not accepted into the library as it is now, or None if it is."""
    winner = artifact.report.winner
    if artifact.fabricated:
        return "its report is fabricated"
    if winner is None or pnl is None:
        causes = Counter(cause_of(trial.reason) for trial in artifact.report.trials if trial.reason)
        commonest = "".join(f" (most often: {cause.rstrip('.')})" for cause, _ in causes.most_common(1))
        return f"every candidate was refused or dropped{commonest}"
    return quality_shortfall(winner.evidence.record, artifact.score, ancestors) or library.overlap(pnl, limit)
