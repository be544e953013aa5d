"""`agonalpha serve`."""

import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agonalpha.cli.init import note_unread
from agonalpha.cli.output import JsonFlag, MarketOption, VerboseFlag, emit, locate_market, note, unless_closed
from agonalpha.cli.view import PortOption
from sim_adapters.scoring.costs import DEFAULT_COST_BPS

if TYPE_CHECKING:
    from agonalpha.config.model import Config
    from agonalpha.web.hosting import Dashboard


def serve(
    config: Annotated[Path | None, typer.Argument(help="A YAML file. Flags override it.")] = None,
    run: Annotated[Path | None, typer.Option(help="The run folder.  [default: runs/default]")] = None,
    from_run: Annotated[
        Path | None, typer.Option("--from", help="Begin a new run from this run's alphas, by default on its market.")
    ] = None,
    market: MarketOption = None,
    universe: Annotated[str | None, typer.Option(help="TOPn or ALL.  [default: TOP1000]")] = None,
    workers: Annotated[int | None, typer.Option(help="Pipelines at once.  [default: 10]")] = None,
    nodes: Annotated[int | None, typer.Option(help="Nodes in all.  [default: 100, if no budget is given]")] = None,
    simulations: Annotated[int | None, typer.Option(help="Simulations in all.")] = None,
    seed: Annotated[int | None, typer.Option(help="Seeds the proposer.  [default: 0]")] = None,
    holdout_start: Annotated[str | None, typer.Option(help="The first sealed day, as YYYY-MM-DD.")] = None,
    start: Annotated[str | None, typer.Option(help="The first day to search.  [default: after the warm-up]")] = None,
    cost_bps: Annotated[
        float | None, typer.Option(help=f"Basis points that a dollar traded costs.  [default: {DEFAULT_COST_BPS:g}]")
    ] = None,
    borrow_bps: Annotated[
        float | None, typer.Option(help="Basis points a year that a dollar held short costs.")
    ] = None,
    capital: Annotated[float | None, typer.Option(help="The book, long plus short. Adds market impact.")] = None,
    price_limit: Annotated[
        float | None, typer.Option(help="The daily price limit in percent; 0 for none.  [default: as the data shows]")
    ] = None,
    long_only: Annotated[
        bool, typer.Option("--long-only", help="Hold the universe with a tilt, and no shorts.")
    ] = False,
    preset: Annotated[str | None, typer.Option(help="`paper` is the published method.")] = None,
    port: PortOption = None,
    no_web: Annotated[bool, typer.Option("--no-web", help="Serve no dashboard.")] = False,
    verbose: VerboseFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a search, or resume one, until its budget is spent. Ctrl-C stops it without loss."""
    flags = {
        "run": run and run.absolute(),
        "from_run": from_run and from_run.absolute(),
        "workers": workers,
        "seed": seed,
        "preset": preset,
        "budget.nodes": nodes,
        "budget.simulations": simulations,
        "simulator.market": locate_market(market),
        "simulator.universe": universe,
        "simulator.holdout_start": holdout_start,
        "simulator.start": start,
        "simulator.cost_bps": cost_bps,
        "simulator.borrow_bps": borrow_bps,
        "simulator.capital": capital,
        "simulator.price_limit": price_limit,
        "portfolio.long_only": long_only or None,
    }
    stops: list[int] = []
    for name in ("SIGINT", "SIGTERM", "SIGBREAK", "SIGHUP"):
        if hasattr(signal, name) and (name != "SIGHUP" or signal.getsignal(signal.SIGHUP) != signal.SIG_IGN):  # nohup
            signal.signal(getattr(signal, name), lambda number, _: stops.append(number))
    from agonalpha.config.loading import load_config
    from agonalpha.web.hosting import Dashboard

    loaded = load_config(config, flags)
    if config is None:
        note_unread("serve")
    dashboard = Dashboard(loaded.run, port)
    try:
        _search(loaded, None if no_web else dashboard, stops)
        with unless_closed(sys.stdout):
            _report(loaded.run, as_json)
    finally:
        dashboard.close()


def _search(config: "Config", dashboard: "Dashboard | None", stops: list[int]) -> None:
    """Search until done or until a signal is added to `stops`. The dashboard opens once there is a run to show."""
    import asyncio

    from agonalpha.cli.progress import progress
    from agonalpha.daemon.start import search

    async def until_stopped() -> None:
        awaiting_replies = asyncio.Event()
        with progress(config) as show:

            def watch(event: Mapping[str, Any]) -> None:
                show(event)
                if event["type"] == "stopping":
                    awaiting_replies.set()
                if dashboard and event["type"] == "start":
                    show({"type": "address", "line": dashboard.open()})

            task = asyncio.create_task(search(config, watch=watch))
            # A signal stops the search. A further Ctrl-C counts only while it waits for a model's replies.
            for is_asked in (lambda: stops, lambda: awaiting_replies.is_set() and signal.SIGINT in stops[1:]):
                while not is_asked() and not task.done():
                    await asyncio.wait([task], timeout=0.1)
                task.cancel()
            await asyncio.wait([task])
        if not task.cancelled():
            task.result().close()

    # A kernel's thread needs the interpreter for a moment between kernels, and should not queue 5 ms for it.
    sys.setswitchinterval(0.0005)
    asyncio.run(until_stopped())


def _report(folder: Path, as_json: bool) -> None:
    from agonalpha.cli.summary import draw_summary
    from agonalpha.run import open_run
    from agonalpha.store.reader import stored_meta

    if not stored_meta(folder):
        note("Stopped before the search began.")
        return
    with suppress(ValueError):
        folder = folder.relative_to(Path.cwd())
    with open_run(folder) as run:
        status, findings = run.status(), run.findings(test=False)
    if as_json:
        emit({**status, **findings})
    else:
        draw_summary(status, findings)
