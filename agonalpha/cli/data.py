"""`agonalpha data import` and `agonalpha data info`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from agonalpha.cli.output import JsonFlag, emit, say

app = typer.Typer(no_args_is_help=True, help="Import and describe markets.")


@app.command("import")
def import_(
    sources: Annotated[list[Path], typer.Argument(metavar="SRC...", help="Files, folders or a Qlib store.")],
    out: Annotated[Path, typer.Option(help="The folder of the market.")],
    groups: Annotated[Path | None, typer.Option(help="A table of each symbol's sector and other groups.")] = None,
    holdout_start: Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"])] = None,
    as_json: JsonFlag = False,
) -> None:
    """Import files, folders or a Qlib store into a market."""
    from sim_adapters.local.importer import ImportOptions, import_market

    market = import_market(sources, out, ImportOptions(groups, holdout_start=holdout_start and holdout_start.date()))
    emit({"symbols": market.shape[1]}) if as_json else say(repr(market))


@app.command()
def info(market: Annotated[str, typer.Argument(help="A market, or `demo`.")] = "demo") -> None:
    """Describe a market."""
    from sim_adapters.local.market import open_market

    say(repr(open_market(market)))
