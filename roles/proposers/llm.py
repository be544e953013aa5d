"""A language model as the proposer: one call to propose, one for each pass's revisions and repairs, one to report."""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import TypeVar

from roles.artifact import Candidate, Prose, Refusal, Trial, Winner, versions_of
from roles.gate import alpha_of
from roles.llm import answers, briefing, readings
from roles.llm.answers import Json, UnreadableError, list_schema, object_schema, text_schema
from roles.llm.asking import ModelRotation
from roles.llm.backend import Question
from roles.llm.briefing import sections
from roles.llm.fields import Fields, blended, fields_in, listing
from roles.llm.readings import Reading
from roles.llm.route import Route
from roles.proposers.base import Brief, Proposal
from roles.reviewers.citations import Citable
from roles.reviewers.placeholders import PLACEHOLDERS
from sim_adapters.catalogue import Field

T = TypeVar("T")

SEARCHES = 2
"""How often a model may search the fields before one answer."""

# What each size of a question has room for.
_FIELDS = (150, 80, 40, 20)
_TRIALS = (40, 16, 6, 2)
_LINEAGE = ((3, 12, 4000), (2, 4, 1200), (1, 2, 600), (1, 0, 250))
_READINGS = (2, 2, 1, 0)

_LEVELS = (
    " Prices and share counts are adjusted for later splits, so an alpha that depends on their level is refused. Use "
    "a ratio of two prices, x / ts_mean(x, 21), shares times a price, or ts_zscore and ts_rank."
)
_SEPARATOR = " | "


class ModelProposer:
    """A `Proposer` that asks models. `notes` are our readings by name, and `own` the user's."""

    def __init__(self, routes: Sequence[Route], prompt: str, notes: Mapping[str, str], own: Mapping[str, str]) -> None:
        self._models = ModelRotation("proposer", routes)
        self._prompt = prompt.strip()
        self._available: Callable[[Fields], list[Reading]] = lru_cache(1)(
            lambda fields: readings.available(notes, own, fields)
        )
        self.name = self._models.name

    async def propose(self, brief: Brief, count: int) -> Proposal:
        drawn = self._readings(brief)
        # A candidate's `idea` keeps the names of the readings, so that descendants know what has been used.
        blank = Candidate(expression="", idea=_SEPARATOR.join(reading.name for reading in drawn))
        seed, summary = brief.steer.seed, await brief.summary()
        kept = "\nIt begins with an alpha of the user's. Keep to that alpha's idea." * brief.steer.seeded

        def matter(size: int) -> str:
            return sections(
                ("Lineage", (briefing.lineage(brief.ancestors, *_LINEAGE[size]) or "You start a new lineage.") + kept),
                ("Evidence from the whole run", summary * (size < 2)),
                ("Readings", "\n\n".join(f"##{reading.text}" for reading in drawn[: _READINGS[size]])),
                ("Your earlier attempt", _trials(brief.trials, size)),
                ("The user's own alpha, which is entered as it is. Improve on it", _candidate(seed) if seed else ""),
            )

        def read(answer: Json) -> Proposal:
            found = [answers.candidate(item, blank) for item in answers.listed(answer.get("candidates"))]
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
        return await self._candidates(brief, matter, f"Give a hypothesis and {count} candidates.", form, schema, read)

    async def repair(self, brief: Brief, refusals: Sequence[Refusal]) -> Sequence[Candidate | None]:
        refused = [f"{_candidate(it.candidate)}\n   Refused: {briefing.clipped(it.reason, 700)}" for it in refusals]

        def matter(size: int) -> str:
            return sections(
                ("Your hypothesis", brief.hypothesis),
                ("Tried so far", _trials(brief.trials, size)),
                ("Refused", _numbered(refused)),
            )

        task = "These candidates were refused before simulation. Mend each, or replace it if it cannot be mended."
        return await self._replace(brief, matter, task, [refusal.candidate for refusal in refusals])

    async def revise(self, brief: Brief, survivors: Sequence[Trial]) -> Sequence[Candidate | None]:
        others = [trial for trial in brief.trials if trial.id not in {survivor.id for survivor in survivors}]
        summary, like = await brief.summary(), {trial.id: await _likeness(brief, trial) for trial in survivors}

        def matter(size: int) -> str:
            return sections(
                ("Lineage", briefing.lineage(brief.ancestors, 1, *_LINEAGE[size][1:]) if size < 3 else ""),
                ("Evidence from the whole run", summary * (size == 0)),
                ("Your hypothesis", brief.hypothesis),
                ("Also tried", _trials(others, size)),
                ("Survivors", _numbered([briefing.trial(it, full=size < 2) + like[it.id] for it in survivors])),
            )

        last = " This is the last pass." * (len(survivors) == 1)
        task = f"Give one revision of each survivor, written out in full. A setting that you leave out is kept.{last}"
        return await self._replace(brief, matter, task, [trial.candidate for trial in survivors])

    async def explain(self, brief: Brief, winner: Winner | None) -> Prose:
        """The hypothesis stays as it was stated before any result."""
        outcome, used = "None: every candidate was refused or dropped.", []
        if winner:
            used = briefing.names_in([winner.alpha.expression])
            outcome = f"{winner.trial}: {briefing.alpha(winner.alpha)} -> "
            outcome += briefing.results(winner.evidence.record, full=True)
            outcome += await briefing.likeness(brief.context, f"{brief.step}/library", winner.alpha)
        catalogue = brief.platform.catalogue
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
                prompt = sections(
                    ("Lineage", briefing.lineage(brief.ancestors, 0, 3) if size < 2 else ""),
                    ("Your hypothesis", brief.hypothesis),
                    ("The tournament", _trials(brief.trials, size)),
                    ("Winner", outcome),
                    ("How you came to it", _path(brief.trials, winner) if winner and size < 3 else ""),
                    ("Its operators", briefing.definitions(catalogue, used)),
                    ("Its fields", listing(catalogue.fields[name] for name in used if name in catalogue.fields)),
                    ("Task", _task(task + warning, form)),
                )
                return Question(self._prompt, prompt, object_schema(dict.fromkeys(form, text_schema(1500))))

            return await self._models.for_node(brief.context.node).ask(brief.context, name, question, read)

        prose = await write(brief.step, "")
        citable = Citable.of(brief.trials, winner, brief.ancestors)
        if invented := citable.invented(f"{prose.rationale}\n{prose.lessons}"):
            # One chance to mend it is cheaper than the tournament that the review would zero.
            warning = f' Your first draft said "{invented[0].passage}", which is in no record. Type no figures.'
            prose = await write(f"{brief.step}/redraft", warning)
        return prose

    async def _replace(
        self, brief: Brief, matter: Callable[[int], str], task: str, originals: Sequence[Candidate]
    ) -> list[Candidate | None]:
        def read(answer: Json) -> list[Candidate | None]:
            found = answers.by_number(answers.listed(answer.get("candidates")), originals)
            if not any(found):
                raise UnreadableError(f'It had no candidate with an "expression" and a "number" up to {len(found)}.')
            return found

        form, count = {"candidates": [{"number": 1, **_example(brief)}]}, len(originals)
        number = {"number": {"type": "integer", "minimum": 1, "maximum": count}}
        schema = {"candidates": list_schema(_schema(brief, number), count, count)}
        return await self._candidates(brief, matter, task, form, schema, read, originals)

    async def _candidates(
        self,
        brief: Brief,
        matter: Callable[[int], str],
        task: str,
        form: Json,
        schema: Json,
        read: Callable[[Json], T],
        originals: Sequence[Candidate] = (),
    ) -> T:
        """Ask for candidates. Where the prompt cannot list every field, the model may search them first."""
        fields = fields_in(brief.platform.catalogue)
        relevant = self._relevant(brief, fields, originals)
        queries: list[str] = []
        rounds = 0

        def may_search() -> bool:
            return rounds < SEARCHES and len(fields.all) > _FIELDS[0]

        def question(size: int) -> Question:
            room, offer, shape = _FIELDS[size], "", object_schema(schema)
            shown = relevant[:room] if len(fields.all) > room else []
            found = [
                f"{query}:\n{listing(fields.search(query, room // 10), described=size < 3) or 'nothing'}"
                for query in queries
            ]
            if may_search():
                offer = '\nTo look for other fields first, reply instead with {"search": ["a few words", "..."]}.'
                shape = object_schema({}, schema | {"search": list_schema(text_schema(60), 0, 5)})
            prompt = sections(
                ("The user's direction, which your candidates should follow", brief.steer.direction),
                (f"{len(shown)} of the {len(fields.all)} fields", listing(shown, described=size < 3)),
                ("Your searches", "\n".join(found)),
            )
            parts = (prompt, matter(size), sections(("Task", _task(task, form) + offer)))
            return Question(self._instructions(brief, fields, size), "\n\n".join(filter(None, parts)), shape)

        def read_or_search(text: str) -> tuple[T] | list[str]:
            answer = answers.answer_in(text, ["candidates", "search", "expression"], "candidates")
            wanted = [answers.words(query)[:100] for query in answers.listed(answer.get("search"))[:5]]
            if any(wanted) and may_search() and not answer.get("candidates"):
                return wanted
            return (read(answer if "candidates" in answer else answer | {"candidates": [answer]}),)

        model = self._models.for_node(brief.context.node)
        while True:
            name = f"{brief.step}/searched{rounds}" if rounds else brief.step
            outcome = await model.ask(brief.context, name, question, read_or_search)
            if isinstance(outcome, tuple):
                return outcome[0]
            queries, rounds = list(dict.fromkeys(queries + outcome)), rounds + 1

    def _instructions(self, brief: Brief, fields: Fields, size: int) -> str:
        """The same text for every node, which providers cache."""
        platform, whole = brief.platform, len(fields.all) <= _FIELDS[size]
        limits = brief.steer.limits.model_dump(exclude_none=True)
        names = {"lookback": "days of history"}
        allowed = ", ".join(f"{most} {names.get(what, what)}" for what, most in limits.items())
        about = f"{briefing.simulator(platform)} {briefing.checks(platform.settings.delay)}"
        about += _LEVELS * platform.back_adjusted
        vectors = any(field.kind == "VECTOR" for field in fields.all.values())
        datasets = ", ".join(f"{name} ({len(members)})" for name, members in list(fields.datasets.items())[:300])
        reference = sections(
            ("Simulator", about + f" An expression may use at most {allowed}." * bool(allowed)),
            ("Operators", briefing.operators(platform.catalogue, size, vectors=vectors)),
            ("All the fields", listing(fields.all.values(), described=size < 3) if whole else ""),
            ("Datasets, with their numbers of fields", datasets * (not whole and size < 2)),
        )
        return f"{self._prompt}\n\n{reference}"

    def _readings(self, brief: Brief) -> list[Reading]:
        """The same two for every call of a node."""
        fields = fields_in(brief.platform.catalogue)
        used: Counter[str] = Counter()
        for report in (ancestor.report for ancestor in brief.ancestors):
            names = {name for trial in report.trials for name in trial.candidate.idea.split(_SEPARATOR)}
            won = briefing.names_in([report.winner.alpha.expression] if report.winner else [])
            used.update(names | {f"dataset {fields.all[name].dataset}" for name in won if name in fields.all})
        return readings.draw(self._available(fields), used, brief.steer.direction, brief.context.random("readings"))

    def _relevant(self, brief: Brief, fields: Fields, originals: Sequence[Candidate]) -> list[Field]:
        """Fields in use and basic ones, then in turn those of the direction, the hypothesis and the readings."""
        most, random = _FIELDS[0], brief.context.random("fields")
        candidates = [*originals, *filter(None, [brief.steer.seed]), *(trial.candidate for trial in brief.trials)]
        won = [x.report.winner.alpha.expression for x in reversed(brief.ancestors[-3:]) if x.report.winner]
        names = briefing.names_in([*(candidate.expression for candidate in candidates), *won])
        in_use = [fields.all[name] for name in names if name in fields.all]
        unknown = " ".join(briefing.names_in(it.expression for it in originals) if originals else []).replace("_", " ")
        sources = [fields.search(query, most) for query in (brief.steer.direction, brief.hypothesis, unknown)]
        for reading in self._readings(brief):
            sample = sorted(reading.fields, key=lambda field: -field.coverage * random.random())
            sources.append(sample or fields.search(reading.query, most))
        rest = [*blended(sources, most), *random.sample(list(fields.all.values()), min(most, len(fields.all)))]
        room = most // 2 if brief.hypothesis else most
        return list(dict.fromkeys([*blended([in_use, fields.basic], most), *rest]))[:room]


def _trials(trials: Sequence[Trial], size: int) -> str:
    return briefing.history(briefing.best_trials(trials, _TRIALS[size]))


async def _likeness(brief: Brief, trial: Trial) -> str:
    alpha, step = alpha_of(trial.candidate, brief.platform.settings), f"{brief.step}/library"
    return await briefing.likeness(brief.context, step, alpha, reflected=briefing.is_reflected(trial))


def _path(trials: Sequence[Trial], winner: Winner) -> str:
    """The reason for each version that led to the winner, with its results."""
    return "\n".join(
        f"{it.id}: {it.candidate.rationale or 'no reason given'} -> "
        + ("won" if it.id == winner.trial else briefing.results(it.evidence.record, full=True))
        for it in versions_of(winner.trial, trials)
        if it.evidence
    )


def _numbered(lines: Sequence[str]) -> str:
    return "\n".join(f"{number}. {line}" for number, line in enumerate(lines, 1))


def _candidate(candidate: Candidate) -> str:
    return json.dumps(candidate.model_dump(exclude={"idea"}, exclude_defaults=True), ensure_ascii=False)


def _task(task: str, form: Json) -> str:
    return f"{task} Reply with JSON alone, in this form:\n{json.dumps(form)}"


def _example(brief: Brief) -> Json:
    """A candidate that this simulator would take."""
    fields, settings = fields_in(brief.platform.catalogue), brief.platform.settings
    field = next((f.name for f in (*fields.basic, *fields.all.values()) if f.kind == "MATRIX"), "x")
    return {
        "rationale": "a few words",
        "expression": f"rank(ts_zscore({field}, 21))",
        **settings.model_dump(include={"neutralization", "decay", "truncation"}),
    }


def _schema(brief: Brief, first: Json) -> Json:
    settings = {
        "neutralization": {"type": "string", "enum": list(brief.platform.neutralizations)},
        "decay": {"type": "integer", "minimum": 0, "maximum": 512},
        "truncation": {"type": "number"},
    }
    return object_schema(first | {"rationale": text_schema(200), "expression": text_schema(1000)}, settings)
