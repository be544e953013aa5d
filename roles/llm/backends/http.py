"""What all models behind HTTP share: the client, new tries after a refusal, and the reckoning of a reply's cost."""

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import httpx2

from roles.calls import Reply, Usage
from roles.llm.backend import PROMPT_CUT, TOO_LONG, Question
from roles.llm.backends.failures import Failure
from roles.llm.route import Route, estimated_tokens
from sim_adapters.errors import PauseError, RetryError

WAITS = (1.0, 2.0, 4.0, 8.0)
"""Seconds before each new try of a refused request, unless the server names its own."""
LONGEST_WAIT = 30.0
"""A longer wait is left to the daemon, which shows it."""
_MOST_BYTES_PER_TOKEN = 4.5
"""No tokenizer packs our prompts this tightly, so a server that counts fewer tokens has not read them all."""

_certificates = cache(httpx2.create_ssl_context)


@dataclass(frozen=True)
class Completion:
    """What a server answered, with its own counts. A count of 0 was not reported."""

    text: str = ""
    thinking: str = ""
    model: str = ""
    finish: str = "stop"
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    usd: float | None = None
    """As billed, if the server says."""
    cuts_silently: bool = False
    """The server is known to shorten a prompt that does not fit, and we could not tell it how much room to make."""


class HttpBackend(ABC):
    """Sends a question until it is answered or finally refused. A subclass speaks one wire format."""

    def __init__(self, route: Route, modes: tuple[str, ...]) -> None:
        self._route = route
        self._modes = modes
        """The ways to ask for JSON that are still worth a try, the strictest first."""
        self._reached = False

    @abstractmethod
    async def _request(
        self, client: httpx2.AsyncClient, question: Question, mode: str, when: datetime
    ) -> Completion | Failure:
        """Make one request."""

    async def send(self, question: Question, when: datetime) -> Reply:
        """Get a reply. A refusal costs nothing, so the request is made again: in the next mode, or after a wait."""
        route, modes, waits = self._route, self._modes, iter(WAITS)
        nearby = urlsplit(route.url).hostname in ("localhost", "127.0.0.1", "::1")  # which no proxy could reach
        timeout = httpx2.Timeout(route.timeout, connect=min(20, route.timeout))
        while True:
            async with httpx2.AsyncClient(verify=_certificates(), trust_env=not nearby, timeout=timeout) as client:
                outcome = await self._request(client, question, modes[0], when)
            if isinstance(outcome, Completion):
                # A server that answers a mode with nothing, or with blanks up to the limit, does not really have it.
                self._reached, self._modes = True, modes if outcome.text.strip() else modes[1:] or modes
                return self._reply(question, outcome, when)
            if outcome.prompt_too_long:
                usage = outcome.billed or Usage()
                return Reply(answered_by=route.name, text=outcome.words(route), finish=TOO_LONG, usage=usage)
            error = outcome.error(route, reached_before=self._reached)
            if outcome.may_be_the_output_mode and modes[1:] and not outcome.billed and type(error) is not PauseError:
                modes = modes[1:]
                continue
            passing = type(error) is RetryError or (isinstance(error, PauseError) and error.seconds is not None)
            wait = next(waits, None)
            if not passing or wait is None or (outcome.wait or 0) > LONGEST_WAIT:
                raise error
            await asyncio.sleep(outcome.wait or wait)

    def _reply(self, question: Question, completion: Completion, when: datetime) -> Reply:
        route = self._route
        return Reply(
            answered_by=route.redacted(completion.model or route.name),
            text=route.redacted(completion.text),
            finish=PROMPT_CUT if _was_cut(question, completion, route) else completion.finish,
            usage=self._usage(question, completion, when),
        )

    def _usage(self, question: Question, completion: Completion, when: datetime) -> Usage:
        """A reply's tokens and dollars. What the server does not report is estimated, or no cap would be reached."""
        route, read, written = self._route, completion.cache_read_tokens, completion.cache_write_tokens
        sent, got, usd = completion.input_tokens, completion.output_tokens, completion.usd
        if not sent:
            sent = estimated_tokens(question.text)
            got = min(estimated_tokens(completion.text + completion.thinking), route.output_limit)
        if read + written > sent:  # The server counts them apart from the prompt, and the price list would refuse that.
            sent += read + written
        if usd is None:
            usd = route.cost(sent, got, read, written, when)
        return Usage(input_tokens=sent, output_tokens=got, cached_tokens=read, usd=usd)


def _was_cut(question: Question, completion: Completion, route: Route) -> bool:
    """Whether the server read only part of the prompt: its count then stands at a usual size of a context."""
    count = completion.input_tokens
    if count < 1000 or min(count % 1024, -count % 1024) > 4:
        return False
    if completion.cuts_silently and not route.context_tokens and 1 in (count.bit_count(), (count + 1).bit_count()):
        return True
    return len(question.text.encode("utf-8")) > _MOST_BYTES_PER_TOKEN * count


def number_in(body: object, *path: str) -> float | None:
    """The amount at a path of keys in a server's JSON, if there is one and it makes sense."""
    value: Any = body
    for key in path:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value if type(value) in (int, float) and 0 <= value < math.inf else None
