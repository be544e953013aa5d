"""The words of a report, derived from the winning expression. Figures appear only as placeholders."""

from collections.abc import Mapping, Sequence

from roles.artifact import Prose, Trial, Winner
from roles.proposers.builtin.moves import diagnose
from roles.proposers.builtin.ratings import Rating
from roles.proposers.builtin.search_space import SearchSpace, identity
from roles.proposers.builtin.template import AlphaTemplate, Term
from sim_adapters.fastexpr import Call, Expr, fields_of, subexpressions

FRESH_START = "The survivor was not worth another version, so its slot goes to something else."


def origin(trial: Trial, trials: Mapping[str, Trial]) -> Trial | None:
    """The trial that this one is a version of."""
    return None if trial.candidate.rationale.startswith(FRESH_START) else trials.get(trial.revises or "")


def listed(words: Sequence[str]) -> str:
    """Words joined as in a sentence: "a, b and c"."""
    return " and ".join([", ".join(words[:-1]), words[-1]] if len(words) > 2 else words)


def describe_term(term: Term, space: SearchSpace) -> str:
    """What a term buys, with its sign as it stands, and why that might pay."""
    among = f", within {_name(term.group, space.groups) or 'its'} groups" if term.group else ""
    measure = space.measure(term.core)
    if measure is None:
        operators = list(dict.fromkeys(part.operator for part in subexpressions(term.core) if isinstance(part, Call)))
        read = listed(fields_of(term.core)) + (f", read through {listed(operators)}," if operators else "")
        side = "high" if term.weight > 0 else "low"
        return f"Exploratory, with no mechanism claimed: buys stocks for which {read} is {side}{among}."
    idea = measure.hypothesis
    if term.weight * measure.sign > 0:
        return f"{idea.name.capitalize()}: buys {idea.buys} and sells {idea.sells}{among}, since {idea.mechanism}."
    return (
        f"The opposite of {idea.name}: buys {idea.sells} and sells {idea.buys}{among}. "
        "The search period ran against the stated hypothesis, and no mechanism is claimed for this side."
    )


def describe(template: AlphaTemplate, space: SearchSpace) -> str:
    """What a template buys and sells, term by term, the heaviest first."""
    terms = sorted(template.terms, key=lambda term: -abs(term.weight))
    sentences = [describe_term(term, space) for term in terms]
    if template.emphasis:
        sentences.append("The strongest views get most of the book.")
    if template.condition is not None:
        when = _name(template.condition, space.conditions) or "its trigger holds"
        sentences.append(f"A position is renewed only when {when}.")
    return " ".join(sentences)


def report(
    template: AlphaTemplate, winner: Winner, trials: Sequence[Trial], ratings: Sequence[Rating], space: SearchSpace
) -> Prose:
    """A report's prose: the winner's terms, the steps that led to it, and what is left. `ratings` are unused ideas."""
    by_id = {trial.id: trial for trial in trials}
    steps: list[str] = []
    trial = by_id.get(winner.trial)
    while trial:
        if trial.evidence and trial.evidence.origin == "reflected":
            steps.append("That version lost money, so its sign was reversed.")
        steps.append(trial.candidate.rationale)
        trial = origin(trial, by_id)
    result = "The winner scores {score}, with Sharpe {sharpe}, annual returns {returns} and turnover {turnover}."
    record = winner.evidence.record
    if record.metrics.net_sharpe is not None:
        result = "After costs it has Sharpe {net_sharpe} and annual returns {net_returns}, with turnover {turnover}."
    lessons = [f"What to try next: {listed([diagnosis.finding for diagnosis in diagnose(record)[:2]])}."]
    if record.failed_checks:
        lessons.append(f"It fails {listed(record.failed_checks)}.")
    if ratings:
        lessons.append(f"The best ideas that it leaves unused: {listed([rating.idea for rating in ratings[:3]])}.")
    rationale = " ".join(filter(None, [*reversed(steps), result]))
    return Prose(hypothesis=describe(template, space), rationale=rationale, lessons=" ".join(lessons))


def _name(expr: Expr, named: dict[str, Expr]) -> str | None:
    return next((name for name, known in named.items() if identity(known) == identity(expr)), None)
