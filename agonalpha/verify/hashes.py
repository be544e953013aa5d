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
_SINCE_FORMAT_2 = {
    "meta": "The run's {key}",
    "models": "The portfolio's fitted model",
    "setups": "The setup that came into force after event {event}",
}


def check_hashes(reader: Reader, outcome: Outcome) -> None:
    """Name every row that no longer has its checksum."""
    count = 0
    if reader.format == 1:
        outcome.notes.append("Format 1 kept no checksum of the configuration, the weights or the validation figures.")
    for table, name in (_NAMES if reader.format == 1 else _NAMES | _SINCE_FORMAT_2).items():
        with outcome.reading(f"The table {table}"):
            for changed in reader.raw.checked_rows(table):
                count += 1
                if changed:
                    outcome.problems.append(f"{name.format_map(_described(changed))} has changed in run.db.")
    outcome.problems += [f"run.db is damaged: {fault}" for fault in reader.raw.faults()]
    outcome.checked = f"{count:,} reports, reviews, events, model calls, settings and pieces of evidence"


def _described(row: dict[str, Any]) -> dict[str, Any]:
    words = {key: value.decode(errors="replace") if isinstance(value, bytes) else value for key, value in row.items()}
    if "report" in row:
        words["part"] = "review" if hashlib.sha256(row["report"]).hexdigest() == words["report_hash"] else "report"
    return words
