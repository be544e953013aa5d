"""The run's memory and its record, changed together. A resume takes the last snapshot and learns the lessons since."""

from collections.abc import Callable

from pydantic import TypeAdapter

from agonalpha.store.reader import Reader
from agonalpha.store.records import Member
from agonalpha.store.writer import Writer
from roles.memory.learner import Learner
from roles.memory.memory import Knowledge, Lesson
from roles.portfolio.admission import Observation
from roles.portfolio.selection import Change, PortfolioRules
from sim_adapters.keys import negated, request_key
from sim_adapters.records import Alpha, Pnl

SNAPSHOT_EVERY = 100
"""Lessons between two snapshots."""
_KNOWLEDGE = TypeAdapter(Knowledge)


class StoredMemory:
    """Restores the memory and the portfolio at a start, and records every change to them."""

    def __init__(
        self, rules: PortfolioRules, seed: int, pnl_of: Callable[[Alpha], Pnl], writer: Writer, reader: Reader
    ) -> None:
        self._writer = writer
        stored = reader.meta().get("memory")
        self._count: int = stored["lessons"] if stored else 0
        knowledge = _KNOWLEDGE.validate_json(stored["known"]) if stored else None
        if stored and stored["rules"] != rules.model_dump():
            # The lessons since were learnt under other rules, and must lead to the portfolio that was announced.
            knowledge = self._caught_up(
                Learner(PortfolioRules(**stored["rules"]), pnl_of, seed, knowledge), reader
            ).knowledge
        self._rules = rules
        self.learner = self._caught_up(Learner(rules, pnl_of, seed, knowledge), reader)
        self.turns = reader.turns()
        self._reconcile(reader.meta().get("portfolio", []))
        self._announce(self.learner.shrink())
        self._snapshot()

    def learn(self, lesson: Lesson) -> None:
        """Take in a lesson, and record it with what it changed in the portfolio."""
        changes = self.learner.learn(lesson)
        self._count += 1
        self._writer.save_lesson(self._count, lesson.model_dump_json(), keep=SNAPSHOT_EVERY)
        if self._count % SNAPSHOT_EVERY == 0:
            self._snapshot()
        self._announce(changes)

    def _announce(self, changes: list[tuple[Change, Observation]]) -> None:
        for change, observation in changes:
            expression = _held(observation, observation.sharpe).expression
            self._writer.event(change.kind, member=change.name, expression=expression, reason=change.reason)
        if changes:
            self._writer.set_meta(portfolio=self._members())

    def _reconcile(self, shown: list[Member]) -> None:
        """The lessons of a run from another version may lead to other members than those that it has announced."""
        members = self._members() if self.learner.knowledge.members else []
        before, after = ({member["member"]: member["expression"] for member in each} for each in (shown, members))
        for kind, these, those in (("evict", before, after), ("admit", after, before)):
            for name in sorted(these.keys() - those.keys()):
                self._writer.event(kind, member=name, expression=these[name], reason="a new version chose again")
        if before.keys() != after.keys():
            self._writer.set_meta(portfolio=members)

    def take_turn(self, queue: str) -> int:
        """The next turn in one of the proposer's queues, counted from 0."""
        taken = self.turns[queue] = self.turns.get(queue, 0) + 1
        self._writer.save_turns(queue, taken)
        return taken - 1

    def _caught_up(self, learner: Learner, reader: Reader) -> Learner:
        for lesson in reader.lessons(after=self._count):
            learner.learn(Lesson.model_validate_json(lesson))
            self._count += 1
        return learner

    def _snapshot(self) -> None:
        knowledge = _KNOWLEDGE.dump_json(self.learner.knowledge).decode("utf-8")
        self._writer.set_meta(memory={"lessons": self._count, "rules": self._rules.model_dump(), "known": knowledge})

    def _members(self) -> list[Member]:
        """The portfolio as readers get it: each alpha with the sign that is held, the heaviest first."""
        weights = self.learner.portfolio.selection.weights(self.learner.knowledge.trials)
        members: list[Member] = []
        for lead in self.learner.knowledge.members:
            seen = lead.observation
            weight, held = weights[seen.source], _held(seen, weights[seen.source])
            sign = -1 if weight < 0 else 1
            members.append(
                {
                    "member": seen.source,
                    "node": seen.step.node,
                    "expression": held.expression,
                    "settings": held.settings.model_dump(mode="json"),
                    "weight": abs(weight),
                    "gain": lead.gain,
                    "sharpe": sign * seen.sharpe,
                    "turnover": seen.turnover,
                    "request": request_key(seen.alpha),
                    "sign": sign,
                }
            )
        return sorted(members, key=lambda member: -member["weight"])


def _held(observation: Observation, side: float) -> Alpha:
    return negated(observation.alpha) if side < 0 else observation.alpha
