"""The one writer of a run. Rows are queued, and committed in batches in the order in which they were put.

Whatever is put without an `await` in between lands in one transaction. Transactions run in a task of their own that
nothing cancels, because a cancelled one can commit although its caller is told that it did not.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Insert, Table, event, func, insert, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from agonalpha.store import mirror, schema
from agonalpha.store.checksums import sealed
from agonalpha.store.folder import DATABASE, node_file
from scheduler.events import SCHEMA
from sim_adapters.errors import StopError

Watcher = Callable[[Mapping[str, Any]], None]

LINGER = 0.1
"""Seconds that rows may wait for a commit when nobody is waiting for them."""

_REPLACE: dict[Table, Insert] = {
    table: insert(table).prefix_with("OR REPLACE") for table in schema.metadata.sorted_tables
}


@dataclass
class _Batch:
    rows: dict[Table, dict[tuple[Any, ...], dict[str, Any]]] = field(default_factory=dict)
    events: list[dict[str, Any]] = field(default_factory=list)
    over: asyncio.Event = field(default_factory=asyncio.Event)


class Writer:
    def __init__(self, folder: Path, connection: AsyncConnection, events: int, watch: Watcher | None) -> None:
        self._folder = folder
        self._connection = connection
        self.events = events
        self._watch = watch
        self._batch = _Batch()
        self._wanted = asyncio.Event()
        self._closing = False
        self.failure: BaseException | None = None
        """Why nothing more can be written."""
        self._task = asyncio.create_task(self._keep_committing())

    def put(self, table: Table, row: Mapping[str, Any]) -> None:
        """Insert a row or replace it whole. Columns that are left out are null."""
        key = tuple(row[column.name] for column in table.primary_key)
        self._batch.rows.setdefault(table, {})[key] = {name: row.get(name) for name in table.c.keys()}  # noqa: SIM118

    def note(self, **values: object) -> None:
        """Set keys of the `meta` table."""
        for key, value in values.items():
            self.put(schema.meta, {"key": key, "value": value})

    def event(self, kind: str, **fields: object) -> int:
        """Append an event, and give its number."""
        entry = {"schema": SCHEMA, "type": kind, "time": datetime.now(UTC).isoformat(timespec="milliseconds"), **fields}
        self.events += 1
        self._batch.events.append(entry)
        self.put(schema.events, {"number": self.events, "line": json.dumps(entry, allow_nan=False)})
        return self.events

    async def commit(self) -> None:
        """Wait until all that was put so far is on disk."""
        if not self.failure:
            self._wanted.set()
            await self._batch.over.wait()
        if self.failure:
            raise self.failure

    async def close(self) -> None:
        self._closing = True
        self._wanted.set()
        try:
            await asyncio.shield(self._task)
        except asyncio.CancelledError:
            await self._task
            raise

    async def _keep_committing(self) -> None:
        last = False
        while not last and not self.failure:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wanted.wait(), LINGER)
            self._wanted.clear()
            batch, self._batch, last = self._batch, _Batch(), self._closing
            try:
                if batch.rows:
                    await self._write(batch)
            except Exception as error:
                self.failure = _explained(error, self._folder)
            batch.over.set()
        self._batch.over.set()

    async def _write(self, batch: _Batch) -> None:
        async with self._connection.begin():
            for table, rows in batch.rows.items():
                values = map(sealed, rows.values()) if "seal" in table.c else rows.values()
                await self._connection.execute(_REPLACE[table], list(values))
        for row in batch.rows.get(schema.artifacts, {}).values():
            for part in mirror.PARTS:
                mirror.write_once(node_file(self._folder, row["node"], part), row[part])
        if batch.events:
            mirror.append_events(self._folder, (row["line"] for row in batch.rows[schema.events].values()))
        if self._watch:
            for entry in batch.events:
                self._watch(entry)


def _explained(error: Exception, folder: Path) -> Exception:
    if not isinstance(error, DBAPIError | OSError):
        return error
    cause = error.orig if isinstance(error, DBAPIError) else error.strerror
    return StopError(f"Cannot write to {folder}: {cause}. Check that the disk has room, then serve the run again.")


@asynccontextmanager
async def writing(folder: Path, watch: Watcher | None = None) -> AsyncIterator[Writer]:
    """Create or migrate a locked run's database, restore its files, and write to it. `watch` sees committed events."""
    engine = create_async_engine(URL.create("sqlite+aiosqlite", database=str(folder / DATABASE)))

    @event.listens_for(engine.sync_engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.isolation_level = None  # so that BEGIN below covers migrations too
        cursor = connection.cursor()
        cursor.execute("PRAGMA journal_mode = WAL")
        cursor.execute("PRAGMA synchronous = FULL")
        cursor.close()

    @event.listens_for(engine.sync_engine, "begin")
    def begin(connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    try:
        async with engine.connect() as connection:
            async with connection.begin():
                events = await connection.run_sync(_prepare, folder)
            writer = Writer(folder, connection, events, watch)
            try:
                yield writer
            finally:
                await writer.close()
    except DBAPIError as error:
        raise _explained(error, folder) from error
    finally:
        await engine.dispose()


def _prepare(connection: Connection, folder: Path) -> int:
    from agonalpha.store.migrations import upgrade

    upgrade(connection)
    mirror.restore(folder, connection)
    return connection.scalar(select(func.max(schema.events.c.number))) or 0
