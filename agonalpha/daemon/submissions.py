"""What follows a node on a platform that keeps alphas: naming them and, if the run is set to, submitting its winner.

The platform is the truth on what is submitted. The journal only saves a resume from asking again.
"""

import asyncio
import re
from collections import deque
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from sqlalchemy import select

from agonalpha.store.reader import Reader
from agonalpha.store.schema import nodes, steps
from agonalpha.store.writer import Writer
from roles.artifact import Report
from sim_adapters.errors import PauseError, StopError
from sim_adapters.protocol import Simulator, SupportsSubmit
from sim_adapters.records import Record
from sim_adapters.scoring.submission_order import Entry, SubmissionOrder, submission_order

if TYPE_CHECKING:
    from agonalpha.config.simulator import SimulatorConfig

LAST_TRIES = 3
"""How often a run that has nothing else to do waits for the platform, before it ends as paused."""


def alpha_name(node: str, step: str, report: Report) -> str:
    """`{node}-{pass}-{slug}`. The slug is the candidate's idea, or else its expression."""
    place = step.removesuffix("/simulate")
    if place == "winner" and report.winner:
        place = report.winner.trial
    trial = next((trial for trial in report.trials if trial.id == place), None)
    words = re.findall(r"[a-z0-9]+", f"{trial.candidate.idea or trial.candidate.expression}".lower()) if trial else []
    return f"{node}-{trial.pass_number if trial else 0}-{'-'.join(words)[:40].rstrip('-') or 'alpha'}"


def winner_of(reader: Reader, node: str) -> tuple[Record, Entry]:
    """A completed node's alpha, with the node as the entry's name. Raises `StopError` if it may not be submitted."""
    row = reader.connection.execute(select(nodes).where(nodes.c.id == node)).first()
    if row is None:
        raise StopError(f"{reader.folder} has no node {node}. `agonalpha alphas` lists those with an alpha.")
    if row.status != "done" or not row.winner:
        flaw = "a fabricated report" if row.verdict == "fabricated" else "no reviewed alpha"
        raise StopError(f"Node {node} has {flaw}, so it cannot be submitted.")
    step = reader.paid_step(row.winner["request"])
    pnl = reader.pnl(step)
    assert step
    assert pnl
    record = Record.model_validate_json(step["result"])
    return record, Entry(node, record.metrics.sharpe, pnl)


def order_of(reader: Reader, candidates: Iterable[str], pool: Sequence[Entry] = ()) -> SubmissionOrder:
    """The order in which to submit those nodes after the account's `pool`. Those already in it are left out."""
    winners = [winner_of(reader, node) for node in candidates]
    submitted = {entry.name for entry in pool}
    return submission_order([entry for record, entry in winners if record.id not in submitted], pool)


def known_pool(config: "SimulatorConfig") -> list[Entry]:
    """The account's submitted alphas as last seen on this machine, without a request; none for a local run."""
    from sim_adapters.brain.account import cached_pool

    folder = config.state_folder()
    return cached_pool(folder) if folder else []


class Submissions:
    """Works beside the pipelines, one node at a time. With a simulator that cannot submit, it does nothing."""

    def __init__(self, simulator: Simulator, writer: Writer, reader: Reader, submit: bool) -> None:
        self._desk = simulator if isinstance(simulator, SupportsSubmit) else None
        self._writer, self._reader, self._submit = writer, reader, submit
        self._unnamed: deque[str] = deque()
        self._unsubmitted: list[str] = []
        self._put_off: list[str] = []
        self._task: asyncio.Task[None] | None = None
        self._tries_left: int | None = None
        if self._desk:
            for node in reader.connection.scalars(select(nodes.c.id).order_by(nodes.c.settled)).all():
                self.add(node)

    def add(self, node: str) -> None:
        """Take up a node whose end is committed, unless the journal says that all is done for it."""
        if not self._desk:
            return
        row = self._reader.connection.execute(select(nodes.c.status, nodes.c.accepted).where(nodes.c.id == node)).one()
        if row.status != "done":
            return
        done = self._reader.connection.scalars(
            select(steps.c.kind).where(steps.c.node == node, steps.c.state == "result")
        ).all()
        if "naming" not in done:
            self._unnamed.append(node)
        self._unsubmitted, self._put_off = self._unsubmitted + self._put_off, []
        if self._submit and row.accepted and "submission" not in done:
            self._unsubmitted.append(node)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._work(self._desk, self._task))

    async def finish(self) -> None:
        """Wait until all is done, and raise what has stopped it."""
        self._tries_left = LAST_TRIES
        if self._task:
            await self._task

    async def aclose(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)

    async def _work(self, desk: SupportsSubmit, earlier: asyncio.Task[None] | None) -> None:
        if earlier and (fault := earlier.exception()):
            self._writer.event("notice", message=f"Naming and submitting were held up: {fault}")
        while self._unnamed or self._unsubmitted:
            try:
                if self._unnamed:
                    await self._name(desk, self._unnamed[0])
                    self._unnamed.popleft()
                else:
                    await self._submit_next(desk)
            except PauseError as pause:
                if pause.seconds is None or self._tries_left == 0:
                    raise
                self._tries_left = self._tries_left and self._tries_left - 1
                await asyncio.sleep(pause.seconds)

    async def _name(self, desk: SupportsSubmit, node: str) -> None:
        artifact = self._reader.artifact(node)
        assert artifact
        paid = select(steps.c.name, steps.c.handle, steps.c.result).where(steps.c.node == node)
        paid = paid.where(steps.c.kind == "simulation", steps.c.state == "result")
        named = 0
        for step, handle, result in self._reader.connection.execute(paid).all():
            name = alpha_name(node, step, artifact.report)
            named += await desk.name(handle, Record.model_validate_json(result).id, name)
        self._record(node, "naming", "result", str(named))

    async def _submit_next(self, desk: SupportsSubmit) -> None:
        """Of several that wait, the first is the one that blocks the fewest. A verdict is final; no verdict is not."""
        waiting = [winner_of(self._reader, node)[1] for node in self._unsubmitted]
        order = await asyncio.to_thread(submission_order, waiting)  # a solver in the loop would leave slots idle
        node = next(iter(order.admitted), self._unsubmitted[0])
        record, _ = winner_of(self._reader, node)
        self._record(node, "submission", "intent")
        await self._writer.commit()
        standing = await desk.submit(record.id)
        self._unsubmitted.remove(node)
        if standing.state == "unsettled":
            self._put_off.append(node)
        else:
            self._record(node, "submission", "result", standing.model_dump_json())
        self._writer.event("submission", node=node, alpha=record.id, state=standing.state, message=standing.message)
        self._writer.event("notice", message=f"Node {node}, alpha {record.id}: {standing.state}. {standing.message}")

    def _record(self, node: str, kind: str, state: str, result: str | None = None) -> None:
        row = {"node": node, "name": kind, "request": "", "kind": kind, "state": state, "result": result}
        self._writer.put(steps, row | {"simulations": 0})
