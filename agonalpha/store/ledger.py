"""`ledger.db`: a BRAIN account's alphas, requests and daily counts, which all processes on the machine share.

It uses `sqlite3` itself, since listing a large ledger takes less time than importing SQLAlchemy.
"""

import json
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from filelock import FileLock

from sim_adapters.brain.ledger import GONE, LedgerEntry, Request
from sim_adapters.errors import StopError
from sim_adapters.records import Pnl

LEDGER = "ledger.db"
FORMAT = 1
ORDERS = {
    "fitness": "fitness DESC",
    "sharpe": "sharpe DESC",
    "test": "test_sharpe DESC",
    "turnover": "turnover",
    "margin": "margin DESC",
    "multiplier": "multiplier DESC, fitness DESC",
    "created": "created DESC, rowid DESC",  # BRAIN dates an alpha to the second
}

_COLUMNS = LedgerEntry._fields
_NESTED = ("settings", "failed", "fields", "terms", "datasets", "classes", "tags", "pyramids", "themes", "sources")
_SCHEMA = (
    f"CREATE TABLE alphas (id TEXT PRIMARY KEY, {', '.join(_COLUMNS[1:])})",
    "CREATE INDEX alphas_by_age ON alphas (region, created)",
    "CREATE INDEX alphas_by_status ON alphas (status, region)",
    "CREATE INDEX alphas_tested ON alphas (abs(train_sharpe), train_sharpe, test_t, status, id, region, fields, terms)",
    "CREATE TABLE requests (key TEXT PRIMARY KEY, day TEXT, leased_until REAL, handle TEXT, alpha TEXT) WITHOUT ROWID",
    "CREATE TABLE series (alpha TEXT PRIMARY KEY, days BLOB NOT NULL, pnl BLOB NOT NULL)",
    "CREATE TABLE days (day TEXT PRIMARY KEY, spent INTEGER NOT NULL)",
    "CREATE TABLE calls (time REAL NOT NULL)",
    f"PRAGMA user_version = {FORMAT}",
)
_MERGED = {
    "sources": "(SELECT json_group_array(value) FROM "
    "(SELECT value FROM json_each(alphas.sources) UNION SELECT value FROM json_each(excluded.sources)))",
    "datasets": "CASE json_array_length(excluded.datasets) WHEN 0 THEN datasets ELSE excluded.datasets END",
    **{name: f"coalesce(excluded.{name}, {name})" for name in ("prod_correlation", "power_pool_correlation")},
}
_UPSERT = f"INSERT INTO alphas VALUES ({', '.join('?' * len(_COLUMNS))}) ON CONFLICT (id) DO UPDATE SET " + ", ".join(
    f"{name} = {_MERGED.get(name, f'excluded.{name}')}" for name in _COLUMNS[1:]
)
_REQUEST = f"""
    SELECT handle, alpha, leased_until FROM requests LEFT JOIN alphas AS own ON own.id = alpha
    WHERE key = ? AND (alpha IS NULL OR own.status != '{GONE}' AND own.end_date IS
        (SELECT end_date FROM alphas WHERE region = own.region ORDER BY created DESC, rowid DESC LIMIT 1))"""


@dataclass(frozen=True)
class Filter:
    """Which of a ledger's alphas to list. Each field that is set narrows it. Texts match in any letter case."""

    ids: Sequence[str] | None = None
    region: str | None = None
    universe: str | None = None
    delay: int | None = None
    status: str | None = None
    text: str | None = None
    """Part of the expression or the name."""
    source: str | None = None
    field: str | None = None
    dataset: str | None = None
    tag: str | None = None
    pyramid: str | None = None
    theme: str | None = None
    min_sharpe: float | None = None
    min_fitness: float | None = None
    max_turnover: float | None = None
    passing: bool = False
    power_pool: bool = False

    def sql(self) -> tuple[str, dict[str, Any]]:
        """The condition, and its parameters."""
        given = {name: value for name, value in vars(self).items() if value is not None and value is not False}
        if self.ids is not None:
            given["ids"] = json.dumps(list(self.ids))
        return " AND ".join(_CONDITIONS[name] for name in given) or "1", given


def _listed(column: str, test: str) -> str:
    return f"EXISTS (SELECT 1 FROM json_each({column}) WHERE {test})"


_CONDITIONS = {
    "ids": "id IN (SELECT value FROM json_each(:ids))",
    **{name: f"{name} = upper(:{name})" for name in ("region", "universe", "status")},
    "delay": "delay = :delay",
    "text": "(instr(lower(expression), lower(:text)) OR instr(lower(name), lower(:text)))",
    "source": _listed("sources", "value = :source"),
    **{name: _listed(f"{name}s", f"lower(value) = lower(:{name})") for name in ("field", "dataset", "tag")},
    **{name: _listed(f"{name}s", f"instr(lower(value), lower(:{name}))") for name in ("pyramid", "theme")},
    "min_sharpe": "sharpe >= :min_sharpe",
    "min_fitness": "fitness >= :min_fitness",
    "max_turnover": "turnover <= :max_turnover",
    "passing": "json_array_length(failed) = 0",
    "power_pool": "power_pool",
}


class UnseenResult(NamedTuple):
    """An alpha's Sharpe before its test period and its t-statistic there, with what it reads."""

    id: str
    region: str
    fields: frozenset[str]
    terms: list[list[str]]
    train_sharpe: float
    t: float


class AccountLedger:
    """The adapter's `Ledger`, and the queries that list it. The file is opened, or made, on first use."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def request(self, key: str) -> Request | None:
        """What is known of the simulation with this key, unless its alpha is gone or from an earlier window."""
        return next((Request(*row[:2]) for row in self._read(_REQUEST, (key,))), None)

    def claim(self, key: str, lease: float, day: str, cap: float) -> Literal["claimed", "taken", "capped"]:
        """Take the right to post it for `lease` seconds, and count it among the day's simulations."""
        with self._writing() as db:
            row = db.execute(_REQUEST, (key,)).fetchone()
            if row and (row[0] or row[1] or row[2] > time.time()):
                return "taken"
            if self.spent(day) >= cap:
                return "capped"
            db.execute("INSERT INTO days VALUES (?, 1) ON CONFLICT (day) DO UPDATE SET spent = spent + 1", (day,))
            db.execute("REPLACE INTO requests VALUES (?, ?, ?, NULL, NULL)", (key, day, time.time() + lease))
        return "claimed"

    def post(self, key: str, handle: str) -> None:
        """Record the handle of a claimed simulation."""
        with self._writing() as db:
            db.execute("UPDATE requests SET handle = ? WHERE key = ? AND alpha IS NULL", (handle, key))

    def release(self, key: str, handle: str | None, *, refund: bool) -> None:
        """Drop the claim, or the simulation with that handle, which has given no alpha."""
        own = "FROM requests WHERE key = ? AND handle IS ? AND alpha IS NULL"
        with self._writing() as db:
            if refund:
                db.execute(f"UPDATE days SET spent = spent - 1 WHERE day = (SELECT day {own})", (key, handle))
            db.execute(f"DELETE {own}", (key, handle))

    def spent(self, day: str) -> int:
        """The simulations that were claimed on a day, and not refunded."""
        return sum(spent for (spent,) in self._read("SELECT spent FROM days WHERE day = ?", (day,)))

    def store(self, entries: Sequence[tuple[str, LedgerEntry]]) -> None:
        """Add or update alphas under their keys. Sources add up, and what is unknown now stays as it was."""
        with self._writing() as db:
            db.executemany(_UPSERT, (tuple(map(_stored, _COLUMNS, entry)) for _, entry in entries))
            keys = ((key, entry.id) for key, entry in entries)
            db.executemany("REPLACE INTO requests (key, alpha) VALUES (?, ?)", keys)

    def update(self, alpha_id: str, **changes: object) -> None:
        """Change those fields of an entry, if there is one."""
        values = {name: _stored(name, changes[name]) for name in _COLUMNS if name in changes}
        with self._writing() as db:
            assignments = ", ".join(f"{name} = :{name}" for name in values)
            db.execute(f"UPDATE alphas SET {assignments} WHERE id = :id", values | {"id": alpha_id})

    def forget(self, alpha_id: str | None) -> None:
        """Mark an alpha as gone from the platform, or with None all of them."""
        with self._writing() as db:
            if alpha_id:
                db.execute("UPDATE alphas SET status = ? WHERE id = ?", (GONE, alpha_id))
            else:
                db.execute("UPDATE alphas SET status = ?", (GONE,))
                db.execute("DELETE FROM requests")

    def entry(self, alpha_id: str) -> LedgerEntry | None:
        """The alpha with this id."""
        return next(map(_entry, self._read("SELECT * FROM alphas WHERE id = ?", (alpha_id,))), None)

    def active(self, region: str) -> list[LedgerEntry]:
        """The region's submitted alphas that are still active, oldest first."""
        query = "SELECT * FROM alphas WHERE status = 'ACTIVE' AND region = ? ORDER BY created, rowid"
        return [_entry(row) for row in self._read(query, (region,))]

    def entries(self, which: Filter, order: str = "fitness", top: int | None = None) -> list[LedgerEntry]:
        """The first `top` of those alphas, in one of the `ORDERS`."""
        return [_entry(row) for row in self._read(*_select("*", which, order, top))]

    def as_json(self, which: Filter, order: str, top: int | None, significant: Sequence[str]) -> list[str]:
        """`entries` as JSON objects with the key `significant` added. SQLite writes them several times faster."""
        values = {name: f"json({name})" if name in _NESTED else name for name in _COLUMNS}
        values["power_pool"] = "json(iif(power_pool, 'true', 'false'))"
        values["significant"] = (
            "json(CASE WHEN id IN (SELECT value FROM json_each(:significant)) THEN 'true' "
            "WHEN test_t IS NOT NULL THEN 'false' END)"
        )
        pairs = ", ".join(f"'{name}', {value}" for name, value in values.items())
        query, parameters = _select(f"json_object({pairs})", which, order, top)
        rows = self._read(query, parameters | {"significant": json.dumps(list(significant))})
        return [text if text.isascii() else json.dumps(json.loads(text)) for (text,) in rows]

    def count(self, which: Filter) -> int:
        """How many alphas the filter lets through."""
        condition, parameters = which.sql()
        return int(self._read(f"SELECT count(*) FROM alphas WHERE {condition}", parameters)[0][0])

    def tested(self, which: Filter, least_sharpe: float) -> list[UnseenResult]:
        """Those alphas that have a test period, and at least this Sharpe before it, of either sign."""
        condition, parameters = which.sql()
        query = (
            "SELECT id, region, fields, terms, train_sharpe, test_t FROM alphas "
            f"WHERE abs(train_sharpe) >= :least AND test_t IS NOT NULL AND status != '{GONE}' AND {condition}"
        )
        rows = self._read(query, parameters | {"least": least_sharpe})
        as_set, as_lists = cache(lambda text: frozenset(json.loads(text))), cache(json.loads)
        return [
            UnseenResult(name, region, as_set(fields), as_lists(terms), sharpe, t)
            for name, region, fields, terms, sharpe, t in rows
        ]

    def pnl(self, alpha_id: str) -> Pnl | None:
        """An alpha's daily PnL over the whole window, if it has been fetched."""
        for days, values in self._read("SELECT days, pnl FROM series WHERE alpha = ?", (alpha_id,)):
            return Pnl(np.frombuffer(days, "<i4").astype("datetime64[D]"), np.frombuffer(values, "<f4"))
        return None

    def store_pnl(self, alpha_id: str, pnl: Pnl) -> None:
        """Keep an alpha's daily PnL."""
        series = pnl.dates.astype("<i4").tobytes(), pnl.values.astype("<f4").tobytes()
        with self._writing() as db:
            db.execute("REPLACE INTO series VALUES (?, ?, ?)", (alpha_id, *series))

    def take_call(self, limit: int, seconds: float) -> float:
        """Count a request for a correlation and give 0, or the seconds until the last `seconds` hold under `limit`."""
        now = time.time()
        with self._writing() as db:
            db.execute("DELETE FROM calls WHERE time <= ?", (now - seconds,))
            count, first = db.execute("SELECT count(*), min(time) FROM calls").fetchone()
            if count >= limit:
                return float(first + seconds - now)
            db.execute("INSERT INTO calls VALUES (?)", (now,))
        return 0.0

    def close(self) -> None:
        """Let go of the file."""
        if connection := vars(self).pop("_connection", None):
            connection.close()

    @cached_property
    def _connection(self) -> sqlite3.Connection:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self.path.exists():  # closing any descriptor of an open database would drop this process's locks
            self.path.touch(0o600)
        db = sqlite3.connect(self.path, timeout=60, isolation_level=None, check_same_thread=False)
        db.execute("PRAGMA synchronous = NORMAL")
        if not db.execute("PRAGMA user_version").fetchone()[0]:
            with FileLock(self.path.with_suffix(".lock"), mode=0o600):  # a change of journal mode does not wait
                if not db.execute("PRAGMA user_version").fetchone()[0]:
                    db.executescript(f"PRAGMA journal_mode = WAL; BEGIN IMMEDIATE; {'; '.join(_SCHEMA)}; COMMIT")
        if db.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
            db.close()
            raise StopError(f"{self.path} was written by a newer agonalpha. Upgrade to use it.")
        return db

    def _read(self, query: str, parameters: Any) -> list[Any]:
        with self._explained():
            return self._connection.execute(query, parameters).fetchall()

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._explained(), self._connection as db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StopError(
                f"Cannot use the account's ledger, {self.path}: {error}. Check that the disk has room. If the file is "
                "damaged, move it away, and `brain sync` with --history fills a new one."
            ) from None


def _select(columns: str, which: Filter, order: str, top: int | None) -> tuple[str, dict[str, Any]]:
    """The rows are sorted by their numbers alone, so that the sort does not carry every column."""
    condition, parameters = which.sql()
    chosen = f"SELECT rowid AS place FROM alphas WHERE {condition} ORDER BY {ORDERS[order]}, rowid LIMIT :top"
    query = f"SELECT {columns.replace('*', 'alphas.*')} FROM ({chosen}) CROSS JOIN alphas ON alphas.rowid = place"
    return query, parameters | {"top": -1 if top is None else top}


def _stored(column: str, value: object) -> object:
    return json.dumps(value) if column in _NESTED else value


def _entry(row: Sequence[Any]) -> LedgerEntry:
    entry = LedgerEntry._make(json.loads(x) if name in _NESTED else x for name, x in zip(_COLUMNS, row, strict=True))
    return entry._replace(power_pool=bool(entry.power_pool))
