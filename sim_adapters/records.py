"""What a simulator is asked, and what it answers."""

from dataclasses import dataclass
from datetime import date
from typing import Any, Literal

import numpy as np
import pydantic
from numpy.typing import NDArray
from pydantic.alias_generators import to_camel

from sim_adapters.base_model import FrozenModel, added_field
from sim_adapters.errors import UsageError


class BrainModel(FrozenModel):
    """A value whose JSON keys are BRAIN's."""

    model_config = pydantic.ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True)


TRADING_SETTINGS = ("cost_bps", "borrow_bps", "capital", "price_limit")
"""The settings that say how a local market is traded."""


class Settings(BrainModel):
    """How an expression is turned into positions, and on which days.

    Attributes:
        region: BRAIN's region. The local simulator ignores it.
        universe: The stocks that may be held: ALL, or the most liquid, such as TOP1000.
        delay: Days from a signal's close to the close at which it is traded.
        decay: Days over which the signal is averaged, the newest weighing most.
        neutralization: The group whose mean is subtracted from the signal: NONE, MARKET, or a field such as SECTOR.
        truncation: The largest share of the book in one stock; 0 for no limit.
        pasteurization: ON hides stocks outside the universe from cross-sectional operators.
        nan_handling: ON fills empty windows with 0, and a group's gaps with its value.
        start_date: The first day that is scored. Without it the simulator chooses.
        end_date: The last, likewise.
        test_period: On BRAIN, the last part of those days that is kept from a search, such as P2Y.
        extras: BRAIN's other settings, such as maxTrade, as sorted pairs of name and value.
        cost_bps: What each dollar traded costs, in basis points. Without any cost there are no net figures.
        borrow_bps: What each dollar held short costs a year, in basis points.
        capital: The book's size, long plus short, in the market's currency. With it, orders pay for market impact.
        price_limit: The exchange's daily price limit in percent, or 0 for none. By default the data shows it.
        score_by: What a record's score is: BRAIN's FITNESS, or the NET_SHARPE after costs.

    The last five are the local simulator's alone.
    """

    region: str = "USA"
    universe: str = "TOP1000"
    delay: int = pydantic.Field(default=1, ge=0, le=512)
    decay: int = pydantic.Field(default=0, ge=0, le=512)
    neutralization: str = "MARKET"
    truncation: float = pydantic.Field(default=0.08, ge=0, le=1)
    pasteurization: Literal["ON", "OFF"] = "ON"
    nan_handling: Literal["ON", "OFF"] = "OFF"
    start_date: date | None = None
    end_date: date | None = None
    test_period: str | None = added_field(None)
    extras: tuple[tuple[str, bool | int | float | str], ...] = added_field(())
    cost_bps: float | None = added_field(None, ge=0, le=10_000)
    borrow_bps: float = added_field(0.0, ge=0, le=100_000)
    capital: float | None = added_field(None, gt=0, le=1e18)
    price_limit: float | None = added_field(None, ge=0, le=100)
    score_by: Literal["FITNESS", "NET_SHARPE"] = added_field("FITNESS")


def user_settings(**chosen: Any) -> Settings:
    """Settings as a user gave them, in any letter case. Raises `UsageError`, which names each wrong one."""
    try:
        return Settings(**{key: x.upper() if isinstance(x, str) else x for key, x in chosen.items()})
    except pydantic.ValidationError as error:
        problems = (f"The setting {x['loc'][0]} cannot be {x['input']!r}: {x['msg']}." for x in error.errors())
        raise UsageError(" ".join(problems)) from error


class Alpha(FrozenModel):
    """An expression with its settings: the request for one simulation."""

    expression: str
    settings: Settings


class Metrics(BrainModel):
    """A period's performance, by BRAIN's definitions and at its rounding.

    Attributes:
        pnl: The total profit in dollars.
        book_size: Dollars long plus dollars short.
        long_count: The mean number of stocks held long.
        short_count: The mean number held short.
        turnover: The mean share of the book that is traded a day.
        returns: The annual profit over half the book.
        drawdown: The largest fall of cumulative profit, over half the book.
        margin: The profit for each dollar traded.
        sharpe: The annual Sharpe ratio.
        fitness: Sharpe times the root of returns over turnover. None for an alpha that never held a position.
        net_sharpe: The Sharpe ratio after costs. Like the next two, it is None where the settings name no costs.
        net_returns: The returns after costs.
        traded: The turnover that costs are paid on, which includes the trades that undo the drift of prices.
    """

    pnl: int
    book_size: int
    long_count: int
    short_count: int
    turnover: float
    returns: float
    drawdown: float | None
    """None only for a reflection whose PnL was never fetched."""
    margin: float
    sharpe: float
    fitness: float | None
    net_sharpe: float | None = added_field(None, alias="net_sharpe")
    net_returns: float | None = added_field(None, alias="net_returns")
    traded: float | None = added_field(None)


class Year(Metrics):
    """One row of the yearly table."""

    year: int


class Check(BrainModel):
    """One of the platform's submission checks. `result` is PASS, FAIL, WARNING, PENDING or ERROR."""

    name: str
    result: str
    limit: float | None = None
    value: float | None = None
    date: str | None = None
    message: str | None = None


class Record(FrozenModel):
    """What a simulator reports of one simulation, less the daily PnL.

    Attributes:
        id: The simulator's name for it.
        alpha: What was simulated.
        grade: BRAIN's word for its fitness, from INFERIOR to SPECTACULAR.
        metrics: The whole period's figures.
        checks: The submission checks.
        yearly: The figures of each calendar year.
        warnings: Doubts about the result, in words.
    """

    id: str
    alpha: Alpha
    score: float
    """What a search ranks by: the figure that `Settings.score_by` names. Locally it counts all days, held or not."""
    grade: str
    metrics: Metrics
    checks: tuple[Check, ...]
    yearly: tuple[Year, ...] = ()
    degenerate: str | None = None
    """Why the book is no real portfolio, if it is not. A search drops such an alpha."""
    warnings: tuple[str, ...] = ()
    negation: "Record | None" = added_field(None)
    """For a losing alpha, the record of its negation, where price limits or borrow fees make that no mirror image."""

    @property
    def failed_checks(self) -> list[str]:
        """The names of the checks that would stop a submission."""
        return [check.name for check in self.checks if check.result in ("FAIL", "ERROR")]


@dataclass(frozen=True, eq=False)
class Pnl:
    """Daily profit in dollars, not cumulative, for every day of the simulated period."""

    dates: NDArray[np.datetime64]
    """Ascending, in days."""
    values: NDArray[np.float32]
    """Before costs."""
    costs: NDArray[np.float32] | None = None
    negation: "Pnl | None" = None
    """That of `Record.negation`."""

    @property
    def net(self) -> "Pnl":
        """The profit after costs."""
        return self if self.costs is None else Pnl(self.dates, self.values - self.costs)

    def stack(self) -> NDArray[np.float32]:
        """All its series as the rows of one array, for storing: values and any costs, then both of any negation."""
        rows = [self.values] if self.costs is None else [self.values, self.costs]
        if self.negation:
            rows = [self.values, self._paid, self.negation.values, self.negation._paid]
        return np.array(rows, "<f4")

    @classmethod
    def unstack(cls, dates: NDArray[np.datetime64], rows: NDArray[np.float32]) -> "Pnl":
        """The reverse of `stack`."""
        negation = cls(dates, rows[2], rows[3]) if len(rows) == 4 else None
        return cls(dates, rows[0], rows[1] if len(rows) > 1 else None, negation)

    @property
    def _paid(self) -> NDArray[np.float32]:
        return np.zeros_like(self.values) if self.costs is None else self.costs

    def on(self, dates: NDArray[np.datetime64]) -> NDArray[np.float32]:
        """The PnL on each of these ascending dates, with 0 where it has none. The result must not be written to."""
        if self.dates is dates or np.array_equal(self.dates, dates):
            return self.values
        values = np.zeros(len(dates), np.float32)
        _, here, there = np.intersect1d(dates, self.dates, assume_unique=True, return_indices=True)
        values[here] = self.values[there]
        return values


@dataclass(frozen=True)
class Result:
    """A simulation's record and daily PnL. `pnl` is None where the simulator gives it only on request."""

    record: Record
    pnl: Pnl | None


class Standing(FrozenModel):
    """Where an alpha stands with submission. `unsettled` is no verdict: the same may be tried again later."""

    state: Literal["ready", "refused", "submitted", "already submitted", "unsettled"]
    message: str = ""
    checks: tuple[Check, ...] = ()
    reply: pydantic.JsonValue = None
    """The platform's verdict, whole."""
