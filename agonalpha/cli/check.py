"""`agonalpha check`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from agonalpha.cli.init import note_unread
from agonalpha.cli.output import JsonFlag, emit, say
from agonalpha.wording import counted


def check(
    config: Annotated[Path | None, typer.Argument(help="A YAML file.")] = None,
    ping: Annotated[bool, typer.Option("--ping", help="Also call each model once, and sign in to BRAIN.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Report every problem in a configuration at once. Nothing is written."""
    import asyncio

    from agonalpha.daemon.preflight import check_config

    outcomes = asyncio.run(check_config(config, ping=ping))
    problems = sum(outcome.status == "problem" for outcome in outcomes)
    if as_json:
        emit({"ok": not problems, "checks": [asdict(outcome) for outcome in outcomes]})
    else:
        for outcome in outcomes:
            message = outcome.message.replace("\n", f"\n{'':11}")
            say(f"{outcome.status.replace('problem', 'PROBLEM'):9}{outcome.check}: {message}")
        say(f"{counted(problems, 'problem')} found." if problems else "No problem found.")
    if config is None:
        note_unread("check")
    raise typer.Exit(1 if problems else 0)
