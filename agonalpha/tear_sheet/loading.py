"""The subject of a tear sheet, from an expression, a table of scores or a run."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from agonalpha.backtest import BacktestSession
from agonalpha.tear_sheet import panels
from agonalpha.tear_sheet.subject import Subject
from agonalpha.unseen import open_window
from sim_adapters.errors import UsageError
from sim_adapters.importer.open import MarketSource
from sim_adapters.importer.options import ImportOptions
from sim_adapters.local.backtester import Backtester
from sim_adapters.local.pool import cores
from sim_adapters.market import Market
from sim_adapters.records import Alpha

if TYPE_CHECKING:
    import pandas as pd

    from agonalpha.store.reader import Reader

_FIELD = "signal"
_CHOSEN_HERE = "A search chose this signal for what it did in its search period, so figures of those days flatter it."


def from_expression(session: BacktestSession, expression: str) -> Subject:
    """With the warnings that `simulate` gives."""
    record = session.simulate(expression, cores()).record
    prepared = session.backtester.prepare(Alpha(expression=record.alpha.expression, settings=session.settings))
    with session.backtester.signal(prepared, threads=cores()) as values:
        signal = np.where(prepared.view.members, values, panels.NAN)
    degenerate = [f"The book is degenerate: {record.degenerate}."] if record.degenerate else []
    return Subject(expression, prepared.view, session.settings, prepared.days, signal, (*record.warnings, *degenerate))


def from_table(
    source: "Path | pd.DataFrame", options: ImportOptions, market: Market, memory_mb: int, **settings: Any
) -> Subject:
    """Scores from elsewhere. Nothing shows how they were made, so they go through the importer's test for leaks."""
    from agonalpha.tear_sheet.signal_file import read_signal
    from sim_adapters.importer.screen.leaks import LeakTest

    name = source.name if isinstance(source, Path) else "The DataFrame"
    values, notes = read_signal(source, name, market, options)
    session = BacktestSession(Backtester(market.with_matrix(_FIELD, values), None, memory_mb), **settings)
    chosen, view, days = session.backtester.resolve(session.settings)
    present = np.asarray(np.isfinite(values).any(axis=1))
    if not present[days.start : days.stop].any():
        span = " to ".join(market.dates[present][[0, -1]].astype(str)) if present.any() else "none of the market's days"
        raise UsageError(
            f"{name} covers {span}, and the days to analyze are {chosen.start_date} to {chosen.end_date}. "
            "Name others with --start and --end."
        )
    open_window(market, chosen.start_date, chosen.end_date, "simulate")  # a market without a path keeps its own record
    close, returns, given = (view.fields.matrix(field) for field in ("close", "returns", _FIELD))
    if leak := LeakTest(close, returns).verdict(given):
        notes.insert(0, f"The signal seems to know the future: {leak}. Check its dates, and what it was fitted on.")
    subject = from_expression(session, _FIELD)
    return replace(subject, name=name, warnings=(*notes, *subject.warnings))


def from_run(reader: "Reader", node: str | None, moved: MarketSource, memory_mb: int, **changed: Any) -> Subject:
    """A node's alpha, or without a node the run's portfolio. `moved` is where the run's market is now."""
    from agonalpha.analysis.reproduction import node_session

    if node is None:
        from agonalpha.tear_sheet.portfolio import from_portfolio

        subject = from_portfolio(reader, moved, memory_mb, **changed)
    else:
        subject = from_expression(*node_session(reader, node, moved, memory_mb, **changed))
    return replace(subject, warnings=(*subject.warnings, _CHOSEN_HERE))
