"""What every command prints with. Text from users and models is shown as text, never as markup or escapes."""

import errno
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from agonalpha.store.folder import DATABASE, DEFAULT_RUN
from agonalpha.wording import plain
from sim_adapters.errors import StopError

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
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
DEFAULT_FOLDER = Path(DEFAULT_RUN)


def say(text: str = "") -> None:
    """A line of the result, on standard output."""
    print(plain(text), flush=True)


def note(text: str) -> None:
    """A line of progress or a warning, on standard error. If nobody reads that any more, the work goes on."""
    with unless_closed(sys.stderr):
        print(plain(text), file=sys.stderr, flush=True)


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


def draw(renderable: "RenderableType") -> None:
    """Print a table or a panel on standard output."""
    console().print(renderable)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
    """A table of plain text. A header that begins with ">" is aligned to the right, and None is shown as a dash."""
    from rich.table import Table

    result = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        result.add_column(header.lstrip(">"), justify="right" if header.startswith(">") else "left", overflow="fold")
    for row in rows:
        result.add_row(*("-" if cell is None else plain(str(cell)) for cell in row))
    return result
