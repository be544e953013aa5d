"""The interface to a language model, whether it is reached over HTTP or run as a program."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol

from roles.calls import Reply

CUT = "length"
TOO_LONG = "too_long"
"""The `finish` of a reply that says that the prompt does not fit the model's context."""


@dataclass(frozen=True)
class Question:
    """What a model is asked: `instructions` that many calls share, and this call's `prompt`."""

    instructions: str
    prompt: str
    schema: Mapping[str, Any]
    """For servers that can hold a model to it. The prompt shows the form too."""

    @property
    def text(self) -> str:
        return f"{self.instructions}\n\n{self.prompt}\n"


class Backend(Protocol):
    """One way to reach a model."""

    async def send(self, question: Question, when: datetime) -> Reply:
        """Get at most one billed reply, at the prices of `when`. Secrets are removed from replies and errors."""
