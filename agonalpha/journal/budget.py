"""The simulation budget. A dispatch reserves its pipeline's worst case, and gives back what it did not use."""

import math
from collections import Counter
from collections.abc import Mapping

from sim_adapters.errors import PauseError


class SpentError(PauseError):
    """A cap leaves no room for a pipeline's next step. Its node stays pending, and the run finishes."""


class SimulationBudget:
    """Counts the simulations that are spent, and those that are reserved for the nodes at work."""

    def __init__(self, cap: int | None, spent: int, spent_by_pending: Mapping[str, int]) -> None:
        self.spent = spent
        self._cap = math.inf if cap is None else cap
        self._spent_by = Counter(spent_by_pending)
        self._reserved: dict[str, int] = {}

    @property
    def free(self) -> float:
        """What is neither spent nor reserved."""
        return self._cap - self.spent - self.reserved

    @property
    def reserved(self) -> int:
        """What the nodes at work may yet spend."""
        return sum(self._reserved.values())

    def spent_by(self, node: str) -> int:
        """How many simulations a pending node has been charged."""
        return self._spent_by[node]

    def fits(self, worst_case: int, node: str = "") -> bool:
        """Whether a new pipeline, or what is left of a resumed `node`'s, can be paid for in full."""
        return worst_case - self._spent_by[node] <= max(self.free, 0)

    def reserve(self, node: str, worst_case: int) -> None:
        """Set aside all that a node may still need."""
        self._reserved[node] = max(worst_case - self._spent_by[node], 0)

    def charge(self, node: str) -> None:
        """Spend one simulation: from the node's reservation, or after that from what nobody has reserved."""
        if self._reserved.get(node):
            self._reserved[node] -= 1
        elif self.free < 1:
            raise SpentError(f"Node {node} needs more simulations than the budget has left. Raise --simulations.")
        self.spent += 1
        self._spent_by[node] += 1

    def refund(self, node: str) -> None:
        """Undo one charge, for a start that the platform did not count."""
        self.spent -= 1
        self._spent_by[node] -= 1
        if node in self._reserved:
            self._reserved[node] += 1

    def release(self, node: str) -> None:
        """Give back what a completed or discarded node has not used."""
        self._reserved.pop(node, None)
        self._spent_by.pop(node, None)
