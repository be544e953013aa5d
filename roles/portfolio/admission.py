"""A run's portfolio: it measures each simulated alpha against the members, and admits and evicts them."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from roles.objective import Objective
from roles.portfolio.selection import (
    LEAST_GAIN,
    Change,
    NormalisedPnl,
    Portfolio,
    PortfolioRules,
    Series,
    degrees_of_freedom,
)
from roles.step_id import StepId
from sim_adapters.base_model import FrozenModel
from sim_adapters.records import Alpha, Pnl, Record


class Observation(FrozenModel):
    """One simulation, in the few figures that the portfolio and the memory keep of it."""

    source: str
    """The journal step that paid for it. It is also its name in the portfolio."""
    alpha: Alpha
    """As it was simulated."""
    sharpe: float
    """Negative if it is the alpha's negation that earns, and 0 if neither does."""
    turnover: float
    t: float
    """The size of the Sharpe ratio in standard errors; 0 for a degenerate book."""
    audited: bool = False
    """It has been run again and tested for look-ahead. Only then may it join the portfolio."""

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
    def promising(self) -> bool:
        """Whether it earns enough alone to be compared with the members. A weaker alpha's PnL is never fetched."""
        return self.t >= LEAST_GAIN


Changes = list[tuple[Change, Observation]]


class RunPortfolio:
    """The `Portfolio` of one run, in terms of observations. `pnl_of` gives a simulated alpha's daily series."""

    def __init__(
        self,
        rules: PortfolioRules,
        pnl_of: Callable[[Alpha], Pnl],
        calendar: Alpha | None = None,
        members: Iterable[Observation] = (),
    ) -> None:
        self._rules = rules
        self._pnl_of = pnl_of
        self._series: dict[str, NormalisedPnl] = {}
        self._members = {member.source: member for member in members}
        self._calendar: Alpha | None = None
        self.selection = Portfolio(rules, 0)
        if calendar:
            self.set_calendar(calendar)

    def set_calendar(self, alpha: Alpha) -> None:
        """Lay every PnL from now on upon the dates of this alpha's."""
        self._calendar, self._dates = alpha, self._pnl_of(alpha).dates
        members = [(source, self._normalised(member)) for source, member in self._members.items()]
        self.selection = Portfolio(self._rules, len(self._dates), members)

    def gain(self, observation: Observation) -> float:
        """The t-statistic of what an alpha would add to the members."""
        return self.gains([observation])[0] if observation.promising and self._calendar else observation.t

    def gains(self, observations: Sequence[Observation]) -> list[float]:
        """`gain` for several promising alphas at once."""
        return self.selection.gains([self._normalised(each) for each in observations])

    def correlations(self, observation: Observation, others: Iterable[Observation]) -> Series:
        """The size of the correlation between a promising alpha's daily PnL and that of each other."""
        vector = self._normalised(observation).unit_vector
        return np.abs([self._normalised(other).unit_vector @ vector for other in others])

    def would_admit(self, observation: Observation, trials: int) -> bool:
        """Whether an alpha would join, once audited, in a run that has made so many simulations."""
        if not observation.promising or not self._calendar:
            return observation.promising
        return self.selection.place_for(self._normalised(observation), trials) is not None

    def offer(self, observation: Observation, trials: int) -> Changes:
        """Admit an audited alpha if it earns a place, and evict the members that it makes redundant."""
        if not observation.audited:
            return []
        changes = self.selection.offer(observation.source, self._normalised(observation), trials)
        return self._apply(changes, observation) if changes else []

    def evict_node(self, node: str, reason: str) -> Changes:
        """Evict every member that this node simulated."""
        theirs = [source for source, member in self._members.items() if member.step.node == node]
        return self._apply([self.selection.evict(source, reason) for source in theirs])

    def shrink(self) -> Changes:
        """Evict the weakest members that a lowered capacity has no room for."""
        changes = []
        while len(gains := self.selection.member_gains) > self._rules.capacity:
            changes.append(self.selection.evict(min(gains, key=gains.__getitem__), "the capacity was lowered"))
        return self._apply(changes)

    def trim_cache(self, sources: Collection[str]) -> None:
        """Keep only these alphas' series at hand."""
        self._series = {source: series for source, series in self._series.items() if source in sources}

    def _apply(self, changes: list[Change], *newcomers: Observation) -> Changes:
        known = self._members | {each.source: each for each in newcomers}
        self._members = {source: known[source] for source in self.selection.names}
        return [(change, known[change.name]) for change in changes]

    def _normalised(self, observation: Observation) -> NormalisedPnl:
        if observation.source not in self._series:
            values = self._pnl_of(observation.alpha).on(self._dates).astype(np.float64)
            self._series[observation.source] = NormalisedPnl.of(values, degrees_of_freedom(observation.alpha))
        return self._series[observation.source]
