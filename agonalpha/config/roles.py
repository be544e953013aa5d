"""The sections of the roles, such as `proposer` and `reviewer`, and the roles that they stand for."""

import os
import shlex
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

import prompts
from agonalpha.config.section import Location, Section, locate
from roles.calls import Role
from roles.llm.backends.agent import MAILBOX
from roles.llm.route import PROVIDERS, Route, RouteOptions
from roles.proposers.base import Proposer
from roles.reviewers.base import Reviewer
from sim_adapters.base_model import added_field
from sim_adapters.errors import StopError, UsageError

Texts = dict[str, Any]

LARGEST_PROMPT = 100_000
LARGEST_READINGS = 5_000_000


class _Options(RouteOptions):
    """Takes a route's keys as users write them."""

    @field_validator("command", mode="before")
    @classmethod
    def _words(cls, command: object, info: ValidationInfo) -> object:
        """Split a command into words, and make the paths among them absolute, since it runs in an empty folder."""
        if isinstance(command, str):
            command = (
                [word.strip('"') for word in shlex.split(command, posix=False)]
                if os.name == "nt"
                else shlex.split(command)
            )
        if not isinstance(command, list | tuple):
            return command or ()
        return [_located(str(word), info) for word in command]

    @field_validator("env", mode="before")
    @classmethod
    def _one_or_more(cls, names: object) -> object:
        return [names] if isinstance(names, str) else names or ()


def _located(word: str, info: ValidationInfo) -> str:
    path = Path(word)
    if path.suffix or path.name != word:
        # The last part stays as it is: a virtual environment's python is a link that must not be followed.
        file = locate(path.parent, info) / path.name
        if os.path.isfile(file):  # noqa: PTH113  (a word too long for a path is simply no file)
            return str(file)
    return word


def _reachable(route: Route) -> None:
    """Raise `ValueError` unless the route says enough for its model to be called."""
    if route.command or route.agent:
        return
    if not route.model_id:
        raise ValueError("name a model, such as model: anthropic:claude-sonnet-5-5, or a command")
    if not route.provider and not route.base_url:
        nearest = get_close_matches(route.model.partition(":")[0].lower(), PROVIDERS, 1)
        raise ValueError(
            f"a model's name begins with its provider ({', '.join(f'{name}:' for name in PROVIDERS)}), "
            f"or comes with a base_url.{f' Did you mean {nearest[0]}:?' if nearest else ''}"
        )
    if route.context_tokens and route.output_limit >= route.context_tokens:
        raise ValueError("max_tokens must be less than context_tokens, which holds the prompt too")


class ListedModel(_Options, Route):
    """One of several models, with keys of its own."""


class RoleConfig(_Options, Section):
    """Who plays a role: code, one or more language models, a command, or a connected agent."""

    role: ClassVar[Role]

    kind: Literal["builtin", "llm", "command", "agent"] = "builtin"
    model: tuple[ListedModel, ...] = ()
    """An entry that is only a name takes the section's other keys."""
    prompt: Location | None = None

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, given: object) -> object:
        """Expand a section that is one word, or that names a model or a command but no kind."""
        if isinstance(given, str):
            given = {"kind" if given.lower() in ("builtin", "llm", "command", "agent") else "model": given}
        if not isinstance(given, Mapping):
            return given
        model = given.get("model") or []
        entries = [
            {"model": x.strip()} if isinstance(x, str) else x
            for x in (model if isinstance(model, list | tuple) else [model])
        ]
        kind = given.get("kind") or ("command" if given.get("command") else "llm" if entries else "builtin")
        return {**given, "kind": str(kind).lower(), "model": entries}

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.kind == "command" and not self.command:
            raise ValueError("kind: command needs a command, such as command: [ollama, run, qwen3]")
        if self.kind == "builtin" and not self.model and (self.base_url or self.api_key_env):
            raise ValueError("name the model that base_url or api_key_env is for")
        for route in self.routes:
            _reachable(route)
        return self

    @property
    def routes(self) -> list[Route]:
        """The models of this role, which take turns."""
        if self.kind == "builtin":
            return []
        shared = {key: getattr(self, key) for key in RouteOptions.model_fields}
        if self.kind == "agent":
            return [Route(agent=True, max_tokens=self.max_tokens, context_tokens=self.context_tokens)]
        if self.kind == "llm":
            shared["command"] = ()
        return [
            Route(**shared, model=entry.model) if entry == ListedModel(model=entry.model) else entry
            for entry in self.model or [ListedModel()]
        ]

    @property
    def models(self) -> list[str]:
        """The names of its models; none for a built-in role."""
        return [route.name for route in self.routes]

    @property
    def paid(self) -> bool:
        """Whether a call may cost money. What a command costs is unknown, so it counts as paid."""
        return any(route.paid for route in self.routes)

    @property
    def unpriced(self) -> list[str]:
        """The names of those whose price is not known."""
        return [route.name for route in self.routes if route.cost(1, 1) is None]

    def require_keys(self) -> None:
        """Raise `StopError` if a key is unset, a command is missing, or no agent is connected."""
        for route in self.routes:
            try:
                route.secrets()
            except StopError as error:
                raise StopError(f"{self.role}: {error}") from None
            if route.agent and not MAILBOX.get():
                raise StopError(
                    f"The {self.role} is a connected agent, so `mcp` serves this run, and not `serve`. To end the "
                    "search and test it, set --nodes to the number that are done, which `status` shows."
                )

    def texts(self) -> Texts | None:
        """The role's prompt and readings. A run stores them at its first start, so later edits do not change it."""
        if not self.routes:
            return None
        key = f"{self.role}.prompt"
        return {"prompt": _text(self.prompt, key, LARGEST_PROMPT) if self.prompt else prompts.prompt(self.role)}


class ProposerConfig(RoleConfig):
    """Who proposes alphas: the built-in proposer, or one or more language models."""

    role = "proposer"

    readings: Location | None = None
    """A folder of the user's own notes."""
    tool_rounds: int = added_field(2, ge=0, le=10)
    """How often a model may use tools before each list of candidates."""

    def texts(self) -> Texts | None:
        texts = super().texts()
        return texts and texts | {"notes": prompts.notes(), "own": _readings(self.readings) if self.readings else {}}

    def build(self, texts: Texts | None = None) -> Proposer:
        """The proposer, with the `texts` that a run has stored, or else today's."""
        if self.routes and (texts := texts or self.texts()):
            from roles.proposers.llm import ModelProposer

            return ModelProposer(self.routes, texts["prompt"], texts["notes"], texts["own"], self.tool_rounds)
        from roles.proposers.builtin import BuiltinProposer

        return BuiltinProposer()


class ReviewerConfig(RoleConfig):
    """Who reads each report besides the audits in code: nobody, or one or more language models."""

    role = "reviewer"

    reruns: int = Field(default=2, ge=0, le=16)
    """The simulations that a model may ask for in one review."""

    def build(self, texts: Texts | None = None) -> Reviewer | None:
        """The reviewer, or None if the audits in code are all."""
        if self.routes and (texts := texts or self.texts()):
            from roles.reviewers.llm import ModelReviewer

            return ModelReviewer(self.routes, texts["prompt"], self.reruns)
        return None


class ScreenerConfig(RoleConfig):
    """Who chooses the ensemble in the forward loop: code, or one or more language models."""

    role = "screener"


class TraderConfig(RoleConfig):
    """Who sets the book's exposure and breadth in the forward loop: code, or one or more language models."""

    role = "trader"


def _text(file: Path, key: str, largest: int) -> str:
    try:
        if file.stat().st_size > largest:
            raise UsageError(f"{key}: {file} is over {largest:,} bytes. Shorten it.")
        text = file.read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise UsageError(f"{key}: cannot read {file}: {error.strerror}.") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"{key}: {file} is not UTF-8 text. Save it as UTF-8.")
    if not text and key.endswith("prompt"):
        raise UsageError(f"{key}: {file} is empty.")
    return text


def _readings(folder: Path) -> dict[str, str]:
    key = "proposer.readings"
    files = [
        file
        for file in (sorted(folder.rglob("*")) if folder.is_dir() else [folder])
        if file.suffix.lower() in (".md", ".txt") and not any(part[0] == "." for part in file.relative_to(folder).parts)
    ]
    if sum(file.stat().st_size for file in files if file.exists()) > LARGEST_READINGS:
        raise UsageError(f"{key}: the notes in {folder} are over {LARGEST_READINGS:,} bytes. Keep the best of them.")
    texts = {file.relative_to(folder.parent).as_posix(): _text(file, key, LARGEST_READINGS) for file in files}
    if not any(texts.values()):
        raise UsageError(f"{key}: found no text in {folder}. Give a folder of .md or .txt files.")
    return {name: text for name, text in texts.items() if text}
