"""`agonalpha brain datasets`, `fields` and `pyramids`."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

from agonalpha.cli.brain.options import (
    ConfigArgument,
    DelayOption,
    RegionOption,
    RunOption,
    TopOption,
    UniverseOption,
    UrlOption,
    account_config,
)
from agonalpha.cli.output import JsonFlag, draw, emit, note, say, table
from agonalpha.wording import counted
from sim_adapters.errors import UsageError

if TYPE_CHECKING:
    from sim_adapters.brain.datasets import DataField, Dataset
    from sim_adapters.brain.session import Session
    from sim_adapters.records import Settings

T = TypeVar("T")
Item = TypeVar("Item", "Dataset", "DataField")

SearchOption = Annotated[str | None, typer.Option(help="Words in the name or description.")]
CategoryOption = Annotated[str | None, typer.Option(help="Such as fundamental or analyst.")]
CoverageOption = Annotated[float, typer.Option(min=0, max=1, help="The least share of stocks that it covers.")]
UsersOption = Annotated[int | None, typer.Option(min=0, help="Used by at most so many users.")]
AlphasOption = Annotated[int | None, typer.Option(min=0, help="Used in at most so many alphas.")]
ThemeFlag = Annotated[bool, typer.Option("--theme", help="Only those in a current theme.")]

_ORDERS = {
    "value": ("value_score", -1),
    "multiplier": ("pyramid_multiplier", -1),
    "coverage": ("coverage", -1),
    "users": ("user_count", 1),
    "alphas": ("alpha_count", 1),
}
_SHARED = (">Coverage", ">Users", ">Alphas", ">Multiplier")


def datasets(
    config: ConfigArgument = None,
    search: SearchOption = None,
    category: CategoryOption = None,
    min_coverage: CoverageOption = 0,
    max_users: UsersOption = None,
    max_alphas: AlphasOption = None,
    theme: ThemeFlag = False,
    sort: Annotated[
        Literal["value", "multiplier", "coverage", "users", "alphas"],
        typer.Option(help="The best or least used first."),
    ] = "value",
    top: TopOption = 0,
    run: RunOption = None,
    url: UrlOption = None,
    region: RegionOption = None,
    universe: UniverseOption = None,
    delay: DelayOption = None,
    as_json: JsonFlag = False,
) -> None:
    """List the account's datasets, with their coverage, use, value score and pyramid multiplier."""
    from sim_adapters.brain.datasets import list_datasets

    flags = {"url": url, "region": region, "universe": universe, "delay": delay}
    settings, listed = _ask(config, run, flags, lambda session, settings: list_datasets(session, settings, search))
    found = _chosen(listed, category, min_coverage, max_users, max_alphas, theme, sort)
    rows = (
        (x.id, x.category, x.field_count, *_shared(x), x.value_score, ", ".join([x.name or "", *x.themes]))
        for x in found[: top or None]
    )
    headers = "Dataset", "Category", ">Fields", *_SHARED, ">Value", "Name"
    _show("dataset", settings, found, top, as_json, headers, rows)


def fields(
    config: ConfigArgument = None,
    dataset: Annotated[str | None, typer.Option(help="Only this dataset's.")] = None,
    search: SearchOption = None,
    kind: Annotated[str | None, typer.Option("--type", help="MATRIX, VECTOR or GROUP.")] = None,
    category: CategoryOption = None,
    min_coverage: CoverageOption = 0,
    max_users: UsersOption = None,
    max_alphas: AlphasOption = None,
    theme: ThemeFlag = False,
    sort: Annotated[
        Literal["multiplier", "coverage", "users", "alphas"], typer.Option(help="The best or least used first.")
    ] = "coverage",
    top: TopOption = 0,
    run: RunOption = None,
    url: UrlOption = None,
    region: RegionOption = None,
    universe: UniverseOption = None,
    delay: DelayOption = None,
    as_json: JsonFlag = False,
) -> None:
    """List data fields, with their coverage, use and pyramid multiplier."""
    from sim_adapters.brain.datasets import list_datasets, list_fields
    from sim_adapters.fastexpr.problems import suggest

    async def fetch(session: "Session", settings: "Settings") -> "list[DataField]":
        terms = {"dataset.id": dataset and dataset.lower(), "search": search, "type": kind and kind.upper()}
        listed, missing = await list_fields(session, settings, terms)
        if missing:
            note(f"BRAIN leaves out {missing:,} more. Narrow the list with --dataset or --search.")
        if dataset and not listed:
            known = {each.id for each in await list_datasets(session, settings)}
            if dataset.lower() not in known:
                raise UsageError(f"{settings.region} has no dataset {dataset}.{suggest(dataset, known)}")
        return listed

    settings, listed = _ask(config, run, {"url": url, "region": region, "universe": universe, "delay": delay}, fetch)
    found = _chosen(listed, category, min_coverage, max_users, max_alphas, theme, sort)
    rows = ((x.id, x.dataset, x.type, *_shared(x), x.description) for x in found[: top or None])
    _show("field", settings, found, top, as_json, ("Field", "Dataset", "Type", *_SHARED, "Description"), rows)


def pyramids(
    config: ConfigArgument = None,
    region: Annotated[str | None, typer.Option(help="Only this region's.")] = None,
    delay: Annotated[int | None, typer.Option(help="Only this delay's.")] = None,
    run: RunOption = None,
    url: UrlOption = None,
    as_json: JsonFlag = False,
) -> None:
    """List a consultant's pyramids, with their multipliers and this quarter's submissions to each."""
    from sim_adapters.brain.datasets import list_pyramids
    from sim_adapters.brain.slots import EASTERN

    _, listed = _ask(config, run, {"url": url}, lambda session, _: list_pyramids(session, datetime.now(EASTERN).date()))
    kept = (x for x in listed if (region or x.region).upper() == x.region and delay in (None, x.delay))
    found = sorted(kept, key=lambda x: -x.multiplier)
    if as_json:
        emit({"pyramids": [each.model_dump() for each in found]})
    else:
        draw(table(("Pyramid", ">Multiplier", ">This quarter"), ((x.name, x.multiplier, x.alphas) for x in found)))


def _ask(
    file: Path | None, run: Path | None, flags: dict[str, Any], fetch: "Callable[[Session, Settings], Awaitable[T]]"
) -> "tuple[Settings, T]":
    import asyncio

    config = account_config(file, run, flags)

    async def ask() -> "tuple[Settings, T]":
        async with aclosing(config.simulator.brain()) as simulator:
            settings = (await simulator.account.allowed()).resolve(simulator.options.settings)
            return settings, await fetch(simulator.session, settings)

    return asyncio.run(ask())


def _chosen(
    items: Sequence[Item],
    category: str | None,
    coverage: float,
    users: int | None,
    alphas: int | None,
    theme: bool,
    sort: str,
) -> list[Item]:
    kept = (
        item
        for item in items
        if (not category or category.lower() == (item.category or "").lower())
        and (item.coverage or 0) >= coverage
        and (users is None or (item.user_count or 0) <= users)
        and (alphas is None or (item.alpha_count or 0) <= alphas)
        and (item.themes or not theme)
    )
    name, sign = _ORDERS[sort]
    return sorted(kept, key=lambda item: sign * (getattr(item, name) or 0))


def _shared(item: "Dataset | DataField") -> tuple[object, ...]:
    coverage = None if item.coverage is None else f"{item.coverage:.0%}"
    return coverage, item.user_count, item.alpha_count, item.pyramid_multiplier


def _show(
    what: str, settings: "Settings", found: Sequence[Item], top: int, as_json: bool, headers: Sequence[str], rows: Any
) -> None:
    shown = found[: top or None]
    if as_json:
        scope = settings.model_dump(include={"region", "universe", "delay"})
        emit(scope | {"count": len(found), f"{what}s": [item.model_dump() for item in shown]})
        return
    draw(table(headers, rows))
    part = f"{len(shown):,} of " * (len(shown) < len(found))
    say(f"\n{part}{counted(len(found), what)} in {settings.region} {settings.universe}, delay {settings.delay}.")
