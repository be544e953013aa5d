"""The account's alphas in BRAIN's shapes: their records, recordsets, checks and submission."""

import asyncio
import json
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from sim_adapters.base_model import digest
from sim_adapters.brain.replies import Json
from sim_adapters.brain.slots import EASTERN
from sim_adapters.records import Check, Pnl, Record, Result
from sim_adapters.scoring.self_correlation import Entry, likeness, self_correlation

USER = "LOCAL01"
RECORDSETS = {"pnl": "PnL", "daily-pnl": "Daily PnL", "yearly-stats": "Yearly Stats"}
_COLORS = (None, "RED", "YELLOW", "GREEN", "BLUE", "PURPLE")
_EDITABLE: dict[str, Any] = {"name": str | None, "category": str | None, "favorite": bool, "hidden": bool, "tags": list}
_COLUMN_TYPES = {
    "date": ["date"],
    "year": ["year"],
    "amount": ["pnl", "bookSize"],
    "integer": ["longCount", "shortCount"],
    "percent": ["turnover", "returns", "drawdown"],
    "decimal": ["sharpe", "fitness", "correlation"],
    "permyriad": ["margin"],
}
_YEARLY = "year pnl bookSize longCount shortCount turnover sharpe returns drawdown margin fitness stage"
_CORRELATED = "id name instrumentType region universe correlation sharpe returns turnover fitness margin"


class HttpRefusal(Exception):
    """An error reply."""

    def __init__(self, status: int, body: Any, headers: Mapping[str, str] | None = None) -> None:
        self.status, self.body, self.headers = status, body, headers


def not_found() -> HttpRefusal:
    """BRAIN's 404."""
    return HttpRefusal(404, {"detail": "Not found."})


@dataclass(eq=False)
class StoredAlpha:
    """A simulated alpha: the backtester's result, and the JSON that BRAIN would show for it."""

    record: Record
    pnl: Pnl
    json: dict[str, Any]
    asked: dict[str, float] = field(default_factory=dict)
    """When each slow reply was first asked for."""
    submission: asyncio.Task[tuple[int, Json]] | None = None

    @property
    def id(self) -> str:
        """The id that clients know it by."""
        return str(self.json["id"])

    @property
    def active(self) -> bool:
        """Whether it has been submitted."""
        return bool(self.json["status"] == "ACTIVE")

    @property
    def entry(self) -> Entry:
        """What the self-correlation rule needs of it."""
        return Entry(self.id, self.record.metrics.sharpe, self.pnl)


class Alphas:
    """Every alpha that the server has simulated, by id."""

    def __init__(self, market: str, delay: float) -> None:
        self.stored: dict[str, StoredAlpha] = {}
        self.delay = delay
        """The seconds that checks and submissions take."""
        self._market = market
        self._active: list[StoredAlpha] = []

    def __getitem__(self, alpha_id: str) -> StoredAlpha:
        if alpha_id not in self.stored:
            raise not_found()
        return self.stored[alpha_id]

    def store(
        self, result: Result, settings: Json, operators: int, units: str | None, parts: Mapping[str, Record]
    ) -> StoredAlpha:
        """Store a result as an alpha. As on BRAIN, the same expression and settings give the alpha that exists."""
        record, dates = result.record, result.record.alpha.settings
        request = f"{self._market} {record.alpha.model_dump_json()} {settings.get('testPeriod')}"
        alpha_id = _letters(digest(request))
        if alpha_id in self.stored:
            return self.stored[alpha_id]
        warning = [Check(name="UNITS", result="WARNING", message=units)] if units else []
        checks = [*record.checks, *warning, Check(name="SELF_CORRELATION", result="PENDING")]
        now = _now()
        content: dict[str, Any] = {
            "id": alpha_id,
            "type": "REGULAR",
            "author": USER,
            "settings": {**settings, "startDate": str(dates.start_date), "endDate": str(dates.end_date)},
            "regular": {"code": record.alpha.expression, "description": None, "operatorCount": operators},
            "dateCreated": now,
            "dateSubmitted": None,
            "dateModified": now,
            "name": None,
            "favorite": False,
            "hidden": False,
            "color": None,
            "category": None,
            "tags": [],
            "classifications": [],
            "grade": record.grade,
            "stage": "IS",
            "status": "UNSUBMITTED",
            "is": _block(record) | {"checks": _dumped(checks)},
            **dict.fromkeys(
                ("os", "train", "test", "prod", "competitions", "themes", "pyramids", "pyramidThemes", "team")
            ),
            **{name: _block(part) for name, part in parts.items()},
        }
        assert result.pnl
        self.stored[alpha_id] = StoredAlpha(record, result.pnl, content)
        return self.stored[alpha_id]

    def edit(self, stored: StoredAlpha, changes: Any) -> None:
        """Apply a PATCH, or raise `HttpRefusal` if any of it is invalid."""
        if not isinstance(changes, dict):
            raise HttpRefusal(400, {"detail": "Invalid data. Expected a dictionary."})
        faults = {key: [fault] for key, value in changes.items() if (fault := _edit_fault(key, value))}
        if faults:
            raise HttpRefusal(400, faults)
        regular = stored.json["regular"] | changes.get("regular", {})
        stored.json |= changes | {"regular": regular, "dateModified": _now()}

    def is_ready(self, stored: StoredAlpha, what: str) -> bool:
        """Whether a slow reply is due. As on BRAIN it is pending at first, so that a client's polling gets tested."""
        now = time.monotonic()
        return now >= stored.asked.setdefault(what, now) + self.delay

    def recordset(self, stored: StoredAlpha, name: str) -> Json:
        """The table of that name: `pnl`, `daily-pnl` or `yearly-stats`."""
        if name == "yearly-stats":
            years = (row.model_dump() | {"year": str(row.year), "stage": "IS"} for row in stored.record.yearly)
            return _table(name, RECORDSETS[name], _YEARLY, ([row[key] for key in _YEARLY.split()] for row in years))
        total = stored.pnl.values.cumsum(dtype=np.float64).round()
        values = total if name == "pnl" else np.diff(total, prepend=0.0)
        rows = zip(stored.pnl.dates.astype(str).tolist(), values.tolist(), strict=True)
        return _table(name, RECORDSETS[name], "date pnl", rows)

    def correlated(self, stored: StoredAlpha) -> Json:
        """The table of the five submitted alphas that correlate most with this one."""
        pairs = likeness(stored.entry, [other.entry for other in self._active if other is not stored])
        alphas = ((self.stored[other.name].json, value) for other, value in pairs[:5])
        rows = (content | content["settings"] | content["is"] | {"correlation": value} for content, value in alphas)
        table = _table(
            "selfCorrelation", "Self Correlated", _CORRELATED, ([r[k] for k in _CORRELATED.split()] for r in rows)
        )
        return table | {"min": pairs[-1][1] if pairs else None, "max": pairs[0][1] if pairs else None}

    def checks(self, stored: StoredAlpha) -> list[Json]:
        """The reply to `/check`. The self-correlation is computed only for an alpha that fails nothing else."""
        if stored.active:
            return [{"name": "ALREADY_SUBMITTED", "result": "FAIL"}]
        checks: list[Json] = stored.json["is"]["checks"]
        if stored.record.failed_checks:
            return checks
        return [*checks[:-1], *_dumped([self_correlation(stored.entry, [other.entry for other in self._active])])]

    def submit(self, stored: StoredAlpha) -> None:
        """Begin a submission, whose verdict comes later. Raises `HttpRefusal` if it is refused at once."""
        if stored.active or stored.record.failed_checks:
            raise HttpRefusal(403, {"is": {"checks": self.checks(stored)}})
        if sum(bool(other.submission and not other.submission.done()) for other in self.stored.values()) >= 2:
            raise HttpRefusal(429, {"detail": "THROTTLED"})
        stored.submission = asyncio.create_task(self._decide(stored))

    async def _decide(self, stored: StoredAlpha) -> tuple[int, Json]:
        await asyncio.sleep(2 * self.delay)
        checks = self.checks(stored)
        if checks[-1]["result"] == "FAIL":
            return 403, {"is": {"checks": checks, "selfCorrelated": self.correlated(stored)}}
        self._active.append(stored)
        stored.json["is"] |= {"selfCorrelation": checks[-1]["value"], "prodCorrelation": 0.0, "checks": checks[:-1]}
        after = datetime.fromisoformat(stored.json["settings"]["endDate"]).date() + timedelta(1)
        later: Json = {"startDate": str(after), "osISSharpeRatio": None, "preCloseSharpeRatio": None, "checks": []}
        stored.json |= {"stage": "OS", "status": "ACTIVE", "dateSubmitted": _now(), "os": later}
        return 200, {"is": {"checks": checks}}


def extras(stored: StoredAlpha) -> str:
    """The value of the header that carries what BRAIN's JSON has no key for."""
    return json.dumps({"score": stored.record.score, "degenerate": stored.record.degenerate})


def _edit_fault(key: str, value: Any) -> str | None:
    if key == "color":
        return None if value in _COLORS else f'"{value}" is not a valid choice.'
    if key == "regular":
        return None if isinstance(value, dict) and {*value} <= {"description"} else "Only the description can change."
    if key not in _EDITABLE:
        return "Unexpected property."
    return None if isinstance(value, _EDITABLE[key]) else "Invalid value."


def _letters(hexadecimal: str) -> str:
    alphabet, number = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz", int(hexadecimal, 16)
    return "".join(alphabet[number // 62**place % 62] for place in range(8))


def _now() -> str:
    return datetime.now(EASTERN).isoformat(timespec="seconds")


def _block(record: Record) -> dict[str, Any]:
    return record.metrics.model_dump() | {"startDate": str(record.alpha.settings.start_date)}


def _dumped(checks: Iterable[Check]) -> list[Json]:
    return [check.model_dump(exclude_none=True) for check in checks]


def _table(name: str, title: str, columns: str, rows: Iterable[Any]) -> dict[str, Any]:
    types = {column: kind for kind, names in _COLUMN_TYPES.items() for column in names}
    properties = [{"name": each, "title": _title(each), "type": types.get(each, "string")} for each in columns.split()]
    return {"schema": {"name": name, "title": title, "properties": properties}, "records": list(rows)}


def _title(column: str) -> str:
    return "PnL" if column == "pnl" else "".join(f" {c}" if c.isupper() else c for c in column).title()
