"""What a check found."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class Outcome:
    """The result of one of `verify`'s checks. It has passed if there are no problems."""

    name: str
    checked: str = ""
    """What was looked at, such as "60 reports"."""
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What a reader should know, though nothing is wrong."""

    @contextmanager
    def reading(self, what: str) -> Iterator[None]:
        """Report any error in the block as a problem with `what`. Damaged data can raise anything."""
        try:
            yield
        except Exception as error:
            cause = " ".join(str(getattr(error, "orig", error)).split())[:200]
            self.problems.append(f"{what} cannot be checked: {type(error).__name__}: {cause}")
