"""`agonalpha lint`: check expressions without simulating them."""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agonalpha.cli.expressions import DialectOption, ExpressionArguments, FileOption, read_expressions, read_text
from agonalpha.cli.output import JsonFlag, emit, one_line, say
from agonalpha.wording import plain
from sim_adapters.errors import UsageError

if TYPE_CHECKING:
    from sim_adapters.catalogue import Catalogue
    from sim_adapters.fastexpr import Checked, Problem

_CONTEXT = 50
"""Characters shown on each side of a problem."""


class Level(StrEnum):
    """Which operators an account may use."""

    BASE = "base"
    HIGHER = "higher"


def lint(
    expressions: ExpressionArguments = None,
    file: FileOption = None,
    market: Annotated[Path | None, typer.Option(help="Check against this market's fields. Default: the demo.")] = None,
    fields: Annotated[Path | None, typer.Option(help="Check against a CSV with the columns id and type.")] = None,
    any_field: Annotated[bool, typer.Option("--any-field", help="Take every unknown name for a field.")] = False,
    level: Annotated[
        Level | None,
        typer.Option(case_sensitive=False, help="The operators allowed. Default: base with --fields, else higher."),
    ] = None,
    dialect: DialectOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Check expressions without simulating them."""
    from sim_adapters.fastexpr import check_formula, render

    if (market is not None) + (fields is not None) + any_field > 1:
        raise UsageError("Give only one of --market, --fields and --any-field.")
    texts = read_expressions(expressions, file, dialect)
    catalogue = _catalogue(market, fields, any_field, level)
    refused = 0
    for text in texts:
        checked = check_formula(text, dialect, catalogue)
        translation = render(checked.expr) if dialect and checked.expr else None
        refused += not checked.ok
        if as_json:
            errors, warnings = ([asdict(problem) for problem in kind] for kind in (checked.errors, checked.warnings))
            line = {"expression": text, "ok": checked.ok, "errors": errors, "warnings": warnings}
            emit(line | {"translation": translation} if dialect else line)
        else:
            _show(text, checked, translation)
    if len(texts) > 1 and not as_json:
        say(f"{len(texts) - refused} ok, {refused} refused")
    if refused:
        raise typer.Exit(1)


def _catalogue(market: Path | None, fields: Path | None, any_field: bool, level: Level | None) -> "Catalogue":
    from sim_adapters.catalogue import Catalogue
    from sim_adapters.fastexpr import BASE_OPERATORS, BRAIN_OPERATORS, LOCAL_OPERATORS, OPERATORS
    from sim_adapters.fastexpr.field_list import read_field_list

    operators = BASE_OPERATORS if level is Level.BASE or (fields and level is None) else frozenset(OPERATORS)
    if any_field:
        return Catalogue({}, operators, any_field=True)
    if fields is not None:
        return Catalogue(read_field_list(read_text(fields), str(fields)), operators & BRAIN_OPERATORS)

    from sim_adapters.importer.open import open_market
    from sim_adapters.market import demo

    offered = open_market(market).fields if market else {field.name: field for field in demo.FIELDS}
    return Catalogue(offered, operators & LOCAL_OPERATORS)


def _show(text: str, checked: "Checked", translation: str | None) -> None:
    from sim_adapters.fastexpr.problems import shorten

    say(f"{'ok' if checked.ok else 'refused'}: {shorten(one_line(text), 200)}")
    if translation:
        say(f"  FASTEXPR: {translation}")
    for label, problems in (("error", checked.errors), ("warning", checked.warnings)):
        for problem in problems:
            say(f"  {label}: {problem}")
            for line in _point_at(text, problem):
                say(f"    {line}")


def _point_at(text: str, problem: "Problem") -> tuple[str, str]:
    """The stretch of the line around a problem, and carets that stand under it."""
    from rich.cells import cell_len

    line = text.split("\n")[problem.line - 1].rstrip("\r").replace("\t", " ")
    end = min(problem.end, problem.start + 2 * _CONTEXT)
    before, place = plain(line[max(0, problem.start - _CONTEXT) : problem.start]), plain(line[problem.start : end])
    return before + place + line[end : end + _CONTEXT], " " * cell_len(before) + "^" * max(1, cell_len(place))
