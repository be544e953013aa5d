"""Keeps a run from beginning nodes that the day's quota cannot finish."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agonalpha.journal.budget import SimulationBudget
from sim_adapters.errors import PauseError
from sim_adapters.protocol import Simulator, SupportsQuota, clock_time


class QuotaGate:
    """Holds back nodes. With a simulator that has no quota, it holds back none."""

    def __init__(self, simulator: Simulator, budget: SimulationBudget) -> None:
        self._simulator = simulator if isinstance(simulator, SupportsQuota) else None
        self._budget = budget
        self._probing = False
        self.shortage: PauseError | None = None
        """Why the last node was held back, if the quota is too small for it."""

    def admits(self, resumed: str, worst_case: int, working: bool) -> bool:
        """Whether one more node may be begun beside those at work. `resumed` names it if it is pending already.

        Until the platform has told its quota, one new node goes alone. A node that needs more than a whole day's
        quota is begun when it can have all of a day's.
        """
        self.shortage, self._probing = None, False
        if not self._simulator:
            return True
        quota = self._simulator.quota()
        needed = min(worst_case - self._budget.spent_by(resumed), quota.limit)
        if needed > max(quota.left - self._budget.reserved, 0):
            self.shortage = PauseError(
                f"A node may need {worst_case} simulations, and {max(quota.left, 0):.0f} are left of today's. "
                f"More are allowed at {clock_time(quota.reset)}.",
                max(quota.reset - time.time(), 0.0),
            )
        else:
            self._probing = working and not resumed and not quota.known
        return not (self.shortage or self._probing)

    @asynccontextmanager
    async def news(self) -> AsyncIterator[list[asyncio.Task[None]]]:
        """Tasks that end when a node that was held back may be worth asking about again."""
        tasks = [asyncio.create_task(self._simulator.learn_quota())] if self._simulator and self._probing else []
        try:
            yield tasks
        finally:
            for task in tasks:
                task.cancel()
