"""What a run has learnt from all its evidence, eliminated candidates included. Its size is bounded."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from roles.artifact import cause_of
from roles.portfolio.selection import (
    LEAST_GAIN,
    Change,
    NormalisedPnl,
    Portfolio,
    PortfolioRules,
    degrees_of_freedom,
    handicap,
    window_of,
)
from sim_adapters.base_model import FrozenModel
from sim_adapters.fastexpr import Call, FieldRef, parse, subexpressions
from sim_adapters.records import Alpha, Pnl

MOST_LEADS = 48
"""Besides the members."""
_KIN = 0.7
"""Alphas that correlate more than this are versions of one idea."""
_MOST_REFUSALS, _MOST_PARENTS, _MOST_SIBLINGS = 24, 64, 6
"""Of each, only the latest are kept."""
_LONGEST_WINDOW = 2000
"""Longer ones are not tallied, which bounds that tally."""


class Observation(FrozenModel):
    """One simulation."""

    source: str
    """The journal step that paid for it."""
    alpha: Alpha
    """As it was simulated."""
    sharpe: float
    """Negative if it is the alpha's opposite that earns."""
    turnover: float
    t: float
    """The size of the Sharpe ratio in standard errors; 0 for a degenerate book."""
    audited: bool = False
    """Only then may it join the portfolio."""

    @property
    def studied(self) -> bool:
        """Whether its PnL is needed. That of a weaker alpha is never fetched."""
        return self.t >= LEAST_GAIN


class Lesson(FrozenModel):
    """What a node has to tell."""

    node: str
    parent: str = ""
    hypothesis: str = ""
    observations: tuple[Observation, ...] = ()
    refusals: tuple[str, ...] = ()
    fabricated: bool = False


@dataclass
class Lead:
    """A member of the portfolio, or an alpha that nearly earns a place there."""

    observation: Observation
    gain: float
    """The t-statistic of what it adds to the other members."""
    versions: int = 1
    """How many simulations have been like it."""


@dataclass
class Knowledge:
    """The memory's state. With the leads' PnL it is all that a resume needs."""

    trials: int = 0
    members: list[Lead] = field(default_factory=list)
    leads: list[Lead] = field(default_factory=list)
    """The best first."""
    fields: dict[str, tuple[int, float]] = field(default_factory=dict)
    """For each field, how many simulations used it, and the highest gain among them. Operators and windows likewise."""
    operators: dict[str, tuple[int, float]] = field(default_factory=dict)
    windows: dict[str, tuple[int, float]] = field(default_factory=dict)
    refusals: dict[str, int] = field(default_factory=dict)
    children: dict[str, dict[str, str]] = field(default_factory=dict)
    """For the latest parents, the hypotheses of their latest children."""
    calendar: Alpha | None = None
    """The first studied alpha. Every PnL is laid on its dates."""


class Memory:
    def __init__(
        self, rules: PortfolioRules, pnl_of: Callable[[Alpha], Pnl], seed: int = 0, knowledge: Knowledge | None = None
    ) -> None:
        self.seed = seed
        """The run's, for an order that all pipelines must agree on."""
        self.knowledge = knowledge or Knowledge()
        self._rules = rules
        self._pnl_of = pnl_of
        self._holdings: dict[str, NormalisedPnl] = {}
        self.portfolio = Portfolio(rules, 0)
        if self.knowledge.calendar:
            self._open(self.knowledge.calendar)

    def would_admit(self, observation: Observation) -> bool:
        if not observation.studied or not self.knowledge.calendar:
            return observation.studied
        return self.portfolio.place_for(self._holding(observation), self.knowledge.trials) is not None

    def gain(self, observation: Observation) -> float:
        """The t-statistic of what an alpha would add to the portfolio."""
        if not observation.studied or not self.knowledge.calendar:
            return observation.t
        return self.portfolio.gains([self._holding(observation)])[0]

    def learn(self, lesson: Lesson) -> list[tuple[Change, Observation]]:
        """Take in a lesson, and give what it changed in the portfolio."""
        knowledge = self.knowledge
        if lesson.hypothesis:
            siblings = knowledge.children.pop(lesson.parent, {}) | {lesson.node: lesson.hypothesis[:200]}
            knowledge.children[lesson.parent] = dict(list(siblings.items())[-_MOST_SIBLINGS:])
            knowledge.children = dict(list(knowledge.children.items())[-_MOST_PARENTS:])
        for reason in lesson.refusals:
            cause = cause_of(reason)
            knowledge.refusals[cause] = knowledge.refusals.pop(cause, 0) + 1
            knowledge.refusals = dict(list(knowledge.refusals.items())[-_MOST_REFUSALS:])
        changes = self._forget(lesson.node) if lesson.fabricated else []
        for gain, observation in sorted(((self.gain(o), o) for o in lesson.observations), key=lambda pair: -pair[0]):
            knowledge.trials += 1
            self._tally(observation.alpha, gain)
            if observation.studied:
                changes += self._study(observation)
        kept = {lead.observation.source for lead in (*knowledge.members, *knowledge.leads)}
        self._holdings = {source: holding for source, holding in self._holdings.items() if source in kept}
        return changes

    def shrink(self) -> list[tuple[Change, Observation]]:
        """Give up the weakest members that a lowered capacity has no room for."""
        changes = []
        while len(gains := self.portfolio.member_gains) > self._rules.capacity:
            changes.append(self.portfolio.evict(min(gains, key=gains.__getitem__), "the capacity was lowered"))
        return self._regroup([*self.knowledge.members, *self.knowledge.leads], changes) if changes else []

    def _open(self, calendar: Alpha) -> None:
        self.knowledge.calendar, self._dates = calendar, self._pnl_of(calendar).dates
        members = [(lead.observation.source, self._holding(lead.observation)) for lead in self.knowledge.members]
        self.portfolio = Portfolio(self._rules, len(self._dates), members)

    def _holding(self, observation: Observation) -> NormalisedPnl:
        if observation.source not in self._holdings:
            pnl = self._pnl_of(observation.alpha).on(self._dates).astype(np.float64)
            self._holdings[observation.source] = NormalisedPnl.of(pnl, degrees_of_freedom(observation.alpha))
        return self._holdings[observation.source]

    def _tally(self, alpha: Alpha, gain: float) -> None:
        """A long sum's gain is marked down, or it would lend that to all that is in it."""
        gain = round(gain / max(handicap(degrees_of_freedom(alpha)), 1), 2)
        parts = list(subexpressions(parse(alpha.expression)))
        calls = [part for part in parts if isinstance(part, Call)]
        for tallies, names in (
            (self.knowledge.fields, [part.name for part in parts if isinstance(part, FieldRef)]),
            (self.knowledge.operators, [call.operator for call in calls]),
            (self.knowledge.windows, [str(days) for days in map(window_of, calls) if days and days <= _LONGEST_WINDOW]),
        ):
            for name in dict.fromkeys(names):
                count, best = tallies.get(name, (0, 0.0))
                tallies[name] = count + 1, max(best, gain)

    def _study(self, observation: Observation) -> list[tuple[Change, Observation]]:
        knowledge = self.knowledge
        if not knowledge.calendar:
            self._open(observation.alpha)
        holding, held = self._holding(observation), [*knowledge.members, *knowledge.leads]
        alike = np.abs([self._holding(lead.observation).shape @ holding.shape for lead in held])
        kin = held[int(alike.argmax())] if alike.max(initial=0) > _KIN else None
        newcomer = Lead(observation, self.gain(observation))
        if kin:
            newcomer.versions = kin.versions = kin.versions + 1
        if observation.audited and (changes := self.portfolio.offer(observation.source, holding, knowledge.trials)):
            return self._regroup([*held, newcomer], changes)
        rivals = [
            lead for lead, near in zip(knowledge.leads, alike[len(knowledge.members) :], strict=True) if near > _KIN
        ]
        if newcomer.gain >= LEAST_GAIN and all(newcomer.gain > rival.gain for rival in rivals):
            self._keep([*(lead for lead in knowledge.leads if not any(lead is rival for rival in rivals)), newcomer])
        return []

    def _forget(self, node: str) -> list[tuple[Change, Observation]]:
        def theirs(lead: Lead) -> bool:
            return lead.observation.source.startswith(f"{node}/")

        self.knowledge.leads = [lead for lead in self.knowledge.leads if not theirs(lead)]
        gone = [lead.observation for lead in self.knowledge.members if theirs(lead)]
        changes = [(self.portfolio.evict(each.source, "its node's report is fabricated"), each) for each in gone]
        if changes:
            self._regroup([lead for lead in (*self.knowledge.members, *self.knowledge.leads) if not theirs(lead)], [])
        return changes

    def _regroup(self, held: list[Lead], changes: list[Change]) -> list[tuple[Change, Observation]]:
        """The portfolio has changed, and with it what everything adds."""
        by_source, held_gains = {lead.observation.source: lead for lead in held}, self.portfolio.member_gains
        self.knowledge.members = [replace(by_source[source], gain=gain) for source, gain in held_gains.items()]
        others = [lead for source, lead in by_source.items() if source not in held_gains]
        gains = self.portfolio.gains([self._holding(lead.observation) for lead in others])
        self._keep([replace(lead, gain=gain) for lead, gain in zip(others, gains, strict=True) if gain >= LEAST_GAIN])
        return [(change, by_source[change.name].observation) for change in changes]

    def _keep(self, leads: list[Lead]) -> None:
        self.knowledge.leads = sorted(leads, key=lambda lead: -lead.gain)[:MOST_LEADS]
