"""`agonalpha data import`, `add`, `info` and `extend`."""

import codecs
import dataclasses
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from agonalpha.cli.output import (
    DEFAULT_FOLDER,
    JsonFlag,
    clipped,
    draw,
    emit,
    explain,
    note,
    say,
    say_steps,
    table,
    table_lines,
)
from agonalpha.wording import command
from sim_adapters.errors import UsageError

if TYPE_CHECKING:
    from sim_adapters.importer.options import ImportOptions
    from sim_adapters.market import Market

app = typer.Typer(no_args_is_help=True, help="Import, describe and extend markets.")


def _repeatable(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=f"{text} Repeat the option, or separate with commas.")


Columns = Annotated[list[str] | None, _repeatable("HEADER=NAME", "What a column is, or `ignore`.")]
DateOrder = Annotated[Literal["dmy", "mdy", "ymd"] | None, typer.Option(help="For dates like 03/04/2020.")]
Decimal = Annotated[Literal["point", "comma"] | None, typer.Option(help="For numbers like 1.234.")]
Encoding = Annotated[str | None, typer.Option(help="Of text files that are not UTF-8, such as gbk.")]
Duplicates = Annotated[Literal["first", "last"] | None, typer.Option(help="Which of two rows counts.")]
Lag = Annotated[int | None, typer.Option(min=0, max=3650, help="Days from a slower row's date until it was known.")]
Allow = Annotated[list[str] | None, _repeatable("FIELD", "Keep a field that would be set aside.")]
Timezone = Annotated[str | None, typer.Option(help="The exchange's, such as America/New_York, for intraday bars.")]
FileTimezone = Annotated[str | None, typer.Option(help="That of bars' times which name none. Default: the exchange's.")]
Hours = Annotated[str | None, typer.Option(help="Such as 09:30-11:30,13:00-15:00. Default: as the first bars show.")]
Stamped = Annotated[Literal["start", "end"] | None, typer.Option(help="Which of a bar's edges its time is.")]
SessionFields = Annotated[
    list[str] | None, typer.Option(metavar="NAME=FORMULA", help="A field from each day's bars. Repeat the option.")
]


@app.command("import")
def import_(
    sources: Annotated[list[Path], typer.Argument(metavar="SRC", help="Files, folders or a Qlib store.")],
    out: Annotated[Path, typer.Option(help="The market's folder.")],
    groups: Annotated[Path | None, typer.Option(help="A table of sectors and other groups, dated or not.")] = None,
    members: Annotated[Path | None, typer.Option(help="A table of when each stock was in the universe.")] = None,
    holdout_start: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], help="The first sealed day. Default: the last fifth.")
    ] = None,
    columns: Columns = None,
    date_order: DateOrder = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    duplicates: Duplicates = None,
    lag: Lag = None,
    back_adjusted: Annotated[
        bool | None,
        typer.Option("--back-adjusted/--not-back-adjusted", help="Whether price levels know of later splits. They do."),
    ] = None,
    per_share: Annotated[list[str] | None, _repeatable("FIELD", "A field that scales as prices do.")] = None,
    keep_break: Annotated[
        list[str] | None, _repeatable("SYMBOL:DATE", "A spliced move that is real, or `all`.")
    ] = None,
    splice: Annotated[list[str] | None, _repeatable("SYMBOL:DATE", "A kept move that is false.")] = None,
    allow: Allow = None,
    all_securities: Annotated[
        bool, typer.Option("--all-securities", help="Let indices, funds and bonds into the universes.")
    ] = False,
    timezone: Timezone = None,
    file_timezone: FileTimezone = None,
    hours: Hours = None,
    stamped: Stamped = None,
    session_field: SessionFields = None,
    memory: Annotated[float, typer.Option(min=0, help="The most memory to use, in GB.")] = 4.0,
    replace: Annotated[bool, typer.Option("--replace", help="Replace the market in --out.")] = False,
    append: Annotated[bool, typer.Option("--append", help="Add later days to the market in --out.")] = False,
    same_basis: Annotated[
        bool, typer.Option("--same-basis", help="Appended prices are adjusted as the stored ones were.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Import files, folders or a Qlib store into a market."""
    from sim_adapters.importer.run import import_market

    options = dataclasses.replace(
        reading_options(columns, date_order, decimal, encoding),
        groups=groups and groups.expanduser(),
        members=members and members.expanduser(),
        holdout_start=holdout_start.date() if holdout_start else None,
        duplicates=duplicates,
        lag=lag,
        back_adjusted=back_adjusted,
        per_share=_items(per_share),
        keep_break=_items(keep_break),
        splice=_items(splice),
        allow=_items(allow),
        all_securities=all_securities,
        timezone=timezone,
        file_timezone=file_timezone,
        hours=hours,
        stamped=stamped,
        session_fields=_formulas(session_field),
        memory=memory,
        replace=replace,
        append=append,
        same_basis=same_basis,
    )
    market = import_market([source.expanduser() for source in sources], out.expanduser(), options)
    _report(market, as_json, fields=not append)
    if not as_json and not append and _periods(market):
        search = command(DEFAULT_FOLDER.with_name(out.resolve().name), "serve", "--market", str(out))
        say_steps([("Search it", search)])


@app.command()
def add(
    sources: Annotated[
        list[Path], typer.Argument(metavar="SRC", help="Tables of scores or figures, or intraday bars.")
    ],
    market: Annotated[Path, typer.Option(help="The market's folder.")],
    name: Annotated[str | None, typer.Option(help="The field's name. Default: each column's header.")] = None,
    columns: Columns = None,
    date_order: DateOrder = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    duplicates: Duplicates = None,
    lag: Lag = None,
    allow: Allow = None,
    timezone: Timezone = None,
    file_timezone: FileTimezone = None,
    hours: Hours = None,
    stamped: Stamped = None,
    session_field: SessionFields = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a field that was added before.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Add fields, such as a model's scores, to a market. They are screened for look-ahead."""
    from sim_adapters.importer.adding import add_to_store

    options = dataclasses.replace(
        reading_options(columns, date_order, decimal, encoding),
        duplicates=duplicates,
        lag=lag,
        allow=_items(allow),
        timezone=timezone,
        file_timezone=file_timezone,
        hours=hours,
        stamped=stamped,
        session_fields=_formulas(session_field),
        replace=replace,
    )
    _report(add_to_store(market.expanduser(), [source.expanduser() for source in sources], name, options), as_json)


@app.command()
def info(
    source: Annotated[str | None, typer.Argument(help="A market or a file. Default: demo.")] = None,
    market: Annotated[str | None, typer.Option(help="The same, as an option.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a market's days, periods and fields, and what its import found."""
    from sim_adapters.importer.open import open_market

    _report(open_market(source or market), as_json)


@app.command()
def extend(
    worldline: Annotated[str, typer.Option(metavar="NAME|FILE", help="A built-in worldline, or a manifest.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder.")],
    source: Annotated[str | None, typer.Argument(help="A market or a file. Default: demo.")] = None,
    market: Annotated[str | None, typer.Option(help="The same, as an option.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Draw other paths between the same anchors.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a copy of a market that goes on into a synthetic future."""
    from agonalpha.outputs import check_output
    from agonalpha.worldlines.extension import extend_market

    check_output(out.expanduser(), [source or market])
    _report(extend_market(source or market, worldline, seed=seed, out=out), as_json)


def reading_options(columns: Columns, date_order: DateOrder, decimal: Decimal, encoding: Encoding) -> "ImportOptions":
    """How to read a table, from the options of that name."""
    from sim_adapters.importer.options import ImportOptions

    try:
        codecs.lookup(encoding or "utf-8")
    except LookupError as error:
        raise UsageError(f"There is no encoding {encoding!r}. Try utf-8, gbk, cp1252 or utf-16.") from error
    pairs = [pair.rpartition("=") for pair in _items(columns)]
    if wrong := [name for header, _, name in pairs if not header]:
        raise UsageError(f"--columns takes HEADER=NAME, such as Px=close, not {wrong[0]!r}.")
    return ImportOptions(
        columns={header: name.strip().lower() for header, _, name in pairs},
        date_order=date_order,
        decimal=decimal,
        encoding=encoding,
    )


def _formulas(given: list[str] | None) -> dict[str, str]:
    pairs = [text.partition("=") for text in given or ()]
    if wrong := [name for name, _, formula in pairs if not formula]:
        raise UsageError(f"--session-field takes NAME=FORMULA, such as 'swing=std(returns)', not {wrong[0]!r}.")
    return {name.strip().lower(): formula.strip() for name, _, formula in pairs}


def _items(given: list[str] | None) -> list[str]:
    return [item.strip() for text in given or () for item in text.split(",") if item.strip()]


def _periods(market: "Market") -> dict[str, dict[str, Any]]:
    """Empty if the market is too short to search."""
    from sim_adapters.market.periods import MIN_SEALED_AT

    periods = dataclasses.asdict(market.periods()) if market.seal() >= MIN_SEALED_AT else {}
    return {
        name: {"first": str(period["first"]), "last": str(period["last"]), "days": period["stop"] - period["start"]}
        for name, period in periods.items()
        if period
    }


def _summary(market: "Market") -> dict[str, Any]:
    return {
        "name": market.name,
        "synthetic": market.synthetic,
        "symbols": market.shape[1],
        "first_date": str(market.dates[0]),
        "last_date": str(market.dates[-1]),
        "rows": market.rows,
        "days": market.shape[0],
        "holdout_start": str(market.holdout_start),
        "back_adjusted": market.back_adjusted,
        "default_universe": market.default_universe,
        "periods": _periods(market),
        "fields": [dataclasses.asdict(field) for field in market.fields.values()],
        "notes": market.notes,
        "findings": market.contents.record.get("findings", {}),
    }


def _report(market: "Market", as_json: bool, *, fields: bool = True) -> None:
    summary = _summary(market)
    if as_json:
        for text in market.notes:
            note(text)
        emit(summary)
        return
    explain(
        "{name}: {symbols:,} stocks, {days:,} days from {first_date} to {last_date}, {rows:,} rows with a close.\n"
        "Sealed from {holdout_start}. The default universe is {default_universe}.".format(**summary)
    )
    if market.back_adjusted:
        say("Prices count as back-adjusted, so a search refuses alphas that depend on their level.")
    if periods := summary["periods"]:
        say()
        draw(table(["Period", "First", "Last", ">Days"], ([name, *span.values()] for name, span in periods.items())))
    else:
        say("There are too few days before the seal to search this market.")
    if fields:
        rows = ((it.name, it.kind, f"{it.coverage:.0%}", it.description) for it in market.fields.values())
        say("\n".join(["", *map(clipped, table_lines(["Field", "Kind", ">Coverage", "Description"], rows))]))
    if market.notes:
        say()
    for text in market.notes:
        explain(text, "- ")
