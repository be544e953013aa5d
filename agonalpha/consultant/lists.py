"""Turns a consultant's list into grids. A row may bring settings, as columns or as BRAIN's `settings` object."""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import yaml

from agonalpha.consultant.grid import Grid, settings_grid
from sim_adapters.brain.account import Progress
from sim_adapters.brain.settings import SUPER_DEFAULTS, AllowedSettings, Json, values_of
from sim_adapters.brain.simulator import BrainSimulator, after_quiet
from sim_adapters.errors import UsageError
from sim_adapters.fastexpr.problems import shorten
from sim_adapters.protocol import Platform
from sim_adapters.records import Settings
from sim_adapters.templates import read_template

Own = tuple[tuple[str, str], ...]
"""A row's settings, by BRAIN's names."""


async def list_grids(
    simulator: BrainSimulator,
    listed: Sequence[tuple[str, Json]],
    varied: Mapping[str, Sequence[str]],
    progress: Progress,
) -> tuple[list[Grid], Platform | None]:
    """The grids of templates and their rows, and the platform of the first regular one, whose catalogue fills them.

    `varied` overrules a row's settings, which overrule the simulator's. A row with a `selection` is a SuperAlpha.
    """
    allowed, grids, home, given = await simulator.account.allowed(), list[Grid](), None, set[str]()
    flags = {allowed.spelled(name): values for name, values in varied.items()}

    @cache
    def settings_of(own: Own, is_super: bool) -> list[Settings]:
        given.update(name for name, _ in own if name not in flags)
        defaults = {name: value for name, value in SUPER_DEFAULTS.items() if is_super and name in allowed.entries}
        chosen = {name: [value] for name, value in own if is_super or name not in SUPER_DEFAULTS} | flags
        return settings_grid(allowed, {**defaults, **simulator.options.settings}, chosen)

    for text, row in listed:
        selection = row.get("selection")
        if selection and "CONSULTANT" not in simulator.session.login.permissions:
            raise UsageError("SuperAlphas need a consultant's account. `sim serve` has one with --consultant.")
        try:
            if row.get("combo") and not selection:
                raise UsageError("A SuperAlpha needs a selection.")
            settings = settings_of(_own_settings(row, allowed), bool(selection))
        except UsageError as error:
            raise UsageError(f"{shorten(text, 80)}: {error}" if len(listed) > 1 else str(error)) from None
        if selection:
            combo = read_template(text, None)
            grids += [Grid(combo, settings, each) for each in read_template(str(selection), None).expand()]
            continue
        if not home:
            offered = simulator.account.catalogue(values_of(settings[0]), refresh=False, progress=after_quiet(progress))
            home = (await offered).platform
        grids.append(Grid(read_template(text, home.catalogue), settings))
    if given:
        progress(f"The file sets {', '.join(sorted(given))}.")
    return grids, home


def _own_settings(row: Json, allowed: AllowedSettings) -> Own:
    """Whatever else the row holds, such as a name or a Sharpe, is passed over."""
    nested = row.get("settings") or {}
    nested = _loaded(nested) if isinstance(nested, str) else nested
    if not isinstance(nested, dict):
        raise UsageError('Its settings should be an object such as {"region": "USA", "decay": 5}.')
    cells = ((allowed.find(str(name)), value) for name, value in (*row.items(), *nested.items()))
    # Spreadsheets and data frames write a truncation as 0,08 and a decay as 5.0.
    texts = ((name, str(value)) for name, value in cells if name and value not in (None, ""))
    return tuple((name, text.replace(",", ".").removesuffix(".0")) for name, text in texts)


@lru_cache(maxsize=1024)
def _loaded(cell: str) -> Any:
    """Scripts write the object into a cell as JSON or as Python prints it, and YAML reads both."""
    try:
        return yaml.safe_load(cell)
    except (yaml.YAMLError, ValueError, RecursionError):
        return None
