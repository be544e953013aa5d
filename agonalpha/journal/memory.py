"""The run's memory and its record, changed together. A resume takes the last snapshot and learns the lessons since."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from pydantic import TypeAdapter

from agonalpha.store.reader import Reader
from agonalpha.store.records import Json, Member
from agonalpha.store.writer import Writer
from roles.memory.learner import Learner
from roles.memory.memory import Knowledge, Lesson
from roles.portfolio.admission import Basis, Observation
from roles.portfolio.selection import Change, PortfolioRules
from sim_adapters.keys import negated, request_key
from sim_adapters.records import Alpha, Result
from sim_adapters.scoring.reflection import reflect

if TYPE_CHECKING:
    from agonalpha.construction.basis import SignalFit

SNAPSHOT_EVERY = 100
"""The most lessons between two snapshots. Each change of the portfolio is followed by one too."""
_KNOWLEDGE = TypeAdapter(Knowledge)


class StoredMemory:
    """Restores the memory and the portfolio at a start, and records every change to them."""

    def __init__(
        self,
        rules: PortfolioRules,
        seed: int,
        basis: Basis[Any],
        result_of: Callable[[Alpha], Result],
        writer: Writer,
        reader: Reader,
    ) -> None:
        self._writer, self._result_of = writer, result_of
        stored = reader.meta().get("memory")
        self._count: int = stored["lessons"] if stored else 0
        knowledge = _KNOWLEDGE.validate_json(stored["known"]) if stored else None
        if stored and stored["rules"] != rules.model_dump():
            # The lessons since were learnt under other rules, and must lead to the portfolio that was announced.
            earlier = Learner(PortfolioRules(**stored["rules"]), basis, seed, knowledge)
            knowledge = self._caught_up(earlier, reader).knowledge
        self._rules = rules
        self.learner = self._caught_up(Learner(rules, basis, seed, knowledge), reader)
        self.turns = reader.turns()
        self._reconcile(reader.meta().get("portfolio", []))
        self._announce(self.learner.shrink())
        if basis.stock_level and _features(reader.meta().get("blend")) != _features(self._blend()):
            self.learner.memory.follow(self.learner.portfolio)
            self._publish()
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
        """Record each admission and eviction as an event, and store the portfolio that results."""
        for change, observation in changes:
            expression = _held(observation, observation.side).expression
            self._writer.event(change.kind, member=change.name, expression=expression, reason=change.reason)
        if changes:
            self._publish()
            self._snapshot()

    def _publish(self) -> None:
        self._writer.set_meta(portfolio=self._members())
        if blend := self._blend():
            self._writer.set_meta(blend=blend)

    def _blend(self) -> Json | None:
        """The linear model, if the portfolio has one."""
        selection, knowledge = self.learner.portfolio.selection, self.learner.knowledge
        if not self.learner.portfolio.basis.stock_level:
            return None
        members = {lead.observation.source: lead.observation.alpha for lead in knowledge.members}
        return cast("SignalFit", selection.fit).blend(members, knowledge.trials).model_dump(mode="json")

    def _reconcile(self, shown: list[Member]) -> None:
        """Record how the restored members differ from those last `shown`, as under another version they may."""
        members = self._members()
        before, after = ({member["member"]: member["expression"] for member in each} for each in (shown, members))
        for kind, these, those in (("evict", before, after), ("admit", after, before)):
            for name in sorted(these.keys() - those.keys()):
                self._writer.event(kind, member=name, expression=these[name], reason="it was chosen anew at a resume")
        if before.keys() != after.keys():
            self._publish()

    def take_turn(self, queue: str) -> int:
        """The next turn in one of the proposer's queues, counted from 0."""
        taken = self.turns[queue] = self.turns.get(queue, 0) + 1
        self._writer.save_turns(queue, taken)
        return taken - 1

    def _caught_up(self, learner: Learner, reader: Reader) -> Learner:
        """The learner, after it has learnt the stored lessons that came after the last snapshot."""
        for lesson in reader.lessons(after=self._count):
            learner.learn(Lesson.model_validate_json(lesson))
            self._count += 1
        return learner

    def _snapshot(self) -> None:
        knowledge = _KNOWLEDGE.dump_json(self.learner.knowledge).decode("utf-8")
        self._writer.set_meta(memory={"lessons": self._count, "rules": self._rules.model_dump(), "known": knowledge})

    def _members(self) -> list[Member]:
        """The portfolio as readers get it: each alpha with the sign that is held, the heaviest first."""
        if not self.learner.knowledge.members:
            return []
        weights = self.learner.portfolio.selection.weights(self.learner.knowledge.trials)
        members: list[Member] = []
        for lead in self.learner.knowledge.members:
            seen = lead.observation
            weight, held = weights[seen.source], _held(seen, weights[seen.source])
            sign, result = -1 if weight < 0 else 1, self._result_of(seen.alpha)
            figures = (reflect(result) if weight < 0 else result).record.metrics
            members.append(
                {
                    "member": seen.source,
                    "node": seen.step.node,
                    "expression": held.expression,
                    "settings": held.settings.model_dump(mode="json"),
                    "weight": abs(weight),
                    "gain": lead.gain,
                    "sharpe": figures.sharpe,
                    "net_sharpe": figures.net_sharpe,
                    "turnover": seen.turnover,
                    "request": request_key(seen.alpha),
                    "sign": sign,
                }
            )
        return sorted(members, key=lambda member: -member["weight"])


def _features(blend: Json | None) -> list[Json] | None:
    return None if blend is None else [feature["alpha"] for feature in blend["features"]]


def _held(observation: Observation, side: float) -> Alpha:
    return negated(observation.alpha) if side < 0 else observation.alpha
