"""What a model server's refusals and faults mean for a search: wait, try again, pause or stop."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from roles.calls import LostReplyError, Usage
from roles.llm.route import Route
from sim_adapters.errors import AgonAlphaError, PauseError, RetryError, StopError

BUSY_WAIT = 60.0
"""Seconds to leave a busy provider alone, unless it names its own."""

_NO_BALANCE = re.compile(
    r"insufficient[_ ](quota|balance|credits|funds)|credit balance|(usage|spend(ing)?|budget|key) limit", re.I
)
_IN_FLIGHT = re.compile(r"in_flight_budget")
_TOO_LONG = re.compile(r"context[_ ](size|length|window)|prompt is too long|request too large", re.I)
_OUTPUT_MODE = re.compile(r"response_format|json_schema|json_object|grammar", re.I)


@dataclass(frozen=True)
class Failure:
    """A request that brought no answer. `status` is 0 if no HTTP status came either."""

    status: int
    body: object
    retry_after: float | None = None
    cause: Literal["connect", "timeout", "quota", "rejected"] | None = None
    """What the client library made of it."""
    billed: Usage | None = None
    """What the provider says that it charged all the same."""

    @classmethod
    def inside(cls, body: Mapping[str, Any], billed: Usage | None) -> "Failure | None":
        """The error in the body of a 200, where gateways such as OpenRouter put one that arose upstream."""
        choices = body.get("choices")
        choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
        error = body.get("error") or choice.get("error")
        if not error and choice.get("finish_reason") != "error":
            return None
        code = str(error.get("code")) if isinstance(error, dict) else ""
        status = int(code) if re.fullmatch(r"[45]\d\d", code) else 502
        return cls(status, {"error": error or "the reply ended in an error"}, billed=billed)

    @property
    def wait(self) -> float | None:
        """The seconds that the server asks for, in a header or in the headers that OpenRouter copies into the body."""
        found = re.search(r"retry-after\W+([\d.]+)", str(self.body), re.I)
        with suppress(ValueError):
            if found and not self.retry_after and math.isfinite(seconds := float(found[1])):
                return seconds
        return self.retry_after

    @property
    def prompt_too_long(self) -> bool:
        return self.status == 413 or (self.status in (400, 422, 429, 500) and bool(_TOO_LONG.search(str(self.body))))

    @property
    def may_be_the_output_mode(self) -> bool:
        """Whether asking for JSON in another way might help."""
        return self.status in (400, 422) or bool(self.status and _OUTPUT_MODE.search(str(self.body)))

    def words(self, route: Route) -> str:
        """The provider's own message, on one line and without secrets."""
        body = self.body
        while isinstance(body, Mapping) and (inner := body.get("error") or body.get("message")):
            body = inner
        text = body if isinstance(body, str) else json.dumps(body, default=str)
        return " ".join(route.redacted(text).split())[:400].rstrip(".")

    def error(self, route: Route, *, reached_before: bool) -> AgonAlphaError:
        """The error of ours that tells the daemon what to do, and the user what to mend."""
        status, name, said = self.status, route.name, self.words(route)
        told = f"(HTTP {status}: {said})"
        if self.billed:
            return LostReplyError(f"{name} failed while it answered {told}.", self.billed)
        if status == 402 and _IN_FLIGHT.search(str(self.body)):
            return PauseError(f"{name} has too many calls in flight for the balance {told}.", self.wait or BUSY_WAIT)
        if status == 402 or self.cause == "quota" or _NO_BALANCE.search(str(self.body)):
            return PauseError(f"The balance or quota for {name} is used up {told}. Top it up, and serve the run again.")
        if status in (429, 503, 529):
            return PauseError(f"{name} is busy {told}.", self.wait or BUSY_WAIT)
        if status in (401, 403):
            fix = f"Check {route.variables[0]}" if route.variables else "Name the key's variable under api_key_env"
            return StopError(f"{route.url} refused the key for {name} {told}. {fix}.")
        if status == 404:
            return StopError(f"{route.url} does not know {name} {told}. Check model, and base_url: most end in /v1.")
        if self.cause == "connect":
            kind = RetryError if reached_before else StopError
            return kind(f"Cannot reach {route.url} for {name}. Check base_url, and that the server is running.")
        if self.cause == "timeout" or status in (408, 504, 524):
            advice = f"Raise its timeout ({route.timeout:g} s), or use fewer workers."
            return LostReplyError(f"{name} gave no answer in time. {advice}")
        if status >= 500:
            return RetryError(f"{name} is failing {told}.")
        if status or self.cause == "rejected":
            return StopError(f"{name} refused the request {told}. Check the model's settings, such as max_tokens.")
        return LostReplyError(f"No usable reply came from {name} at {route.url}: {said}.")
