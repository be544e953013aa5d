"""What follows a node on a platform that keeps alphas: naming them and, if the run is set to, submitting its winner.

A run with a test period submits when it finishes, and only the winners that hold up there.
The platform is the truth on what is submitted. The journal only saves a resume from asking again.
"""

import asyncio
import re
from collections import deque
from contextlib import suppress

from agonalpha.analysis.submission_order import winner_of
from agonalpha.journal.simulations import result_of
from agonalpha.logs import log
from agonalpha.store.reader import Reader
from agonalpha.store.records import StepRow, TestPeriodRecord
from agonalpha.store.writer import Writer
from roles.artifact import Report
from roles.step_id import WINNER_SIMULATION, StepId
from sim_adapters.errors import AgonAlphaError, PauseError
from sim_adapters.protocol import Platform, Simulator, SupportsSubmit
from sim_adapters.scoring.submission_order import submission_order

LAST_TRIES = 3
"""How often a run that has nothing else to do waits for the platform, before it ends as paused."""


def alpha_name(node: str, step: str, report: Report, alpha_id: str) -> str:
    """`{node}-{pass}-{slug}-{id}`. The slug is the candidate's idea, or else its expression."""
    place = StepId.of(node, step).with_action("").name
    if step == WINNER_SIMULATION and report.winner:
        place = report.winner.trial
    trial = next((trial for trial in report.trials if trial.id == place), None)
    words = re.findall(r"[a-z0-9]+", (trial.candidate.idea or trial.candidate.expression).lower()) if trial else []
    return f"{node}-{trial.pass_number if trial else 0}-{'-'.join(words)[:40].rstrip('-') or 'alpha'}-{alpha_id}"


class Submissions:
    """Works beside the pipelines, one node at a time. With a simulator that cannot submit, it does nothing."""

    def __init__(self, simulator: Simulator, platform: Platform, writer: Writer, reader: Reader, submit: bool) -> None:
        self._submitter = simulator if isinstance(simulator, SupportsSubmit) else None
        self._writer, self._reader, self._submit = writer, reader, submit
        self._simulator, self._unseen = simulator, bool(self._submitter and platform.settings.test_period)
        self._looked = False
        self._unnamed: deque[str] = deque()
        self._unsubmitted: list[str] = []
        self._put_off: list[str] = []
        self._wanted, self._idle = asyncio.Event(), asyncio.Event()
        self._fault: Exception | None = None
        self._tries_left: int | None = None
        if self._submitter:
            for row in sorted(reader.outline(), key=lambda row: row.settled or 0):
                self.add(row.id)

    def add(self, node: str) -> None:
        """Queue a completed node for naming and submitting, as far as the journal says that those are still to do."""
        if not self._submitter or (row := self._reader.node(node)).status != "done":
            return
        self._looked = False
        if not self._reader.answers("naming", [node]):
            self._unnamed.append(node)
        self._unsubmitted, self._put_off = self._unsubmitted + self._put_off, []
        if self._submit and row.accepted and not self._unseen and not self._reader.answers("submission", [node]):
            self._unsubmitted.append(node)
        self._idle.clear()
        self._wanted.set()

    async def run(self) -> None:
        """Work until cancelled. After a fault it tries again when the next node is added."""
        while self._submitter and await self._wanted.wait():
            if self._fault:
                self._writer.event("notice", message=f"Naming and submitting were held up: {self._fault}")
            try:
                self._fault = None
                await self._work(self._submitter)
            except Exception as error:
                log.warning("submitting failed", error=error)
                self._fault = error
            self._wanted.clear()
            self._idle.set()

    async def finish(self) -> None:
        """Wait until all is done, and raise what has stopped it."""
        self._tries_left = LAST_TRIES
        if (look := await self.look(online=True)) and self._submit:
            self._queue_significant(look)
        if self._wanted.is_set():
            await self._idle.wait()
        if self._fault:
            raise self._fault

    async def look(self, *, online: bool) -> TestPeriodRecord | None:
        """Test the run's alphas on the test period, if it has one, and store the outcome."""
        if not self._unseen:
            return None
        from agonalpha.consultant.unseen import look_at_test_period

        await self._writer.commit()
        try:
            look = await look_at_test_period(self._simulator, self._reader, online=online)
        except PauseError as pause:
            self._writer.event("notice", message=f"The recommendation lacks some alphas' PnL: {pause}")
            look = await look_at_test_period(self._simulator, self._reader, online=False)
        if look:
            self._writer.set_meta(test_period=look)
        self._looked = True
        return look

    async def close(self) -> None:
        """However the run ends, test what is untested on the test period. This makes no request."""
        if not self._looked:
            with suppress(AgonAlphaError):  # what ended the run is the cause to report
                await self.look(online=False)
        if repeats := getattr(self._simulator, "repeats", 0):
            message = f"The account's ledger had {repeats:,} of the alphas, so those spent no quota."
            self._writer.event("notice", message=message)

    def _queue_significant(self, look: TestPeriodRecord) -> None:
        """Queue the winners that hold up on the test period: first those that fit together, then the rest."""
        holding = [node for node, found in look["nodes"].items() if found["significant"] and not found["failed_checks"]]
        settled = self._reader.answers("submission", holding)
        wanted = (node for node in dict.fromkeys([*look["order"], *holding]) if node in holding)
        self._unsubmitted += [node for node in wanted if self._reader.node(node).accepted and node not in settled]
        self._idle.clear()
        self._wanted.set()

    async def _work(self, submitter: SupportsSubmit) -> None:
        while self._unnamed or self._unsubmitted:
            try:
                if self._unnamed:
                    await self._name(submitter, self._unnamed[0])
                    self._unnamed.popleft()
                else:
                    await self._submit_next(submitter)
            except PauseError as pause:
                if pause.seconds is None or self._tries_left == 0:
                    raise
                self._tries_left = self._tries_left and self._tries_left - 1
                await asyncio.sleep(pause.seconds)

    async def _name(self, submitter: SupportsSubmit, node: str) -> None:
        artifact = self._reader.artifact(node)
        assert artifact
        named = 0
        for step in self._reader.steps(node):
            if step.kind == "simulation" and (result := result_of(step)):
                named += await submitter.name(
                    step.handle or "", result.record.id, alpha_name(node, step.name, artifact.report, result.record.id)
                )
        self._writer.save_step(StepRow(node, "naming", "", "naming", result=str(named)))

    async def _submit_next(self, submitter: SupportsSubmit) -> None:
        """Submit the waiting node that blocks the fewest others. One that gets no verdict is tried again later."""
        waiting = [] if self._unseen else [winner_of(self._reader, node)[1] for node in self._unsubmitted]
        order = await asyncio.to_thread(submission_order, waiting)  # a solver in the loop would leave slots idle
        node = next(iter(order.admitted), self._unsubmitted[0])
        record, _ = winner_of(self._reader, node)
        self._writer.save_step(StepRow(node, "submission", "", "submission", "intent"))
        await self._writer.commit()
        standing = await submitter.submit(record.id)
        self._unsubmitted.remove(node)
        if standing.state == "unsettled":
            self._put_off.append(node)
        else:
            self._writer.save_step(StepRow(node, "submission", "", "submission", result=standing.model_dump_json()))
        self._writer.event("submission", node=node, alpha=record.id, state=standing.state, message=standing.message)
        self._writer.event("notice", message=f"Node {node}, alpha {record.id}: {standing.state}. {standing.message}")
