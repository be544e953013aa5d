"""The account's ledger: every alpha that this machine has seen of it, across runs and processes.

This module says what is recorded. `agonalpha.store.ledger` keeps it in SQLite.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

from sim_adapters.records import Pnl

POWER_POOL_CLASS = "POWER_POOL:POWER_POOL_ELIGIBLE"
GONE = "GONE"
"""The status of an alpha that the platform no longer knows."""


class LedgerEntry(NamedTuple):
    """One alpha. Its plain figures are BRAIN's, over the whole window, test period included."""

    id: str
    expression: str
    """A SuperAlpha's combo."""
    selection: str | None
    """None for a regular alpha."""
    region: str
    universe: str
    delay: int
    settings: dict[str, Any]
    created: float
    """In seconds since 1970."""
    end_date: str | None
    status: str
    name: str | None
    sharpe: float
    fitness: float
    turnover: float
    returns: float
    margin: float
    train_sharpe: float | None
    train_fitness: float | None
    test_start: str | None
    test_sharpe: float | None
    test_t: float | None
    """The test period's Sharpe in standard errors."""
    failed: list[str]
    """The checks that stop it as a regular alpha."""
    power_pool: bool
    """Whether nothing known stops it as a Power Pool alpha."""
    fields: list[str]
    terms: list[list[str]]
    """The fields of each signal that it adds up. Empty if it is no sum."""
    datasets: list[str]
    classes: list[str]
    tags: list[str]
    pyramids: list[str]
    multiplier: float | None
    """That of its pyramids."""
    themes: list[str]
    prod_correlation: float | None = None
    power_pool_correlation: float | None = None
    sources: Sequence[str] = ()
    """The runs and commands that asked for it."""


class Request(NamedTuple):
    """How far a simulation has come: it has a `handle` once it is posted, and an `alpha` once it is finished."""

    handle: str | None
    alpha: str | None


class Ledger(Protocol):
    """What the adapter needs of the ledger. Each method is one transaction."""

    def request(self, key: str) -> Request | None:
        """What is known of the simulation with this key, unless its alpha is gone or from an earlier window."""

    def claim(self, key: str, lease: float, day: str, cap: float) -> Literal["claimed", "taken", "capped"]:
        """Take the right to post it for `lease` seconds, and count it among the day's simulations."""

    def post(self, key: str, handle: str) -> None:
        """Record the handle of a claimed simulation."""

    def release(self, key: str, handle: str | None, *, refund: bool) -> None:
        """Drop the claim, or the simulation with that handle, which has given no alpha."""

    def spent(self, day: str) -> int:
        """The simulations that were claimed on a day, and not refunded."""

    def store(self, entries: Sequence[tuple[str, LedgerEntry]]) -> None:
        """Add or update alphas under their keys. Sources add up, and what is unknown now stays as it was."""

    def update(self, alpha_id: str, **changes: object) -> None:
        """Change those fields of an entry, if there is one."""

    def forget(self, alpha_id: str | None) -> None:
        """Mark an alpha as gone from the platform, or with None all of them."""

    def entry(self, alpha_id: str) -> LedgerEntry | None:
        """The alpha with this id."""

    def active(self, region: str) -> list[LedgerEntry]:
        """The region's submitted alphas that are still active, oldest first."""

    def pnl(self, alpha_id: str) -> Pnl | None:
        """An alpha's daily PnL over the whole window, if it has been fetched."""

    def store_pnl(self, alpha_id: str, pnl: Pnl) -> None:
        """Keep an alpha's daily PnL."""

    def take_call(self, limit: int, seconds: float) -> float:
        """Count a request for a correlation and give 0, or the seconds until the last `seconds` hold under `limit`."""

    def close(self) -> None:
        """Let go of the file."""
