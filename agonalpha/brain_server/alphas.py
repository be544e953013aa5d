"""The account's alphas in BRAIN's shapes: their records, recordsets, checks and submission."""

import asyncio
import json
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np

from agonalpha.brain_server import consultant
from agonalpha.brain_server.catalogue import ServedCatalogue
from agonalpha.brain_server.consultant import Rivals, final_checks, first_checks
from sim_adapters.base_model import digest
from sim_adapters.brain.ledger import POWER_POOL_CLASS
from sim_adapters.brain.replies import SuperAlpha
from sim_adapters.brain.settings import Json
from sim_adapters.brain.slots import EASTERN
from sim_adapters.records import Check, Pnl, Record, Result
from sim_adapters.scoring.self_correlation import Entry, likeness, self_correlation

USER = "LOCAL01"
RECORDSETS = {"pnl": "PnL", "daily-pnl": "Daily PnL", "yearly-stats": "Yearly Stats"}
_COLORS = (None, "RED", "YELLOW", "GREEN", "BLUE", "PURPLE")
_EDITABLE: dict[str, Any] = {"name": str | None, "category": str | None, "favorite": bool, "hidden": bool, "tags": list}
_DESCRIBED = ("regular", "selection", "combo")
_COLUMN_TYPES = {
    "date": ["date"],
    "year": ["year"],
    "amount": ["pnl", "bookSize"],
    "integer": ["longCount", "shortCount", "alphas"],
    "percent": ["turnover", "returns", "drawdown"],
    "decimal": ["sharpe", "fitness", "correlation", "min", "max"],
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
    train: Record
    """The record of the days before the test period, which are all days if it has none."""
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

    def __init__(self, catalogue: ServedCatalogue, delay: float) -> None:
        self.stored: dict[str, StoredAlpha] = {}
        self.active: list[StoredAlpha] = []
        self.production: list[Entry] = []
        self.delay = delay
        """The seconds that checks and submissions take."""
        self._catalogue = catalogue
        self._submissions: list[tuple[str, str]] = []
        """The day of each, once for every allowance that it used."""
        self._correlations: list[float] = []
        """When each was asked for."""

    def __getitem__(self, alpha_id: str) -> StoredAlpha:
        if alpha_id not in self.stored:
            raise not_found()
        return self.stored[alpha_id]

    def store(
        self,
        results: Sequence[Result],
        settings: Json,
        test_start: date | None,
        operators: int | None = None,
        units: str | None = None,
    ) -> StoredAlpha:
        """Store the result of a whole window, and of its two parts if it has a test period.

        As on BRAIN, the same expression and settings give the alpha that exists.
        """
        record, pnl, catalogue = results[0].record, results[0].pnl, self._catalogue
        alpha = record.alpha
        alpha_id = _letters(digest(f"{catalogue.fingerprint} {alpha.model_dump_json()}"))
        if alpha_id in self.stored:
            return self.stored[alpha_id]
        assert pnl
        code = {"regular": alpha.expression}
        if isinstance(alpha, SuperAlpha):
            code = {"combo": alpha.expression, "selection": alpha.selection}
        warning = _dumped([Check(name="UNITS", result="WARNING", message=units)] if units else [])
        checks = [*_dumped(record.checks), *warning, {"name": "SELF_CORRELATION", "result": "PENDING"}]
        classes: list[Json] = []
        if catalogue.consultant:
            checks, classes = first_checks(record, pnl, catalogue.platform.catalogue, is_super="combo" in code)
            checks += warning
        starts = catalogue.start, catalogue.start, test_start
        blocks = [
            each.record.metrics.model_dump() | {"startDate": str(day)}
            for each, day in zip(results, starts, strict=False)
        ]
        now = _now()
        content: dict[str, Any] = {
            "id": alpha_id,
            "type": "SUPER" if "combo" in code else "REGULAR",
            "author": USER,
            "settings": {**settings, "startDate": str(catalogue.start), "endDate": str(catalogue.end)},
            **{part: {"code": text, "description": None, "operatorCount": operators} for part, text in code.items()},
            "dateCreated": now,
            "dateSubmitted": None,
            "dateModified": now,
            "name": None,
            "favorite": False,
            "hidden": False,
            "color": None,
            "category": None,
            "tags": [],
            "classifications": classes,
            "grade": None if catalogue.consultant else record.grade,
            "stage": "IS",
            "status": "UNSUBMITTED",
            "is": blocks[0] | {"checks": checks},
            **dict.fromkeys(("os", "train", "test", "prod", "competitions", "themes", "pyramids", "pyramidThemes")),
            "team": None,
            **dict(zip(("train", "test"), blocks[1:], strict=False)),
        }
        self.stored[alpha_id] = StoredAlpha(record, pnl, content, results[1].record if test_start else record)
        return self.stored[alpha_id]

    def edit(self, stored: StoredAlpha, changes: Any) -> None:
        """Apply a PATCH, or raise `HttpRefusal` if any of it is invalid."""
        if not isinstance(changes, dict):
            raise HttpRefusal(400, {"detail": "Invalid data. Expected a dictionary."})
        faults = {key: [fault] for key, value in changes.items() if (fault := _edit_fault(stored, key, value))}
        if faults:
            raise HttpRefusal(400, faults)
        parts = {part: stored.json[part] | changes[part] for part in _DESCRIBED if part in changes}
        stored.json |= changes | parts | {"dateModified": _now()}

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

    def correlated(self, stored: StoredAlpha, pool: str = "self") -> Json:
        """The table of the five alphas of the pool that correlate most with this one, or for `prod` a histogram."""
        rivals = self._rivals(stored)
        pairs = likeness(stored.entry, {"self": rivals.own, "prod": rivals.production}.get(pool, rivals.power_pool))
        if pool == "prod":
            counts, edges = np.histogram([value for _, value in pairs], 20, (-1, 1))
            bins = zip(edges.round(1).tolist(), edges[1:].round(1).tolist(), counts.tolist(), strict=False)
            table = _table("prodCorrelation", "Prod Correlated", "min max alphas", bins)
        else:
            alphas = ((self.stored[other.name].json, value) for other, value in pairs[:5])
            rows = (alpha | alpha["settings"] | alpha["is"] | {"correlation": value} for alpha, value in alphas)
            cells = ([row[key] for key in _CORRELATED.split()] for row in rows)
            table = _table("selfCorrelation", "Self Correlated", _CORRELATED, cells)
        return table | {"min": pairs[-1][1] if pairs else None, "max": pairs[0][1] if pairs else None}

    def count_correlation(self) -> None:
        """Count a request for a consultant's correlation. Raises `HttpRefusal` past the hour's limit."""
        now = time.monotonic()
        self._correlations = [moment for moment in self._correlations if moment > now - 3600]
        if len(self._correlations) >= consultant.CORRELATIONS_AN_HOUR:
            raise HttpRefusal(429, {"detail": "THROTTLED"})
        self._correlations.append(now)

    def checks(self, stored: StoredAlpha) -> list[Json]:
        """The reply to `/check`. Correlations are computed only for an alpha that fails nothing else."""
        if stored.active:
            return [{"name": "ALREADY_SUBMITTED", "result": "FAIL"}]
        if self._catalogue.consultant:
            return final_checks(stored.json, stored.entry, self._rivals(stored))
        checks: list[Json] = stored.json["is"]["checks"]
        if _fails(checks):
            return checks
        return [*checks[:-1], *_dumped([self_correlation(stored.entry, self._rivals(stored).own)])]

    def submit(self, stored: StoredAlpha) -> None:
        """Begin a submission, whose verdict comes later. Raises `HttpRefusal` if it is refused at once."""
        if stored.active or _fails(stored.json["is"]["checks"]):
            raise HttpRefusal(403, {"is": {"checks": self.checks(stored)}})
        if sum(bool(other.submission and not other.submission.done()) for other in self.stored.values()) >= 2:
            raise HttpRefusal(429, {"detail": "THROTTLED"})
        stored.submission = asyncio.create_task(self._decide(stored))

    def _rivals(self, stored: StoredAlpha) -> Rivals:
        region = stored.json["settings"]["region"]
        others = [each for each in self.active if each is not stored and each.json["settings"]["region"] == region]
        classed = [(each.entry, [named["id"] for named in each.json["classifications"]]) for each in others]
        return Rivals(
            own=[entry for entry, classes in classed if classes != [POWER_POOL_CLASS]],
            production=[*self.production, *(each.entry for each in others)],
            power_pool=[entry for entry, classes in classed if POWER_POOL_CLASS in classes],
            today=[allowance for day, allowance in self._submissions if day == _now()[:10]],
        )

    async def _decide(self, stored: StoredAlpha) -> tuple[int, Json]:
        await asyncio.sleep(2 * self.delay)
        checks, content = self.checks(stored), stored.json
        if _fails(checks):
            return 403, {"is": {"checks": checks, "selfCorrelated": self.correlated(stored)}}
        self.active.append(stored)
        by_name = {check["name"]: check for check in checks}
        self._submissions += [(_now()[:10], name) for name in by_name if name.endswith("_SUBMISSION")]
        for key, name in (("selfCorrelation", "SELF_CORRELATION"), ("prodCorrelation", "PROD_CORRELATION")):
            content["is"][key] = by_name.get(name, {}).get("value", 0.0)
        gone = ("SELF_CORRELATION", "PROD_CORRELATION", "DATA_DIVERSITY", "_SUBMISSION")
        content["is"]["checks"] = [check for check in checks if not check["name"].endswith(gone)]
        if self._catalogue.consultant:
            regular = content["type"] == "REGULAR" and not consultant.is_pure_power_pool(checks)
            pooled = consultant.enters_power_pool(checks)
            content["classifications"] += [{"id": "REGULAR:REGULAR", "name": "Regular Alpha"}] * regular
            content["classifications"] += [{"id": POWER_POOL_CLASS, "name": "Power Pool Alpha"}] * pooled
            if matched := by_name.get("MATCHES_PYRAMID"):
                paid = {"effective": matched["effective"], "pyramids": matched["pyramids"]}
                content |= {"pyramids": matched["pyramids"], "pyramidThemes": paid}
        after = self._catalogue.end + timedelta(1)
        later: Json = {"startDate": str(after), "osISSharpeRatio": None, "preCloseSharpeRatio": None, "checks": []}
        content |= {"stage": "OS", "status": "ACTIVE", "dateSubmitted": _now(), "os": later}
        return 200, {"is": {"checks": checks}}


def _fails(checks: Sequence[Json]) -> bool:
    return any(check["result"] == "FAIL" for check in checks)


def extras(stored: StoredAlpha) -> str:
    """The value of the header that carries what BRAIN's JSON has no key for."""
    return json.dumps({"score": stored.train.score, "degenerate": stored.train.degenerate})


def _edit_fault(stored: StoredAlpha, key: str, value: Any) -> str | None:
    if key == "color":
        return None if value in _COLORS else f'"{value}" is not a valid choice.'
    if key in _DESCRIBED and key in stored.json:
        return None if isinstance(value, dict) and {*value} <= {"description"} else "Only the description can change."
    if key not in _EDITABLE:
        return "Unexpected property."
    return None if isinstance(value, _EDITABLE[key]) else "Invalid value."


def _letters(hexadecimal: str) -> str:
    alphabet, number = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz", int(hexadecimal, 16)
    return "".join(alphabet[number // 62**place % 62] for place in range(8))


def _now() -> str:
    return datetime.now(EASTERN).isoformat(timespec="seconds")


def _dumped(checks: Iterable[Check]) -> list[Json]:
    return [check.model_dump(exclude_none=True) for check in checks]


def _table(name: str, title: str, columns: str, rows: Iterable[Any]) -> dict[str, Any]:
    types = {column: kind for kind, names in _COLUMN_TYPES.items() for column in names}
    properties = [{"name": each, "title": _title(each), "type": types.get(each, "string")} for each in columns.split()]
    return {"schema": {"name": name, "title": title, "properties": properties}, "records": list(rows)}


def _title(column: str) -> str:
    special = {"pnl": "PnL", "alphas": "\N{NUMERO SIGN} Production Alphas"}
    return special.get(column) or "".join(f" {c}" if c.isupper() else c for c in column).title()
