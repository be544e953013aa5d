"""`agonalpha forward` and `agonalpha stress`, and the options that they share with `positions`."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agonalpha.cli.output import DEFAULT_FOLDER, JsonFlag, RunOption, console, draw, emit, note, say, table
from agonalpha.cli.tables import check_destination, write_table
from agonalpha.store.folder import FORWARD
from agonalpha.store.records import Json
from sim_adapters.errors import UsageError

if TYPE_CHECKING:
    from agonalpha.forward.loop import Progress, Watch

MEMBERS_SHOWN, PROBLEMS_SHOWN = 15, 3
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
    as_json: JsonFlag = False,
) -> None:
    """Trade a run through history, one day at a time. Sealed days count as an opening. Repeat it to resume."""
    from agonalpha.forward.report import walk_forward
    from agonalpha.outputs import replacing

    inputs = inputs_of_loop(run, config, market)
    if weights:
        check_destination(weights, inputs)
    if ledger:
        check_file(ledger, ".jsonl", inputs)
    keys = {"start": start, "preset": preset, "every": every, "refit": refit, "nodes": nodes}
    with loop_progress() as watch:
        done = walk_forward(run, config, market=market, end=end, watch=watch, screener=screener, trader=trader, **keys)
    if weights:
        write_table(done.weights, weights)
    if ledger:
        with replacing(ledger) as draft, draft.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(f"{json.dumps(line)}\n" for line in done.ledger())
        note(f"Wrote {ledger}")
    (emit if as_json else _draw_forward)(done.summary)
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
    as_json: JsonFlag = False,
) -> None:
    """Trade a run through synthetic futures of its market. It opens no hold-out."""
    from agonalpha.forward.stress import stress as run_stress
    from agonalpha.outputs import replacing

    if out:
        check_file(out, ".svg", inputs_of_loop(run, config, market))
    keys = {"preset": preset, "every": every, "refit": refit, "nodes": nodes, "screener": screener, "trader": trader}
    with loop_progress() as watch:
        done = run_stress(run, config, worldlines=worldline or (), seed=seed, market=market, watch=watch, **keys)
    (emit if as_json else _draw_stress)(done.summary)
    with replacing(chart := out or run / FORWARD / "stress.svg") as draft:
        draft.write_text(done.chart(), encoding="utf-8")
    note(f"Wrote {chart}")
    raise typer.Exit(not all(row["audit"]["ok"] for row in done.summary["worldlines"]))


def inputs_of_loop(run: Path, *given: Path | str | None) -> list[Path | str | None]:
    """What a loop's outputs must not replace: those files, and the run's own inputs."""
    from agonalpha.outputs import inputs_of
    from agonalpha.store.reader import stored_meta

    return [*given, *inputs_of(stored_meta(run))]


def check_file(path: Path, suffix: str, inputs: list[Path | str | None]) -> None:
    """Refuse before the work is done an output of another kind, or one that would replace an input."""
    from agonalpha.outputs import check_output

    if path.suffix.lower() != suffix or path.is_dir():
        raise UsageError(f"Cannot write to {path}. Name a file that ends in {suffix}.")
    check_output(path, inputs)


@contextmanager
def loop_progress() -> "Iterator[Watch]":
    """Show a loop's progress on standard error: one live line on a terminal, and a line now and then elsewhere."""

    def words(at: "Progress") -> str:
        return f"{at.market}: {at.date}, {at.done:,} of {at.days:,} days, {at.doing}"

    if sys.stderr.isatty():
        from rich.text import Text

        from agonalpha.wording import plain

        with console(stderr=True).status("Loading") as status:
            yield lambda at: status.update(Text(plain(words(at))))
        return
    shown = time.monotonic()

    def show(at: "Progress") -> None:
        nonlocal shown
        if at.doing != "trading" or at.done == at.days or time.monotonic() - shown > _LINE_EVERY:
            note(words(at))
            shown = time.monotonic()

    yield show


def _draw_forward(found: Json) -> None:
    period, settings, done = found["period"], found["settings"], found["activity"]
    refits = f"refitted every {settings['refit']} days" if settings["refit"] else "never refitted"
    how = "under the contract of FORESIGHT-9" if settings["preset"] == "foresight" else refits
    say(f"{found['market']}, {period['first']} to {period['last']}, {how}.")
    say(f"All figures are after costs of {found['cost_bps']:g} bps of each dollar traded.\n")
    books = [found, found["frozen"], found["reference"]]
    years = zip(
        *([*book["yearly"], book] if book else [None] * (len(found["yearly"]) + 1) for book in books), strict=True
    )
    headers = ["", ">Sharpe", ">Returns", ">Drawdown", ">Traded"]
    headers += [f">{name} {figure}" for name in ("Frozen", "Reference") for figure in ("Sharpe", "returns")]
    rows = (
        [
            own.get("year", "All"),
            *_cells(own, "net_sharpe", "net_returns", "drawdown", "traded"),
            *(cell for other in others for cell in _cells(other, "net_sharpe", "net_returns")),
        ]
        for own, *others in years
    )
    draw(table(headers, rows))
    say("\nFrozen is the run's portfolio and costs, as in `holdout`. The reference is the universe in equal weights.")
    _draw_members(found["members"])
    say(
        f"\n{done['placed']:,} proposals were placed, {done['skipped']:,} skipped and {done['failed']:,} failed. "
        f"The exchange refused {done['refused_orders']:,} orders. Refits: {done['refits']}. Nodes mined: "
        f"{done['mined']}. Admissions: {done['admissions']}. Evictions: {done['evictions']}."
    )
    _draw_troubles(found, "")
    if found["audit"]["ok"]:
        say(f"The audit passed: library, ensemble and holdings agree at all {found['audit']['decisions']:,} decisions.")
    say(f"Openings of the hold-out so far: {len(found['holdout']['openings'])}. Journal: {found['journal']}")
    for caveat in found["caveats"]:
        say(caveat)


def _draw_members(members: list[Json]) -> None:
    if not members:
        say("\nNo signal was ever admitted.")
        return
    shown, decayed = members[:MEMBERS_SHOWN], sum(row["decayed"] for row in members)
    say(
        f"\n{len(shown)} of {len(members)} signals, of which {decayed} have decayed. ICs are daily rank correlations.\n"
    )
    rows = (
        [
            row["name"],
            *_cells(row, "weight", "promised_ic", "ic", "recent_ic"),
            ", ".join(filter(None, ("decayed" * row["decayed"], row["evicted"] and f"evicted {row['evicted']}"))),
            row["expression"],
        ]
        for row in shown
    )
    draw(table(["Signal", ">Weight", ">Promised IC", ">Since", ">Last year", "", "Expression"], rows))


def _draw_troubles(found: Json, where: str) -> None:
    audit = found["audit"]
    if audit["without_ensemble"]:
        say(f"{where}{audit['without_ensemble']:,} decisions had no ensemble, so the book held no view.")
    for failure in found["failures"][:PROBLEMS_SHOWN]:
        say(f"{where}{failure['date']}: the stage {failure['stage']} failed, so no order went. {failure['reason']}")
    for problem in audit["problems"][:PROBLEMS_SHOWN]:
        say(f"{where}{problem['date']}: the audit FAILED. {problem['message']}")


def _draw_stress(found: Json) -> None:
    def cells(book: Json) -> list[str | None]:
        own = _cells(book, "net_returns", "drawdown", "net_sharpe")
        return [*own, *_cells(book["reference"], "net_returns", "drawdown")]

    rows = [[row["name"], *cells(row), "ok" if row["audit"]["ok"] else "FAILED"] for row in found["worldlines"]]
    rows += [[f"The {name}", *cells(found[name]), ""] for name in ("median", "worst") if len(found["worldlines"]) > 1]
    say("Returns are a year, after costs. The reference is the universe in equal weights.\n")
    headers = ["Synthetic worldline", ">Returns", ">Drawdown", ">Sharpe", ">Reference returns", ">Reference drawdown"]
    draw(table([*headers, "Audit"], rows))
    say()
    for row in found["worldlines"]:
        _draw_troubles(row, f"{row['name']}, ")
    for caveat in found["caveats"]:
        say(caveat)


def _cells(row: Json | None, *keys: str) -> list[str | None]:
    shapes = {"net_sharpe": ".2f", "weight": "+.3f"} | dict.fromkeys(("promised_ic", "ic", "recent_ic"), "+.4f")
    return [None if not row or row[key] is None else format(row[key], shapes.get(key, ".1%")) for key in keys]
