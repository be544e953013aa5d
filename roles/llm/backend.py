"""The interface to a language model, whether it is reached over HTTP or run as a program."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol

from roles.calls import Reply, Role

CUT = "length"
TOO_LONG = "too_long"
"""The `finish` of a reply that says that the prompt does not fit the model's context."""
PROMPT_CUT = "prompt_cut"
"""The `finish` of a reply from a server that read only part of the prompt."""


@dataclass(frozen=True)
class Question:
    """What a model is asked: `instructions` that many calls share, and this call's `prompt`."""

    instructions: str
    prompt: str
    schema: Mapping[str, Any]
    """For servers that can hold a model to it. The prompt shows the form too."""

    strict_schema: Mapping[str, Any] | None = None
    """Takes the place of `schema` after an unreadable answer. It leaves the model no choice of what to do."""
    news: str = ""
    """The prompt for one who remembers this node's earlier questions. Empty if the question opens a conversation."""
    node: str = ""
    role: Role = "proposer"

    @property
    def text(self) -> str:
        return f"{self.instructions}\n\n{self.prompt}\n"


class Backend(Protocol):
    """One way to reach a model."""

    async def send(self, question: Question, when: datetime) -> Reply:
        """Get at most one billed reply, at the prices of `when`. Secrets are removed from replies and errors."""
