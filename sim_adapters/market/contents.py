"""What a market is made of, whether it lies in a store or in memory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim_adapters.catalogue import Field

Panel = NDArray[np.float32]
Mask = NDArray[np.bool_]
Indexes = NDArray[np.int64]
Dates = NDArray[np.datetime64]
Array = NDArray[Any]

# Arrays that are not fields. No field's name can hold a dot.
RANK = "universe.rank"
"""int32 panel: the place by liquidity from 1, UNRANKED for a stock that is only in ALL, OUT for one that is in none."""
RECENT_TRADING = "universe.recent"
"""The last days of money traded, from which appended days go on ranking."""
FIRST_DAY = "stocks.first_day"
OUT = np.iinfo(np.int32).max
UNRANKED = OUT - 1
FLAGS = "trading.flags"
"""uint8 panel: what could be traded at each close, as a sum of the bits below."""
NO_TRADE = 1
"""There is no close, or nobody could trade at it: no volume, a stale quote or a bad print."""
AT_UPPER_LIMIT, AT_LOWER_LIMIT = 2, 4
LIMITS_GIVEN = 8
"""The vendor gave the day's price limits, so the two bits above can be trusted."""

WORLDLINE = "worldline"
"""The key in the record of a market whose last days are invented: their manifest, and the first day of each stage."""
LAST_PRICES = "last_prices"
"""The key in an imported market's record of each stock's last close as it was quoted, before any adjustment."""


def counts_of(name: str) -> str:
    """The array that says, for each day, how many stocks have both a close and a value of the field."""
    return f"{name}.counts"


def offsets_of(name: str) -> str:
    """The array that says where each cell's values begin in a vector field."""
    return f"{name}.offsets"


@dataclass(frozen=True)
class Contents:
    """A whole market's dates, symbols and fields, and `load`, which gives any of its arrays by name."""

    name: str
    dates: Dates
    symbols: tuple[str, ...]
    holdout_start: date
    fields: Mapping[str, Field]
    load: Callable[[str], Array]
    back_adjusted: bool
    synthetic: bool = False
    notes: tuple[str, ...] = ()
    record: Mapping[str, Any] = field(default_factory=dict)
    """What the import found and decided, as JSON."""
    has_flags: bool = False
    """Whether `load` has the array FLAGS. The demo and markets of format 1 do not."""

    @cached_property
    def totals(self) -> Mapping[str, Indexes]:
        """For each field, the stock-days that have a value up to and including each day."""
        return {name: np.cumsum(self.load(counts_of(name)), dtype=np.int64) for name in self.fields}


def read_only(array: Array) -> Array:
    """Give a view of the array that cannot be written to."""
    view = array.view()
    view.flags.writeable = False
    return view


def tally(name: str, present: Mask, listed: Mask) -> tuple[str, Array]:
    """The name and values of a field's daily counts, which give its coverage without reading the field."""
    return counts_of(name), np.count_nonzero(present & listed, axis=1).astype(np.int32)


def offsets_from(lengths: Array) -> Indexes:
    """Where each run of those lengths starts when they lie end to end, and where the last one ends."""
    offsets = np.zeros(lengths.size + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def gather_runs(values: Array, starts: Indexes, lengths: Indexes) -> tuple[Indexes, Array]:
    """The runs of `values` with those starts and lengths, end to end, and their new offsets."""
    offsets = offsets_from(lengths)
    return offsets, values[np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])]
