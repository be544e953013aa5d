"""`agonalpha brain login` and `agonalpha brain sync`."""

import os
import sys
from contextlib import aclosing
from typing import Annotated, Any

import typer

from agonalpha.cli.brain.options import (
    ConfigArgument,
    DelayOption,
    RegionOption,
    RunOption,
    UniverseOption,
    UrlOption,
    account_config,
)
from agonalpha.cli.output import JsonFlag, emit, note, say
from sim_adapters.errors import StopError


def login(
    config: ConfigArgument = None,
    run: RunOption = None,
    url: UrlOption = None,
    new: Annotated[bool, typer.Option("--new", help="Drop the stored login or face check, and begin again.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Sign in, with a face check if BRAIN asks for one. A search that is waiting for it goes on by itself."""
    import asyncio

    from sim_adapters.brain.session import FaceCheckError

    section = account_config(config, run, {"url": url}).simulator
    password = None
    if not os.environ.get(section.password_variable) and sys.stdin.isatty():
        password = typer.prompt("BRAIN password", hide_input=True, err=True)

    async def sign_in() -> dict[str, Any]:
        async with aclosing(section.brain(password)) as simulator:
            session = simulator.session
            try:
                done = await session.sign_in(refresh=new)
            except FaceCheckError as check:
                note(f"BRAIN asks for a face check. Do it in a browser, then press Enter here:\n  {check.url}")
                if not sys.stdin.readline():
                    raise StopError("The face check is still open. Run this command again in a terminal.") from None
                done = await session.finish_face_check()
            return {"url": session.transport.origin, "user": done.user, "permissions": done.permissions}

    found = asyncio.run(sign_in())
    if as_json:
        emit(found)
    else:
        say(f"Signed in to {found['url']} as {found['user']}.")


def sync(
    config: ConfigArgument = None,
    run: RunOption = None,
    url: UrlOption = None,
    region: RegionOption = None,
    universe: UniverseOption = None,
    delay: DelayOption = None,
    history: Annotated[
        bool, typer.Option("--history", help="Also enter its unsubmitted alphas in the ledger.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Fetch the account's operators, fields, settings and submitted alphas anew, and cache them."""
    import asyncio

    from sim_adapters.brain.account import AccountCatalogue

    flags = {"url": url, "region": region, "universe": universe, "delay": delay}
    section = account_config(config, run, flags).simulator

    async def fetch() -> AccountCatalogue:
        async with aclosing(section.brain()) as simulator:
            offered = await simulator.sync(refresh=True, progress=note)
            if history:
                note(f"{await simulator.account.import_history(note):,} unsubmitted alphas are in the ledger.")
            return offered

    offered = asyncio.run(fetch())
    platform, catalogue = offered.platform, offered.platform.catalogue
    regions = {
        name: {key: offered.allowed.choices(key, name) for key in ("universe", "delay", "neutralization")}
        for name in offered.allowed.choices("region")
    }
    scope = platform.settings.model_dump(include={"region", "universe", "delay"})
    counts = {
        "operators": len(catalogue.operators),
        "fields": len(catalogue.fields),
        "submitted": len(platform.library),
    }
    settable = sorted(offered.allowed.entries)
    for text in platform.notes:
        note(text)
    if as_json:
        emit(scope | counts | {"by_signature": sorted(catalogue.signatures), "regions": regions, "settings": settable})
        return
    held = "{operators} operators, {fields} fields, {submitted} submitted alphas".format(**counts)
    say(f"{scope['region']} {scope['universe']}, delay {scope['delay']}: {held}.")
    if catalogue.signatures:
        say(f"Checked by their published signatures alone: {', '.join(sorted(catalogue.signatures))}.")
    say(f"Settings: {', '.join(settable)}.")
    for name, allowed in regions.items():
        say(f"{name}: " + "; ".join(f"{key} {', '.join(map(str, values))}" for key, values in allowed.items()))
