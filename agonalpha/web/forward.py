"""The pages of the forward loop: its walks through history, their ledgers, and the worldlines of a stress test."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from agonalpha.forward.saved import STRESS, WALK, SavedReport, overlay, saved_files
from agonalpha.store.folder import FORWARD
from agonalpha.store.reader import Reader
from agonalpha.store.records import Json
from sim_adapters.errors import StopError

DAY_KINDS: dict[str, Callable[[Json], object]] = {
    "all": lambda day: True,
    "refits and changes": lambda day: day["refitted"] or day["changes"],
    "refused orders": lambda day: day["refused"],
    "failures": lambda day: day["outcome"] == "failed",
}
"""What a ledger can be filtered by."""


def walks(run: Path) -> dict[str, SavedReport]:
    """Each loop that `forward` has reported on, the latest first, by the name of its journal."""
    return {file.parent.name: SavedReport.load(file) for file in saved_files(run) if file.name == WALK}


def day(run: Path, loop: str, report: SavedReport, date: str) -> Json:
    """One day of a ledger in full, from the loop's journal, with the days before and after it."""
    from agonalpha.forward.journal import StoredLoop
    from agonalpha.forward.ledger import Ledger

    # `positions` takes a journal further without showing a result, so only the days of the report are shown.
    dates = [each["date"] for each in report.days]
    if date not in dates:
        raise StopError(f"The ledger has no day {date}.")
    with closing(Reader(run / FORWARD / loop)) as reader:
        [entry] = Ledger(StoredLoop(reader, report.symbols).days([date]), report.symbols, 0).lines()
    place, ordered = dates.index(date), (entry.get("decision") or {}).get("target", {})
    named = {*entry["held"], *entry["fills"], *entry["refusals"], *ordered}
    return {
        "chosen": loop,
        "synthetic": report.summary["synthetic"],
        "brief": report.days[place],
        "entry": entry,
        "ordered": ordered,
        "symbols": sorted(named, key=lambda symbol: (-abs(entry["held"].get(symbol, 0)), symbol)),
        "before": dates[place - 1] if place else None,
        "after": next(iter(dates[place + 1 :]), None),
    }


def worldlines(run: Path) -> Json:
    """The latest stress test, if there is one, and its worldlines in one chart."""
    if not (run / STRESS).exists():
        return {"saved": None}
    saved = SavedReport.load(run / STRESS)
    chart, worst, median = overlay(saved.summary["worldlines"], saved.curves)
    return {"saved": saved, "overlay": chart, "worst": worst, "median": median}
