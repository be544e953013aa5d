"""The journal's simulations. Each alpha is paid for once in a run, whoever asks and however often it is resumed.

A paid step is committed as an intent before the simulator hears of it, then gains its handle, then its result. If the
simulation is lost on the way, the loss is journaled, stays charged, and the step is started `again`.
"""

import asyncio
import time
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from agonalpha.journal.budget import SimulationBudget
from agonalpha.logs import log
from agonalpha.store.reader import Reader
from agonalpha.store.records import StepRow
from agonalpha.store.writer import Writer
from sim_adapters.errors import LostError, PauseError, RepairError, StopError
from sim_adapters.losses import LossTracker
from sim_adapters.protocol import Simulator, SupportsDetails, SupportsMeteredStart
from sim_adapters.records import Alpha, Pnl, Record, Result

LAST_REPLY = 3.0
"""Seconds that a shutdown waits for the handles of starts that are already charged."""


def _as_stored(pnl: Pnl) -> Pnl:
    """A simulator's PnL in the types that a resume reads back. Raises `StopError` if it could spoil the memory."""
    dates, rows = np.asarray(pnl.dates, "<M8[D]"), pnl.stack()
    if dates.shape != rows.shape[1:] or not (np.isfinite(rows).all() and (dates[1:] > dates[:-1]).all()):
        raise StopError("The simulator gave a PnL that is not one finite number for each of its days, in order.")
    return Pnl.unstack(dates, rows)


def result_of(step: StepRow) -> Result | None:
    """What a simulation step holds, if it is finished."""
    return Result(Record.model_validate_json(step.result or ""), step.pnl) if step.state == "result" else None


@dataclass(eq=False)
class SimulationStep:
    """The step that pays for an alpha. A pipeline keeps those that it asked for until its work is committed."""

    row: StepRow
    result: Result | None = None
    task: asyncio.Task[None] | None = field(default=None, repr=False)
    sending: bool = False
    """Its start is charged, and its handle is not in yet."""


@dataclass
class _Meter:
    """Charges a node for each start of one step."""

    simulations: "StoredSimulations"
    paid: SimulationStep
    node: str

    async def charge(self) -> None:
        await self.simulations.charge(self.paid, self.node)

    def refund(self) -> None:
        self.simulations.refund(self.paid, self.node)


class StoredSimulations:
    """Starts the simulations of a run, within its budget, and records each stage of each."""

    def __init__(
        self, simulator: Simulator, metered: bool, writer: Writer, reader: Reader, budget: SimulationBudget
    ) -> None:
        self._simulator = simulator
        self._metered_start = simulator if isinstance(simulator, SupportsMeteredStart) else None
        self._metered = metered
        self._writer = writer
        self._reader = reader
        self._budget = budget
        self._held: WeakValueDictionary[str, SimulationStep] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[None]] = set()
        self._closing = False
        self._losses = LossTracker()

    def find(self, request: str) -> SimulationStep | None:
        """The step that pays for this request key, if the run has asked for it before."""
        paid = self._held.get(request)
        if paid is None and (row := self._reader.paid_step(request)):
            paid = self._held[request] = SimulationStep(row, result_of(row))
        return paid

    def open(self, node: str, name: str, request: str) -> SimulationStep:
        """The step that pays for this request: an earlier one if there is one, else this one."""
        paid = self.find(request)
        if paid is None:
            paid = self._held[request] = SimulationStep(StepRow(node, name, request, "simulation", "intent"))
        return paid

    async def result(self, paid: SimulationStep, alpha: Alpha, node: str, urgency: float) -> Result:
        """Wait for the step's result. Raises `RepairError` if the platform rejected the alpha."""
        if paid.row.state in ("intent", "again", "handle"):
            if paid.task is None or paid.task.done():
                paid.task = asyncio.create_task(self._obtain(paid, alpha, node, urgency))
                self._tasks.add(paid.task)
                paid.task.add_done_callback(self._tasks.discard)
            await asyncio.shield(paid.task)
        if paid.result is None:
            raise RepairError(paid.row.result)
        return paid.result

    async def fetch_details(self, paid: SimulationStep) -> Result:
        """Add the PnL and the yearly table to a result that came without them."""
        if not isinstance(self._simulator, SupportsDetails):
            raise StopError("The simulator gave a result with no PnL, and has no `details` method to fetch it.")
        assert paid.result
        self._keep(paid, await self._simulator.details(paid.result.record))
        return paid.result

    async def charge(self, paid: SimulationStep, node: str) -> None:
        """Commit that a start is about to be sent. Raises `PauseError` if none may be sent now."""
        if self._closing:
            raise PauseError("The run is stopping.")
        self._losses.check_outage()
        self._budget.charge(node)
        paid.sending = self._metered
        self._put(paid, state="intent", handle=None, simulations=paid.row.simulations + 1)
        await self._writer.commit()

    def refund(self, paid: SimulationStep, node: str) -> None:
        """Undo the last charge of a start that the platform did not count."""
        self._budget.refund(node)
        paid.sending = False
        self._put(paid, state="again", simulations=paid.row.simulations - 1)

    async def aclose(self) -> None:
        """Stop waiting. The handles are in the journal, so a resume takes the same simulations up again."""
        self._closing, until = True, time.monotonic() + LAST_REPLY
        while time.monotonic() < until and any(paid.sending for paid in self._held.values()):
            await asyncio.sleep(0.01)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _obtain(self, paid: SimulationStep, alpha: Alpha, node: str, urgency: float) -> None:
        """Bring a step from whatever state it is in to a result or a rejection, starting it again when it is lost."""
        if self._metered and paid.row.state == "intent" and paid.row.simulations:
            self._journal_loss(paid, "uncommitted", "The start may have been sent, and no reply was recorded.")
        try:
            while paid.result is None:
                try:
                    if paid.row.state != "handle":
                        await self._start(paid, alpha, node, urgency)
                    self._keep(paid, await self._simulator.result(paid.row.handle or ""))
                except LostError as loss:
                    self._lose(paid, node, loss)
            self._losses.count_result()
        except RepairError as error:
            self._put(paid, state="rejected", result=str(error))

    async def _start(self, paid: SimulationStep, alpha: Alpha, node: str, urgency: float) -> None:
        try:
            if self._metered_start:
                handle = await self._metered_start.start_metered(alpha, _Meter(self, paid, node), urgency=urgency)
            else:
                if self._metered or not paid.row.simulations:
                    await self.charge(paid, node)
                handle = await self._simulator.start(alpha, urgency=urgency)
        finally:
            paid.sending = False
        self._put(paid, state="handle", handle=handle)
        if self._metered:
            await self._writer.commit()

    def _lose(self, paid: SimulationStep, node: str, loss: LostError) -> None:
        """Ready the step for another start, or raise `RepairError` if the alpha itself is to blame."""
        self._journal_loss(paid, loss.cause, str(loss))
        if loss.cause == "cancelled":
            self.refund(paid, node)
        self._losses.count_loss(paid.row.request, loss, lambda: self._has_a_score(paid.row.node))

    def _has_a_score(self, node: str) -> bool:
        return any((step.kind, step.state) == ("simulation", "result") for step in self._reader.steps(node))

    def _journal_loss(self, paid: SimulationStep, cause: str, reason: str) -> None:
        row = paid.row
        self._writer.event("lost", node=row.node, step=row.name, request=row.request, cause=cause, reason=reason)
        log.warning("simulation lost", cause=cause, reason=reason)
        self._put(paid, state="again")

    def _keep(self, paid: SimulationStep, result: Result) -> None:
        pnl = result.pnl and _as_stored(result.pnl)
        paid.result = Result(result.record, pnl)
        self._put(paid, state="result", result=result.record.model_dump_json(), pnl=pnl)

    def _put(self, paid: SimulationStep, **changes: Any) -> None:
        paid.row = replace(paid.row, **changes)
        self._writer.save_step(paid.row)
