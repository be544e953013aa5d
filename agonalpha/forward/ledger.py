"""The ledger: for each day of a loop, what was filled, refused, earned and paid, and what was decided at its close."""

import base64
import io
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator

from agonalpha.construction.features import Feature
from agonalpha.store.records import Json
from roles.advisers import Stance
from sim_adapters.base_model import FrozenModel
from sim_adapters.market.contents import Array, Dates, Panel


def _pack(values: Array) -> str:
    np.save(file := io.BytesIO(), values)
    return base64.b64encode(zlib.compress(file.getvalue(), 1)).decode("ascii")


def _unpack(given: Any) -> Any:
    return np.load(io.BytesIO(zlib.decompress(base64.b64decode(given)))) if isinstance(given, str) else given


Vector = Annotated[Array, PlainValidator(_unpack), PlainSerializer(_pack, str)]
"""A value for each stock, which is stored bit for bit."""
Stage = Literal["mine", "admit", "screen", "propose"]


class LibraryChange(FrozenModel):
    """A signal joins the library, leaves it, or is turned away."""

    kind: Literal["admit", "evict", "refuse"]
    name: str
    reason: str
    feature: Feature | None = None
    """The signal itself, with an admission."""


class Ensemble(FrozenModel):
    """The signals that are declared to be traded. Without any, the book is its fallback: equal weights, or cash."""

    weights: dict[str, float] = Field(default_factory=dict)
    """Each signal's signed share, by name."""
    nonlinear_share: float = 0.0
    """The share of the forecast that comes from nonlinear models on them."""
    by: str = "code"
    """Who chose it: code, or the language model of that name."""
    reason: str = ""


class Decision(FrozenModel):
    """What the stages did at one close."""

    mined: int = 0
    """How many nodes the search added before it."""
    refitted: bool = False
    changes: tuple[LibraryChange, ...] = ()
    ensemble: Ensemble | None = None
    stance: Stance = Stance()
    before: Vector
    """The weights that the proposal started from."""
    target: Vector | None = None
    """The proposal. NaN leaves a position as it is."""
    outcome: Literal["placed", "skipped", "failed"]
    reason: str = ""
    failed: Stage | None = None

    @property
    def order(self) -> Array | None:
        """The target, if it went to the exchange."""
        return self.target if self.outcome == "placed" else None


class Day(FrozenModel):
    """One trading day. As in a backtest, its fills were made at the close before it. Amounts are shares of the book."""

    date: date
    fills: Vector
    refusals: dict[str, str] = Field(default_factory=dict)
    """Why the exchange did not fill an order, by symbol."""
    held: Vector
    """The weights through the day."""
    profit: float
    traded: float
    costs: float
    decision: Decision | None = None


@dataclass(frozen=True)
class Ledger:
    """A loop's days from that of its first decision, which earns `lag` days later."""

    days: Sequence[Day]
    symbols: tuple[str, ...]
    lag: int

    @property
    def earning(self) -> Sequence[Day]:
        """The days from the first on which a position can be held."""
        return self.days[self.lag :]

    @property
    def decisions(self) -> list[tuple[date, Decision]]:
        """Every decision, with the date of the close at which it was made."""
        return [(day.date, day.decision) for day in self.days if day.decision]

    def weights(self) -> tuple[Panel, Dates]:
        """The weights really held, dated by the day whose return they earn."""
        return self._panel([(day.date, day.held) for day in self.earning])

    def targets(self) -> tuple[Panel, Dates]:
        """The weights that each decision left the book to be traded to, dated by its close."""
        return self._panel([(day, intended(made.order, made.before)) for day, made in self.decisions])

    def lines(self) -> Iterator[Json]:
        """Each day in plain JSON, with stocks by their symbols."""
        for day in self.days:
            line = day.model_dump(mode="json", exclude={"fills", "held", "decision"})
            line |= {"fills": self._named(day.fills, day.fills != 0), "held": self._named(day.held, day.held != 0)}
            if made := day.decision:
                line["decision"] = made.model_dump(mode="json", exclude={"before", "target"})
                if made.target is not None:
                    moved = np.isfinite(made.target) & (made.target != made.before)
                    line["decision"]["target"] = self._named(made.target, moved)
            yield line

    def _named(self, values: Array, chosen: Array) -> dict[str, float]:
        return {self.symbols[stock]: float(str(values[stock])) for stock in np.flatnonzero(chosen).tolist()}

    def _panel(self, rows: Sequence[tuple[date, Array]]) -> tuple[Panel, Dates]:
        values = np.array([row for _, row in rows], np.float32).reshape(len(rows), len(self.symbols))
        return values, np.array([day for day, _ in rows], "datetime64[D]")


def intended(order: Array | None, held: Array) -> Array:
    """The weights after an order, if all of it is filled."""
    return held if order is None else np.where(np.isnan(order), held, order)
