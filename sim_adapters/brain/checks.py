"""What BRAIN's submission checks mean. Its own `result` is not enough: a missed limit can read WARNING.

There are two routes to a submission. A regular alpha meets every limit. A Power Pool alpha is short and simple, and is
excused from some limits, which BRAIN then marks as WARNING on every alpha that might yet take that route.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from sim_adapters.records import Check
from sim_adapters.scoring.checks import at_least, at_most
from sim_adapters.scoring.metrics import rounded

POWER_POOL_SHARPE = 1.0
POWER_POOL_CORRELATION = 0.5
PROD_CORRELATION = 0.7
EXCUSED = ("LOW_SHARPE", "LOW_FITNESS", "LOW_2Y_SHARPE", "IS_LADDER_SHARPE", "CONCENTRATED_WEIGHT")
"""The limits that a Power Pool alpha may miss."""
FIGURES = {
    "LOW_SHARPE": "sharpe",
    "LOW_FITNESS": "fitness",
    "LOW_RETURNS": "returns",
    "LOW_TURNOVER": "turnover",
    "HIGH_TURNOVER": "turnover",
}
"""The checks that hold one figure against a fixed limit."""

_LABELS = ("MATCHES_", "HT_", "CLUSTER_TEST", "OSMOSIS_ALLOCATION", "REVERSION_COMPONENT", "UNITS")
_INVESTABLE, _INVESTABLE_SHARE = "LOW_INVESTABILITY_CONSTRAINED_SHARPE", 0.7


def judge(checks: Iterable[Check], *, power_pool: bool = False) -> tuple[Check, ...]:
    """The checks with FAIL for each that stops a submission by that route, and for no other."""
    return tuple(_judged(check, power_pool) for check in checks)


def on_training_days(checks: Iterable[Check], train: Mapping[str, Any]) -> list[Check]:
    """The checks that an alpha's `train` figures decide, decided by those. The rest depend on the test period."""
    found = []
    for check in checks:
        if check.name == "UNITS":
            found.append(check)
        elif check.name == _INVESTABLE and (investable := train.get("investabilityConstrained")):
            limit = rounded(_INVESTABLE_SHARE * (train.get("sharpe") or 0), 2)
            found.append(at_least(check.name, investable.get("sharpe"), limit))
        elif check.name in FIGURES and check.limit is not None:
            value = train.get(FIGURES[check.name]) or 0.0
            again = (at_most if check.name.startswith("HIGH_") else at_least)(check.name, value, check.limit)
            excused = again.result == "FAIL" and check.name in EXCUSED
            found.append(again.model_copy(update={"result": "WARNING"}) if excused else again)
    return found


def limits_in(checks: Iterable[Check]) -> dict[str, float]:
    """The account's fixed limits, as one of its alphas shows them."""
    return {check.name: check.limit for check in checks if check.name in FIGURES and check.limit is not None}


def consultant_limits(region: str, delay: int) -> dict[str, float]:
    """The limits that WorldQuant publishes for consultants, for an account that has no alpha to show its own."""
    if region == "CHN":
        sharpe, fitness, returns = (2.08, 1.0, 0.08) if delay else (3.5, 1.5, 0.12)
        return {"LOW_SHARPE": sharpe, "LOW_FITNESS": fitness, "LOW_RETURNS": returns}
    limits = {"LOW_SHARPE": 1.58, "LOW_FITNESS": 1.0} if delay else {"LOW_SHARPE": 2.69, "LOW_FITNESS": 1.5}
    return limits | ({"HIGH_TURNOVER": 0.4} if region == "IND" else {})


def _judged(check: Check, power_pool: bool) -> Check:
    name, result = check.name, check.result
    if name.startswith(_LABELS) or (name.startswith("POWER_POOL_") and not power_pool and result != "FAIL"):
        return check.model_copy(update={"result": "WARNING"}) if result in ("FAIL", "ERROR") else check
    if power_pool and name == "LOW_SHARPE" and result != "FAIL":
        return at_least(name, check.value, POWER_POOL_SHARPE)
    if result != "WARNING" or (power_pool and (name in EXCUSED or name == "PROD_CORRELATION")):
        return check
    if not (name.startswith("POWER_POOL_") or _is_missed(check)):
        return check
    return check.model_copy(update={"result": "FAIL"})


def _is_missed(check: Check) -> bool:
    if check.value is None or check.limit is None:
        return check.name in EXCUSED
    if check.name.startswith("LOW_") or check.name == "IS_LADDER_SHARPE":
        return check.value < check.limit
    ceiling = check.name.startswith(("HIGH_", "CONCENTRATED_")) or check.name.endswith("_CORRELATION")
    return ceiling and check.value > check.limit


def bars_power_pool(failed: Iterable[str]) -> bool:
    """Whether any of the checks that stop a regular alpha would stop it in the Power Pool too."""
    return not set(failed) <= {*EXCUSED, "PROD_CORRELATION"}
