"""The database against its own hashes."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from agonalpha.store import schema
from agonalpha.store.checksums import seal
from agonalpha.store.reader import Reader
from agonalpha.verify.outcome import Outcome

_NAMES = {
    schema.events: "Event {number}",
    schema.steps: "The evidence of the step {node}/{name}",
    schema.calls: "The model call {node}/{name}",
    schema.library: "The library's entry {name}",
    schema.calendars: "The calendar {id}",
    schema.artifacts: "The {part} of node {node}",
}


@contextmanager
def undecoded(reader: Reader) -> Iterator[sqlite3.Connection]:
    """The reader's connection, giving text as bytes: a changed byte may leave it no longer UTF-8."""
    connection = reader.connection.connection.driver_connection
    assert isinstance(connection, sqlite3.Connection)
    connection.text_factory = bytes
    try:
        yield connection
    finally:
        connection.text_factory = str


def check_hashes(reader: Reader, outcome: Outcome) -> None:
    count = 0
    with undecoded(reader) as connection:
        for table, name in _NAMES.items():
            columns = table.c.keys()
            with outcome.reading(f"The table {table.name}"):
                for *values, stored in connection.execute(f"SELECT {', '.join(columns)} FROM {table.name}"):
                    count += 1
                    if seal(values) != stored:
                        what = name.format_map(_described(dict(zip(columns, values, strict=False))))
                        outcome.problems.append(f"{what} has changed in run.db.")
        faults = [fault.decode(errors="replace") for (fault,) in connection.execute("PRAGMA integrity_check(5)")]
    outcome.problems += [f"run.db is damaged: {fault}" for fault in faults if fault != "ok"]
    outcome.checked = f"{count:,} reports, reviews, events, model calls and pieces of evidence"


def _described(row: dict[str, Any]) -> dict[str, Any]:
    words = {key: value.decode(errors="replace") if isinstance(value, bytes) else value for key, value in row.items()}
    if "report" in row:
        words["part"] = "review" if hashlib.sha256(row["report"]).hexdigest() == words["report_hash"] else "report"
    return words
