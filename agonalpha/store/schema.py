"""The tables of `run.db`. A change here needs a migration, whose revision goes last in `REVISIONS`."""

from sqlalchemy import JSON, Boolean, Column, Float, Index, Integer, LargeBinary, MetaData, Table, Text, text

REVISIONS = ("0001", "0002")

metadata = MetaData()

meta = Table(
    "meta",
    metadata,
    Column("key", Text, primary_key=True),
    Column("value", JSON),
    Column("seal", LargeBinary),
)

nodes = Table(
    "nodes",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("parent", Text, nullable=False),
    Column("status", Text, nullable=False),  # pending, done or discarded
    Column("settled", Integer),  # the event that completed or discarded it
    Column("simulations", Integer),  # the run's total when it completed
    Column("score", Float),
    Column("reward", Float),
    Column("verdict", Text),
    Column("warnings", Integer),
    Column("accepted", Boolean),
    Column("objection", Text),  # why it was not accepted, or why it was discarded
    Column("expression", Text),
    Column("winner", JSON(none_as_null=True)),  # its settings, metrics and request's hash
    Column("decision", JSON(none_as_null=True)),  # why this parent was chosen
    Column("steer", JSON(none_as_null=True)),  # the user's direction and seed for it
    Column("added", Float),  # what it added to a stock-level portfolio
)

artifacts = Table(
    "artifacts",
    metadata,
    Column("node", Text, primary_key=True),
    Column("report_hash", Text, nullable=False),
    Column("report", Text, nullable=False),
    Column("review", Text),
    Column("seal", LargeBinary),
)

steps = Table(
    "steps",
    metadata,
    Column("node", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("request", Text, primary_key=True),  # its SHA-256
    Column("kind", Text, nullable=False),
    Column("state", Text, nullable=False),  # intent, handle, again, result or rejected
    Column("simulations", Integer, nullable=False),  # how many it was charged
    Column("handle", Text),
    Column("result", Text),
    Column("calendar", Text),
    Column("pnl", LargeBinary),  # little-endian float32: the rows of Pnl.stack, on the calendar's days
    Column("seal", LargeBinary),
    Index("paid_steps", "request", "simulations", sqlite_where=text("simulations > 0")),
    Index("claims", "node", "request", "result", sqlite_where=text("kind = 'claim'")),
)

calls = Table(
    "calls",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("node", Text, nullable=False, index=True),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("input_tokens", Integer, nullable=False),  # these four hold the call's bound until its reply is in
    Column("output_tokens", Integer, nullable=False),
    Column("cached_tokens", Integer, nullable=False),
    Column("usd", Float),
    Column("request", Text, nullable=False),
    Column("reply", Text),
    Column("error", Text),
    Column("seal", LargeBinary),
)

library = Table(
    "library",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("name", Text, nullable=False),  # a node, or an alpha that the account or the user had before
    Column("days", LargeBinary, nullable=False),
    Column("pnl", LargeBinary, nullable=False),
    Column("seal", LargeBinary),
)

models = Table(
    "models",
    metadata,
    Column("number", Integer, primary_key=True),  # always 1: only the latest is kept
    Column("portfolio", Text, nullable=False),  # the key of the portfolio that it was fitted to
    Column("days", LargeBinary, nullable=False),
    Column("pnl", LargeBinary, nullable=False),  # as traded in the search and validation periods
    Column("model", Text, nullable=False),
    Column("seal", LargeBinary),
)

setups = Table(
    "setups",
    metadata,
    Column("event", Integer, primary_key=True),  # the last before it came into force
    Column("config", JSON, nullable=False),
    Column("platform", JSON, nullable=False),
    Column("capabilities", JSON, nullable=False),
    Column("version", Integer),
    Column("seal", LargeBinary),
)

lessons = Table(
    "lessons",
    metadata,
    Column("place", Integer, primary_key=True),  # a ring: only those since the memory's last snapshot are needed
    Column("number", Integer, nullable=False),
    Column("lesson", Text, nullable=False),
)

turns = Table(
    "turns",
    metadata,
    Column("queue", Text, primary_key=True),
    Column("taken", Integer, nullable=False),
)

calendars = Table(
    "calendars",
    metadata,
    Column("id", Text, primary_key=True),
    Column("days", LargeBinary, nullable=False),  # little-endian int64, from 1970-01-01
    Column("seal", LargeBinary),
)

events = Table(
    "events",
    metadata,
    Column("number", Integer, primary_key=True),  # its line in events.jsonl
    Column("line", Text, nullable=False),
    Column("seal", LargeBinary),
)


def json_columns(table: Table) -> list[str]:
    """The names of a table's JSON columns."""
    return [column.name for column in table.c if isinstance(column.type, JSON)]
