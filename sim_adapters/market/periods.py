"""How a market's days fall into warm-up, search, validation and hold-out."""

from dataclasses import dataclass
from datetime import date

import numpy as np

from sim_adapters.errors import UsageError
from sim_adapters.market.contents import Dates

WARMUP_DAYS = 252
PURGE_DAYS = 5
MIN_SEALED_AT = 100
"""The fewest days before the seal that a search can work with: 45 to search and 20 to validate."""


@dataclass(frozen=True, slots=True)
class Period:
    """The days `start` up to but not including `stop`, which run from the date `first` to the date `last`."""

    start: int
    stop: int
    first: date
    last: date

    @property
    def days(self) -> int:
        """How many trading days it has."""
        return self.stop - self.start


@dataclass(frozen=True, slots=True)
class Periods:
    """A market's four periods. A gap lies before the last two, so that no position earns in two periods."""

    warmup: Period
    search: Period
    validation: Period
    holdout: Period | None
    """None while the market has no day on or after its seal."""


def default_seal(dates: Dates) -> date:
    """The first day of the last fifth. A market of under five days is not sealed."""
    sealed = len(dates) // 5
    seal: date = (dates[-sealed] if sealed else dates[-1] + np.timedelta64(1, "D")).item()
    return seal


def days_before(dates: Dates, day: date) -> int:
    """How many of the dates come before that day."""
    return int(np.searchsorted(dates, np.datetime64(day, "D")))


def warmup_days(seal: int) -> int:
    """A year, or a quarter of the days before the seal if that is less."""
    return min(WARMUP_DAYS, seal // 4)


def search_stop(seal: int) -> int:
    """The row at which the search period ends, given the row at which the hold-out starts."""
    return max(0, seal - seal // 5 - 2 * PURGE_DAYS)


def split(dates: Dates, holdout_start: date) -> Periods:
    """Divide the dates into periods. Appending days lengthens the hold-out and moves no other period."""
    seal = days_before(dates, holdout_start)
    if seal < MIN_SEALED_AT:
        raise UsageError(
            f"The market is too short to search: it has {seal} days before the hold-out starts on {holdout_start}, "
            f"and a search needs {MIN_SEALED_AT}. Import a longer history, or give a later --holdout-start."
        )

    def period(start: int, stop: int) -> Period:
        return Period(start, stop, dates[start].item(), dates[stop - 1].item())

    warm, searched = warmup_days(seal), search_stop(seal)
    return Periods(
        warmup=period(0, warm),
        search=period(warm, searched),
        validation=period(searched + PURGE_DAYS, seal - PURGE_DAYS),
        holdout=period(seal, len(dates)) if seal < len(dates) else None,
    )
