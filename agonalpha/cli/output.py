"""What every command prints with. Text from users and models is shown as text, never as markup or escapes."""

import errno
import json
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from agonalpha.store.folder import DATABASE, DEFAULT_RUN
from agonalpha.wording import plain
from sim_adapters.errors import StopError

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table


def require_run(folder: Path) -> Path:
    """Where a run was misnamed or not named, say which there are."""
    if not (folder / DATABASE).exists():
        places = dict.fromkeys((folder, folder.parent, DEFAULT_FOLDER.parent))
        if near := [str(file.parent) for place in places for file in sorted(place.glob(f"*/{DATABASE}"))]:
            raise StopError(f"There is no run in {folder}. Name one with --run, such as {', '.join(near[:10])}.")
    return folder


JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.")]
RunOption = Annotated[Path, typer.Option("--run", help="The run folder.", callback=require_run)]
MarketOption = Annotated[str | None, typer.Option(help="An imported market or a data file.  [default: demo]")]
DEFAULT_FOLDER = Path(DEFAULT_RUN)
WIDTH = 100
"""Sentences are wrapped at so many columns, or at those of a narrower terminal."""
Step = tuple[str, str]
"""Something to do next, and the command that does it."""


def _show_logs(asked: bool) -> None:
    if asked:
        from agonalpha.logs import show_logs

        show_logs()


VerboseFlag = Annotated[
    bool, typer.Option("--verbose", callback=_show_logs, help="Show the log, with every step, on standard error.")
]


def locate_market(typed: str | None) -> Path | str | None:
    """The value of --market as a configuration takes it: "demo", or a path that holds from any folder."""
    return typed if typed in (None, "demo") else Path(typed).expanduser().absolute()


def say(text: str = "") -> None:
    """A line of the result, on standard output."""
    print(plain(text), flush=True)


def note(text: str) -> None:
    """A line of progress or a warning, on standard error. If nobody reads that any more, the work goes on."""
    with unless_closed(sys.stderr):
        print(plain(text), file=sys.stderr, flush=True)


def explain(text: str, label: str = "") -> None:
    """Sentences of the result, wrapped."""
    say("\n".join(wrapped(text, label)))


def warn(text: str) -> None:
    """Sentences on standard error, wrapped."""
    note("\n".join(wrapped(text)))


def say_steps(steps: Iterable[Step]) -> None:
    """End a printout with what to do next."""
    say("\n".join(["", "What to do next", *step_lines(steps)]))


def step_lines(steps: Iterable[Step]) -> list[str]:
    """Each command ends its line, and is never cut or wrapped, so that it can be copied."""
    listed = list(steps)
    return [f"  {purpose:{max(len(it) for it, _ in listed)}}  {typed}" for purpose, typed in listed]


def wrapped(text: str, label: str = "") -> list[str]:
    """The text's lines, the first after `label` and the others indented as far. A `command` stays on one line."""
    joined = re.sub(r"`[^`\n]*`", lambda span: span.group().replace(" ", "\0"), plain(text))
    wrapper = textwrap.TextWrapper(_columns(), label, " " * len(label), break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for part in joined.splitlines() for line in wrapper.wrap(part) or [""]]


def figure(row: Mapping[str, Any] | None, key: str, shape: str = ".2f") -> str | None:
    """A cell of a table; None if the row lacks the figure."""
    return None if not row or row.get(key) is None else format(row[key], shape)


def one_line(expression: str) -> str:
    """The expression without its line breaks."""
    return " ".join(expression.split())


def clipped(line: str) -> str:
    """The line, cut to the width if it is longer."""
    line, width = plain(line), _columns()
    return line if len(line) <= width else f"{line[: width - 3]}..."


def _columns() -> int:
    return min(WIDTH, max(shutil.get_terminal_size((WIDTH, 0)).columns, 40))


@contextmanager
def unless_closed(stream: TextIO) -> Iterator[None]:
    """End the block quietly if the stream's pipe or terminal is gone, and discard all that is written to it later."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EIO, errno.EINVAL):  # a closed pipe gives the last on Windows
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def emit(value: object) -> None:
    """One line of JSON on standard output."""
    print(json.dumps(value, allow_nan=False), flush=True)


def console(*, stderr: bool = False) -> "Console":
    """A rich console that takes no text for markup."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    return Console(file=stream, markup=False, emoji=False, highlight=False, width=None if stream.isatty() else 200)


def draw(drawn: "Table") -> None:
    """Print a table on standard output."""
    with (screen := console()).capture() as captured:
        screen.print(drawn)
    print("\n".join(map(str.rstrip, captured.get().splitlines())), flush=True)


def table_lines(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """The lines of a `table` in which no cell is wrapped."""
    from rich.console import Console

    lines = Console(markup=False, emoji=False, width=10**6).render_lines(table(headers, rows), pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
    """A table of plain text. A header that begins with ">" is aligned to the right, and None is shown as a dash."""
    from rich.table import Table

    result = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        result.add_column(header.lstrip(">"), justify="right" if header.startswith(">") else "left", overflow="fold")
    for row in rows:
        result.add_row(*("-" if cell is None else plain(str(cell)) for cell in row))
    return result
