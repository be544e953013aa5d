"""A search whose proposer or reviewer is the connected agent: its questions are handed out as tasks."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from agonalpha.config.model import Config
from agonalpha.daemon.start import search
from agonalpha.run import Run
from roles.calls import Role
from roles.llm.backends.agent import MAILBOX, Mailbox, Task
from sim_adapters.errors import PauseError, UsageError

LONGEST_WAIT = 45.0
"""Seconds that a tool call waits for the search. Many clients give up on a call after a minute."""
_WAIT_BESIDE_OTHERS = 3.0
"""How long it waits for a new task while tasks that were handed out are open: their taker may be gone."""


class AgentSearch:
    """Starts or resumes the search when a task is first asked for, and again after it has paused or stopped."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._mailbox = Mailbox()
        self._search: asyncio.Task[str] | None = None
        self._taken: set[tuple[str, Role]] = set()
        """The nodes, with the role, whose conversation somebody has joined."""
        self._started = False
        """Whether the run's folder can be read."""
        self._holdup = ""

    async def next_task(self, role: Role | None = None, node: str | None = None, continuing: bool = False) -> str:
        """A task that nobody has taken or, with `node`, that node's. If `continuing`, only what is new in it."""
        if node:
            return await self._follow(node.zfill(4), role, continuing)

        def wanted() -> list[Task]:
            return [task for task in self._mailbox.tasks.values() if role in (None, task.question.role)]

        def free() -> str | None:
            task = next((task for task in wanted() if not self._is_taken(task)), None)
            return self._hand_out(task, continuing=False) if task else None

        if found := await self._wait(free, _WAIT_BESIDE_OTHERS if wanted() else LONGEST_WAIT):
            return found
        if taken := ", ".join(sorted(task.question.node for task in wanted())):
            return f"Every open task is taken (nodes {taken}). To take one over, call next_task with its node."
        return f"No task yet. {self._holdup}Call next_task again."

    async def answer(self, task_id: str, text: str) -> str:
        """Pass an answer on, and give what follows for its node: the next task, or the result."""
        if task_id not in self._mailbox.tasks and not self._taken:  # it was handed out before a restart
            await self._wait(lambda: task_id if task_id in self._mailbox.tasks else None, LONGEST_WAIT / 3)
        task = self._mailbox.tasks.get(task_id)
        if not task:
            raise UsageError(f"No task {task_id[:40]} is open. next_task, with its node, gives the one that is.")
        self._mailbox.answer(task, text)
        self._taken.add((task.question.node, task.question.role))
        return await self._follow(task.question.node, task.question.role, continuing=True)

    async def aclose(self) -> None:
        """Stop the search. It resumes at its open tasks."""
        if self._search:
            self._search.cancel()
            await asyncio.gather(self._search, return_exceptions=True)

    async def _follow(self, node: str, role: Role | None, continuing: bool) -> str:
        def progress() -> str | None:
            task = next((task for task in self._mailbox.tasks.values() if task.question.node == node), None)
            if not task:
                return self._outcome(node)
            question = task.question
            # A review, and the second reading of a charge, are worth nothing from one who has seen what came before.
            if role not in (None, question.role) or (continuing and question.role == "reviewer" and not question.news):
                return f"Your part in node {node} is done. Its next task is for a {question.role} with a fresh context."
            return self._hand_out(task, continuing)

        again = f'Call next_task with node "{node}"{" and continuing true" * continuing}.'
        return await self._wait(progress, LONGEST_WAIT) or f"Node {node} is still at work. {self._holdup}{again}"

    def _is_taken(self, task: Task) -> bool:
        question = task.question
        return bool(task.shown or (question.news and (question.node, question.role) in self._taken))

    def _hand_out(self, task: Task, continuing: bool) -> str:
        question = task.question
        self._taken.add((question.node, question.role))
        text = question.news if continuing and question.news else question.text
        task.shown += text
        return f"Task {task.id}, for the {question.role} of node {question.node}.\n\n{text}"

    def _outcome(self, node: str) -> str | None:
        """What became of a node, if it is settled. Raises `StopError` if the run has no such node."""
        if not self._started:
            return None
        with Run(self._config.run) as run:
            row, artifact = run.node(node), run.artifact(node)
        if row["status"] != "done":
            return None if row["status"] == "pending" else f"Node {node} was discarded: {row['objection']}"
        fate = "It joined the library." if row["accepted"] else f"It did not join the library: {row['objection']}."
        if row["added"] is not None:
            fate += f" It raised the portfolio's squared t-statistic by {row['added']:.1f}."
        if artifact and artifact.review.findings:
            fate += f" The review found: {' '.join(finding.message for finding in artifact.review.findings)}"
        return f"Node {node} is done, with a score of {row['score']:.2f} and the verdict {row['verdict']}. {fate}"

    async def _wait(self, look: Callable[[], str | None], seconds: float) -> str | None:
        """The first thing that `look` finds, or why the search has ended. Raises the error that has ended it."""
        searching = self._search = self._search or asyncio.create_task(self._run())
        until = time.monotonic() + seconds
        while True:
            self._mailbox.changed.clear()
            if found := look():
                return found
            if searching.done():
                if self._search is searching:
                    self._search = None
                return searching.result()
            if (left := until - time.monotonic()) <= 0:
                return None
            with suppress(TimeoutError):
                await asyncio.wait_for(self._mailbox.changed.wait(), min(left, 1))

    async def _run(self) -> str:
        def watch(event: Mapping[str, Any]) -> None:
            if event["type"] != "progress":
                self._started = True
                self._holdup = f"{event['reason']} " if event["type"] == "wait" else ""
                self._mailbox.changed.set()

        MAILBOX.set(self._mailbox)
        try:
            with await search(self._config, watch=watch) as run:
                return f"The search has ended, and no task is left. {run.status()['reason']}"
        except PauseError as pause:
            raise PauseError(f"{pause} Nothing is lost, and next_task resumes the search.") from pause
        finally:
            self._taken.clear()  # No conversation outlives the search.
            self._mailbox.changed.set()
