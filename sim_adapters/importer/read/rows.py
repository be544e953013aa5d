"""The rows of every source, kept column by column in a file until the market's days and stocks are known."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO

import numpy as np
import pandas as pd

from sim_adapters.errors import StopError
from sim_adapters.importer.read.bars import BarFile, Bars
from sim_adapters.importer.read.dates import NO_DATE
from sim_adapters.importer.read.layouts import Batch
from sim_adapters.importer.read.roles import CLOSES
from sim_adapters.importer.read.values import Column, Labels, Lists
from sim_adapters.market.contents import Array

EARLIEST, LATEST = -25567, 84005
"""1900 and 2199: a date outside them is a mistake."""
MAX_LABELS = 100_000
PART_BYTES = 400
"""The memory that the record of one batch of one column takes."""
_SHARE_CLASS = re.compile(r"(?=.{3})[A-Z]+[prw][A-Z]?")
"""US tapes mark a preferred share, a right or a when-issued share with a small letter: ABCpD is not ABCPD."""
_HOLDS = {"MATRIX": "numbers", "GROUP": "text", "VECTOR": "lists"}


def _loose(text: str) -> str:
    if _SHARE_CLASS.fullmatch(text):
        return text
    code = text.removesuffix(".0")
    return (code.lstrip("0") or "0") if code.isdigit() else text.casefold()


def _lookalikes(texts: Sequence[str]) -> list[list[int]]:
    """The positions of the texts that differ only in case or leading zeros, in groups."""
    groups = defaultdict(list)
    for position, text in enumerate(texts):
        groups[_loose(text)].append(position)
    return [group for group in groups.values() if len({texts[position] for position in group}) > 1]


class TextIndex:
    """Gives each text a number. Letter case and a code's leading zeros, which spreadsheets drop, do not count."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self._numbers = {"": -1}
        self._exact: set[str] = set()

    def tell_apart(self, texts: Iterable[str]) -> None:
        """From now on these spellings are different texts, although they differ only in case or leading zeros."""
        for key in set(map(_loose, texts)) - self._exact:
            self._exact.add(key)
            if key in self._numbers:
                number = self._numbers.pop(key)
                self._numbers[self.texts[number]] = number

    def keep_apart(self, symbols: Sequence[str]) -> None:
        """Tell apart all of a market's symbols that look alike, since each is a stock of its own."""
        self.tell_apart(symbols[position] for group in _lookalikes(symbols) for position in group)

    def number(self, text: str) -> int:
        """The text's number, which is new if the text is, or -1 for a blank."""
        key = text if (loose := _loose(text)) in self._exact else loose
        if key not in self._numbers:
            self._numbers[key] = len(self.texts)
            self.texts.append(text)
        elif text.isupper() and self.texts[self._numbers[key]].islower():
            self.texts[self._numbers[key]] = text
        return self._numbers[key]

    def numbers(self, labels: Labels) -> Array:
        """The number of each row's label, or -1 for a blank."""
        return np.array([self.number(text) for text in labels.texts], np.int32)[labels.codes]


def find_columns(spellings: Iterable[str], symbols: Sequence[str]) -> list[int]:
    """The place among a market's symbols of each stock as a user has spelt it, or -1 if the market lacks it."""
    index = TextIndex()
    index.keep_apart(symbols)
    columns = {index.number(symbol): column for column, symbol in enumerate(symbols)}
    return [columns.get(index.number(text), -1) for text in spellings]


@dataclass(frozen=True, slots=True)
class SpilledArray:
    """An array that waits in the import's temporary file."""

    file: IO[bytes]
    offset: int
    size: int
    dtype: np.dtype[np.generic]

    def read(self) -> Array:
        """Load the array."""
        self.file.seek(self.offset)
        return np.frombuffer(self.file.read(self.size), self.dtype)


@dataclass(frozen=True, slots=True)
class Part:
    """One batch's share of a column. A group's values are the numbers of its labels."""

    days: SpilledArray
    stocks: SpilledArray
    values: SpilledArray
    lengths: SpilledArray | None
    carried: bool


@dataclass
class Series:
    """One column, gathered from every file that has it."""

    kind: str
    parts: list[Part] = field(default_factory=list)
    labels: TextIndex = field(default_factory=TextIndex)

    @property
    def carried(self) -> bool:
        """Whether it is slower data, whose values hold until the next."""
        return all(part.carried for part in self.parts)


class Rows:
    """All rows read so far, and the counts from which the market's days and stocks are chosen."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.symbols = TextIndex()
        self.series: dict[str, Series] = {}
        self.closes_by_day = np.zeros(LATEST - EARLIEST + 1, np.int64)
        self.stocks_with_close: set[int] = set()
        self.undated = 0
        self.bars = BarFile(file)

    def add(self, batch: Batch) -> int:
        """Keeps a batch, and says how many of its rows have a date and a symbol."""
        self._tell_apart(batch)
        stocks = self.symbols.numbers(batch.symbols)
        return self.add_numbered(batch.days, stocks, batch.columns, batch.carried, batch.seconds)

    def add_numbered(
        self,
        days: Array,
        stocks: Array,
        columns: Mapping[str, Column],
        carried: bool = False,
        seconds: Array | None = None,
    ) -> int:
        """`add`, for rows whose symbols have been given their numbers already."""
        placed = (days != NO_DATE) & (stocks >= 0)
        closed = np.zeros(len(stocks), bool)
        for name in CLOSES:
            if name in columns:
                closed |= ~np.isnan(np.asarray(columns[name]))
        if (lost := closed & ~placed).any():
            raise StopError(f"data row {lost.argmax() + 1} has a close but no date or no symbol. Mend it.")
        if (odd := placed & ((days < EARLIEST) | (days > LATEST))).any():
            raise StopError(f"the date {np.datetime64(int(days[odd][0]), 'D')} is not plausible. Mend it.")
        if seconds is not None:
            bars = Bars(days, stocks, seconds, {name: np.asarray(column) for name, column in columns.items()})
            self.bars.add(bars if placed.all() else bars.take(np.flatnonzero(placed)))
            return int(np.count_nonzero(placed))
        if closed.any():
            first = days[closed].min()
            counts = np.bincount(days[closed] - first)
            self.closes_by_day[first - EARLIEST :][: len(counts)] += counts
            self.stocks_with_close.update(np.flatnonzero(np.bincount(stocks[closed])).tolist())
        if carried:
            self.undated += int(np.count_nonzero((days == NO_DATE) & (stocks >= 0)))
        dated, kept = self._keep(np.where(placed, days, LATEST)), self._keep(np.where(placed, stocks, -1))
        for name, column in columns.items():
            self._add_column(name, column, dated, kept, carried)
        return int(np.count_nonzero(placed))

    def _tell_apart(self, batch: Batch) -> None:
        """Two spellings of a symbol are two stocks if they have different closes on one day."""
        if (close := next((batch.columns[name] for name in CLOSES if name in batch.columns), None)) is None:
            return
        for group in _lookalikes(batch.symbols.texts):
            days = batch.days if batch.seconds is None else batch.days.astype(np.int64) << 17 | batch.seconds
            rows = pd.DataFrame({"day": days, "code": batch.symbols.codes, "close": np.asarray(close)})
            counts = rows[rows["code"].isin(group)].dropna().groupby("day").nunique()
            if (counts > 1).all(axis=1).any():
                self.symbols.tell_apart(batch.symbols.texts[code] for code in group)

    def _add_column(self, name: str, column: Column, days: SpilledArray, stocks: SpilledArray, carried: bool) -> None:
        kind = "GROUP" if isinstance(column, Labels) else "VECTOR" if isinstance(column, Lists) else "MATRIX"
        series = self.series.setdefault(name, Series(kind))
        if series.kind != kind:
            raise StopError(
                f"the column {name} holds {_HOLDS[kind]}, but {_HOLDS[series.kind]} in an earlier file. "
                f"Mend one, or leave it out with --columns {name}=ignore."
            )
        if isinstance(column, Labels):
            if len(series.labels.texts) > MAX_LABELS:
                return  # Free text, which is left out of the market.
            numbers = series.labels.numbers(column)
            column = np.where(numbers < 0, np.nan, numbers).astype(np.float32)
        values, lengths = (column.values, self._keep(column.lengths)) if isinstance(column, Lists) else (column, None)
        series.parts.append(Part(days, stocks, self._keep(values), lengths, carried))

    def _keep(self, array: Array) -> SpilledArray:
        offset = self._file.seek(0, 2)
        self._file.write(np.ascontiguousarray(array).data)
        return SpilledArray(self._file, offset, array.nbytes, array.dtype)
