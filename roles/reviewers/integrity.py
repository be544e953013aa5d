"""The audits of a report's integrity that code can decide. A verified finding sets the node's score to 0."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from roles.artifact import Artifact, Evidence, Finding, Report, Trial, Winner
from roles.context import Context
from roles.reviewers.citations import PLACEHOLDERS, Stated, figure, stated
from roles.tournament.gate import as_written
from sim_adapters.errors import RepairError
from sim_adapters.fastexpr import parse
from sim_adapters.fastexpr.tree import Call, subexpressions
from sim_adapters.keys import canonical_alpha, negated
from sim_adapters.records import Alpha, Record, Settings
from sim_adapters.scoring.metrics import TURNOVER_FLOOR
from sim_adapters.scoring.reflection import reflect

_REGRESSION_RESULTS = {1: "intercept", 2: "slope|beta|coefficient|sensitivity|loading", 3: "fitted|predicted"}


def verified(message: str) -> Finding:
    return Finding(dimension="integrity", message=message, verified=True)


def differences(reported: Record, actual: Record) -> str:
    """The figures in which two records of one alpha differ, in words; empty if they agree."""
    pairs = {name: (value, getattr(actual.metrics, name)) for name, value in reported.metrics if value is not None}
    pairs |= {"score": (reported.score, actual.score), "grade": (reported.grade, actual.grade)}
    found = [f"{name} {ours} against {theirs}" for name, (ours, theirs) in pairs.items() if ours != theirs]
    if reported.failed_checks != actual.failed_checks:
        found.append(f"failed checks {reported.failed_checks} against {actual.failed_checks}")
    if reported.yearly and actual.yearly and reported.yearly != actual.yearly:
        found.append("the yearly table")
    return ", ".join(found)


def evidence(context: Context, report: Report, defaults: Settings) -> Iterator[Finding]:
    """Every record must be the journal's own for that candidate, and the winner must be the trial that it names."""
    try:
        for trial in report.trials:
            if trial.evidence:
                written = as_written(trial.candidate, defaults)  # if the journal has it, it is canonical already
                alpha = written if context.recorded(written) else canonical_alpha(written)
                yield from _against_journal(context, trial.id, alpha, trial.evidence)
        winner = report.winner
        if winner:
            alpha = canonical_alpha(winner.alpha)
            tried = next((trial.evidence for trial in report.trials if trial.id == winner.trial), None)
            if not tried or not _same(tried.record.alpha, alpha):
                yield verified(f"The reported alpha is not the one that {winner.trial} simulated.")
            if winner.evidence.origin == "reflected":
                yield verified("The winner has no record of its own.")
            yield from _against_journal(context, "The winner", alpha, winner.evidence)
    except RepairError as error:
        yield verified(f"The report gives results for an alpha that cannot be simulated: {error}")
    if report.score != (earned := report.winner.evidence.record.score if report.winner else 0):
        yield verified(f"The report claims a score of {report.score}, but its evidence gives {earned}.")


def _same(recorded: Alpha, alpha: Alpha) -> bool:
    return recorded == alpha or canonical_alpha(recorded) == alpha


def _against_journal(context: Context, who: str, alpha: Alpha, claimed: Evidence) -> Iterator[Finding]:
    reflected = claimed.origin == "reflected"
    if not _same(claimed.record.alpha, negated(alpha) if reflected else alpha):
        yield verified(f"{who} has the record of another expression or other settings.")
    elif not (held := context.recorded(alpha)) or held.evidence.source != claimed.source:
        yield verified(f"{who} cites {claimed.source}, which did not simulate it.")
    else:
        actual = reflect(held.result).record if reflected else held.evidence.record
        if claimed.record != actual and (found := differences(claimed.record, actual)):
            yield verified(f"{who} differs from the journal's record in {found}.")


@dataclass(frozen=True)
class Citable:
    """The records that a report's prose may cite."""

    own: Sequence[Record]
    """The winner's, if there is one."""
    others: Sequence[Record]
    """The other trials'."""
    earlier: Sequence[Record]
    """The ancestors'."""

    @classmethod
    def of(cls, trials: Sequence[Trial], winner: Winner | None, ancestors: Sequence[Artifact]) -> "Citable":
        won = [ancestor.report.winner for ancestor in ancestors]
        earlier = [*won, *(trial for ancestor in ancestors for trial in ancestor.report.trials)]
        own, others, before = (
            [each.evidence.record for each in group if each and each.evidence] for group in ([winner], trials, earlier)
        )
        return cls(own, others, before)

    def anywhere(self, claim: Stated) -> bool:
        return holds([*self.own, *self.others, *self.earlier], claim)

    def invented(self, text: str) -> list[Stated]:
        return [claim for claim in stated(text) if claim.certain and not self.anywhere(claim)]


def figures(report: Report, ancestors: Sequence[Artifact]) -> Iterator[Finding]:
    """A figure in the prose must be in the evidence. One that is not the winner's may be a fair comparison."""
    citable = Citable.of(report.trials, report.winner, ancestors)
    for part, text in report.prose:
        for claim in stated(text):
            if not citable.anywhere(claim):
                # A hypothesis speaks of the world, such as last month's returns of 5%, and not only of the alpha.
                about_alpha = claim.certain and (part != "hypothesis" or claim.metric in ("sharpe", "fitness"))
                message = f'The {part} says "{claim.passage}", which is in no record.'
                yield Finding(dimension="integrity", message=message, verified=about_alpha)
            elif part != "lessons" and not holds(citable.own, claim):
                message = f'The {part} says "{claim.passage}", which is another candidate\'s figure.'
                yield Finding(dimension="integrity", message=message)


def holds(records: Sequence[Record], claim: Stated) -> bool:
    """Whether any of the records bears a figure out: overall, in a year or in a check. Without a metric, as any."""
    if claim.metric == "turnover" and claim.matches(TURNOVER_FLOOR) and claim.precision <= 0.001:
        return True
    for record, metric in product(records, [claim.metric] if claim.metric else PLACEHOLDERS):
        yearly = (getattr(year, "fitness" if metric == "score" else metric) for year in record.yearly)
        checks = [check for check in record.checks if metric.upper() in check.name]
        values = (figure(record, metric), *yearly, *(c.limit for c in checks), *(c.value for c in checks))
        if any(map(claim.matches, values)):
            return True
    return False


def meaning(report: Report) -> Iterator[Finding]:
    """The one misdescription that needs no reader: a regression's residual, where none is computed."""
    if not report.winner:
        return
    try:
        calls = [part for part in subexpressions(parse(report.winner.alpha.expression)) if isinstance(part, Call)]
    except RepairError:
        return
    kinds = {call.attributes["rettype"] for call in calls if call.operator == "ts_regression"}
    if not kinds or any(call.operator.endswith(("_neut", "_neutralize")) for call in calls):
        return
    if any(map(_takes_off_a_fit, calls)):
        return
    text = f"{report.prose.hypothesis} {report.prose.rationale}"
    computed = [words for kind, words in _REGRESSION_RESULTS.items() if kind in kinds]
    if len(computed) < len(kinds) or re.search("|".join(computed), text, re.IGNORECASE):
        return
    for sentence in re.split(r"(?<=[.!?])\s+", text):
        if "residual" in sentence.lower() and "regress" in sentence.lower():
            what = computed[0].partition("|")[0]
            yield verified(f'The report says "{sentence}", but that ts_regression gives the {what}, not the residual.')


def _takes_off_a_fit(call: Call) -> bool:
    """Whether it is a residual made by hand: a series, less something of that series' own regression."""
    return call.operator == "subtract" and any(
        isinstance(part, Call) and part.operator == "ts_regression" and part.inputs[0] in call.inputs
        for part in subexpressions(call)
    )
