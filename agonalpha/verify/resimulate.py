"""Every simulation of a local run again, against its record and its PnL."""

import asyncio
from collections.abc import Iterator
from contextlib import aclosing

import numpy as np
from sqlalchemy import RowMapping, select

from agonalpha.daemon.resume import Setup
from agonalpha.store.reader import PAID, Reader
from agonalpha.store.schema import steps
from agonalpha.verify.outcome import Outcome
from roles.reviewers.integrity import differences
from sim_adapters.errors import StopError, UsageError
from sim_adapters.protocol import Simulator
from sim_adapters.records import Pnl, Record

AT_ONCE = 32
PNL_TOLERANCE = 1e-4
"""Of the largest day's PnL. Another processor may round a sum differently."""


def local_simulator(setups: list[Setup]) -> Simulator:
    """The run's own, on this machine alone."""
    if not setups:
        raise UsageError("This run was made from a log, so it has nothing to simulate. Leave out --resimulate.")
    section = setups[-1].config.simulator
    if section.kind != "local":
        raise UsageError("This run is on BRAIN, where --resimulate would spend your quota. Leave it out.")
    return section.model_copy(update={"cluster": None}).build()


def check_simulations(reader: Reader, outcome: Outcome, simulator: Simulator, setup: Setup) -> None:
    async def work(rows: Iterator[RowMapping]) -> int:
        count = 0
        for step in rows:
            count += 1
            name = f"The simulation {step['node']}/{step['name']}"
            with outcome.reading(name):
                record = Record.model_validate_json(step["result"])
                again = await simulator.result(await simulator.start(record.alpha))
                if found := differences(record, again.record) or _other_pnl(reader.pnl(step), again.pnl):
                    outcome.problems.append(f"{name}, run again, differs in {found}.")
        return count

    async def everything() -> int:
        async with aclosing(simulator):
            platform = await simulator.describe()
            if platform.fingerprint != setup.platform.fingerprint:
                raise StopError(f"the configured market, {platform.name}, is not the one that the run was scored on")
            rows = iter(reader.connection.execute(select(steps).where(PAID, steps.c.state == "result")).mappings())
            return sum(await asyncio.gather(*(work(rows) for _ in range(AT_ONCE))))

    outcome.checked = f"{asyncio.run(everything()):,} simulations, run again"


def _other_pnl(stored: Pnl | None, fresh: Pnl | None) -> str:
    if stored is None or fresh is None:
        return ""
    slack = PNL_TOLERANCE * float(np.abs(fresh.values).max())
    same = np.array_equal(stored.dates, fresh.dates) and np.allclose(stored.values, fresh.values, rtol=0, atol=slack)
    return "" if same else "its daily PnL"
