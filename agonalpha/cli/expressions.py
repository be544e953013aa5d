"""The expressions that a command is given, as arguments or in a file."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from sim_adapters.errors import UsageError

ExpressionArguments = Annotated[
    list[str] | None,
    typer.Argument(metavar="EXPR...", help="FASTEXPR expressions. Put -- before one that begins with a minus."),
]
FileOption = Annotated[
    Path | None, typer.Option("--file", help="One expression a line, or JSON Lines with an `expression` key.")
]

MAX_FILE_CHARACTERS = 50_000_000

_NO_EXPRESSION = re.compile(r"""$|#|//|```|"?expressions?"?$""", re.IGNORECASE)
"""A blank line, a comment, a Markdown fence or a column's heading."""
_CELL = re.compile(r'"([^"]*(?:""[^"]*)*)"')
"""How a spreadsheet saves an expression that holds a comma. No expression begins with a quote."""


def read_expressions(arguments: Sequence[str] | None, file: Path | None) -> list[str]:
    """The arguments, then the file's expressions."""
    expressions = list(arguments or ())
    if file is not None:
        for number, line in enumerate(read_text(file).split("\n"), 1):
            text = line.strip()
            if text.startswith(("{", "[")):
                expressions.append(_from_json(text, f"{file}, line {number}"))
            elif not _NO_EXPRESSION.match(text):
                cell = _CELL.fullmatch(text)
                expressions.append(cell[1].replace('""', '"') if cell else text)
    if not expressions:
        raise UsageError(f"{file} holds no expression." if file else "Give an expression, or a file with --file.")
    return expressions


def read_text(file: Path) -> str:
    try:
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(MAX_FILE_CHARACTERS + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    if len(text) > MAX_FILE_CHARACTERS:
        raise UsageError(f"{file} is too large: the limit is {MAX_FILE_CHARACTERS:,} characters. Split it.")
    return text


def _from_json(text: str, place: str) -> str:
    if text.startswith("["):
        raise UsageError(f"{place} begins a JSON array. Put one object on each line, with nothing around it.")
    try:
        expression = json.loads(text).get("expression")
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{place} is not a whole JSON object: {error}. Put one object on each line.") from error
    if not isinstance(expression, str):
        raise UsageError(f'{place} has no "expression" key that holds text.')
    return expression
