"""The daemon: it keeps the workers busy with pipelines until a budget is spent, a fault ends it, or it is cancelled."""

import asyncio
import math
import traceback
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from structlog.contextvars import bind_contextvars

from agonalpha.background import Work, allow_cleanup, in_background
from agonalpha.config.model import Config
from agonalpha.daemon.acceptance import complete_node
from agonalpha.daemon.known_alphas import add_known_alphas
from agonalpha.daemon.quota import QuotaGate
from agonalpha.daemon.setups import pinned_setups
from agonalpha.daemon.steering import SteeringAssigner, steer_of
from agonalpha.daemon.stopping import StopConditions
from agonalpha.daemon.submissions import Submissions
from agonalpha.daemon.tree import StoredTree
from agonalpha.journal.budget import SpentError
from agonalpha.journal.context import NodeContext
from agonalpha.journal.journal import Journal
from agonalpha.journal.vertices import measure_growth
from agonalpha.logs import log
from agonalpha.store.reader import Reader
from agonalpha.store.records import RunState, WorkerStatus
from agonalpha.store.writer import Watcher, Writer
from roles.artifact import Artifact
from roles.pipeline import Pipeline
from roles.portfolio.admission import Basis
from scheduler.lineage import lineage
from scheduler.rules import ROOT
from sim_adapters.errors import AgonAlphaError, PauseError, RetryError, StopError
from sim_adapters.protocol import Simulator

RETRY_WAITS = (0.5, 2.0, 5.0)
"""Seconds before each new try of a pipeline that met an outage."""
DISCARDS_IN_A_ROW = 3
"""More than this, with no completion between them, stop the run."""
HEARTBEAT = 0.5
"""Seconds between two reports of progress."""
ON_REQUEST = "The search was asked to stop."


class Daemon:
    """Runs up to `workers` pipelines at once, each making one node of the tree."""

    def __init__(
        self,
        config: Config,
        pipeline: Pipeline,
        simulator: Simulator,
        writer: Writer,
        reader: Reader,
        watch: Watcher | None = None,
        basis: Basis[Any] | None = None,
    ) -> None:
        self._config = config
        self._pipeline = pipeline
        self._writer = writer
        self._watch = watch
        writer.watch = self._tell
        self._nodes = StoredTree(config.rules, writer, reader)
        self._journal = Journal(config, simulator, pipeline.platform, writer, reader, list(self._nodes.pending), basis)
        self._budget = self._journal.budget
        self._steering = SteeringAssigner(config, pipeline.platform, reader)
        self._stop = StopConditions(config.caps, self._journal)
        self._submissions = Submissions(simulator, pipeline.platform, writer, reader, config.submit)
        self._quota = QuotaGate(simulator, self._budget)
        self._artifact = lru_cache(maxsize=128)(reader.artifact)
        self._resumable = deque(self._nodes.pending)
        self._pinned = pinned_setups(reader, self._nodes.pending)
        self._working: set[str] = set()
        self._wake = asyncio.Event()
        """Set when it may have become possible to begin another node."""
        self._contexts: dict[str, NodeContext] = {}
        self._held_up: dict[str, AgonAlphaError] = {}
        self._discards = 0
        self._fault: Exception | None = None

    async def serve(self, notices: Sequence[str] = ()) -> None:
        """Return when the run is finished. However it ends, the state is stored and the run can be resumed."""
        self._nodes.start(workers=self._config.workers, platform=self._pipeline.platform.name)
        for message in notices:
            self._writer.event("notice", message=message)
        self._writer.set_meta(serving=True, state="running", reason=None)
        state: RunState = "stopped"
        reason = ON_REQUEST
        try:
            async with in_background(self._report_progress, self._submissions.run, self._learn_quota) as start:
                await self._writer.commit()
                await add_known_alphas(self._config, self._pipeline.platform, self._journal)
                try:
                    finished = await self._run_until_done(start)
                finally:
                    await self._await_replies()
                if not self._working:
                    await self._submissions.finish()
            state, reason = "finished", finished
            if unused := self._steering.unused_seeds():
                self._writer.event("notice", message=unused)
        except SpentError as spent:  # by the known alphas
            state, reason = "finished", str(spent)
        except Exception as error:
            state, reason = "paused" if isinstance(error, PauseError) else "stopped", str(error)
            raise
        finally:
            await self._shut_down(state, reason)
        await self._writer.commit()

    def raise_fault(self) -> None:
        """Raise the first fault that the search has met, if there is one. A spent budget is none."""
        if self._fault and not isinstance(self._fault, SpentError):
            raise self._fault

    async def _run_until_done(self, start: Callable[[Work], object]) -> str:
        """Work until nothing more may be begun and all is done, and say why."""
        while True:
            self._wake.clear()
            overdue = self._stop.overdue()
            reason = overdue or self._dispatch_idle_workers(start)
            if not (reason or self._working or self._fault) and self._quota.shortage:
                await self._wait_for_quota(self._quota.shortage)
                continue
            if overdue or not self._working:
                self.raise_fault()
                return str(self._fault or reason)
            with suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT):
                    await self._wake.wait()

    async def _await_replies(self) -> None:
        """Before workers are cancelled, let the models' replies arrive. Only a further cancellation gives them up."""
        if replies := self._journal.model_calls.paid_in_flight:
            log.info("awaiting replies", replies=replies)
            self._tell({"type": "stopping", "replies": replies})
        await self._journal.model_calls.finish()

    def _dispatch_idle_workers(self, start: Callable[[Work], object]) -> str:
        """Give every idle worker a node, resumed ones first. If one must stay idle, say why."""
        while len(self._working) < self._config.workers and not self._fault:
            begun = self._nodes.tree.visits(ROOT) + len(self._nodes.pending) - len(self._resumable)
            resumed = self._resumable[0] if self._resumable else ""
            worst_case = self._setup_for(resumed)[1].worst_case
            if reason := self._stop.reason_to_stop(resumed, worst_case, begun, self._working):
                return reason
            if not self._quota.admits(resumed, worst_case, bool(self._working)):
                break
            node = self._resumable.popleft() if self._resumable else self._nodes.dispatch(steer=self._steering.assign)
            self._stop.begin(node, worst_case)
            self._working.add(node)
            start(partial(self._work, node))
        return ""

    async def _learn_quota(self) -> None:
        """Dispatch again as soon as the platform has told its quota."""
        await self._quota.learn()
        self._wake.set()

    async def _wait_for_quota(self, shortage: PauseError) -> None:
        """Sleep until the platform allows more simulations. Before that, test what the day has found."""
        await self._submissions.look(online=True)
        hours = self._config.caps.hours
        seconds = min(shortage.seconds or 0, hours * 3600 - self._stop.seconds if hours else math.inf)
        await self._wait_out(ROOT, shortage, max(seconds, 0.0))

    def _setup_for(self, node: str) -> tuple[Config, Pipeline]:
        """A node's configuration and pipeline: this start's, or those that it is pinned to, with today's roles."""
        if not (setup := self._pinned.get(node)):
            return self._config, self._pipeline
        config = setup.config
        pipeline = replace(self._pipeline, platform=setup.platform, rules=config.tournament_rules)
        return config, replace(pipeline, remembers=config.remembers)

    def _note_fault(self, fault: Exception) -> None:
        """Keep the first fault to report. A spent budget is no real fault, so a later one replaces it."""
        if self._fault is None or isinstance(self._fault, SpentError):
            self._fault = fault

    async def _work(self, node: str) -> None:
        """Make one node. A fault leaves it pending and ends dispatching, and the other workers finish theirs."""
        bind_contextvars(node=node)
        log.info("node begun", parent=self._nodes.pending[node].parent)
        try:
            await self._run_with_retries(node)
            await self._writer.commit()
            self._submissions.add(node)
        except AgonAlphaError as error:
            log.warning("node interrupted", kind=type(error).__name__, error=error)
            self._note_fault(error)
        except Exception as error:
            log.exception("node failed")
            self._writer.event("error", node=node, traceback="".join(traceback.format_exception(error)))
            self._note_fault(_unexpected(node, error))
        finally:
            self._working.remove(node)
            self._wake.set()
            if not self._fault:  # else its context holds simulations that may not be committed yet
                self._contexts.pop(node, None)

    async def _run_with_retries(self, node: str) -> None:
        """Run the pipeline from the top, as often as it takes: its finished steps cost nothing the second time."""
        waits = iter(RETRY_WAITS)
        config, pipeline = self._setup_for(node)
        while True:
            await self._writer.commit()
            above = lineage(node, self._nodes.tree.parents)[:-1]
            ancestors = [found for each in above if (found := self._artifact(each))]
            context = self._contexts[node] = NodeContext(self._journal, node, config.seed)
            steer = steer_of(self._nodes.pending[node], ancestors, config.limits)
            try:
                artifact = await allow_cleanup(pipeline.run(context, ancestors, steer))
                return await self._complete(context, artifact, ancestors)
            except PauseError as pause:
                if pause.seconds is None:
                    raise
                await self._wait_out(node, pause, pause.seconds)
            except RetryError as outage:
                wait = next(waits, None)
                if wait is None:
                    return self._give_up(context, outage)
                await self._wait_out(node, outage, wait)

    async def _wait_out(self, node: str, cause: AgonAlphaError, seconds: float) -> None:
        self._writer.event("wait", node=node, reason=str(cause), seconds=seconds)
        log.warning("node waits", error=cause, seconds=seconds)
        self._held_up[node] = cause
        await asyncio.sleep(seconds)
        del self._held_up[node]

    async def _complete(self, context: NodeContext, artifact: Artifact, ancestors: Sequence[Artifact]) -> None:
        growth = await measure_growth(context, artifact) if self._config.scheduler.policy == "pareto" else None
        accepted = complete_node(
            self._journal, self._nodes, context, artifact, ancestors, self._config.tournament_rules, growth
        )
        self._stop.complete(context.node, artifact.score, accepted=accepted)
        log.info("node completed", verdict=artifact.review.verdict, accepted=accepted)
        self._discards = 0

    def _give_up(self, context: NodeContext, outage: RetryError) -> None:
        """After its last try, discard a node that has paid for nothing. One that has pauses the run instead."""
        node = context.node
        if context.has_paid:
            raise PauseError(f"Node {node} cannot go on: {outage}") from outage
        if self._discards >= DISCARDS_IN_A_ROW:
            raise StopError(f"One pipeline after another has failed: {outage}") from outage
        log.warning("node discarded", error=outage)
        self._discards += 1
        self._steering.give_back(self._nodes.pending[node])
        self._nodes.discard(node, str(outage))
        self._stop.release(node)

    async def _report_progress(self) -> None:
        """Tell readers and the watcher what each worker is waiting for."""
        told = None
        while True:
            workers: list[WorkerStatus] = [
                {"node": node, "waiting_for": str(self._held_up.get(node) or context.waiting_for or "a commit")}
                for node, context in self._contexts.items()
                if node in self._working
            ]
            pause = next((str(cause) for cause in self._held_up.values() if isinstance(cause, PauseError)), None)
            if told != (workers, pause):
                told = workers, pause
                self._writer.set_meta(workers=workers, state="paused" if pause else "running", reason=pause)
            self._stop.record_time()
            counts = {"nodes": self._nodes.tree.visits(ROOT), "simulations": self._budget.spent}
            self._tell({"type": "progress", **counts, "accepted": len(self._nodes.accepted), "workers": workers})
            await asyncio.sleep(HEARTBEAT)

    def _tell(self, event: Mapping[str, Any]) -> None:
        """Pass an event to the user's watcher. Its error ends the search like any fault, and fails no commit."""
        try:
            if self._watch:
                self._watch(event)
        except OSError as error:  # That nobody reads the progress any more is no reason to end a search.
            log.debug("progress not shown", error=error)
        except Exception as error:
            self._note_fault(error)

    async def _shut_down(self, state: RunState, reason: str) -> None:
        """Close what outlives the workers. Their nodes stay pending, and all that they paid for is in the journal."""
        await self._journal.simulations.aclose()
        await self._submissions.close()
        self._stop.record_time(last=True)
        self._writer.set_meta(workers=[])
        self._writer.before_closing = partial(self._record_end, state, reason)

    def _record_end(self, state: RunState, reason: str, error: BaseException | None) -> None:
        """Store how the run ended. This comes after the test on the validation period, so `finished` includes it."""
        if error and state == "finished":
            state, reason = "stopped", str(error) if isinstance(error, Exception) else ON_REQUEST
        self._writer.set_meta(serving=False, state=state, reason=reason)
        log.info("end", state=state, reason=reason, simulations=self._budget.spent)
        self._writer.event("end", state=state, reason=reason, simulations=self._budget.spent)


def _unexpected(node: str, error: Exception) -> StopError:
    fault = StopError(f"Node {node} failed with {type(error).__name__}: {error}. The traceback is in events.jsonl.")
    fault.__cause__ = error
    return fault
