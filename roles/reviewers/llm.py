"""A language model as the second reader of a report, and the rule for when its charge counts as verified."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from roles.artifact import CHOSEN_SETTINGS, Artifact, Candidate, Dimension, Finding, Report, Winner
from roles.context import Context
from roles.gate import Gate
from roles.llm import answers, briefing, operators
from roles.llm.answers import Json, UnreadableError, list_schema, object_schema, task_text, text_schema
from roles.llm.asking import ModelRotation
from roles.llm.backend import Question
from roles.llm.briefing import sections
from roles.llm.fields import listing
from roles.llm.route import Route
from roles.reviewers.citations import Citable, find_citations, find_numbers, supports
from roles.steering import Limits
from sim_adapters.errors import RepairError
from sim_adapters.fastexpr import Call, parse, subexpressions
from sim_adapters.protocol import Platform
from sim_adapters.records import Alpha

MOST_FINDINGS = 8
CONFIRMATIONS = 3
"""The most charges of one review that go to a second reader."""
SHORTEST_QUOTE = 8
"""In characters. A shorter one could be found in any report."""
_TRIALS = (64, 31, 8, 2)
"""How many other candidates each size of a question shows."""
_UNCITED = 6
"""The most that are shown if the prose cites none."""
_DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)
_FORM = {"findings": [{"dimension": "|".join(_DIMENSIONS), "about": "number|meaning", "quote": "", "message": ""}]}
_FINDING = object_schema(
    {
        "dimension": {"type": "string", "enum": list(_DIMENSIONS)},
        "about": {"type": "string", "enum": ["number", "meaning"]},
        "quote": text_schema(300),
        "message": text_schema(500),
    }
)


@dataclass(frozen=True)
class Charge:
    """A fault that the model alleges, before it is checked."""

    dimension: Dimension
    about_number: bool
    quote: str
    message: str

    def finding(self, outcome: str = "", *, verified: bool = False) -> Finding:
        """The charge as a review records it, followed by the `outcome` of checking it."""
        message = f'"{self.quote}": {self.message}' if self.quote else self.message
        return Finding(dimension=self.dimension, message=f"{message} {outcome}".strip(), verified=verified)


class ModelReviewer:
    """A `Reviewer` that asks models. A charge against integrity counts only if a second, fresh call confirms it."""

    def __init__(self, routes: Sequence[Route], prompt: str, reruns: int) -> None:
        self._models = ModelRotation("reviewer", routes)
        self._prompt = prompt.strip()
        self.name = self._models.name
        self.reruns = reruns

    async def review(
        self, context: Context, report: Report, platform: Platform, ancestors: Sequence[Artifact]
    ) -> Sequence[Finding]:
        assert report.winner
        likeness = await briefing.likeness(context, "review/library", report.winner.alpha)
        case = _Case(context, report, report.winner, platform, likeness or ". The library is empty")
        citable = Citable.of(report.trials, report.winner, ancestors)
        findings: list[Finding] = []
        confirmations = 0
        for charge in await self._charges(case):
            finding = _decided(charge, report, citable)
            if not finding and (confirmations == CONFIRMATIONS or any(each.verified for each in findings)):
                finding = charge.finding("(Not put to a second reader.)")
            if not finding:
                confirmations += 1
                finding = await self._confirm(case, charge, confirmations)
            findings.append(finding)
        return findings

    async def _charges(self, case: "_Case") -> list[Charge]:
        """Have the model read the case, and again with any simulations that it asks for. Integrity comes first."""
        may_rerun = self.reruns

        def question(size: int) -> Question:
            task = task_text("Review the report.", _FORM)
            findings = {"findings": list_schema(_FINDING, 0, MOST_FINDINGS)}
            schema = object_schema(findings)
            if may_rerun:
                task += (
                    f"\nIf a simulation would settle a doubt, reply instead with up to {may_rerun} expressions, which "
                    'run with the winner\'s settings: {"rerun": ["expression"]}.'
                )
                schema = object_schema(findings, {"rerun": list_schema(text_schema(1000), 0, may_rerun)})
            news = sections((_RERUNS, "\n".join(case.reruns)), ("Task", task)) if case.reruns else ""
            return Question(self._prompt, f"{case.text(size)}\n\n{sections(('Task', task))}", schema, news=news)

        def read(text: str) -> tuple[list[Charge], list[object]]:
            answer = answers.answer_in(text, ["findings", "rerun"], "findings")
            reruns = answers.listed(answer.get("rerun"))[:may_rerun]
            if not reruns and not isinstance(answer.get("findings"), list):
                raise UnreadableError('It had no list of "findings".')
            return [_charge(item) for item in answers.listed(answer.get("findings"))], reruns

        model = self._models.for_node(case.context.node)
        charges, reruns = await model.ask(case.context, "review/read", question, read)
        if reruns:
            await case.rerun(reruns)
            may_rerun = 0
            charges, _ = await model.ask(case.context, "review/reread", question, read)
        return sorted(dict.fromkeys(charges), key=lambda charge: charge.dimension != "integrity")[:MOST_FINDINGS]

    async def _confirm(self, case: "_Case", charge: Charge, number: int) -> Finding:
        """Put a charge to a second reader: a fresh call, to the next model if the role has several."""
        form = {"reason": "what the definitions and the evidence show", "confirmed": False}
        schema = object_schema({"reason": text_schema(600), "confirmed": {"type": "boolean"}})

        def question(size: int) -> Question:
            said = json.dumps({"quote": charge.quote, "charge": charge.message}, ensure_ascii=False)
            task = task_text(
                "You are the second reader, and the charge may be mistaken. Confirm it only if the definitions and "
                "the evidence show that the quoted passage is false.",
                form,
            )
            return Question(self._prompt, f"{case.text(size)}\n\n{sections(('Charge', said), ('Task', task))}", schema)

        def read(text: str) -> Finding:
            answer = answers.answer_in(text, ["confirmed"])
            confirmed = {"true": True, "false": False}.get(str(answer["confirmed"]).lower())
            if confirmed is None:
                raise UnreadableError('"confirmed" must be true or false.')
            outcome = "Confirmed" if confirmed else "Not confirmed"
            reason = briefing.clipped(answers.words(answer.get("reason")), 600)
            return charge.finding(f"({outcome} by a second reader. {reason}".strip() + ")", verified=confirmed)

        model = self._models.for_node(case.context.node, later=1)
        return await model.ask(case.context, f"review/confirm{number}", question, read)


class _Case:
    """All that a reviewer is shown: the frozen report, its evidence and the platform's documentation."""

    def __init__(self, context: Context, report: Report, winner: Winner, platform: Platform, likeness: str) -> None:
        self.context = context
        self._report, self._winner, self._platform, self._likeness = report, winner, platform, likeness
        self.reruns: list[str] = []

    async def rerun(self, items: Sequence[object]) -> None:
        """Simulate the expressions that the model asks for, and add their results to the case."""
        settings = self._winner.alpha.settings.model_dump(include=set(CHOSEN_SETTINGS))
        candidates = [
            found for item in items if (found := answers.candidate(item, Candidate(expression="", **settings)))
        ]
        verdicts = await Gate(self.context, self._platform, Limits()).admit("review/gate", candidates)
        for number, (candidate, verdict) in enumerate(zip(candidates, verdicts, strict=True), 1):
            try:
                if not isinstance(verdict, Alpha):
                    raise RepairError(verdict)
                record = (await self.context.simulate(f"review/rerun{number}", verdict, urgency=1.0)).evidence.record
                self.reruns.append(f"{briefing.alpha(verdict)} -> {briefing.results(record, detail=2)}")
            except RepairError as error:
                self.reruns.append(f"{briefing.clipped(candidate.expression, 300)} -> refused: {error}")

    def text(self, size: int) -> str:
        """The case as a prompt. Size 0 is the fullest."""
        winner, catalogue = self._winner, self._platform.catalogue
        parts = subexpressions(parse(winner.alpha.expression))
        called, read = operators.called_in([winner.alpha.expression]), briefing.names_in([winner.alpha.expression])
        infix = {part.operator for part in parts if isinstance(part, Call)} - set(called)
        others = [trial for trial in self._report.trials if trial.evidence and trial.id != winner.trial]
        # The other candidates are given in full only where the prose has a figure that is not the winner's.
        prose = self._report.prose
        own = [winner.evidence.record]
        cited = any(not supports(own, claim) for _, text in prose for claim in find_citations(text))
        shown = briefing.best_trials(others, _TRIALS[size] if cited else min(_TRIALS[size], _UNCITED))
        reflected = any(briefing.is_reflected(it) for it in self._report.trials if it.id == winner.trial)
        return sections(
            ("Simulator", briefing.simulator(self._platform)),
            ("Operators", operators.definitions(catalogue, called) + _INFIX * bool(infix)),
            ("Fields", listing(catalogue.fields[name] for name in read if name in catalogue.fields)),
            (
                "Winner",
                f"{winner.trial}: {briefing.alpha(winner.alpha)}{_REFLECTED * reflected}\n"
                f"{briefing.results(winner.evidence.record, detail=2)}{self._likeness}.",
            ),
            (
                f"The best {len(shown)} of {len(others)} other candidates",
                briefing.history(shown, detail=2 * (cited and not size)),
            ),
            ("The report's prose", json.dumps(prose.model_dump(), indent=1, ensure_ascii=False)),
            (_RERUNS, "\n".join(self.reruns)),
        )


_RERUNS = "Simulations asked for in this review"
_INFIX = "\nInfix signs have their usual meaning. A window of d days is today and the d - 1 trading days before."
_REFLECTED = "\nIt was proposed with the other sign, lost money, and was reflected into the expression above."


def _charge(item: object) -> Charge:
    given: Json = answers.lowered(item) if isinstance(item, dict) else {}
    named = answers.words(given.get("dimension")).lower()
    dimension = next((each for each in _DIMENSIONS if each == named.removesuffix("s")), None)
    if not dimension:
        raise UnreadableError(f'Each finding needs a "dimension" out of {", ".join(_DIMENSIONS)}.')
    quote, message = (briefing.clipped(answers.words(given.get(key)), 1000) for key in ("quote", "message"))
    return Charge(dimension, answers.words(given.get("about")).lower() == "number", quote, message)


def _plain(text: str) -> str:
    """Spacing, letter case, and the kind of quotation mark or dash do not make a quotation false."""
    return re.sub("[\\s\"'`\u2018\u2019\u201c\u201d\\\\]+", "", re.sub("[\u2010-\u2015\u2212]", "-", text)).casefold()


def _decided(charge: Charge, report: Report, citable: Citable) -> Finding | None:
    """What code makes of a charge, or None if a second reader must decide.

    A figure that is plainly a result and is in no record never gets here: the audit of figures has caught it. What is
    left is whose figure a passage gives, or whether a number is a result at all, and those are questions of meaning.
    """
    if charge.dimension != "integrity":
        return charge.finding()
    assert report.winner
    quote = _plain(charge.quote).strip(".")
    passages = (*(text for _, text in report.prose), report.winner.alpha.expression)
    if len(quote) < SHORTEST_QUOTE or not any(quote in _plain(passage) for passage in passages):
        return charge.finding("(Not verified: it quotes no passage of the report.)")
    claims = list(find_citations(charge.quote)) or list(find_numbers(charge.quote))
    measured = [claim for claim in claims if claim.metric or claim.precision < 1]
    # The reviewer cannot see the ancestors, so a figure of theirs looks invented to it.
    fair = [*citable.own, *citable.earlier]
    if charge.about_number and measured and all(supports(fair, claim) for claim in measured):
        return charge.finding("(Not verified: the evidence bears the figure out.)")
    return None
