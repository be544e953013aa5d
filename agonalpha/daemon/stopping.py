"""When a run may begin no more nodes: a budget is spent, or the search has stopped finding anything."""

import time
from collections.abc import Collection

from agonalpha.config.model import BudgetConfig
from agonalpha.journal.journal import Journal
from roles.step_id import StepId

BARREN_NODES = 10
"""This many nodes in a row without a new simulation end the run."""
_CLOCK_EVERY = 5.0
"""Seconds between two notes of the time served, which is the most that a kill leaves uncounted."""


class StopConditions:
    """Watches the caps and the search's progress, and says when no further node may be begun."""

    def __init__(self, caps: BudgetConfig, journal: Journal) -> None:
        self._caps = caps
        self._journal = journal
        meta = journal.reader.meta()
        self._streaks: dict[str, int] = meta.get("streaks") or {"barren": 0, "stale": 0}
        self._best: float = journal.reader.best_score() or 0.0
        self._clocked: float = meta.get("seconds", 0.0)
        self._zero: float = time.monotonic() - self._clocked
        self._begun: dict[str, float] = {}
        self._node_seconds = 0.0

    @property
    def seconds(self) -> float:
        """How long the run has been served, resumes included."""
        return time.monotonic() - self._zero

    def record_time(self, *, last: bool = False) -> None:
        """Store the time served, every few seconds and at the `last` call."""
        if last or self.seconds - self._clocked > _CLOCK_EVERY:
            self._clocked = self.seconds
            self._journal.writer.set_meta(seconds=round(self._clocked, 3))

    def overdue(self, ahead: float = 0.0) -> str | None:
        """Why to stop, if the cap on hours is under `ahead` seconds away. At the cap, even nodes at work stop."""
        if self._caps.hours is None or self.seconds + ahead < self._caps.hours * 3600:
            return None
        return f"The budget of {self._caps.hours:g} hours has no time left for a node. To go on, raise budget.hours."

    def reason_to_stop(self, resumed: str, worst_case: int, begun: int, working: Collection[str]) -> str | None:
        """Why one more node may not be begun beside those at work. `resumed` names it if it is pending already."""
        caps, budget, calls = self._caps, self._journal.budget, self._journal.model_calls
        if caps.nodes is not None and begun >= caps.nodes:
            nodes = f"{caps.nodes} node{'s' * (caps.nodes != 1)}"
            return f"The budget of {nodes} is spent. To go on, serve it with a higher --nodes."
        if not budget.fits(worst_case, resumed):
            return (
                f"A node may need {worst_case} simulations, and the budget of {caps.simulations} has "
                f"{max(budget.free, 0)} left. To go on, serve it with a higher --simulations."
            )
        if (working or not resumed) and (cap := calls.cap_in_the_way(resumed, working)):
            return calls.describe_shortage(cap, "another node")
        if resumed:
            return None
        if self._streaks["barren"] >= BARREN_NODES:
            return (
                f"{BARREN_NODES} nodes in a row brought no new simulation. "
                "To go on, serve it with another --seed or another proposer."
            )
        if caps.patience is not None and self._streaks["stale"] >= caps.patience:
            return f"{caps.patience} nodes in a row brought nothing better. To go on, raise budget.patience."
        return self.overdue(ahead=self._node_seconds)

    def begin(self, node: str, worst_case: int) -> None:
        """Reserve a node's simulations, and start timing it."""
        self._journal.budget.reserve(node, worst_case)
        self._begun[node] = self.seconds

    def complete(self, node: str, score: float, *, accepted: bool) -> None:
        """Count whether a completed node brought anything new, and release it."""
        members = self._journal.stored_memory.learner.portfolio.selection.names
        progress = accepted or score > self._best or any(StepId.parse(name).node == node for name in members)
        self._best = max(self._best, score)
        self._streaks = {
            "barren": 0 if self._journal.budget.spent_by(node) else self._streaks["barren"] + 1,
            "stale": 0 if progress else self._streaks["stale"] + 1,
        }
        self._journal.writer.set_meta(streaks=self._streaks)
        self._node_seconds = self.seconds - self._begun[node]
        self.release(node)

    def release(self, node: str) -> None:
        """Give back what a completed or discarded node had reserved."""
        self._journal.budget.release(node)
        self._journal.model_calls.release(node)
        del self._begun[node]
