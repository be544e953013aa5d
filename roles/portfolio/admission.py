"""A run's portfolio: it measures each simulated alpha against the members, and admits and evicts them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from roles.objective import Objective
from roles.portfolio.selection import (
    LEAST_GAIN,
    Change,
    Fit,
    Portfolio,
    PortfolioRules,
    Series,
    T,
)
from roles.step_id import StepId
from sim_adapters.base_model import FrozenModel, added_field
from sim_adapters.records import Alpha, Record


class Hint(FrozenModel):
    """A window over an alpha that promises more than the alpha itself, with the t-statistic expected of it."""

    operator: str
    days: int
    """0 with the operator `abs`, which stands for the distance from the day's mean."""
    t: float


class Observation(FrozenModel):
    """One simulation, in the few figures that the portfolio and the memory keep of it."""

    source: str
    """The journal step that paid for it. It is also its name in the portfolio."""
    alpha: Alpha
    """As it was simulated."""
    sharpe: float
    """That of the better way round, or 0 if both lose. It has a minus sign, even at 0, if that way is the negation."""
    turnover: float
    t: float
    """The size of the Sharpe ratio in standard errors or, stock by stock, its first gain; 0 for a degenerate book."""
    audited: bool = False
    """It has been run again and tested for look-ahead. Only then may it join the portfolio."""
    hints: tuple[Hint, ...] = added_field(())
    """The best first."""

    @classmethod
    def of(
        cls, source: str, alpha: Alpha, record: Record, years: float, objective: Objective, *, reflected: bool = False
    ) -> "Observation":
        """From the record of the better way round: `alpha` or, if `reflected`, its negation, over so many years."""
        sharpe = max(objective.sharpe(record), 0.0)  # After costs, both ways round can lose.
        t = 0 if record.degenerate else round(sharpe * math.sqrt(years), 2)
        return cls(
            source=source, alpha=alpha, sharpe=-sharpe if reflected else sharpe, turnover=record.metrics.turnover, t=t
        )

    @property
    def step(self) -> StepId:
        return StepId.parse(self.source)

    @property
    def side(self) -> float:
        """1 if the alpha does better as it was simulated, and -1 if its negation does."""
        return math.copysign(1, self.sharpe)

    @property
    def promising(self) -> bool:
        """Whether it earns enough alone to be compared with the members. A weaker alpha's PnL is never fetched."""
        return self.t >= LEAST_GAIN


Changes = list[tuple[Change, Observation]]


class Basis(Protocol[T]):
    """What a run's alphas are measured and combined by."""

    @property
    def stock_level(self) -> bool:
        """Whether that is their values stock by stock. If not, it is their daily PnL."""

    @property
    def description(self) -> str:
        """What a language model must know to aim at a gain, beyond the members. It may be empty."""

    def set_calendar(self, alpha: Alpha) -> None:
        """Lay every series from now on upon the dates of this alpha's."""

    def series_of(self, alpha: Alpha) -> T:
        """The measurements of an alpha that the run has simulated."""

    def fit(self, members: Sequence[T]) -> Fit[T]:
        """The best combination of these members."""

    async def measure(self, observation: Observation) -> Observation:
        """Complete an observation with whatever takes long to work out."""

    async def profile(self, alpha: Alpha) -> Series:
        """Centred values of a simulated alpha, such that the cosine between two alphas' is their correlation."""


class RunPortfolio:
    """The `Portfolio` of one run, in terms of observations."""

    def __init__(
        self,
        rules: PortfolioRules,
        basis: Basis[Any],
        calendar: Alpha | None = None,
        members: Iterable[Observation] = (),
    ) -> None:
        self._rules, self.basis = rules, basis
        self._members = {member.source: member for member in members}
        self._comparable = basis.stock_level
        self.selection = Portfolio(rules, basis.fit)
        if calendar:
            self.set_calendar(calendar)

    def set_calendar(self, alpha: Alpha) -> None:
        """Lay every PnL from now on upon the dates of this alpha's."""
        self.basis.set_calendar(alpha)
        members = [(source, self._series(member)) for source, member in self._members.items()]
        self.selection, self._comparable = Portfolio(self._rules, self.basis.fit, members), True

    def gain(self, observation: Observation) -> float:
        """The t-statistic of what an alpha would add to the members."""
        return self.gains([observation])[0] if observation.promising and self._comparable else observation.t

    def gains(self, observations: Sequence[Observation]) -> list[float]:
        """`gain` for several promising alphas at once."""
        return self.selection.fit.gains_of([self._series(each) for each in observations])

    def correlations(self, observation: Observation, others: Iterable[Observation]) -> Series:
        """The size of a promising alpha's correlation with each of the others."""
        return self.selection.fit.correlations(self._series(observation), [self._series(other) for other in others])

    def threshold(self, alpha: Alpha, trials: int) -> float:
        """The gain that a promising alpha needs to join, in a run that has made so many simulations."""
        return self.selection.fit.threshold(self.basis.series_of(alpha), trials)

    def would_admit(self, observation: Observation, trials: int) -> bool:
        """Whether an alpha would join, once audited, in a run that has made so many simulations."""
        if not observation.promising or not self._comparable:
            return observation.promising
        return self.selection.place_for(observation.source, self._series(observation), trials) is not None

    def offer(self, observation: Observation, trials: int) -> Changes:
        """Admit an audited alpha if it earns a place, and evict the members that it makes redundant."""
        if not observation.audited:
            return []
        changes = self.selection.offer(observation.source, self._series(observation), trials)
        return self._apply(changes, observation) if changes else []

    def evict_node(self, node: str, reason: str) -> Changes:
        """Evict every member that this node simulated."""
        theirs = [source for source, member in self._members.items() if member.step.node == node]
        return self._apply([self.selection.evict(source, reason) for source in theirs])

    def shrink(self) -> Changes:
        """Evict the weakest members that a lowered capacity has no room for."""
        changes = []
        while len(gains := self.selection.member_gains) > self.selection.capacity:
            changes.append(self.selection.evict(min(gains, key=gains.__getitem__), "the capacity was lowered"))
        return self._apply(changes)

    def _apply(self, changes: list[Change], *newcomers: Observation) -> Changes:
        known = self._members | {each.source: each for each in newcomers}
        self._members = {source: known[source] for source in self.selection.names}
        return [(change, known[change.name]) for change in changes]

    def _series(self, observation: Observation) -> Any:
        return self.basis.series_of(observation.alpha)
