"""Opening `run.db` for reading. In WAL mode a reader neither blocks the daemon nor waits for it."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, ExceptionContext, create_engine, event, func, select, text
from sqlalchemy.pool import NullPool

from agonalpha.store.folder import DATABASE, EVENTS, WAL
from agonalpha.store.schema import REVISIONS, events, metadata
from agonalpha.wording import command
from sim_adapters.errors import StopError


class NoRunError(StopError):
    """The folder holds no run."""


def damaged(folder: Path, cause: object) -> StopError:
    """The error for a database that cannot be used as it is."""
    return StopError(
        f"{folder / DATABASE} cannot be read as a run: {cause}. It was left as it is. Restore it from a copy, with "
        f"{WAL} if the copy has one, or choose another folder with --run."
    )


@contextmanager
def parsing(folder: Path, what: str) -> Iterator[None]:
    """Report stored JSON that no longer parses in the block as damage."""
    try:
        yield
    except ValueError as error:
        raise damaged(folder, f"{what} is damaged") from error


def connect(folder: Path) -> tuple[Connection, str]:
    """A read-only connection that sees today's tables, and the revision that the run is stored in.

    Raises `StopError` if the folder holds no run that this version can read, and so does any query that meets damage.
    """
    database = folder / DATABASE
    if not database.is_file():
        raise NoRunError(
            f"There is no run in {folder}. Name another with --run, or start one: `{command(folder, 'serve')}`."
        )
    if not database.stat().st_size:  # SQLite would take it for a new database, and delete the log beside it
        raise damaged(folder, "the file is empty")
    # Reading in WAL mode makes files beside the database, which a read-only copy of a run has no room for.
    immutable = not os.access(folder, os.W_OK) and not (folder / WAL).exists()
    uri = f"{database.resolve().as_uri()}?mode=ro{'&immutable=1' * immutable}"

    def parse(stored: str) -> Any:
        try:
            return json.loads(stored)
        except ValueError as error:
            raise damaged(folder, "one of its values is damaged") from error

    def explain(context: ExceptionContext) -> None:
        if isinstance(context.original_exception, sqlite3.DatabaseError | UnicodeDecodeError):
            raise damaged(folder, str(context.original_exception).partition(" with text ")[0])

    engine = create_engine(
        "sqlite://",
        creator=lambda: sqlite3.connect(uri, uri=True, check_same_thread=False),
        poolclass=NullPool,
        json_deserializer=parse,
    )
    event.listen(engine, "handle_error", explain)
    connection = engine.connect()
    try:
        revision = connection.scalar(text("SELECT version_num FROM alembic_version"))
        if revision not in REVISIONS:
            raise StopError(f"{folder} was written by a newer agonalpha (format {revision}). Upgrade to open it.")
        if revision != REVISIONS[-1]:
            _fill_gaps(connection)
    except StopError:
        connection.close()
        raise
    return connection, revision


def _fill_gaps(connection: Connection) -> None:
    """Show the tables and columns that an older format lacks as empty. Temporary views hide the stored tables."""
    for table in metadata.sorted_tables:
        stored = {row.name for row in connection.execute(text(f"PRAGMA main.table_info({table.name})"))}
        if set(table.c.keys()) - stored:
            columns = ", ".join(f'"{c.name}"' if c.name in stored else f'NULL AS "{c.name}"' for c in table.c)
            source = f"FROM main.{table.name}" if stored else "WHERE 0"
            connection.execute(text(f"CREATE TEMP VIEW {table.name} AS SELECT {columns} {source}"))


def require_sound(folder: Path) -> None:
    """Raise `StopError` unless the database is whole, and holds all that its files were written from."""
    with closing(connect(folder)[0]) as connection:
        if (fault := connection.scalar(text("PRAGMA quick_check(1)"))) != "ok":
            raise damaged(folder, " ".join(fault.split()))
        stored = connection.scalar(select(func.max(events.c.number))) or 0
    if (folder / EVENTS).is_file() and (mirrored := (folder / EVENTS).read_bytes().count(b"\n")) > stored:
        raise damaged(folder, f"it has {stored:,} events, and so is older than {EVENTS}, which has {mirrored:,}")
