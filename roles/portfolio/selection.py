"""The rules by which alphas join and leave the portfolio, by what each adds to the others in the search period.

What an alpha adds is its *gain*, a t-statistic. A `Fit` works it out: stock by stock where the run has its market's
data, and from daily PnL where it has not.
"""

import math
from collections.abc import Callable, Sequence
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

import numpy as np
import pydantic
from numpy.typing import NDArray

from sim_adapters.base_model import FrozenModel, added_field
from sim_adapters.fastexpr import Call, Expr, FieldRef, parse, subexpressions
from sim_adapters.records import Alpha

Series = NDArray[np.float64]
T = TypeVar("T")

LEAST_GAIN = 2.0
"""Below this a gain is taken for chance, however simple the alpha."""
_MOST_CHOICES = 11
"""Further fields and windows raise a bar no more."""
EVICTION_MARGIN = 0.4
"""A member stays until its gain is this far below its bar."""
_MARGIN = 1.0
"""A displacement must raise the portfolio's squared t-statistic by this much."""
SHRINKAGE_SLOPE = 2.5
"""How fast a member's weight falls as its gain nears its bar. At the bar it is halved."""


class PortfolioRules(FrozenModel):
    """The `portfolio` section of the configuration."""

    model_config = pydantic.ConfigDict(extra="forbid")

    capacity: int | None = pydantic.Field(default=None, ge=1, le=200)
    """The most members. None leaves it to how they are combined."""
    max_correlation: float = pydantic.Field(default=0.8, gt=0, le=0.99)
    """Above this, a newcomer conflicts with a member."""
    combine: Literal["signals", "pnl"] | None = added_field(None)
    """Whether alphas are combined stock by stock, or as PnL series. None is the former wherever it is possible."""
    classics: bool = added_field(True)
    """Whether the model starts from the built-in library of classic features."""
    nonlinear: bool = added_field(True)
    """Whether a neural network and boosted trees may join the linear blend, if cross-validation favours them."""
    long_only: bool = added_field(False)


class Change(NamedTuple):
    """One admission or eviction, with its reason in words."""

    kind: Literal["admit", "evict"]
    name: str
    reason: str
    added: float = 0.0
    """By how much an admission raises the portfolio's squared t-statistic."""


def degrees_of_freedom(alpha: Alpha) -> float:
    """How many choices an alpha holds: its fields and windows, and half for each setting. Each can fit noise."""
    parts = subexpressions(parse(alpha.expression))
    settings = (alpha.settings.decay > 1) + (alpha.settings.neutralization != "MARKET")
    return sum(isinstance(part, FieldRef) or window_of(part) is not None for part in parts) + settings / 2


def complexity_penalty(choices: float) -> float:
    """The factor on the admission threshold for so many degrees of freedom. It is 1 for one field under one window."""
    return math.sqrt((min(choices, _MOST_CHOICES) + 1) / 3)


def window_of(part: Expr) -> int | None:
    """The days over which a call looks back, unless it only fills gaps."""
    days = part.attributes.get("lookback") if isinstance(part, Call) and part.operator != "ts_backfill" else None
    return days if isinstance(days, int) else None


class Fit(Protocol[T]):
    """The best combination of some members. `T` is what an alpha is measured by."""

    capacity: int
    """How many members such a combination can make use of."""

    @property
    def gains(self) -> Series:
        """Each member's gain among the others."""

    @property
    def members(self) -> list[T]:
        """In the order of `gains`."""

    def gains_of(self, alphas: Sequence[T]) -> list[float]:
        """What each would add as one more member, held either way round."""

    def correlations(self, alpha: T, others: Sequence[T]) -> Series:
        """The size of an alpha's correlation with each of the others."""

    def improvement(self, place: int, newcomer: T) -> float:
        """By how much the portfolio's squared t-statistic rises if the newcomer replaces the member in that place."""

    def threshold(self, alpha: T, trials: int, rival: T | None = None) -> float:
        """The gain that admits this alpha, its *bar*, in a run that has made so many simulations.

        `rival` is the member whose place it would take. That member does not vouch for it.
        """

    def weights(self, trials: int) -> Series:
        """The members' shares, negative where the opposite is held, each shrunk by the odds that it is luck."""


class Portfolio(Generic[T]):
    """Named members, and the rules by which an alpha joins or leaves them. `fit` combines any list of members."""

    def __init__(
        self, rules: PortfolioRules, fit: Callable[[list[T]], Fit[T]], members: Sequence[tuple[str, T]] = ()
    ) -> None:
        self._rules, self._fit_of = rules, fit
        self._hold(dict(members))

    @property
    def names(self) -> list[str]:
        return list(self._members)

    @property
    def capacity(self) -> int:
        return self._rules.capacity or self.fit.capacity

    @property
    def member_gains(self) -> dict[str, float]:
        """Each member's gain among the others."""
        return dict(zip(self._members, self.fit.gains.tolist(), strict=True))

    def weights(self, trials: int) -> dict[str, float]:
        """Each member's signed share."""
        return dict(zip(self._members, self.fit.weights(trials).tolist(), strict=True))

    def place_for(self, name: str, newcomer: T, trials: int) -> tuple[Change, str | None] | None:
        """A newcomer's admission, and the member that it would displace, if any. None if it is refused."""
        fit = self.fit
        alike = fit.correlations(newcomer, fit.members)
        conflicts = np.flatnonzero(alike > self._rules.max_correlation)
        (gain,), bar = fit.gains_of([newcomer]), fit.threshold(newcomer, trials)
        if len(conflicts) > 1 or (not len(conflicts) and gain < max(bar, LEAST_GAIN)):
            return None
        if len(conflicts):
            place = int(conflicts[0])
            why = f"it correlates {alike[place]:.2f} with"
        elif len(self._members) < self.capacity:
            return Change("admit", name, f"it has a gain of {gain:.2f}, and its bar is {bar:.2f}", gain**2), None
        else:
            place, why = int(fit.gains.argmin()), "the portfolio is full, and its weakest member is"
        displaced, added = self.names[place], fit.improvement(place, newcomer)
        rival = self._members[displaced]
        dearer = fit.threshold(newcomer, trials, rival) ** 2 - fit.threshold(rival, trials) ** 2
        if round(added - dearer, 2) < _MARGIN:
            return None
        return Change("admit", name, f"{why} {displaced}, and does better in its place", max(added, 0)), displaced

    def offer(self, name: str, newcomer: T, trials: int) -> list[Change]:
        """Admit a newcomer if it earns a place, and evict the members that then add too little."""
        place = self.place_for(name, newcomer, trials)
        if place is None:
            return []
        admission, displaced = place
        changes = [admission]
        if displaced:
            changes.append(self.evict(displaced, f"{name} does better in its place"))
        self._hold(self._members | {name: newcomer})
        return changes + self.review(trials)

    def review(self, trials: int) -> list[Change]:
        """Evict the members that add too little, the weakest first. The last one stays."""
        changes = []
        while len(self._members) > 1:
            adds, bar = self.member_gains, self.fit.threshold
            owes = {other: bar(member, trials) - EVICTION_MARGIN for other, member in self._members.items()}
            weakest = min(adds, key=lambda other: adds[other] - owes[other])
            if adds[weakest] >= owes[weakest]:
                break
            changes.append(self.evict(weakest, f"its gain is now {adds[weakest]:.2f}, below {owes[weakest]:.2f}"))
        return changes

    def evict(self, name: str, reason: str) -> Change:
        """Remove a member."""
        self._hold({other: member for other, member in self._members.items() if other != name})
        return Change("evict", name, reason)

    def _hold(self, members: dict[str, T]) -> None:
        self._members = members
        self.fit = self._fit_of(list(members.values()))
