"""What it costs to trade and to borrow."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sim_adapters.errors import UsageError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from sim_adapters.records import Settings

    Doubles = NDArray[np.float64]

DEFAULT_COST_BPS = 5.0
IMPACT = 0.7
"""The square-root law's coefficient: an order moves the price by this, times the stock's daily volatility, times the
root of the order's share of a day's trading."""


def check_cost(bps: float) -> None:
    """Raise `UsageError` unless a user's figure can be the cost of a dollar traded."""
    if not 0 <= bps <= 10_000:
        raise UsageError(f"The trading cost is {bps}. Give basis points, from 0 to 10,000.")


@dataclass(frozen=True)
class CostModel:
    """The costs that an execution is charged."""

    bps: float = DEFAULT_COST_BPS
    """Basis points of each dollar traded, for fees and the spread."""
    borrow_bps: float = 0.0
    """Basis points a year of each dollar held short."""
    capital: float | None = None
    """The book's size, long plus short, in the market's currency. With it, each order pays its market impact."""

    @classmethod
    def of(cls, settings: "Settings") -> "CostModel | None":
        """The costs that an alpha's settings name, or None if they name none."""
        if settings.cost_bps is None and not settings.borrow_bps and not settings.capital:
            return None
        return cls(settings.cost_bps or 0.0, settings.borrow_bps, settings.capital)

    def charge(self, traded: "Doubles", borrowed: "Doubles", impact: "Doubles") -> "Doubles":
        """Each day's costs, as a share of the book.

        Args:
            traded: The share of the book that was traded.
            borrowed: The share that was held short, times the day's length in years.
            impact: The sum over orders of their share of the book to the power 1.5, times the stock's illiquidity.
        """
        fees = (traded * self.bps + borrowed * self.borrow_bps) / 10_000
        return fees + impact * (IMPACT * math.sqrt(self.capital or 0))
