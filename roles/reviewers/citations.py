"""Figures in a report's prose: code fills them in, and finds those that a proposer wrote itself."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from roles.artifact import Prose
from sim_adapters.records import Record

_FORMATS = {
    "score": "{:.2f}",
    "sharpe": "{:.2f}",
    "fitness": "{:.2f}",
    "returns": "{:.2%}",
    "turnover": "{:.2%}",
    "drawdown": "{:.2%}",
    "margin": "{:.6f}",
    "long_count": "{}",
    "short_count": "{}",
}
PLACEHOLDERS = tuple(_FORMATS)
_PLACEHOLDER = re.compile(r"\{(" + "|".join(PLACEHOLDERS) + r")\}")
_METRIC = r"(?P<metric>sharpe|fitness|score|turnover|returns?|drawdown|margin|long count|short count)\b(?: ratio)?"
_NUMBER = r"(?P<number>[-+]?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?)(?:\s?(?P<unit>%|percent\b|bps\b|basis points))?"
_HEDGE = r"(?P<hedge>(?:about|around|roughly|approximately|near|nearly|almost)\s+|~\s*)?"
_LINK = r"(?P<link>\s*[:=(]|\s+(?:of|is|are|was|were|at|reach(?:es|ed)|hits?|(?:stands|stood|stays) at|\w+ to))?"
_NUMBERS = re.compile(_NUMBER, re.IGNORECASE)
_STATED = (
    re.compile(rf"\b{_METRIC}{_LINK}\s*(?:(?:only|just)\s+)?{_HEDGE}{_NUMBER}", re.IGNORECASE),
    re.compile(rf"\b(?P<link>an?|its|with|at)\s+{_HEDGE}{_NUMBER}\s+(?:annual\s+|daily\s+)?{_METRIC}", re.IGNORECASE),
)
# What may stand before a figure that is not given as a result.
_OTHER_SENSE = re.compile(r"\b(z|gross|operating|profit|share|asset|inventory)[- ]$", re.IGNORECASE)
_WISH = re.compile(r"\b(target|aim|goal|need|requir|try\b|hope|toward|threshold|if\b|would|could)", re.IGNORECASE)
_WORLD = re.compile(r"\b(stocks?|firms?|compan(y|ies)|names?|whose|past)\W+(\w+\W+){0,3}$", re.IGNORECASE)


def figure(record: Record, name: str) -> float | None:
    value: float | None = record.score if name == "score" else getattr(record.metrics, name)
    return value


def filled(prose: Prose, record: Record | None) -> Prose:
    """The prose with each placeholder replaced by the winner's figure."""

    def fill(match: re.Match[str]) -> str:
        value = figure(record, match[1]) if record else None
        return "n/a" if value is None else _FORMATS[match[1]].format(value)

    return Prose(**{part: _PLACEHOLDER.sub(fill, text) for part, text in prose})


@dataclass(frozen=True)
class Stated:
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


def stated(text: str) -> Iterator[Stated]:
    """Each "Sharpe of 1.8", "turnover: 35%" or "a 9% drawdown". A bare whole number is more often a window."""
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
        yield Stated(match[0].strip(), metric, value, precision, certain=not aside)


def numbers(text: str) -> Iterator[Stated]:
    """Every number in a text, of whatever metric."""
    for match in _NUMBERS.finditer(text):
        yield Stated(match[0], "", *_read(match), certain=False)


def _read(match: re.Match[str]) -> tuple[float, float]:
    """The value, and that of its last digit."""
    number, unit = match["number"].replace(",", ""), (match["unit"] or "").lower()
    scale = 1.0 if not unit else 0.01 if unit in ("%", "percent") else 0.0001
    return float(number) * scale, scale * 10.0 ** -len(number.partition(".")[2])
