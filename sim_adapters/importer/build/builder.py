"""Builds a market's arrays one field at a time, so that only a few panels are ever in memory."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date

import numpy as np

from sim_adapters.catalogue import Field
from sim_adapters.importer.build import splits, trading
from sim_adapters.importer.build.actions import blank_nonpositive
from sim_adapters.importer.build.closes import build_closes
from sim_adapters.importer.build.fields import GIVES_AWAY, FieldBuilder
from sim_adapters.importer.build.writer import Add
from sim_adapters.importer.screen import quality
from sim_adapters.market import derived
from sim_adapters.market.contents import FIRST_DAY, FLAGS, NO_TRADE, OUT, RANK, RECENT_TRADING, Mask, Panel
from sim_adapters.market.derived import STANDARD_FIELDS

MOST_ON_ANOTHER_BASIS = 0.2
"""The share of the stocks that can lose their opens, highs, lows or average prices before all do."""


class MarketBuilder(FieldBuilder):
    """Turns the rows that were read into fields: closes first, then the other prices, volume, and the rest."""

    def build(
        self, holdout_start: date, back_adjusted: bool, members: Mask | None, sessions: Mapping[str, Field], add: Add
    ) -> dict[str, Field]:
        """Pass each finished array to `add`, and return the market's fields."""
        close = self._closes(holdout_start, back_adjusted, add)
        eligible = self._candidates(members)
        self._liquidity(close, eligible, self._bars(close, eligible))
        self._sessions(sessions, close)
        del close
        if "vwap" in self._writer.stored and "vwap" not in self._writer.fields:
            self._writer.emit(self._writer.stored["vwap"], self._grid.blank())
        self._writer.emit(STANDARD_FIELDS["market"], derived.one_group(self._listed))
        return self._others()

    def _closes(self, holdout_start: date, back_adjusted: bool, add: Add) -> Panel:
        grid, headers = self._grid, self._names.headers
        built = build_closes(grid, headers, back_adjusted, self.record, self._options, self._report)
        self._flags, self._units = built.flags, built.units
        add(FIRST_DAY, built.first_day)
        self._begin(built.close, built.returns, built.factor, built.scale, holdout_start, add)
        self._writer.emit(STANDARD_FIELDS["close"], built.close)
        self._writer.emit(STANDARD_FIELDS["returns"], built.returns)
        return built.close

    def _candidates(self, members: Mask | None) -> Mask:
        """The cells that can be in a universe: those of stocks, with a close, that are members that day."""
        eligible = self._listed.copy() if members is None else np.logical_and(members, self._listed, out=members)
        if "member" in self._series:
            eligible &= self._as_known("member")[0] > 0
        stored, self._report.non_stocks = set(self._report.non_stocks), []
        if not self.record["all_securities"]:
            others = trading.find_non_stocks(self._grid, self._listed, stored)
            eligible &= ~others
            self._report.non_stocks = [self._grid.symbols[stock] for stock in np.flatnonzero(others.any(axis=0))]
        if self._base:
            eligible[: self._grid.old_days, self._grid.old_columns] = self._base.universe("ALL")
        self._report.survey(self._grid.dates, self._grid.symbols, self._listed, eligible)
        eligible &= self._flags & NO_TRADE == 0
        return eligible

    def _bars(self, close: Panel, eligible: Mask) -> Mask:
        """Write the lows, highs, opens and average prices, and return the closes that jump without a range to match.

        A close outside its day's range may be the wrong one, so nothing trades at it. Other such prices are dropped.
        """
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
                return panel if self._writer.keeps(name, GIVES_AWAY["other"]) else None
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
        start = max(0, self._grid.old_days - derived.LIQUIDITY_DAYS + 1)  # The stored days keep their ranks.
        ranks = np.empty(eligible.shape, np.int32)
        ranks[start:] = derived.universe_ranks(None if traded is None else traded[start:], eligible[start:])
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
