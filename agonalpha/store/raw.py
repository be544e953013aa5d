"""The stored bytes of a run, for `verify`. Text is not decoded, because a changed byte may leave it no longer UTF-8."""

import sqlite3
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection

from agonalpha.store.checksums import with_checksum
from agonalpha.store.schema import json_columns, metadata


class RawReader:
    """Reads through a `Reader`'s connection, and so sees the same commit."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def checked_rows(self, table: str) -> Iterator[tuple[dict[str, Any], bool]]:
        """Each row of a table, and whether it still has the checksum that it was written with."""
        columns, as_json = metadata.tables[table].c.keys(), json_columns(metadata.tables[table])
        for values in self._rows(f"SELECT {', '.join(columns)} FROM {table}"):
            row = dict(zip(columns, values, strict=True))
            yield row, with_checksum(row, as_json)["seal"] == row["seal"]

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
