"""Every simulation of a local run again, against its record and its PnL."""

import asyncio
from collections.abc import Iterator
from contextlib import aclosing

import numpy as np

from agonalpha.daemon.setups import Setup
from agonalpha.store.reader import Reader
from agonalpha.store.records import StepRow
from agonalpha.verify.outcome import Outcome
from roles.reviewers.integrity import differences
from sim_adapters.errors import StopError, UsageError
from sim_adapters.protocol import Simulator
from sim_adapters.records import Pnl, Record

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


def _other_pnl(stored: Pnl | None, fresh: Pnl | None) -> str:
    if stored is None or fresh is None:
        return ""
    slack = PNL_TOLERANCE * float(np.abs(fresh.values).max())
    was, now = stored.stack(), fresh.stack()
    same = np.array_equal(stored.dates, fresh.dates) and was.shape == now.shape and np.abs(was - now).max() <= slack
    return "" if same else "its daily PnL"
