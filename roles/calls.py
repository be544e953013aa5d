"""A call to a language model, as the journal keeps it: one request and its reply."""

from typing import Literal, Self

from sim_adapters.base_model import FrozenModel
from sim_adapters.errors import RetryError

SearchRole = Literal["proposer", "reviewer"]
Role = Literal[SearchRole, "screener", "trader"]


class Usage(FrozenModel):
    """The tokens and dollars of one call, or of several."""

    input_tokens: int = 0
    """Cached ones included."""
    output_tokens: int = 0
    cached_tokens: int = 0
    usd: float | None = 0.0
    """None if the model has no known price."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Self) -> "Usage":
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            usd=None if self.usd is None or other.usd is None else self.usd + other.usd,
        )


class LostReplyError(RetryError):
    """The provider may have billed, but no answer came. The call is charged as `billed`, or else at its bound."""

    def __init__(self, message: str, billed: Usage | None = None) -> None:
        super().__init__(message)
        self.billed = billed


class Request(FrozenModel):
    """What was sent to a model."""

    role: Role
    model: str
    """As configured."""
    instructions: str
    """The stable text, which providers cache."""
    prompt: str
    bound: Usage
    """The most that this call can use. It is reserved before the call is made."""


class Reply(FrozenModel):
    """What a model answered, and what that cost."""

    answered_by: str
    """The model's name as the provider gave it."""
    text: str
    finish: str = "stop"
    """`length` if the reply was cut at the token limit."""
    usage: Usage


class ModelCall(FrozenModel):
    """A stored call with its outcome."""

    name: str
    request: Request
    reply: Reply | None
    error: str | None
    usage: Usage
    """What was charged. With neither a reply nor an error, the daemon died while it waited, and this is the bound."""
