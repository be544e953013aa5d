"""Applies each lesson to a run's portfolio and to its memory, so that the two stay in step."""

from typing import Any

from roles.memory.memory import Knowledge, Lesson, Memory
from roles.portfolio.admission import Basis, Changes, Observation, RunPortfolio
from roles.portfolio.selection import PortfolioRules


class Learner:
    """A memory and a portfolio, new or restored from `knowledge`. The same lessons always lead to the same state."""

    def __init__(
        self, rules: PortfolioRules, basis: Basis[Any], seed: int = 0, knowledge: Knowledge | None = None
    ) -> None:
        self.memory = Memory(seed, knowledge)
        self.knowledge = self.memory.knowledge
        members = (lead.observation for lead in self.knowledge.members)
        self.portfolio = RunPortfolio(rules, basis, self.knowledge.calendar, members)

    def learn(self, lesson: Lesson) -> Changes:
        """Take in a lesson, its best alphas first, and give what it changed in the portfolio."""
        memory, portfolio = self.memory, self.portfolio
        memory.note(lesson)
        changes = portfolio.evict_node(lesson.node, "its node's report is fabricated") if lesson.fabricated else []
        if changes:
            memory.follow(portfolio)
        for gain, observation in sorted(((portfolio.gain(o), o) for o in lesson.observations), key=lambda it: -it[0]):
            memory.tally(observation.alpha, gain)
            memory.keep_hint(observation)
            if observation.promising:
                changes += self._offer(observation)
        memory.credit(lesson.node, sum(change.added for change, _ in changes))
        return changes

    def shrink(self) -> Changes:
        """Evict the members that a lowered capacity has no room for."""
        if changes := self.portfolio.shrink():
            self.memory.follow(self.portfolio)
        return changes

    def _offer(self, observation: Observation) -> Changes:
        if not self.knowledge.calendar:
            self.knowledge.calendar = observation.alpha
            self.portfolio.set_calendar(observation.alpha)
        newcomer, rivals = self.memory.compare(observation, self.portfolio)
        if changes := self.portfolio.offer(observation, self.knowledge.trials):
            self.memory.follow(self.portfolio, newcomer)
        else:
            self.memory.keep_if_best(newcomer, rivals)
        return changes
