"""The `agonalpha` command."""

import io
import os
import sys
from typing import Annotated

import typer

from agonalpha.cli import data, lint, replay, serve, show, simulate, status, tree
from agonalpha.cli.output import note, say
from sim_adapters.errors import AgonAlphaError, UsageError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(serve.serve)
app.command()(status.status)
app.add_typer(tree.app, name="tree")
app.command()(show.show)
app.command()(replay.replay)
app.command()(simulate.simulate)
app.command()(lint.lint)
app.add_typer(data.app, name="data")


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"agonalpha {version('agonalpha')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Discover trading signals with a tree search over proposer-reviewer tournaments."""


def main() -> None:
    # Our threads take every core themselves, and a BLAS that spins beside them only slows them down.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="agonalpha")
    except (AgonAlphaError, OSError) as error:
        note(f"Error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
