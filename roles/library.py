"""The library: the alphas that a run has accepted. A better version may replace one, and nothing else removes it."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from roles.artifact import Artifact, cause_of
from sim_adapters.records import Pnl, Record
from sim_adapters.scoring.correlation import correlations, recent_shapes

_ROUNDING = 1e-3
"""More than a correlation can be off by in single precision."""


@dataclass(frozen=True)
class LibraryEntry:
    """An alpha in the library, named by its node or by where it came from."""

    name: str
    pnl: Pnl
    score: float | None = None
    """Its node's. An alpha from elsewhere has none, and is never replaced."""
    replaces: str | None = None
    """The member whose place it took."""


@dataclass
class _Stack:
    """The alphas that have the same dates, ready to be roughly compared with a PnL all at once."""

    shapes: NDArray[np.float32]
    places: list[int] = field(default_factory=list)


class Library:
    """The accepted alphas' daily PnL, in the order of their acceptance, for finding near-duplicates."""

    def __init__(self, alphas: Iterable[LibraryEntry] = ()) -> None:
        self._alphas = list(alphas)
        self._size = len(self._alphas)
        self._stacks: dict[bytes, _Stack] = {}
        self._replaced_at = {each.replaces: place for place, each in enumerate(self._alphas)}

    def __iter__(self) -> Iterator[LibraryEntry]:
        """The members."""
        return filter(self._is_member, self.history)

    @property
    def history(self) -> list[LibraryEntry]:
        """Every alpha that was ever added, in order. It only grows, so its length stands for a moment."""
        return self._alphas[: self._size]

    def add(self, alpha: LibraryEntry) -> None:
        """Append an alpha. Views that `as_it_was` has given do not see it."""
        self._replaced_at[alpha.replaces] = len(self._alphas)
        self._alphas.append(alpha)
        self._size += 1

    def as_it_was(self, size: int) -> "Library":
        """A view of the first `size` alphas of its history."""
        earlier = copy(self)
        earlier._size = min(size, self._size)
        return earlier

    def overlap(self, pnl: Pnl, limit: float, score: float | None = None) -> str | None:
        """In words, the highest correlation of daily PnL with a member, if it is above the limit.

        With the alpha's `score`, a member that it would replace is not in its way.
        """
        near = self._near(pnl, limit)
        if not near or _outdone(near, score):
            return None
        return f"correlates {near[0][0]:.2f} with {near[0][1].name} in the library"

    def outdone_by(self, pnl: Pnl, limit: float, score: float) -> str | None:
        """The member that an alpha would replace: the only one that it is a near-copy of, if it scores higher."""
        return _outdone(self._near(pnl, limit), score)

    def _is_member(self, alpha: LibraryEntry) -> bool:
        return self._replaced_at.get(alpha.name, self._size) >= self._size

    def _near(self, pnl: Pnl, limit: float) -> list[tuple[float, LibraryEntry]]:
        """The members that correlate above the limit, the nearest first."""
        if not self._size:
            return []
        self._stack_up()
        suspects: list[int] = []
        for dates, stack in self._stacks.items():
            count = bisect_left(stack.places, self._size)
            if dates == pnl.dates.tobytes():
                rough = stack.shapes[:count] @ recent_shapes(pnl.dates, [pnl.values])[0].astype(np.float32)
                suspects += [stack.places[row] for row in np.flatnonzero(rough > limit - _ROUNDING)]
            else:
                suspects += stack.places[:count]
        members = [alpha for place in sorted(suspects) if self._is_member(alpha := self._alphas[place])]
        exact = zip(correlations(pnl, [member.pnl for member in members]).tolist(), members, strict=True)
        return sorted((pair for pair in exact if pair[0] > limit), key=lambda pair: -pair[0])

    def _stack_up(self) -> None:
        for place in range(sum(len(stack.places) for stack in self._stacks.values()), len(self._alphas)):
            pnl = self._alphas[place].pnl
            shapes = recent_shapes(pnl.dates, [pnl.values]).astype(np.float32)
            stack = self._stacks.setdefault(pnl.dates.tobytes(), _Stack(shapes))
            if len(stack.places) == len(stack.shapes):
                stack.shapes = np.vstack([stack.shapes, stack.shapes])
            stack.shapes[len(stack.places)] = shapes
            stack.places.append(place)


def _outdone(near: Sequence[tuple[float, LibraryEntry]], score: float | None) -> str | None:
    member = near[0][1] if len(near) == 1 else None
    return member.name if member and score is not None and member.score is not None and score > member.score else None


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
    artifact: Artifact, pnl: Pnl | None, ancestors: Sequence[Artifact], library: Library, limit: float, replace: bool
) -> str | None:
    """Why a completed node is not accepted into the library as it is now, or None if it is."""
    winner = artifact.report.winner
    if artifact.fabricated:
        return "its report is fabricated"
    if winner is None or pnl is None:
        causes = Counter(cause_of(trial.reason) for trial in artifact.report.trials if trial.reason)
        commonest = "".join(f" (most often: {cause.rstrip('.')})" for cause, _ in causes.most_common(1))
        return f"every candidate was refused or dropped{commonest}"
    return quality_shortfall(winner.evidence.record, artifact.score, ancestors) or library.overlap(
        pnl, limit, artifact.score if replace else None
    )
