"""`agonalpha brain simulate` and `brain super`."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agonalpha.cli.brain.alphas import draw_entries, entry_json
from agonalpha.cli.brain.options import (
    ConfigArgument,
    RunOption,
    TagOption,
    TopOption,
    UrlOption,
    YesFlag,
    account_config,
    confirmed,
    is_node,
    split_config,
)
from agonalpha.cli.expressions import FileOption, read_listed
from agonalpha.cli.output import JsonFlag, emit, note, say
from agonalpha.wording import counted
from sim_adapters.errors import UsageError

if TYPE_CHECKING:
    from agonalpha.config.model import Config
    from agonalpha.consultant.grid import Grid
    from agonalpha.consultant.sweep import Sweep
    from sim_adapters.brain.simulator import BrainSimulator
    from sim_adapters.protocol import Platform

    Plan = tuple[list[Grid], Platform | None]
    """What to simulate, and the platform whose catalogue checks it."""

SHOWN = 10
"""The most selections or refusals that get a line each."""

Values = Annotated[str | None, typer.Option(help="One value, several such as `a,b`, or `each`.")]
Numbers = Annotated[str | None, typer.Option(help="One value, or several such as `0,5`.")]
PeriodOption = Annotated[str | None, typer.Option(help="Such as P1Y, or none.  [default: P2Y]")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUES", help="Any other setting, such as maxTrade=ON,OFF.")
]
DryFlag = Annotated[bool, typer.Option("--dry-run", help="Show the count, and spend nothing.")]
WaitFlag = Annotated[bool, typer.Option("--wait", help="Wait for the next day's quota, instead of stopping.")]


@dataclass(frozen=True)
class _Manner:
    yes: bool
    dry_run: bool
    wait: bool
    top: int
    as_json: bool
    halve: bool = False
    flip: bool = False


def simulate(
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[CONFIG] EXPR...", help="Expressions or templates, each in quotes.")
    ] = None,
    file: FileOption = None,
    like: Annotated[list[str] | None, typer.Option(help="A node or an alpha's id, to try with other settings.")] = None,
    region: Values = None,
    universe: Values = None,
    delay: Values = None,
    neutralization: Values = None,
    decay: Numbers = None,
    truncation: Numbers = None,
    test_period: PeriodOption = None,
    others: SetOption = None,
    halve: Annotated[bool, typer.Option("--halve", help="Drop a template's worse choices round by round.")] = False,
    flip: Annotated[bool, typer.Option("--flip", help="Then simulate the opposites of those that lose well.")] = False,
    tags: TagOption = None,
    dry_run: DryFlag = False,
    yes: YesFlag = False,
    wait: WaitFlag = False,
    top: TopOption = 50,
    run: RunOption = None,
    url: UrlOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Simulate your own expressions or templates on BRAIN, after showing what that would spend.

    In a template, {a, b} is a choice and {dataset:NAME} each field of a dataset. What the ledger has is free, so the
    same command resumes after a kill. A row of --file may have its own settings, or be a SuperAlpha.
    """
    from agonalpha.consultant.grid import Grid, settings_grid
    from agonalpha.consultant.lists import list_grids
    from sim_adapters.brain.replies import alpha_of
    from sim_adapters.brain.settings import values_of
    from sim_adapters.templates import read_template

    config_file, given = split_config(arguments)
    listed = read_listed(given, file) if given or file or not like else []
    config = account_config(config_file, run, {"url": url})
    flags = {"region": region, "universe": universe, "delay": delay, "neutralization": neutralization, "decay": decay}
    varied = _varied(flags | {"truncation": truncation, "testPeriod": test_period}, others)
    originals = [_winner_id(config.run, name) if is_node(name) else name for name in like or ()]

    async def plan(simulator: "BrainSimulator") -> "Plan":
        allowed = await simulator.account.allowed()
        grids, home = await list_grids(simulator, listed, varied, note)
        for alpha_id in originals:
            alpha = alpha_of(await simulator.account.alpha(alpha_id))
            unset = {
                name: value for name, value in (("testPeriod", "none"), ("maxTrade", "OFF")) if name in allowed.entries
            }
            settings = settings_grid(allowed, unset | values_of(alpha.settings), varied)
            grids.append(Grid(read_template(alpha.expression, None), settings, getattr(alpha, "selection", None)))
        return grids, home

    _sweep(config, "simulate", tags, plan, _Manner(yes, dry_run, wait, top, as_json, halve, flip))


def super_alpha(
    selection: Annotated[str, typer.Option(help="Scores the submitted alphas, such as `turnover < 0.3`.")],
    config: ConfigArgument = None,
    combo: Annotated[str, typer.Option(help="Weighs those selected. Both may be templates.")] = "1",
    region: Values = None,
    universe: Values = None,
    delay: Values = None,
    neutralization: Values = None,
    decay: Numbers = None,
    test_period: PeriodOption = None,
    others: SetOption = None,
    tags: TagOption = None,
    dry_run: DryFlag = False,
    yes: YesFlag = False,
    wait: WaitFlag = False,
    run: RunOption = None,
    url: UrlOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Simulate SuperAlphas from your own selection and combo. `submit` takes their ids."""
    from agonalpha.consultant.lists import list_grids

    flags = {"region": region, "universe": universe, "delay": delay, "neutralization": neutralization, "decay": decay}
    varied = _varied(flags | {"testPeriod": test_period}, others)

    async def plan(simulator: "BrainSimulator") -> "Plan":
        grids, home = await list_grids(simulator, [(combo, {"selection": selection, "combo": combo})], varied, note)
        for grid in grids[:SHOWN]:
            count = await simulator.account.count_selected(grid.selection or "", grid.settings[0])
            note(f"{grid.selection} selects {counted(count, 'alpha')}.")
        return grids, home

    _sweep(account_config(config, run, {"url": url}), "super", tags, plan, _Manner(yes, dry_run, wait, 0, as_json))


def _varied(flags: Mapping[str, str | None], others: Sequence[str] | None) -> dict[str, list[str]]:
    from agonalpha.consultant.grid import choices_in

    pairs = [text.partition("=") for text in others or ()]
    if not all(name and values for name, _, values in pairs):
        raise UsageError("--set takes a setting and its values, such as --set maxTrade=ON.")
    given = {**flags, **{name.strip(): values for name, _, values in pairs}}
    return {name: choices_in(values) for name, values in given.items() if values is not None}


def _winner_id(run: Path, node: str) -> str:
    from agonalpha.analysis.submission_order import winner_of
    from agonalpha.store.reader import Reader

    with closing(Reader(run)) as reader:
        return winner_of(reader, node.zfill(4))[0].id


def _sweep(
    config: "Config",
    source: str,
    tags: Sequence[str] | None,
    plan: "Callable[[BrainSimulator], Awaitable[Plan]]",
    manner: _Manner,
) -> None:
    import asyncio

    from agonalpha.consultant.sweep import Sweep

    section = config.simulator.model_copy(update={"tags": (*(config.simulator.tags or ()), *(tags or ()))})

    async def run() -> tuple[Sweep, dict[str, Any]]:
        async with aclosing(section.brain(source=source)) as simulator:
            grids, home = await plan(simulator)
            sweep = Sweep(simulator, home, note, manner.wait)
            return sweep, await _spend(simulator, sweep, grids, home, manner)

    try:
        sweep, counts = asyncio.run(run())
    except KeyboardInterrupt:
        note("Stopped. Nothing is lost: the same command goes on from here.")
        raise typer.Exit(130) from None
    _report(config, sweep, counts, manner)
    if sweep.stopped or (not manner.dry_run and (sweep.refused or not counts["confirmed"])):
        raise typer.Exit(1)


async def _spend(
    simulator: "BrainSimulator", sweep: "Sweep", grids: "list[Grid]", home: "Platform | None", manner: _Manner
) -> dict[str, Any]:
    """Count, ask and simulate. Gives the counts."""
    from sim_adapters.scoring.checks import check_limits, ordinary_limits
    from sim_adapters.templates import MOST_EXPRESSIONS

    halved = [grid for grid in grids if manner.halve and grid.halved_size < math.prod(grid.shape)]
    whole = [grid for grid in grids if all(grid is not other for other in halved)]
    at_most, total = sum(grid.halved_size for grid in halved), sum(math.prod(grid.shape) for grid in grids)
    if (asked := at_most + sum(math.prod(grid.shape) for grid in whole)) > MOST_EXPRESSIONS:
        advice = "Give fewer choices" + ", or add --halve" * (not manner.halve)
        raise UsageError(f"That is {asked:,} alphas, and the limit is {MOST_EXPRESSIONS:,}. {advice}.")
    alphas, new = await sweep.screen(alpha for grid in whole for alpha in grid.alphas())
    counts = {"total": total, "known": len(alphas) - new, "new": new + at_most, "confirmed": False}
    parts = {"in the ledger": counts["known"], "refused free of charge": len(sweep.refused)}
    spared = "".join(f", {count:,} {what}" for what, count in parts.items() if count)
    left = (await simulator.dispatcher()).quota().left
    cap = f" Your daily cap has {left:,.0f} left." if left < math.inf else ""
    note(f"{counted(total, 'alpha')}{spared}: {'at most ' * bool(halved)}{counts['new']:,} to simulate.{cap}")

    def consent(count: int) -> bool:
        if count and not manner.yes and not confirmed(f"Spend {counted(count, 'simulation')}?"):
            note("They were not simulated: answer y, or add --yes.")
            return False
        return True

    if manner.dry_run or not consent(counts["new"]):
        return counts
    await sweep.run(alphas)
    for grid in halved:
        await sweep.halve(grid)
    if manner.flip and not sweep.stopped:
        least = (check_limits(home) if home else ordinary_limits(1))["LOW_SHARPE"]
        opposites, new = await sweep.screen(sweep.negations(least))
        note(f"{len(opposites):,} lost with a Sharpe of {least:g} or more: {new:,} opposites to simulate.")
        await sweep.run(opposites if consent(new) else [])
    return counts | {"confirmed": True}


def _report(config: "Config", sweep: "Sweep", counts: Mapping[str, Any], manner: _Manner) -> None:
    from agonalpha.consultant.significance import discoveries
    from agonalpha.store.ledger import Filter

    with closing(config.simulator.ledger()) as ledger:
        entries = ledger.entries(Filter(ids=[entry.id for entry in sweep.done.values()]))
        significant = discoveries(ledger, Filter()).levels
    refusals = [{"expression": alpha.expression, "message": reason} for alpha, reason in sweep.refused.items()]
    if manner.as_json:
        rows = [entry_json(entry, significant) for entry in entries]
        emit({**counts, "alphas": rows, "refused": refusals, "left": len(sweep.left)})
    elif entries:
        draw_entries(shown := entries[: manner.top or None], significant)
        among = f"{len(shown):,} of {counted(len(entries), 'alpha')}"
        say(f"\n{among}; * holds up on its test period. `brain alphas` has all.")
    for refusal in refusals[:SHOWN]:
        note(f"Refused: {refusal['expression']}: {refusal['message']}")
    if len(refusals) > SHOWN:
        note(f"{len(refusals) - SHOWN:,} more were refused. --json lists them.")
    if sweep.stopped:
        note(f"{sweep.stopped} Run the same command again to go on, or add --wait.")
