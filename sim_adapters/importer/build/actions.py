"""Applies the splits and dividends that a file records, in whichever form its vendor gives them.

Each form is turned into a factor, by which the close as given is multiplied. A *step* is the factor over that of the
stock's previous close, so a 2-for-1 split is a step of 2.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sim_adapters.importer.build.grid import Grid
from sim_adapters.importer.report import ImportReport
from sim_adapters.importer.screen import subtraction
from sim_adapters.market.contents import Array, Indexes, Mask, Panel
from sim_adapters.market.derived import daily_returns

DAILY_NOISE = 0.02
PRIOR = 4.0
"""The log-likelihood by which prices must favour another reading of a column before its usual one is given up."""
DISAGREEMENT = 0.02
_SPLITS_ONLY = frozenset({None, "cfacpr", "split", "adj_factor per event"})
_SPLIT_READINGS = {"as is": (1, 0), "inverse": (-1, 0), "a day early": (1, 1), "inverse, a day early": (-1, 1)}
"""The power that makes a column's value a step, and the days from its row to the first price after the split."""
_APPLIED = "in the prices already"


@dataclass(frozen=True)
class Adjusted:
    """The adjusted closes, and the factor from the closes as given."""

    close: Panel
    factor: Panel
    restart: Array
    """Each stock's last value of the part of the factor that is built from events, and starts at 1 in each import."""
    vouched: Mask | None = None
    """The cells whose return the vendor states, so that a large move there is real."""


@dataclass(frozen=True)
class _Events:
    rows: Indexes
    columns: Indexes
    steps: Array

    def factor(self, shape: tuple[int, int]) -> Panel:
        steps = np.ones(shape, np.float32)
        np.multiply.at(steps, (self.rows, self.columns), self.steps.astype(np.float32))
        return np.cumprod(steps, axis=0, out=steps)


def blank_nonpositive(panel: Panel, name: str, report: ImportReport) -> Panel:
    """Make impossible values missing. Vendors write zero for no price, and only a volume can really be zero."""
    bad = panel < 0 if name in {"volume", "amount"} else panel <= 0
    if count := int(np.count_nonzero(bad)):
        report.not_positive[name] = count
        panel[bad] = np.nan
    return panel


def choose_reading(usual: str, residuals: Mapping[str, Array], noise: float = DAILY_NOISE) -> str:
    """The reading of a column that leaves the most ordinary moves unexplained, by a heavy-tailed likelihood."""

    def cost(reading: str) -> float:
        return float(np.nansum(2 * np.log1p((residuals[reading] / noise) ** 2 / 3))) - PRIOR * (reading == usual)

    return min(residuals, key=cost)


class CorporateActions:
    """Adjusts by the most complete source in the files, and reports where the others disagree with it.

    `readings` holds how the stored days' columns were read, and is updated with how these are.
    """

    def __init__(self, grid: Grid, headers: Mapping[str, str], readings: dict[str, Any], report: ImportReport) -> None:
        self._grid, self._headers, self._readings, self._report = grid, headers, readings, report
        self._series = grid.series
        name = "close" if "close" in self._series else "adj_close"
        given = grid.panel(name)
        subtraction.refuse_negative(given, grid.symbols)
        self._given = blank_nonpositive(given, name, report)
        # yfinance's "Stock Splits" and "Dividends" stand beside closes that are adjusted for them.
        self._from_yfinance = headers.get("split", "").casefold() == "stock splits"

    def apply(self) -> Adjusted:
        """The closes with every split and dividend that the files know of."""
        if {"amount", "volume"} <= self._series.keys():
            with np.errstate(divide="ignore", invalid="ignore"):
                average = self._grid.panel("amount") / self._grid.panel("volume")
            subtraction.refuse_amplified(self._given, average, self._grid.symbols, "money traded over volume")
            del average
        sources = self._sources() if "close" in self._series else {}
        name, found = None, Adjusted(self._given, np.broadcast_to(np.float32(1), self._given.shape), np.ones(1))
        for candidate in list(sources):
            if (adjusted := sources.pop(candidate)()) is not None:
                name, found = candidate, adjusted
                break
        dividends = self._dividends(found.close, name in _SPLITS_ONLY) if "close" in self._series else None
        if dividends and self._readings["dividend"] != _APPLIED:
            paid = dividends.factor(self._grid.shape)
            found = Adjusted(found.close * paid, found.factor * paid, found.restart * paid[-1], found.vouched)
            name = f"{name} and dividend" if name else "dividend"
        self._report.adjusted_by = name = name or self._report.adjusted_by
        self._report.no_dividends = name in _SPLITS_ONLY and "close" in self._series and not dividends
        for other, read in sources.items():
            if (second := read()) is not None:
                self._compare(found, other, second.factor)
        if dividends:
            self._compare(found, "dividend", dividends.factor(self._grid.shape))
        return found

    def _sources(self) -> dict[str, Callable[[], Adjusted | None]]:
        """Each source of adjustments that the files have, the most complete first."""
        every: list[tuple[str, str, Callable[[], Adjusted | None]]] = [
            ("holding_return", "the vendor's total return", self._from_returns),
            ("adj_close", "adj_close", self._from_adjusted_closes),
            ("adj_factor", "adj_factor", self._from_factor),
            ("trfd", "trfd", self._from_wrds_factors),
            ("pre_close", "pre_close", self._from_previous_closes),
            ("cfacpr", "cfacpr", lambda: None if "trfd" in self._series else self._from_wrds_factors()),
            ("adj_factor", "adj_factor per event", lambda: self._from_splits("adj_factor")),
            ("split", "split", lambda: self._from_splits("split")),
        ]
        return {name: read for column, name, read in every if column in self._series}

    def _read(self, name: str) -> Panel:
        return blank_nonpositive(self._grid.panel(name), name, self._report)

    def _from_returns(self) -> Adjusted:
        """Adjust by the vendor's total returns. One may cover a single day, so after a gap another source wins."""
        steps = self._grid.panel("holding_return") + np.float32(1)
        steps[steps <= 0] = np.nan
        steps /= daily_returns(self._given) + 1
        others = (read() for name, read in list(self._sources().items())[1:])
        if other := next(filter(None, others), None):
            steps[1:][np.isnan(self._given[:-1])] = np.nan
        vouched = ~np.isnan(steps)
        np.copyto(steps, self._steps(other.factor) if other else 1, where=~vouched)
        del other
        held = np.ones(steps.shape[1])
        for row in steps:
            held *= np.nan_to_num(row, nan=1)
            row[:] = held
        return Adjusted(self._given * steps, steps, held, vouched)

    def _from_adjusted_closes(self) -> Adjusted:
        close = self._grid.panel("adj_close")
        subtraction.refuse_negative(close, self._grid.symbols, "adj_close")
        subtraction.refuse_amplified(close, self._given, self._grid.symbols, "the close", "adj_close")
        factor = blank_nonpositive(close, "adj_close", self._report) / self._given
        unit = self._hold(factor)
        for row in range(len(close)):
            close[row] = np.where(np.isnan(close[row]), self._given[row] * factor[row], close[row] / unit)
        return Adjusted(close, factor, np.ones(1))

    def _from_factor(self) -> Adjusted | None:
        if self._factor_is_per_event:
            return None
        self._hold(factor := self._read("adj_factor"))
        return Adjusted(self._given * factor, factor, np.ones(1))

    def _from_wrds_factors(self) -> Adjusted:
        factor = np.ones_like(self._given)
        for name, apply in (("cfacpr", np.divide), ("trfd", np.multiply)):
            if name in self._series:
                self._hold(part := self._read(name))
                apply(factor, part, out=factor)
        return Adjusted(self._given * factor, factor, np.ones(1))

    def _from_previous_closes(self) -> Adjusted | None:
        factor = _implied_factors(self._grid.days, self._given, self._read("pre_close"))
        return Adjusted(self._given * factor, factor, factor[-1]) if (factor != 1).any() else None

    @cached_property
    def _factor_is_per_event(self) -> bool:
        return _stands_alone(self._grid.panel("adj_factor"), usual=1, among_blanks=False)

    def _from_splits(self, name: str) -> Adjusted | None:
        """Adjust by a column of splits. The prices tell which way round the vendor writes them, and on which day."""
        if name == "adj_factor" and not self._factor_is_per_event:
            return None
        ratios = self._grid.panel(name)
        ratios[ratios <= 0] = 1
        if name == "split" and not _stands_alone(ratios, usual=1, among_blanks=True):
            ratios = daily_returns(ratios) + 1
        rows, columns = np.nonzero((ratios != 1) & ~np.isnan(ratios))
        if not len(rows):
            self._report.left_out[self._headers[name]] = "an adjustment factor that never changes"
            return None
        sizes, ratios = np.log(ratios[rows, columns].astype(float)), daily_returns(self._given)
        moves = np.log1p([ratios[rows, columns], ratios[np.minimum(rows + 1, len(ratios) - 1), columns]], dtype=float)
        moves[1, rows + 1 == len(ratios)] = np.nan
        residuals = {_APPLIED: moves} | {
            reading: moves + np.outer([1 - late, late], power * sizes)
            for reading, (power, late) in _SPLIT_READINGS.items()
        }
        usual = "inverse" if name == "adj_factor" else _APPLIED if self._from_yfinance else "as is"
        reading = self._readings[name] = choose_reading(self._readings.get(name, usual), residuals)
        if reading == _APPLIED:
            self._report.left_out[self._headers[name]] = "splits that the prices are adjusted for already"
            return None
        power, late = _SPLIT_READINGS[reading]
        due = rows + late < len(ratios)
        factor = _Events(rows[due] + late, columns[due], np.exp(power * sizes[due])).factor(self._grid.shape)
        return Adjusted(self._given * factor, factor, factor[-1])

    def _dividends(self, close: Panel, usually_missing: bool) -> _Events | None:
        """Cash paid for each share on its ex-date, and whether `close` still falls by it on those days."""
        series = self._series.get("dividend")
        if not series or series.kind != "MATRIX" or series.carried:
            return None
        cash = self._grid.panel("dividend")
        if not _stands_alone(cash, usual=0, among_blanks=True):
            return None
        rows, columns = np.nonzero((cash > 0) & (self._given > 0))
        steps = 1 + cash[rows, columns].astype(float) / self._given[rows, columns]
        moves = np.log1p(daily_returns(close)[rows, columns], dtype=float)
        adjusted = not usually_missing or (self._from_yfinance and self._readings.get("split", _APPLIED) == _APPLIED)
        usual = self._readings.get("dividend", _APPLIED if adjusted else "as is")
        self._readings["dividend"] = choose_reading(usual, {_APPLIED: moves, "as is": moves + np.log(steps)})
        return _Events(rows, columns, steps) if len(rows) else None

    def _hold(self, factor: Panel) -> Panel:
        """Fills a cumulative factor's blanks with its last value, and returns what it was divided by.

        Where closes come before any factor, it counts from its first value, so that it changes nothing before its day.
        """
        held, unit = np.ones_like(factor[0]), np.full(factor.shape[1], np.nan, np.float32)
        waiting = np.zeros(factor.shape[1], bool)
        for row in range(len(factor)):
            given = ~np.isnan(factor[row])
            np.copyto(unit, np.where(waiting, factor[row], 1), where=given & np.isnan(unit))
            waiting |= self._given[row] > 0
            np.divide(factor[row], unit, out=held, where=given)
            factor[row] = held
        unit[np.isnan(unit)] = 1
        return unit

    def _steps(self, factor: Panel) -> Panel:
        steps = daily_returns(np.where(np.isnan(self._given), np.float32(np.nan), factor))
        steps += 1
        return steps

    def _compare(self, used: Adjusted, name: str, factor: Panel) -> None:
        """Report where a second source disagrees. One of splits or dividends alone counts only at its own events."""
        if name == "dividend" and self._report.adjusted_by is None:
            return
        theirs = self._steps(factor)
        ratio = self._steps(used.factor)
        ratio /= theirs
        rows, columns = np.nonzero((ratio > 1 + DISAGREEMENT) | (ratio < 1 - DISAGREEMENT))
        theirs, ratio = theirs[rows, columns], ratio[rows, columns]
        rounding = 0.01 / np.minimum(self._given[rows, columns], used.close[rows, columns])
        differs = (np.abs(ratio - 1) > DISAGREEMENT + rounding) & (rows >= self._grid.old_days)
        if name in _SPLITS_ONLY or name == "dividend":
            differs &= (theirs != 1) & ((name != "dividend") | (np.abs(ratio * theirs - 1) < 0.2))
        if differs.any():
            self._report.disagreements[name] = [*map(self._grid.move, rows[differs], columns[differs], ratio[differs])]


def _stands_alone(panel: Panel, usual: float, *, among_blanks: bool) -> bool:
    """Whether the column records events: most of its unusual values last for one day only."""
    odd = (panel != usual) & ~np.isnan(panel)
    quiet = ~odd if among_blanks else panel == usual
    lasting, ended = np.zeros_like(odd), np.zeros_like(odd)
    for here, beside in ((slice(1, None), slice(None, -1)), (slice(None, -1), slice(1, None))):
        lasting[here] |= odd[beside]
        ended[here] |= quiet[beside]
    return bool(2 * np.count_nonzero(odd & ended & ~lasting) > np.count_nonzero(odd))


def _implied_factors(days: Array, close: Panel, previous: Panel) -> Panel:
    """Chinese exchanges quote the previous close net of that day's split or dividend. `previous` is used up.

    A difference counts only while differences are rare, since a sample of days differs on nearly all of them.
    """
    last, held = np.full_like(close[0], np.nan), np.ones(close.shape[1])
    credit = np.zeros(close.shape[1], np.int64)
    for row, gap in enumerate(np.diff(days, prepend=days[0])):
        ratio = np.where(np.isnan(close[row]), np.nan, last / previous[row])
        differs = np.abs(ratio - 1) > 1e-3
        np.multiply(held, ratio, out=held, where=differs & (credit >= (0 if gap <= 4 else 5)))
        credit += np.where(differs, -4, ~np.isnan(ratio))
        np.copyto(last, close[row], where=~np.isnan(close[row]))
        previous[row] = held
    return previous
