"""A language model as the proposer: what it is told and asked at each stage of a tournament."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from roles.artifact import CHOSEN_SETTINGS, NEW_IDEA, Candidate, Prose, Refusal, Trial, Winner, versions_of
from roles.gate import alpha_of
from roles.llm import answers, briefing, operators
from roles.llm.answers import Json, Origins, UnreadableError, list_schema, object_schema, task_text, text_schema
from roles.llm.asking import ModelRotation
from roles.llm.backend import Question
from roles.llm.fields import fields_in, listing
from roles.llm.route import Route
from roles.proposers.base import Brief, Proposal
from roles.proposers.llm.conversation import CandidateRequest, Conversation, Section, render
from roles.proposers.llm.reference import SEPARATOR, Reference
from roles.reviewers.citations import Citable
from roles.reviewers.placeholders import PLACEHOLDERS

T = TypeVar("T")

# What each size of a question has room for.
_TRIALS = (10, 8, 4, 2)
_FAILURES = (10, 6, 3, 0)
_LINEAGE = ((2, 6, 1200), (2, 4, 800), (1, 2, 500), (1, 0, 250))
_READINGS = (2, 2, 1, 0)

_BUILD_ON_IT = (
    "It was picked among all the run's trials as the one to build on. Give half of the candidates to its versions and "
    'relatives, each marked "from": "parent". Change what it measures or how: a near-copy adds nothing.'
)


class ModelProposer:
    """A `Proposer` that asks models, which may use tools `tool_rounds` times before each list of candidates.

    `notes` are our readings by name, and `own` the user's.
    """

    def __init__(
        self, routes: Sequence[Route], prompt: str, notes: Mapping[str, str], own: Mapping[str, str], tool_rounds: int
    ) -> None:
        self._models = ModelRotation("proposer", routes)
        self._reference = Reference(prompt, notes, own)
        self._tool_rounds = tool_rounds
        self.name = self._models.name

    async def propose(self, brief: Brief, count: int) -> Proposal:
        drawn = self._reference.readings(brief)
        blank = Candidate(expression="", idea=SEPARATOR.join(reading.name for reading in drawn))
        seed, summary, parent = brief.steer.seed, await brief.summary(), await _parent_standing(brief)
        kept = "\nIt begins with an alpha of the user's. Keep to that alpha's idea." * brief.steer.seeded
        portfolio = await _portfolio(brief)
        own, picked = _candidate(seed) if seed else "", _parent_trial(brief)

        def matter(size: int) -> list[Section]:
            lineage = briefing.lineage(brief.ancestors, *_LINEAGE[size]) or "You start a new lineage."
            failed = [briefing.failures(each, _FAILURES[size]) for each in brief.ancestors[-1:]]
            return [
                Section("Lineage", lineage + parent + kept),
                Section("Your parent trial", picked and f"{picked}\n{_BUILD_ON_IT}"),
                Section("Your parent's failed candidates, with their scores", "".join(failed)),
                Section("The portfolio", portfolio * (size < 3)),
                Section("Evidence from the whole run", summary * (size < 2)),
                Section("Readings", "\n\n".join(f"##{reading.text}" for reading in drawn[: _READINGS[size]])),
                Section("Your earlier attempt", _history(brief.trials, size)),
                Section("The user's own alpha, which is entered as it is. Improve on it", own),
                Section("Proposing", self._reference.advice("Proposing")),
            ]

        def read(answer: Json) -> Proposal:
            found = [
                answers.candidate(item, blank, _origins(brief)) for item in answers.listed(answer.get("candidates"))
            ]
            candidates = tuple(candidate for candidate in found if candidate)[:count]
            if not candidates:
                raise UnreadableError('It had no candidate with an "expression".')
            # A result from elsewhere in the run has no record in this report, so the review would zero it.
            citable = Citable.of(brief.trials, None, brief.ancestors)
            sentences = re.split(r"(?<=[.!?])\s+", answers.words(answer.get("hypothesis")))
            founded = [
                it for it in sentences if all(x.metric not in ("sharpe", "fitness") for x in citable.invented(it))
            ]
            hypothesis = " ".join(founded) or "The model stated no hypothesis."
            return Proposal(hypothesis=hypothesis, candidates=candidates)

        form = {"hypothesis": "two or three sentences", "candidates": [_example(brief)]}
        schema = {"hypothesis": text_schema(900), "candidates": list_schema(_schema(brief, {}), count, count)}
        task = f"Give a hypothesis and {count} candidates."
        task += ' Mark a version of an ancestor\'s alpha with that node, as in "from": "0001".' * bool(brief.ancestors)
        return await self._ask(brief, CandidateRequest(matter, task, form, schema, read))

    async def repair(self, brief: Brief, refusals: Sequence[Refusal]) -> Sequence[Candidate | None]:
        refused = [f"{_candidate(it.candidate)}\n   Refused: {briefing.clipped(it.reason, 700)}" for it in refusals]
        called = operators.called_in(it.candidate.expression for it in refusals)

        def matter(size: int) -> list[Section]:
            return [
                Section("Your hypothesis", brief.hypothesis, ""),
                Section("The best so far", _history(brief.trials, max(size, 2)), ""),
                Section("Refused", _numbered(refused)),
                Section("Their operators", operators.definitions(brief.platform.catalogue, called) * (size < 2)),
            ]

        task = "These candidates were refused before simulation. Mend each, or replace it if it cannot be mended."
        return await self._replace(brief, matter, task, [refusal.candidate for refusal in refusals])

    async def revise(self, brief: Brief, survivors: Sequence[Trial]) -> Sequence[Candidate | None]:
        others = [trial for trial in brief.trials if trial.id not in {survivor.id for survivor in survivors}]
        latest = [trial for trial in others if trial.pass_number == survivors[0].pass_number]
        standings = [await _standing(brief, trial) for trial in survivors]
        portfolio = await _portfolio(brief)
        advice, best = self._reference.advice("Revising"), max((x.score for x in brief.ancestors), default=None)

        def matter(size: int) -> list[Section]:
            lines = [briefing.trial(it, detail=int(size < 2)) for it in survivors]
            target = "" if best is None else f"The best ancestor scores {best:.2f}."
            parent = briefing.lineage(brief.ancestors[-1:], 0, 1) * (size < 3)
            return [
                Section("Lineage", f"{parent} {target}".strip(), ""),
                Section("Your parent trial", _parent_trial(brief) * (size < 3), ""),
                Section("The portfolio", portfolio * (size < 2), ""),
                Section("Your hypothesis", brief.hypothesis, ""),
                Section("Also tried", _history(others, size), _history(latest, size)),
                Section("Survivors", _numbered([a + b for a, b in zip(lines, standings, strict=True)])),
                Section("Revising", advice, advice * (survivors[0].pass_number == 1)),
            ]

        task = (
            "Give one revision of each survivor, written out in full. A setting that you leave out is kept. "
            'In place of a hopeless one give a new idea, marked "from": "new", or a version of another trial, marked '
            'with its id. If nothing is worth a simulation, reply {"stop": true}, and the best so far wins.'
        )
        originals = [trial.candidate.model_copy(update={"derives_from": None}) for trial in survivors]
        return await self._replace(brief, matter, task, originals, may_stop=True)

    async def explain(self, brief: Brief, winner: Winner | None) -> Prose:
        """Have the rationale and the lessons written. The hypothesis stays as it was stated before any result."""
        outcome, written, catalogue = "None: every candidate was refused or dropped.", [], brief.platform.catalogue
        if winner:
            written = [winner.alpha.expression]
            outcome = f"{winner.trial}: {briefing.alpha(winner.alpha)} -> "
            outcome += briefing.results(winner.evidence.record, detail=2)
            outcome += await briefing.likeness(brief.context, f"{brief.step}/library", winner.alpha)
        used = [catalogue.fields[name] for name in briefing.names_in(written) if name in catalogue.fields]
        form = {"rationale": "one paragraph", "lessons": "one paragraph"}
        unused = ["fitness"] + ["net_sharpe", "net_returns"] * (brief.platform.settings.cost_bps is None)
        placeholders = " ".join(f"{{{name}}}" for name in PLACEHOLDERS if name not in unused)
        task = f"Write the report. Placeholders for the winner's figures: {placeholders}."

        def read(text: str) -> Prose:
            answer = answers.answer_in(text, list(form))
            rationale, lessons = (answers.words(answer.get(part)) for part in form)
            if not rationale and not lessons:
                raise UnreadableError("Its rationale and lessons were empty.")
            return Prose(hypothesis=brief.hypothesis, rationale=rationale, lessons=lessons)

        async def write(name: str, warning: str) -> Prose:
            def question(size: int) -> Question:
                last = _history(brief.trials[-1:], size)
                matter = [
                    Section("Lineage", briefing.lineage(brief.ancestors, 0, 2) * (size < 2), ""),
                    Section("Your hypothesis", brief.hypothesis, ""),
                    Section("The tournament", _history(brief.trials, size), last),
                    Section("Winner", outcome),
                    Section("How you came to it", _path(brief, winner) if winner and size < 3 else "", ""),
                    Section("Its operators", operators.definitions(catalogue, operators.called_in(written))),
                    Section("Its fields", listing(used), ""),
                    Section("Reporting", self._reference.advice("Reporting")),
                ]
                prompt, news = render(matter, task_text(task + warning, form))
                schema = object_schema(dict.fromkeys(form, text_schema(1500)))
                return Question(self._reference.prompt, prompt, schema, news=warning.strip() or news)

            return await self._models.for_node(brief.context.node).ask(brief.context, name, question, read)

        prose = await write(brief.step, "")
        citable = Citable.of(brief.trials, winner, brief.ancestors)
        if invented := citable.invented(f"{prose.rationale}\n{prose.lessons}"):
            # One chance to mend it is cheaper than the tournament that the review would zero.
            warning = f' Your first draft said "{invented[0].passage}", which is in no record. Type no figures.'
            prose = await write(f"{brief.step}/redraft", warning)
        return prose

    async def _replace(
        self,
        brief: Brief,
        matter: Callable[[int], list[Section]],
        task: str,
        originals: Sequence[Candidate],
        *,
        may_stop: bool = False,
    ) -> list[Candidate | None]:
        def read(answer: Json) -> list[Candidate | None]:
            found = answers.by_number(answers.listed(answer.get("candidates")), originals, _origins(brief))
            if not any(found) and not (may_stop and answer.get("stop") is True):
                raise UnreadableError(f'It had no candidate with an "expression" and a "number" up to {len(found)}.')
            return found

        form, count = {"candidates": [{"number": 1, **_example(brief)}]}, len(originals)
        number = {"number": {"type": "integer", "minimum": 1, "maximum": count}}
        schema = {"candidates": list_schema(_schema(brief, number), count, count)}
        return await self._ask(brief, CandidateRequest(matter, task, form, schema, read, originals, may_stop))

    async def _ask(self, brief: Brief, request: CandidateRequest[T]) -> T:
        model = self._models.for_node(brief.context.node)
        return await Conversation(brief, request, self._reference, self._tool_rounds).hold(model)


def _origins(brief: Brief) -> Origins:
    """What a candidate may name as its origin: a new idea, an ancestor, the parent trial, or a trial of this node."""
    won = {it.report.node: f"{it.report.node}/{it.report.winner.trial}" for it in brief.ancestors if it.report.winner}
    if parent := brief.steer.parent_trial:
        won |= dict.fromkeys(("parent", parent.name), parent.name)
    return {NEW_IDEA: NEW_IDEA, **won, **{trial.id: trial.id for trial in brief.trials}}


def _parent_trial(brief: Brief) -> str:
    """The trial that the scheduler has picked, if it picks trials, with its results and its rationale."""
    if not (parent := brief.steer.parent_trial):
        return ""
    line = briefing.trial(parent.trial.model_copy(update={"id": parent.name, "revises": None}), detail=1)
    return f"{line}. Gain {parent.gain:.1f}. {briefing.clipped(parent.trial.candidate.rationale, 400)}".strip()


def _history(trials: Sequence[Trial], size: int) -> str:
    return briefing.history(briefing.best_trials(trials, _TRIALS[size]))


async def _portfolio(brief: Brief) -> str:
    async def read() -> str:
        return brief.context.portfolio.basis.description

    return await brief.context.step("portfolio", "", str, read) if brief.remembers else ""


async def _parent_standing(brief: Brief) -> str:
    """What would become of a new version of the parent, so that none is asked for only to be dropped."""
    if not brief.ancestors or brief.steer.parent_trial:
        return ""
    library = await brief.context.library(f"{brief.step}/library")
    if all(entry.name != brief.ancestors[-1].report.node for entry in library):
        return "\nYour parent is not in the library, so give up to half of the candidates to mending what kept it out."
    if brief.replaces:
        return "\nYour parent is in the library. A version that outscores it replaces it, and any other is dropped."
    return "\nYour parent is in the library for good. Versions of it are dropped, so give only unlike ideas."


async def _standing(brief: Brief, trial: Trial) -> str:
    """Sentences to follow a survivor's results: its gain, and its highest correlation with the library."""
    alpha, step = alpha_of(trial.candidate, brief.platform.settings), f"{brief.step}/library"
    gain = f". Gain {brief.gains[trial.id]:.1f}" if brief.remembers and trial.id in brief.gains else ""
    return gain + await briefing.likeness(brief.context, step, alpha, reflected=briefing.is_reflected(trial))


def _path(brief: Brief, winner: Winner) -> str:
    """The reason for each version that led to the winner, with its results."""
    return "\n".join(
        f"{it.id}: {it.candidate.rationale or 'no reason given'} -> "
        + ("won" if it.id == winner.trial else briefing.results(it.evidence.record))
        for it in versions_of(winner.trial, brief.trials)
        if it.evidence
    )


def _numbered(lines: Sequence[str]) -> str:
    return "\n".join(f"{number}. {line}" for number, line in enumerate(lines, 1))


def _candidate(candidate: Candidate) -> str:
    return json.dumps(candidate.model_dump(exclude={"idea", "derives_from"}, exclude_defaults=True), ensure_ascii=False)


def _example(brief: Brief) -> Json:
    """A candidate that this simulator would take."""
    fields, settings = fields_in(brief.platform.catalogue), brief.platform.settings
    field = next((f.name for f in (*fields.basic, *fields.all.values()) if f.kind == "MATRIX"), "x")
    return {
        "rationale": "a few words",
        "expression": f"rank(ts_zscore({field}, 21))",
        **settings.model_dump(include=set(CHOSEN_SETTINGS)),
    }


def _schema(brief: Brief, first: Json) -> Json:
    settings = {
        "neutralization": {"type": "string", "enum": list(brief.platform.neutralizations)},
        "decay": {"type": "integer", "minimum": 0, "maximum": 512},
        "truncation": {"type": "number"},
        "from": text_schema(40),
    }
    return object_schema(first | {"rationale": text_schema(200), "expression": text_schema(1000)}, settings)
