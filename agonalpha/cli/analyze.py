"""`agonalpha analyze`: tear sheets."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agonalpha.cli import data
from agonalpha.cli import settings as shared
from agonalpha.cli.expressions import DialectOption, ExpressionArguments, FileOption, read_expressions
from agonalpha.cli.files import check_destination, write_table
from agonalpha.cli.output import DEFAULT_FOLDER, JsonFlag, draw, emit, explain, note, say, table
from sim_adapters.errors import RepairError, UsageError
from sim_adapters.scoring.costs import DEFAULT_COST_BPS

if TYPE_CHECKING:
    from agonalpha.factor_analysis import TearSheet
    from agonalpha.tear_sheet.subject import Subject


def analyze(
    context: typer.Context,
    expressions: ExpressionArguments = None,
    file: FileOption = None,
    dialect: DialectOption = None,
    signal: Annotated[Path | None, typer.Option(help="A table of values from elsewhere, long or wide.")] = None,
    run: Annotated[
        Path | None, typer.Option(help="Take this run's portfolio or --node; with expressions, its market.")
    ] = None,
    node: shared.Node = None,
    market: shared.MarketOption = None,
    horizons: Annotated[str, typer.Option(help="The days over which returns are measured.")] = "1,5,20",
    quantiles: Annotated[int, typer.Option(help="Into how many groups each day's stocks are sorted.")] = 5,
    out: Annotated[Path | None, typer.Option(help="Write the sheet with its charts to this .html file.")] = None,
    daily: Annotated[Path | None, typer.Option(help="Write each day's figures to this .parquet or .csv file.")] = None,
    universe: shared.Universe = None,
    delay: shared.Delay = 1,
    decay: shared.Decay = 0,
    neutralization: shared.Neutralization = "MARKET",
    truncation: shared.Truncation = 0.08,
    pasteurization: shared.Pasteurization = "ON",
    nan_handling: shared.NanHandling = "OFF",
    start_date: shared.Start = None,
    end_date: shared.End = None,
    cost_bps: shared.CostBps = DEFAULT_COST_BPS,
    borrow_bps: shared.BorrowBps = 0.0,
    capital: shared.Capital = None,
    price_limit: shared.PriceLimit = None,
    columns: data.Columns = None,
    date_order: data.DateOrder = None,
    decimal: data.Decimal = None,
    encoding: data.Encoding = None,
    memory_mb: shared.MemoryMb = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a tear sheet of a signal: IC, quantiles, turnover, exposures, and what is left after costs."""
    written = expressions or file or dialect
    if sum(map(bool, (written, signal, node or (run and not written)))) != 1:
        raise UsageError("Give one of these: expressions, --signal FILE, or --run with or without --node.")
    texts = read_expressions(expressions, file, dialect) if written else []
    if len(texts) > 1 and (out or daily):
        raise UsageError("--out and --daily hold one signal's sheet. Give one expression.")
    if not all(part.strip().isdecimal() for part in horizons.split(",")):
        raise UsageError(f"--horizons takes numbers of days, such as 1,5,20, not {horizons!r}.")

    from agonalpha.factor_analysis import TearSheet
    from agonalpha.tear_sheet import loading
    from agonalpha.tear_sheet.figures import check_options, measure
    from sim_adapters.local.simulator import DEFAULT_MEMORY_MB

    days = check_options([int(part) for part in horizons.split(",")], quantiles)
    settings, memory = shared.typed_settings(context), memory_mb or DEFAULT_MEMORY_MB
    run = run or (DEFAULT_FOLDER if node else None)
    check_destination(out, run, file, signal, market, suffixes=[".html", ".htm"])
    check_destination(daily, run, file, signal, market)

    def show(subject: "Subject") -> None:
        sheet = TearSheet(measure(subject, days, quantiles))
        (emit if as_json else _draw)(sheet.figures)
        _write_files(sheet, out, daily)

    if signal:
        options = data.reading_options(columns, date_order, decimal, encoding)
        show(loading.from_table(signal.expanduser(), options, shared.open_noting(market), memory, **settings))
    elif run and not texts:
        from agonalpha.store.reader import Reader

        with closing(Reader(run)) as reader:
            show(loading.from_run(reader, node, market, memory, **settings))
    else:
        session, refused = shared.open_session(market, run, memory, dialect, **settings), False
        for text in texts:
            try:
                show(loading.from_expression(session, text))
            except RepairError as error:
                refused = True
                _refuse(text, error, as_json)
        if refused:
            raise typer.Exit(1)


def _refuse(text: str, error: RepairError, as_json: bool) -> None:
    from sim_adapters.fastexpr.problems import shorten

    if as_json:
        emit({"name": text, "error": {"message": str(error)}})
    else:
        say(f"\n{shorten(text, 2000)}\nRefused: {error}")


def _draw(sheet: dict[str, Any]) -> None:
    from agonalpha.tear_sheet.tables import heading, tables
    from sim_adapters.fastexpr.problems import shorten

    say(f"\n{shorten(sheet['name'], 2000)}")
    explain(heading(sheet))
    for each in tables(sheet).values():
        say(f"\n{each.title}")
        draw(table([each.headers[0], *(f">{header}" for header in each.headers[1:])], each.rows))
        if each.note:
            explain(each.note)
    for warning in sheet["warnings"]:
        explain(f"\nWarning: {warning}")


def _write_files(sheet: "TearSheet", out: Path | None, daily: Path | None) -> None:
    if out:
        from agonalpha.export.destination import write

        write(out, [sheet.html()])
        note(f"Wrote {out}")
    if daily:
        write_table(sheet.daily, daily)
