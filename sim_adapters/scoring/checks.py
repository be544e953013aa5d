"""BRAIN's grades and submission checks, with the limits of an ordinary account. A tie with a limit passes."""

import math

from sim_adapters.protocol import Platform
from sim_adapters.records import Check, Metrics
from sim_adapters.scoring.metrics import rounded

GRADES = ("INFERIOR", "AVERAGE", "GOOD", "EXCELLENT", "SPECTACULAR")
MAX_WEIGHT = 0.1


def grade(fitness: float | None, delay: int) -> str:
    """BRAIN's word for a fitness. Delay 0 needs more for each."""
    if fitness is None:
        return "UNKNOWN"
    bounds = (1.0, 1.5, 2.0, 2.5) if delay else (1.3, 1.95, 2.6, 3.25)
    return GRADES[sum(fitness > bound for bound in bounds)]


def at_least(name: str, value: float | None, limit: float) -> Check:
    """A check that passes when the value reaches the limit."""
    return Check(name=name, result="PASS" if value is not None and value >= limit else "FAIL", limit=limit, value=value)


def at_most(name: str, value: float, limit: float) -> Check:
    """A check that passes unless the value exceeds the limit."""
    return Check(name=name, result="PASS" if value <= limit else "FAIL", limit=limit, value=value)


def ordinary_limits(delay: int) -> dict[str, float]:
    """The limits of the checks that the metrics alone decide."""
    sharpe, fitness = (1.25, 1.0) if delay else (2.0, 1.3)
    return {"LOW_SHARPE": sharpe, "LOW_FITNESS": fitness, "LOW_TURNOVER": 0.01, "HIGH_TURNOVER": 0.7}


def check_limits(platform: Platform) -> dict[str, float]:
    """The limits of the checks on a platform: the ordinary ones, unless its account has others."""
    return {**ordinary_limits(platform.settings.delay), **platform.check_limits}


def metric_checks(metrics: Metrics, delay: int) -> tuple[Check, ...]:
    """The checks that the metrics alone decide."""
    limits = ordinary_limits(delay)
    return (
        at_least("LOW_SHARPE", metrics.sharpe, limits["LOW_SHARPE"]),
        at_least("LOW_FITNESS", metrics.fitness, limits["LOW_FITNESS"]),
        at_least("LOW_TURNOVER", metrics.turnover, limits["LOW_TURNOVER"]),
        at_most("HIGH_TURNOVER", metrics.turnover, limits["HIGH_TURNOVER"]),
    )


def concentrated_weight(largest: float, day: str) -> Check:
    """The check that no stock is too large. `largest` is the greatest share of the book ever in one, on `day`."""
    value = rounded(largest, 6)
    if value <= MAX_WEIGHT:
        return Check(name="CONCENTRATED_WEIGHT", result="PASS")
    return Check(name="CONCENTRATED_WEIGHT", result="FAIL", limit=MAX_WEIGHT, value=value, date=day)


def sub_universe_sharpe(value: float, sharpe: float, share: float) -> Check:
    """The check that the Sharpe holds up, at `value`, in the most liquid `share` of the universe."""
    return at_least("LOW_SUB_UNIVERSE_SHARPE", value, rounded(0.75 * math.sqrt(share) * sharpe, 2))
