"""The reports of `forward` and `stress`, kept in the run's folder so that pages can show them without the market."""

import warnings
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from agonalpha import charts
from agonalpha.outputs import replacing
from agonalpha.store.folder import FORWARD
from agonalpha.store.records import Json
from sim_adapters.base_model import FrozenModel
from sim_adapters.errors import StopError

if TYPE_CHECKING:
    from agonalpha.forward.ledger import Day
    from agonalpha.forward.summary import Track

WALK = "report.json"
"""In the folder of a loop's journal: its latest report."""
STRESS = f"{FORWARD}/stress.json"
"""In the run's folder: the latest stress test."""
_BOOKS = {
    "reference": ("colour1 dashed", "All stocks, equally weighted"),
    "frozen": ("colour2", "Never refitted"),
    "loop": ("colour0", "The loop"),
}


class Curves(FrozenModel):
    """The return so far after costs of a loop and of the books beside it, on as many days as a chart shows."""

    dates: list[date]
    books: dict[str, list[float]]

    @classmethod
    def of(cls, tracks: Mapping[str, "Track"]) -> Self:
        """From the daily results of books over the same days."""
        kept = charts.thinned(len(dates := tracks["loop"].dates))
        books = {name: track.growth()[kept].astype(float).round(5).tolist() for name, track in tracks.items()}
        return cls(dates=dates[kept].tolist(), books=books)

    def line(self, book: str, style: str, label: str) -> charts.Series:
        """One book's curve."""
        return charts.Series(np.array(self.dates, "M8[D]").astype(np.int64), np.array(self.books[book]), style, label)

    def chart(self) -> charts.Chart:
        """All the books together."""
        lines = [self.line(book, *look) for book, look in _BOOKS.items() if book in self.books]
        return charts.dated_chart(lines, charts.percent, 4)


def overlay(worldlines: Sequence[Json], curves: Sequence[Curves]) -> tuple[charts.Chart, str, str]:
    """The loop in every worldline, with the worst in red and the median in blue, and the names of those two."""
    order = sorted(range(len(worldlines)), key=lambda place: worldlines[place]["total_return"])
    worst, median, names = order[0], order[(len(order) - 1) // 2], [row["name"] for row in worldlines]
    styles = {median: "colour0", worst: "colour3"}
    on_top = sorted(order, key=styles.__contains__)
    lines = [curves[place].line("loop", styles.get(place, "faint"), names[place]) for place in on_top]
    return charts.dated_chart(lines, charts.percent, 4), names[worst], names[median]


def in_brief(day: "Day", long_only: bool) -> Json:
    """A day of the ledger without its stocks. As in a `Track`, amounts are shares of the capital."""
    leverage, made = 1 if long_only else 2, day.decision
    return {
        "date": str(day.date),
        "net": round(leverage * (day.profit - day.costs), 8),
        "costs": round(leverage * day.costs, 8),
        "traded": round(day.traded, 6),
        "long": int((day.held > 0).sum()),
        "short": int((day.held < 0).sum()),
        "refused": len(day.refusals),
        "outcome": made and made.outcome,
        "refitted": bool(made and made.refitted),
        "changes": sum(change.kind != "refuse" for change in made.changes) if made else 0,
    }


def without_journal(summary: Json) -> Json:
    """A loop's summary as it may be shared: it names no folder of this machine."""
    return {key: value for key, value in summary.items() if key != "journal"}


class SavedReport(FrozenModel):
    """What one `forward` or `stress` reported."""

    time: str
    simulations: int
    """How many the run had made by then. More mean that the report is of an earlier portfolio."""
    summary: Json
    """What `--json` printed, without the paths of journals and what the run itself says of its hold-out."""
    curves: list[Curves]
    """One for a walk through history, or one for each worldline."""
    days: Sequence[Json] = ()
    """A walk's ledger, `in_brief`."""
    symbols: tuple[str, ...] = ()
    stages: Sequence[list[Json]] = ()
    """For each worldline, every stage's `end`, `narrative` and anchor for the `market`."""

    def save(self, file: Path) -> None:
        """A run folder that cannot be written costs the pages their report, but not the caller its result."""
        try:
            with replacing(file) as draft:
                draft.write_text(self.model_dump_json(), encoding="utf-8")
        except StopError as error:
            warnings.warn(f"The dashboard will not show this: {file}: {error.__cause__}.", stacklevel=3)

    @classmethod
    def load(cls, file: Path) -> Self:
        """Raises `StopError` if the file cannot be read."""
        try:
            return cls.model_validate_json(file.read_bytes())
        except (OSError, ValueError) as error:
            raise StopError(f"{file} is damaged. Delete it, or repeat the command that wrote it.") from error


def saved_files(run: Path) -> dict[Path, int]:
    """A run's saved reports, the latest first, each with the time of its writing."""
    found = {file: file.stat().st_mtime_ns for file in (*run.glob(f"{FORWARD}/*/{WALK}"), *run.glob(STRESS))}
    return dict(sorted(found.items(), key=lambda pair: -pair[1]))
