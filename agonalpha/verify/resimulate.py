"""Every simulation of a local run again, against its record and its PnL, and its tests on the validation period."""

import asyncio
import math
from collections.abc import Iterator
from contextlib import aclosing

import numpy as np

from agonalpha.analysis.listing import listed, seal_of
from agonalpha.analysis.portfolio import StoredPortfolio
from agonalpha.analysis.validation import validation_results
from agonalpha.daemon.setups import Setup
from agonalpha.store.reader import Reader
from agonalpha.store.records import StepRow
from agonalpha.verify.outcome import Outcome
from roles.reviewers.integrity import differences
from sim_adapters.errors import StopError, UsageError
from sim_adapters.protocol import Simulator
from sim_adapters.records import Pnl, Record

UNREPEATABLE = "Its simulations and validation figures cannot be repeated: an earlier backtester computed them."
AT_ONCE = 32
PNL_TOLERANCE = 1e-4
"""Of the largest day's PnL. Another processor may round a sum differently."""


def local_simulator(setups: list[Setup]) -> Simulator:
    """The run's simulator, without its cluster. Raises `UsageError` if the run is not a local one."""
    if not setups:
        raise UsageError("This run was made from a log, so it has nothing to simulate. Leave out --resimulate.")
    section = setups[-1].config.simulator
    if section.kind != "local":
        raise UsageError("This run is on BRAIN, where --resimulate would spend your quota. Leave it out.")
    return section.model_copy(update={"cluster": None}).build()


def check_simulations(reader: Reader, outcome: Outcome, simulator: Simulator, setup: Setup) -> None:
    """Name every simulation whose record or PnL comes out differently now."""

    async def work(rows: Iterator[StepRow]) -> int:
        count = 0
        for step in rows:
            count += 1
            name = f"The simulation {step.source}"
            with outcome.reading(name):
                record = Record.model_validate_json(step.result or "")
                again = await simulator.result(await simulator.start(record.alpha))
                if found := differences(record, again.record) or _other_pnl(step.pnl, again.pnl):
                    outcome.problems.append(f"{name}, run again, differs in {found}.")
        return count

    async def everything() -> int:
        async with aclosing(simulator):
            platform = await simulator.describe()
            if platform.fingerprint != setup.platform.fingerprint:
                raise StopError(f"the configured market, {platform.name}, is not the one that the run was scored on")
            rows = reader.paid_steps()
            return sum(await asyncio.gather(*(work(rows) for _ in range(AT_ONCE))))

    outcome.checked = f"{asyncio.run(everything()):,} simulations, run again"


def check_unseen_days(reader: Reader, outcome: Outcome) -> None:
    """The market's unseen days are those that the run began with, and give the validation figures that it shows."""
    from agonalpha.analysis.positions import market_of

    meta, count = reader.meta(), 0
    market, stored = market_of(meta, holdout=True), meta.get("validation", {})
    alphas, portfolio = listed(reader), StoredPortfolio.of(reader)
    nodes = {row["request"]: f"node {row['node']}" for row in alphas}
    tests = {(family, key): figures for family, kept in stored.items() for key, figures in kept["figures"].items()}
    for last_read in dict.fromkeys(figures.get("read_through") for figures in tests.values()):
        for family, key, again in validation_results(market, seal_of(meta), alphas, portfolio, last_read):
            if (figures := tests.get((family, key))) and figures.get("read_through") == last_read:
                count += 1
                if odd := [name for name, value in again.items() if not _agrees(name, figures.get(name), value)]:
                    whose = nodes.get(key, "the portfolio")
                    outcome.problems.append(f"The validation of {whose}, run again, differs in {', '.join(odd)}.")
    outcome.checked = f"the fingerprints of the unseen days, and {count:,} tests on them, run again"


def _agrees(name: str, stored: object, fresh: object) -> bool:
    """Another processor may round the last digit differently."""
    if isinstance(stored, dict) and isinstance(fresh, dict):
        return all(_agrees(key, stored.get(key), value) for key, value in fresh.items())
    if isinstance(stored, int | float) and isinstance(fresh, int | float):
        slack = 0 if name == "p_value" else 0.011 if "sharpe" in name or name == "fitness" else 0.00011
        return math.isclose(stored, fresh, rel_tol=1e-3, abs_tol=slack)
    return stored == fresh


def _other_pnl(stored: Pnl | None, fresh: Pnl | None) -> str:
    if stored is None or fresh is None:
        return ""
    slack = PNL_TOLERANCE * float(np.abs(fresh.values).max())
    was, now = stored.stack(), fresh.stack()
    same = np.array_equal(stored.dates, fresh.dates) and was.shape == now.shape and np.abs(was - now).max() <= slack
    return "" if same else "its daily PnL"
