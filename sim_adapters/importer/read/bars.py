"""Intraday bars, kept in a file by day, so that any few days can be read back without the others."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np

from sim_adapters.market.contents import Array

BARS_AT_ONCE = 250_000


@dataclass(frozen=True)
class Bars:
    """Some bars: each one's day, stock and second of the day, and its values by role or name."""

    days: Array
    stocks: Array
    seconds: Array
    columns: Mapping[str, Array]

    def __len__(self) -> int:
        return len(self.days)

    def take(self, rows: Array) -> "Bars":
        """The bars at those indexes."""
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return Bars(self.days.take(rows), self.stocks.take(rows), self.seconds.take(rows), columns)

    @classmethod
    def join(cls, parts: Sequence["Bars"], names: Sequence[str]) -> "Bars":
        """The parts end to end, with those columns. A part that lacks one has no values in it."""
        columns = {
            name: np.concatenate(
                [part.columns[name] if name in part.columns else np.full(len(part), np.nan, "f4") for part in parts]
            )
            for name in names
        }
        days, stocks, seconds = (
            np.concatenate([getattr(part, key) for part in parts]) for key in ("days", "stocks", "seconds")
        )
        return cls(days, stocks, seconds, columns)


@dataclass(frozen=True, slots=True)
class _Run:
    """Bars in the order of their days, as a table of 4-byte cells. The bars of `days[i]` begin at row `starts[i]`."""

    offset: int
    names: tuple[str, ...]
    days: Array
    starts: Array


class BarFile:
    """Takes bars in any order, and gives them back by days. `names` are the columns that any of them has."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._held = file, 0
        self._waiting: list[Bars] = []
        self._runs: list[_Run] = []
        self.names: list[str] = []
        self.stocks: set[int] = set()

    def add(self, bars: Bars) -> None:
        """Keep the bars. Small files are gathered first, so that reading a day takes few seeks."""
        self.names += [name for name in bars.columns if name not in self.names]
        self.stocks.update(np.flatnonzero(np.bincount(bars.stocks)).tolist())
        self._waiting.append(bars)
        self._held += len(bars)
        if self._held >= BARS_AT_ONCE:
            self._flush()

    def count_by_day(self) -> tuple[Array, Array]:
        """The days that have bars, in order, and how many each has."""
        self._flush()
        days, places = np.unique(np.concatenate([run.days for run in self._runs]), return_inverse=True)
        return days, np.bincount(places, np.concatenate([np.diff(run.starts) for run in self._runs])).astype(np.int64)

    def by_days(self) -> Iterator[Bars]:
        """All bars, a few whole days at a time."""
        days, counts = self.count_by_day()
        for some in np.split(days, np.flatnonzero(np.diff(np.cumsum(counts) // BARS_AT_ONCE)) + 1):
            yield self.read(some[0], some[-1])

    def read(self, first: int, last: int) -> Bars:
        """The bars from one day to another. Two of one day keep the order in which they were given."""
        parts = []
        for run in self._runs:
            start, stop = run.starts[run.days.searchsorted([first, last + 1])].tolist()
            if start < stop:
                width = 3 + len(run.names)
                self._file.seek(run.offset + 4 * width * start)
                cells = np.frombuffer(self._file.read(4 * width * (stop - start)), np.int32).reshape(-1, width).T
                columns = dict(zip(run.names, cells[3:].view(np.float32), strict=True))
                parts.append(Bars(cells[0], cells[1], cells[2], columns))
        return Bars.join(parts, self.names)

    def _flush(self) -> None:
        if self._held:
            bars = Bars.join(self._waiting, self.names)
            order = np.argsort(bars.days, kind="stable")
            cells = [bars.days, bars.stocks, bars.seconds, *(each.view(np.int32) for each in bars.columns.values())]
            table = np.stack(cells, axis=1, dtype=np.int32).take(order, axis=0)
            starts = np.append(np.flatnonzero(np.diff(table[:, 0], prepend=table[0, 0] - 1)), len(table))
            self._runs.append(_Run(self._file.seek(0, 2), tuple(self.names), table[starts[:-1], 0], starts))
            self._file.write(table.data)
        self._waiting, self._held = [], 0
