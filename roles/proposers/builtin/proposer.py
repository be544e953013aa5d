"""The built-in proposer: it tries ideas one at a time, then combines and tunes those that earn.

It thinks of an alpha as an `AlphaTemplate`, a weighted sum of standardised terms. `experiments` says what the run as a
whole should try next, `moves` how to change a template, and `prose` how to describe one.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from roles.artifact import NEW_IDEA, Candidate, Prose, Refusal, Trial, Winner, versions_of
from roles.proposers.base import Brief, Proposal
from roles.proposers.builtin import moves, prose
from roles.proposers.builtin.experiments import ExperimentQueue
from roles.proposers.builtin.moves import MOST_TERMS, Draft, MoveContext, diagnose
from roles.proposers.builtin.offspring import offspring
from roles.proposers.builtin.ratings import Rating, best_ratings, idea_of, ratings_in, results_of
from roles.proposers.builtin.screens import screens
from roles.proposers.builtin.search_space import search_space_of
from roles.proposers.builtin.signs import divides_safely
from roles.proposers.builtin.template import AlphaTemplate, Term, read_template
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
"""What the experiment queues must offer to be preferred to tuning a sum for its score, or to a draw by chance."""


class BuiltinProposer:
    """Needs no model, and keeps nothing between calls: each answer follows from the brief alone."""

    name = "builtin"

    async def propose(self, brief: Brief, count: int) -> Proposal:
        builder = _CandidateBuilder(brief)
        openings: list[Callable[[], Draft | None]] = [builder.vary_seed] * (count - 1) if brief.steer.seed else []
        if brief.steer.parent_trial:
            openings += [builder.vary_parent_trial] * -(-count // 2)
        if builder.queues:
            openings += [builder.build] * (0 if builder.stock_level else count // 12)
        elif builder.winners and not brief.steer.parent_trial:
            openings += [builder.inherit] * round(count * 0.55)
        candidates = [candidate for draw in openings if (candidate := builder.first(draw))]
        candidates += [
            candidate for _ in range(count - len(candidates)) if (candidate := builder.first(builder.explore))
        ]
        if not candidates and not builder.space.bars and not builder.space.others:
            raise StopError("The built-in proposer has no field to work with. Allow a MATRIX or VECTOR field.")
        ideas = list(dict.fromkeys(idea for candidate in candidates for idea in candidate.idea.split(" + ")))
        return Proposal(
            hypothesis=f"Some of these predict returns: {prose.listed(ideas)}.", candidates=tuple(candidates)
        )

    async def repair(self, brief: Brief, refusals: Sequence[Refusal]) -> Sequence[Candidate | None]:
        builder = _CandidateBuilder(brief)
        templates = [builder.remember(refusal.candidate) for refusal in refusals]
        return [builder.mend(template, refusal) for template, refusal in zip(templates, refusals, strict=True)]

    async def revise(self, brief: Brief, survivors: Sequence[Trial]) -> Sequence[Candidate | None]:
        builder = _CandidateBuilder(brief)
        return [
            builder.revise(survivor, leading=not place, rivals=len(survivors) - 1)
            for place, survivor in enumerate(survivors)
        ]

    async def explain(self, brief: Brief, winner: Winner | None) -> Prose:
        builder = _CandidateBuilder(brief)
        template = builder.template(winner.alpha) if winner else None
        if winner is None or template is None:
            return Prose(hypothesis=brief.hypothesis, rationale="Every candidate was refused or dropped.")
        held = builder.resources.ideas(template)
        unused = [rating for rating in builder.resources.ratings if rating.idea not in held]
        return prose.report(template, winner, brief.trials, unused, builder.space)


class _CandidateBuilder:
    """Makes the candidates of one call. Most methods draw a `Draft`, and `first` turns draws into a candidate."""

    def __init__(self, brief: Brief) -> None:
        self.brief, self.platform, self.random, self.objective = brief, brief.platform, brief.random, brief.objective
        self.space = search_space_of(self.platform.catalogue, self.platform.back_adjusted)
        self.trials = {trial.id: trial for trial in brief.trials}
        reports = [ancestor.report for ancestor in brief.ancestors[-_ANCESTORS_READ:]]
        self.winners = {f"{it.node}/{it.winner.trial}": it.winner.evidence.record for it in reports if it.winner}
        self.ratings = [
            rating for report in reports for rating in ratings_in(results_of(report.trials, self.objective), self.space)
        ]
        known = tuple((it.alpha.expression, max(self.objective.sharpe(it), 0.0)) for it in self.winners.values())
        self.ratings += ratings_in(known + results_of(brief.trials, self.objective), self.space)
        neutral = [name for name in self.platform.neutralizations if name != "NONE"] or ["NONE"]
        self.resources = MoveContext(self.space, self.random, neutral, best_ratings(self.ratings))
        self.queues = None
        if brief.remembers:
            queues = ExperimentQueue(brief, self.resources)
            self.ratings += [
                Rating(template.terms[0], idea_of(template.terms[0].core, self.space), abs(member.observation.sharpe))
                for member, template in queues.members
                if len(template.terms) == 1
            ]
            self.resources = replace(self.resources, ratings=best_ratings(self.ratings))
            self.queues = None if brief.steer.seeded else queues
        self.stock_level = bool(self.queues and self.queues.stock_level)
        parent = brief.steer.parent_trial
        self.offspring = offspring(parent, self.resources, self.stock_level) if parent else iter(())
        self.screened = {rating.idea for rating in self.ratings}
        self.inherited = {
            (c.expression, c.neutralization, c.decay, c.truncation)
            for report in reports
            for c in (trial.candidate for trial in report.trials)
        }
        self.tried = {
            template.version() for record in self.winners.values() if (template := self.template(record.alpha))
        }
        for trial in brief.trials:
            for candidate in (trial.candidate, *(refusal.candidate for refusal in trial.refusals)):
                self.remember(candidate)

    def _standing(self, record: Record | None) -> tuple[bool, float]:
        """A sort key: passing the checks comes before the score."""
        return (not record.failed_checks, self.objective.score(record)) if record else (False, -math.inf)

    def template(self, alpha: Alpha) -> AlphaTemplate | None:
        """The template of a simulated alpha, with its settings."""
        template = read_template(alpha.expression, self.platform.catalogue)
        return template and template.under(alpha.settings)

    def remember(self, candidate: Candidate) -> AlphaTemplate | None:
        """Note a candidate as tried, and give its template."""
        template, defaults = read_template(candidate.expression, self.platform.catalogue), self.platform.settings
        if template is None:
            return None
        template = template._replace(
            neutralization=(candidate.neutralization or defaults.neutralization).upper(),
            decay=defaults.decay if candidate.decay is None else candidate.decay,
            truncation=defaults.truncation if candidate.truncation is None else candidate.truncation,
        )
        self.tried.add(template.version())
        return template

    def first(self, draw: Callable[[], Draft | None]) -> Candidate | None:
        """The first draw that is new, readable and allowed."""
        for _ in range(_DRAWS):
            if (draft := draw()) and (candidate := self._admit(draft)):
                return candidate
        return None

    def _admit(self, draft: Draft) -> Candidate | None:
        template, version = draft.template, draft.template.version()
        if version in self.tried or template.neutralization not in self.resources.neutralizations:
            return None
        self.tried.add(version)
        expr = template.expression()
        if operator_count(expr) > READABLE_OPERATORS or not self.space.allows(expr):
            return None
        if not self.brief.steer.seeded and not divides_safely(expr):  # The user's own ratios are the user's to judge.
            return None
        text = canonical_text(expr)
        if lookback(expr) > _LONGEST_LOOKBACK or (text, *template[-3:]) in self.inherited:
            return None
        if self.brief.steer.limits.breach(expr, self.platform.catalogue):
            return None
        if self.brief.remembers and self._simulated(template, expr):
            return None
        return Candidate(
            expression=text,
            neutralization=template.neutralization,
            decay=template.decay,
            truncation=template.truncation,
            rationale=prose.rationale(draft, self.space),
            derives_from=draft.origin,
            idea=" + ".join(self.resources.ideas(template)),
        )

    def _simulated(self, template: AlphaTemplate, expr: Expr) -> bool:
        """Whether the run has simulated this alpha or its opposite."""
        chosen = {"neutralization": template.neutralization, "decay": template.decay, "truncation": template.truncation}
        settings = self.platform.settings.model_copy(update=chosen)
        alphas = (Alpha(expression=canonical_text(each), settings=settings) for each in (expr, negate(expr)))
        return any(map(self.brief.context.recorded, alphas))

    def explore(self) -> Draft | None:
        """The most promising experiment of the whole run or, without the memory, an idea drawn by chance."""
        if not self.queues:
            return self.screen()
        if self.queues.best > _TUNING:
            return self.queues.next()
        return self.random.choice((self.queues.next, self.screen, self.screen if self.stock_level else self.build))()

    def screen(self) -> Draft | None:
        """An idea drawn by chance, from the lineage's direction if it has one. Untried ideas come first."""
        direction, dataset = self.brief.steer.direction, self.brief.steer.limits.dataset
        direction = direction if direction and self.random.random() < 0.8 else ""
        directed = (direction or dataset) and self.random.choice(screens(self.space, 0, direction, dataset=dataset))
        term = Term(self.random.choice(directed).core, 1) if directed else self.resources.new_term()
        if term is None:
            return None
        idea = idea_of(term.core, self.space)
        if idea in self.screened and self.random.random() < 0.7:
            return None
        self.screened.add(idea)
        return Draft(self.resources.alone(term, self.platform.settings.truncation))

    def build(self) -> Draft | None:
        """A draft that aims at a high score: a sum of known terms, or a step on from an ancestor's winner."""
        return self.random.choice((self.assemble, self.assemble, self.inherit))()

    def assemble(self) -> Draft | None:
        """A sum of the best terms that are known, which should score higher than any of them."""
        ratings = sorted(self.resources.ratings, key=lambda rating: -rating.sharpe * self.random.uniform(0.6, 1))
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
        template = self.resources.alone(terms[0], self.platform.settings.truncation)
        return Draft(template._replace(terms=terms), "adds up ideas that earned alone")

    def vary_seed(self) -> Draft | None:
        """A random change to the user's seed alpha."""
        template = self.remember(self.brief.steer.seed) if self.brief.steer.seed else None
        change = template and self.random.choice(moves.BLIND)(template, self.resources)
        return change and Draft(change[0], f"starts from the user's alpha, and {change[1]}")

    def vary_parent_trial(self) -> Draft | None:
        """The next version or relative of the trial that the scheduler has picked."""
        return next(self.offspring, None)

    def inherit(self) -> Draft | None:
        """A step on from the parent's winner or, now and then, from the lineage's best."""
        if not self.winners:
            return None
        best = max(self.winners, key=lambda origin: self.objective.score(self.winners[origin]))
        record = self.winners[origin := list(self.winners)[-1] if self.random.random() < 0.5 else best]
        template = self.template(record.alpha)
        if template is None:
            return None
        # A winner that passes its checks may be in the library, where its close neighbours would be dropped.
        growth = (moves.extend, moves.extend, moves.combine, moves.combine, moves.branch)
        if not record.failed_checks:
            change = self.random.choice((*growth, *[moves.branch] * 3))(template, self.resources)
        elif self.random.random() < 0.6:
            change = self.random.choice(growth)(template, self.resources)
        else:
            return self._treat(template, record, origin)
        return change and Draft(*change, origin)

    def revise(self, survivor: Trial, *, leading: bool, rivals: int) -> Candidate | None:
        """The leading slot tunes the node's best alpha for its score. Others go to what may add to the portfolio."""
        queues = self.queues
        if not queues or queues.best <= _TUNING or not survivor.evidence:
            return self.tune(survivor)
        best = max(self.trials.values(), key=lambda trial: self._standing(trial.live_record))
        unfit = best.evidence and best.evidence.record.failed_checks
        if leading and best.evidence and (not rivals or (unfit and (rivals == 1 or not self.stock_level))):
            return self.tune(best)
        source = survivor.evidence.source
        refined, parent = self.first(lambda: queues.refine(source)), self.brief.steer.parent_trial
        if not refined and parent and survivor.candidate.derives_from == parent.name:
            refined = self.first(self.vary_parent_trial)
        return refined or self.first(self.explore)

    def tune(self, survivor: Trial) -> Candidate | None:
        """A change that the result calls for, to the survivor or to an earlier version of it that was better."""
        versions = reversed(versions_of(survivor.id, self.brief.trials))
        records = {trial.id: trial.evidence.record for trial in versions if trial.evidence}
        best = max(records, key=lambda trial: self._standing(records[trial]), default="")
        template = self.template(records[best].alpha) if best else None
        tuned = template and self.first(lambda: self._treat(template, records[best], best))
        return tuned or self.first(self.explore)

    def _treat(self, template: AlphaTemplate, record: Record, origin: str) -> Draft | None:
        diagnoses = diagnose(record)
        diagnosis = self.random.choices(diagnoses, [diagnosis.urgency for diagnosis in diagnoses])[0]
        move = self.random.choice(diagnosis.moves)
        change = None if self.stock_level and move not in moves.TRADING else move(template, self.resources)
        return change and Draft(change[0], f"{change[1]}, as {diagnosis.finding}", origin)

    def mend(self, template: AlphaTemplate | None, refusal: Refusal) -> Candidate | None:
        """The refused template without what is not allowed or, failing that, another idea."""
        if template:
            terms = tuple(term for term in template.terms if self.space.allows(AlphaTemplate((term,)).expression()))
            offered = template.neutralization in self.resources.neutralizations
            neutralization = template.neutralization if offered else self.resources.neutralizations[0]
            mended = template._replace(terms=terms, neutralization=neutralization)
            draft = Draft(mended, "leaves out what was not allowed", refusal.candidate.derives_from or NEW_IDEA)
            if terms and (candidate := self._admit(draft)):
                return candidate
        return self.first(self.explore)
