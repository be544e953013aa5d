"""Builds a market's arrays one field at a time, so that only a few panels are ever in memory."""

from collections.abc import Callable
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np

from sim_adapters.catalogue import Field
from sim_adapters.errors import StopError, UsageError
from sim_adapters.local.importer import prices
from sim_adapters.local.importer.columns import BARS, GROUP_ROLES, PRICE_ROLES, Names, identifier, is_per_share
from sim_adapters.local.importer.findings import Findings
from sim_adapters.local.importer.grid import NEVER, Grid
from sim_adapters.local.importer.options import ImportOptions
from sim_adapters.local.importer.rows import MAX_LABELS, Dictionary, Rows
from sim_adapters.local.importer.screening import Screen, searched_days
from sim_adapters.local.market import derived
from sim_adapters.local.market.contents import FIRST_DAY, OUT, RANK, Array, Mask, Panel, offsets_of, tally
from sim_adapters.local.market.derived import STANDARD_FIELDS
from sim_adapters.local.market.periods import days_before

_GIVES_AWAY = {
    "other": "it is a price on another basis than the close, so their ratio gives away later splits or dividends",
    "factor": "it is the adjustment factor, which knows of later splits and dividends",
}


class Builder:
    """On appending, every array's stored days are copied as they are, and earlier decisions stand."""

    def __init__(
        self,
        rows: Rows,
        grid: Grid,
        names: Names,
        options: ImportOptions,
        findings: Findings,
        add: Callable[[str, Array], None],
    ) -> None:
        self._series, self._grid, self._names, self._options = rows.series, grid, names, options
        self._findings, self._add, self._base = findings, add, grid.base
        self._allowed = {identifier(name) for name in options.allow} | set(options.allow)
        self._per_share = {identifier(name) for name in options.per_share}
        earlier = self._base.contents.record if self._base else {}
        self.fields: dict[str, Field] = {}
        self.record: dict[str, Any] = {key: dict(earlier.get(key, {})) for key in ("labels", "bases")}
        self.record["amount_unit"] = earlier.get("amount_unit")

    def build(self, holdout_start: date, back_adjusted: bool, members: Mask | None) -> None:
        close = self._closes(holdout_start, back_adjusted)
        self._liquidity(close, members)
        del close
        self._emit(STANDARD_FIELDS["market"], derived.one_group(self._listed))
        stored = self._base.fields if self._base else {}
        for name in dict.fromkeys([*BARS, *stored, *self._series]):
            if name in self.fields or name in {"member", "volume", "amount"} or name in PRICE_ROLES.difference(BARS):
                continue
            kind = self._series[name].kind if name in self._series else stored[name].kind if name in stored else "MATRIX"
            if name in stored and stored[name].kind != kind:
                raise StopError(f"The column {name} is a {kind}, but a {stored[name].kind} in the market. Mend it.")
            {"MATRIX": self._matrix, "GROUP": self._group, "VECTOR": self._vector}[kind](name)
        known = {*self._series, *stored, *self._findings.set_aside}
        if unknown := [n for n in (*self._options.allow, *self._options.per_share) if not known & {n, identifier(n)}]:
            raise UsageError(f"--allow or --per-share names {unknown[0]!r}, and there is no such field.")

    def _closes(self, holdout_start: date, back_adjusted: bool) -> Panel:
        grid, findings = self._grid, self._findings
        close, self._scale = prices.adjusted_closes(grid, self._series, findings)
        link = np.ones(grid.shape[1])
        if self._base:
            link = prices.link_to_base(grid, close, self._options.same_basis, findings)
        self._listed = ~np.isnan(close)
        if not self._listed[grid.old_days :].any():
            raise StopError("No close is above zero. Name the column of closes with --columns NAME=close.")
        first_day = np.where(self._listed.any(axis=0), self._listed.argmax(axis=0), len(close))
        if not back_adjusted:
            # Counting the factor from a stock's first day keeps each level free of later events.
            new = np.flatnonzero((first_day >= grid.old_days) & (first_day < len(close)))
            link[new] = 1 / self._scale[first_day[new], new]
        stop = searched_days(days_before(grid.dates, holdout_start), len(close))
        self._screen = Screen(stop, self._listed, self._scale)
        self._spliced = prices.splice(grid, close, self._scale, link, self._options, findings)
        self.record["link"] = link.tolist()
        self._add(FIRST_DAY, first_day)
        findings.survey(grid.dates, grid.symbols, self._listed)

        returns = derived.daily_returns(close)
        for cell in self._spliced:
            returns[cell] = np.nan
        self._emit(STANDARD_FIELDS["close"], close)
        self._emit(STANDARD_FIELDS["returns"], returns)
        self._screen.learn(close, returns, self._scale)
        return close

    def _liquidity(self, close: Panel, members: Mask | None) -> None:
        """Adds volume, money traded and the universes. `close` is used up."""
        eligible = self._listed.copy() if members is None else np.logical_and(members, self._listed, out=members)
        if "member" in self._series:
            eligible &= self._read("member", expires=False) > 0
        field, volume = self._field("volume"), self._numbers("volume")
        amount = self._numbers("amount") if volume is not None or "amount" in self._series else None
        if volume is not None and amount is not None and not self._base:
            self.record["amount_unit"] = self._screen.amount_unit(amount, volume)
            if self.record["amount_unit"] is None and not np.isnan(amount[: self._screen.stop]).all():
                self._findings.raw_volume, field = True, replace(field, price_power=0)
        if volume is not None:
            self._rescale(volume, field.price_power, "adjusted" if "volume" not in self._series else "given")
        traded = None
        if volume is not None and self._plausible(field, volume):
            self._emit(field, volume)
            traded = np.multiply(close, volume, out=close)
            self._findings.untraded = int(np.count_nonzero(self._listed & (volume == 0)))
            eligible &= volume != 0
            self._emit(
                replace(STANDARD_FIELDS["adv20"], price_power=field.price_power),
                derived.average_volume(volume, self._listed),
            )
        if amount is not None:
            self._amount(amount, volume if traded is not None else None, raw_volume=not field.price_power)
            if traded is not None and not field.price_power:
                traded = amount
        del volume, amount
        ranks = derived.universe_ranks(traded, eligible)
        self._restore(RANK, ranks, OUT)
        self._add(RANK, ranks)

    def _amount(self, amount: Panel, volume: Panel | None, *, raw_volume: bool) -> None:
        reason = "over an unadjusted volume it gives the unadjusted price, and so later splits and dividends"
        if raw_volume and not self._keeps("amount", reason):
            return
        if self._plausible(self._field("amount"), amount):
            self._emit(self._field("amount"), amount)
            if volume is not None and self.record["amount_unit"] and "vwap" not in self._series:
                vwap = self._grid.blank()
                np.divide(amount, volume, out=vwap, where=(volume > 0) & (amount > 0))
                vwap /= self.record["amount_unit"]
                self._emit(replace(STANDARD_FIELDS["vwap"], description="Money traded over volume"), vwap)

    def _matrix(self, name: str) -> None:
        series, field = self._series.get(name), self._field(name)
        carried = name in self._findings.carried or bool(series and series.carried)
        panel, dated = self._reports(name) if carried else (self._numbers(name), None)
        if panel is None:
            return
        if name == "cap":
            prices.positive(panel, name, self._findings)
        if name not in self.record["bases"]:
            could_be_price = name not in {"cap", "sharesout"} and not self._base
            self.record["bases"][name] = self._screen.basis(panel) if could_be_price else None
        basis = self.record["bases"][name]
        if basis in _GIVES_AWAY and not self._keeps(name, _GIVES_AWAY[basis]):
            return
        if basis in {"given", "adjusted"}:
            field = replace(field, price_power=1)
        self._rescale(panel, field.price_power, basis if name in self._series else "adjusted")
        if dated is not None:
            self._carry(name, panel, dated, expires=True)
        if self._plausible(field, panel):
            self._emit(field, panel)

    def _group(self, name: str) -> None:
        series = self._series.get(name)
        texts = series.labels.texts if series else []
        if len(texts) > MAX_LABELS:
            self._findings.left_out[self._names.headers[name]] = "free text"
            return
        panel = self._read(name, expires=False, recode=lambda codes: self._relabel(name, codes, texts))
        field = self._field(name, "GROUP")
        if not (self._base and name in self._base.fields):
            labels, labelled, stocks = self._screen.labelled(panel)
            if name not in GROUP_ROLES and labels > max(1, 0.8 * labelled) and name not in self._allowed:
                self._findings.left_out[self._names.headers[name]] = "nearly every stock has its own label"
                return
            reason = (
                f"it has no dates and labels only {labelled:,} of {stocks:,} stocks, so having a label can give away "
                "which stocks later grew or joined an index"
            )
            undated = name in self._findings.undated_groups
            if undated and stocks >= 50 and labelled < stocks / 2 and not self._keeps(name, reason):
                return
        if self._plausible(field, panel):
            self._emit(field, panel)

    def _relabel(self, name: str, codes: Panel, texts: list[str]) -> None:
        """Numbers the labels in the order of their first use, so that later days leave earlier numbers alone."""
        labels = Dictionary()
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
        grid, width = self._grid, self._grid.shape[1]
        cells, values = grid.lists(name) if name in self._series else (np.zeros(0, np.int64), np.zeros(0, np.float32))
        cells[(cells < grid.old_days * width) | ~self._listed.take(cells)] = -1
        if self._base and name in self._base.fields:
            offsets, stored = self._base.vector(name)
            row, column = np.divmod(np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)), self._base.shape[1])
            cells, values = np.append(row * width + grid.old_columns[column], cells), np.append(stored, values)
        cells, values = cells[cells >= 0], values[cells >= 0]
        counts = np.bincount(cells, minlength=self._listed.size)
        with np.errstate(invalid="ignore"):
            means = (np.bincount(cells, values, counts.size) / counts).astype(np.float32).reshape(grid.shape)
        field = replace(self._field(name, "VECTOR"), price_power=0)
        if self._plausible(field, means):
            present = ~np.isnan(means)
            order = np.argsort(cells, kind="stable")
            self._add(name, values[order[present.take(cells[order])]])
            self._add(offsets_of(name), offsets_from(counts * present.ravel()))
            self._register(field, present)
