"""Placeholders such as `{sharpe}`, by which a proposer cites the winner's figures without typing them."""

import re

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
    "net_sharpe": "{:.2f}",
    "net_returns": "{:.2%}",
}
PLACEHOLDERS = tuple(_FORMATS)
_PLACEHOLDER = re.compile(r"\{(" + "|".join(PLACEHOLDERS) + r")\}")


def figure(record: Record, name: str) -> float | None:
    """The value that a placeholder stands for in a record."""
    value: float | None = record.score if name == "score" else getattr(record.metrics, name)
    return value


def fill_placeholders(prose: Prose, record: Record | None) -> Prose:
    """The prose with each placeholder replaced by the winner's figure."""

    def fill(match: re.Match[str]) -> str:
        value = figure(record, match[1]) if record else None
        return "n/a" if value is None else _FORMATS[match[1]].format(value)

    return Prose(**{part: _PLACEHOLDER.sub(fill, text) for part, text in prose})
