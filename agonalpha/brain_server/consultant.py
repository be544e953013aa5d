"""The checks, pyramids and themes of a consultant's account, as `sim serve --consultant` applies them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sim_adapters.brain.checks import (
    EXCUSED,
    POWER_POOL_CORRELATION,
    POWER_POOL_SHARPE,
    consultant_limits,
)
from sim_adapters.brain.description import HEADINGS, SHORTEST
from sim_adapters.brain.settings import Json
from sim_adapters.catalogue import Catalogue
from sim_adapters.eligibility import datasets_of, power_pool_breach
from sim_adapters.fastexpr import parse
from sim_adapters.market.calendar import DAYS_A_YEAR
from sim_adapters.records import Check, Pnl, Record
from sim_adapters.scoring.checks import at_least, at_most
from sim_adapters.scoring.metrics import sharpe
from sim_adapters.scoring.self_correlation import Entry, self_correlation

REGIONS = ("USA", "EUR", "ASI")
"""All are the same market."""
CORRELATIONS_AN_HOUR = 150
SINGLE_DATASET = {"id": "DATA_USAGE:SINGLE_DATA_SET", "name": "Single Data Set Alpha"}

_RECENT_SHARPE = 1.58
_LADDER = (2.38, 2.38, 2.38, 2.38, 2.22, 2.06, 1.90, 1.74, 1.59)
"""The Sharpe that passes over the last 2, 3, ... years."""
_POWER_POOL_THEME = {"id": "power-pool-d1", "multiplier": 1.0, "name": "All regions/D1 Power Pool Theme"}
_A_DAY = {"REGULAR_SUBMISSION": 4, "SUPER_SUBMISSION": 1, "POWER_POOL_SUBMISSION": 1}


@dataclass(frozen=True)
class Rivals:
    """What an alpha is compared with when it is checked."""

    own: Sequence[Entry]
    production: Sequence[Entry]
    power_pool: Sequence[Entry]
    today: Sequence[str]
    """For each of the day's submissions, the names of the allowances that it used."""


def multiplier(dataset: str, catalogue: Catalogue) -> float:
    """A pyramid's multiplier, from 1 to 2. Each dataset is a category, and smaller ones pay more."""
    share = sum(field.dataset == dataset for field in catalogue.fields.values()) / len(catalogue.fields)
    return 1.0 if dataset == "pv" else round(2 - share, 1)


def pyramid_name(region: str, delay: int, category: str) -> str:
    """Such as USA/D1/PV."""
    return f"{region}/D{delay}/{category.upper()}"


def first_checks(record: Record, pnl: Pnl, catalogue: Catalogue, *, is_super: bool) -> tuple[list[Json], list[Json]]:
    """The checks and the classifications of a new alpha, from those of an ordinary account."""
    settings, metrics = record.alpha.settings, record.metrics
    expr = None if is_super else parse(record.alpha.expression)
    datasets = datasets_of(expr, catalogue) if expr else []
    limits = consultant_limits(settings.region, settings.delay)
    limits |= {"LOW_TURNOVER": 0.02, "HIGH_TURNOVER": 0.4} if is_super else {}
    measured: list[Json] = [_dumped(_against(check, limits)) for check in record.checks]
    recent = _dumped(at_least("LOW_2Y_SHARPE", _last_years(pnl, 2), _RECENT_SHARPE))
    measured.append(recent if len(datasets) == 1 else _ladder(pnl, metrics.turnover))
    stopped = any(check["result"] == "FAIL" and check["name"] not in EXCUSED for check in measured)
    candidate = bool(expr and not power_pool_breach(expr)) and metrics.sharpe >= POWER_POOL_SHARPE and not stopped
    checks = _with_misses(measured, "FAIL", "WARNING") if candidate else measured
    if not is_super:
        cluster = at_least("CLUSTER_TEST", metrics.sharpe, _RECENT_SHARPE)
        checks.insert(1, _dumped(cluster) | {"result": "PASS" if cluster.result == "PASS" else "WARNING"})
    pending = ["SELF_CORRELATION", *["DATA_DIVERSITY"] * (not is_super), "PROD_CORRELATION"]
    pending += ["SUPER_SUBMISSION" if is_super else "REGULAR_SUBMISSION", *["POWER_POOL_CORRELATION"] * candidate]
    checks += [{"name": name, "result": "PENDING"} for name in pending]
    if datasets:
        named = [
            (pyramid_name(settings.region, settings.delay, each), multiplier(each, catalogue)) for each in datasets
        ]
        paid = {"effective": len(named) if len(named) < 3 else 0, "multiplier": min(factor for _, factor in named)}
        pyramids = [{"name": name, "multiplier": factor} for name, factor in named]
        checks.append({"result": "PASS", "name": "MATCHES_PYRAMID", **paid, "pyramids": pyramids})
        theme = {"result": "PASS", "multiplier": 1.0} if candidate and settings.delay else {"result": "WARNING"}
        checks.append({"name": "MATCHES_THEMES", **theme, "themes": [_POWER_POOL_THEME]})
    return checks, [SINGLE_DATASET] * (len(datasets) == 1)


def final_checks(alpha: Json, entry: Entry, rivals: Rivals) -> list[Json]:
    """The reply to `/check`. An excused miss stays a WARNING only while the Power Pool would take the alpha."""
    checks = [dict(check) for check in alpha["is"]["checks"]]
    for part in ("selection", "combo") if alpha["type"] == "SUPER" else ():
        checks.append(_dumped(at_least(f"{part.upper()}_DESCRIPTION_LENGTH", _length(alpha[part]), SHORTEST)))
    if any(check["result"] == "FAIL" for check in checks):
        return list(checks)
    decided: dict[str, Json] = {
        "SELF_CORRELATION": _correlation("SELF_CORRELATION", entry, rivals.own),
        "PROD_CORRELATION": _correlation("PROD_CORRELATION", entry, rivals.production),
        "DATA_DIVERSITY": {"name": "DATA_DIVERSITY", "result": "PASS"},
        **{name: _allowance(name, rivals) for name in _A_DAY},
    }
    if any(check["name"] == "POWER_POOL_CORRELATION" for check in checks):
        pooled = _correlation("POWER_POOL_CORRELATION", entry, rivals.power_pool, POWER_POOL_CORRELATION)
        decided[pooled["name"]] = _as_warning(pooled)
        checks += _description_faults(alpha["regular"])
    checks = [dict(decided.get(check["name"], check)) for check in checks]
    if not is_pure_power_pool(checks):
        return list(checks)
    if not enters_power_pool(checks) or not alpha["settings"]["delay"]:
        return _with_misses(checks, "WARNING", "FAIL")
    exempt = [_as_warning(check) if check["name"] == "PROD_CORRELATION" else check for check in checks]
    return [*exempt, decided["POWER_POOL_SUBMISSION"]]


def is_pure_power_pool(checks: Sequence[Json]) -> bool:
    """Whether the alpha has a miss that only the Power Pool excuses."""
    return any(check["name"] in EXCUSED and check["result"] == "WARNING" for check in checks)


def enters_power_pool(checks: Sequence[Json]) -> bool:
    """Whether the alpha has Power Pool checks, and passes them all."""
    results = {check["result"] for check in checks if check["name"].startswith("POWER_POOL_")}
    return results == {"PASS"}


def _against(check: Check, limits: Json) -> Check:
    if check.name not in limits:
        return check
    return (at_most if check.name.startswith("HIGH_") else at_least)(check.name, check.value or 0, limits[check.name])


def _last_years(pnl: Pnl, years: int) -> float:
    values = pnl.values[-years * DAYS_A_YEAR :]
    return sharpe(values, int(np.count_nonzero(values)))


def _ladder(pnl: Pnl, turnover: float) -> dict[str, Any]:
    """Longer and longer spans are tried, until one is clearly good or clearly bad."""
    for years, mark in enumerate(_LADDER, 2):
        value, limit = _last_years(pnl, years), round(mark * (0.85 if turnover < 0.3 else 1), 2)
        if not _RECENT_SHARPE <= value < limit or years * DAYS_A_YEAR >= len(pnl.values):
            break
    check = _dumped(
        at_least("IS_LADDER_SHARPE", value, limit if value >= max(limit, _RECENT_SHARPE) else _RECENT_SHARPE)
    )
    span = pnl.dates[-years * DAYS_A_YEAR :]
    return check | {"year": years, "startDate": str(span[-1]), "endDate": str(span[0])}


def _with_misses(checks: Sequence[Json], old: str, new: str) -> list[Json]:
    return [{**c, "result": new} if c["name"] in EXCUSED and c["result"] == old else c for c in checks]


def _as_warning(check: Json) -> Json:
    return {**check, "result": "WARNING"} if check["result"] == "FAIL" else check


def _correlation(name: str, entry: Entry, pool: Sequence[Entry], limit: float = 0.7) -> Json:
    check = _dumped(self_correlation(entry, pool, limit)) | {"name": name}
    return check if pool else {key: value for key, value in check.items() if key != "value"}


def _allowance(name: str, rivals: Rivals) -> Json:
    used = rivals.today.count(name)
    return {"name": name, "result": "PASS" if used < _A_DAY[name] else "FAIL", "limit": _A_DAY[name], "value": used}


def _length(part: Json) -> int:
    return len(part["description"] or "")


def _description_faults(regular: Json) -> list[dict[str, Any]]:
    lines = (regular["description"] or "").split("\n")
    faults = []
    if _length(regular) < SHORTEST:
        faults.append({"name": "POWER_POOL_DESCRIPTION_LENGTH", "limit": SHORTEST, "value": _length(regular)})
    if not all(any(line.startswith(heading) for line in lines) for heading in HEADINGS):
        faults.append({"name": "POWER_POOL_DESCRIPTION_FORMAT"})
    return [fault | {"result": "WARNING"} for fault in faults]


def _dumped(check: Check) -> dict[str, Any]:
    return check.model_dump(exclude_none=True)
