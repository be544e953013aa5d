"""What every back end takes: a question with the form of its answer."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol

from roles.llm.calls import Reply
from roles.llm.route import Route

CUT = "length"
TOO_LONG = "too_long"
"""The `finish` of a reply that says that the prompt does not fit the model's context."""


@dataclass(frozen=True)
class Question:
    instructions: str
    prompt: str
    schema: Mapping[str, Any]
    """For servers that can hold a model to it. The prompt shows the form too."""

    @property
    def text(self) -> str:
        return f"{self.instructions}\n\n{self.prompt}\n"


class Backend(Protocol):
    async def send(self, question: Question, when: datetime) -> Reply:
        """Get at most one billed reply, at the prices of `when`. Secrets are removed from replies and errors."""


def backend_for(route: Route) -> Backend:
    if route.command:
        from roles.llm.command import Command

        return Command(route)
    from roles.llm.service import Service

    return Service(route)
