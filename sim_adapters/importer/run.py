"""Runs an import from start to end. If the process stops midway, the folder still holds the earlier market."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from threadpoolctl import threadpool_limits

from sim_adapters.catalogue import Field
from sim_adapters.errors import StopError, UsageError
from sim_adapters.importer.build.builder import MarketBuilder
from sim_adapters.importer.build.grid import Grid
from sim_adapters.importer.build.side_files import add_groups, read_members
from sim_adapters.importer.build.writer import Add
from sim_adapters.importer.destination import claimed
from sim_adapters.importer.intraday.sessions import SessionReducer, settle_sessions
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.read.columns import ColumnNames
from sim_adapters.importer.read.rows import PART_BYTES, Rows
from sim_adapters.importer.read.sources import Source, read_sources
from sim_adapters.importer.report import ImportReport
from sim_adapters.market import Market, store
from sim_adapters.market.contents import WORLDLINE, Array, Contents
from sim_adapters.market.periods import default_seal

BYTES_A_CELL, FIXED_BYTES = 40, 0.4e9
"""The most that an import holds at once: ten panels, beside the libraries and one piece of a file."""
WORTH_STORING = 20_000_000
"""An import of this many values takes seconds."""


def import_in_memory(source: Source, options: ImportOptions | None = None) -> Market:
    """Import one source without writing a folder."""
    arrays: dict[str, Array] = {}
    contents = _import([source], options or ImportOptions(), None, None, arrays.__setitem__)
    name = "DataFrame" if isinstance(source, pd.DataFrame) else source.name
    slow = isinstance(source, Path) and sum(array.size for array in arrays.values()) > WORTH_STORING
    hint = f"{name} is read and screened anew at every start. `data import` does that once."
    return Market(replace(contents, name=name, load=arrays.__getitem__, notes=contents.notes + (hint,) * slow))


def import_market(sources: Sequence[Source], out: Path, options: ImportOptions) -> Market:
    """Import the sources into the folder `out`, and open the market that results."""
    with claimed(out, options):
        base = Market(store.read_store(out)) if options.append else None
        if base and WORLDLINE in base.contents.record:
            raise UsageError(f"{out} ends in invented days. Append to the market that it was made from.")
        with store.writing(out) as writer:
            writer.commit(_import(sources, options, base, out, writer.add))
        return Market(store.read_store(out))


def _import(
    sources: Sequence[Source], options: ImportOptions, base: Market | None, scratch: Path | None, add: Add
) -> Contents:
    """The contents of the market whose arrays went to `add`."""
    report = ImportReport.carried_over(base.contents.record["findings"]) if base else ImportReport()
    names = ColumnNames(options.columns, report)
    with tempfile.TemporaryFile(dir=scratch) as file:
        rows = Rows(file)
        sessions, record = read_rows(sources, rows, names, options, base)
        if not rows.stocks_with_close:
            raise StopError("No row has a close. Add the file of prices, or name the column with --columns NAME=close.")
        if options.groups:
            undated = add_groups(options.groups, rows, names, options)
            report.undated_groups = list(dict.fromkeys(report.undated_groups + undated))
        pa.default_memory_pool().release_unused()
        grid = Grid(rows, base, options.duplicates)
        _check_room(grid, rows, options, scratch)
        holdout_start, back_adjusted = _settle(grid, options)
        members = read_members(options.members, grid, names, options) if options.members else None
        if unused := names.unused():
            raise UsageError(f"--columns names {unused[0]!r}, and no column or wide file is called that.")
        has_members = members is not None or "member" in rows.series
        if report.has_members and not has_members:
            raise UsageError("The market has a membership, and the new days have none. Give it again with --members.")
        report.has_members = has_members
        builder = MarketBuilder(rows, grid, names, options, report)
        with threadpool_limits(1, "blas"):  # On products this small, its threads only spin.
            fields = builder.build(holdout_start, back_adjusted, members, sessions, add)

    report.duplicates += grid.duplicates
    report.conflicts += len(grid.conflicts)
    report.stray_dates = grid.stray_dates.astype(str).tolist()
    report.undated_rows = rows.undated
    report.renamed = {name: header for name, header in names.renamed().items() if name in {*fields, "symbol"}}
    report.missing = [name for name in ("open", "high", "low", "volume", "sector") if name not in fields]
    record["sources"] = list_sources(base, [*sources, options.groups, options.members])
    return Contents(
        name="",
        dates=grid.dates,
        symbols=grid.symbols,
        holdout_start=holdout_start,
        fields=fields,
        load=dict[str, Array]().__getitem__,
        back_adjusted=back_adjusted,
        notes=report.notes(fields),
        record=builder.record | record | {"findings": asdict(report)},
        has_flags=True,
    )


def read_rows(
    sources: Sequence[Source],
    rows: Rows,
    names: ColumnNames,
    options: ImportOptions,
    market: Market | None,
    *,
    priced: bool = False,
) -> tuple[dict[str, Field], dict[str, Any]]:
    """Read sources into `rows`, for a new market or for that one. If it is `priced`, bars give it no daily prices.

    Returns the fields that intraday bars were reduced to, and what the market's record keeps of how that was done.
    """
    stored = market.contents.record.get("sessions") if market else None
    options = settle_sessions(options, stored)
    rows.symbols.keep_apart(market.symbols if market else ())
    names.report.empty_files = read_sources(sources, rows, names, options)
    if not rows.symbols.texts:
        raise StopError(f"There is no row of data in {', '.join(names.report.empty_files[:5])}. Export it again.")
    if not rows.bars.stocks:
        if options.hours or options.session_fields.keys() - (stored["fields"] if stored else ()):
            raise UsageError("--hours and --session-field are for intraday bars, and no file has several a day.")
        return {}, {"sessions": stored} if stored else {}
    reducer = SessionReducer(rows, names, options, stored)
    reducer.reduce(priced=priced)
    return reducer.fields, {"sessions": reducer.record}


def list_sources(market: Market | None, sources: Sequence[Source | None]) -> list[str]:
    """The paths that a market came from: those that it has on record, and these."""
    earlier = market.contents.record.get("sources", []) if market else []
    return list(dict.fromkeys(earlier + [str(path.resolve()) for path in sources if isinstance(path, Path)]))


def _check_room(grid: Grid, rows: Rows, options: ImportOptions, scratch: Path | None) -> None:
    """Refuse an import that the memory or the disk cannot hold. Without a folder, all fields stay in memory."""
    days, stocks = grid.shape
    parts = PART_BYTES * sum(len(series.parts) for series in rows.series.values())
    need = (FIXED_BYTES + parts + (BYTES_A_CELL + (0 if scratch else 4 * len(rows.series))) * days * stocks) / 1e9
    if need > options.memory:
        raise UsageError(
            f"{stocks:,} stocks by {days:,} days need up to {need:.1f} GB, and the limit is {options.memory:g} GB. "
            "Import fewer, or use `data import`, whose --memory raises the limit."
        )
    if scratch and shutil.disk_usage(scratch).free < 16 * days * stocks:
        raise StopError(f"The disk of {scratch} has no room for {stocks:,} stocks by {days:,} days. Free some.")


def _settle(grid: Grid, options: ImportOptions) -> tuple[date, bool]:
    """The first day of the hold-out, and whether prices are back-adjusted. Appending changes neither."""
    if not (base := grid.base):
        if options.holdout_start and options.holdout_start <= grid.dates[0].item():
            raise UsageError(f"--holdout-start would seal every day: the data starts on {grid.dates[0]}. Set it later.")
        return options.holdout_start or default_seal(grid.dates), options.back_adjusted is not False
    if grid.shape[0] == grid.old_days:
        few = [day for day in grid.stray_dates if day > base.dates[-1]]
        cause = f" Only a few stocks have a close on {few[-1]}." if few else ""
        raise UsageError(f"There is no day to append: the market already runs to {base.dates[-1]}.{cause}")
    if options.holdout_start not in (None, base.holdout_start):
        raise UsageError(f"The market is sealed from {base.holdout_start}, which stays. Leave out --holdout-start.")
    if options.back_adjusted not in (None, base.back_adjusted):
        raise UsageError("Appending cannot change whether prices are back-adjusted. Import again with --replace.")
    return base.holdout_start, base.back_adjusted
