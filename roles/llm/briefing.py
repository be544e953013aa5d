"""Puts into words what a prompt tells a model: the simulator, its operators, results and ancestors."""

import math
import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

from roles.artifact import Artifact, Trial
from roles.context import Context
from roles.objective import NET_OF_COSTS
from sim_adapters.catalogue import Catalogue
from sim_adapters.fastexpr import BASE_OPERATORS, OPERATORS
from sim_adapters.protocol import Platform
from sim_adapters.records import Alpha, Metrics, Record, Settings
from sim_adapters.scoring.checks import MAX_WEIGHT, metric_checks
from sim_adapters.scoring.reflection import reflect

_INFIX = "add subtract multiply divide reverse less less_equal greater greater_equal equal not_equal and or not"
_NO_METRICS = Metrics(**dict.fromkeys(Metrics.model_fields, 0))


def sections(*parts: tuple[str, str]) -> str:
    """Markdown sections from pairs of a heading and a text. Those without a text are left out."""
    return "\n\n".join(f"## {heading}\n{text}" for heading, text in parts if text)


def names_in(texts: Iterable[str]) -> list[str]:
    """The names of the operators, fields and variables in expressions, also in ones that do not parse."""
    return list(dict.fromkeys(name for text in texts for name in re.findall(r"[a-z_]\w*", text.lower())))


def simulator(platform: Platform) -> str:
    """The market, the period and the default settings."""
    settings = platform.settings
    period = f", {settings.start_date} to {settings.end_date}" if settings.start_date and settings.end_date else ""
    return (
        f"{settings.region}, universe {settings.universe}, delay {settings.delay}{period}. Daily data. "
        f"Neutralizations: {', '.join(platform.neutralizations)}. Unless a candidate says otherwise: neutralization "
        f"{settings.neutralization}, decay {settings.decay}, truncation {settings.truncation}.{_costs(settings)}"
    )


def _costs(settings: Settings) -> str:
    """Only where they count, so that the prompts of stored runs stay as they were."""
    if settings.score_by != "NET_SHARPE":
        return ""
    return f" Each dollar traded costs {settings.cost_bps:g} basis points. Here: {NET_OF_COSTS.description}"


def checks(delay: int) -> str:
    """The limits of BRAIN's submission checks at this delay."""
    limits = {check.name: check.limit for check in metric_checks(_NO_METRICS, delay)}
    return (
        f"BRAIN's checks ask for a Sharpe of at least {limits['LOW_SHARPE']}, fitness of at least "
        f"{limits['LOW_FITNESS']}, turnover from {limits['LOW_TURNOVER']:.0%} to {limits['HIGH_TURNOVER']:.0%}, no "
        f"stock above {MAX_WEIGHT:.0%} of the book, and a Sharpe that holds up among the most liquid stocks."
    )


def definitions(catalogue: Catalogue, names: Iterable[str]) -> str:
    """A line for each of the names that is an operator of this catalogue."""
    return "\n".join(
        f"{OPERATORS[name].signature}: {OPERATORS[name].meaning}" if name in OPERATORS else catalogue.signatures[name]
        for name in names
        if (name in OPERATORS and name in catalogue.operators) or name in catalogue.signatures
    )


def operators(catalogue: Catalogue, size: int, *, vectors: bool) -> str:
    """Every operator on offer with its meaning. Smaller sizes give signatures alone, and at last only the basic."""
    known = [name for name in OPERATORS if name in catalogue.operators and (vectors or not name.startswith("vec_"))]
    names = [name for name in known if name not in _INFIX.split() or (name == "add" and size < 2)]
    basic = [name for name in names if name in BASE_OPERATORS]
    others = [name for name in names if name not in BASE_OPERATORS]
    unlisted = sorted(catalogue.signatures.keys() - OPERATORS.keys())
    if size == 0:
        return definitions(catalogue, basic + others + unlisted)
    if size == 1:
        return f"{definitions(catalogue, basic)}\n{'; '.join(OPERATORS[name].signature for name in others)}".strip()
    return "; ".join(OPERATORS[name].signature for name in basic + others * (size == 2))


def alpha(it: Alpha) -> str:
    """An expression with the settings that a proposer chooses."""
    settings = it.settings
    return f"{it.expression} [{settings.neutralization}, decay {settings.decay}, truncation {settings.truncation}]"


def results(record: Record, *, full: bool = False) -> str:
    """A record's main figures or, if `full`, all of them with its years and checks."""
    metrics = record.metrics
    parts = [f"score {record.score:.2f}", f"Sharpe {metrics.sharpe:.2f}", f"turnover {metrics.turnover:.2%}"]
    if full:
        parts += [f"fitness {metrics.fitness:.2f}"] if metrics.fitness not in (None, record.score) else []
        parts += [f"returns {metrics.returns:.2%}"]
        parts += [f"drawdown {metrics.drawdown:.2%}"] if metrics.drawdown is not None else []
        parts += [f"margin {metrics.margin:.6f}", f"{metrics.long_count} long", f"{metrics.short_count} short"]
    text = ", ".join(parts)
    if full:
        if record.yearly:
            text += f". Fitness by year: {', '.join(f'{row.year} {row.fitness or 0:.2f}' for row in record.yearly)}"
        failed = [
            check.name + (f" ({check.value}, limit {check.limit})" if check.limit is not None else "")
            for check in record.checks
            if check.name in record.failed_checks
        ]
        text += f". Fails {', '.join(failed)}" if failed else ". Passes the checks"
    return text


async def likeness(context: Context, step: str, simulated: Alpha, *, reflected: bool = False) -> str:
    """A sentence to follow an alpha's results: its highest correlation with the library, unless that is empty."""
    library, result = await context.library(step), await context.details(simulated)
    pnl = (reflect(result) if reflected else result).pnl
    found = pnl and library.overlap(pnl, -math.inf)
    return f". At most, it {found}" if found else ""


def is_reflected(it: Trial) -> bool:
    """Whether a trial's results are those of its candidate's negation."""
    return bool(it.evidence and it.evidence.origin == "reflected")


def trial(it: Trial, *, full: bool = False, before: Trial | None = None) -> str:
    """A trial on one line. With `before`, the trial that it revises, a long expression is given by what has changed."""
    origin = f" (from {it.revises})" if it.revises else ""
    if not it.evidence:
        return f"{it.id}{origin}: {clipped(it.candidate.expression, 200)} -> {it.fate}: {clipped(it.reason, 160)}"
    record, text = it.evidence.record, _written(it)
    if before and len(changes := _changes(_written(before), text)) < 0.7 * len(text):
        text = changes
    reflected = " (reflected: proposed with the other sign)" * is_reflected(it)
    dropped = f". Dropped: {it.reason}" if it.fate == "dropped" else ""
    shown = alpha(Alpha(expression=text, settings=record.alpha.settings))
    return f"{it.id}{origin}: {shown}{reflected} -> {results(record, full=full)}{dropped}"


def history(trials: Sequence[Trial], *, full: bool = False) -> str:
    """A line for each trial."""
    by_id = {it.id: it for it in trials}
    return "\n".join(trial(it, full=full, before=by_id.get(it.revises or "")) for it in trials)


def _written(it: Trial) -> str:
    """The expression that has the trial's results: in the proposer's own words, unless it was reflected."""
    if it.evidence and (is_reflected(it) or "\n" in it.candidate.expression):
        return it.evidence.record.alpha.expression
    return it.candidate.expression


def _changes(old: str, new: str) -> str:
    was, now = old.split(), new.split()
    edits = [
        f'"{" ".join(now[run[0][3] : run[-1][4]])}" for "{" ".join(was[run[0][1] : run[-1][2]])}"'
        for run in SequenceMatcher(None, was, now, autojunk=False).get_grouped_opcodes(1)
    ]
    return f"the same with {' and '.join(edits)}" if edits else "the same"


def best_trials(trials: Sequence[Trial], most: int) -> list[Trial]:
    """The `most` trials with the highest scores, in their own order."""
    ranked = sorted(trials, key=lambda it: -it.live_record.score if it.live_record else 1)
    return [it for it in trials if it in ranked[:most]]


def lineage(ancestors: Sequence[Artifact], detailed: int, brief: int, longest: int = 4000) -> str:
    """The ancestors: the last `detailed` in full, `brief` more by their alphas, and the rest by their best score."""
    shown = ancestors[-(detailed + brief) :]
    lines = []
    if older := ancestors[: -len(shown)]:
        lines.append(f"{len(older)} earlier nodes are left out. Their best score is {max(x.score for x in older):.2f}.")
    for distance, ancestor in zip(range(len(shown), 0, -1), shown, strict=True):
        lines.append(_ancestor(ancestor, distance == 1, distance <= detailed, longest))
    return "\n".join(lines)


def _ancestor(ancestor: Artifact, parent: bool, detailed: bool, longest: int) -> str:
    report = ancestor.report
    head = f"Node {report.node}{' (your parent)' * parent}: "
    if ancestor.fabricated:
        return head + "the reviewer found its report fabricated. It scored 0 and is withheld."
    won = report.winner
    head += f"{alpha(won.alpha)} -> {results(won.evidence.record, full=detailed)}." if won else "no candidate survived."
    if not detailed:
        return head
    parts = {
        "Hypothesis": report.prose.hypothesis,
        "Rationale": report.prose.rationale * parent,
        "Lessons": report.prose.lessons,
        "Reviewer's warnings": " ".join(finding.message for finding in ancestor.review.findings),
    }
    return "\n  ".join([head, *(f"{name}: {clipped(text, longest)}" for name, text in parts.items() if text)])


def clipped(text: str, longest: int) -> str:
    """A text on one line, cut to so many characters."""
    text = " ".join(text.split())
    return text if len(text) <= longest else text[: longest - 3] + "..."
