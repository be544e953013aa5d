"""What the `brain` commands share: how they find their account, and how they ask for consent."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agonalpha.cli.init import note_unread
from sim_adapters.errors import UsageError

if TYPE_CHECKING:
    from agonalpha.config.model import Config

ConfigArgument = Annotated[Path | None, typer.Argument(help="A YAML file whose simulator has kind: brain.")]
RunOption = Annotated[Path | None, typer.Option(help="Take the simulator from this run.  [default: runs/default]")]
UrlOption = Annotated[str | None, typer.Option(help="The API's origin.  [default: BRAIN's own]")]
RegionOption = Annotated[str | None, typer.Option(help="[default: the account's first]")]
UniverseOption = Annotated[str | None, typer.Option(help="[default: the region's first]")]
DelayOption = Annotated[int | None, typer.Option(help="[default: 1]")]
TagOption = Annotated[list[str] | None, typer.Option("--tag", help="Give the alphas this tag. May be repeated.")]
YesFlag = Annotated[bool, typer.Option("--yes", help="Do not ask.")]
TopOption = Annotated[int, typer.Option(min=0, max=10**9, help="How many to show; 0 for all.")]
IdeaOption = Annotated[str, typer.Option(help="Your own words on why the alpha earns, to open its description.")]


def account_config(file: Path | None, run: Path | None, flags: Mapping[str, Any]) -> "Config":
    """The configuration of the file or the run. With neither named, and no default run on BRAIN, the defaults.

    `flags` override keys of its `simulator`. A region that is given leaves the configured universe behind.
    """
    from agonalpha.config.loading import load_config

    if not file and not run:
        note_unread()
    config = load_config(file, {"run": run and run.absolute()})
    if config.simulator.kind != "brain" and (file or run):
        raise UsageError(f"{file or run} does not use BRAIN. Set `simulator: {{kind: brain}}`, or name another.")
    given: dict[str, Any] = config.simulator.model_dump() if config.simulator.kind == "brain" else {"kind": "brain"}
    if flags.get("region") and flags["region"].upper() != given.get("region"):
        given["universe"] = None
    overrides = {f"simulator.{key}": value for key, value in flags.items()}
    section = load_config({"run": config.run, "simulator": given}, overrides).simulator
    return config.model_copy(update={"simulator": section})


def split_config(arguments: Sequence[str] | None) -> tuple[Path | None, list[str]]:
    """The YAML file that a command's arguments may begin with, and the rest of them."""
    if arguments and arguments[0].lower().endswith((".yaml", ".yml")):
        return Path(arguments[0]), list(arguments[1:])
    return None, list(arguments or ())


def is_node(name: str) -> bool:
    """Whether an argument names a node. BRAIN's alpha ids have seven characters or more."""
    return name.isdecimal() and len(name) < 7


def confirmed(question: str) -> bool:
    """Ask on standard error. Only yes is consent."""
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
