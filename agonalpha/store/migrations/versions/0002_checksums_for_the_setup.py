"""Checksums for the run's settings and figures, each setup's version, what nodes add, and the fitted model.

A reader does not migrate. It sees the tables and columns that an older run lacks as empty.
"""

import json

from alembic import op

from agonalpha.store.checksums import checksum, json_text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    """Bring a run of format 1 to format 2."""
    connection = op.get_bind()
    stored = {table: connection.exec_driver_sql(f"SELECT * FROM {table}").all() for table in ("meta", "setups")}
    op.execute("ALTER TABLE nodes ADD COLUMN added FLOAT")
    op.execute(
        "CREATE TABLE models (number INTEGER NOT NULL PRIMARY KEY, portfolio TEXT NOT NULL, days BLOB NOT NULL, "
        "pnl BLOB NOT NULL, model TEXT NOT NULL, seal BLOB)"
    )
    op.execute("ALTER TABLE setups ADD COLUMN version INTEGER")
    for table, key, added in (("meta", "key", []), ("setups", "event", [None])):
        op.execute(f"ALTER TABLE {table} ADD COLUMN seal BLOB")
        for name, *values in stored[table]:
            texts = (json_text(json.loads(value) if isinstance(value, str) else value) for value in values)
            update = f"UPDATE {table} SET seal = ? WHERE {key} = ?"
            connection.exec_driver_sql(update, (checksum([name, *texts, *added]), name))
