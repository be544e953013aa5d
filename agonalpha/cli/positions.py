"""`agonalpha positions`."""

import csv
from pathlib import Path
from typing import Annotated

import typer

from agonalpha.cli import forward as loop
from agonalpha.cli.files import check_destination
from agonalpha.cli.output import (
    DEFAULT_FOLDER,
    JsonFlag,
    RunOption,
    VerboseFlag,
    draw,
    emit,
    explain,
    note,
    say,
    table,
    warn,
)
from agonalpha.store.records import Json
from agonalpha.wording import as_text, counted

SHOWN = 5
"""How many of the first rows, and of the last, the terminal shows of a long table."""
_POSITION_KEYS = ("symbol", "weight")
_ORDER_KEYS = ("symbol", "shares", "held", "after", "price", "value")


def positions(
    config: loop.LoopFile = None,
    run: RunOption = DEFAULT_FOLDER,
    market: loop.Market = None,
    holdings: Annotated[Path | None, typer.Option(help="A CSV file of what is held: symbol and shares.")] = None,
    capital: Annotated[float | None, typer.Option(help="The book, long plus short. Adds orders in shares.")] = None,
    lot: Annotated[int, typer.Option(min=1, help="Orders are multiples of so many shares.")] = 1,
    max_age: Annotated[int | None, typer.Option(min=0, help="Fail if the last close is more days ago.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="Write the orders, or else the weights, to .csv or .parquet.")
    ] = None,
    start: loop.Start = None,
    preset: loop.Preset = None,
    every: loop.Every = None,
    refit: loop.Refit = None,
    nodes: loop.Nodes = None,
    screener: loop.Screener = None,
    trader: loop.Trader = None,
    verbose: VerboseFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Give the target for the next close, and the orders that reach it. It shows no performance, and opens nothing."""
    from agonalpha.forward.positions import positions as next_positions

    check_destination(out, run, config, market, holdings)
    with loop.loop_progress() as watch:
        found = next_positions(
            run,
            config,
            market=market,
            holdings=holdings,
            capital=capital,
            lot=lot,
            max_age=max_age,
            watch=watch,
            start=start,
            preset=preset,
            every=every,
            refit=refit,
            nodes=nodes,
            screener=screener,
            trader=trader,
        )
    if out:
        _write(found, out)
    (emit if as_json else _draw)(found)
    for warning in found["warnings"]:
        warn(warning)
    raise typer.Exit(bool(found["decision"] and found["decision"]["failed"]))


def _write(found: Json, path: Path) -> None:
    """Each row names the close that it follows, so that nobody trades yesterday's file unawares."""
    from agonalpha.outputs import replacing

    rows, keys = (found["positions"], _POSITION_KEYS) if found["orders"] is None else (found["orders"], _ORDER_KEYS)
    columns = {key: [row[key] for row in rows] for key in keys} | {"as_of": [found["as_of"]] * len(rows)}
    with replacing(path) as draft:
        if path.suffix.lower() == ".csv":
            columns["symbol"] = list(map(as_text, columns["symbol"]))
            with draft.open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
        else:
            import pyarrow as pa
            from pyarrow import parquet

            parquet.write_table(pa.table(columns), draft)
    note(f"Wrote {path}")


def _draw(found: Json) -> None:
    held, orders, age = found["positions"], found["orders"], found["age_days"]
    longs, shorts = ([row["weight"] for row in held if row["weight"] * side > 0] for side in (1, -1))
    when = f" ({counted(age, 'day')} ago)" if age >= 0 else ""
    say(f"{found['market']}, after the close of {found['as_of']}{when}. The target for the next close:")
    say(f"{len(longs):,} long with {sum(longs):.1%} of the book, {len(shorts):,} short with {abs(sum(shorts)):.1%}.")
    if not (decision := found["decision"]):
        say("No decision is due at this close, so the loop places no order.")
    elif decision["outcome"] == "skipped":
        explain(f"The loop places no order: {decision['reason']}.")
    if orders is None:
        rows = [[it["symbol"], f"{it['weight']:.2%}", "halted" * it["halted"]] for it in held]
        _draw_ends(["Symbol", ">Weight", ""], rows)
        say("For orders in shares, add --capital, and --holdings if you hold any.")
        return
    say(f"{len(orders):,} orders, worth {sum(abs(it['value'] or 0) for it in orders):,.0f} at the last prices.")
    targets = {it["symbol"]: it for it in held}
    rows = [
        [
            *(it["symbol"], f"{it['shares']:+,}", f"{it['held']:,}", f"{it['after']:,}"),
            *(it["price"] and f"{it['price']:g}", f"{target['weight']:.2%}", "halted" * target["halted"]),
        ]
        for it in sorted(orders, key=lambda it: -(it["value"] or 0))
        for target in [targets.get(it["symbol"], {"weight": 0, "halted": False})]
    ]
    _draw_ends(["Symbol", ">Order", ">Held", ">After", ">Price", ">Target", ""], rows)


def _draw_ends(headers: list[str], rows: list[list[str]]) -> None:
    if rows:
        say()
        draw(table(headers, rows if len(rows) <= 3 * SHOWN else [*rows[:SHOWN], ["..."], *rows[-SHOWN:]]))
    if len(rows) > 3 * SHOWN:
        say(f"--out or --json gives all {len(rows):,}.")
