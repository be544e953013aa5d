"""A simulation's record in the terminal."""

from typing import TYPE_CHECKING

from agonalpha.cli.output import draw, say, table

if TYPE_CHECKING:
    from sim_adapters.records import Check, Metrics, Record

_HEADERS = ("Period", ">Sharpe", ">Fitness", ">Turnover", ">Returns", ">Drawdown", ">Margin", ">Long", ">Short", ">PnL")


def draw_record(record: "Record") -> None:
    """The metrics by year and in all, the grade, the checks, and any doubt about the book."""
    rows = [_row(str(year.year), year) for year in record.yearly]
    draw(table(_HEADERS, [*rows, _row("All", record.metrics)]))
    say()
    draw(table(("Check", "Result", ">Value", ">Limit", ""), map(_check, record.checks)))
    say()
    differs = record.metrics.fitness not in (None, record.score)
    say(f"Grade {record.grade}, score {record.score:.2f}" + (" (days without a position count)" if differs else ""))
    if record.degenerate:
        say(f"Degenerate book: {record.degenerate}")
    for warning in record.warnings:
        say(f"Warning: {warning}")


def _row(period: str, metrics: "Metrics") -> tuple[object, ...]:
    return (
        period,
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
