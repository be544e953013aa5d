"""Builds a market's arrays one field at a time, so that only a few panels are ever in memory."""

from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np

from sim_adapters.catalogue import Field, FieldKind
from sim_adapters.errors import StopError, UsageError
from sim_adapters.importer.build import splits, trading
from sim_adapters.importer.build.actions import blank_nonpositive
from sim_adapters.importer.build.closes import build_closes
from sim_adapters.importer.build.grid import HELD_DAYS, Grid
from sim_adapters.importer.build.writer import Add, FieldWriter
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.read.columns import ColumnNames, identifier, is_per_share
from sim_adapters.importer.read.dates import NO_DATE
from sim_adapters.importer.read.roles import BARS, FLAG_ROLES, GROUP_ROLES, PRICE_ROLES
from sim_adapters.importer.read.rows import MAX_LABELS, Rows, TextIndex
from sim_adapters.importer.report import ImportReport
from sim_adapters.importer.screen import quality, snapshots
from sim_adapters.importer.screen.screening import Screen
from sim_adapters.market import derived
from sim_adapters.market.contents import FIRST_DAY, FLAGS, NO_TRADE, OUT, RANK, Array, Mask, Panel
from sim_adapters.market.derived import STANDARD_FIELDS
from sim_adapters.market.periods import days_before

RECENT_TRADING = "universe.recent"
"""The last days of money traded, from which appended days go on ranking."""
MOST_ON_ANOTHER_BASIS = 0.2
"""The share of the stocks that can lose their opens, highs, lows or average prices before all do."""
_GIVES_AWAY = {
    "other": "it is a price on another basis than the close, so their ratio gives away later splits or dividends",
    "factor": "it is the adjustment factor, which knows of later splits and dividends",
}


class MarketBuilder:
    """Turns the rows that were read into fields: closes first, then the other prices, volume, and the rest."""

    def __init__(
        self, rows: Rows, grid: Grid, names: ColumnNames, options: ImportOptions, report: ImportReport
    ) -> None:
        self._series, self._grid, self._names, self._options = rows.series, grid, names, options
        self._report, self._base = report, grid.base
        self._per_share = {identifier(name) for name in options.per_share}
        earlier = self._base.contents.record if self._base else {}
        self.record: dict[str, Any] = {
            key: dict(earlier.get(key, {})) for key in ("labels", "bases", "readings", "units")
        }
        """What appended days need in order to go on as these did."""
        self.record["amount_unit"] = earlier.get("amount_unit")
        self.record["chained"] = earlier.get("chained", report.adjusted_by == "pre_close")
        self.record["all_securities"] = options.all_securities or earlier.get("all_securities", False)

    def build(self, holdout_start: date, back_adjusted: bool, members: Mask | None, add: Add) -> dict[str, Field]:
        """Pass each finished array to `add`, and return the market's fields."""
        close = self._closes(holdout_start, back_adjusted, add)
        eligible = self._candidates(members)
        self._liquidity(close, eligible, self._bars(close, eligible))
        del close
        self._writer.emit(STANDARD_FIELDS["market"], derived.one_group(self._listed))
        stored = self._writer.stored
        for name in dict.fromkeys([*stored, *self._series]):
            if name in self._writer.fields or name in PRICE_ROLES or name in FLAG_ROLES:
                continue
            kind = self._series[name].kind if name in self._series else stored[name].kind
            if name in stored and stored[name].kind != kind:
                raise StopError(f"The column {name} is a {kind}, but a {stored[name].kind} in the market. Mend it.")
            {"MATRIX": self._matrix, "GROUP": self._group, "VECTOR": self._vector}[kind](name)
        known = {*self._series, *stored, *self._report.set_aside}
        if unknown := [n for n in (*self._options.allow, *self._options.per_share) if not known & {n, identifier(n)}]:
            raise UsageError(f"--allow or --per-share names {unknown[0]!r}, and there is no such field.")
        fields = self._writer.fields
        return {name: fields[name] for name in (*STANDARD_FIELDS, *fields) if name in fields}

    def _closes(self, holdout_start: date, back_adjusted: bool, add: Add) -> Panel:
        grid, headers = self._grid, self._names.headers
        built = build_closes(grid, self._series, headers, back_adjusted, self.record, self._options, self._report)
        self._factor, self._scale, self._flags, self._units = built.factor, built.scale, built.flags, built.units
        self._listed = ~np.isnan(built.close)
        add(FIRST_DAY, built.first_day)
        seal = days_before(grid.dates, holdout_start)
        self._screen = Screen(seal, grid.old_days, built.close, built.returns, self._listed, self._factor, self._scale)
        self._writer = FieldWriter(grid, self._listed, self._screen, self._options, self._report, add)
        self._writer.emit(STANDARD_FIELDS["close"], built.close)
        self._writer.emit(STANDARD_FIELDS["returns"], built.returns)
        return built.close

    def _candidates(self, members: Mask | None) -> Mask:
        """The cells that can be in a universe: those of stocks, with a close, that are members that day."""
        eligible = self._listed.copy() if members is None else np.logical_and(members, self._listed, out=members)
        if "member" in self._series:
            eligible &= self._as_known("member")[0] > 0
        if not self.record["all_securities"]:
            others = trading.find_non_stocks(self._grid, self._series, self._listed)
            eligible &= ~others
            self._report.non_stocks = [self._grid.symbols[stock] for stock in np.flatnonzero(others.any(axis=0))]
        if self._base:
            eligible[: self._grid.old_days, self._grid.old_columns] = self._base.universe("ALL")
        self._report.survey(self._grid.dates, self._grid.symbols, self._listed, eligible)
        eligible &= self._flags & NO_TRADE == 0
        return eligible

    def _bars(self, close: Panel, eligible: Mask) -> Mask:
        """A close outside its day's range may be the wrong one, so nothing trades at it. Other such prices go."""
        low, high = self._bar("low", close, None, close), self._bar("high", close, close, None)
        self._exclude(eligible, quality.find_outside(close, low, high), "outside_range")
        for name, panel in (("low", low), ("high", high)):
            if panel is not None:
                self._writer.emit(self._field(name), panel)
        for name in ("open", "vwap"):
            if (name in self._series or name == "open") and (panel := self._bar(name, close, low, high)) is not None:
                wrong = quality.find_outside(panel, low, high)
                panel[wrong] = np.nan
                self._report.bad_bars += int(np.count_nonzero(wrong[self._grid.old_days :]))
                self._writer.emit(self._field(name), panel)
        return quality.find_jumps(close, low, high)

    def _bar(self, name: str, close: Panel, low: Panel | None, high: Panel | None) -> Panel | None:
        """An open, high, low or average price, without the stocks for which it is on another basis than the close.

        Such a stock loses every value, since the days that are right would show when its later splits come.
        """
        if (panel := self._figures(name)) is None:
            return None
        if self._units:
            quality.match_unit(panel, close, splits.MINOR_UNIT)
        if not self._base:
            searched = (None if each is None else each[: self._screen.stop] for each in (low, high))
            wrong, given = quality.find_other_basis(panel[: self._screen.stop], close[: self._screen.stop], *searched)
            if np.count_nonzero(wrong) > MOST_ON_ANOTHER_BASIS * np.count_nonzero(given):
                return panel if self._writer.keeps(name, _GIVES_AWAY["other"]) else None
            if wrong.any() and name not in self._writer.allowed:
                self._report.other_basis[name] = [self._grid.symbols[stock] for stock in np.flatnonzero(wrong)]
        panel[:, [self._grid.column_of(symbol) for symbol in self._report.other_basis.get(name, [])]] = np.nan
        return panel

    def _adjust_to_qlib(self, volume: Panel, amount: Panel | None) -> None:
        """Puts volumes on the basis of prices that are adjusted already, so that their product is the money traded."""
        factor = blank_nonpositive(self._grid.panel("applied_factor"), "factor", self._report)
        if not self._base:
            fits = [amount is not None and self._screen.amount_unit(amount, v) for v in (volume, volume / factor)]
            as_traded = not fits[0] and (bool(fits[1]) or trading.is_as_traded(volume, factor))
            self._report.volume_adjusted = as_traded
        if self._report.volume_adjusted:
            np.divide(volume, factor, out=volume, where=factor > 0)

    def _liquidity(self, close: Panel, eligible: Mask, jumps: Mask) -> None:
        """Adds volume, money traded and the universes."""
        writer, report = self._writer, self._report
        field, volume, amount = self._field("volume"), self._numbers("volume"), self._numbers("amount")
        if volume is not None and "volume" not in writer.stored and not (volume > 0).any():
            volume, report.left_out["volume"] = None, "never above zero"
        basis = "given" if "volume" in self._series else "adjusted"
        if volume is not None and "applied_factor" in self._series:
            self._adjust_to_qlib(volume, amount)
        if volume is not None and amount is not None and not self._base:
            self.record["amount_unit"] = self._screen.amount_unit(amount, volume)
            if self.record["amount_unit"] is None and not np.isnan(amount[: self._screen.stop]).all():
                report.raw_volume, field = True, replace(field, price_power=0)
        if volume is not None:
            self._rescale(volume, field.price_power, basis)
            for row, column, unit in self._units if field.price_power else ():
                volume[row:, column] /= unit
        traded = None
        if volume is not None and writer.passes_screen(field, volume):
            writer.emit(field, volume)
            average = derived.average_volume(volume, self._listed)
            writer.emit(replace(STANDARD_FIELDS["adv20"], price_power=field.price_power), average)
            self._exclude(eligible, quality.find_untraded(close, volume), "untraded")
            self._exclude(eligible, quality.find_unconfirmed(jumps, volume, average), "quiet_jump")
            del average
        else:
            volume = None
        self._exclude(eligible, quality.find_stale(close, volume), "stale")
        if volume is not None:
            traded = close * volume
            if report.raw_volume and amount is not None:
                np.copyto(traded, amount, where=self._listed)
            writer.restore(RECENT_TRADING, traded, np.nan, stored="volume" in writer.stored)
            writer.add(RECENT_TRADING, traded[-derived.LIQUIDITY_DAYS :].copy())
        if amount is not None:
            self._amount(amount, volume)
        del volume, amount
        if "vwap" in writer.stored and "vwap" not in writer.fields:
            writer.emit(writer.stored["vwap"], self._grid.blank())
        ranks = derived.universe_ranks(traded, eligible)
        writer.restore(RANK, ranks, OUT)
        writer.add(RANK, ranks)
        self._flags[: self._grid.old_days] = NO_TRADE
        if self._base:
            self._flags[: self._grid.old_days, self._grid.old_columns] = self._base.trading_flags()
        writer.add(FLAGS, self._flags)

    def _exclude(self, eligible: Mask, doubtful: Mask, reason: str) -> None:
        if count := int(np.count_nonzero((doubtful & self._listed)[self._grid.old_days :])):
            self._report.excluded[reason] = self._report.excluded.get(reason, 0) + count
        eligible &= ~doubtful
        self._flags[doubtful] |= NO_TRADE

    def _amount(self, amount: Panel, volume: Panel | None) -> None:
        reason = "over an unadjusted volume it gives the unadjusted price, and so later splits and dividends"
        if self._report.raw_volume and not self._writer.keeps("amount", reason):
            return
        if self._writer.passes_screen(self._field("amount"), amount):
            self._writer.emit(self._field("amount"), amount)
            if volume is not None and self.record["amount_unit"] and "vwap" not in self._series:
                vwap = self._grid.blank()
                np.divide(amount, volume, out=vwap, where=(volume > 0) & (amount > 0))
                vwap /= self.record["amount_unit"]
                self._writer.emit(replace(STANDARD_FIELDS["vwap"], description="Money traded over volume"), vwap)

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
        if not (carried or name in BARS or name in self._writer.stored or self._is_dated(name, panel)):
            return None
        if name not in self.record["bases"]:
            could_be_price = name not in {"cap", "sharesout"} and not self._base
            self.record["bases"][name] = self._screen.basis(panel, bar=name in BARS) if could_be_price else None
        basis = self.record["bases"][name]
        if basis in _GIVES_AWAY and not self._writer.keeps(name, _GIVES_AWAY[basis]):
            return None
        self._rescale(panel, self._field(name).price_power, basis if series else "adjusted")
        if dated is not None:
            self._grid.carry(panel, dated, expires=True)
            self._hold_stored(name, panel, dated, expires=True)
        return panel if self._writer.passes_screen(self._field(name), panel) else None

    def _is_dated(self, name: str, panel: Panel) -> bool:
        """Whether a column of numbers changes over time, or the user allows it although it does not."""
        reason = "it never changes for any stock, so it is a snapshot from a later day, such as today's market cap"
        return not snapshots.is_snapshot(panel, self._listed, self._screen.stop) or self._writer.keeps(name, reason)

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
        elif not self._is_grouping(name, panel):
            del self.record["labels"][name]
            return
        if self._writer.passes_screen(field, panel):
            self._writer.emit(field, panel)

    def _is_grouping(self, name: str, panel: Panel) -> bool:
        """Whether the column can serve as a group. If it has no dates, stocks without a label are lent one."""
        labels, labelled, stocks = self._screen.labelled(panel)
        if name not in GROUP_ROLES and labels > max(1, 0.8 * labelled) and name not in self._writer.allowed:
            self._report.left_out[self._names.headers[name]] = "nearly every stock has its own label"
            return False
        searched = slice(self._screen.stop)
        constant = snapshots.constant_values(panel[searched], self._listed[searched])
        if constant is None or (self._series[name].carried and name not in self._report.undated_groups):
            return True
        if name not in self._report.undated_groups:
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
        priced = (
            is_per_share(name) or name in self._per_share or self.record["bases"].get(name) in {"given", "adjusted"}
        )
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
            last = len(self._base.dates) - 1 - self._listed[: grid.old_days][::-1].argmax(axis=0)[grid.old_columns]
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
        """A column that the vendor has adjusted already lacks only the splices."""
        if power:
            for rows in derived.blocks(*panel.shape):
                scale = self._scale[rows] / self._factor[rows] if basis == "adjusted" else self._scale[rows]
                (np.multiply if power > 0 else np.divide)(panel[rows], scale, out=panel[rows])
