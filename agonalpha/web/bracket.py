"""A tournament as a grid: a column for each pass, and a line from each trial to every later version of it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise

from roles.artifact import NEW_IDEA, Trial
from roles.step_id import StepId


@dataclass
class Cell:
    """A trial or a gap, and the sides (`left`, `right`, `up`, `down`) to which a line runs from its middle."""

    trial: Trial | None = None
    lines: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Row:
    """One line of descent."""

    cells: list[Cell]
    source: str | None
    """The other node whose trial its first is a version of, if there is one."""

    @property
    def last(self) -> Trial:
        """Its latest trial."""
        return [cell.trial for cell in self.cells if cell.trial][-1]


@dataclass(frozen=True)
class Bracket:
    """The columns' titles and the rows, those that went furthest first."""

    passes: list[str]
    rows: list[Row]


def draw(trials: Sequence[Trial]) -> Bracket:
    """A trial's row goes on with its most successful version. Each other version branches off below."""
    when = {trial.id: (StepId.of("", trial.id).attempt, trial.pass_number) for trial in trials}
    passes, by_id = sorted(set(when.values())), {trial.id: trial for trial in trials}
    versions, rows = defaultdict[str | None, list[str]](list), list[Row]()
    for trial in trials:
        follows = trial.revises in when and when[trial.revises] < when[trial.id]
        versions[trial.revises if follows else None].append(trial.id)

    @cache
    def reach(name: str) -> tuple[tuple[int, int], float]:
        evidence = by_id[name].evidence
        return max([(when[name], evidence.record.score if evidence else -1e9), *map(reach, versions[name])])

    def begin(source: str | None = None) -> Row:
        rows.append(Row([Cell() for _ in passes], source))
        return rows[-1]

    def place(name: str) -> None:
        top, column = len(rows) - 1, passes.index(when[name])
        rows[top].cells[column].trial = by_id[name]
        for number, version in enumerate(sorted(versions[name], key=reach, reverse=True)):
            row = begin() if number else rows[top]
            _join([above.cells[column] for above in rows[top:]], "down", "up")
            _join(row.cells[column : passes.index(when[version]) + 1], "right", "left")
            place(version)

    for name in sorted(versions[None], key=reach, reverse=True):
        begin(_other_node(by_id[name]))
        place(name)
    several = len({attempt for attempt, _ in passes}) > 1
    return Bracket([f"Pass {attempt}.{number}" if several else f"Pass {number}" for attempt, number in passes], rows)


def _join(cells: Sequence[Cell], onward: str, back: str) -> None:
    for before, after in pairwise(cells):
        before.lines.add(onward)
        after.lines.add(back)


def _other_node(trial: Trial) -> str | None:
    origin = trial.candidate.derives_from
    node = origin and origin != NEW_IDEA and StepId.parse(origin).node
    return node if node and node.isdecimal() else None
