"""Figures that a proposer typed into its prose: finding them, and checking them against the records."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from roles.artifact import Artifact, Finding, Report, Trial, Winner
from roles.reviewers.placeholders import PLACEHOLDERS, figure
from sim_adapters.records import Record
from sim_adapters.scoring.metrics import TURNOVER_FLOOR

_METRIC = r"(?P<metric>sharpe|fitness|score|turnover|returns?|drawdown|margin|long count|short count)\b(?: ratio)?"
_NUMBER = r"(?P<number>[-+]?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?)(?:\s?(?P<unit>%|percent\b|bps\b|basis points))?"
_HEDGE = r"(?P<hedge>(?:about|around|roughly|approximately|near|nearly|almost)\s+|~\s*)?"
_LINK = r"(?P<link>\s*[:=(]|\s+(?:of|is|are|was|were|at|reach(?:es|ed)|hits?|(?:stands|stood|stays) at|\w+ to))?"
_NUMBERS = re.compile(_NUMBER, re.IGNORECASE)
_STATED = (
    re.compile(rf"\b{_METRIC}{_LINK}\s*(?:(?:only|just)\s+)?{_HEDGE}{_NUMBER}", re.IGNORECASE),
    re.compile(rf"\b(?P<link>an?|its|with|at)\s+{_HEDGE}{_NUMBER}\s+(?:annual\s+|daily\s+)?{_METRIC}", re.IGNORECASE),
)
_MAY_BE_MEASURED = re.compile(r"\d(?:\.\d|\s?[%pb])|count", re.IGNORECASE)
"""A text without this has no citation, and is spared the slower patterns."""
# What may stand before a figure that is not given as a result.
_OTHER_SENSE = re.compile(r"\b(z|gross|operating|profit|share|asset|inventory)[- ]$", re.IGNORECASE)
_WISH = re.compile(r"\b(target|aim|goal|need|requir|try\b|hope|toward|threshold|if\b|would|could)", re.IGNORECASE)
_WORLD = re.compile(r"\b(stocks?|firms?|compan(y|ies)|names?|whose|past)\W+(\w+\W+){0,3}$", re.IGNORECASE)


@dataclass(frozen=True)
class Citation:
    """A metric's value as a text gives it."""

    passage: str
    metric: str
    value: float
    precision: float
    certain: bool = True
    """It is plainly given as an alpha's result, and not as an aim or as a fact about stocks."""

    def matches(self, actual: float | None) -> bool:
        """Whether `actual`, or its reflection, reads so when rounded or cut to the stated digits."""
        return actual is not None and abs(abs(actual) - abs(self.value)) < self.precision * (1 - 1e-9)


def find_citations(text: str) -> Iterator[Citation]:
    """Each "Sharpe of 1.8", "turnover: 35%" or "a 9% drawdown". A bare whole number is more often a window."""
    if not _MAY_BE_MEASURED.search(text):
        return
    for match in (match for pattern in _STATED for match in pattern.finditer(text)):
        metric = match["metric"].lower().replace(" ", "_")
        metric = "returns" if metric == "return" else metric
        measured = match["unit"] or "." in match["number"] or metric.endswith("count")
        verb = metric == "returns" and not match["unit"] and not match["link"]
        clause = re.split(r"[.,:;!?]\s", text[max(match.start() - 80, 0) : match.start()])[-1]
        if not measured or verb or _OTHER_SENSE.search(clause):
            continue
        value, precision = _read(match)
        aside = _WISH.search(clause) or (metric not in ("sharpe", "fitness") and _WORLD.search(clause))
        precision = max(precision, 0.2 * abs(value)) if match["hedge"] else precision
        yield Citation(match[0].strip(), metric, value, precision, certain=not aside)


def find_numbers(text: str) -> Iterator[Citation]:
    """Every number in a text, of whatever metric."""
    for match in _NUMBERS.finditer(text):
        yield Citation(match[0], "", *_read(match), certain=False)


def _read(match: re.Match[str]) -> tuple[float, float]:
    """The value, and that of its last digit."""
    number, unit = match["number"].replace(",", ""), (match["unit"] or "").lower()
    scale = 1.0 if not unit else 0.01 if unit in ("%", "percent") else 0.0001
    return float(number) * scale, scale * 10.0 ** -len(number.partition(".")[2])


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
        """The records of a node's trials and winner, and those of its ancestors."""
        won = [ancestor.report.winner for ancestor in ancestors]
        earlier = [*won, *(trial for ancestor in ancestors for trial in ancestor.report.trials)]
        own, others, before = (
            [each.evidence.record for each in group if each and each.evidence] for group in ([winner], trials, earlier)
        )
        return cls(own, others, before)

    def supports(self, claim: Citation) -> bool:
        """Whether any of the records has this figure."""
        return supports([*self.own, *self.others, *self.earlier], claim)

    def invented(self, text: str) -> list[Citation]:
        """The figures that a text plainly gives as results, and that no record has."""
        return [claim for claim in find_citations(text) if claim.certain and not self.supports(claim)]


def audit_figures(report: Report, ancestors: Sequence[Artifact]) -> Iterator[Finding]:
    """Find figures in the prose that no record has. One that is another candidate's is only warned of."""
    citable = Citable.of(report.trials, report.winner, ancestors)
    for part, text in report.prose:
        for claim in find_citations(text):
            if not citable.supports(claim):
                # A hypothesis speaks of the world, such as last month's returns of 5%, and not only of the alpha.
                about_alpha = claim.certain and (part != "hypothesis" or claim.metric in ("sharpe", "fitness"))
                message = f'The {part} says "{claim.passage}", which is in no record.'
                yield Finding(dimension="integrity", message=message, verified=about_alpha)
            elif part != "lessons" and not supports(citable.own, claim):
                message = f'The {part} says "{claim.passage}", which is another candidate\'s figure.'
                yield Finding(dimension="integrity", message=message)


def supports(records: Sequence[Record], claim: Citation) -> bool:
    """Whether a record has the figure: overall, in a year or in a check. A bare number may be any metric."""
    if claim.metric == "turnover" and claim.matches(TURNOVER_FLOOR) and claim.precision <= 0.001:
        return True
    metrics = [name for name in PLACEHOLDERS if claim.metric in ("", name, name.removeprefix("net_"))]
    for record, metric in product(records, metrics):
        column = record.alpha.settings.score_by.lower() if metric == "score" else metric
        yearly = (getattr(year, column) for year in record.yearly)
        checks = [check for check in record.checks if metric.upper() in check.name]
        values = (figure(record, metric), *yearly, *(c.limit for c in checks), *(c.value for c in checks))
        if any(map(claim.matches, values)):
            return True
    return False
