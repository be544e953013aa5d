"""Checking a stored run, and changing its database behind its back."""

import sqlite3
from contextlib import closing

from agonalpha.store.checksums import with_checksum
from agonalpha.verify import verify


def problems(folder, **options):
    return [problem for outcome in verify(folder, **options) for problem in outcome.problems]


def sql(folder, statement, *values):
    with closing(sqlite3.connect(folder / "run.db")) as db, db:
        return db.execute(statement, values).fetchall()


def forge(folder, table, where, change):
    """Change rows as someone would who knows how they are sealed."""
    with closing(sqlite3.connect(folder / "run.db")) as db, db:
        db.row_factory = sqlite3.Row
        rows = [dict(row) for row in db.execute(f"SELECT * FROM {table} WHERE {where}")]
        assert rows
        for row in rows:
            db.execute(
                f"REPLACE INTO {table} VALUES ({', '.join(f':{key}' for key in row)})", with_checksum(row | change(row))
            )
