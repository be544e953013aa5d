"""`agonalpha serve`."""

import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from agonalpha.cli.output import JsonFlag, emit, note

LEADERS = 10


def serve(
    config: Annotated[Path | None, typer.Argument(help="A YAML file. Flags override it.")] = None,
    run: Annotated[Path | None, typer.Option(help="The run folder.  [default: runs/default]")] = None,
    market: Annotated[str | None, typer.Option(help="An imported market or a data file.  [default: demo]")] = None,
    universe: Annotated[str | None, typer.Option(help="TOPn or ALL.  [default: TOP1000]")] = None,
    workers: Annotated[int | None, typer.Option(help="Pipelines at once.  [default: 10]")] = None,
    nodes: Annotated[int | None, typer.Option(help="Nodes in all.  [default: 100, if no budget is given]")] = None,
    simulations: Annotated[int | None, typer.Option(help="Simulations in all.")] = None,
    seed: Annotated[int | None, typer.Option(help="Seeds the proposer.  [default: 0]")] = None,
    holdout_start: Annotated[str | None, typer.Option(help="The first sealed day, as YYYY-MM-DD.")] = None,
    preset: Annotated[str | None, typer.Option(help="`paper` is the published method.")] = None,
    no_web: Annotated[bool, typer.Option("--no-web", help="Serve no web page.", hidden=True)] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a search, or resume one, until its budget is spent. Ctrl-C stops it without loss."""
    flags = {
        "run": run and run.absolute(),
        "workers": workers,
        "seed": seed,
        "preset": preset,
        "budget.nodes": nodes,
        "budget.simulations": simulations,
        "simulator.market": market if market in (None, "demo") else Path(market).expanduser().absolute(),
        "simulator.universe": universe,
        "simulator.holdout_start": holdout_start,
    }
    stops: list[int] = []
    for name in ("SIGINT", "SIGTERM", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, _: stops.append(number))
    _report(_search(config, flags, stops), as_json)


def _search(file: Path | None, flags: Mapping[str, Any], stops: list[int]) -> Path:
    """Search until done or until `stops` is no longer empty, and give the run folder."""
    import asyncio

    from agonalpha.cli.progress import progress
    from agonalpha.config.loading import load_config
    from agonalpha.searching import search

    config = load_config(file, flags)

    async def until_stopped() -> None:
        with progress(config) as watch:
            task = asyncio.create_task(search(config, watch=watch))
            while not stops and not task.done():
                await asyncio.wait([task], timeout=0.1)
            task.cancel()
            await asyncio.wait([task])
        if not task.cancelled():
            task.result().close()

    # A kernel's thread needs the interpreter for a moment between kernels, and should not queue 5 ms for it.
    sys.setswitchinterval(0.0005)
    asyncio.run(until_stopped())
    return config.run


def _report(folder: Path, as_json: bool) -> None:
    from agonalpha.cli.status import draw_leaders, draw_status
    from agonalpha.run import open_run, stored_meta

    if not stored_meta(folder):
        note("Stopped before the search began.")
        return
    with open_run(folder) as run:
        status = run.status()
        library, others = run.leaders(LEADERS, accepted=True), run.leaders(LEADERS, accepted=False)
    if as_json:
        emit(status | {"alphas": library + others})
    else:
        draw_leaders(status, library, others)
        draw_status(status)
