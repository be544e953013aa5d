"""`agonalpha verify`."""

from dataclasses import asdict
from typing import Annotated

import typer

from agonalpha.cli.output import DEFAULT_FOLDER, JsonFlag, RunOption, emit, say
from agonalpha.wording import counted

PROBLEMS_SHOWN = 10


def verify(
    run: RunOption = DEFAULT_FOLDER,
    resimulate: Annotated[
        bool, typer.Option("--resimulate", help="Also run every simulation again. Local runs only.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Check every hash, run the audits and the scheduler again, and compare what a run declares with what it did."""
    from agonalpha import verify

    outcomes = []
    for outcome in verify.verify(run, resimulate=resimulate):
        outcomes.append(outcome)
        if not as_json:
            say(f"{'FAILED' if outcome.problems else 'ok':8}{outcome.name:13}{outcome.checked}")
            hidden = len(outcome.problems) - PROBLEMS_SHOWN
            more = [f"And {hidden:,} more, which --json lists."] if hidden > 0 else []
            for line in (*outcome.problems[:PROBLEMS_SHOWN], *more, *outcome.notes):
                say(f"{'':8}{line}")
    problems = [problem for outcome in outcomes for problem in outcome.problems]
    if as_json:
        emit({"ok": not problems, "problems": problems, "checks": [asdict(outcome) for outcome in outcomes]})
    else:
        say(f"\n{run} has {counted(len(problems), 'problem')}." if problems else f"\n{run} is sound.")
    raise typer.Exit(1 if problems else 0)
