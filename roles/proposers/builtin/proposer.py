"""The built-in proposer: screens ideas, then combines and tunes those that earn."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from roles.artifact import Candidate, Prose, Refusal, Trial, Winner
from roles.proposers.base import Brief, Proposal
from roles.proposers.builtin import moves, prose
from roles.proposers.builtin.experiments import ExperimentQueue
from roles.proposers.builtin.moves import MOST_TERMS, Draft, MoveContext, diagnose
from roles.proposers.builtin.ratings import Rating, best_ratings, idea_of, ratings_in, results_of
from roles.proposers.builtin.screens import screens
from roles.proposers.builtin.search_space import repertoire_of
from roles.proposers.builtin.template import AlphaTemplate, Term, read_plan
from sim_adapters.errors import StopError
from sim_adapters.fastexpr import Expr, canonical_text, lookback, negate, operator_count
from sim_adapters.records import Alpha, Record

READABLE_OPERATORS = 48
"""The most in a candidate."""
_LONGEST_LOOKBACK = 504
"""In days, over all nested windows."""
_DRAWS = 40
"""Tries at a candidate that is new and allowed, before its slot is given up."""
_ANCESTORS_READ = 4
"""Only the nearest are read, so that a deep lineage takes no longer."""
_TUNING = 0.12
"""What the agenda must offer to be preferred to tuning a sum for its score, or to a draw by chance."""


class BuiltinProposer:
    """Needs no model, and keeps nothing between calls: each answer follows from the brief alone."""

    name = "builtin"

    async def propose(self, brief: Brief, count: int) -> Proposal:
        desk = _CandidateBuilder(brief)
        openings: list[Callable[[], Draft | None]] = [desk.vary_seed] * (count - 1) if brief.steer.seed else []
        if desk.agenda:
            openings += [desk.build] * (count // 12)
        elif desk.winners:
            openings += [desk.inherit] * round(count * 0.55)
        candidates = [candidate for draw in openings if (candidate := desk.first(draw))]
        candidates += [candidate for _ in range(count - len(candidates)) if (candidate := desk.first(desk.explore))]
        if not candidates and not desk.repertoire.bars and not desk.repertoire.others:
            raise StopError("The built-in proposer has no field to work with. Allow a MATRIX or VECTOR field.")
        ideas = list(dict.fromkeys(idea for candidate in candidates for idea in candidate.idea.split(" + ")))
        return Proposal(
            hypothesis=f"Some of these predict returns: {prose.listed(ideas)}.", candidates=tuple(candidates)
        )

    async def repair(self, brief: Brief, refusals: Sequence[Refusal]) -> Sequence[Candidate | None]:
        desk = _CandidateBuilder(brief)
        plans = [desk.remember(refusal.candidate) for refusal in refusals]
        return [desk.mend(plan) for plan in plans]

    async def revise(self, brief: Brief, survivors: Sequence[Trial]) -> Sequence[Candidate | None]:
        desk = _CandidateBuilder(brief)
        return [
            desk.revise(survivor, leading=not place, last=len(survivors) == 1)
            for place, survivor in enumerate(survivors)
        ]

    async def explain(self, brief: Brief, winner: Winner | None) -> Prose:
        desk = _CandidateBuilder(brief)
        plan = desk.plan(winner.alpha) if winner else None
        if winner is None or plan is None:
            return Prose(hypothesis=brief.hypothesis, rationale="Every candidate was refused or dropped.")
        held = desk.means.ideas(plan)
        unused = [rating for rating in desk.means.ratings if rating.idea not in held]
        return prose.report(plan, winner, brief.trials, unused, desk.repertoire)


def _standing(trial: Trial) -> tuple[bool, float]:
    record = trial.evidence.record if trial.evidence and trial.fate != "dropped" else None
    return (not record.failed_checks, record.score) if record else (False, -1.0)


class _CandidateBuilder:
    """The work on one brief."""

    def __init__(self, brief: Brief) -> None:
        self.brief, self.platform, self.random = brief, brief.platform, brief.random
        self.repertoire = repertoire_of(self.platform.catalogue, self.platform.back_adjusted)
        self.trials = {trial.id: trial for trial in brief.trials}
        reports = [ancestor.report for ancestor in brief.ancestors[-_ANCESTORS_READ:]]
        self.winners = [report.winner.evidence.record for report in reports if report.winner]
        self.ratings = [
            rating for report in reports for rating in ratings_in(results_of(report.trials), self.repertoire)
        ]
        known = tuple((record.alpha.expression, record.metrics.sharpe) for record in self.winners)
        self.ratings += ratings_in(known + results_of(brief.trials), self.repertoire)
        neutral = [name for name in self.platform.neutralizations if name != "NONE"] or ["NONE"]
        self.means = MoveContext(self.repertoire, self.random, neutral, best_ratings(self.ratings))
        self.agenda = None
        if brief.remembers:
            agenda = ExperimentQueue(brief, self.means)
            self.ratings += [
                Rating(plan.terms[0], idea_of(plan.terms[0].core, self.repertoire), abs(member.observation.sharpe))
                for member, plan in agenda.members
                if len(plan.terms) == 1
            ]
            self.means = replace(self.means, ratings=best_ratings(self.ratings))
            self.agenda = None if brief.steer.seeded else agenda
        self.screened = {rating.idea for rating in self.ratings}
        self.inherited = {
            (c.expression, c.neutralization, c.decay, c.truncation)
            for report in reports
            for c in (trial.candidate for trial in report.trials)
        }
        self.tried = {plan.version() for record in self.winners if (plan := self.plan(record.alpha))}
        for trial in brief.trials:
            for candidate in (trial.candidate, *(refusal.candidate for refusal in trial.refusals)):
                self.remember(candidate)

    def plan(self, alpha: Alpha) -> AlphaTemplate | None:
        plan = read_plan(alpha.expression, self.platform.catalogue)
        return plan and plan.under(alpha.settings)

    def remember(self, candidate: Candidate) -> AlphaTemplate | None:
        """Note a candidate as tried, and give its plan."""
        plan, defaults = read_plan(candidate.expression, self.platform.catalogue), self.platform.settings
        if plan is None:
            return None
        plan = plan._replace(
            neutralization=(candidate.neutralization or defaults.neutralization).upper(),
            decay=defaults.decay if candidate.decay is None else candidate.decay,
            truncation=defaults.truncation if candidate.truncation is None else candidate.truncation,
        )
        self.tried.add(plan.version())
        return plan

    def first(self, draw: Callable[[], Draft | None]) -> Candidate | None:
        """The first draw that is new, readable and allowed."""
        for _ in range(_DRAWS):
            if (change := draw()) and (candidate := self._admit(*change)):
                return candidate
        return None

    def _admit(self, plan: AlphaTemplate, rationale: str) -> Candidate | None:
        version = plan.version()
        if version in self.tried or plan.neutralization not in self.means.neutralizations:
            return None
        self.tried.add(version)
        expr = plan.expression()
        if operator_count(expr) > READABLE_OPERATORS or not self.repertoire.allows(expr):
            return None
        text = canonical_text(expr)
        if lookback(expr) > _LONGEST_LOOKBACK or (text, *plan[-3:]) in self.inherited:
            return None
        if self.brief.steer.limits.breach(expr) or (self.brief.remembers and self._simulated(plan, expr)):
            return None
        return Candidate(
            expression=text,
            neutralization=plan.neutralization,
            decay=plan.decay,
            truncation=plan.truncation,
            rationale=rationale,
            idea=" + ".join(self.means.ideas(plan)),
        )

    def _simulated(self, plan: AlphaTemplate, expr: Expr) -> bool:
        """Whether the run has simulated this alpha or its opposite."""
        chosen = {"neutralization": plan.neutralization, "decay": plan.decay, "truncation": plan.truncation}
        settings = self.platform.settings.model_copy(update=chosen)
        alphas = (Alpha(expression=canonical_text(each), settings=settings) for each in (expr, negate(expr)))
        return any(map(self.brief.context.recorded, alphas))

    def explore(self) -> Draft | None:
        if not self.agenda:
            return self.screen()
        if self.agenda.best > _TUNING:
            return self.agenda.next()
        return self.random.choice((self.agenda.next, self.screen, self.build))()

    def screen(self) -> Draft | None:
        """An idea drawn by chance, from the lineage's direction if it has one. Untried ideas come first."""
        direction = self.brief.steer.direction
        directed = (
            direction and self.random.random() < 0.8 and self.random.choice(screens(self.repertoire, 0, direction))
        )
        term = Term(self.random.choice(directed).core, 1) if directed else self.means.new_term()
        if term is None:
            return None
        idea = idea_of(term.core, self.repertoire)
        if idea in self.screened and self.random.random() < 0.7:
            return None
        self.screened.add(idea)
        return self.means.alone(term, self.platform.settings.truncation)

    def build(self) -> Draft | None:
        """A try for a high score."""
        return self.random.choice((self.assemble, self.assemble, self.inherit))()

    def assemble(self) -> Draft | None:
        """A sum of the best terms that are known, which should score higher than any of them."""
        ratings = sorted(self.means.ratings, key=lambda rating: -rating.sharpe * self.random.uniform(0.6, 1))
        ratings = ratings[: self.random.randint(3, MOST_TERMS)]
        if len(ratings) < 2:
            return None
        strongest = max(rating.sharpe for rating in ratings)
        terms = tuple(
            rating.term._replace(
                weight=math.copysign(1 if rating.sharpe > 0.65 * strongest else 0.5, rating.term.weight)
            )
            for rating in ratings
        )
        plan, _ = self.means.alone(terms[0], self.platform.settings.truncation)
        return plan._replace(terms=terms), "Adds up ideas that earned alone."

    def vary_seed(self) -> Draft | None:
        plan = self.remember(self.brief.steer.seed) if self.brief.steer.seed else None
        change = plan and self.random.choice(moves.BLIND)(plan, self.means)
        return change and (change[0], f"Starts from the user's alpha, and {change[1]}.")

    def inherit(self) -> Draft | None:
        """A step on from the parent's winner or, now and then, from the lineage's best."""
        if not self.winners:
            return None
        record = self.winners[-1] if self.random.random() < 0.5 else max(self.winners, key=lambda r: r.score)
        plan = self.plan(record.alpha)
        if plan is None:
            return None
        # A winner that passes its checks may be in the library, where its close neighbours would be dropped.
        growth = (moves.extend, moves.extend, moves.combine, moves.combine, moves.branch)
        if not record.failed_checks:
            change = self.random.choice((*growth, *[moves.branch] * 3))(plan, self.means)
        elif self.random.random() < 0.6:
            change = self.random.choice(growth)(plan, self.means)
        else:
            return self._treat(plan, record, "Starts from an ancestor's winner. ")
        return change and (change[0], f"Starts from an ancestor's winner, and {change[1]}.")

    def revise(self, survivor: Trial, *, leading: bool, last: bool) -> Candidate | None:
        """The node's best alpha is tuned for its score until it passes the checks. Others may add to the portfolio."""
        agenda = self.agenda
        if not agenda or agenda.best <= _TUNING or not survivor.evidence:
            return self.tune(survivor)
        best = max(self.trials.values(), key=_standing)
        if leading and best.evidence and (last or best.evidence.record.failed_checks):
            return self.tune(best, "" if best is survivor else f"{prose.FRESH_START} It goes back to {best.id}. ")
        source = survivor.evidence.source

        def instead() -> Draft | None:
            change = self.explore()
            return change and (change[0], f"{prose.FRESH_START} {change[1]}")

        return self.first(lambda: agenda.refine(source)) or self.first(instead)

    def tune(self, survivor: Trial, opening: str = "") -> Candidate | None:
        """A treatment of the survivor, or of the version that it came from if that one was better."""
        records = []
        trial: Trial | None = survivor
        while trial and trial.evidence:
            records.append(trial.evidence.record)
            trial = prose.origin(trial, self.trials)
        best = max(records, key=lambda record: (not record.failed_checks, record.score), default=None)
        plan = self.plan(best.alpha) if best else None
        if best is None or plan is None:
            return self.first(self.explore)
        opening += "" if best is records[0] else "That did not help, so the next version goes back to the best so far. "
        return self.first(lambda: self._treat(plan, best, opening)) or self.first(self.explore)

    def _treat(self, plan: AlphaTemplate, record: Record, opening: str) -> Draft | None:
        diagnoses = diagnose(record)
        diagnosis = self.random.choices(diagnoses, [diagnosis.urgency for diagnosis in diagnoses])[0]
        change = self.random.choice(diagnosis.moves)(plan, self.means)
        return change and (change[0], f"{opening}As {diagnosis.finding}, the revision {change[1]}.")

    def mend(self, plan: AlphaTemplate | None) -> Candidate | None:
        """The refused plan without what is not allowed or, failing that, another idea."""
        if plan:
            terms = tuple(term for term in plan.terms if self.repertoire.allows(AlphaTemplate((term,)).expression()))
            offered = plan.neutralization in self.means.neutralizations
            neutralization = plan.neutralization if offered else self.means.neutralizations[0]
            mended = plan._replace(terms=terms, neutralization=neutralization)
            if terms and (candidate := self._admit(mended, "A refused candidate, without what was not allowed.")):
                return candidate
        return self.first(self.explore)
