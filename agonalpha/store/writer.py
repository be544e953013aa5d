"""The one writer of a run. Rows are queued, and committed in batches in the order in which they were saved.

Whatever is saved without an `await` in between lands in one transaction. Transactions run in a task of their own that
nothing cancels, because a cancelled one can commit although its caller is told that it did not.
"""

import asyncio
import hashlib
import json
import sqlite3
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import anyio
from sqlalchemy import URL, Connection, Engine, Insert, NullPool, Table, create_engine, event, func, insert, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from agonalpha.background import in_background
from agonalpha.store import mirror, schema
from agonalpha.store.checksums import with_checksum
from agonalpha.store.connection import require_sound
from agonalpha.store.folder import DATABASE, node_file
from agonalpha.store.records import REPLACES, ArtifactRow, NodeRow, RunMeta, SetupRow, StepRow
from scheduler.events import SCHEMA
from sim_adapters.errors import StopError

if TYPE_CHECKING:
    from roles.calls import ModelCall
    from roles.library import LibraryEntry
    from sim_adapters.records import Pnl

Watcher = Callable[[Mapping[str, Any]], None]
"""Is called with each event once it is committed."""

LINGER = 0.1
"""Seconds that rows may wait for a commit when nobody is waiting for them."""

_MIGRATING = threading.Lock()
_REPLACE: dict[Table, Insert] = {
    table: insert(table).prefix_with("OR REPLACE") for table in schema.metadata.sorted_tables
}


@dataclass
class _Batch:
    rows: dict[Table, dict[tuple[Any, ...], dict[str, Any]]] = field(default_factory=dict)
    events: list[dict[str, Any]] = field(default_factory=list)
    over: asyncio.Event = field(default_factory=asyncio.Event)


class Writer:
    """Queues a run's records. Saving one replaces any earlier one with the same key. See `writing`."""

    def __init__(self, folder: Path, connection: AsyncConnection, events: int) -> None:
        self._folder = folder
        self._connection = connection
        self.events = events
        """The number of the latest event."""
        self.watch: Watcher = lambda event: None
        """It must not raise, which would end the writing."""
        self._batch = _Batch()
        self._calendars: dict[bytes, str] = {}
        self._wanted = asyncio.Event()
        self._closing = False
        self._failure: BaseException | None = None
        self.before_closing: Callable[[BaseException | None], None] = lambda error: None
        """Saves the last records. It is given the error that ends the writing, if one does."""

    def set_meta(self, **values: Unpack[RunMeta]) -> None:
        """Set some of the facts about the run as a whole."""
        for key, value in values.items():
            self._put(schema.meta, {"key": key, "value": value})

    def save_setup(self, setup: SetupRow) -> None:
        """Record what the run works under from now on."""
        self._put(schema.setups, vars(setup))

    def save_node(self, node: NodeRow) -> None:
        """Record a node as dispatched, completed or discarded."""
        self._put(schema.nodes, vars(node))

    def save_artifact(self, artifact: ArtifactRow) -> None:
        """Record a report, or a report with its review. Their files are written after the commit."""
        self._put(schema.artifacts, vars(artifact))

    def save_step(self, step: StepRow) -> None:
        """Record a step. The dates of its PnL are stored once for all the steps that share them."""
        series = {}
        if step.pnl:
            days, values = _encode(step.pnl)
            if days not in self._calendars:
                self._calendars[days] = hashlib.sha256(days).hexdigest()[:16]
                self._put(schema.calendars, {"id": self._calendars[days], "days": days})
            series = {"calendar": self._calendars[days], "pnl": values}
        self._put(schema.steps, vars(step) | series)

    def save_call(self, number: int, node: str, call: "ModelCall") -> None:
        """Record the run's `number`th call to a model, before it is made and again with its outcome."""
        row = {"number": number, "node": node, "name": call.name, "role": call.request.role, "error": call.error}
        texts = {"request": call.request.model_dump_json(), "reply": call.reply and call.reply.model_dump_json()}
        self._put(schema.calls, row | texts | call.usage.model_dump())

    def save_model(self, portfolio: str, model: str, pnl: "Pnl") -> None:
        """Record the model that was fitted to the portfolio with this key, and its PnL, in place of any other."""
        days, values = _encode(pnl)
        self._put(schema.models, {"number": 1, "portfolio": portfolio, "days": days, "pnl": values, "model": model})

    def save_library_entry(self, number: int, entry: "LibraryEntry") -> None:
        """Record the `number`th alpha that was added to the library. Its score is its node's."""
        days, values = _encode(entry.pnl)
        self._put(schema.library, {"number": number, "name": entry.name, "days": days, "pnl": values})
        if entry.replaces:
            self.save_step(StepRow(entry.name, REPLACES, "", REPLACES, result=entry.replaces))

    def save_lesson(self, number: int, lesson: str, *, keep: int) -> None:
        """Record the memory's `number`th lesson, as JSON. Only the latest `keep` are kept."""
        self._put(schema.lessons, {"place": number % keep, "number": number, "lesson": lesson})

    def save_turns(self, queue: str, taken: int) -> None:
        """Record how many turns have been taken in one of the proposer's queues."""
        self._put(schema.turns, {"queue": queue, "taken": taken})

    def event(self, kind: str, **fields: object) -> int:
        """Append an event, and give its number."""
        entry = {"schema": SCHEMA, "type": kind, "time": datetime.now(UTC).isoformat(timespec="milliseconds"), **fields}
        self.events += 1
        self._batch.events.append(entry)
        self._put(schema.events, {"number": self.events, "line": json.dumps(entry, allow_nan=False)})
        return self.events

    async def commit(self) -> None:
        """Wait until all that was saved so far is on disk."""
        if not self._failure:
            self._wanted.set()
            await self._batch.over.wait()
        if self._failure:
            raise self._failure

    def _put(self, table: Table, row: Mapping[str, Any]) -> None:
        key = tuple(row[column.name] for column in table.primary_key)
        self._batch.rows.setdefault(table, {})[key] = {name: row.get(name) for name in table.c.keys()}  # noqa: SIM118

    @asynccontextmanager
    async def committing(self) -> AsyncIterator[None]:
        """Commit in the background during the block, and a last time after it, however it ends."""

        async def shielded() -> None:
            with anyio.CancelScope(shield=True):
                await self._keep_committing()

        async with in_background(shielded):
            ended_by = None
            try:
                yield
            except BaseException as error:
                ended_by = error
                raise
            finally:
                self.before_closing(ended_by)
                self._closing = True
                self._wanted.set()
        if self._failure:
            raise self._failure

    async def _keep_committing(self) -> None:
        last = False
        while not last and not self._failure:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wanted.wait(), LINGER)
            self._wanted.clear()
            batch, self._batch, last = self._batch, _Batch(), self._closing
            try:
                if batch.rows:
                    await self._write(batch)
            except Exception as error:
                self._failure = _explained(error, self._folder)
            batch.over.set()
        self._batch.over.set()

    async def _write(self, batch: _Batch) -> None:
        async with self._connection.begin():
            for table, rows in batch.rows.items():
                as_json = schema.json_columns(table)
                values = [with_checksum(row, as_json) if "seal" in table.c else row for row in rows.values()]
                await self._connection.execute(_REPLACE[table], values)
        for row in batch.rows.get(schema.artifacts, {}).values():
            for part in mirror.PARTS:
                mirror.write_once(node_file(self._folder, row["node"], part), row[part])
        if batch.events:
            mirror.append_events(self._folder, (row["line"] for row in batch.rows[schema.events].values()))
        for entry in batch.events:
            self.watch(entry)


def _encode(pnl: "Pnl") -> tuple[bytes, bytes]:
    return pnl.dates.astype("<M8[D]", copy=False).tobytes(), pnl.stack().tobytes()


def _explained(error: Exception, folder: Path) -> Exception:
    if not isinstance(error, DBAPIError | OSError):
        return error
    cause = error.orig if isinstance(error, DBAPIError) else error.strerror
    return StopError(f"Cannot write to {folder}: {cause}. Check that the disk has room, then serve the run again.")


@asynccontextmanager
async def writing(folder: Path) -> AsyncIterator[Writer]:
    """Create or migrate a locked run's database, restore its files, and write to it."""
    if (folder / DATABASE).exists():
        require_sound(folder)
    engine = create_async_engine(URL.create("sqlite+aiosqlite", database=str(folder / DATABASE)))
    _configure(engine.sync_engine)
    try:
        events = _prepare(folder)
        async with engine.connect() as connection:
            writer = Writer(folder, connection, events)
            async with writer.committing():
                yield writer
    except DBAPIError as error:
        raise _explained(error, folder) from error
    finally:
        try:
            await engine.dispose()
        finally:
            _checkpoint(folder / DATABASE)


def _configure(engine: Engine) -> Engine:
    @event.listens_for(engine, "connect")
    def connect(connection: Any, _: object) -> None:
        connection.isolation_level = None  # so that BEGIN below covers migrations too
        cursor = connection.cursor()
        cursor.execute("PRAGMA journal_mode = WAL")
        cursor.execute("PRAGMA synchronous = FULL")
        cursor.close()

    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
    return engine


def _prepare(folder: Path) -> int:
    """Create or migrate the database, restore its files, and give the number of its last event.

    Nothing is awaited here: Alembic keeps its state in globals, which two searches of one process would share.
    """
    database = folder / DATABASE
    if not database.exists():  # it appears with all its tables or not at all, so an empty one is always damage
        draft = database.with_suffix(".db.new")
        for left in folder.glob(f"{draft.name}*"):
            left.unlink()
        with _migrated(draft):
            pass
        draft.replace(database)
    with _migrated(database) as connection:
        mirror.restore(folder, connection)
        return connection.scalar(select(func.max(schema.events.c.number))) or 0


@contextmanager
def _migrated(database: Path) -> Iterator[Connection]:
    from agonalpha.store.migrations import upgrade

    engine = create_engine(URL.create("sqlite", database=str(database)), poolclass=NullPool)
    with _MIGRATING, _configure(engine).begin() as connection:
        upgrade(connection)
        yield connection


def _checkpoint(database: Path) -> None:
    """Move every commit from SQLite's log into the database. SQLite does that itself only if no reader is open.

    It waits a few seconds for a reader that holds an older commit. If it fails, the commits are safe in the log.
    """
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{database.resolve().as_uri()}?mode=rw", uri=True)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
