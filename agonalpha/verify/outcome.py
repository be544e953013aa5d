"""What a check found, and the view of a run that checks read."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from agonalpha.store.reader import Reader


@dataclass
class Outcome:
    name: str
    checked: str = ""
    """What was looked at, such as "60 reports"."""
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What a reader should know, though nothing is wrong."""

    @contextmanager
    def reading(self, what: str) -> Iterator[None]:
        """Damaged data can raise anything. That is a problem to report, and the other checks go on."""
        try:
            yield
        except Exception as error:
            cause = " ".join(str(getattr(error, "orig", error)).split())[:200]
            self.problems.append(f"{what} cannot be checked: {type(error).__name__}: {cause}")


@contextmanager
def snapshot(folder: Path) -> Iterator[Reader]:
    """A reader that sees one commit, that of its next query, whatever a daemon writes afterwards."""
    with closing(Reader(folder)) as reader:
        reader.connection.exec_driver_sql("BEGIN")
        yield reader
