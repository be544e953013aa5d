"""Gives each row the day from which it counts, which is never before its figures were published."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa

from sim_adapters.errors import UsageError
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.read.columns import ColumnNames, in_column, spelling
from sim_adapters.importer.read.dates import NO_DATE, DateReader
from sim_adapters.importer.read.roles import CLOSES, DATE_ROLES, NOT_FIGURES, PRICE_ROLES
from sim_adapters.market.contents import Array, Mask

SOONEST_REPORT = 7
"""Days from the end of a period. Figures that show sooner were joined by the period, not by their publication."""
QUARTER_DAYS = 80


@dataclass(frozen=True)
class RowDates:
    """The day from which each row counts."""

    days: Array
    carried: bool
    """The table is slower data."""
    withheld: Mask | None = None
    """The rows whose figures must not be used."""


class RowDater:
    """Dates the rows of one table. Its first piece settles whether it holds daily prices or slower data."""

    def __init__(self, names: ColumnNames, options: ImportOptions) -> None:
        self._names, self._lag = names, options.lag
        self._carried: bool | None = None
        self.dates = DateReader(options.date_order, names.report)

    def date_rows(
        self, piece: list[pa.Array], headers: Sequence[str], roles: Mapping[str, int], stocks: Array
    ) -> RowDates:
        """Date one piece of a long table. `roles` gives the position of each role's column."""

        @cache
        def dates(role: str) -> Array:
            with in_column(headers[roles[role]]):
                return self.dates.read(piece[roles[role]])

        def first(*wanted: str) -> str:
            return next((role for role in wanted if role in roles), "")

        has_figures, daily = bool(roles.keys() - NOT_FIGURES), first("date", "period_end", "known", "end", "start")
        if self._carried is None:
            self._carried = (
                PRICE_ROLES.isdisjoint(roles)
                or (daily in {"period_end", "known"} and not first(*CLOSES))
                or (has_figures and _are_period_ends(dates(daily), stocks, alone=False))
            )
        if not self._carried:
            days, known = dates(daily), None
            if "known" in roles:
                known = dates("known")
            elif has_figures and "period_end" in roles and daily == "date":
                known = self._published(days, dates("period_end"), headers[roles["period_end"]])
            withheld = None if known is None else known > days
            self._names.report.not_yet_known += 0 if withheld is None else int(np.count_nonzero(withheld))
            return RowDates(days, False, withheld)

        role = first(*DATE_ROLES, "end")
        days, header = dates(role), headers[roles[role]]
        # Vendors say "as of" for the end of a period as often as for the day of publication.
        if role != "known" or (spelling(header).startswith("asof") and not self._names.override(header)):
            days = self.known_on(days, stocks, role, header)
        if role == "known" and "date" in roles:
            days = np.where(days == NO_DATE, days, np.maximum(days, dates("date")))
        period = first("period_end", "end", "date") if role == "known" else ""
        return RowDates(days, True, _superseded(days, dates(period), stocks) if period else None)

    def known_on(self, days: Array, stocks: Array, role: str, header: str) -> Array:
        """The days on which slower rows became known, given no column that says so."""
        if self._lag is not None:
            return np.where(days == NO_DATE, days, days + self._lag)
        if role in {"period_end", "end"} or _are_period_ends(days, stocks, alone=True):
            raise _unpublished(header)
        return days

    def _published(self, days: Array, period_ends: Array, header: str) -> Array:
        """The days on which figures became known that stand beside daily prices, dated by the end of their period."""
        if self._lag is None and ((period_ends > days - SOONEST_REPORT) & (days != NO_DATE)).any():
            raise _unpublished(header)
        return period_ends + (self._lag or 0)


def _unpublished(header: str) -> UsageError:
    return UsageError(
        f"the column {header!r} dates periods, and their figures are published later than that. Name the column of "
        "publication dates with --columns NAME=known, or give the delay in days, such as --lag 90."
    )


def _superseded(known: Array, period_ends: Array, stocks: Array) -> Mask:
    """Reports on a period that is not the stock's latest by then, such as last year's figures in this year's filing."""
    order = np.lexsort((-period_ends.astype(np.int64), known, stocks))
    order = order[known[order] != NO_DATE]
    keys = (stocks[order].astype(np.int64) << 33) + period_ends[order]
    older = np.zeros(len(known), bool)
    older[order] = keys < np.maximum.accumulate(keys)
    return older


def _are_period_ends(days: Array, stocks: Array, *, alone: bool) -> bool:
    """A stock's rows are a quarter or more apart, and nearly all lie at the turn of a month.

    That takes in last trading days, and periods that go by their first day. With `alone`, one date for each stock is
    enough, if it ends a month.
    """
    stocks, days = stocks[days != NO_DATE], days[days != NO_DATE]
    dates, counts = np.unique(days, return_counts=True)
    dates = dates.astype("datetime64[D]")

    def near_a_turn(before: int, after: int) -> bool:
        later, earlier = dates + np.timedelta64(before, "D"), dates - np.timedelta64(after, "D")
        turns = later.astype("datetime64[M]") != earlier.astype("datetime64[M]")
        return bool(counts[turns].sum() >= 0.8 * len(days) > 0)

    if not near_a_turn(4, 1):
        return False
    order = np.lexsort((days, stocks))
    steps = np.diff(days[order].astype(np.int64))[np.diff(stocks[order]) == 0]
    return bool(np.median(steps[steps > 0]) > QUARTER_DAYS) if steps.any() else alone and near_a_turn(1, 0)
