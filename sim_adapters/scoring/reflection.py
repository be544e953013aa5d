"""The result of an alpha's negation, without simulating it: the same book with long and short exchanged."""

from typing import TypeVar

from sim_adapters.fastexpr import negate, parse, render
from sim_adapters.records import Check, Metrics, Pnl, Result
from sim_adapters.scoring.checks import at_least, grade
from sim_adapters.scoring.metrics import drawdowns

M = TypeVar("M", bound=Metrics)

_BLIND_TO_SIGN = {"LOW_TURNOVER", "HIGH_TURNOVER", "CONCENTRATED_WEIGHT", "UNITS", "MATCHES_COMPETITION"}
_FLOORS = {"LOW_SHARPE", "LOW_FITNESS", "LOW_2Y_SHARPE", "LOW_SUB_UNIVERSE_SHARPE"}


def reflect(result: Result) -> Result:
    """The result of the negated alpha. The platform holds no record of it, so its id is the original's, negated."""
    record = result.record
    pnl = None if result.pnl is None else Pnl(result.pnl.dates, 0 - result.pnl.values)
    fall, falls = (None, {}) if pnl is None else drawdowns(pnl)
    metrics = _negated(record.metrics, fall)
    changes = {
        "id": f"-{record.id}",
        "alpha": record.alpha.model_copy(update={"expression": render(negate(parse(record.alpha.expression)))}),
        "score": 0 - record.score,
        "grade": grade(metrics.fitness, record.alpha.settings.delay),
        "metrics": metrics,
        "checks": tuple(_rechecked(check) for check in record.checks),
        "yearly": tuple(_negated(row, falls.get(row.year)) for row in record.yearly),
    }
    return Result(record.model_copy(update=changes), pnl)


def _negated(metrics: M, fall: float | None) -> M:
    changes = {
        "pnl": -metrics.pnl,
        "returns": 0 - metrics.returns,
        "margin": 0 - metrics.margin,
        "sharpe": 0 - metrics.sharpe,
        "fitness": None if metrics.fitness is None else 0 - metrics.fitness,
        "long_count": metrics.short_count,
        "short_count": metrics.long_count,
        "drawdown": fall,
    }
    return metrics.model_copy(update=changes)


def _rechecked(check: Check) -> Check:
    """A check that only the platform can decide for the negation, such as a correlation, becomes PENDING."""
    if check.name in _BLIND_TO_SIGN:
        return check
    if check.name not in _FLOORS:
        return Check(name=check.name, result="PENDING")
    if check.value is None or check.limit is None:
        return check
    follows_sharpe = check.name == "LOW_SUB_UNIVERSE_SHARPE"
    return at_least(check.name, 0 - check.value, 0 - check.limit if follows_sharpe else check.limit)
