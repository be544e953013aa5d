"""The `agonalpha` command."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated

import typer

from agonalpha.cli import (
    alphas,
    analyze,
    brain,
    check,
    compare,
    data,
    export,
    forward,
    holdout,
    init,
    lint,
    mcp,
    positions,
    replay,
    serve,
    show,
    sim,
    simulate,
    status,
    submit,
    tree,
    verify,
    view,
)
from agonalpha.cli.expressions import ExpressionCommand
from agonalpha.cli.output import note, say
from sim_adapters.errors import AgonAlphaError, UsageError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    *(serve.serve, status.status, show.show, alphas.alphas, holdout.holdout, view.view, export.export, verify.verify),
    *(replay.replay, simulate.simulate, analyze.analyze, lint.lint, init.init, check.check, submit.submit),
    *(forward.forward, positions.positions, forward.stress, compare.compare, mcp.mcp),
):
    app.command(
        cls=ExpressionCommand if command in (simulate.simulate, analyze.analyze, lint.lint) else None,
        short_help=(command.__doc__ or "").partition(".")[0] + ".",
    )(command)
for name, group in (("tree", tree), ("data", data), ("brain", brain), ("sim", sim)):
    app.add_typer(group.app, name=name)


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
    """Run the command, and turn an error that can be explained into a message and an exit status."""
    # Our threads take every core themselves, and a BLAS that spins beside them only slows them down.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Loading the compiler makes a great many objects and no garbage, so the collector may look less often.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="agonalpha")
    except (AgonAlphaError, OSError) as error:
        note(f"Error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
