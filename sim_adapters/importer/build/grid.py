"""The market's days and stocks, and each column laid out on them."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sim_adapters.errors import UsageError
from sim_adapters.importer.read.dates import NO_DATE
from sim_adapters.importer.read.rows import EARLIEST, LATEST, Part, Rows, Series
from sim_adapters.importer.report import Move
from sim_adapters.market import Market
from sim_adapters.market.calendar import require_daily
from sim_adapters.market.contents import Array, Indexes, Panel, gather_runs, offsets_from

HELD_DAYS = 400
"""Calendar days for which a slower figure holds if no newer one comes."""
STRAY_SHARE, MINORITY = 0.1, 0.5
NEARBY_DAYS = 10


class Grid:
    """The market's trading days and stocks, on which it lays out any column as a panel.

    When days are appended, the stored market is the `base`, and its `old_days` come first. When fields are added to a
    market, the grid is laid `onto` it, and has just its days and stocks.
    """

    def __init__(self, rows: Rows, base: Market | None, duplicates: str | None, onto: Market | None = None) -> None:
        self._rows, self._duplicates, self.base = rows, duplicates, base
        days, stray = (onto.dates.astype(np.int64), np.zeros(0, np.int64)) if onto else _calendar(rows.closes_by_day)
        old = base.dates.astype(np.int64) if base else days[:0]
        self.days = np.concatenate([old, days[days > old[-1]] if base else days]).astype(np.int32)
        self.dates, self.stray_dates = self.days.astype("datetime64[D]"), stray.astype("datetime64[D]")
        self.old_days = len(old)
        require_daily(self.dates[self.old_days :])

        old_stocks = []
        for symbol in known.symbols if (known := base or onto) else ():
            old_stocks.append(rows.symbols.number(symbol))
            rows.symbols.texts[old_stocks[-1]] = symbol  # The stored spelling keeps the stock in its place.
        stocks = sorted(rows.stocks_with_close.union(old_stocks), key=rows.symbols.texts.__getitem__)
        stocks = old_stocks if onto else stocks
        self.symbols = tuple(rows.symbols.texts[stock] for stock in stocks)
        self.shape = (len(self.days), len(stocks))
        self._columns = np.full(len(rows.symbols.texts) + 1, -1)
        self._columns[stocks] = np.arange(len(stocks))
        self.old_columns = self._columns[old_stocks]

        every_day = np.arange(EARLIEST, LATEST + 1)
        following = np.searchsorted(self.days, every_day)
        self._next_row = np.where(following < len(self.days), following, -1)
        self._same_row = np.where(np.isin(every_day, self.days), following, -1)
        self.duplicates = 0
        """How many daily rows repeat a stock and day."""
        self.conflicts = np.zeros(0, np.int64)
        """The cells whose repeated rows differ in any column."""

    @property
    def series(self) -> Mapping[str, Series]:
        """The columns that were read, by role or field name."""
        return self._rows.series

    def blank(self) -> Panel:
        """A panel with no values."""
        return np.full(self.shape, np.nan, np.float32)

    def column_of(self, symbol: str) -> int:
        """The stock's column in every panel, or -1 if the market lacks it."""
        return int(self._columns[min(self._rows.symbols.number(symbol), len(self._columns) - 1)])

    def move(self, row: int, column: int, ratio: float, split: float | None = None) -> Move:
        """A cell as the report lists it."""
        return Move(self.symbols[column], str(self.dates[row]), float(f"{ratio:.4g}"), split)

    def panel(self, name: str) -> Panel:
        """The column's values on their own days."""
        return self._lay(name, None)

    def reports(self, name: str) -> tuple[Panel, Array]:
        """Lay out a slower column, such as quarterly sales, with each value on the first trading day that knew it.

        Also returns the date of each cell's row, or NO_DATE. A blank row ends a label, but leaves a figure standing.
        """
        dated = np.full(self.shape, NO_DATE, np.int32)
        if not (series := self.series.get(name)):
            return self.blank(), dated
        for part in series.parts:
            cells = self._cells(part, following=True)
            kept = (cells >= 0) & ((series.kind == "GROUP") | ~np.isnan(part.values.read()))
            np.maximum.at(dated.ravel(), cells[kept], part.days.read()[kept])
        return self._lay(name, dated), dated

    def carry(self, panel: Panel, dated: Array, *, expires: bool) -> None:
        """Holds each reported value, and its date, until the stock's next report."""
        held, since = np.full(self.shape[1], np.nan, np.float32), np.full(self.shape[1], NO_DATE, np.int32)
        for row, day in enumerate(self.days):
            reported = dated[row] != NO_DATE
            np.copyto(held, panel[row], where=reported)
            np.copyto(since, dated[row], where=reported)
            panel[row], dated[row] = np.where(expires & (since < day - HELD_DAYS), np.nan, held), since

    def lists(self, name: str) -> tuple[Indexes, Panel]:
        """Each value of a column of lists and its cell, or -1. A daily row that is given twice counts once."""
        if not (series := self.series.get(name)):
            return np.zeros(0, np.int64), np.zeros(0, np.float32)
        lengths = np.concatenate([part.lengths.read() for part in series.parts if part.lengths])
        cells = np.concatenate([self._cells(part, part.carried) for part in series.parts])
        values = np.concatenate([part.values.read() for part in series.parts])
        if not series.carried:
            filled = np.flatnonzero(lengths)[:: -1 if self._duplicates == "last" else 1]
            kept = np.sort(filled[np.unique(cells[filled], return_index=True)[1]])
            values = gather_runs(values, offsets_from(lengths)[kept], lengths[kept])[1]
            cells, lengths = cells[kept], lengths[kept]
        return np.repeat(cells, lengths), values

    def _cells(self, part: Part, following: bool) -> Indexes:
        rows = (self._next_row if following else self._same_row).take(part.days.read() - EARLIEST)
        columns = self._columns.take(part.stocks.read())
        return np.where((rows | columns) < 0, -1, rows * self.shape[1] + columns)

    def _placed(self, name: str, dated: Array | None) -> Iterator[tuple[Indexes, Panel]]:
        step = -1 if self._duplicates == "first" else 1
        for part in self.series[name].parts[::step]:
            cells, values = self._cells(part, dated is not None), part.values.read()
            kept = (cells >= 0) & ~np.isnan(values)
            if dated is not None:
                kept &= dated.take(cells) == part.days.read()
            yield (cells[::step], values[::step]) if kept.all() else (cells[kept][::step], values[kept][::step])

    def _lay(self, name: str, dated: Array | None) -> Panel:
        panel, given = self.blank(), 0
        for cells, values in self._placed(name, dated):
            panel.ravel()[cells] = values
            given += len(cells)
        if repeats := given - (panel.size - np.count_nonzero(np.isnan(panel))):
            differing = np.concatenate([at[panel.take(at) != values] for at, values in self._placed(name, dated)])
            if len(differing) and not self._duplicates:
                raise self._explain(name, np.unique(differing), given - int(repeats))
            if dated is None:
                self.duplicates = max(self.duplicates, int(repeats))
                self.conflicts = np.union1d(self.conflicts, differing)
        return panel

    def _explain(self, name: str, cells: Indexes, filled: int) -> UsageError:
        """The error for cells with two values. It offers `--duplicates` only where the rows can be of one security."""
        row, column = divmod(int(cells[0]), self.shape[1])
        problem = f"{self.symbols[column]} has two different values of {name} for {self.dates[row]}."
        for other, series in self.series.items():
            if series.kind == "GROUP" and other != name and not series.carried:
                low, high = np.full(len(cells), np.inf), np.full(len(cells), -np.inf)
                for at, labels in self._placed(other, None):
                    wanted = np.isin(at, cells)
                    np.minimum.at(low, cells.searchsorted(at[wanted]), labels[wanted])
                    np.maximum.at(high, cells.searchsorted(at[wanted]), labels[wanted])
                if (low < high).all():
                    return UsageError(
                        f"{problem} Such rows differ in the column {other}, so they are different listings. Keep the "
                        f"rows of one {other}, or give each listing its own symbol."
                    )
        if len(cells) >= 10 and len(cells) > filled / 4:
            return UsageError(
                f"{problem} So do {len(cells):,} of {filled:,} stock-days, which is too many for a slip. If they are "
                "intraday bars, name their times with --columns NAME=date. If they are different stocks, name the "
                "column that tells them apart with --columns NAME=symbol. If wide files hold different things, use "
                "--columns FILENAME=FIELD."
            )
        return UsageError(
            f"{problem} A market takes one row for each stock and day. Remove the duplicates, or choose with "
            "--duplicates first or last. If wide files hold different things, name each with --columns FILENAME=FIELD."
        )


def _calendar(closes_by_day: Array) -> tuple[Indexes, Indexes]:
    """The days on which the market trades, and the stray ones on which only a few symbols do."""
    days = np.flatnonzero(closes_by_day)
    counts = closes_by_day[days]
    nearby = sliding_window_view(np.pad(counts, NEARBY_DAYS), NEARBY_DAYS).max(axis=1)
    before, after = nearby[: len(days)], nearby[NEARBY_DAYS + 1 :]
    weekend = ~np.is_busday((days + EARLIEST).astype("datetime64[D]"))
    stray = weekend & (counts < MINORITY * np.maximum(before, after))
    # On a holiday there are the symbols that also trade at weekends, or hardly any.
    always = sliding_window_view(np.pad(counts * stray, NEARBY_DAYS), 2 * NEARBY_DAYS + 1).max(axis=1)
    stray |= (counts <= always) & (counts < MINORITY * np.maximum(before, after))
    stray |= counts < STRAY_SHARE * np.minimum(before, after)
    stray[-1:] |= counts[-1:] < STRAY_SHARE * before[-1:]  # Once stored, it could not be completed by an append.
    return days[~stray] + EARLIEST, days[stray] + EARLIEST
