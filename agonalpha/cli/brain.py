"""`agonalpha brain login` and `agonalpha brain sync`."""

import os
import sys
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agonalpha.cli.output import JsonFlag, emit, note, say
from sim_adapters.errors import StopError, UsageError

if TYPE_CHECKING:
    from agonalpha.config.simulator import SimulatorConfig

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="The WorldQuant BRAIN account.")

ConfigArgument = Annotated[Path | None, typer.Argument(help="A YAML file whose simulator has kind: brain.")]
RunOption = Annotated[Path | None, typer.Option(help="Take the simulator from this run.  [default: runs/default]")]
UrlOption = Annotated[str | None, typer.Option(help="The API's origin.  [default: BRAIN's own]")]


@app.command()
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

    section = _section(config, run, {"url": url})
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


@app.command()
def sync(
    config: ConfigArgument = None,
    run: RunOption = None,
    url: UrlOption = None,
    region: Annotated[str | None, typer.Option(help="[default: the account's first]")] = None,
    universe: Annotated[str | None, typer.Option(help="[default: the region's first]")] = None,
    delay: Annotated[int | None, typer.Option(help="[default: 1]")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Fetch the account's operators, fields, settings and submitted alphas anew, and cache them."""
    import asyncio

    from sim_adapters.brain.account import AccountCatalogue
    from sim_adapters.brain.replies import choices_of

    section = _section(config, run, {"url": url, "region": region, "universe": universe, "delay": delay})

    async def fetch() -> AccountCatalogue:
        async with aclosing(section.brain()) as simulator:
            return await simulator.sync(refresh=True, progress=note)

    offered = asyncio.run(fetch())
    platform, catalogue = offered.platform, offered.platform.catalogue
    regions = {
        name: {key: choices_of(offered.settings, key, name) for key in ("universe", "delay", "neutralization")}
        for name in choices_of(offered.settings, "region")
    }
    scope = platform.settings.model_dump(include={"region", "universe", "delay"})
    counts = {
        "operators": len(catalogue.operators),
        "fields": len(catalogue.fields),
        "submitted": len(platform.library),
    }
    for text in platform.notes:
        note(text)
    if as_json:
        emit(scope | counts | {"by_signature": sorted(catalogue.signatures), "regions": regions})
        return
    held = "{operators} operators, {fields} fields, {submitted} submitted alphas".format(**counts)
    say(f"{scope['region']} {scope['universe']}, delay {scope['delay']}: {held}.")
    if catalogue.signatures:
        say(f"Checked by their published signatures alone: {', '.join(sorted(catalogue.signatures))}.")
    for name, allowed in regions.items():
        say(f"{name}: " + "; ".join(f"{key} {', '.join(map(str, values))}" for key, values in allowed.items()))


def _section(file: Path | None, run: Path | None, flags: dict[str, Any]) -> "SimulatorConfig":
    """The simulator of the file or the run. With neither named, and no default run on BRAIN, the defaults."""
    from agonalpha.config.loading import load_config

    config = load_config(file, {"run": run and run.absolute()})
    if config.simulator.kind != "brain" and (file or run):
        raise UsageError(f"{file or run} does not use BRAIN. Set `simulator: {{kind: brain}}`, or name another.")
    given = config.simulator.model_dump() if config.simulator.kind == "brain" else {"kind": "brain"}
    overrides = {f"simulator.{key}": value for key, value in flags.items()}
    return load_config({"run": config.run, "simulator": given}, overrides).simulator
