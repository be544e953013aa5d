"""A model behind Anthropic's or OpenAI's HTTP format, through pydantic-ai.

Requests are made directly, with no `Agent`, so the library prints no banner and checks for no update.
"""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any

from httpx2 import AsyncClient, Response

from roles.llm.backend import Question
from roles.llm.backends.failures import Failure
from roles.llm.backends.http import Completion, HttpBackend, number_in
from roles.llm.route import Route
from sim_adapters.errors import StopError

if TYPE_CHECKING:
    from pydantic_ai.exceptions import ModelAPIError
    from pydantic_ai.messages import ModelResponse
    from pydantic_ai.models import Model


@cache
def _library(anthropic: bool) -> Callable[[Route, str, AsyncClient], "Model"]:
    """How to make a model from a route, a key and a client. The imports take seconds, so this runs in a thread."""
    import pydantic_ai.direct  # noqa: F401

    if anthropic:
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        def make(route: Route, key: str, client: AsyncClient) -> "Model":
            provider = AnthropicProvider(api_key=key, base_url=route.url.removesuffix("/v1"), http_client=client)
            return AnthropicModel(route.model_id, provider=provider)

    else:
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.profiles.openai import OpenAIModelProfile
        from pydantic_ai.providers.openai import OpenAIProvider
        from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

        def make(route: Route, key: str, client: AsyncClient) -> "Model":
            if route.provider == "openai":
                own = OpenAIProvider(base_url=route.url, api_key=key, http_client=client)
                return OpenAIChatModel(route.model_id, provider=own)
            # Some servers silently ignore the newer name of `max_tokens`, which would lift the bound on a call.
            profile = OpenAIModelProfile(openai_chat_supports_max_completion_tokens=False)
            other = OpenAICompatibleProvider(
                "compatible", base_url=route.url, api_key=key, http_client=client, profile=profile
            )
            return OpenAIChatModel(route.model_id, provider=other)

    return make


class ServiceBackend(HttpBackend):
    """Calls a provider or a compatible server. What the library leaves out of a reply is read from its raw JSON."""

    def __init__(self, route: Route) -> None:
        self._anthropic = route.provider == "anthropic"
        super().__init__(route, ("text",) if self._anthropic else ("json_schema", "json_object", "text"))

    async def _request(
        self, client: AsyncClient, question: Question, mode: str, when: datetime
    ) -> Completion | Failure:
        make = await asyncio.to_thread(_library, self._anthropic)
        from pydantic_ai import exceptions
        from pydantic_ai.direct import model_request
        from pydantic_ai.messages import ModelRequest

        route, body = self._route, dict[str, Any]()

        async def keep_body(response: Response) -> None:
            if response.is_success:
                await response.aread()
                with suppress(ValueError, TypeError):
                    body.update(response.json())

        client.event_hooks = {"response": [keep_body]}
        messages = [ModelRequest.user_text_prompt(question.prompt, instructions=question.instructions)]
        settings = self._settings(question, mode) | {"timeout": client.timeout}
        outcome: Completion | Failure
        try:
            model = make(route, next(iter(route.secrets().values()), "none"), client)
            outcome = _completion(await model_request(model, messages, model_settings=settings, instrument=False))
        except (exceptions.UnexpectedModelBehavior, AttributeError):  # a 200 that is empty, or lacks a part
            outcome = Completion()
        except exceptions.ModelAPIError as error:
            outcome = _failure(error)  # not raised from here: as its context, the provider's error could show the key
        except exceptions.UserError as error:
            raise StopError(f"{route.name} cannot be used so: {route.redacted(str(error))}") from None
        counted = _recounted(outcome if isinstance(outcome, Completion) else Completion(), body)
        billed = self._usage(question, counted, when) if counted.usd else None
        return Failure.inside(body, billed) or (counted if isinstance(outcome, Completion) else outcome)

    def _settings(self, question: Question, mode: str) -> Any:
        route, extra = self._route, dict[str, Any]()
        settings = {
            "max_tokens": route.output_limit,
            "max_retries": 0,
            "request_timeout": route.timeout,
            **route.model_dump(include={"temperature", "thinking"}, exclude_none=True),
        }
        if self._anthropic:
            return settings | {"anthropic_cache_instructions": True}
        if route.provider != "openai" and route.thinking is not None:
            # The library would drop `thinking` for a model that it does not know.
            effort = str(route.thinking)
            settings["openai_reasoning_effort"] = {"True": "medium", "False": "none"}.get(effort, effort)
        if mode != "text":
            schema = {"json_schema": {"name": "answer", "schema": question.schema}} if mode == "json_schema" else {}
            extra["response_format"] = {"type": mode, **schema}
        if route.marks_cache:
            cached = {"type": "text", "text": question.instructions, "cache_control": {"type": "ephemeral"}}
            extra["messages"] = [{"role": "system", "content": [cached]}, {"role": "user", "content": question.prompt}]
        return settings | {"extra_body": extra}


def _completion(response: "ModelResponse") -> Completion:
    used = response.usage
    return Completion(
        text=response.text or "",
        thinking=response.thinking or "",
        model=response.model_name or "",
        finish=response.finish_reason or "stop",
        input_tokens=used.input_tokens,
        output_tokens=used.output_tokens,
        cache_read_tokens=used.cache_read_tokens,
        cache_write_tokens=used.cache_write_tokens,
    )


def _recounted(completion: Completion, body: Mapping[str, Any]) -> Completion:
    """With what compatible servers add to OpenAI's `usage`: the dollars billed, and thinking that is counted apart."""

    def count(*path: str) -> int:
        return int(number_in(body, "usage", *path) or 0)

    sent = completion.input_tokens or count("prompt_tokens")
    got = completion.output_tokens or count("completion_tokens")
    thinking = count("completion_tokens_details", "reasoning_tokens")
    usd = number_in(body, "usage", "cost")
    if usd is not None and body["usage"].get("is_byok"):  # `cost` is then only the gateway's fee
        usd += number_in(body, "usage", "cost_details", "upstream_inference_cost") or 0
    return replace(
        completion,
        input_tokens=sent,
        output_tokens=max(got + thinking * (thinking > got), count("total_tokens") - sent),
        cache_write_tokens=completion.cache_write_tokens or count("prompt_tokens_details", "cache_write_tokens"),
        usd=usd,
        cuts_silently=body.get("system_fingerprint") == "fp_ollama",
    )


def _failure(error: "ModelAPIError") -> Failure:
    from pydantic_ai import exceptions

    failure = Failure(getattr(error, "status_code", 0), error.body or str(error), error.retry_after)
    if getattr(error, "phase", None) in ("connect", "pool"):
        return replace(failure, cause="connect")
    if isinstance(error, exceptions.ModelRequestTimeout | exceptions.ModelTimeoutError):
        return replace(failure, cause="timeout")
    if isinstance(error, exceptions.ModelQuotaExceededError):
        return replace(failure, cause="quota")
    return replace(failure, cause="rejected") if isinstance(error, exceptions.ModelRequestRejectedError) else failure
