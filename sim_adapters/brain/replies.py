"""Turns BRAIN's JSON replies into records, and alphas into its requests. Nulls and unknown keys are tolerated."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date
from typing import Any, get_args

import httpx
import numpy as np

from sim_adapters.catalogue import Field, FieldKind
from sim_adapters.errors import AgonAlphaError, LostError, RepairError, StopError
from sim_adapters.fastexpr.problems import Problem, shorten
from sim_adapters.market.calendar import DAYS_A_YEAR
from sim_adapters.records import Alpha, Check, Metrics, Pnl, Record, Settings, Year
from sim_adapters.scoring.checks import grade
from sim_adapters.scoring.metrics import BOOK

Json = Mapping[str, Any]

FEWEST_STOCKS = 20
_FIGURES = ("pnl", "bookSize", "longCount", "shortCount", "turnover", "returns", "drawdown", "margin", "sharpe")
_PLATFORM_FAULTS = (
    "There was an error while running",
    "Your simulation probably took too much resource",
    "Your simulation has been running too long",
)


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn the errors of reading a malformed reply into a `StopError`, which quotes no value: it could be a secret."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else type(error).__name__
        raise StopError(
            f"BRAIN's reply about {what} cannot be read ({detail}). Check simulator.url, or upgrade agonalpha."
        ) from None


def body(reply: httpx.Response) -> Any:
    """A reply's JSON, or None if it is empty or not JSON."""
    try:
        return reply.json()
    except ValueError:
        return None


def number(reply: httpx.Response, header: str) -> float | None:
    """A header's value, if it is a finite number and not negative."""
    try:
        value = float(reply.headers[header])
    except (KeyError, ValueError):
        return None
    return value if math.isfinite(value) and value >= 0 else None


def retry_after(reply: httpx.Response) -> float:
    """The seconds to wait for unfinished work, and 0 if it is finished."""
    return number(reply, "Retry-After") or 0.0


def complaint(reply: httpx.Response) -> str:
    """An error reply's status and explanation, for a message to the user."""
    return f"HTTP {reply.status_code}: {shorten(words(body(reply)), 300) or 'no explanation'}"


def words(data: Any) -> str:
    """An error body of any shape, on one line."""
    if isinstance(data, Mapping):
        return "; ".join(words(v) if k in ("detail", "message") else f"{k}: {words(v)}" for k, v in data.items())
    return " ".join(map(words, data)) if isinstance(data, list) else "" if data is None else str(data)


def request_of(alpha: Alpha) -> dict[str, Any]:
    """The body of the POST that simulates an alpha."""
    fixed = {"instrumentType": "EQUITY", "unitHandling": "VERIFY", "language": "FASTEXPR", "visualization": False}
    settings = alpha.settings.model_dump(exclude={"start_date", "end_date"})
    return {"type": "REGULAR", "settings": settings | fixed, "regular": alpha.expression}


def is_about(simulation: Json, alpha: Alpha) -> bool:
    """Whether a finished simulation echoes this request."""
    echoed, sent = simulation.get("settings") or {}, request_of(alpha)["settings"]
    same = all(echoed.get(key, sent[key]) == sent[key] for key in ("decay", "neutralization", "truncation", "universe"))
    return same and str(simulation.get("regular")).split() == alpha.expression.split()


def refusal(data: Any) -> AgonAlphaError:
    """The error for a 400: a `RepairError` if it blames only what a proposer chooses, otherwise a `StopError`."""
    keys = {*data} if isinstance(data, Mapping) else set()
    if "settings" in keys and isinstance(data["settings"], Mapping):
        keys = keys - {"settings"} | {*data["settings"]}
    if keys and keys <= {"regular", "decay", "neutralization", "truncation"}:
        return RepairError(words(data))
    return StopError(f"BRAIN refuses the run's settings ({words(data)}). `agonalpha brain sync` lists those allowed.")


def message_of(simulation: Json) -> str:
    """A finished simulation's error or warning, without the markup for BRAIN's website."""
    return re.sub(r"<linkTo\w+>.*", "", str(simulation.get("message") or ""), flags=re.DOTALL).strip()


def alpha_id(simulation: Json) -> str:
    """The alpha that a finished simulation gave, whatever its status. Raises `RepairError` or `LostError` if none."""
    if simulation.get("alpha"):
        return str(simulation["alpha"])
    status, message, place = simulation.get("status"), message_of(simulation), simulation.get("location") or {}
    if status == "ERROR" and message and not message.startswith(_PLATFORM_FAULTS):
        located = all(isinstance(place.get(k), int) for k in ("line", "start", "end"))
        raise RepairError(str(Problem(message, place["line"], place["start"], place["end"])) if located else message)
    raise LostError(f"BRAIN ended the simulation as {status}. {message}".strip(), "failed")


def checks_of(data: Json) -> tuple[Check, ...]:
    """The checks in an alpha, a `/check` reply or a submission's verdict. Limits that are not numbers are left out."""
    return tuple(
        Check(
            name=check["name"],
            result=check.get("result") or "PENDING",
            **{key: check[key] for key in ("limit", "value") if isinstance(check.get(key), int | float)},
            **{key: check[key] for key in ("date", "message") if isinstance(check.get(key), str)},
        )
        for check in data["is"].get("checks") or ()
    )


def record_of(data: Json, alpha: Alpha | None = None) -> Record:
    """An alpha's record. A check that erred on the platform says nothing of the alpha, and so counts as pending."""
    settings = data["settings"]
    metrics = Metrics(**_figures(data["is"]))
    checks = (c.model_copy(update={"result": "PENDING"}) if c.result == "ERROR" else c for c in checks_of(data))
    return Record(
        id=data["id"],
        alpha=alpha or Alpha(expression=data["regular"]["code"], settings=Settings(**settings)),
        score=metrics.fitness or 0.0,
        grade=data.get("grade") or grade(metrics.fitness, settings["delay"]),
        metrics=metrics,
        checks=tuple(checks),
        degenerate=_degeneracy(metrics, settings),
    )


def _figures(block: Json) -> dict[str, Any]:
    figures = {key: block.get(key) or 0 for key in _FIGURES}
    return figures | {key: round(figures[key]) for key in _FIGURES[:4]} | {"fitness": block.get("fitness")}


def _degeneracy(metrics: Metrics, settings: Json) -> str | None:
    """BRAIN leaves days without a position out of `returns`, so that figure and `pnl` tell how many had one."""
    stocks = metrics.long_count + metrics.short_count
    if metrics.fitness is None or not stocks:
        return "it never holds a position"
    if stocks < FEWEST_STOCKS:
        return f"it holds {stocks} stocks on average, and a portfolio needs {FEWEST_STOCKS}"
    if abs(metrics.returns) >= 0.002 and settings.get("startDate") and settings.get("endDate"):
        years = (date.fromisoformat(settings["endDate"]) - date.fromisoformat(settings["startDate"])).days / 365.25
        held = metrics.pnl * DAYS_A_YEAR / (metrics.returns * (metrics.book_size or BOOK) / 2)
        if 2 * held < years * DAYS_A_YEAR:
            return f"it holds a position on about {held:.0f} of {years * DAYS_A_YEAR:.0f} days"
    return None


def rows_of(table: Json) -> list[dict[str, Any]]:
    """A recordset or a correlation table, by its column names."""
    names = [column["name"] for column in table["schema"]["properties"]]
    return [dict(zip(names, row, strict=False)) for row in table["records"]]


def pnl_of(table: Json) -> Pnl:
    """Daily PnL from the cumulative recordset, whose first row is already a day's."""
    names = [column["name"] for column in table["schema"]["properties"]]
    day, total = names.index("date"), names.index("pnl")
    rows = {row[day]: row[total] for row in table["records"] if row[total] is not None}
    days = sorted(rows)
    daily = np.diff(np.array([rows[day] for day in days], np.float64), prepend=0.0)
    return Pnl(np.array(days, "datetime64[D]"), daily.astype(np.float32))


def yearly_of(table: Json) -> tuple[Year, ...]:
    """The in-sample rows of the `yearly-stats` recordset."""
    rows = (row for row in rows_of(table) if row.get("stage") != "OS")
    return tuple(Year(year=int(row["year"]), **_figures(row)) for row in rows)


def field_of(item: Json) -> Field | None:
    """A field from an item of `/data-fields`, or None if FASTEXPR does not know its type."""
    if item.get("type") not in get_args(FieldKind):
        return None
    coverage = item.get("coverage")
    dataset, description = (item.get("dataset") or {}).get("id") or "", item.get("description") or ""
    return Field(item["id"].lower(), item["type"], dataset, description, 1.0 if coverage is None else coverage)


def definitions_of(operators: Sequence[Json]) -> dict[str, str]:
    """The published signature of each operator that a regular alpha may use."""
    usable = (item for item in operators if "REGULAR" in (item.get("scope") or ["REGULAR"]))
    return {item["name"].lower(): item.get("definition") or "" for item in usable}


def settings_of(options: Json) -> Json:
    """What `OPTIONS /simulations` says of each setting."""
    settings: Json = options["actions"]["POST"]["settings"]["children"]
    return settings


def choices_of(settings: Json, name: str, region: str = "") -> list[Any]:
    """The values that a setting may take for equities in a region."""
    choices = settings[name]["choices"]
    while isinstance(choices, Mapping):
        ((key, branches),) = choices.items()
        choices = branches.get(region if key == "region" else "EQUITY", [])
    return [choice["value"] for choice in choices]
