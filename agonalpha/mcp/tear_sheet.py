"""An expression's tear sheet on the search period, as plain tables."""

import asyncio

from agonalpha.backtest import BacktestSession, shared_backtester
from agonalpha.tear_sheet.figures import HORIZONS, QUANTILES, measure
from agonalpha.tear_sheet.loading import from_expression
from agonalpha.tear_sheet.tables import heading, tables
from roles.artifact import Candidate
from roles.gate import checked
from roles.llm.briefing import sections
from roles.steering import Limits
from sim_adapters.errors import UsageError
from sim_adapters.local.simulator import DEFAULT_MEMORY_MB, LocalSimulator
from sim_adapters.protocol import Platform, Simulator


async def tear_sheet_text(simulator: Simulator, platform: Platform, candidate: Candidate, memory_mb: int | None) -> str:
    """Raises `UsageError` unless the market is local, and `RepairError` if the candidate does not fit it."""
    if not isinstance(simulator, LocalSimulator):
        raise UsageError("A tear sheet needs the data, so only a local market has one.")
    alpha = checked(candidate, platform, Limits())

    def write() -> str:
        backtester = shared_backtester(simulator.market, memory_mb or DEFAULT_MEMORY_MB)
        session = BacktestSession(backtester, **dict(alpha.settings))
        sheet = measure(from_expression(session, alpha.expression), HORIZONS, QUANTILES).figures
        parts = [
            (it.title, "\n".join(filter(None, [*(" | ".join(row) for row in (it.headers, *it.rows)), it.note])))
            for it in tables(sheet).values()
        ]
        return f"{heading(sheet)}\n\n{sections(*parts, ('Warnings', ' '.join(sheet['warnings'])))}"

    return await asyncio.to_thread(write)
