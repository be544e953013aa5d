"""Turns BRAIN's JSON replies into records, and alphas into its requests. Nulls and unknown keys are tolerated."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime
from typing import Any

import httpx
import numpy as np
from numpy.typing import NDArray

from sim_adapters.base_model import digest
from sim_adapters.brain.checks import judge, on_training_days
from sim_adapters.brain.ledger import LedgerEntry
from sim_adapters.brain.settings import Json, period_of, settings_from, values_of
from sim_adapters.brain.terms import terms_of
from sim_adapters.catalogue import Catalogue
from sim_adapters.eligibility import data_fields, datasets_of
from sim_adapters.errors import AgonAlphaError, LostError, RepairError, StopError
from sim_adapters.fastexpr import canonical, parse
from sim_adapters.fastexpr.problems import Problem, shorten
from sim_adapters.market.calendar import DAYS_A_YEAR
from sim_adapters.records import Alpha, Check, Metrics, Pnl, Record, Year
from sim_adapters.scoring.checks import grade
from sim_adapters.scoring.metrics import BOOK, Daily, measure

FEWEST_STOCKS = 20
_FIGURES = ("pnl", "bookSize", "longCount", "shortCount", "turnover", "returns", "drawdown", "margin", "sharpe")
_PLATFORM_FAULTS = (
    "There was an error while running",
    "Your simulation probably took too much resource",
    "Your simulation has been running too long",
)


class SuperAlpha(Alpha):
    """A mix of submitted alphas: `selection` chooses them, and the expression, its combo, weighs them."""

    selection: str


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
    settings = values_of(alpha.settings)
    if isinstance(alpha, SuperAlpha):
        return {"type": "SUPER", "settings": settings, "selection": alpha.selection, "combo": alpha.expression}
    return {"type": "REGULAR", "settings": settings, "regular": alpha.expression}


def alpha_of(data: Json) -> Alpha:
    """The request that gave an alpha, from BRAIN's record of it."""
    settings = settings_from(data["settings"])
    if data.get("type") == "SUPER":
        selection, combo = (data[part]["code"] or "" for part in ("selection", "combo"))
        return SuperAlpha(expression=combo, selection=selection, settings=settings)
    return Alpha(expression=(data.get("regular") or {}).get("code") or "", settings=settings)


def agreement(simulation: Json, alpha: Alpha) -> int:
    """How many settings a finished simulation echoes as this request sent them; 0 if it is about another alpha."""
    echoed, sent = simulation.get("settings") or {}, values_of(alpha.settings)
    same = all(echoed.get(key, sent[key]) == sent[key] for key in ("decay", "neutralization", "truncation", "universe"))
    if not same or str(simulation.get("regular")).split() != alpha.expression.split():
        return 0
    ours, theirs = dict(alpha.settings), dict(settings_from(echoed))
    return sum(ours[name] == value for name, value in theirs.items())


def refusal(data: Any) -> AgonAlphaError:
    """The error for a 400: a `RepairError` if it blames only what a proposer chooses, otherwise a `StopError`."""
    keys = {*data} if isinstance(data, Mapping) else set()
    if "settings" in keys and isinstance(data["settings"], Mapping):
        keys = keys - {"settings"} | {*data["settings"]}
    if keys and keys <= {"regular", "selection", "combo", "decay", "neutralization", "truncation"}:
        return RepairError(words(data))
    return StopError(f"BRAIN refuses the run's settings ({words(data)}). `brain sync` lists those allowed.")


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


def record_of(data: Json, alpha: Alpha, *, power_pool: bool = False) -> Record:
    """The record of the alpha that was asked for. If that has a test period, it tells only of the days before.

    A check that erred on the platform says nothing of the alpha, and so counts as pending.
    """
    settings, block, checks = data["settings"], data["is"], list(checks_of(data))
    first, last, given = settings.get("startDate"), settings.get("endDate"), data.get("grade")
    if period := alpha.settings.test_period:
        if not data.get("train") or period_of(settings.get("testPeriod")) != period:
            raise RepairError(f"BRAIN answered with the alpha {data['id']}, which lacks the test period {period}.")
        block, last, given = data["train"], data["test"]["startDate"], None
        checks = on_training_days(checks, block)
    metrics, judged = metrics_of(block), judge(checks, power_pool=power_pool)
    return Record(
        id=data["id"],
        alpha=alpha,
        score=metrics.fitness or 0.0,
        grade=given or grade(metrics.fitness, settings["delay"]),
        metrics=metrics,
        checks=tuple(c.model_copy(update={"result": "PENDING"}) if c.result == "ERROR" else c for c in judged),
        degenerate=_degeneracy(metrics, first, last),
    )


def metrics_of(block: Json) -> Metrics:
    """The figures of an alpha's `is`, `train` or `test`."""
    return Metrics(**_figures(block))


def days_held(metrics: Metrics) -> float | None:
    """BRAIN leaves days without a position out of `returns`, so that and `pnl` tell how many had one, unless tiny."""
    if abs(metrics.returns) < 0.002:
        return None
    return metrics.pnl * DAYS_A_YEAR / (metrics.returns * (metrics.book_size or BOOK) / 2)


def before_test(start: str, train: Metrics, pnl: Pnl, yearly: Sequence[Year]) -> tuple[Pnl, tuple[Year, ...]]:
    """The PnL and the years before a test period's first day.

    BRAIN's row for the year of that day has test days in it, so it is measured anew from the PnL. Its turnover and
    counts are what the `train` figures leave after the earlier years.
    """
    days = int(pnl.dates.searchsorted(np.datetime64(start, "D")))
    seen, year = Pnl(pnl.dates[:days], pnl.values[:days]), date.fromisoformat(start).year
    whole, years = [row for row in yearly if row.year < year], seen.dates.astype("datetime64[Y]").astype(int) + 1970
    rest = years == year
    if not rest.any():
        return seen, tuple(whole)

    def left(figure: str) -> NDArray[np.float64]:
        earlier = sum(getattr(row, figure) * np.count_nonzero(years == row.year) for row in whole)
        return np.full(rest.sum(), max((getattr(train, figure) * days - earlier) / rest.sum(), 0.0))

    part = Daily(Pnl(seen.dates[rest], seen.values[rest]), left("turnover"), left("long_count"), left("short_count"))
    return seen, (*whole, *measure(part)[1])


def _figures(block: Json) -> dict[str, Any]:
    figures = {key: block.get(key) or 0 for key in _FIGURES}
    return figures | {key: round(figures[key]) for key in _FIGURES[:4]} | {"fitness": block.get("fitness")}


def _degeneracy(metrics: Metrics, first: str | None, last: str | None) -> str | None:
    stocks = metrics.long_count + metrics.short_count
    if metrics.fitness is None or not stocks:
        return "it never holds a position"
    if stocks < FEWEST_STOCKS:
        return f"it holds {stocks} stocks on average, and a portfolio needs {FEWEST_STOCKS}"
    if first and last and (held := days_held(metrics)) is not None:
        days = (date.fromisoformat(last) - date.fromisoformat(first)).days / 365.25 * DAYS_A_YEAR
        if 2 * held < days:
            return f"it holds a position on about {held:.0f} of {days:.0f} days"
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


def definitions_of(operators: Sequence[Json]) -> dict[str, str]:
    """The published signature of each operator that a regular alpha may use."""
    usable = (item for item in operators if "REGULAR" in (item.get("scope") or ["REGULAR"]))
    return {item["name"].lower(): item.get("definition") or "" for item in usable}


def settings_of(options: Json) -> Json:
    """What `OPTIONS /simulations` says of each setting."""
    settings: Json = options["actions"]["POST"]["settings"]["children"]
    return settings


def ledger_key(alpha: Alpha) -> str:
    """Equal for requests that give the same alpha, however they are spelled."""
    texts = [alpha.expression, *([alpha.selection] if isinstance(alpha, SuperAlpha) else [])]
    with suppress(RepairError):  # BRAIN may take what our parser does not
        texts = [canonical(text) for text in texts]
    values = values_of(alpha.settings) | {"visualization": False, "truncation": float(alpha.settings.truncation)}
    return digest(repr((texts, sorted(values.items()))))[:32]


def entry_of(data: Json, catalogue: Catalogue | None, source: str | None) -> LedgerEntry:
    """The entry for BRAIN's record of an alpha."""
    alpha, whole, checks = alpha_of(data), data["is"], checks_of(data)
    train, test, settings = data.get("train") or {}, data.get("test") or {}, alpha.settings
    fields, terms, datasets = [], [], []
    with suppress(RepairError):
        expr = parse(alpha.expression)
        fields, terms, datasets = data_fields(expr), terms_of(expr), datasets_of(expr, catalogue) if catalogue else []
    matched = [check for check in whole.get("checks") or () if check.get("result") == "PASS"]
    pyramid: Json = next((check for check in matched if check["name"] == "MATCHES_PYRAMID"), {})
    offered = any(check.name == "POWER_POOL_CORRELATION" for check in checks)
    return LedgerEntry(
        id=data["id"],
        expression=alpha.expression,
        selection=alpha.selection if isinstance(alpha, SuperAlpha) else None,
        region=settings.region,
        universe=settings.universe,
        delay=settings.delay,
        settings=values_of(settings),
        created=datetime.fromisoformat(data["dateCreated"]).timestamp(),
        end_date=data["settings"].get("endDate"),
        status=data.get("status") or "UNSUBMITTED",
        name=data.get("name"),
        **{key: whole.get(key) or 0.0 for key in ("sharpe", "fitness", "turnover", "returns", "margin")},
        train_sharpe=train.get("sharpe"),
        train_fitness=train.get("fitness"),
        test_start=test.get("startDate"),
        test_sharpe=test.get("sharpe"),
        test_t=_t_statistic(test, data["settings"]["endDate"]) if test else None,
        failed=[check.name for check in judge(checks) if check.result == "FAIL"],
        power_pool=offered and all(check.result != "FAIL" for check in judge(checks, power_pool=True)),
        fields=fields,
        terms=terms,
        datasets=datasets,
        classes=[each["id"] for each in data.get("classifications") or ()],
        tags=list(data.get("tags") or ()),
        pyramids=[each["name"] for each in pyramid.get("pyramids") or ()],
        multiplier=pyramid.get("multiplier"),
        themes=[theme["name"] for check in matched for theme in check.get("themes") or ()],
        prod_correlation=whole.get("prodCorrelation"),
        sources=[source] if source else [],
    )


def _t_statistic(test: Json, end: str) -> float:
    """BRAIN's Sharpe counts only the days with a position, so only those are evidence."""
    years = (date.fromisoformat(end) - date.fromisoformat(test["startDate"])).days / 365.25
    if held := days_held(metrics_of(test)):
        years = min(years, held / DAYS_A_YEAR)
    return round((test.get("sharpe") or 0.0) * math.sqrt(max(years, 0)), 3)
