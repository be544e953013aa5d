"""Keeps a run from beginning nodes that the day's quota cannot finish."""

import time

from agonalpha.journal.budget import SimulationBudget
from sim_adapters.errors import PauseError
from sim_adapters.protocol import Simulator, SupportsQuota, clock_time


class QuotaGate:
    """Holds back nodes. With a simulator that has no quota, it holds back none."""

    def __init__(self, simulator: Simulator, budget: SimulationBudget) -> None:
        self._simulator = simulator if isinstance(simulator, SupportsQuota) else None
        self._budget = budget
        self.shortage: PauseError | None = None
        """Why the last node was held back, if the quota is too small for it."""

    def admits(self, resumed: str, worst_case: int, working: bool) -> bool:
        """Whether one more node may be begun beside those at work. `resumed` names it if it is pending already.

        Until the platform has told its quota, one new node goes alone. A node that needs more than a whole day's
        quota is begun when it can have all of a day's.
        """
        self.shortage = None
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
            return False
        return quota.known or bool(resumed) or not working

    async def learn(self) -> None:
        """Wait until the platform has told its quota, if it has one."""
        if self._simulator:
            await self._simulator.learn_quota()
