"""`agonalpha brain alphas` and `brain edit`."""

from collections.abc import Collection, Sequence
from contextlib import aclosing, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from agonalpha.cli.brain.options import (
    ConfigArgument,
    IdeaOption,
    RunOption,
    TagOption,
    TopOption,
    UrlOption,
    account_config,
    split_config,
)
from agonalpha.cli.output import JsonFlag, draw, emit, note, say, table
from agonalpha.wording import counted
from sim_adapters.errors import UsageError

if TYPE_CHECKING:
    from agonalpha.config.model import Config
    from agonalpha.consultant.significance import Discoveries
    from agonalpha.store.ledger import AccountLedger, Filter
    from sim_adapters.brain.ledger import LedgerEntry

Order = Literal["fitness", "sharpe", "test", "turnover", "margin", "multiplier", "created"]

_ALWAYS_SHOWN = {"region", "universe", "delay", "neutralization", "decay"}


def _filter(text: str) -> Any:
    return typer.Option(help=f"Only those {text}.")


def alphas(
    config: ConfigArgument = None,
    best: Annotated[
        bool, typer.Option("--best", help="The largest set that can be submitted together, in order.")
    ] = False,
    check: Annotated[bool, typer.Option("--check", help="With --best, ask BRAIN for production correlations.")] = False,
    unproven: Annotated[
        bool, typer.Option("--unproven", help="With --best, also what no test period supports.")
    ] = False,
    power_pool: Annotated[bool, typer.Option("--power-pool", help="Only those that the Power Pool may take.")] = False,
    passing: Annotated[bool, typer.Option("--passing", help="Only those that pass the checks.")] = False,
    significant: Annotated[
        bool, typer.Option("--significant", help="Only those that hold up on their test period.")
    ] = False,
    status: Annotated[str | None, _filter("that are UNSUBMITTED, ACTIVE, DECOMMISSIONED or GONE")] = None,
    region: Annotated[str | None, _filter("of this region")] = None,
    universe: Annotated[str | None, _filter("of this universe")] = None,
    delay: Annotated[int | None, _filter("with this delay")] = None,
    dataset: Annotated[str | None, _filter("that use this dataset")] = None,
    field: Annotated[str | None, _filter("that use this field")] = None,
    search: Annotated[str | None, _filter("with this text in their expression or name")] = None,
    tag: Annotated[str | None, _filter("with this tag")] = None,
    pyramid: Annotated[str | None, _filter("in a pyramid with this in its name")] = None,
    theme: Annotated[str | None, _filter("that match a theme with this in its name")] = None,
    source: Annotated[str | None, _filter("of this run folder, or of `simulate` or `super`")] = None,
    min_sharpe: Annotated[float | None, _filter("with at least this Sharpe")] = None,
    min_fitness: Annotated[float | None, _filter("with at least this fitness")] = None,
    max_turnover: Annotated[float | None, _filter("with at most this turnover, such as 0.3")] = None,
    sort: Annotated[Order, typer.Option(help="The best or newest first.")] = "fitness",
    top: TopOption = 50,
    ids: Annotated[bool, typer.Option("--ids", help="Print only the ids, for `submit`.")] = False,
    run: RunOption = None,
    url: UrlOption = None,
    as_json: JsonFlag = False,
) -> None:
    """List the account's ledger: every alpha simulated from this machine, eliminated trials included."""
    from agonalpha.consultant.significance import discoveries
    from agonalpha.store.ledger import Filter

    if (check or unproven) and not best:
        raise UsageError("--check and --unproven choose the best set, so they need --best.")
    loaded = account_config(config, run, {"url": url})
    family = Filter(source=source if source in (None, "simulate", "super") else str(Path(source).resolve()))
    which = replace(family, region=region, universe=universe, delay=delay, status=status, text=search, tag=tag)
    which = replace(which, field=field, dataset=dataset, pyramid=pyramid, theme=theme, passing=passing)
    which = replace(which, min_sharpe=min_sharpe, min_fitness=min_fitness, max_turnover=max_turnover)
    power_pool = power_pool or (best and loaded.limits.power_pool)
    with closing(loaded.simulator.ledger()) as ledger:
        found = discoveries(ledger, family)
        which = replace(
            which, power_pool=power_pool, ids=list(found.levels) if significant or (best and not unproven) else None
        )
        if best:
            _show_best(_best(loaded, ledger, which, check), found, unproven, ids, as_json)
        elif ids:
            say("\n".join(entry.id for entry in ledger.entries(which, sort, top or None)))
        elif as_json:
            rows = ",".join(ledger.as_json(which, sort, top or None, list(found.levels)))
            print(f'{{"count": {ledger.count(which)}, "alphas": [{rows}]}}')
        else:
            draw_entries(shown := ledger.entries(which, sort, top or None), found.levels)
            say(f"\n{len(shown):,} of {counted(ledger.count(which), 'alpha')}. {_tested(found)}")


def edit(
    arguments: Annotated[list[str], typer.Argument(metavar="[CONFIG] ID...", help="BRAIN's ids of alphas.")],
    name: Annotated[str | None, typer.Option(help="A new name, for one alpha.")] = None,
    tags: TagOption = None,
    untag: Annotated[list[str] | None, typer.Option(help="Take this tag away. May be repeated.")] = None,
    describe: Annotated[bool, typer.Option("--describe", help="Write the description anew.")] = False,
    idea: IdeaOption = "",
    run: RunOption = None,
    url: UrlOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Name, tag or describe alphas. A description has the form that the Power Pool requires."""
    import asyncio

    from sim_adapters.brain.description import write_description

    file, alpha_ids = split_config(arguments)
    if not alpha_ids or not (name or tags or untag or describe or idea) or (name and len(alpha_ids) > 1):
        raise UsageError("Give alphas' ids, and --tag, --untag, --describe or, for a single alpha, --name.")
    loaded, edited = account_config(file, run, {"url": url}), list[dict[str, Any]]()

    async def change() -> None:
        async with aclosing(loaded.simulator.brain()) as simulator:
            for alpha_id in alpha_ids:
                data = await simulator.account.alpha(alpha_id)
                kept = [
                    tag for tag in dict.fromkeys([*(data["tags"] or ()), *(tags or ())]) if tag not in (untag or ())
                ]
                changes = {"name": name or data["name"], "tags": kept}
                if name or tags or untag:
                    await simulator.account.edit(alpha_id, changes)
                texts = (
                    await write_description(simulator.session, simulator.account, alpha_id, idea, replace=True)
                    if describe or idea
                    else []
                )
                edited.append({"id": alpha_id, **changes, "description": "\n".join(texts) or None})
                if not as_json:
                    say(
                        "\n".join(
                            [f"{alpha_id}: {changes['name'] or 'no name'}; tags: {', '.join(kept) or 'none'}", *texts]
                        )
                    )

    asyncio.run(change())
    if as_json:
        emit({"alphas": edited})


def entry_json(entry: "LedgerEntry", significant: Collection[str]) -> dict[str, Any]:
    """An entry as `--json` gives it."""
    return entry._asdict() | {"significant": None if entry.test_t is None else entry.id in significant}


def draw_entries(entries: Sequence["LedgerEntry"], significant: Collection[str]) -> None:
    """A table of alphas, with each setting in which they differ. The plain figures cover the whole window."""
    names = {name for entry in entries for name in entry.settings} - _ALWAYS_SHOWN
    varied = sorted(name for name in names if len({entry.settings.get(name) for entry in entries}) > 1)
    headers = ("Id", "Settings", ">Sharpe", ">Fitness", ">Turnover", ">Train", ">Test", "Standing", "Expression")
    draw(table(headers, (_row(entry, entry.id in significant, varied) for entry in entries)))


def _row(entry: "LedgerEntry", significant: bool, varied: Sequence[str]) -> tuple[object, ...]:
    settings = entry.settings
    others = "".join(f" {name}={settings[name]}" for name in varied if name in settings)
    standing = f"fails {entry.failed[0]}{' ...' * (len(entry.failed) > 1)}" if entry.failed else "passes"
    standing = "Power Pool only" if entry.failed and entry.power_pool else standing
    correlation = f", prod {entry.prod_correlation:.2f}" if entry.prod_correlation is not None else ""
    return (
        entry.id,
        f"{entry.region} {entry.universe} D{entry.delay} {settings['neutralization']} {settings['decay']}{others}",
        f"{entry.sharpe:.2f}",
        f"{entry.fitness:.2f}",
        f"{entry.turnover:.1%}",
        None if entry.train_sharpe is None else f"{entry.train_sharpe:.2f}",
        None if entry.test_sharpe is None else f"{entry.test_sharpe:.2f}{'*' if significant else ' '}",
        standing + correlation if entry.status == "UNSUBMITTED" else entry.status.lower(),
        entry.expression if entry.selection is None else f"select {entry.selection}; combo {entry.expression}",
    )


def _tested(found: "Discoveries") -> str:
    if not found.alphas:
        return "None has both a test period and a good Sharpe before it, so none is tested."
    outdone = f" {counted(len(found.outdone), 'sum')} did no better there than a part." if found.outdone else ""
    return (
        f"Of the {found.alphas:,} that were tested, {len(found.levels):,} hold up on their test period (*), at a false "
        f"discovery rate of 5%.{outdone}"
    )


def _best(config: "Config", ledger: "AccountLedger", which: "Filter", check: bool) -> "list[LedgerEntry]":
    import asyncio

    from agonalpha.consultant.best_set import MOST_CANDIDATES, best_set, candidates, checked_best_set, fetch_series

    async def choose() -> "list[LedgerEntry]":
        async with aclosing(config.simulator.brain(power_pool=which.power_pool)) as simulator:
            await simulator.account.allowed()
            entries = candidates(ledger, which, which.power_pool)
            if len(entries) >= MOST_CANDIDATES:
                note(f"Only the fittest {MOST_CANDIDATES:,} are considered. Filters choose others.")
            await fetch_series(simulator, entries, note)
            if check:
                return await checked_best_set(simulator, ledger, entries, note)
            return best_set(ledger, entries, which.power_pool)

    return asyncio.run(choose())


def _show_best(chosen: "list[LedgerEntry]", found: "Discoveries", unproven: bool, ids: bool, as_json: bool) -> None:
    if as_json:
        emit({"count": len(chosen), "alphas": [entry_json(entry, found.levels) for entry in chosen]})
    elif chosen and ids:
        say("\n".join(entry.id for entry in chosen))
    elif chosen:
        draw_entries(chosen, found.levels)
        say(f"\n{counted(len(chosen), 'alpha')} can be submitted, in this order. {_tested(found)}")
    else:
        wider = "" if unproven else " --unproven also takes alphas that no test period supports."
        (note if ids else say)(f"No alpha can be recommended. {_tested(found)}{wider}")
