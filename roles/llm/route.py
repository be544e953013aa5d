"""A route: one model, how it is reached, and what it costs."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, ConfigDict, Field

from roles.calls import Usage
from sim_adapters.base_model import FrozenModel, added_field
from sim_adapters.errors import StopError

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

BYTES_PER_TOKEN = 3
"""Expressions and figures make more tokens than prose does. Used wherever a provider has not counted them."""
DEFAULT_MAX_TOKENS = 16_000
OLLAMA_CONTEXT = 32_768
"""The context that Ollama is asked for. Its own default may be as small as 4,096 tokens."""
_FRAMING_TOKENS = 256
"""The most that a provider is taken to add around a request's text."""
_ANTHROPIC_CACHE_PREMIUM = 0.25
"""What input that is written to the cache costs extra, as a share of its price."""
_SECRET_NAME = re.compile(r"[\w.-]*(key|token|secret|passw(or)?d|credentials?|auth)", re.I)
_SECRET_FORM = re.compile(
    r"(?<![\w/\\-])(sk-|gsk_|hf_|xai-|AIza)[\w-]{16,}"
    r"|(authorization: *(bearer |basic )?|api[_-]?key: *|[?&](api[_-]?)?(key|token)=)(?!bearer |basic )[\w.+/-]{6,}"
    r"|://[^/\s:@]+:(?!\$\{)[^/\s@]+@",
    re.I,
)


@dataclass(frozen=True)
class Provider:
    """A known provider's URL, and the environment variable that holds its key."""

    url: str
    key_variable: str | None


PROVIDERS = {
    "anthropic": Provider("https://api.anthropic.com", "ANTHROPIC_API_KEY"),
    "openai": Provider("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "deepseek": Provider("https://api.deepseek.com", "DEEPSEEK_API_KEY"),
    "openrouter": Provider("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "ollama": Provider("http://localhost:11434/v1", None),
}


def estimated_tokens(text: str) -> int:
    """A generous count of a text's tokens."""
    return -(-len(text.encode("utf-8")) // BYTES_PER_TOKEN)


def secret_arguments(command: Sequence[str]) -> list[int]:
    """The places of the arguments that are a credential, by their option's name, their form or their value."""
    known = {value for name, value in os.environ.items() if _SECRET_NAME.fullmatch(name) and len(value) >= 8}

    def is_secret(before: str, word: str) -> bool:
        name, _, value = word.partition("=")
        named = [word] * bool(before.startswith("-") and _SECRET_NAME.fullmatch(before) and word[:1] != "-")
        named += [value] * bool(_SECRET_NAME.fullmatch(name))
        literal = any(len(each) >= 6 and "${" not in each and not os.path.isfile(each) for each in named)  # noqa: PTH113
        return literal or bool(_SECRET_FORM.search(word)) or any(each in word for each in known)

    return [place for place, pair in enumerate(pairwise(command), 1) if is_secret(*pair)]


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise ValueError("expected the name of an environment variable in capitals, such as MY_KEY, not its value")
    return name


def _url(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.username or parts.password or parts.query:
        raise ValueError("a secret does not belong in the URL. Name its variable under api_key_env")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected a URL such as http://localhost:8080/v1")
    return url.strip().rstrip("/").removesuffix("/chat/completions").removesuffix("/v1/messages")


Variable = Annotated[str, AfterValidator(_variable)]


class Price(FrozenModel):
    """Dollars for a million tokens."""

    model_config = ConfigDict(extra="forbid")

    input: float = Field(ge=0)
    output: float = Field(ge=0)


class RouteOptions(FrozenModel):
    """The configuration keys that say how a model is reached and called."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    command: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    """The variables that a command gets beside those that any program needs."""
    base_url: Annotated[str, AfterValidator(_url)] | None = None
    api_key_env: Variable | None = None
    price: Price | None = None
    max_tokens: int | None = Field(default=None, ge=16)
    context_tokens: int | None = Field(default=None, ge=1024)
    temperature: float | None = Field(default=None, ge=0, le=2)
    thinking: Literal[True, False, "minimal", "low", "medium", "high"] | None = None
    timeout: float = Field(default=600, gt=0)


class Route(RouteOptions):
    """One model with its options: where it is, which secrets it needs, and what it costs."""

    model: str = ""
    """`provider:name`, or with `base_url` any name. For a command, a label."""
    agent: bool = added_field(False)
    """It is the agent that is connected through `agonalpha mcp`."""

    @property
    def name(self) -> str:
        """What reports and messages call the model."""
        return self.model or ("agent" if self.agent else f"command:{Path(self.command[0]).name}")

    @property
    def provider(self) -> str | None:
        """The key in `PROVIDERS` that the model's name begins with, if any."""
        prefix, colon, _ = self.model.partition(":")
        return prefix.lower() if colon and prefix.lower() in PROVIDERS else None

    @property
    def model_id(self) -> str:
        """The model's name as its server knows it."""
        return self.model.partition(":")[2].strip() if self.provider else self.model

    @property
    def url(self) -> str:
        return self.base_url or PROVIDERS[self.provider or ""].url

    @property
    def context(self) -> int | None:
        """The tokens that the prompt and the reply share, if that is known."""
        if self.provider == "ollama" and not self.command and not self.context_tokens:
            return max(OLLAMA_CONTEXT, 2 * (self.max_tokens or 0))
        return self.context_tokens

    @property
    def output_limit(self) -> int:
        """The most tokens that a reply may have."""
        return self.max_tokens or min(DEFAULT_MAX_TOKENS, (self.context or 10**9) // 4)

    @property
    def marks_cache(self) -> bool:
        """Whether it is one of Anthropic's models, which cache only what a request marks, and charge for that."""
        if self.command or self.agent:
            return False
        if self.provider == "anthropic":
            return True
        gateway = self.provider == "openrouter" or urlsplit(self.url).hostname == "openrouter.ai"
        return gateway and self.model_id.lstrip("~").startswith("anthropic/")

    @property
    def variables(self) -> tuple[str, ...]:
        """The variables that must be set. A provider's own key goes to no other URL unless the user names it."""
        if self.agent:
            return ()
        if self.command:
            return (*self.env, *filter(None, [self.api_key_env]))
        own = PROVIDERS.get(self.provider or "")
        at_home = own and urlsplit(self.url)[:2] == urlsplit(own.url)[:2]
        variable = self.api_key_env or (own.key_variable if own and at_home else None)
        return (variable,) if variable else ()

    def secrets(self) -> dict[str, str]:
        """The values of `variables`. Raises `StopError` if a call could not be made, or a secret would be stored."""
        if places := secret_arguments(self.command):
            raise StopError(
                f"Argument {places[0]} of the command {Path(self.command[0]).name} looks like a secret, and a run "
                "stores its commands. Put it in a variable, list that under `env`, and write ${NAME} in its place."
            )
        values = {variable: os.environ.get(variable, "").strip() for variable in self.variables}
        for variable, value in values.items():
            if not value:
                raise StopError(f"{self.name} needs {variable}, which is not set. Export it, or put it in .env.")
            if not self.command and not re.fullmatch(r"[!-~]+", value):
                raise StopError(f"{variable} holds a space or a character that no API key has. Copy the key again.")
        if self.command and not shutil.which(self.command[0]):
            raise StopError(f"The command {self.command[0]} is not found, or may not be run. Give its full path.")
        return values

    def redacted(self, text: str) -> str:
        """The text without the secrets that this route is given. A short dummy, such as `none`, is no secret."""
        for variable, value in self.secrets().items():
            if len(value) >= 6:
                text = text.replace(value, f"[{variable}]")
        return text.encode("utf-8", "replace").decode("utf-8")  # half of a surrogate pair could not be stored

    @property
    def paid(self) -> bool:
        """Whether a call may cost money, as one with no known price may."""
        return self.cost(10**6, 10**6) != 0

    def cost(
        self, input_tokens: int, output_tokens: int, read: int = 0, written: int = 0, when: datetime | None = None
    ) -> float | None:
        """Dollars, or None if the price is unknown. `read` and `written` are the input's share that met the cache."""
        if self.agent and not self.price:
            return 0.0
        if self.price:
            premium = _ANTHROPIC_CACHE_PREMIUM * written * self.marks_cache
            return ((input_tokens + premium) * self.price.input + output_tokens * self.price.output) / 1e6
        if self.command:
            return None
        if listed := self._listed():
            from genai_prices import Usage as Counts

            counts = Counts(
                input_tokens=input_tokens,
                output_tokens=output_tokens,
                cache_read_tokens=read,
                cache_write_tokens=written,
            )
            return float(listed.get_prices(when or datetime.now().astimezone()).calc_price(counts)["total_price"])
        return None if self.variables else 0.0

    def estimate(self, sent: str, got: str) -> Usage:
        """The usage of an exchange whose tokens nobody has counted."""
        tokens = estimated_tokens(sent), min(estimated_tokens(got), self.output_limit)
        return Usage(input_tokens=tokens[0], output_tokens=tokens[1], usd=self.cost(*tokens))

    def bound(self, sent: str, when: datetime) -> Usage:
        """The most that a request can use: no token is shorter than a byte, and writing a cache costs extra."""
        if self.agent:  # nothing is billed for a task that was never answered, and every session ends with one
            return Usage()
        most = estimated_tokens(sent) if self.command else len(sent.encode("utf-8")) + _FRAMING_TOKENS
        costs = [self.cost(most, self.output_limit, written=written, when=when) for written in (0, most)]
        usd = None if costs[0] is None else max(cost or 0.0 for cost in costs)
        return Usage(input_tokens=most, output_tokens=self.output_limit, usd=usd)

    def _listed(self) -> "ModelInfo | None":
        """The model in the price list that comes with genai-prices. Nothing is fetched."""
        from genai_prices.data_snapshot import get_snapshot

        try:
            return get_snapshot().find_provider_model(
                self.model_id, None, self.provider, None if self.provider else self.url
            )[1]
        except LookupError:
            return None
