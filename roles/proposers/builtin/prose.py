"""The words of a report, derived from the winning expression. Figures appear only as placeholders."""

from collections.abc import Sequence

from roles.artifact import NEW_IDEA, Prose, Trial, Winner, versions_of
from roles.proposers.builtin.bar_statistics import bar_statistics_of
from roles.proposers.builtin.moves import Draft, diagnose
from roles.proposers.builtin.ratings import Rating
from roles.proposers.builtin.search_space import SearchSpace, identity
from roles.proposers.builtin.template import AlphaTemplate, Term
from sim_adapters.fastexpr import Call, Expr, fields_of, subexpressions


def listed(words: Sequence[str]) -> str:
    """Words joined as in a sentence: "a, b and c"."""
    return " and ".join([", ".join(words[:-1]), words[-1]] if len(words) > 2 else words)


def _reading(core: Expr, space: SearchSpace) -> str:
    if statistic := bar_statistics_of(space).read(core):
        return statistic.words
    operators = list(dict.fromkeys(part.operator for part in subexpressions(core) if isinstance(part, Call)))
    return listed(fields_of(core)) + (f" (read through {listed(operators)})" if operators else "")


def rationale(draft: Draft, space: SearchSpace) -> str:
    """What a candidate ranks stocks by, whichever way round it turns out to earn, and what it is a version of."""
    cores = [term.core for term in draft.template.terms]
    subjects = [it.hypothesis.name if (it := space.measure(core)) else _reading(core, space) for core in cores]
    text = f"Ranks stocks by {'the sum of ' * (len(cores) > 1)}{listed(subjects)}."
    if draft.origin == NEW_IDEA:
        return f"{text} It {draft.change}." if draft.change else text
    return f"{text} It starts from {draft.origin}, and {draft.change}."


def describe_term(term: Term, space: SearchSpace) -> str:
    """What a term buys, with its sign as it stands, and why that might pay."""
    among = f", within {_name(term.group, space.groups) or 'its'} groups" if term.group else ""
    measure = space.measure(term.core)
    if measure is None:
        read = _reading(term.core, space)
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
    """A report's prose: the winner's terms, where it came from, and what is left. `ratings` are unused ideas."""
    versions = versions_of(winner.trial, trials)
    steps = [versions[-1].candidate.rationale]
    if any(trial.evidence and trial.evidence.origin == "reflected" for trial in versions):
        steps.append("It did better with its sign reversed.")
    result = "The winner scores {score}, with Sharpe {sharpe}, annual returns {returns} and turnover {turnover}."
    record = winner.evidence.record
    if record.metrics.net_sharpe is not None:
        result = "After costs it has Sharpe {net_sharpe} and annual returns {net_returns}, with turnover {turnover}."
    lessons = [f"What to try next: {listed([diagnosis.finding for diagnosis in diagnose(record)[:2]])}."]
    if record.failed_checks:
        lessons.append(f"It fails {listed(record.failed_checks)}.")
    if ratings:
        lessons.append(f"The best ideas that it leaves unused: {listed([rating.idea for rating in ratings[:3]])}.")
    return Prose(hypothesis=describe(template, space), rationale=" ".join([*steps, result]), lessons=" ".join(lessons))


def _name(expr: Expr, named: dict[str, Expr]) -> str | None:
    return next((name for name, known in named.items() if identity(known) == identity(expr)), None)
