"""Asking a model until its answer can be read. Each request is one call of the journal."""

import asyncio
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import count
from typing import TypeVar, get_args

from roles.calls import Reply, Request, Role, SearchRole
from roles.context import Calls
from roles.llm.answers import UnreadableError
from roles.llm.backend import CUT, PROMPT_CUT, TOO_LONG, Backend, Question
from roles.llm.route import Route, estimated_tokens
from sim_adapters.errors import PauseError, StopError

T = TypeVar("T")

TRIES = 3
"""Unreadable answers to one question that pause the run."""
SIZES = 4
"""A question comes in this many sizes. Size 0 is the fullest."""
AFTER_EMPTY = 2.0
"""Seconds to back off after an empty reply, for each failure so far."""


def backend_for(route: Route) -> Backend:
    """The back end that a route calls for."""
    if route.agent:
        from roles.llm.backends.agent import AgentBackend

        return AgentBackend(route)
    if route.command:
        from roles.llm.backends.command import CommandBackend

        return CommandBackend(route)
    if route.provider == "ollama":
        from roles.llm.backends.ollama import OllamaBackend

        return OllamaBackend(route)
    from roles.llm.backends.service import ServiceBackend

    return ServiceBackend(route)


class RoleModel:
    """One model in one role."""

    def __init__(self, role: Role, route: Route) -> None:
        self.role = role
        self.route = route
        self._markup = 1.0
        """The most that the provider has billed, as a multiple of the known price. Reservations grow with it."""

    @cached_property
    def backend(self) -> Backend:
        return backend_for(self.route)

    async def ask(self, context: Calls, name: str, question: Callable[[int], Question], read: Callable[[str], T]) -> T:
        """Ask the fullest question that fits, again with the error if `read` raises `UnreadableError`.

        Only replies that arrive now count as tries. Those in the journal do not, so a resumed run gets new ones.
        """
        size = fullest = self._fitting(question)
        complaint, failures, wait = "", 0, 0.0
        for number in count(1):
            asked = question(size)
            sent = replace(asked, node=context.node, role=self.role)
            if complaint:
                schema = asked.strict_schema or asked.schema
                sent = replace(sent, prompt=f"{asked.prompt}\n\n{complaint}", news=complaint, schema=schema)
            reply, fresh = await self._call(context, f"{name}/ask{number}", sent, wait)
            wait = 0.0
            if reply.finish == PROMPT_CUT:
                if fresh:
                    raise self._prompt_cut(reply)
                continue
            if reply.finish == TOO_LONG:
                smaller = [each for each in range(size, SIZES) if len(question(each).text) < len(asked.text)]
                if fresh and not smaller:
                    raise self._no_room(reply.text)
                size = min(smaller, default=fullest)  # the context may have been enlarged since the journal's refusals
                continue
            try:
                return read(reply.text)
            except UnreadableError as error:
                problem = "It was cut off at the token limit. Be brief." if reply.finish == CUT else str(error)
            failures += fresh
            if failures == TRIES:
                raise self._gave_up(reply, problem)
            complaint = f"Answer {number} to this request could not be used. {problem} Reply with the JSON alone."
            wait = 0.0 if reply.text.strip() else AFTER_EMPTY * failures
        raise AssertionError

    def _fitting(self, question: Callable[[int], Question]) -> int:
        """The fullest size that fits the context, if that is known, else the smallest."""
        room = (self.route.context or math.inf) - self.route.output_limit
        return next((size for size in range(SIZES) if estimated_tokens(question(size).text) <= room), SIZES - 1)

    async def _call(self, context: Calls, name: str, question: Question, wait: float) -> tuple[Reply, bool]:
        """The reply, and whether it arrived now."""
        when, fresh = datetime.now(UTC), False

        async def effect() -> Reply:
            nonlocal fresh
            fresh = True
            await asyncio.sleep(wait)
            return await self.backend.send(question, when)

        route = self.route
        bound = route.bound(question.text + ("" if route.command or route.agent else json.dumps(question.schema)), when)
        request = Request(
            role=self.role,
            model=route.name,
            instructions=question.instructions,
            prompt=question.prompt,
            bound=bound.model_copy(update={"usd": bound.usd and bound.usd * self._markup}),
        )
        reply = await context.call(name, request, effect)
        used = reply.usage
        if used.usd and (listed := route.cost(used.input_tokens, used.output_tokens, 0, used.input_tokens, when)):
            self._markup = max(self._markup, used.usd / listed)
        return reply, fresh

    def _prompt_cut(self, reply: Reply) -> StopError:
        read, role = reply.usage.input_tokens, self.role
        return StopError(
            f"The server of {self.route.name} cut the prompt to {read:,} tokens, so its answer is not used. Give it a "
            f"larger context (an Ollama model named as ollama:NAME gets one), or set {role}.context_tokens: "
            f"{round(read / 1024) * 1024} for shorter prompts."
        )

    def _no_room(self, said: str) -> StopError:
        return StopError(
            f"Even the shortest prompt does not fit the context of {self.route.name} ({said}). Give the model a "
            f"larger context, or lower {self.role}.max_tokens ({self.route.output_limit}) or tournament.candidates."
        )

    def _gave_up(self, reply: Reply, problem: str) -> PauseError:
        name, searches = self.route.name, self.role in get_args(SearchRole)
        if reply.finish == CUT:
            return PauseError(
                f"{name} is cut off at {reply.usage.output_tokens} tokens. Raise {self.role}.max_tokens "
                f"({self.route.output_limit}) or the server's context{', and serve the run again' * searches}."
            )
        said = f"{name} gave {TRIES} answers in a row that could not be used. The last: {problem}"
        mend = " `show` prints them with --calls."
        if not self.route.agent:
            mend += f" Serve the run again to retry, or choose another {self.role}.model."
        return PauseError(said + mend * searches)


class ModelRotation:
    """A role's models, which take turns by node. One node keeps to one model, and so to one cache."""

    def __init__(self, role: Role, routes: Sequence[Route]) -> None:
        self._models = [RoleModel(role, route) for route in routes]
        self.name = ", ".join(route.name for route in routes)

    def for_node(self, node: str, later: int = 0) -> RoleModel:
        """The model whose turn it is at this node, or the one so many places after it."""
        return self._models[(int(node) - 1 + later) % len(self._models)]
