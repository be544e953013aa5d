"""The built-in proposer: screens ideas, then combines and tunes those that earn."""

from collections.abc import Callable, Sequence

from roles.artifact import Candidate, Prose, Refusal, Trial, Winner
from roles.builtin import moves, prose
from roles.builtin.leads import best_leads, idea_of, leads_in, results_of
from roles.builtin.moves import Change, Means, diagnose
from roles.builtin.plan import Plan, read_plan
from roles.builtin.repertoire import repertoire_of
from roles.proposer import Brief, Proposal
from sim_adapters.errors import StopError
from sim_adapters.fastexpr import lookback, operator_count, render
from sim_adapters.records import Alpha, Record

READABLE_OPERATORS = 48
_LONGEST_LOOKBACK = 504
_DRAWS = 40
_ANCESTORS_READ = 4


class BuiltinProposer:
    """Needs no model, and keeps nothing between calls: each answer follows from the brief alone."""

    name = "builtin"

    async def propose(self, brief: Brief, count: int) -> Proposal:
        desk = _Desk(brief)
        inherited = round(count * 0.55) if desk.winners else 0
        drafts = [desk.first(desk.inherit) for _ in range(inherited)]
        candidates = [candidate for candidate in drafts if candidate]
        drafts = [desk.first(desk.screen) for _ in range(count - len(candidates))]
        candidates += [candidate for candidate in drafts if candidate]
        if not candidates and not desk.repertoire.bars and not desk.repertoire.others:
            raise StopError("The built-in proposer has no field to work with. Allow a MATRIX or VECTOR field.")
        ideas = list(dict.fromkeys(idea for candidate in candidates for idea in candidate.idea.split(" + ")))
        return Proposal(
            hypothesis=f"Some of these predict returns: {prose.listed(ideas)}.", candidates=tuple(candidates)
        )

    async def repair(self, brief: Brief, refusals: Sequence[Refusal]) -> Sequence[Candidate | None]:
        desk = _Desk(brief)
        plans = [desk.remember(refusal.candidate) for refusal in refusals]
        return [desk.mend(plan) for plan in plans]

    async def revise(self, brief: Brief, survivors: Sequence[Trial]) -> Sequence[Candidate | None]:
        desk = _Desk(brief)
        return [desk.revise(survivor) for survivor in survivors]

    async def explain(self, brief: Brief, winner: Winner | None) -> Prose:
        desk = _Desk(brief)
        plan = winner and desk.plan(winner.alpha)
        if winner is None or plan is None:
            return Prose(hypothesis=brief.hypothesis, rationale="Every candidate was refused or dropped.")
        held = desk.means.ideas(plan)
        unused = [lead for lead in desk.means.leads if lead.idea not in held]
        return prose.report(plan, winner, brief.trials, unused, desk.repertoire)


class _Desk:
    """The work on one brief."""

    def __init__(self, brief: Brief) -> None:
        self.platform, self.random = brief.platform, brief.random
        self.repertoire = repertoire_of(self.platform.catalogue, self.platform.back_adjusted)
        self.trials = {trial.id: trial for trial in brief.trials}
        reports = [ancestor.report for ancestor in brief.ancestors[-_ANCESTORS_READ:]]
        self.winners = [report.winner.evidence.record for report in reports if report.winner]
        self.leads = [lead for report in reports for lead in leads_in(results_of(report.trials), self.repertoire)]
        known = tuple((record.alpha.expression, record.metrics.sharpe) for record in self.winners)
        self.leads += leads_in(known + results_of(brief.trials), self.repertoire)
        neutral = [name for name in self.platform.neutralizations if name != "NONE"] or ["NONE"]
        self.means = Means(self.repertoire, self.random, neutral, best_leads(self.leads))
        self.screened = {lead.idea for lead in self.leads}
        self.inherited = {
            (c.expression, c.neutralization, c.decay, c.truncation)
            for report in reports
            for c in (trial.candidate for trial in report.trials)
        }
        self.tried = {plan.version() for record in self.winners if (plan := self.plan(record.alpha))}
        for trial in brief.trials:
            for candidate in (trial.candidate, *(refusal.candidate for refusal in trial.refusals)):
                self.remember(candidate)

    def plan(self, alpha: Alpha) -> Plan | None:
        plan = read_plan(alpha.expression, self.platform.catalogue)
        return plan and plan.under(alpha.settings)

    def remember(self, candidate: Candidate) -> Plan | None:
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

    def first(self, draw: Callable[[], Change | None]) -> Candidate | None:
        """The first draw that is new, readable and allowed."""
        for _ in range(_DRAWS):
            if (change := draw()) and (candidate := self._admit(*change)):
                return candidate
        return None

    def _admit(self, plan: Plan, rationale: str) -> Candidate | None:
        version = plan.version()
        if version in self.tried or plan.neutralization not in self.means.neutralizations:
            return None
        self.tried.add(version)
        expr = plan.expression()
        if operator_count(expr) > READABLE_OPERATORS or not self.repertoire.allows(expr):
            return None
        text = render(expr)
        if lookback(expr) > _LONGEST_LOOKBACK or (text, *plan[-3:]) in self.inherited:
            return None
        return Candidate(
            expression=text,
            neutralization=plan.neutralization,
            decay=plan.decay,
            truncation=plan.truncation,
            rationale=rationale,
            idea=" + ".join(self.means.ideas(plan)),
        )

    def screen(self) -> Change | None:
        """One idea alone, so that its result tells its sign and its worth. Untried ideas come first."""
        term = self.means.new_term()
        if term is None:
            return None
        idea = idea_of(term.core, self.repertoire)
        if idea in self.screened and self.random.random() < 0.7:
            return None
        self.screened.add(idea)
        slow = lookback(term.core) >= 40 and self.repertoire.measure(term.core) is not None
        plan = Plan(
            (term,),
            neutralization=self.random.choice(self.means.neutralizations),
            decay=self.random.choice((0, 3, 5) if slow else (3, 5, 10)),
            truncation=self.platform.settings.truncation,
        )
        return plan, f"Tries {idea} alone."

    def inherit(self) -> Change | None:
        """A step on from the parent's winner or, now and then, from the lineage's best."""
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

    def revise(self, survivor: Trial) -> Candidate | None:
        """A treatment of the survivor, or of the version that it came from if that one was better."""
        records = []
        trial: Trial | None = survivor
        while trial and trial.evidence:
            records.append(trial.evidence.record)
            trial = self.trials.get(trial.revises or "")
        best = max(records, key=lambda record: (not record.failed_checks, record.score), default=None)
        plan = best and self.plan(best.alpha)
        if best is None or plan is None:
            return self.first(self.screen)
        opening = "" if best is records[0] else "That did not help, so the next version goes back to the best so far. "
        return self.first(lambda: self._treat(plan, best, opening)) or self.first(self.screen)

    def _treat(self, plan: Plan, record: Record, opening: str) -> Change | None:
        diagnoses = diagnose(record)
        diagnosis = self.random.choices(diagnoses, [diagnosis.urgency for diagnosis in diagnoses])[0]
        change = self.random.choice(diagnosis.moves)(plan, self.means)
        return change and (change[0], f"{opening}As {diagnosis.finding}, the revision {change[1]}.")

    def mend(self, plan: Plan | None) -> Candidate | None:
        """The refused plan without what is not allowed or, failing that, another idea."""
        if plan:
            terms = tuple(term for term in plan.terms if self.repertoire.allows(Plan((term,)).expression()))
            offered = plan.neutralization in self.means.neutralizations
            neutralization = plan.neutralization if offered else self.means.neutralizations[0]
            mended = plan._replace(terms=terms, neutralization=neutralization)
            if terms and (candidate := self._admit(mended, "A refused candidate, without what was not allowed.")):
                return candidate
        return self.first(self.screen)
