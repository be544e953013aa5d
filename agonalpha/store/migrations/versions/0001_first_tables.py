"""The tree, the artifacts, the journal and the events."""

from alembic import op

revision = "0001"
down_revision = None

TABLES = """
CREATE TABLE meta (key TEXT NOT NULL PRIMARY KEY, value JSON);
CREATE TABLE nodes (
    number INTEGER NOT NULL PRIMARY KEY, id TEXT NOT NULL, parent TEXT NOT NULL, status TEXT NOT NULL,
    settled INTEGER, simulations INTEGER, score FLOAT, reward FLOAT, verdict TEXT, warnings INTEGER, accepted BOOLEAN,
    objection TEXT, expression TEXT, winner JSON, decision JSON, steer JSON, UNIQUE (id));
CREATE TABLE artifacts (
    node TEXT NOT NULL PRIMARY KEY, report_hash TEXT NOT NULL, report TEXT NOT NULL, review TEXT, seal BLOB);
CREATE TABLE steps (
    node TEXT NOT NULL, name TEXT NOT NULL, request TEXT NOT NULL, kind TEXT NOT NULL, state TEXT NOT NULL,
    simulations INTEGER NOT NULL, handle TEXT, result TEXT, calendar TEXT, pnl BLOB, seal BLOB,
    PRIMARY KEY (node, name, request));
CREATE INDEX paid_steps ON steps (request, simulations) WHERE simulations > 0;
CREATE INDEX claims ON steps (node, request, result) WHERE kind = 'claim';
CREATE TABLE calls (
    number INTEGER NOT NULL PRIMARY KEY, node TEXT NOT NULL, name TEXT NOT NULL, role TEXT NOT NULL,
    input_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL, cached_tokens INTEGER NOT NULL, usd FLOAT,
    request TEXT NOT NULL, reply TEXT, error TEXT, seal BLOB);
CREATE INDEX ix_calls_node ON calls (node);
CREATE TABLE library (
    number INTEGER NOT NULL PRIMARY KEY, name TEXT NOT NULL, days BLOB NOT NULL, pnl BLOB NOT NULL, seal BLOB);
CREATE TABLE setups (
    event INTEGER NOT NULL PRIMARY KEY, config JSON NOT NULL, platform JSON NOT NULL, capabilities JSON NOT NULL);
CREATE TABLE lessons (place INTEGER NOT NULL PRIMARY KEY, number INTEGER NOT NULL, lesson TEXT NOT NULL);
CREATE TABLE turns (queue TEXT NOT NULL PRIMARY KEY, taken INTEGER NOT NULL);
CREATE TABLE calendars (id TEXT NOT NULL PRIMARY KEY, days BLOB NOT NULL, seal BLOB);
CREATE TABLE events (number INTEGER NOT NULL PRIMARY KEY, line TEXT NOT NULL, seal BLOB)
"""


def upgrade() -> None:
    """Create the tables of format 1."""
    for statement in TABLES.split(";"):
        op.execute(statement)
