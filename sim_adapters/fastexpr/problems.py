"""What is wrong with an expression, and where."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sim_adapters.errors import RepairError


@dataclass(frozen=True, slots=True)
class Problem:
    """Placed as BRAIN does: lines count from 1, columns from 0, and `end` is exclusive."""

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
    """An expression was refused."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return " ".join(map(str, self.problems))


def shorten(text: str, width: int = 80) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, with a space before it, or nothing."""
    from rapidfuzz import fuzz, process

    nearest = process.extractOne(name, sorted(known), scorer=fuzz.ratio, score_cutoff=65)
    return f' Did you mean "{nearest[0]}"?' if nearest else ""
