"""Takes each finished field, screens it for look-ahead, joins it to the stored days and writes it."""

from collections.abc import Callable

import numpy as np

from sim_adapters.catalogue import Field
from sim_adapters.importer.build.grid import Grid
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.read.columns import identifier
from sim_adapters.importer.read.roles import BARS, INTRADAY
from sim_adapters.importer.report import ImportReport
from sim_adapters.importer.screen.screening import Screen
from sim_adapters.market.contents import Array, Indexes, Mask, Panel, offsets_from, offsets_of, tally

Add = Callable[[str, Array], None]


class FieldWriter:
    """Writes fields through `add`. On appending, stored days are copied as they are, and earlier decisions stand."""

    def __init__(
        self, grid: Grid, listed: Mask, screen: Screen, options: ImportOptions, report: ImportReport, add: Add
    ) -> None:
        self._grid, self._listed, self._screen, self._report, self.add = grid, listed, screen, report, add
        self.allowed = {identifier(name) for name in options.allow} | set(options.allow)
        self.stored = grid.base.contents.fields if grid.base else {}
        self.fields: dict[str, Field] = {}

    def keeps(self, name: str, reason: str) -> bool:
        """Whether the user allows a doubtful field. If not, it is reported as set aside for that reason."""
        allowed = name in self.allowed or name in self._report.allowed
        (self._report.allowed if allowed else self._report.set_aside)[name] = reason
        return allowed

    def passes_screen(self, field: Field, panel: Panel) -> bool:
        """Whether the field is free of look-ahead in the search period.

        If it leaks only in a later period, it is blanked from there on: later days must not decide what a search
        sees.
        """
        name = field.name
        if name in self._report.set_aside and not self.keeps(name, self._report.set_aside.pop(name)):
            return False
        if name in self._report.cut and name in self.allowed:
            self.keeps(name, self._report.cut.pop(name)[1])
        blank_from = self._report.cut.get(name)
        bar = name in BARS or field.dataset == INTRADAY
        for period, reason in self._screen.leaks(panel, group=field.kind == "GROUP", bar=bar):
            if blank_from is None and reason:
                if period is self._screen.search or name in self.allowed or name in self._report.allowed:
                    return self.keeps(name, reason)
                blank_from = self._report.cut[name] = [str(self._grid.dates[period.days.start]), reason]
        if blank_from:
            panel[self._grid.dates >= np.datetime64(blank_from[0])] = np.nan
        return True

    def emit(self, field: Field, panel: Panel) -> None:
        """Write a matrix or a group. `panel` is changed in place to what the market holds."""
        np.copyto(panel, np.nan, where=~self._listed)
        self.restore(field.name, panel, np.nan, stored=field.name in self.stored)
        if self._register(field, ~np.isnan(panel)):
            self.add(field.name, panel)

    def emit_vector(self, field: Field, cells: Indexes, values: Panel) -> None:
        """Screen and write a vector field. `cells` holds the flat index of each value's cell, or -1 for none."""
        grid, width = self._grid, self._grid.shape[1]
        new = (cells >= grid.old_days * width) & self._listed.take(cells)
        cells, values = cells[new], values[new]
        with np.errstate(invalid="ignore"):
            means = np.bincount(cells, values, self._listed.size) / np.bincount(cells, minlength=self._listed.size)
        panel = means.astype(np.float32).reshape(grid.shape)
        if not self.passes_screen(field, panel):
            return
        kept = ~np.isnan(panel.take(cells))
        cells, values = cells[kept], values[kept]
        if grid.base and field.name in grid.base.fields:
            offsets, stored = grid.base.vector(field.name)
            row, column = np.divmod(np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)), grid.base.shape[1])
            cells, values = np.append(row * width + grid.old_columns[column], cells), np.append(stored, values)
        counts = np.bincount(cells, minlength=self._listed.size)
        if self._register(field, counts.reshape(grid.shape) > 0):
            self.add(field.name, values[np.argsort(cells, kind="stable")])
            self.add(offsets_of(field.name), offsets_from(counts))

    def restore(self, name: str, panel: Array, blank: float, *, stored: bool = True) -> None:
        """Overwrite the panel's first rows with the stored array `name`, which may hold only the last stored days."""
        grid = self._grid
        panel[: grid.old_days] = blank
        if grid.base and stored:
            rows = grid.base.contents.load(name)
            panel[grid.old_days - len(rows) : grid.old_days, grid.old_columns] = rows

    def _register(self, field: Field, present: Mask) -> bool:
        name, counts = tally(field.name, present, self._listed)
        if not counts.any():
            self._report.left_out.setdefault(field.name, "no value on a day with a close")
            return False
        if self._grid.base and not counts[self._grid.old_days :].any():
            self._report.not_continued.append(field.name)
        self.fields[field.name] = field
        self.add(name, counts)
        return True
