"""The stored bytes of a run, for `verify`. Text is not decoded, because a changed byte may leave it no longer UTF-8."""

import sqlite3
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection

from agonalpha.store.checksums import checksum, json_text
from agonalpha.store.schema import json_columns, metadata


class RawReader:
    """Reads through a `Reader`'s connection, and so sees the same commit."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def checked_rows(self, table: str) -> Iterator[dict[str, Any] | None]:
        """For each row of a table, None if it still has the checksum that it was written with, and else the row."""
        columns = [name for name in metadata.tables[table].c.keys() if name != "seal"]  # noqa: SIM118
        as_json = [columns.index(name) for name in json_columns(metadata.tables[table])]
        for seal, *values in self._rows(f"SELECT seal, {', '.join(columns)} FROM {table}"):
            for place in as_json:
                values[place] = json_text(values[place])
            yield None if checksum(values) == seal else dict(zip(columns, values, strict=True))

    def faults(self) -> list[str]:
        """The first few faults that SQLite finds in the file's structure."""
        found = (fault.decode(errors="replace") for (fault,) in self._rows("PRAGMA integrity_check(5)"))
        return [fault for fault in found if fault != "ok"]

    def event_lines(self) -> list[bytes]:
        """What `events.jsonl` should hold."""
        return [line + b"\n" for (line,) in self._rows("SELECT line FROM events ORDER BY number")]

    def artifacts(self) -> Iterator[tuple[bytes, bytes, bytes | None]]:
        """Each node's id, report and review."""
        return self._rows("SELECT node, report, review FROM artifacts")

    def _rows(self, statement: str) -> Iterator[Any]:
        driver = self._connection.connection.driver_connection
        assert isinstance(driver, sqlite3.Connection)
        driver.text_factory = bytes
        try:
            yield from driver.execute(statement)
        finally:
            driver.text_factory = str
