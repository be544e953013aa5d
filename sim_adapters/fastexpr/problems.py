"""What is wrong with an expression, and where."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sim_adapters.errors import RepairError


@dataclass(frozen=True, slots=True)
class Problem:
    """An error or warning, with its place. As on BRAIN, lines count from 1, columns from 0, and `end` is exclusive."""

    message: str
    line: int
    start: int
    end: int

    @classmethod
    def at(cls, text: str, start: int, end: int, message: str) -> "Problem":
        """The problem between two offsets of `text`, cut to the line on which it begins."""
        line_start = text.rfind("\n", 0, start) + 1
        width = len(text[start:end].partition("\n")[0].rstrip("\r"))
        return cls(message, text.count("\n", 0, start) + 1, start - line_start, start - line_start + width)

    def __str__(self) -> str:
        return f"{self.message} (line {self.line}, column {self.start + 1})"


class ExpressionError(RepairError):
    """An expression was refused. `problems` has every reason that was found."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return " ".join(map(str, self.problems))


def shorten(text: str, width: int = 80) -> str:
    """Cut a text to `width` characters for a message, ending it with an ellipsis."""
    return text if len(text) <= width else text[: width - 3] + "..."


def suggest(name: str, known: Iterable[str]) -> str:
    """Give ` Did you mean "x"?` for the known name that is spelled most like this one, or nothing if none is close."""
    close = sorted(difflib.get_close_matches(name, known, n=100, cutoff=0.65))
    nearest = max(close, key=lambda x: difflib.SequenceMatcher(None, x, name).ratio(), default=None)
    return f' Did you mean "{nearest}"?' if nearest else ""
