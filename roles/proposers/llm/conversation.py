"""One request for candidates, with the rounds of tool calls that a model makes before it answers."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from roles.artifact import Candidate
from roles.llm import answers
from roles.llm.answers import Json, UnreadableError, list_schema, object_schema, task_text, text_schema
from roles.llm.asking import RoleModel
from roles.llm.backend import Question
from roles.llm.briefing import sections
from roles.llm.fields import fields_in, listing
from roles.llm.tools import MOST_ITEMS, TOOLS, Toolbox, ToolCall, calls_in
from roles.proposers.base import Brief
from roles.proposers.llm.reference import FIELDS, Reference
from sim_adapters.records import Alpha, Pnl

T = TypeVar("T")

_USAGE = 'In place of candidates give any of these lists, as in {"describe": ["x"]}. ' + " ".join(
    f"{tool}: {use}." for tool, use in TOOLS.items()
)
_FOUND = "What your tools found"
_LONGEST_FINDINGS = 12_000
"""The characters of one round's results that the fullest question has room for."""


class Section(NamedTuple):
    """A part of a prompt."""

    heading: str
    text: str
    news: str | None = None
    """What of it is new to one who has seen this node's earlier questions. None stands for all."""


def render(matter: Sequence[Section], task: str) -> tuple[str, str]:
    """A question's `prompt` and its `news`."""
    news = ((it.heading, it.text if it.news is None else it.news) for it in matter)
    return sections(*(it[:2] for it in matter), ("Task", task)), sections(*news, ("Task", task))


@dataclass(frozen=True)
class CandidateRequest(Generic[T]):
    """What a model is asked for. `matter` gives the prompt's sections at a size, and `read` reads the answer."""

    matter: Callable[[int], list[Section]]
    task: str
    form: Json
    schema: Json
    read: Callable[[Json], T]
    originals: Sequence[Candidate] = ()
    """The candidates that it asks to replace. A request without any opens a tournament."""
    may_stop: bool = False


class Conversation(Generic[T]):
    """Asks for candidates, and runs the tools that the model calls first. Each question repeats what they found."""

    def __init__(self, brief: Brief, request: CandidateRequest[T], reference: Reference, tool_rounds: int) -> None:
        self._brief, self._request, self._reference = brief, request, reference
        self._rounds_left = tool_rounds
        self._findings: list[str] = []

    async def hold(self, model: RoleModel) -> T:
        """Ask until the model gives candidates. Each tool call is a step of the journal."""
        brief = self._brief
        while True:
            name = f"{brief.step}/round{len(self._findings)}" if self._findings else brief.step
            outcome = await model.ask(brief.context, name, self._question, self._read)
            if isinstance(outcome, tuple):
                return outcome[0]
            toolbox, found = await self._toolbox(name), []
            for number, call in enumerate(outcome, 1):
                step, run = f"{name}/tool{number}", partial(toolbox.run, call)
                found.append(await brief.context.step(step, json.dumps(call), str, run))
                await brief.context.commit()
            self._findings.append("\n".join(found))
            self._rounds_left -= 1

    def _question(self, size: int) -> Question:
        brief, request, left = self._brief, self._request, self._rounds_left
        count = len(fields_in(brief.platform.catalogue).all)
        shown = (
            self._reference.relevant_fields(brief, request.originals)[: FIELDS[size]] if count > FIELDS[size] else []
        )
        room = _LONGEST_FINDINGS >> size
        findings = [text[:room] + "\n(There is no room for the rest.)" * (len(text) > room) for text in self._findings]
        offer = f"You may first use tools, in up to {left} replies, at no cost in simulations. {_USAGE}"
        matter = [
            Section("The user's direction, which your candidates should follow", brief.steer.direction, ""),
            Section(f"{len(shown)} of the {count} fields", listing(shown, described=size < 3), ""),
            *request.matter(size),
            Section(_FOUND, "\n".join(findings)),
            Section("Tools", offer * bool(left), ""),
        ]
        prompt, news = render(matter, task_text(request.task, request.form))
        if findings:
            more = "Use tools again, or give" if left else "No use of tools is left. Give"
            news = sections((_FOUND, findings[-1]), ("Task", f"{more} the candidates."))
        elif not request.originals:
            news = ""
        choices: Json = dict.fromkeys(TOOLS if left else (), list_schema(text_schema(1000), 0, MOST_ITEMS))
        strict = object_schema(request.schema)
        free = object_schema(
            request.schema | {"candidates": request.schema["candidates"] | {"minItems": 0}},
            {**choices, **({"stop": {"type": "boolean"}} if request.may_stop else {})},
        )
        schema = free if left or request.may_stop else strict
        return Question(self._reference.instructions(brief, size), prompt, schema, strict, news)

    def _read(self, text: str) -> tuple[T] | list[ToolCall]:
        """The result, or else the tool calls that the model makes first."""
        answer = answers.answer_in(text, ["candidates", "expression", "stop", *TOOLS], "candidates")
        if not answer.get("candidates") and (calls := calls_in(answer)):
            if not self._rounds_left:
                raise UnreadableError("No use of tools is left. Give the candidates.")
            return calls
        return (self._request.read(answer if "candidates" in answer else answer | {"candidates": [answer]}),)

    async def _toolbox(self, name: str) -> Toolbox:
        brief, context = self._brief, self._brief.context

        async def simulated_pnl(alpha: Alpha) -> Pnl | None:
            return (await context.details(alpha)).pnl if context.recorded(alpha) else None

        library, trials = await context.library(f"{name}/library"), {it.id: it.candidate for it in brief.trials}
        return Toolbox(brief.platform, brief.steer.limits, context.inspector, library, trials, simulated_pnl)
