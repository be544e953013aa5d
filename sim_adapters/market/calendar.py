"""The unit of time. Every market has one bar for each trading day, and annual figures count in those days."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sim_adapters.errors import UsageError
from sim_adapters.market.contents import Dates

DAYS_A_YEAR = 250
"""The trading days in a year, by which returns and Sharpe ratios are annualised. It is BRAIN's figure."""
SHORTEST_YEAR = 60
"""A year with fewer scored days than this is a stub at the period's edge, and says nothing of a regime."""
WEEK, SLOW_RUN = 5, 12
"""Dates that lie 5 or more days apart, as a rule or 12 times in a row, are those of weekly or monthly bars."""


def require_daily(dates: Dates, subject: str = "The prices") -> None:
    """Raise `UsageError` for weekly or monthly dates: every annual figure and window counts rows as trading days."""
    gaps = np.diff(dates).astype(np.int64)
    slow = gaps >= WEEK
    if len(gaps) >= SLOW_RUN and (runs := sliding_window_view(slow, SLOW_RUN).all(axis=1)).any():
        start = int(runs.argmax())
    elif len(gaps) >= 4 and slow.mean() > 0.5:
        start = 0
    else:
        return
    gap = np.median(gaps[start:][:SLOW_RUN])
    pace = "weekly" if WEEK <= gap <= 8 else "monthly" if 26 <= gap <= 33 else f"about {gap:.0f} days apart"
    raise UsageError(
        f"{subject} are {pace} from {dates[start]} on, and a market takes daily bars: Sharpe ratios and returns would "
        "be annualised several times too high. Import daily prices, or leave out the dates that have none."
    )
