"""The daemon: it keeps the workers busy with pipelines until a budget is spent, a fault ends it, or it is cancelled."""

import asyncio
import traceback
from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from sqlalchemy import func, select

from agonalpha.budget import Budget
from agonalpha.config.model import Config
from agonalpha.growth import Growth
from agonalpha.journal import Journal, NodeJournal
from agonalpha.simulations import request_hash
from agonalpha.store.reader import PAID, Reader
from agonalpha.store.schema import steps
from agonalpha.store.writer import Watcher, Writer
from roles.artifact import Artifact
from roles.context import Member
from roles.library import objection
from roles.pipeline import Pipeline
from scheduler.rules import ROOT
from sim_adapters.errors import AgonAlphaError, PauseError, RetryError, StopError
from sim_adapters.protocol import Simulator

State = Literal["running", "paused", "stopped", "finished"]

BARREN_NODES = 10
"""This many nodes in a row without a new simulation end the run."""
RETRY_WAITS = (0.5, 2.0, 5.0)
DISCARDS_IN_A_ROW = 3
HEARTBEAT = 0.5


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
        self._caps = config.caps
        self._pipeline = pipeline
        self._writer = writer
        self._watch = watch
        self._growth = Growth(config.rules, writer, reader)
        self._budget = _stored_budget(reader, self._caps.simulations, list(self._growth.pending))
        self._journal = Journal(simulator, pipeline.platform, writer, reader, self._budget, config.seed)
        self._artifact = lru_cache(maxsize=128)(reader.artifact)
        self._resumable = deque(self._growth.pending)
        self._workers: dict[str, asyncio.Task[None]] = {}
        self._contexts: dict[str, NodeJournal] = {}
        self._held_up: dict[str, AgonAlphaError] = {}
        self._barren: int = reader.meta().get("barren", 0)
        self._discards = 0
        self._fault: Exception | None = None

    async def serve(self) -> None:
        """Return when the run is finished. However it ends, the state is stored and the run can be resumed."""
        self._growth.start(workers=self._config.workers, platform=self._pipeline.platform.name)
        self._writer.note(serving=True, state="running", reason=None)
        heartbeat = asyncio.create_task(self._beat())
        state: State = "stopped"
        reason = "Stopped on request."
        try:
            await self._writer.commit()
            while self._fill():
                done, _ = await asyncio.wait(self._workers.values(), return_when=asyncio.FIRST_COMPLETED)
                self._workers = {node: task for node, task in self._workers.items() if task not in done}
            if self._fault:
                raise self._fault
            state, reason = "finished", self._why_finished()
        except Exception as error:
            state, reason = "paused" if isinstance(error, PauseError) else "stopped", str(error)
            raise
        finally:
            await self._shut_down(heartbeat, state, reason)
        await self._writer.commit()

    def _fill(self) -> bool:
        """Give every idle worker a node, resumed ones first, and say whether any is at work."""
        worst_case = self._pipeline.worst_case
        while len(self._workers) < self._config.workers and not self._fault and not self._out_of_nodes():
            if not self._budget.fits(worst_case, self._resumable[0] if self._resumable else ""):
                break
            node = self._resumable.popleft() if self._resumable else self._growth.dispatch()
            self._budget.reserve(node, worst_case)
            self._workers[node] = asyncio.create_task(self._work(node))
        return bool(self._workers)

    def _out_of_nodes(self) -> bool:
        begun = self._growth.tree.visits(ROOT) + len(self._growth.pending) - len(self._resumable)
        barren = self._barren >= BARREN_NODES and not self._resumable
        return barren or (self._caps.nodes is not None and begun >= self._caps.nodes)

    def _why_finished(self) -> str:
        if self._caps.nodes is not None and self._growth.tree.visits(ROOT) >= self._caps.nodes:
            return f"The budget of {self._caps.nodes} nodes is spent. To go on, serve it with a higher --nodes."
        if self._barren >= BARREN_NODES:
            return (
                f"{BARREN_NODES} nodes in a row brought no new simulation. "
                "To go on, serve it with another --seed or another proposer."
            )
        return (
            f"A node may need {self._pipeline.worst_case} simulations, and the budget of {self._caps.simulations} has "
            f"{max(self._budget.free, 0)} left. To go on, serve it with a higher --simulations."
        )

    async def _work(self, node: str) -> None:
        """A fault leaves the node pending and ends dispatching. The other workers finish what they have paid for."""
        try:
            await self._see_through(node)
            await self._writer.commit()
        except AgonAlphaError as error:
            self._fault = self._fault or error
        except Exception as error:
            self._writer.event("error", node=node, traceback="".join(traceback.format_exception(error)))
            self._fault = self._fault or _unexpected(node, error)
        finally:
            if not self._fault:
                self._contexts.pop(node, None)

    async def _see_through(self, node: str) -> None:
        """Run the pipeline from the top, as often as it takes: its finished steps cost nothing the second time."""
        waits = iter(RETRY_WAITS)
        while True:
            await self._writer.commit()
            ancestors = [found for above in self._growth.tree.ancestors(node) if (found := self._artifact(above))]
            context = self._contexts[node] = NodeJournal(self._journal, node)
            try:
                return self._complete(context, await self._pipeline.run(context, ancestors), ancestors)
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

    def _complete(self, context: NodeJournal, artifact: Artifact, ancestors: Sequence[Artifact]) -> None:
        """Nothing is awaited here, so the node meets the library as it is and lands in one transaction."""
        node, winner, library = context.node, artifact.report.winner, self._journal.library
        simulation = context.recorded(winner.alpha) if winner else None
        pnl = simulation.pnl if simulation else None
        against = objection(artifact, pnl, ancestors, library, self._config.tournament.max_correlation)
        if pnl and not against:
            library.append(Member(node, pnl))
        summary = None
        if winner and not artifact.fabricated:
            summary = {
                "request": request_hash(winner.alpha),
                "settings": winner.alpha.settings.model_dump(mode="json"),
                "metrics": winner.evidence.record.metrics.model_dump(),
            }
        context.attach(artifact.review.model_dump_json(indent=1) + "\n")
        self._growth.complete(
            node,
            artifact.score,
            fabricated=artifact.fabricated,
            winner=summary,
            expression=winner.alpha.expression if winner else None,
            verdict=artifact.review.verdict,
            warnings=sum(not finding.verified for finding in artifact.review.findings),
            accepted=not against,
            objection=against,
        )
        self._barren = 0 if self._budget.spent_by(node) else self._barren + 1
        self._writer.note(barren=self._barren)
        self._discards = 0
        self._budget.release(node)

    def _give_up(self, context: NodeJournal, outage: RetryError) -> None:
        """Only a node that has nothing to lose is discarded."""
        node = context.node
        if self._budget.spent_by(node) or context.frozen():
            raise PauseError(f"Node {node} cannot go on: {outage}") from outage
        if self._discards >= DISCARDS_IN_A_ROW:
            raise StopError(f"One pipeline after another has failed: {outage}") from outage
        self._discards += 1
        self._growth.discard(node, str(outage))
        self._journal.claims = {alpha: holder for alpha, holder in self._journal.claims.items() if holder != node}
        self._budget.release(node)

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
            if self._watch:
                counts = {"nodes": self._growth.tree.visits(ROOT), "simulations": self._budget.spent}
                self._watch({"type": "progress", **counts, "accepted": len(self._journal.library), "workers": workers})
            await asyncio.sleep(HEARTBEAT)

    async def _shut_down(self, heartbeat: asyncio.Task[None], state: State, reason: str) -> None:
        tasks = [heartbeat, *self._workers.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._journal.simulations.aclose()
        self._writer.note(serving=False, state=state, reason=reason, workers=[])
        self._writer.event("end", state=state, reason=reason, simulations=self._budget.spent)


def _stored_budget(reader: Reader, cap: int | None, pending: list[str]) -> Budget:
    total = func.sum(steps.c.simulations)
    by_node = select(steps.c.node, total).where(steps.c.node.in_(pending)).group_by(steps.c.node)
    spent = reader.connection.scalar(select(total).where(PAID)) or 0
    return Budget(cap, spent, dict(reader.connection.execute(by_node).all()))


def _unexpected(node: str, error: Exception) -> StopError:
    fault = StopError(f"Node {node} failed with {type(error).__name__}: {error}. The traceback is in events.jsonl.")
    fault.__cause__ = error
    return fault
