"""A simulation's record in the terminal."""

from typing import TYPE_CHECKING

from agonalpha.cli.output import draw, explain, say, table
from agonalpha.wording import costs_in_words

if TYPE_CHECKING:
    from sim_adapters.records import Check, Metrics, Record

_HEADERS = ("Period", ">Sharpe", ">Fitness", ">Turnover", ">Returns", ">Drawdown", ">Margin", ">Long", ">Short", ">PnL")
_NET_HEADERS = (">Net\nSharpe", ">Net\nreturns")


def draw_record(record: "Record") -> None:
    """The metrics by year and in all, the grade, the checks, and any doubt about the book."""
    settings, periods = record.alpha.settings, {str(year.year): year for year in record.yearly}
    headers = _HEADERS if record.metrics.net_sharpe is None else (_HEADERS[0], *_NET_HEADERS, *_HEADERS[1:])
    draw(table(headers, [_row(*period) for period in (periods | {"All": record.metrics}).items()]))
    if record.metrics.net_sharpe is not None:
        explain(f"Net figures pay {costs_in_words(vars(settings))}, on {record.metrics.traded:.2%} of the book a day.")
    say()
    draw(table(("Check", "Result", ">Value", ">Limit", ""), map(_check, record.checks)))
    say()
    net = settings.score_by == "NET_SHARPE"
    differs = (record.metrics.net_sharpe if net else record.metrics.fitness) not in (None, record.score)
    score = f"{record.score:.2f}" + " (the net Sharpe)" * net + " (days without a position count)" * differs
    say(f"Grade {record.grade}{' before costs' * net}, score {score}")
    if record.degenerate:
        explain(f"Degenerate book: {record.degenerate}")
    for warning in record.warnings:
        explain(f"Warning: {warning}")


def _row(period: str, metrics: "Metrics") -> tuple[object, ...]:
    return (
        period,
        *(() if metrics.net_sharpe is None else (f"{metrics.net_sharpe:.2f}", f"{metrics.net_returns:.2%}")),
        f"{metrics.sharpe:.2f}",
        None if metrics.fitness is None else f"{metrics.fitness:.2f}",
        f"{metrics.turnover:.2%}",
        f"{metrics.returns:.2%}",
        None if metrics.drawdown is None else f"{metrics.drawdown:.2%}",
        f"{metrics.margin * 10_000:.2f} bp",
        metrics.long_count,
        metrics.short_count,
        f"{metrics.pnl:,}",
    )


def _check(check: "Check") -> tuple[object, ...]:
    return check.name, check.result, check.value, check.limit, check.message or check.date or ""
