"""The options that `simulate` and `analyze` share: the market, a node of a run, and the settings of a backtest."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agonalpha.cli.output import note
from agonalpha.wording import shell_words

if TYPE_CHECKING:
    from agonalpha.backtest import BacktestSession
    from sim_adapters.market import Market

_DATE = "YYYY-MM-DD"

MarketOption = Annotated[
    Path | None, typer.Option(help="An imported market or a file. Default: the demo, or the run's.")
]
Run = Annotated[Path | None, typer.Option(help="Take this run's market, dates and costs, or its --node.")]
Node = Annotated[str | None, typer.Option(help="Take this node's alpha, with its own market, dates and settings.")]
Universe = Annotated[str | None, typer.Option(help="TOPn or ALL. Default: TOP1000, or all of fewer.")]
Delay = Annotated[int, typer.Option(help="Days from a signal's close to the close at which it is traded.")]
Decay = Annotated[int, typer.Option(help="Days over which the signal is averaged, the newest weighing most.")]
Neutralization = Annotated[str, typer.Option(help="NONE, MARKET, or a group such as SECTOR.")]
Truncation = Annotated[float, typer.Option(help="The largest share of the book in one stock; 0 for any.")]
Pasteurization = Annotated[str, typer.Option(help="ON: cross-sections see only the universe. Or OFF.")]
NanHandling = Annotated[str, typer.Option(help="ON: empty windows give 0, and groups fill gaps. Or OFF.")]
Start = Annotated[str | None, typer.Option("--start", metavar=_DATE, help="Default: the end of the warm-up.")]
End = Annotated[str | None, typer.Option("--end", metavar=_DATE, help="Default: the end of the search period.")]
CostBps = Annotated[float, typer.Option(help="What a dollar traded costs, in basis points.")]
BorrowBps = Annotated[float, typer.Option(help="What a dollar held short costs a year, in basis points.")]
Capital = Annotated[float | None, typer.Option(help="The book, long plus short. Adds market impact.")]
PriceLimit = Annotated[
    float | None, typer.Option(help="The daily price limit in percent; 0 for none. Default: as the data shows.")
]
MemoryMb = Annotated[int | None, typer.Option(min=1, help="The memory to stay within. Default: 1792.")]


def typed_settings(context: typer.Context) -> dict[str, Any]:
    """The settings that the user typed, so that a node keeps its own for the rest."""
    from sim_adapters.records import Settings

    sources = ((name, context.get_parameter_source(name)) for name in Settings.model_fields)
    return {name: context.params[name] for name, source in sources if source and source.name == "COMMANDLINE"}


def open_session(
    market: Path | None, run: Path | None, memory_mb: int, dialect: str | None, **settings: Any
) -> "BacktestSession":
    """A session for expressions on a market, or under the terms of a run."""
    from agonalpha.backtest import BacktestSession
    from sim_adapters.local.backtester import Backtester

    if not run:
        return BacktestSession(Backtester(open_noting(market), None, memory_mb), dialect, **settings)
    from agonalpha.analysis.reproduction import run_session
    from agonalpha.store.reader import Reader

    with closing(Reader(run)) as reader:
        return run_session(reader, market, memory_mb, dialect=dialect, **settings)


def open_noting(source: Path | None) -> "Market":
    """Open a market, and tell the user of what its import found."""
    from sim_adapters.importer.open import open_market
    from sim_adapters.market.store import is_store

    market = open_market(source)
    if source is not None and not is_store(source):  # It was imported just now, so its notes are news.
        for line in market.notes:
            note(line)
    elif market.notes:
        typed = shell_words("agonalpha", "data", "info", str(source or "demo"))
        note(f"The import left {len(market.notes)} notes on this market, which `{typed}` shows.")
    return market
