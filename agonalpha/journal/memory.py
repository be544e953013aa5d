"""The run's memory and its record, changed together. A resume takes the last snapshot and learns the lessons since."""

from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import select

from agonalpha.store.reader import Reader
from agonalpha.store.schema import lessons, turns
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
        self.turns: dict[str, int] = dict(reader.connection.execute(select(turns)).all())
        self._announce(self.learner.shrink())
        self._snapshot()

    def learn(self, lesson: Lesson) -> None:
        changes = self.learner.learn(lesson)
        self._count += 1
        row = {"place": self._count % SNAPSHOT_EVERY, "number": self._count, "lesson": lesson.model_dump_json()}
        self._writer.put(lessons, row)
        if self._count % SNAPSHOT_EVERY == 0:
            self._snapshot()
        self._announce(changes)

    def _announce(self, changes: list[tuple[Change, Observation]]) -> None:
        for change, observation in changes:
            expression = _held(observation, observation.sharpe).expression
            self._writer.event(change.kind, member=change.name, expression=expression, reason=change.reason)
        if changes:
            self._writer.note(portfolio=self._members())

    def turn(self, queue: str) -> int:
        taken = self.turns[queue] = self.turns.get(queue, 0) + 1
        self._writer.put(turns, {"queue": queue, "taken": taken})
        return taken - 1

    def _caught_up(self, learner: Learner, reader: Reader) -> Learner:
        since = select(lessons.c.lesson).where(lessons.c.number > self._count).order_by(lessons.c.number)
        for lesson in reader.connection.scalars(since).all():
            learner.learn(Lesson.model_validate_json(lesson))
            self._count += 1
        return learner

    def _snapshot(self) -> None:
        knowledge = _KNOWLEDGE.dump_json(self.learner.knowledge).decode("utf-8")
        self._writer.note(memory={"lessons": self._count, "rules": self._rules.model_dump(), "known": knowledge})

    def _members(self) -> list[dict[str, Any]]:
        """The portfolio as readers get it: each alpha with the sign that is held, the heaviest first."""
        weights = self.learner.portfolio.selection.weights(self.learner.knowledge.trials)
        members: list[dict[str, Any]] = []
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
