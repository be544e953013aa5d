"""Puts into words what a prompt tells a model: the simulator, its operators, results and ancestors."""

import math
import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

from roles.artifact import Artifact, Trial, cause_of
from roles.context import Context
from roles.objective import objective_of
from sim_adapters.market.calendar import DAYS_A_YEAR, SHORTEST_YEAR
from sim_adapters.protocol import Platform
from sim_adapters.records import Alpha, Record, Year
from sim_adapters.scoring.checks import MAX_WEIGHT, check_limits
from sim_adapters.scoring.reflection import reflect

_READ = re.compile(r"""['"][^'"]*['"]|\b([a-z_]\w*)\b(?!\s*(?:\(|=(?!=)))""")


def sections(*parts: tuple[str, str]) -> str:
    """Markdown sections from pairs of a heading and a text. Those without a text are left out."""
    return "\n\n".join(f"## {heading}\n{text}" for heading, text in parts if text)


def names_in(texts: Iterable[str]) -> list[str]:
    """The fields and variables that expressions read, also ones that do not parse. Named arguments are left out."""
    return list(dict.fromkeys(name for text in texts for name in _READ.findall(text.lower()) if name))


def simulator(platform: Platform) -> str:
    """The market, the period, the default settings, and what the score is."""
    settings = platform.settings
    costs = (
        f" Each dollar traded costs {settings.cost_bps:g} basis points." if settings.score_by == "NET_SHARPE" else ""
    )
    region = f"Region {settings.region}. " if settings.cost_bps is None else ""  # a local market's says nothing
    period = f", {settings.start_date} to {settings.end_date}" if settings.start_date and settings.end_date else ""
    period += f", less a test period of {settings.test_period} at the end" * bool(settings.test_period)
    return (
        f"{region}Universe {settings.universe}, delay {settings.delay}{period}. Daily data. "
        f"Neutralizations: {', '.join(platform.neutralizations)}. Unless a candidate says otherwise: neutralization "
        f"{settings.neutralization}, decay {settings.decay}, truncation {settings.truncation}.{costs} "
        + objective_of(settings).description
    )


def checks(platform: Platform) -> str:
    """The limits of BRAIN's submission checks, which are the account's own where it has any."""
    limits = check_limits(platform)
    returns = f"returns of at least {limits['LOW_RETURNS']:.0%}, " if "LOW_RETURNS" in limits else ""
    return (
        f"BRAIN's checks ask for a Sharpe of at least {limits['LOW_SHARPE']}, fitness of at least "
        f"{limits['LOW_FITNESS']}, {returns}turnover from {limits['LOW_TURNOVER']:.0%} to "
        f"{limits['HIGH_TURNOVER']:.0%}, no stock above {MAX_WEIGHT:.0%} of the book, and a Sharpe that holds up "
        "among the most liquid stocks."
    )


def alpha(it: Alpha) -> str:
    """An expression with the settings that a proposer chooses."""
    settings = it.settings
    return f"{it.expression} [{settings.neutralization}, decay {settings.decay}, truncation {settings.truncation}]"


def results(record: Record, *, detail: int = 0) -> str:
    """A record's main figures. `detail` 1 adds its years and checks, and 2 every other figure too."""
    metrics, score = record.metrics, _score(record)
    parts = [f"score {score:.2f}", f"Sharpe {metrics.sharpe:.2f}"]
    parts += [f"net Sharpe {metrics.net_sharpe:.2f}"] if detail > 1 and metrics.net_sharpe is not None else []
    parts += [f"turnover {metrics.turnover:.2%}"]
    parts += [f"returns {metrics.returns:.2%}"] * (detail > 0)
    if detail > 1:
        parts += [f"fitness {metrics.fitness:.2f}"] if metrics.fitness not in (None, score) else []
        parts += [f"drawdown {metrics.drawdown:.2%}"] if metrics.drawdown is not None else []
        parts += [f"margin {metrics.margin:.6f}", f"{metrics.long_count} long", f"{metrics.short_count} short"]
    text = ", ".join(parts)
    if detail:
        net, years = record.alpha.settings.score_by == "NET_SHARPE", [it for it in record.yearly if not _is_stub(it)]
        if years and net:
            text += f". Net Sharpe by year: {', '.join(f'{it.year} {it.net_sharpe or 0:.2f}' for it in years)}"
        if years and (detail > 1 or not net):
            text += f". Fitness by year: {', '.join(f'{it.year} {it.fitness or 0:.2f}' for it in years)}"
        failed = [
            check.name + (f" ({check.value}, limit {check.limit})" if check.limit is not None and detail > 1 else "")
            for check in record.checks
            if check.name in record.failed_checks
        ]
        text += f". Fails {', '.join(failed)}" if failed else ". Passes the checks"
    return text


def _score(record: Record) -> float:
    return objective_of(record.alpha.settings).score(record)


def _is_stub(year: Year) -> bool:
    """Whether a year has too few days to say anything. A row has no count of them, but its PnL and returns give it."""
    annual = year.returns * year.book_size / 2
    return bool(annual and year.pnl) and year.pnl / annual * DAYS_A_YEAR < SHORTEST_YEAR


async def likeness(context: Context, step: str, simulated: Alpha, *, reflected: bool = False) -> str:
    """A sentence to follow an alpha's results: its highest correlation with the library, unless that is empty."""
    library, result = await context.library(step), await context.details(simulated)
    pnl = (reflect(result) if reflected else result).pnl
    found = pnl and library.overlap(pnl, -math.inf)
    return f". At most, it {found}" if found else ""


def is_reflected(it: Trial) -> bool:
    """Whether a trial's results are those of its candidate's negation."""
    return bool(it.evidence and it.evidence.origin == "reflected")


def trial(it: Trial, *, detail: int = 0, before: Trial | None = None) -> str:
    """A trial on one line. With `before`, the trial that it revises, a long expression is given by what has changed."""
    origin = f" (from {it.revises})" if it.revises else ""
    if not it.evidence:
        return f"{it.id}{origin}: {clipped(it.candidate.expression, 200)} -> {it.fate}: {clipped(it.reason, 160)}"
    record, text = it.evidence.record, _written(it)
    if before and len(changes := _changes(_written(before), text)) < 0.7 * len(text):
        text = changes
    reflected = " (reflected)" * is_reflected(it)
    dropped = f". Dropped: {it.reason}" if it.fate == "dropped" else ""
    shown = alpha(Alpha(expression=text, settings=record.alpha.settings))
    return f"{it.id}{origin}: {shown}{reflected} -> {results(record, detail=detail)}{dropped}"


def history(trials: Sequence[Trial], *, detail: int = 0) -> str:
    """A line for each trial."""
    by_id = {it.id: it for it in trials}
    return "\n".join(trial(it, detail=detail, before=by_id.get(it.revises or "")) for it in trials)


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
    ranked = sorted(trials, key=lambda it: -_score(it.live_record) if it.live_record else math.inf)
    return [it for it in trials if it in ranked[:most]]


def failures(parent: Artifact, most: int) -> str:
    """A node's candidates that were dropped or refused, and then its weakest first tries."""
    trials = [it for it in parent.report.trials if not it.live_record or (it.fate == "eliminated" and not it.revises)]
    trials.sort(key=lambda it: _score(it.live_record) if it.live_record else -math.inf)
    return "\n".join(
        f"{clipped(_written(it), 140)} -> "
        + (f"{_score(it.live_record):.2f}" if it.live_record else clipped(cause_of(it.reason), 70))
        for it in trials[:most]
    )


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
    head += (
        f"{alpha(won.alpha)} -> {results(won.evidence.record, detail=int(detailed))}."
        if won
        else "no candidate survived."
    )
    if not detailed:
        return head
    parts = {
        "Hypothesis": report.prose.hypothesis * parent,
        "Lessons": report.prose.lessons,
        "Reviewer's warnings": " ".join(finding.message for finding in ancestor.review.findings),
    }
    return "\n  ".join([head, *(f"{name}: {clipped(text, longest)}" for name, text in parts.items() if text)])


def clipped(text: str, longest: int) -> str:
    """A text on one line, cut to so many characters."""
    text = " ".join(text.split())
    return text if len(text) <= longest else text[: longest - 3] + "..."
