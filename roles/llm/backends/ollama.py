"""A model behind Ollama's own API. Its OpenAI-compatible one cannot size the context, and cuts prompts to fit it."""

import asyncio
from datetime import datetime
from typing import Any

import httpx2

from roles.llm.backend import Question
from roles.llm.backends.failures import Failure
from roles.llm.backends.http import Completion, HttpBackend, number_in
from roles.llm.route import Route


class OllamaBackend(HttpBackend):
    """Asks for a context of the route's size, and for an error in place of a cut prompt."""

    def __init__(self, route: Route) -> None:
        super().__init__(route, ("json_schema", "text"))

    async def _request(
        self, client: httpx2.AsyncClient, question: Question, mode: str, when: datetime
    ) -> Completion | Failure:
        route = self._route
        options = {"num_ctx": route.context, "num_predict": route.output_limit, "temperature": route.temperature}
        request: dict[str, Any] = {
            "model": route.model_id,
            "messages": [
                {"role": "system", "content": question.instructions},
                {"role": "user", "content": question.prompt},
            ],
            "options": {key: value for key, value in options.items() if value is not None},
            **dict.fromkeys(("stream", "truncate", "shift"), False),
        }
        if mode == "json_schema":
            request["format"] = question.schema
        if route.thinking is not None:
            request["think"] = "low" if route.thinking == "minimal" else route.thinking
        headers = [("Authorization", f"Bearer {key}") for key in route.secrets().values()]
        try:
            async with asyncio.timeout(route.timeout):
                response = await client.post(f"{route.url.removesuffix('/v1')}/api/chat", json=request, headers=headers)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            return Failure(0, str(error), cause="connect")
        except (TimeoutError, httpx2.TimeoutException):
            return Failure(0, "", cause="timeout")
        except httpx2.HTTPError as error:
            return Failure(0, str(error))
        try:
            body = response.json()
            return (
                Failure(response.status_code if response.is_error else 500, body)
                if response.is_error or "error" in body
                else Completion(
                    text=str(body["message"].get("content") or ""),
                    thinking=str(body["message"].get("thinking") or ""),
                    model=str(body.get("model") or ""),
                    finish=str(body.get("done_reason") or "stop"),
                    input_tokens=int(number_in(body, "prompt_eval_count") or 0),
                    output_tokens=int(number_in(body, "eval_count") or 0),
                )
            )
        except (ValueError, LookupError, TypeError, AttributeError):
            return Failure(response.status_code if response.is_error else 0, response.text)
