"""The expressions that a command is given, as arguments or in a file."""

import csv
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from itertools import groupby, takewhile
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from typer.core import TyperCommand

from sim_adapters.delimited import sniff_delimiter
from sim_adapters.errors import UsageError

ExpressionArguments = Annotated[
    list[str] | None, typer.Argument(metavar="EXPR", help="FASTEXPR expressions, each in quotes.")
]
FileOption = Annotated[
    Path | None, typer.Option("--file", help="One expression a line, or JSON or CSV with an `expression` key.")
]


class DialectName(StrEnum):
    """The notations other than FASTEXPR in which an expression may be written."""

    QLIB = "qlib"
    ALPHA101 = "alpha101"


DialectOption = Annotated[
    DialectName | None,
    typer.Option(case_sensitive=False, help="The expressions' notation, if it is not FASTEXPR. They are translated."),
]

MAX_FILE_CHARACTERS = 50_000_000

_KEYS = ("expression", "expressions", "regular", "combo")
"""What may hold the expression. The last two are BRAIN's names for it."""
_HEADING = re.compile(f'[ "]*({"|".join(_KEYS)})[ "]*', re.IGNORECASE)
_REMARK = re.compile(r"\s*($|#|//|```)")
"""A blank line, a comment or a Markdown fence."""
_NO_EXPRESSION = re.compile(f"{_REMARK.pattern}|{_HEADING.pattern}$", re.IGNORECASE)
_CELL = re.compile(r'"([^"]*(?:""[^"]*)*)"')
"""How a spreadsheet saves an expression that holds a comma. No expression begins with a quote."""
_JSON = re.compile(r"""\{\s*(["'}]|$)""")
"""A template may begin with a brace too."""
_HEADER_LINES = 10


class Listed(NamedTuple):
    """An expression, with its whole row if it is from a table or from JSON. The row's keys are in lower case."""

    expression: str
    row: Mapping[str, Any] = {}


class ExpressionCommand(TyperCommand):
    """Takes `-rank(close)` for an expression. A mistyped option is still refused as one."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        known = {name for parameter in self.get_params(ctx) for name in parameter.opts}
        options = (word for word in takewhile("--".__ne__, args) if re.match(r"--|-[a-z]$", word))
        ctx.ignore_unknown_options = all(word.partition("=")[0] in known for word in options)
        return super().parse_args(ctx, args)


def read_expressions(arguments: Sequence[str] | None, file: Path | None, dialect: str | None = None) -> list[str]:
    """The arguments, then the file's expressions."""
    return [each.expression for each in read_listed(arguments, file, dialect)]


def read_listed(arguments: Sequence[str] | None, file: Path | None, dialect: str | None = None) -> list[Listed]:
    """`read_expressions`, each with its row."""
    listed = [*map(Listed, arguments or ()), *(_in_file(file, dialect) if file else ())]
    if not listed:
        raise UsageError(f"{file} holds no expression." if file else "Give an expression, or a file with --file.")
    return listed


def _in_file(file: Path, dialect: str | None) -> Iterator[Listed]:
    from sim_adapters.fastexpr.translation import split_formulas
    from sim_adapters.templates import example_of

    lines = read_text(file).split("\n")
    kept = [(number, text) for number, text in enumerate(map(str.strip, lines), 1) if not _NO_EXPRESSION.match(text)]
    if kept and kept[0][1].startswith("["):
        array = "\n".join("" if _REMARK.match(line) else line for line in lines)
        items = _json(array, f"{file} is not a whole JSON array", "Mend it, or put one expression on each line")
        yield from (_from_json(item, f"{file}, item {number}") for number, item in enumerate(items, 1))
        return
    for number, line in enumerate(lines[:_HEADER_LINES]):
        if separator := _separator(line):
            yield from _table(lines[number:], separator, file)
            return
    for whole, stretch in groupby(kept, lambda line: bool(_JSON.match(line[1]) or _CELL.fullmatch(line[1]))):
        if not whole:
            yield from map(Listed, split_formulas((text for _, text in stretch), dialect, example_of))
            continue
        for number, text in stretch:
            if cell := _CELL.fullmatch(text):
                yield Listed(cell[1].replace('""', '"'))
            else:
                place = f"{file}, line {number}"
                item = _json(text, f"{place} is not a whole JSON object", "Put one object on each line")
                yield _from_json(item, place)


def _separator(line: str) -> str | None:
    """What parts the cells, if the line is the header of a table with a column of expressions."""
    if re.match(r"\s*(//|# |[{\[])|[^,;\t]*[(=]", line):
        return None
    return sniff_delimiter([line], lambda cells: any(map(_HEADING.fullmatch, cells)))


def _table(lines: list[str], separator: str, file: Path) -> Iterator[Listed]:
    rows = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)
    try:
        names = [name.strip().lower() for name in next(rows)]
        for cells in rows:
            if any(cells[len(names) :]):
                raise UsageError(f"{file} has more cells than columns in {cells[0]!r}. Put each expression in quotes.")
            # An apostrophe keeps a spreadsheet from running a cell, and `export` writes one.
            row = {name: cell.strip().removeprefix("'") for name, cell in zip(names, cells, strict=False)}
            if (text := _expression_in(row)) and not _HEADING.fullmatch(text) and not text.startswith("```"):
                yield Listed(text, row)
    except csv.Error as error:
        raise UsageError(f"{file} cannot be read as a table: {error}. Put one expression on each line.") from error


def read_text(file: Path) -> str:
    """A user's text file. Raises `UsageError` if it cannot be read, is not UTF-8 or is too large."""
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


def _json(text: str, fault: str, advice: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{fault}: {error}. {advice}.") from error


def _from_json(item: Any, place: str) -> Listed:
    row = {key.lower(): value for key, value in item.items()} if isinstance(item, dict) else {"expression": item}
    # BRAIN's record of an alpha has each formula under `code`, beside its description.
    row |= {key: value["code"] for key, value in row.items() if isinstance(value, dict) and "code" in value}
    if not (text := _expression_in(row)):
        raise UsageError(f'{place} has no "expression" key that holds text.')
    return Listed(text, row)


def _expression_in(row: Mapping[str, Any]) -> str:
    return next((text for key in _KEYS if isinstance(text := row.get(key), str) and text), "")
