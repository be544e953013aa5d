"""The `agonalpha` command."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from agonalpha.cli.expressions import ExpressionCommand
from agonalpha.cli.output import note, say
from sim_adapters.errors import AgonAlphaError, UsageError

_COMMANDS = (
    *("serve", "status", "show", "alphas", "holdout", "view", "export", "verify", "replay", "simulate", "analyze"),
    *("lint", "init", "check", "submit", "forward", "positions", "stress", "compare", "mcp"),
)
"""Each is a function in the module of its name, but `stress` is in `forward`."""
_GROUPS = ("tree", "data", "brain", "sim")
"""Each is the `app` of the module of its name."""


class _Commands(Mapping[str, Any]):
    """The commands by name. Each is imported when it is asked for, so that none pays for loading the others."""

    def __iter__(self) -> Iterator[str]:
        return iter(_COMMANDS + _GROUPS)

    def __len__(self) -> int:
        return len(_COMMANDS + _GROUPS)

    def __getitem__(self, name: str) -> Any:
        if name not in _COMMANDS + _GROUPS:
            raise KeyError(name)
        module = import_module(f"agonalpha.cli.{'forward' if name == 'stress' else name}")
        parent = typer.Typer(rich_markup_mode=None)
        if name in _GROUPS:
            parent.add_typer(module.app, name=name)
        else:
            command = getattr(module, name)
            parent.command(
                cls=ExpressionCommand if name in ("simulate", "analyze", "lint") else None,
                short_help=command.__doc__.partition(".")[0] + ".",
            )(command)
        return typer.main.get_group(parent).commands[name]


class _Application(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands = _Commands()  # type: ignore[assignment]


app = typer.Typer(
    cls=_Application, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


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
    # We use no plug-in of pydantic's, and looking for them reads the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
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
