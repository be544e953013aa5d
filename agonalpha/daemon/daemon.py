"""The daemon: it keeps the workers busy with pipelines until a budget is spent, a fault ends it, or it is cancelled."""

import asyncio
import traceback
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Literal

from agonalpha.config.model import Config
from agonalpha.daemon.resume import pinned_setups
from agonalpha.daemon.steering import SteeringAssigner, steer_of
from agonalpha.daemon.stopping import StopConditions
from agonalpha.daemon.submissions import Submissions
from agonalpha.daemon.tree import StoredTree
from agonalpha.journal.budget import SpentError
from agonalpha.journal.journal import Journal, NodeContext
from agonalpha.store.reader import Reader
from agonalpha.store.writer import Watcher, Writer
from roles.artifact import Artifact
from roles.library import rejection_reason
from roles.pipeline import Pipeline
from scheduler.rules import ROOT
from sim_adapters.errors import AgonAlphaError, PauseError, RetryError, StopError
from sim_adapters.keys import request_key
from sim_adapters.protocol import Simulator

State = Literal["running", "paused", "stopped", "finished"]

RETRY_WAITS = (0.5, 2.0, 5.0)
"""Seconds before each new try of a pipeline that met an outage."""
DISCARDS_IN_A_ROW = 3
"""More than this, with no completion between them, stop the run."""
HEARTBEAT = 0.5
"""Seconds between two reports of progress."""


class Daemon:
    def __init__(
        self,
        config: Config,
        pipeline: Pipeline,
        simulator: Simulator,
        writer: Writer,
        reader: Reader,
        watch: Watcher | None = None,
    ) -> None:
        self._config = config
        self._pipeline = pipeline
        self._writer = writer
        self._watch = watch
        self._growth = StoredTree(config.rules, writer, reader)
        self._journal = Journal(config, simulator, pipeline.platform, writer, reader, list(self._growth.pending))
        self._budget = self._journal.budget
        self._lineages = SteeringAssigner(config, pipeline.platform, reader)
        self._ending = StopConditions(config.caps, self._journal)
        self._submissions = Submissions(simulator, writer, reader, config.submit)
        self._artifact = lru_cache(maxsize=128)(reader.artifact)
        self._resumable = deque(self._growth.pending)
        self._pinned = pinned_setups(reader, self._growth.pending)
        self._workers: dict[str, asyncio.Task[None]] = {}
        self._contexts: dict[str, NodeContext] = {}
        self._held_up: dict[str, AgonAlphaError] = {}
        self._accepted = sum(each.name in self._growth.tree for each in self._journal.library)
        self._discards = 0
        self._fault: AgonAlphaError | None = None

    async def serve(self, notices: Sequence[str] = ()) -> None:
        """Return when the run is finished. However it ends, the state is stored and the run can be resumed."""
        self._growth.start(workers=self._config.workers, platform=self._pipeline.platform.name)
        for message in notices:
            self._writer.event("notice", message=message)
        self._writer.note(serving=True, state="running", reason=None)
        heartbeat = asyncio.create_task(self._beat())
        state: State = "stopped"
        reason = "Stopped on request."
        try:
            await self._writer.commit()
            await self._lineages.shelve_known(self._journal)
            finished = await self._keep_busy()
            if not self._workers:
                await self._submissions.finish()
            state, reason = "finished", finished
            if unused := self._lineages.unused_seeds():
                self._writer.event("notice", message=unused)
        except SpentError as spent:  # by the known alphas
            state, reason = "finished", str(spent)
        except Exception as error:
            state, reason = "paused" if isinstance(error, PauseError) else "stopped", str(error)
            raise
        finally:
            await self._shut_down(heartbeat, state, reason)
        await self._writer.commit()

    async def _keep_busy(self) -> str:
        """Work until nothing more may be begun and all is done, and say why."""
        while True:
            overdue = self._ending.overdue()
            reason = overdue or self._fill()
            if overdue or not self._workers:
                if self._fault and not isinstance(self._fault, SpentError):
                    raise self._fault
                return str(self._fault or reason)
            await asyncio.wait(self._workers.values(), timeout=HEARTBEAT, return_when=asyncio.FIRST_COMPLETED)
            self._workers = {node: task for node, task in self._workers.items() if not task.done()}

    def _fill(self) -> str:
        """Give every idle worker a node, resumed ones first. If one must stay idle, say why."""
        while len(self._workers) < self._config.workers and not self._fault:
            begun = self._growth.tree.visits(ROOT) + len(self._growth.pending) - len(self._resumable)
            resumed = self._resumable[0] if self._resumable else ""
            worst_case = self._terms(resumed)[1].worst_case
            if reason := self._ending.objection(resumed, worst_case, begun, self._workers):
                return reason
            node = self._resumable.popleft() if self._resumable else self._growth.dispatch(steer=self._lineages.assign)
            self._ending.begin(node, worst_case)
            self._workers[node] = asyncio.create_task(self._work(node))
        return ""

    def _terms(self, node: str) -> tuple[Config, Pipeline]:
        """What a node works under: this start's setup or, with this start's roles, the one that it is pinned to."""
        if not (setup := self._pinned.get(node)):
            return self._config, self._pipeline
        config = setup.config
        pipeline = replace(self._pipeline, platform=setup.platform, rules=config.tournament_rules)
        return config, replace(pipeline, remembers=config.remembers)

    def _note_fault(self, fault: AgonAlphaError) -> None:
        """The first is the one to report, but a spent budget is a good end and must hide no other."""
        if self._fault is None or isinstance(self._fault, SpentError):
            self._fault = fault

    async def _work(self, node: str) -> None:
        """A fault leaves the node pending and ends dispatching. The other workers finish what they have paid for."""
        try:
            await self._see_through(node)
            await self._writer.commit()
            self._submissions.add(node)
        except AgonAlphaError as error:
            self._note_fault(error)
        except Exception as error:
            self._writer.event("error", node=node, traceback="".join(traceback.format_exception(error)))
            self._note_fault(_unexpected(node, error))
        finally:
            if not self._fault:
                self._contexts.pop(node, None)

    async def _see_through(self, node: str) -> None:
        """Run the pipeline from the top, as often as it takes: its finished steps cost nothing the second time."""
        waits = iter(RETRY_WAITS)
        config, pipeline = self._terms(node)
        while True:
            await self._writer.commit()
            ancestors = [found for above in self._growth.tree.ancestors(node) if (found := self._artifact(above))]
            context = self._contexts[node] = NodeContext(self._journal, node, config.seed)
            steer = steer_of(self._growth.pending[node]["steer"], config.limits)
            try:
                return self._complete(context, await pipeline.run(context, ancestors, steer), ancestors)
            except PauseError as pause:
                if pause.seconds is None:
                    raise
                await self._hold(node, pause, pause.seconds)
            except RetryError as outage:
                wait = next(waits, None)
                if wait is None:
                    return self._give_up(context, outage)
                await self._hold(node, outage, wait)

    async def _hold(self, node: str, cause: AgonAlphaError, seconds: float) -> None:
        self._writer.event("wait", node=node, reason=str(cause), seconds=seconds)
        self._held_up[node] = cause
        await asyncio.sleep(seconds)
        del self._held_up[node]

    def _complete(self, context: NodeContext, artifact: Artifact, ancestors: Sequence[Artifact]) -> None:
        """Nothing is awaited here, so the node meets the library as it is and lands in one transaction."""
        node, winner, library = context.node, artifact.report.winner, self._journal.library
        simulation = context.recorded(winner.alpha) if winner else None
        pnl = simulation.pnl if simulation else None
        against = rejection_reason(artifact, pnl, ancestors, library, self._config.tournament.max_correlation)
        if pnl and not against:
            self._journal.shelve(node, pnl)
            self._accepted += 1
        summary = None
        if winner and not artifact.fabricated:
            summary = {
                "request": request_key(winner.alpha),
                "settings": winner.alpha.settings.model_dump(mode="json"),
                "metrics": winner.evidence.record.metrics.model_dump(),
            }
        context.attach(artifact.review.model_dump_json(indent=1) + "\n")
        self._growth.complete(
            node,
            artifact.score,
            fabricated=artifact.fabricated,
            winner=summary,
            simulations=self._budget.spent,
            expression=winner.alpha.expression if winner else None,
            verdict=artifact.review.verdict,
            warnings=sum(not finding.verified for finding in artifact.review.findings),
            accepted=not against,
            objection=against,
        )
        self._ending.complete(node, artifact.score, accepted=not against)
        self._discards = 0

    def _give_up(self, context: NodeContext, outage: RetryError) -> None:
        """Only a node that has nothing to lose is discarded."""
        node = context.node
        if context.has_paid:
            raise PauseError(f"Node {node} cannot go on: {outage}") from outage
        if self._discards >= DISCARDS_IN_A_ROW:
            raise StopError(f"One pipeline after another has failed: {outage}") from outage
        self._discards += 1
        self._lineages.give_back(self._growth.pending[node]["steer"])
        self._growth.discard(node, str(outage))
        self._ending.release(node)

    async def _beat(self) -> None:
        """Tell readers and the watcher what each worker is waiting for."""
        told = None
        while True:
            workers = [
                {"node": node, "waiting_for": str(self._held_up.get(node) or context.waiting_for or "a commit")}
                for node, context in self._contexts.items()
                if node in self._workers
            ]
            pause = next((str(cause) for cause in self._held_up.values() if isinstance(cause, PauseError)), None)
            if told != (workers, pause):
                told = workers, pause
                self._writer.note(workers=workers, state="paused" if pause else "running", reason=pause)
            self._ending.clock()
            if self._watch:
                counts = {"nodes": self._growth.tree.visits(ROOT), "simulations": self._budget.spent}
                self._watch({"type": "progress", **counts, "accepted": self._accepted, "workers": workers})
            await asyncio.sleep(HEARTBEAT)

    async def _shut_down(self, heartbeat: asyncio.Task[None], state: State, reason: str) -> None:
        tasks = [heartbeat, *self._workers.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._submissions.aclose()
        await self._journal.simulations.aclose()
        self._ending.clock(last=True)
        self._writer.note(serving=False, state=state, reason=reason, workers=[])
        self._writer.event("end", state=state, reason=reason, simulations=self._budget.spent)


def _unexpected(node: str, error: Exception) -> StopError:
    fault = StopError(f"Node {node} failed with {type(error).__name__}: {error}. The traceback is in events.jsonl.")
    fault.__cause__ = error
    return fault
