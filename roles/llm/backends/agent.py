"""A connected agent as a model: each question waits in a mailbox until the agent fetches and answers it."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime

from roles.calls import Reply
from roles.llm.backend import Question
from roles.llm.route import BYTES_PER_TOKEN, Route
from sim_adapters.base_model import digest
from sim_adapters.errors import UsageError


@dataclass
class Task:
    """A question that waits for the agent."""

    question: Question
    longest: int
    """The most bytes that an answer may have."""
    shown: str = ""
    """What the agent was given of it. Empty until it is fetched."""
    reply: asyncio.Future[str] = field(default_factory=lambda: asyncio.get_running_loop().create_future())

    @property
    def id(self) -> str:
        """The same after a restart, so that an answer meets its own question or none."""
        return f"{self.question.node}-{digest(self.question.text)[:6]}"


class Mailbox:
    """The open tasks of one search, in the order of their arrival."""

    def __init__(self) -> None:
        self.tasks: dict[str, Task] = {}
        self.changed = asyncio.Event()

    async def ask(self, task: Task) -> str:
        """Wait for the agent's answer, however long it takes."""
        self.tasks[task.id] = task
        self.changed.set()
        try:
            return await task.reply
        finally:
            self.tasks.pop(task.id, None)

    def answer(self, task: Task, text: str) -> None:
        """Hand an answer to the search. Raises `UsageError`, and keeps the task open, if it is too long."""
        if len(text.encode("utf-8", "replace")) > task.longest:
            raise UsageError(f"The answer is over {task.longest:,} bytes. Shorten it.")
        del self.tasks[task.id]
        task.reply.set_result(text)


MAILBOX: ContextVar[Mailbox | None] = ContextVar("mailbox", default=None)
"""Set by whoever connects an agent, in the task that runs the search."""


class AgentBackend:
    """Puts questions in the mailbox. Tokens are estimated from what the agent was shown, and cost the run nothing."""

    def __init__(self, route: Route) -> None:
        self._route = route

    async def send(self, question: Question, when: datetime) -> Reply:
        mailbox, route = MAILBOX.get(), self._route
        assert mailbox
        task = Task(question, route.output_limit * BYTES_PER_TOKEN)
        text = route.redacted(await mailbox.ask(task))
        return Reply(answered_by=route.name, text=text, usage=route.estimate(task.shown or question.text, text))
