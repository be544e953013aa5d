"""Looking at an expression without scoring it: an optional capability of a simulator that holds the data."""

from dataclasses import dataclass
from datetime import date
from typing import Protocol, runtime_checkable

from sim_adapters.protocol import SupportsVet
from sim_adapters.records import Alpha, Pnl

PERCENTILES = (1, 25, 50, 75, 99)


@dataclass(frozen=True)
class Profile:
    """An expression's values among the universe's members, on the days of an alpha's settings."""

    coverage: float
    """The share of stock-days that have a value."""
    first_date: date | None = None
    """The first day that has one."""
    percentiles: tuple[float, ...] = ()
    """The values at `PERCENTILES`."""
    zeros: float = 0.0
    """The share of the values that are 0."""
    changes: float = 0.0
    """The share of the values that differ from the stock's last."""


@runtime_checkable
class SupportsInspection(SupportsVet, Protocol):
    """Both methods are free of charge, and neither tells whether the alpha earns. Both may raise `RepairError`."""

    async def profile(self, alpha: Alpha) -> Profile:
        """The coverage, the distribution and the pace of change of the expression's values."""

    async def centred_pnl(self, alpha: Alpha) -> Pnl:
        """The daily PnL less its mean, which is all that a correlation needs."""
