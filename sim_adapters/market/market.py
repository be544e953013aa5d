"""`Market`, the read-only view through which everything reads a market's data."""

import hashlib
import json
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import cached_property
from pathlib import Path

import numpy as np

from sim_adapters.catalogue import Field
from sim_adapters.errors import UsageError
from sim_adapters.market import periods
from sim_adapters.market.contents import (
    FIRST_DAY,
    FLAGS,
    NO_TRADE,
    RANK,
    UNRANKED,
    Array,
    Contents,
    Indexes,
    Mask,
    Panel,
    gather_runs,
    offsets_of,
    read_only,
    tally,
)
from sim_adapters.market.derived import blocks

DEFAULT_TOP = 1000


class Market:
    """Daily data of stocks, as panels of days by stocks. Get one from `open_market`.

    Every array that it gives is read-only, and threads may share it.

    Attributes:
        dates: The trading days, in order.
        symbols: The stocks, in the order of every panel's columns.
        shape: The numbers of days and of stocks.
        holdout_start: The first day of the sealed hold-out period.
        back_adjusted: Whether price levels reflect later splits, so that an alpha must not depend on them.
        synthetic: Whether the data is made up.
        source: The folder or file that `open_market` opened, if it was given a path.
    """

    def __init__(self, contents: Contents, days: int | None = None, stocks: Indexes | None = None) -> None:
        self.contents = contents
        self.name = contents.name
        self.synthetic = contents.synthetic
        self.back_adjusted = contents.back_adjusted
        self.holdout_start = contents.holdout_start
        self.source: Path | None = None
        self.dates = contents.dates[:days]
        self._stocks = None if stocks is None or np.array_equal(stocks, np.arange(len(contents.symbols))) else stocks
        self.symbols = contents.symbols if stocks is None else tuple(contents.symbols[i] for i in stocks.tolist())
        self.shape = (len(self.dates), len(self.symbols))
        self._matrices: dict[str, Panel] = {}
        self._vectors: dict[str, tuple[Indexes, Panel]] = {}

    def __repr__(self) -> str:
        return f"<Market {self.name}: {self.shape[1]} stocks, {self.dates[0]} to {self.dates[-1]}>"

    @property
    def notes(self) -> tuple[str, ...]:
        """What the import changed, set aside or doubted. For the user alone, since they tell of every period."""
        return self.contents.notes

    @property
    def rows(self) -> int:
        """How many stock-days have a close, counting every stock, selected or not."""
        return self._count("close")

    @cached_property
    def fields(self) -> Mapping[str, Field]:
        """The fields that have a value on these days. Coverage counts every stock, selected or not."""
        return {
            name: replace(field, coverage=round(count / self.rows, 4))
            for name, field in self.contents.fields.items()
            if (count := self._count(name))
        }

    def matrix(self, name: str) -> Panel:
        """A field as days by stocks, with NaN for no value. A group's labels are whole numbers from 0."""
        if name not in self._matrices:
            self._require(name, vector=False)
            self._matrices[name] = read_only(self._rows(name, slice(self.shape[0])))
        return self._matrices[name]

    def vector(self, name: str) -> tuple[Indexes, Panel]:
        """Offsets and values: cell `day * stocks + stock` holds `values[offsets[cell] : offsets[cell + 1]]`."""
        if name not in self._vectors:
            self._require(name, vector=True)
            offsets, values = self._runs(name, slice(0, self.shape[0]))
            self._vectors[name] = read_only(offsets), read_only(values)
        return self._vectors[name]

    def first_day_of(self, name: str) -> int:
        """The first day on which any stock, selected or not, has a value of the field."""
        return int(self.contents.totals[name].searchsorted(1))

    def universe(self, name: str) -> Mask:
        """Which stocks are in `ALL`, or in `TOPn` by liquidity, on each day."""
        top = re.fullmatch(r"TOP([1-9][0-9]{0,8})", name.upper())
        if not top and name.upper() != "ALL":
            raise UsageError(f"There is no universe {name!r}. Use ALL, or TOP and a number, such as TOP1000.")
        if top and "volume" not in self.fields:
            raise UsageError(
                f"The universe {name} ranks stocks by close times volume, and the market {self.name} has no volume. "
                "Use the universe ALL, or import volumes."
            )
        members: Mask = self.contents.load(RANK)[: self.shape[0]] <= (int(top[1]) if top else UNRANKED)
        return members if self._stocks is None else members.take(self._stocks, axis=1)

    def trading_flags(self) -> Array:
        """What could be traded at each close, as days by stocks. `sim_adapters.market.contents` defines the bits."""
        days = slice(self.shape[0])
        return read_only(self._rows(FLAGS, days) if self.contents.has_flags else self._plain_flags(days))

    @cached_property
    def default_universe(self) -> str:
        """TOP1000, or ALL of a market that is smaller or has no volume. Later listings never change it."""
        searched = periods.search_stop(self.seal()) or self.shape[0]
        large = np.count_nonzero(self.contents.load(FIRST_DAY) < min(searched, self.shape[0])) > DEFAULT_TOP
        ranked = large and (self.contents.load(RANK)[min(searched, self.shape[0]) - 1] < UNRANKED).any()
        return f"TOP{DEFAULT_TOP}" if ranked else "ALL"

    def seal(self, holdout_start: date | None = None) -> int:
        """How many of the whole market's days come before the hold-out."""
        return periods.days_before(self.contents.dates, holdout_start or self.holdout_start)

    def periods(self, holdout_start: date | None = None) -> periods.Periods:
        """The warm-up, search, validation and hold-out periods. Raises UsageError if the market is too short."""
        return periods.split(self.dates, holdout_start or self.holdout_start)

    def head(self, days: int) -> "Market":
        """The first days, and only the stocks that have had a close by then: match stocks by symbol, not by index."""
        if days < 1:
            raise UsageError(f"The market {self.name} has no day that early: it starts on {self.dates[0]}.")
        days, stocks = min(days, self.shape[0]), self._indexes()
        return Market(self.contents, days, stocks[self.contents.load(FIRST_DAY)[stocks] < days])

    def select(self, stocks: Sequence[int] | Array) -> "Market":
        """Only the stocks at those indexes. They keep their places in each universe and their group labels."""
        return Market(self.contents, self.shape[0], self._indexes()[np.asarray(stocks, np.int64)])

    def afresh(self) -> "Market":
        """The same market with nothing read yet. A market keeps all that it reads, so this is for reading once."""
        market = Market(self.contents, self.shape[0], self._stocks)
        market.fields = self.fields
        return market

    @property
    def added(self) -> list[str]:
        """The fields that were added after the import."""
        names = self.contents.record.get("findings", {}).get("added", ())
        return [name for name in names if name in self.contents.fields]

    def with_added(self, names: Container[str]) -> "Market":
        """The market with only those of its added fields: as a run that began with them has always seen it."""
        if not (later := {name for name in self.added if name not in names}):
            return self
        fields = {name: field for name, field in self.contents.fields.items() if name not in later}
        return self.with_contents(replace(self.contents, fields=fields))

    def with_matrix(self, name: str, values: Panel) -> "Market":
        """The market with one more field, in memory. `values` are this view's days by its stocks."""
        contents = self.contents
        if values.shape != (whole := (len(contents.dates), len(contents.symbols))):
            given, values = values, np.full(whole, np.nan, np.float32)
            values[: self.shape[0], self._indexes()] = given
        added = dict([(name, values), tally(name, np.isfinite(values), np.isfinite(contents.load("close")))])
        fields = {**contents.fields, name: Field(name)}
        return self.with_contents(
            replace(contents, fields=fields, load=lambda key: added[key] if key in added else contents.load(key))
        )

    def with_contents(self, contents: Contents) -> "Market":
        """The same days and stocks of this market's contents after fields were added to them or taken away."""
        changed = Market(contents, self.shape[0], self._stocks)
        changed.source = self.source
        return changed

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that this view holds, which takes one pass over it. The name and the place do not count."""
        kinds = sorted((field.name, field.kind, field.price_power) for field in self.fields.values())
        digest = hashlib.sha256(json.dumps([self.symbols, kinds, self.back_adjusted]).encode())
        digest.update(self.dates.tobytes())
        for rows in blocks(*self.shape):
            digest.update(self._rows(RANK, rows).data)
            # Flags count only where they say more than the fields do, so the format of a market does not matter.
            if self.contents.has_flags and ((flags := self._rows(FLAGS, rows)) != self._plain_flags(rows)).any():
                digest.update(flags.data)
            for name, kind, _ in kinds:
                for array in self._runs(name, rows) if kind == "VECTOR" else [self._rows(name, rows)]:
                    digest.update(array.data)
        return digest.hexdigest()

    def _plain_flags(self, rows: slice) -> Array:
        halted: Mask = np.isnan(self._rows("close", rows))
        if "volume" in self.contents.fields:
            halted |= self._rows("volume", rows) == 0
        return halted * np.uint8(NO_TRADE)

    def _indexes(self) -> Indexes:
        return np.arange(self.shape[1]) if self._stocks is None else self._stocks

    def _count(self, name: str) -> int:
        return int(self.contents.totals[name][self.shape[0] - 1])

    def _require(self, name: str, *, vector: bool) -> None:
        field = self.contents.fields.get(name)
        if not field or not self._count(name):
            raise UsageError(f"The market {self.name} has no field {name!r}. `data info` lists its fields.")
        if (field.kind == "VECTOR") != vector:
            raise UsageError(f"The field {name} is a {field.kind}, which cannot be read that way.")

    def _rows(self, name: str, rows: slice) -> Array:
        panel = self.contents.load(name)[rows]
        return panel if self._stocks is None else panel.take(self._stocks, axis=1)

    def _runs(self, name: str, rows: slice) -> tuple[Indexes, Panel]:
        width, values = len(self.contents.symbols), self.contents.load(name)
        offsets = self.contents.load(offsets_of(name))[rows.start * width : rows.stop * width + 1]
        if self._stocks is None:
            return offsets - offsets[0] if rows.start else offsets, values[offsets[0] : offsets[-1]]
        starts, stops = (ends.reshape(-1, width)[:, self._stocks].ravel() for ends in (offsets[:-1], offsets[1:]))
        return gather_runs(values, starts, stops - starts)
