"""Reads the files of `--groups` and `--members`, and matches them to the stocks that have prices."""

from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from sim_adapters.errors import StopError, UsageError
from sim_adapters.importer.build.grid import Grid
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.read import values, vendors
from sim_adapters.importer.read.columns import ColumnNames, in_column, spelling
from sim_adapters.importer.read.dates import NO_DATE, DateReader, looks_like_date
from sim_adapters.importer.read.layouts import Batch
from sim_adapters.importer.read.roles import DATE_ROLES, FLAG_ROLES, GROUP_ROLES, PRICE_ROLES
from sim_adapters.importer.read.rows import EARLIEST, LATEST, Rows
from sim_adapters.importer.read.sources import reading
from sim_adapters.importer.read.tables import open_table
from sim_adapters.importer.read.values import Column, Labels
from sim_adapters.market.contents import Array, Mask

LEAST_STAYING = 0.1
"""The share of a list of members that was on the one before."""
_OF_MEMBERSHIP = frozenset({"dateadded", "added", "dateremoved", "removed"})
"""These date a place in an index, not a label. Labels that began then would show which stocks were still to join."""


@dataclass(frozen=True)
class _SideFile:
    symbols: Labels
    dates: dict[str, Array]
    columns: dict[str, pa.Array]

    def spans(self) -> tuple[Array, Array]:
        """Each row's first and last day. A blank or absent date leaves that end open."""
        count = len(self.symbols.codes)
        start = next((self.dates[role] for role in DATE_ROLES if role in self.dates), np.full(count, NO_DATE, np.int32))
        end = self.dates.get("end", np.full(count, NO_DATE, np.int32))
        return start.clip(EARLIEST, LATEST), np.where(end == NO_DATE, LATEST, end).clip(EARLIEST, LATEST)


def _read(path: Path, names: ColumnNames, options: ImportOptions, ignored: Container[str] = ()) -> _SideFile:
    if not path.is_file():
        raise UsageError("there is no such file. Check the path.")
    table = open_table(path, names, options)
    columns = [pa.concat_arrays(pieces) for pieces in zip(*table.pieces, strict=True)]
    if not columns:
        raise StopError("there are no rows under a header. Export the file again.")
    headers = max(reversed(table.header), key=lambda row: ("symbol" in map(names.role, row), sum(map(bool, row))))
    roles = names.assign(["" if spelling(cell) in ignored and not names.override(cell) else cell for cell in headers])
    if "symbol" not in roles:
        raise UsageError("no column is known as the symbol. Name it with --columns NAME=symbol.")
    dates, reader = {}, DateReader(options.date_order, names.report)
    for role in (*DATE_ROLES, "end"):
        if role in roles:
            with in_column(headers[roles[role]]):
                dates[role] = reader.read(columns[roles.pop(role)])
    symbols = values.read_symbols(columns[roles.pop("symbol")])
    return _SideFile(symbols, dates, {name: columns[position] for name, position in roles.items()})


def add_groups(path: Path, rows: Rows, names: ColumnNames, options: ImportOptions) -> list[str]:
    """Adds the file's groups in place of any of the same names, and names those that are undated."""
    with reading(path, options):
        file = _read(path, names, options, _OF_MEMBERSHIP)
        groups, left_out = {}, names.report.left_out
        for name, column in file.columns.items():
            labels, header = values.read_labels(column), names.headers[name]
            figures = values.kind_of(column, "point") == "MATRIX" and not all(t.isdigit() for t in labels.texts if t)
            dates = any(map(looks_like_date, labels.texts[:5])) and not labels.texts[0].isdigit()
            if name in FLAG_ROLES:
                left_out[header] = "a membership in the file of groups; give it with --members"
            elif name not in GROUP_ROLES and (figures or name in {*PRICE_ROLES, "cap", "sharesout"}):
                left_out[header] = "a figure in the file of groups"
            elif name not in GROUP_ROLES and dates:
                left_out[header] = "a date in the file of groups"
            elif any(labels.texts):
                groups[name] = labels
                rows.series.pop(name, None)
        if not groups:
            raise StopError("no column holds groups. Add one, such as sector.")
        stocks = rows.symbols.numbers(file.symbols)
        if not rows.stocks_with_close.intersection(stocks.tolist()):
            raise StopError(f"no symbol, such as {file.symbols.texts[0]!r}, has prices. Spell them as the prices do.")
        start, end = file.spans()
        rows.add(Batch(start, file.symbols, {**groups, **vendors.mark_non_stocks(file.columns)}, carried=True))
        # A blank row ends a span, unless another span of the stock goes on.
        after = np.where(_goes_on(stocks, start, end), LATEST, np.minimum(end + 1, LATEST))
        blank: Column = Labels(np.zeros(len(end), np.int32), [""])
        rows.add(Batch(after, file.symbols, dict.fromkeys(groups, blank), carried=True))
    return [] if file.dates else list(groups)


def _goes_on(stocks: Array, start: Array, end: Array) -> Mask:
    """For each span, whether another of the same stock holds the day after its end."""
    starts, ends = ((stocks.astype(np.int64) << 32) + days for days in (start, end))
    covered: Mask = np.sort(starts).searchsorted(ends + 1, "right") > np.sort(ends).searchsorted(ends, "right")
    return covered


def read_members(path: Path, grid: Grid, names: ColumnNames, options: ImportOptions) -> Mask:
    """Who is a member on each day, from spans (symbol, start, end) or from dated lists (date, symbol)."""
    with reading(path, options):
        file = _read(path, names, options)
        if not file.dates:
            raise UsageError(
                "no column dates the membership, and today's members would know the future. "
                "Give each row a start and an end, or the date of its list."
            )
        start, end = file.spans()
        if not {"start", "end"}.intersection(file.dates):
            lists = np.unique(start)
            places = np.searchsorted(lists, start)
            end = np.append(lists[1:] - 1, LATEST)[places]
            keys = (file.symbols.codes.astype(np.int64) << 32) + places
            if len(lists) > 1 and np.isin(keys[places > 0] - 1, keys).mean() < LEAST_STAYING:
                raise UsageError(
                    "hardly any stock is on two lists in a row, so these look like additions and removals. "
                    "List every member on each date, or give each row a start and an end."
                )
        texts, codes = file.symbols.texts, file.symbols.codes
        columns = np.array([grid.column_of(text) for text in texts])[codes]
        firsts, stops = np.searchsorted(grid.days, start), np.searchsorted(grid.days, end, side="right")
        during = stops > firsts
        if "member" in file.columns:
            during &= values.read_numbers(file.columns["member"], "point") > 0
        names.report.unpriced_members = sorted({texts[code] for code in codes[during & (columns < 0)]} - {""})
        members = np.zeros(grid.shape, bool)
        for column, first, stop in np.stack([columns, firsts, stops], axis=1)[during & (columns >= 0)].tolist():
            members[first:stop, column] = True
        if not members.any():
            raise StopError("no member has prices while it is one. Check the dates and the spelling of the symbols.")
    return members
