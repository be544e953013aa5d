"""Opening `run.db` for reading. In WAL mode a reader neither blocks the daemon nor waits for it."""

import os
import sqlite3
from pathlib import Path

from sqlalchemy import Connection, create_engine, text
from sqlalchemy.exc import DatabaseError
from sqlalchemy.pool import NullPool

from agonalpha.store.folder import DATABASE
from agonalpha.store.schema import REVISIONS
from sim_adapters.errors import StopError


class NoRunError(StopError):
    """The folder holds no run, or one that was killed before its first commit."""


def connect(folder: Path) -> Connection:
    """A read-only connection. Raises `StopError` if the folder holds no run that this version can read."""
    database = folder / DATABASE
    missing = NoRunError(f"There is no run in {folder}. Start one with `agonalpha serve`, or name it with --run.")
    if not database.is_file():
        raise missing
    # Reading in WAL mode makes files beside the database, which a read-only copy of a run has no room for.
    immutable = not os.access(folder, os.W_OK) and not (folder / f"{DATABASE}-wal").exists()
    uri = f"{database.resolve().as_uri()}?mode=ro{'&immutable=1' * immutable}"
    engine = create_engine(
        "sqlite://", creator=lambda: sqlite3.connect(uri, uri=True, check_same_thread=False), poolclass=NullPool
    )
    try:
        connection = engine.connect()
        tables = connection.scalars(text("SELECT name FROM sqlite_master")).all()
        revision = tables and connection.scalar(text("SELECT version_num FROM alembic_version"))
    except (DatabaseError, UnicodeDecodeError) as error:
        raise StopError(f"{database} cannot be read as a run: {getattr(error, 'orig', error)}.") from None
    if revision not in REVISIONS:
        connection.close()
        newer = StopError(f"{folder} was written by a newer agonalpha (format {revision}). Upgrade to open it.")
        raise newer if revision else missing
    return connection
