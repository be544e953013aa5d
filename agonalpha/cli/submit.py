"""`agonalpha submit`."""

import sys
from collections.abc import Sequence
from contextlib import aclosing, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agonalpha.cli.brain.options import (
    IdeaOption,
    RunOption,
    TagOption,
    UrlOption,
    YesFlag,
    account_config,
    confirmed,
    is_node,
    split_config,
)
from agonalpha.cli.output import DEFAULT_FOLDER, JsonFlag, console, emit, note, require_run, say, table
from agonalpha.wording import counted
from sim_adapters.errors import UsageError

if TYPE_CHECKING:
    from agonalpha.consultant.significance import Discoveries
    from agonalpha.store.ledger import AccountLedger
    from sim_adapters.brain.ledger import LedgerEntry
    from sim_adapters.brain.simulator import BrainSimulator
    from sim_adapters.records import Standing

_ALLOWANCES = ("REGULAR_SUBMISSION", "SUPER_SUBMISSION")
"""The checks that count the day's submissions of regular alphas and of SuperAlphas."""


@dataclass(frozen=True)
class _Choice:
    """An alpha that the user has named, by its id or by its node."""

    id: str
    node: str | None = None
    warnings: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return f"node {self.node}, alpha {self.id}" if self.node else f"alpha {self.id}"


def submit(
    arguments: Annotated[
        list[str], typer.Argument(metavar="[CONFIG] NODE|ID...", help="Nodes of a run on BRAIN, or BRAIN's alpha ids.")
    ],
    run: RunOption = None,
    url: UrlOption = None,
    power_pool: Annotated[
        bool, typer.Option("--power-pool", help="Allow the misses that the Power Pool excuses.")
    ] = False,
    tags: TagOption = None,
    idea: IdeaOption = "",
    yes: YesFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Submit alphas to BRAIN, which cannot be undone.

    They go one at a time, in the order that admits the most, each after fresh checks and your confirmation.
    """
    import asyncio

    file, names = split_config(arguments)
    if not names:
        raise UsageError("Name the nodes or the alphas to submit. `brain alphas` lists the best with --best.")
    if not file and any(map(is_node, names)):
        run = require_run(run or DEFAULT_FOLDER)
    config = account_config(file, run, {"url": url})
    choices = [_of_node(config.run, name.zfill(4)) if is_node(name) else _Choice(name) for name in names]
    if not yes and not (sys.stdin and sys.stdin.isatty()):
        raise UsageError("There is no terminal on which to confirm a submission. Run this in one, or add --yes.")
    results: list[dict[str, Any]] = []
    tell = note if as_json else say

    async def in_turn(ledger: "AccountLedger") -> None:
        from agonalpha.consultant.significance import discoveries
        from agonalpha.store.ledger import Filter
        from sim_adapters.records import Standing

        async with aclosing(config.simulator.brain(power_pool=power_pool or config.limits.power_pool)) as simulator:
            ordered = await _in_submission_order(simulator, ledger, choices)
            found = discoveries(ledger, Filter())
            failed, waiting = set[str](), 0
            for choice, entry in ordered:
                if entry.status == "UNSUBMITTED" and _ALLOWANCES[bool(entry.selection)] in failed:
                    standing = Standing(state="unsettled", message="The account's submissions for today are spent.")
                    waiting += 1
                else:
                    standing = await _confirm_and_submit(simulator, choice, entry, found, idea, tags or (), yes)
                    failed |= {check.name for check in standing.checks if check.result == "FAIL"}
                    tell(f"{choice.label[0].upper()}{choice.label[1:]}: {standing.state}. {standing.message}".rstrip())
                results.append({"node": choice.node, "alpha": choice.id, **standing.model_dump(mode="json")})
            if waiting:
                tell(f"That leaves {counted(waiting, 'more alpha')} unchecked. Run the same command tomorrow to go on.")

    try:
        with closing(config.simulator.ledger()) as ledger:
            asyncio.run(in_turn(ledger))
    finally:
        if as_json and results:  # what was submitted is reported even if a later alpha meets a fault
            emit({"submissions": results})
    if any(result["state"] not in ("submitted", "already submitted") for result in results):
        raise typer.Exit(1)


def _of_node(run: Path, node: str) -> _Choice:
    from agonalpha.analysis.submission_order import winner_of
    from agonalpha.store.reader import Reader

    with closing(Reader(run)) as reader:
        record, artifact = winner_of(reader, node)[0], reader.artifact(node)
    warnings = tuple(finding.message for finding in artifact.review.findings) if artifact else ()
    return _Choice(record.id, node, warnings)


async def _in_submission_order(
    simulator: "BrainSimulator", ledger: "AccountLedger", choices: Sequence[_Choice]
) -> "list[tuple[_Choice, LedgerEntry]]":
    """Every alpha is read first, so that a mistyped id stops the command before anything is submitted."""
    from agonalpha.consultant.best_set import best_set, candidates, fetch_series
    from agonalpha.store.ledger import Filter

    by_id, power_pool = {choice.id: choice for choice in choices}, simulator.options.power_pool
    simulator.account.enter([await simulator.account.alpha(alpha_id) for alpha_id in by_id])
    hopeful = candidates(ledger, Filter(ids=list(by_id)), power_pool)
    if len(hopeful) > 1:
        await fetch_series(simulator, hopeful, note)
        hopeful = best_set(ledger, hopeful, power_pool)
    order = dict.fromkeys([*(entry.id for entry in hopeful), *by_id])
    return [(by_id[alpha_id], entry) for alpha_id in order if (entry := ledger.entry(alpha_id))]


async def _confirm_and_submit(
    simulator: "BrainSimulator",
    choice: _Choice,
    entry: "LedgerEntry",
    found: "Discoveries",
    idea: str,
    tags: Sequence[str],
    yes: bool,
) -> "Standing":
    from sim_adapters.brain.description import write_description

    note(f"\n{choice.label[0].upper()}{choice.label[1:]}: {entry.expression}")
    if entry.status == "UNSUBMITTED" and (entry.power_pool or entry.selection or idea):  # BRAIN's checks read it
        for text in await write_description(simulator.session, simulator.account, entry.id, idea, replace=bool(idea)):
            note(text)
    standing = await simulator.standing(entry.id)
    rows = [(it.name, it.result, _short(it.value), _short(it.limit), it.message or "") for it in standing.checks]
    console(stderr=True).print(table(["Check", "Result", ">Value", ">Limit", ""], rows))
    for warning in choice.warnings:
        note(f"The review warns: {warning}")
    if entry.train_sharpe is None or entry.test_sharpe is None:
        note("It has no test period, so nothing shows that it earns on days that it was not chosen on.")
    else:
        holds = entry.id in found.levels
        fault = "no more than a part of it earned" if entry.id in found.outdone else "not significant"
        verdict = "which holds up" if holds else f"which is {fault}, so it is not recommended"
        before, within = f"{entry.train_sharpe:.2f}", f"{entry.test_sharpe:.2f}"
        note(f"Its Sharpe was {before} before the test period and {within} in it, {verdict}.")
        note("That is judged among all the account's alphas, so a run that knew only its own may have found otherwise.")
    if standing.state != "ready":
        return standing
    if not yes and not confirmed(f"Submit {choice.label}? This cannot be undone."):
        return standing.model_copy(update={"message": "It was not submitted: answer y, or add --yes."})
    if set(tags) - set(entry.tags):
        await simulator.account.edit(entry.id, {"tags": list(dict.fromkeys([*entry.tags, *tags]))})
    return await simulator.submit(entry.id)


def _short(number: float | None) -> str | None:
    """A check's value or limit, to BRAIN's four decimals at most."""
    return None if number is None else f"{round(number, 4):zg}"
