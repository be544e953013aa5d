"""`agonalpha forward` and `agonalpha stress`, and the options that they share with `positions`."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agonalpha.cli.files import check_destination, write_table
from agonalpha.cli.findings import costs_paid, luck_in_words
from agonalpha.cli.output import (
    DEFAULT_FOLDER,
    JsonFlag,
    RunOption,
    VerboseFlag,
    clipped,
    console,
    draw,
    emit,
    explain,
    figure,
    note,
    one_line,
    say,
    say_steps,
    table,
    table_lines,
)
from agonalpha.store.folder import FORWARD
from agonalpha.store.records import Json
from agonalpha.wording import command, counted, loop_in_words, plain

if TYPE_CHECKING:
    from agonalpha.forward.loop import Progress, Watch

MEMBERS_SHOWN, PROBLEMS_SHOWN = 8, 3
_LINE_EVERY = 5.0
"""Seconds between two lines of progress, where standard error is no terminal."""

LoopFile = Annotated[Path | None, typer.Argument(help="A YAML file of the loop's settings. Flags override it.")]
Market = Annotated[str | None, typer.Option(help="The run's market, if it has moved, or a longer copy of it.")]
Start = Annotated[str | None, typer.Option(help="The loop's first day, as YYYY-MM-DD.  [default: the hold-out's]")]
Preset = Annotated[str | None, typer.Option(help="`foresight` is the contract of FORESIGHT-9.")]
Every = Annotated[int | None, typer.Option(help="Trading days between decisions.  [default: 1, or the preset's]")]
Refit = Annotated[int | None, typer.Option(help="Trading days between refits; 0 for none.  [default: 250]")]
Nodes = Annotated[int | None, typer.Option(help="Nodes to mine before each refit.  [default: 0]")]
Screener = Annotated[str | None, typer.Option(help="A model that chooses the ensemble.  [default: code]")]
Trader = Annotated[str | None, typer.Option(help="A model that sets exposure and breadth.  [default: code]")]


def forward(
    config: LoopFile = None,
    run: RunOption = DEFAULT_FOLDER,
    market: Market = None,
    start: Start = None,
    end: Annotated[str | None, typer.Option(help="The last day.  [default: the market's]")] = None,
    preset: Preset = None,
    every: Every = None,
    refit: Refit = None,
    nodes: Nodes = None,
    screener: Screener = None,
    trader: Trader = None,
    weights: Annotated[Path | None, typer.Option(help="Write the weights held to .parquet or .csv.")] = None,
    ledger: Annotated[Path | None, typer.Option(help="Write each day's fills and decision to .jsonl.")] = None,
    verbose: VerboseFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Trade a run through history, one day at a time. Sealed days count as an opening. Repeat it to resume."""
    from agonalpha.forward.report import walk_forward
    from agonalpha.outputs import replacing

    check_destination(weights, run, config, market)
    check_destination(ledger, run, config, market, suffixes=[".jsonl"])
    keys = {"start": start, "preset": preset, "every": every, "refit": refit, "nodes": nodes}
    with loop_progress() as watch:
        done = walk_forward(run, config, market=market, end=end, watch=watch, screener=screener, trader=trader, **keys)
    if weights:
        write_table(done.weights, weights)
    if ledger:
        with replacing(ledger) as draft, draft.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(f"{json.dumps(line)}\n" for line in done.ledger())
        note(f"Wrote {ledger}")
    if as_json:
        emit(done.summary)
    else:
        _draw_forward(done.summary, run)
        shared = _typed(config, market=market, **keys, screener=screener, trader=trader)
        stressed = _typed(config, market=market, preset=preset, every=every, screener=screener, trader=trader)
        say_steps(
            [
                ("Try it in invented futures", command(run, "stress", *stressed)),
                ("Get the next close's weights", command(run, "positions", *shared)),
            ]
        )
    raise typer.Exit(not done.summary["audit"]["ok"])


def stress(
    config: LoopFile = None,
    run: RunOption = DEFAULT_FOLDER,
    worldline: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME|FILE", help="A built-in worldline or a manifest. Repeat it.  [default: all nine]"),
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Draw other paths between the same anchors.")] = None,
    market: Market = None,
    preset: Preset = None,
    every: Every = None,
    refit: Annotated[
        int | None, typer.Option(help="Trading days between refits; 0 for none.  [default: one, on the real days]")
    ] = None,
    nodes: Nodes = None,
    screener: Screener = None,
    trader: Trader = None,
    out: Annotated[Path | None, typer.Option(help="The chart's file.  [default: RUN/forward/stress.svg]")] = None,
    verbose: VerboseFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Trade a run through synthetic futures of its market. It opens no hold-out."""
    from agonalpha.forward.stress import stress as run_stress
    from agonalpha.outputs import replacing

    check_destination(out, run, config, market, suffixes=[".svg"])
    keys = {"preset": preset, "every": every, "refit": refit, "nodes": nodes, "screener": screener, "trader": trader}
    with loop_progress() as watch:
        done = run_stress(run, config, worldlines=worldline or (), seed=seed, market=market, watch=watch, **keys)
    (emit if as_json else _draw_stress)(done.summary)
    with replacing(chart := out or run / FORWARD / "stress.svg") as draft:
        draft.write_text(done.chart(), encoding="utf-8")
    note(f"Wrote {chart}")
    raise typer.Exit(not all(row["audit"]["ok"] for row in done.summary["worldlines"]))


def _typed(config: Path | None, **options: object) -> list[str]:
    """The words that give another command the same loop."""
    given = (word for name, value in options.items() if value is not None for word in (f"--{name}", str(value)))
    return [*([str(config)] if config else []), *given]


@contextmanager
def loop_progress() -> "Iterator[Watch]":
    """Show a loop's progress on standard error: one live line on a terminal, and a line now and then elsewhere."""

    def words(at: "Progress") -> str:
        return f"{at.market}: {at.date}, {at.done:,} of {at.days:,} days, {at.doing}"

    if sys.stderr.isatty():
        from rich.text import Text

        with console(stderr=True).status("Loading") as status:
            yield lambda at: status.update(Text(plain(words(at))))
        return
    shown = time.monotonic()

    def show(at: "Progress") -> None:
        nonlocal shown
        if at.done == at.days or time.monotonic() - shown > _LINE_EVERY:
            note(words(at))
            shown = time.monotonic()

    yield show


def _draw_forward(found: Json, run: Path) -> None:
    from agonalpha.store.reader import stored_meta

    settings, done = found["settings"], found["activity"]
    explain(f"{found['market']}, {loop_in_words(found)}.")
    say()
    books = [found, found["frozen"], found["reference"]]
    years = zip(
        *([*book["yearly"], book] if book else [None] * (len(found["yearly"]) + 1) for book in books), strict=True
    )
    headers = ["", ">Days", ">Net\nSharpe", ">Net\nreturns", ">Drawdown", ">Traded\na day"]
    headers += [f">{name}\n{what}" for name in ("Frozen", "Reference") for what in ("Sharpe", "returns")]
    rows = (
        [
            own.get("year", "All"),
            *_cells(own, "days", "net_sharpe", "net_returns", "drawdown", "traded"),
            *(cell for other in others for cell in _cells(other, "net_sharpe", "net_returns")),
        ]
        for own, *others in years
    )
    draw(table(headers, rows))
    terms = {} if settings["preset"] == "foresight" else dict(stored_meta(run)["platform"])
    explain(
        f"\nAll figures pay {costs_paid(terms | {'cost_bps': found['cost_bps']})}. Returns are a year's. Frozen is the "
        "run's portfolio without refits, and the reference is the universe in equal weights. "
        + luck_in_words(found["days"])
    )
    _draw_members(found["members"])
    explain(
        f"\nDecisions: {done['placed']:,} placed, {done['skipped']:,} skipped, {done['failed']:,} failed. "
        f"The exchange refused {counted(done['refused_orders'], 'order')}. {counted(done['refits'], 'refit')}, with "
        f"{counted(done['mined'], 'node')} mined, {counted(done['admissions'], 'admission')} and "
        f"{counted(done['evictions'], 'eviction')}."
    )
    _draw_troubles(found, "")
    if found["audit"]["ok"]:
        say(f"The audit passed: library, ensemble and holdings agree at all {found['audit']['decisions']:,} decisions.")
    say(f"Openings of the hold-out so far: {len(found['holdout']['openings'])}. Journal: {found['journal']}")
    for caveat in found["caveats"]:
        explain(caveat)


def _draw_members(members: list[Json]) -> None:
    if not members:
        say("\nNo signal was ever admitted.")
        return
    shown = [row for row in members if row["weight"] or row["origin"] != "classic"][:MEMBERS_SHOWN]
    decayed = sum(row["decayed"] for row in members)
    say(f"\n{len(shown)} of {counted(len(members), 'signal')}, the search's own first. In all, {decayed} have decayed.")
    rows = (
        [
            *_cells(row, "weight", "promised_ic", "ic", "recent_ic"),
            f"evicted {row['evicted']}" if row["evicted"] else "decayed" * row["decayed"],
            one_line(row["expression"]),
        ]
        for row in shown
    )
    headers = [">Weight", ">Promised\nrank IC", ">Rank IC\nsince", ">In the\nlast year", "", "Expression"]
    say("\n".join(map(clipped, table_lines(headers, rows))))


def _draw_troubles(found: Json, where: str) -> None:
    audit = found["audit"]
    if audit["without_ensemble"]:
        explain(f"{where}{audit['without_ensemble']:,} decisions had no ensemble, so the book held no view.")
    for failure in found["failures"][:PROBLEMS_SHOWN]:
        explain(f"{where}{failure['date']}: the stage {failure['stage']} failed, so no order went. {failure['reason']}")
    for problem in audit["problems"][:PROBLEMS_SHOWN]:
        explain(f"{where}{problem['date']}: the audit FAILED. {problem['message']}")


def _draw_stress(found: Json) -> None:
    def cells(book: Json) -> list[str | None]:
        own = _cells(book, "net_returns", "drawdown", "net_sharpe")
        return [*own, *_cells(book["reference"], "net_returns", "drawdown")]

    rows = [[row["name"], *cells(row), "ok" if row["audit"]["ok"] else "FAILED"] for row in found["worldlines"]]
    rows += [[f"The {name}", *cells(found[name]), ""] for name in ("median", "worst") if len(found["worldlines"]) > 1]
    headers = [">Net\nreturns", ">Drawdown", ">Net\nSharpe", ">Reference\nreturns", ">Reference\ndrawdown"]
    draw(table(["Synthetic worldline", *headers, "Audit"], rows))
    say("\nReturns are a year's, after costs. The reference is the universe in equal weights.")
    for row in found["worldlines"]:
        _draw_troubles(row, f"{row['name']}, ")
    for caveat in found["caveats"]:
        explain(caveat)


def _cells(row: Json | None, *keys: str) -> list[str | None]:
    shapes = {"net_sharpe": ".2f", "weight": "+.1%", "days": ","}
    shapes |= dict.fromkeys(("promised_ic", "ic", "recent_ic"), "+.4f")
    return [figure(row, key, shapes.get(key, ".1%")) for key in keys]
