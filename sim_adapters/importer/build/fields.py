"""Builds the fields that are no prices: figures, groups, lists, and what intraday bars were reduced to."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np

from sim_adapters.catalogue import Field, FieldKind
from sim_adapters.errors import StopError, UsageError
from sim_adapters.importer.build.actions import blank_nonpositive
from sim_adapters.importer.build.grid import HELD_DAYS, Grid
from sim_adapters.importer.build.writer import Add, FieldWriter
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.read.columns import ColumnNames, identifier, is_per_share
from sim_adapters.importer.read.dates import NO_DATE
from sim_adapters.importer.read.roles import BARS, FLAG_ROLES, GROUP_ROLES, PRICE_ROLES, SESSION_PREFIX
from sim_adapters.importer.read.rows import MAX_LABELS, Rows, TextIndex
from sim_adapters.importer.report import ImportReport
from sim_adapters.importer.screen import snapshots
from sim_adapters.importer.screen.screening import Screen
from sim_adapters.market import derived
from sim_adapters.market.contents import Array, Panel
from sim_adapters.market.derived import STANDARD_FIELDS
from sim_adapters.market.periods import days_before

GIVES_AWAY = {
    "other": "it is a price on another basis than the close, so their ratio gives away later splits or dividends",
    "factor": "it is the adjustment factor, which knows of later splits and dividends",
}


class FieldBuilder:
    """Turns the columns that were read into screened fields, once `_begin` has been given the market's closes."""

    def __init__(
        self, rows: Rows, grid: Grid, names: ColumnNames, options: ImportOptions, report: ImportReport
    ) -> None:
        self._series, self._grid, self._names, self._options = rows.series, grid, names, options
        self._report, self._base, self._bar_columns = report, grid.base, rows.bars.names
        self._per_share = {identifier(name) for name in options.per_share}
        earlier = self._base.contents.record if self._base else {}
        self.record: dict[str, Any] = {x: dict(earlier.get(x, {})) for x in ("labels", "bases", "readings", "units")}
        """What appended days need in order to go on as these did."""
        self.record["amount_unit"] = earlier.get("amount_unit")
        self.record["chained"] = earlier.get("chained", report.adjusted_by == "pre_close")
        self.record["all_securities"] = options.all_securities or earlier.get("all_securities", False)

    def _begin(self, close: Panel, returns: Panel, factor: Panel, scale: Panel, holdout_start: date, add: Add) -> None:
        """`factor` is the vendor's adjustment of the closes as given, and `scale` is that with the splices."""
        grid, seal = self._grid, days_before(self._grid.dates, holdout_start)
        self._factor, self._scale, self._listed = factor, scale, ~np.isnan(close)
        self._screen = Screen(seal, grid.old_days, close, returns, self._listed, factor, scale)
        self._writer = FieldWriter(grid, self._listed, self._screen, self._options, self._report, add)

    def _sessions(self, fields: Mapping[str, Field], close: Panel) -> None:
        """Write the fields that came of intraday bars. Prices were kept as multiples of the close until now."""
        for name, field in fields.items():
            if name not in self._writer.fields and not (name == "vwap" and name in self._series):  # a daily one wins
                panel = self._grid.panel(SESSION_PREFIX + name)
                if field.price_power:
                    (np.multiply if field.price_power > 0 else np.divide)(panel, close, out=panel)
                if self._writer.passes_screen(field, panel):
                    self._writer.emit(field, panel)

    def _others(self) -> dict[str, Field]:
        """Builds every column that is left, and returns all the fields."""
        stored = self._writer.stored
        for name in dict.fromkeys([*stored, *self._series]):
            if name in self._writer.fields or name in PRICE_ROLES | FLAG_ROLES or name.startswith(SESSION_PREFIX):
                continue
            kind = self._series[name].kind if name in self._series else stored[name].kind
            if name in stored and stored[name].kind != kind:
                raise StopError(f"The column {name} is a {kind}, but a {stored[name].kind} in the market. Mend it.")
            {"MATRIX": self._matrix, "GROUP": self._group, "VECTOR": self._vector}[kind](name)
        known = {*self._series, *stored, *self._report.set_aside, *self._writer.fields, *self._bar_columns}
        if unknown := [n for n in (*self._options.allow, *self._options.per_share) if not known & {n, identifier(n)}]:
            raise UsageError(f"--allow or --per-share names {unknown[0]!r}, and there is no such field.")
        fields = self._writer.fields
        return {name: fields[name] for name in (*STANDARD_FIELDS, *fields) if name in fields}

    def _matrix(self, name: str) -> None:
        if (panel := self._figures(name)) is not None:
            self._writer.emit(self._field(name), panel)

    def _figures(self, name: str) -> Panel | None:
        """A column of numbers on the basis of the closes, unless there is none or it is set aside."""
        series = self._series.get(name)
        carried = series.carried if series else name in self._report.carried
        panel, dated = self._grid.reports(name) if carried else (self._numbers(name), None)
        if panel is None:
            return None
        if name == "cap":
            blank_nonpositive(panel, name, self._report)
        if not (name in BARS or name in self._writer.stored or self._is_dated(name, panel, carried)):
            return None
        if name not in self.record["bases"]:
            could_be_price = name not in {"cap", "sharesout"} and not self._base
            self.record["bases"][name] = self._screen.basis(panel, bar=name in BARS) if could_be_price else None
        basis = self.record["bases"][name]
        if basis in GIVES_AWAY and not self._writer.keeps(name, GIVES_AWAY[basis]):
            return None
        self._rescale(panel, self._field(name).price_power, basis if series else "adjusted")
        if dated is not None:
            self._hold(name, panel, dated)
        return panel if self._writer.passes_screen(self._field(name), panel) else None

    def _hold(self, name: str, panel: Panel, dated: Array) -> None:
        """Fill the days between a slower figure's reports, in place."""
        self._grid.carry(panel, dated, expires=True)
        self._hold_stored(name, panel, dated, expires=True)

    def _is_dated(self, name: str, panel: Panel, slower: bool) -> bool:
        """Whether a column of numbers changes over time, or the user allows it although it does not."""
        reason = "it never changes for any stock, so it is a snapshot from a later day, such as today's market cap"
        is_snapshot = snapshots.is_snapshot(panel, self._listed, self._screen.stop, slower=slower)
        return not is_snapshot or self._writer.keeps(name, reason)

    def _group(self, name: str) -> None:
        series, field = self._series.get(name), self._field(name, "GROUP")
        texts = series.labels.texts if series else []
        if len(texts) > MAX_LABELS:
            self._report.left_out[self._names.headers[name]] = "free text"
            return
        panel, dated = self._as_known(name)
        self._relabel(name, panel, texts)
        if dated is not None:
            self._hold_stored(name, panel, dated, expires=False)
        if name in self._writer.stored:
            self._keep_lent_labels(name, panel)
        elif not self._is_grouping(name, panel, dated):
            del self.record["labels"][name]
            return
        if self._writer.passes_screen(field, panel):
            self._writer.emit(field, panel)

    def _is_grouping(self, name: str, panel: Panel, dated: Array | None) -> bool:
        """Whether the column can serve as a group. If it has no dates, stocks without a label are lent one."""
        labels, labelled, stocks = self._screen.labelled(panel)
        if name not in GROUP_ROLES and labels > max(1, 0.8 * labelled) and name not in self._writer.allowed:
            self._report.left_out[self._names.headers[name]] = "nearly every stock has its own label"
            return False
        searched = slice(self._screen.stop)
        constant = snapshots.constant_values(panel[searched], self._listed[searched])
        if constant is None:
            return True
        if name not in self._report.undated_groups:
            if dated is not None and not snapshots.is_repeated(np.diff(dated[searched], axis=0) != 0):
                return True
            self._report.undated_groups.append(name)
        if stocks < snapshots.MIN_STOCKS:
            return True
        reason = (
            f"it has no dates and labels only {labelled:,} of {stocks:,} stocks, so having a label can give away "
            "which stocks later grew or joined an index"
        )
        if labelled < stocks and (labelled < stocks / 2 or name in self._writer.allowed):
            return self._writer.keeps(name, reason)
        self._report.lent_labels[name] = snapshots.lend_labels(panel, self._listed, constant, self._grid.symbols)
        return True

    def _keep_lent_labels(self, name: str, panel: Panel) -> None:
        """On appended days, a stock that the undated column does not label keeps its stored label, or is lent one."""
        if self._base and name in self._report.lent_labels:
            stored = np.full(self._grid.shape[1], np.nan, np.float32)
            stored[self._grid.old_columns] = np.fmax.reduce(self._base.matrix(name), axis=0)
            new = panel[self._grid.old_days :]
            np.copyto(new, stored, where=np.isnan(new))
            listed = self._listed[self._grid.old_days :]
            self._report.lent_labels[name] += snapshots.lend_labels(new, listed, stored, self._grid.symbols)

    def _relabel(self, name: str, codes: Panel, texts: list[str]) -> None:
        """Numbers the labels in the order of their first use, so that later days leave earlier numbers alone."""
        labels = TextIndex()
        for text in self.record["labels"].get(name, []):
            labels.number(text)
        numbers = np.full(len(texts), -1, np.float32)
        for row in range(self._grid.old_days, len(codes)):
            present = np.flatnonzero(~np.isnan(codes[row]) & self._listed[row])
            used = codes[row, present].astype(np.intp)
            for code in dict.fromkeys(used[numbers[used] < 0].tolist()):
                numbers[code] = labels.number(texts[code])
            codes[row] = np.nan
            codes[row, present] = numbers[used]
        self.record["labels"][name] = labels.texts

    def _vector(self, name: str) -> None:
        self._writer.emit_vector(replace(self._field(name, "VECTOR"), price_power=0), *self._grid.lists(name))

    def _field(self, name: str, kind: FieldKind = "MATRIX") -> Field:
        if name in self._writer.stored:
            return self._writer.stored[name]
        if name in STANDARD_FIELDS and STANDARD_FIELDS[name].kind == kind:
            return STANDARD_FIELDS[name]
        basis = self.record["bases"].get(name)
        priced = is_per_share(name) or name in self._per_share or basis in {"given", "adjusted"}
        dataset = "groups" if kind == "GROUP" else "imported"
        return Field(name, kind, dataset, self._names.headers[name], price_power=int(priced and kind == "MATRIX"))

    def _numbers(self, name: str) -> Panel | None:
        column = f"adj_{name}" if name in BARS and name not in self._series else name
        if column not in self._series:
            return self._grid.blank() if name in self._writer.stored else None
        panel = self._grid.panel(column)
        return blank_nonpositive(panel, name, self._report) if name in PRICE_ROLES else panel

    def _as_known(self, name: str) -> tuple[Panel, Array | None]:
        """A column on every day, and for a slower one the date of the report that each cell comes from."""
        if name in self._series and not self._series[name].carried:
            return self._grid.panel(name), None
        panel, dated = self._grid.reports(name)
        self._grid.carry(panel, dated, expires=False)
        return panel, dated

    def _hold_stored(self, name: str, panel: Panel, dated: Array, *, expires: bool) -> None:
        """Appended days keep each stock's last stored value of a slower field until a newer report comes."""
        grid, since = self._grid, f"{name}.since"
        if self._base and name in self._writer.stored:
            last = derived.last_rows(self._listed[: grid.old_days])[grid.old_columns]
            held, known = np.full(grid.shape[1], np.nan, np.float32), np.full(grid.shape[1], NO_DATE, np.int32)
            held[grid.old_columns] = self._base.contents.load(name)[last, np.arange(len(last))]
            if name in self._report.carried:
                known[grid.old_columns] = self._base.contents.load(since)
            for row in range(grid.old_days, len(panel)):
                older = (dated[row] < known) | (dated[row] == NO_DATE)
                expired = expires & (known < grid.days[row] - HELD_DAYS)
                np.copyto(panel[row], np.where(expired, np.float32(np.nan), held), where=older)
                np.copyto(dated[row], known, where=older)
        self._writer.add(since, dated[-1].copy())
        if name not in self._report.carried:
            self._report.carried.append(name)

    def _rescale(self, panel: Panel, power: int, basis: str | None) -> None:
        """Put a column on the basis of the closes, in place. One that the vendor has adjusted needs only splices."""
        if power:
            for rows in derived.blocks(*panel.shape):
                scale = self._scale[rows] / self._factor[rows] if basis == "adjusted" else self._scale[rows]
                (np.multiply if power > 0 else np.divide)(panel[rows], scale, out=panel[rows])
