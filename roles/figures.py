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
_STATED = re.compile(
    r"\b(sharpe|fitness|score|turnover|returns|drawdown|margin)(?: ratio)?"
    r"(?:\s*[:=]|\s+(?:of|is|was|at|reaches|reached))?\s*"
    r"(-?\d+(?:\.\d+)?)\s*(%|bps\b|basis points)?",
    re.IGNORECASE,
)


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

    def matches(self, actual: float | None) -> bool:
        """Whether `actual`, or its reflection, reads so when rounded or cut to the stated digits."""
        return actual is not None and abs(abs(actual) - abs(self.value)) < self.precision * (1 - 1e-9)


def stated(text: str) -> Iterator[Stated]:
    """Each "Sharpe of 1.8" or "turnover: 35%". A whole number with no unit is more often a window or a year."""
    for match in _STATED.finditer(text):
        metric, number, unit = match.groups()
        if unit or "." in number:
            scale = 1.0 if not unit else 0.01 if unit == "%" else 0.0001
            digits = len(number.partition(".")[2])
            yield Stated(match[0].strip(), metric.lower(), float(number) * scale, scale / 10**digits)
