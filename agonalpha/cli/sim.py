"""`agonalpha sim serve`."""

import os
import signal
from contextlib import aclosing, suppress
from datetime import datetime
from typing import Annotated

import typer

from agonalpha.cli.output import JsonFlag, MarketOption, emit, note, say
from sim_adapters.errors import UsageError

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="The local simulator as a server.")

_DAY = ["%Y-%m-%d"]


@app.command()
def serve(
    market: MarketOption = None,
    universe: Annotated[str | None, typer.Option(help="The universe to list first: TOPn or ALL.")] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8600,
    slots: Annotated[int | None, typer.Option(min=1, help="Simulations at once.  [default: 3, or 8]")] = None,
    latency: Annotated[float, typer.Option(min=0, max=86400, help="The least seconds that a simulation takes.")] = 0.0,
    quota: Annotated[int | None, typer.Option(min=0, help="Simulations a day.  [default: no limit]")] = None,
    multi: Annotated[bool, typer.Option("--multi", help="Allow multi-simulations.")] = False,
    consultant: Annotated[
        bool, typer.Option("--consultant", help="A consultant's account: its limits, checks and regions.")
    ] = False,
    production: Annotated[
        list[str] | None, typer.Option(help="An expression that others have submitted. May be repeated.")
    ] = None,
    session: Annotated[float, typer.Option(min=1, max=14400, help="The seconds that a login lasts.")] = 14400,
    start: Annotated[datetime | None, typer.Option(formats=_DAY, help="[default: the end of the warm-up]")] = None,
    end: Annotated[datetime | None, typer.Option(formats=_DAY, help="[default: the search period's end]")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Serve the local simulator behind BRAIN's HTTP protocol, until Ctrl-C.

    Any login works, unless AGONALPHA_SIM_LOGIN is set to EMAIL:PASSWORD.
    """
    import asyncio

    from agonalpha.brain_server.account import Account, ServerLimits
    from agonalpha.brain_server.app import application
    from agonalpha.brain_server.server import catalogue_of, listening
    from sim_adapters.brain.origin import is_loopback
    from sim_adapters.brain.simulator import CONSULTANT_SLOTS, ORDINARY_SLOTS
    from sim_adapters.local.simulator import LocalSimulator

    email, colon, password = os.environ.get("AGONALPHA_SIM_LOGIN", "").partition(":")
    if not colon and (email or not is_loopback(host)):
        raise UsageError("Set AGONALPHA_SIM_LOGIN to EMAIL:PASSWORD. Only a server on loopback can do without it.")
    login = (email, password) if colon else None
    if production and not consultant:
        raise UsageError("Only a consultant's alphas are compared with --production. Add --consultant.")
    slots, dates = (
        slots or (CONSULTANT_SLOTS if consultant else ORDINARY_SLOTS),
        (start and start.date(), end and end.date()),
    )
    limits = ServerLimits(
        slots, latency, quota, multi or consultant, login, session, *dates, consultant, tuple(production or ())
    )

    async def run() -> None:
        async with aclosing(LocalSimulator(market, universe)) as simulator:
            served = await catalogue_of(simulator, limits)
            name = served.platform.name
            for text in served.platform.notes:
                note(text)
            if served.warning:
                note(served.warning)
            if served.reads_holdout:
                note("These simulations read the hold-out. An alpha chosen by them has no unseen days left.")
            account = Account(simulator, served, limits)
            await account.fill_production()
            async with listening(application(account), host, port) as url:
                if as_json:
                    emit({"url": url, "market": name, "start": str(served.start), "end": str(served.end)})
                else:
                    say(f"Serving {name}, {served.start} to {served.end}, at {url}. Ctrl-C stops it.")
                stops: list[int] = []
                for number in (signal.SIGINT, signal.SIGTERM):
                    signal.signal(number, lambda number, _: stops.append(number))
                while not stops:
                    await asyncio.sleep(0.1)

    with suppress(KeyboardInterrupt):
        asyncio.run(run())
