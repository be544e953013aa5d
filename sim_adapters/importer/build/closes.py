"""The closes and returns of a market, from which every other field takes its days and its basis."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sim_adapters.errors import StopError, UsageError
from sim_adapters.importer.build import prices, trading
from sim_adapters.importer.build.actions import CorporateActions
from sim_adapters.importer.build.grid import Grid
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.report import ImportReport
from sim_adapters.market.contents import LAST_PRICES, NO_TRADE, Array, Indexes, Mask, Panel
from sim_adapters.market.derived import daily_returns, last_rows


@dataclass(frozen=True)
class Closes:
    """The finished closes, and what puts other columns on their basis."""

    close: Panel
    returns: Panel
    factor: Panel
    """The vendor's adjustment of the closes as given."""
    scale: Panel
    """The factor with the splices: the finished close over the close as given."""
    units: list[tuple[int, int, float]]
    """The row, column and factor of each change in a price's unit, which is in `scale` but must not reach volumes."""
    flags: Array
    first_day: Indexes


def build_closes(
    grid: Grid,
    headers: Mapping[str, str],
    back_adjusted: bool,
    record: dict[str, Any],
    options: ImportOptions,
    report: ImportReport,
) -> Closes:
    """Adjust the closes, join them to any stored days, and splice them. `record` gets what a later append needs."""
    adjusted = CorporateActions(grid, headers, record["readings"], report).apply()
    close, link, unlinked, units = adjusted.close, np.ones(grid.shape[1]), np.zeros(0, np.int64), []
    record["chained"] |= bool((adjusted.restart != 1).any())
    if grid.base:
        link, unlinked = prices.link_to_base(grid, close, options.same_basis, record["chained"], report)
        units = _stored_units(grid, link, record["units"])
    listed = ~np.isnan(close)
    if not listed[grid.old_days :].any():
        raise StopError("No close is above zero. Name the column of closes with --columns NAME=close.")
    if grid.base:
        _require_continued(grid, listed)
    first_day = np.where(listed.any(axis=0), listed.argmax(axis=0), len(close))
    if not back_adjusted:
        # Counting the factor from a stock's first day keeps each level free of later events.
        new = np.flatnonzero((first_day >= grid.old_days) & (first_day < len(close)))
        link[new] = 1 / adjusted.factor[first_day[new], new]
    scale = adjusted.factor.copy()
    scale[: grid.old_days] *= link
    splices = prices.splice(grid, adjusted, scale, link, unlinked, options, report)
    for _, column, unit in splices.units:
        record["units"][grid.symbols[column]] = record["units"].get(grid.symbols[column], 1) * unit
    record["link"] = (link * adjusted.restart).tolist()
    record[LAST_PRICES] = _last_prices(grid, close, scale)

    flags = trading.find_limits(grid, headers, scale, close)
    flags[~listed] |= NO_TRADE
    prices.add_delistings(grid, close, report)
    returns = daily_returns(close)
    for cell in splices.unknown:
        returns[cell] = np.nan
    return Closes(close, returns, adjusted.factor, scale, units + splices.units, flags, first_day)


def _last_prices(grid: Grid, close: Panel, scale: Panel) -> dict[str, float]:
    """Each stock's last close as it was quoted, by which money is turned into shares."""
    cells = last_rows(close > 0), np.arange(grid.shape[1])
    quoted = close[cells].astype(np.float64) / scale[cells]
    if "applied_factor" in grid.series:  # Qlib's closes are adjusted already.
        factor = grid.panel("applied_factor")[cells]
        quoted /= np.where(factor > 0, factor, np.nan)
    new = np.flatnonzero((cells[0] >= grid.old_days) & (quoted > 0))
    earlier: dict[str, float] = grid.base.contents.record.get(LAST_PRICES, {}) if grid.base else {}
    return earlier | {grid.symbols[stock]: float(f"{quoted[stock]:.6g}") for stock in new.tolist()}


def _stored_units(grid: Grid, link: Array, units: dict[str, float]) -> list[tuple[int, int, float]]:
    """A stock whose stored prices end in a slipped unit goes on in it, unless the vendor has mended them since."""
    assert grid.base is not None
    stored = dict(zip(grid.base.symbols, grid.base.contents.record["link"], strict=True))
    for symbol in list(units):
        if not 0.1 < link[grid.column_of(symbol)] / stored[symbol] < 10:
            del units[symbol]
    return [(0, grid.column_of(symbol), unit) for symbol, unit in units.items()]


def _require_continued(grid: Grid, listed: Mask) -> None:
    """Stored days never change, so a stock that an append leaves out could not be added to them later."""
    before = listed[grid.old_days - 1]
    absent = np.flatnonzero(before & ~listed[grid.old_days :].any(axis=0))
    if 2 * len(absent) > np.count_nonzero(before):
        raise UsageError(
            f"The new days lack {len(absent):,} of the market's {np.count_nonzero(before):,} stocks, such as "
            f"{grid.symbols[absent[0]]}, and they could not be added later. Append all the files in one command."
        )
