"""A model behind Anthropic's or OpenAI's HTTP format, through pydantic-ai.

Requests are made directly, with no `Agent`, so the library prints no banner and checks for no update.
"""

import asyncio
import json
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cache
from ssl import SSLContext
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from roles.calls import LostReplyError, Reply, Usage
from roles.llm.backend import TOO_LONG, Question
from roles.llm.route import Route, estimated_tokens
from sim_adapters.errors import AgonAlphaError, PauseError, RetryError, StopError

if TYPE_CHECKING:
    from httpx2 import AsyncClient
    from pydantic_ai.exceptions import ModelAPIError
    from pydantic_ai.messages import ModelResponse
    from pydantic_ai.models import Model

WAITS = (1.0, 2.0, 4.0, 8.0)
"""Seconds before each new try of a refused request, unless the server names its own."""
LONGEST_WAIT = 30.0
"""A longer wait is left to the daemon, which shows it."""

_NO_BALANCE = re.compile(
    r"insufficient[_ ](quota|balance|credits|funds)|credit balance|(usage|spend(ing)?) limit", re.I
)
_TOO_LONG = re.compile(r"context[_ ](size|length|window)|prompt is too long|request too large", re.I)
_OUTPUT_MODE = re.compile(r"response_format|json_schema|json_object|grammar", re.I)


@cache
def _library(anthropic: bool) -> tuple[Callable[[Route, str, "AsyncClient"], "Model"], SSLContext]:
    """How to make a model from a route, a key and a client. The imports take seconds, so this runs in a thread."""
    import httpx2
    import pydantic_ai.direct  # noqa: F401

    if anthropic:
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        def make(route: Route, key: str, client: "AsyncClient") -> "Model":
            provider = AnthropicProvider(api_key=key, base_url=route.url.removesuffix("/v1"), http_client=client)
            return AnthropicModel(route.model_id, provider=provider)

    else:
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.profiles.openai import OpenAIModelProfile
        from pydantic_ai.providers.openai import OpenAIProvider
        from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

        def make(route: Route, key: str, client: "AsyncClient") -> "Model":
            if route.provider == "openai":
                own = OpenAIProvider(base_url=route.url, api_key=key, http_client=client)
                return OpenAIChatModel(route.model_id, provider=own)
            # Some servers silently ignore the newer name of `max_tokens`, which would lift the bound on a call.
            profile = OpenAIModelProfile(openai_chat_supports_max_completion_tokens=False)
            other = OpenAICompatibleProvider(
                "compatible", base_url=route.url, api_key=key, http_client=client, profile=profile
            )
            return OpenAIChatModel(route.model_id, provider=other)

    return make, httpx2.create_ssl_context()


class HttpBackend:
    """Calls a provider or a compatible server, and turns its refusals into our errors."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self._anthropic = route.provider == "anthropic"
        self._modes: tuple[str, ...] = ("text",) if self._anthropic else ("json_schema", "json_object", "text")
        self._reached = False

    async def send(self, question: Question, when: datetime) -> Reply:
        """Refusals cost nothing, so one of the output mode is met with the next mode, a passing one with a wait."""
        await asyncio.to_thread(_library, self._anthropic)
        from pydantic_ai import exceptions

        modes, waits = self._modes, iter(WAITS)
        while True:
            try:
                response = await self._request(question, modes[0])
            except (exceptions.UnexpectedModelBehavior, AttributeError):  # a 200 that is empty, or lacks a part
                return self._reply(question, None, when)
            except exceptions.ModelAPIError as error:
                # Our error is raised outside this block: as its context, the provider's could show the key.
                failure = error
            except exceptions.UserError as error:
                raise StopError(f"{self._route.name} cannot be used so: {self._route.redacted(str(error))}") from None
            else:
                # A server that answers a mode with nothing, or with blanks up to the limit, does not really have it.
                self._reached, self._modes = True, modes if (response.text or "").strip() else modes[1:] or modes
                return self._reply(question, response, when)
            said, status = self._said(failure), getattr(failure, "status_code", 0)
            if status == 413 or (status in (400, 422, 429, 500) and _TOO_LONG.search(f"{said} {failure.body}")):
                return Reply(answered_by=self._route.name, text=said, finish=TOO_LONG, usage=Usage())
            fault = self._fault(failure, status, said)
            mode_refused = status in (400, 422) or (status and _OUTPUT_MODE.search(said))
            if mode_refused and modes[1:] and not isinstance(fault, PauseError):
                modes = modes[1:]
                continue
            passing = type(fault) is RetryError or (isinstance(fault, PauseError) and fault.seconds is not None)
            wait = next(waits, None)
            if not passing or wait is None or (failure.retry_after or 0) > LONGEST_WAIT:
                raise fault
            await asyncio.sleep(failure.retry_after or wait)

    async def _request(self, question: Question, mode: str) -> "ModelResponse":
        import httpx2
        from pydantic_ai.direct import model_request
        from pydantic_ai.messages import ModelRequest

        route = self._route
        settings: Any = {
            "max_tokens": route.output_limit,
            "max_retries": 0,
            "request_timeout": route.timeout,
            "timeout": httpx2.Timeout(route.timeout, connect=min(20, route.timeout)),
            **route.model_dump(include={"temperature", "thinking"}, exclude_none=True),
        }
        if self._anthropic:
            settings["anthropic_cache_instructions"] = True
        elif route.provider != "openai" and route.thinking is not None:
            # The library would drop `thinking` for a model that it does not know.
            settings["openai_reasoning_effort"] = {"True": "medium", "False": "none"}.get(
                str(route.thinking), route.thinking
            )
        if mode != "text":
            schema = {"json_schema": {"name": "answer", "schema": question.schema}} if mode == "json_schema" else {}
            settings["extra_body"] = {"response_format": {"type": mode, **schema}}
        make, certificates = _library(self._anthropic)
        nearby = urlsplit(route.url).hostname in ("localhost", "127.0.0.1", "::1")  # which no proxy could reach
        async with httpx2.AsyncClient(verify=certificates, trust_env=not nearby) as client:
            model = make(route, next(iter(route.secrets().values()), "none"), client)
            message = ModelRequest.user_text_prompt(question.prompt, instructions=question.instructions)
            return await model_request(model, [message], model_settings=settings, instrument=False)

    def _reply(self, question: Question, response: "ModelResponse | None", when: datetime) -> Reply:
        """Tokens that a server does not report are estimated, or no cap would ever be reached."""
        route = self._route
        text = route.redacted(response.text or "") if response else ""
        if response and response.usage.input_tokens:
            used = response.usage
            sent, got = used.input_tokens, used.output_tokens
            read, written = used.cache_read_tokens, used.cache_write_tokens
        else:
            written_out = text + ((response and response.thinking) or "")
            sent, got = estimated_tokens(question.text), min(estimated_tokens(written_out), route.output_limit)
            read = written = 0
        usd = route.cost(sent, got, read, written, when)
        return Reply(
            answered_by=route.redacted((response and response.model_name) or route.name),
            text=text,
            finish=(response and response.finish_reason) or "stop",
            usage=Usage(input_tokens=sent, output_tokens=got, cached_tokens=read, usd=usd),
        )

    def _said(self, failure: "ModelAPIError") -> str:
        """The provider's own words, on one line."""
        body = failure.body
        while isinstance(body, Mapping) and (inner := body.get("error") or body.get("message")):
            body = inner
        words = body if isinstance(body, str) else json.dumps(body, default=str) if body else str(failure)
        return " ".join(self._route.redacted(words).split())[:400].rstrip(".")

    def _fault(self, failure: "ModelAPIError", status: int, said: str) -> AgonAlphaError:
        from pydantic_ai import exceptions

        route = self._route
        name, told = route.name, f"(HTTP {status}: {said})"
        if isinstance(failure, exceptions.ModelQuotaExceededError) or _NO_BALANCE.search(f"{said} {failure.body}"):
            return PauseError(f"The balance or quota for {name} is used up {told}. Top it up, and serve the run again.")
        if status in (429, 503, 529):
            return PauseError(f"{name} is busy {told}.", failure.retry_after or 2 * LONGEST_WAIT)
        if status in (401, 403):
            fix = f"Check {route.variables[0]}" if route.variables else "Name the key's variable under api_key_env"
            return StopError(f"{route.url} refused the key for {name} {told}. {fix}.")
        if status == 404:
            return StopError(f"{route.url} does not know {name} {told}. Check model, and base_url: most end in /v1.")
        if getattr(failure, "phase", None) in ("connect", "pool"):
            kind = RetryError if self._reached else StopError
            return kind(f"Cannot reach {route.url} for {name}. Check base_url, and that the server is running.")
        if isinstance(failure, exceptions.ModelRequestTimeout | exceptions.ModelTimeoutError) or status in (504, 524):
            return LostReplyError(
                f"{name} gave no answer in time. Raise its timeout ({route.timeout:g} s), or use fewer workers."
            )
        if status >= 500:
            return RetryError(f"{name} is failing {told}.")
        if status or isinstance(failure, exceptions.ModelRequestRejectedError):
            return StopError(f"{name} refused the request {told}. Check the model's settings, such as max_tokens.")
        return LostReplyError(f"No usable reply came from {name} at {route.url}: {said}.")
