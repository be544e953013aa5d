"""The database against its own hashes."""

import hashlib
from typing import Any

from agonalpha.store.reader import Reader
from agonalpha.verify.outcome import Outcome

_NAMES = {
    "events": "Event {number}",
    "steps": "The evidence of the step {node}/{name}",
    "calls": "The model call {node}/{name}",
    "library": "The library's entry {name}",
    "calendars": "The calendar {id}",
    "artifacts": "The {part} of node {node}",
}


def check_hashes(reader: Reader, outcome: Outcome) -> None:
    """Name every row that no longer has its checksum."""
    count = 0
    for table, name in _NAMES.items():
        with outcome.reading(f"The table {table}"):
            for row, intact in reader.raw.checked_rows(table):
                count += 1
                if not intact:
                    outcome.problems.append(f"{name.format_map(_described(row))} has changed in run.db.")
    outcome.problems += [f"run.db is damaged: {fault}" for fault in reader.raw.faults()]
    outcome.checked = f"{count:,} reports, reviews, events, model calls and pieces of evidence"


def _described(row: dict[str, Any]) -> dict[str, Any]:
    words = {key: value.decode(errors="replace") if isinstance(value, bytes) else value for key, value in row.items()}
    if "report" in row:
        words["part"] = "review" if hashlib.sha256(row["report"]).hexdigest() == words["report_hash"] else "report"
    return words
