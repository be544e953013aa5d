"""The journal's simulations. Each alpha is paid for once in a run, whoever asks and however often it is resumed.

A paid step is committed as an intent before the simulator hears of it, then gains its handle, then its result.
"""

import asyncio
import hashlib
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from agonalpha.budget import Budget
from agonalpha.store.reader import Reader
from agonalpha.store.schema import calendars, steps
from agonalpha.store.writer import Writer
from sim_adapters.errors import RepairError, StopError
from sim_adapters.model import digest
from sim_adapters.protocol import Details, Simulator
from sim_adapters.records import Alpha, Record, Result


def request_hash(alpha: Alpha) -> str:
    return digest(alpha.model_dump_json())


@dataclass(eq=False)
class Paid:
    """The step that pays for an alpha. A pipeline keeps those that it asked for until its work is committed."""

    row: dict[str, Any]
    result: Result | None = None
    task: asyncio.Task[None] | None = field(default=None, repr=False)

    @property
    def source(self) -> str:
        return f"{self.row['node']}/{self.row['name']}"


class Simulations:
    def __init__(self, simulator: Simulator, metered: bool, writer: Writer, reader: Reader, budget: Budget) -> None:
        self._simulator = simulator
        self._metered = metered
        self._writer = writer
        self._reader = reader
        self._budget = budget
        self._held: WeakValueDictionary[str, Paid] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[None]] = set()
        self._calendars: dict[bytes, str] = {}

    def find(self, request: str) -> Paid | None:
        paid = self._held.get(request)
        if paid is None and (row := self._reader.paid_step(request)):
            paid = self._held[request] = Paid(dict(row))
            if row["state"] == "result":
                paid.result = Result(Record.model_validate_json(row["result"]), self._reader.pnl(row))
        return paid

    def open(self, node: str, name: str, request: str) -> Paid:
        """The step that pays for this request: an earlier one if there is one, else this one."""
        paid = self.find(request)
        if paid is None:
            row = {"node": node, "name": name, "request": request, "kind": "simulation", "state": "intent"}
            paid = self._held[request] = Paid(row | {"simulations": 0})
        return paid

    async def result(self, paid: Paid, alpha: Alpha, node: str, urgency: float) -> Result:
        """Wait for the step's result. Raises `RepairError` if the platform rejected the alpha."""
        if paid.row["state"] in ("intent", "handle"):
            if paid.task is None or paid.task.done():
                paid.task = asyncio.create_task(self._obtain(paid, alpha, node, urgency))
                self._tasks.add(paid.task)
                paid.task.add_done_callback(self._tasks.discard)
            await asyncio.shield(paid.task)
        if paid.result is None:
            raise RepairError(paid.row["result"])
        return paid.result

    async def details(self, paid: Paid) -> Result:
        assert paid.result
        if paid.result.pnl is None:
            if not isinstance(self._simulator, Details):
                raise StopError("The simulator gave a result with no PnL, and has no `details` method to fetch it.")
            self._keep(paid, await self._simulator.details(paid.result.record))
        return paid.result

    async def aclose(self) -> None:
        """Stop waiting. The handles are in the journal, so a resume takes the same simulations up again."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _obtain(self, paid: Paid, alpha: Alpha, node: str, urgency: float) -> None:
        try:
            if paid.row["state"] == "intent":
                # An intent that was charged before may have reached the platform, with its reply lost.
                if self._metered or not paid.row["simulations"]:
                    self._budget.charge(node)
                    self._put(paid, simulations=paid.row["simulations"] + 1)
                await self._writer.commit()
                self._put(paid, state="handle", handle=await self._simulator.start(alpha, urgency=urgency))
                if self._metered:
                    await self._writer.commit()
            self._keep(paid, await self._simulator.result(paid.row["handle"]))
        except RepairError as error:
            self._put(paid, state="rejected", result=str(error))

    def _keep(self, paid: Paid, result: Result) -> None:
        paid.result = result
        if result.pnl:
            days = result.pnl.dates.astype("<M8[D]").tobytes()
            if days not in self._calendars:
                self._calendars[days] = hashlib.sha256(days).hexdigest()[:16]
                self._writer.put(calendars, {"id": self._calendars[days], "days": days})
            paid.row |= {"calendar": self._calendars[days], "pnl": result.pnl.values.astype("<f4").tobytes()}
        self._put(paid, state="result", result=result.record.model_dump_json())

    def _put(self, paid: Paid, **changes: object) -> None:
        paid.row |= changes
        self._writer.put(steps, paid.row)
