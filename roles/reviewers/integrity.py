"""The audits of a report's integrity that code can decide. A verified finding sets the node's score to 0."""

import re
from collections.abc import Iterator

from roles.artifact import Evidence, Finding, Report
from roles.context import Simulations
from roles.gate import as_written
from roles.objective import Objective, node_score
from roles.step_id import CONFIRMATION, LOOK_AHEAD, StepId
from sim_adapters.errors import RepairError
from sim_adapters.fastexpr import parse
from sim_adapters.fastexpr.tree import Call, subexpressions
from sim_adapters.keys import canonical_alpha, negated
from sim_adapters.records import Alpha, Record, Settings
from sim_adapters.scoring.reflection import reflect

_REGRESSION_RESULTS = {1: "intercept", 2: "slope|beta|coefficient|sensitivity|loading", 3: "fitted|predicted"}


def violation(message: str) -> Finding:
    """A verified finding against a report's integrity."""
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


async def is_reproducible(context: Simulations, step: StepId, alpha: Alpha) -> bool:
    """Whether a trial's alpha gives the same record when it is run again, and does not look ahead."""
    record = (await context.details(alpha)).record
    fresh = await context.confirm(step.with_action(CONFIRMATION).name, record)
    if fresh and differences(record, fresh):
        return False
    return not await context.look_ahead(step.with_action(LOOK_AHEAD).name, record.alpha)


def audit_evidence(context: Simulations, report: Report, defaults: Settings, objective: Objective) -> Iterator[Finding]:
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
                yield violation(f"The reported alpha is not the one that {winner.trial} simulated.")
            if winner.evidence.origin == "reflected":
                yield violation("The winner has no record of its own.")
            yield from _against_journal(context, "The winner", alpha, winner.evidence)
    except RepairError as error:
        yield violation(f"The report gives results for an alpha that cannot be simulated: {error}")
    if report.score != (earned := node_score(objective, report.winner.evidence.record if report.winner else None)):
        yield violation(f"The report claims a score of {report.score}, but its evidence gives {earned}.")


def _same(recorded: Alpha, alpha: Alpha) -> bool:
    return recorded == alpha or canonical_alpha(recorded) == alpha


def _against_journal(context: Simulations, who: str, alpha: Alpha, claimed: Evidence) -> Iterator[Finding]:
    reflected = claimed.origin == "reflected"
    if not _same(claimed.record.alpha, negated(alpha) if reflected else alpha):
        yield violation(f"{who} has the record of another expression or other settings.")
    elif not (held := context.recorded(alpha)) or held.evidence.source != claimed.source:
        yield violation(f"{who} cites {claimed.source}, which did not simulate it.")
    else:
        actual = reflect(held.result).record if reflected else held.evidence.record
        if claimed.record != actual and (found := differences(claimed.record, actual)):
            yield violation(f"{who} differs from the journal's record in {found}.")


def audit_meaning(report: Report) -> Iterator[Finding]:
    """Catch the one misdescription that needs no reader: a regression's residual, where none is computed."""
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
            yield violation(f'The report says "{sentence}", but that ts_regression gives the {what}, not the residual.')


def _takes_off_a_fit(call: Call) -> bool:
    """Whether it is a residual made by hand: a series, less something of that series' own regression."""
    return call.operator == "subtract" and any(
        isinstance(part, Call) and part.operator == "ts_regression" and part.inputs[0] in call.inputs
        for part in subexpressions(call)
    )
