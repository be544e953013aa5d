"""`agonalpha replay`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from agonalpha.cli.output import DEFAULT_FOLDER, JsonFlag, emit, note, say
from agonalpha.wording import command
from sim_adapters.errors import UsageError


def replay(
    path: Annotated[
        Path | None, typer.Argument(help="A run, an events.jsonl, or the release's stdout.log, state.json or folder.")
    ] = None,
    run: Annotated[Path | None, typer.Option(help="The same as PATH.  [default: runs/default]")] = None,
    into: Annotated[Path | None, typer.Option(help="Also make a run of it, in this new folder.")] = None,
    execute: Annotated[
        bool, typer.Option("--execute", help="Also run each node of a run again from its journal, with no network.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Decide every dispatch of a log again, recompute every reward, and name the first difference."""
    import asyncio

    from agonalpha.verify.replay import make_run, read_log

    if path and run:
        raise UsageError("Give PATH or --run, not both.")
    path = path or run or DEFAULT_FOLDER
    log = read_log(path)
    outcome = log.replay()
    executed = {}
    if execute and outcome.ok:
        from agonalpha.verify.reexecute import reexecute
        from scheduler.events import Complete

        count, departure = asyncio.run(reexecute(path))
        left = 0 if departure else max(sum(isinstance(event, Complete) for event in log.events) - count, 0)
        outcome, executed = replace(outcome, difference=departure), {"executed": count, "unrepeatable": left}
    if into and outcome.ok:
        asyncio.run(make_run(log, into))
        note(f"Stored as a run: `{command(into, 'tree show')}` shows it.")
    elif into:
        note(f"{into} was not made, because the log does not replay.")
    if as_json:
        emit({"ok": outcome.ok, **asdict(outcome), **executed})
    elif difference := outcome.difference:
        place = f" on line {difference.line}" if difference.line else ""
        say(f"Difference{place}, after {outcome.decisions:,} decisions: {difference.message}.")
        if difference.bounds:
            say("Bounds compared: " + ", ".join(f"{node} {bound:.9f}" for node, bound in difference.bounds.items()))
    else:
        say(f"{outcome.note.capitalize()}." if outcome.note else f"{outcome.decisions:,} decisions, no difference.")
        if executed:
            say(f"{executed['executed']:,} nodes were run again, and arrived at the same reports and verdicts.")
        if left := executed.get("unrepeatable", 0):
            say(f"{left:,} cannot be repeated, because an earlier version made them by other rules.")
    raise typer.Exit(0 if outcome.ok else 1)
