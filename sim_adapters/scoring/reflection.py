"""The result of an alpha's negation, without simulating it: the same book with long and short exchanged."""

from dataclasses import replace
from typing import TypeVar

from sim_adapters.fastexpr import negate, parse, render
from sim_adapters.records import Check, Metrics, Pnl, Record, Result
from sim_adapters.scoring.checks import at_least, grade
from sim_adapters.scoring.metrics import drawdowns, net_figures, net_score

M = TypeVar("M", bound=Metrics)

_BLIND_TO_SIGN = {"LOW_TURNOVER", "HIGH_TURNOVER", "CONCENTRATED_WEIGHT", "UNITS", "MATCHES_COMPETITION"}
_FLOORS = {"LOW_SHARPE", "LOW_FITNESS", "LOW_2Y_SHARPE", "LOW_SUB_UNIVERSE_SHARPE"}


def reflect(result: Result) -> Result:
    """The result of the negated alpha: the one that the simulator attached, or else the mirror image.

    A mirror image pays the same costs. Its drawdown and its net figures need the PnL, which BRAIN alone leaves out.
    """
    record, pnl = result.record, result.pnl and reflect_pnl(result.pnl)
    if record.negation:
        return Result(record.negation, pnl)
    fall, falls = drawdowns(pnl) if pnl else (None, {})
    *nets, net = net_figures(pnl) if pnl else [{}]
    by_year = dict(zip(falls, nets, strict=True))
    metrics = _negated(record.metrics, fall, net)
    changes = {
        "score": net_score(pnl) if pnl and record.alpha.settings.score_by == "NET_SHARPE" else 0 - record.score,
        "grade": grade(metrics.fitness, record.alpha.settings.delay),
        "metrics": metrics,
        "checks": tuple(_rechecked(check) for check in record.checks),
        "yearly": tuple(_negated(row, falls.get(row.year), by_year.get(row.year, {})) for row in record.yearly),
    }
    return Result(record.model_copy(update=changes | _identity_of_negation(record)), pnl)


def reflect_pnl(pnl: Pnl) -> Pnl:
    """The PnL of `reflect` alone."""
    return pnl.negation or Pnl(pnl.dates, 0 - pnl.values, pnl.costs)


def with_negation(result: Result, negation: Result) -> Result:
    """Attach to a result what its negated signal gave, for `reflect` to find."""
    assert result.pnl
    other = negation.record.model_copy(update=_identity_of_negation(result.record))
    return Result(result.record.model_copy(update={"negation": other}), replace(result.pnl, negation=negation.pnl))


def _identity_of_negation(record: Record) -> dict[str, object]:
    """The platform holds no record of the negation, so its id is the original's with a minus sign."""
    expression = render(negate(parse(record.alpha.expression)))
    return {"id": f"-{record.id}", "alpha": record.alpha.model_copy(update={"expression": expression})}


def _negated(metrics: M, fall: float | None, net: dict[str, float]) -> M:
    changes = {
        "pnl": -metrics.pnl,
        "returns": 0 - metrics.returns,
        "margin": 0 - metrics.margin,
        "sharpe": 0 - metrics.sharpe,
        "fitness": None if metrics.fitness is None else 0 - metrics.fitness,
        "long_count": metrics.short_count,
        "short_count": metrics.long_count,
        "drawdown": fall,
        "net_sharpe": net.get("net_sharpe"),
        "net_returns": net.get("net_returns"),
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
