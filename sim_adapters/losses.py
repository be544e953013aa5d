"""Tells an alpha that the platform cannot finish from a platform that finishes nothing."""

import time
from collections import Counter
from collections.abc import Callable

from sim_adapters.errors import LostError, PauseError, RepairError

OUTAGE = 6
"""After this many losses with no result in between, the platform is at fault and is given a rest."""
FIRST_REST, LONGEST_REST = 60.0, 3600.0
"""In seconds. The rest doubles with every second loss."""


class LossTracker:
    """Counts one caller's results and lost simulations, and so decides whether a lost one is started again."""

    def __init__(self) -> None:
        self._results = self._in_a_row = 0
        self._last: LostError | None = None
        self._rest_until = 0.0
        self._failures: Counter[str] = Counter()
        self._results_at_failure: dict[str, int] = {}

    def count_result(self) -> None:
        """Note that the platform has finished a simulation."""
        self._results, self._in_a_row = self._results + 1, 0

    def count_loss(self, key: str, loss: LostError, can_spare: Callable[[], bool] = lambda: True) -> None:
        """Note a loss of the alpha with this key. Raises `RepairError` if the alpha itself is to blame.

        It is never to blame for a lost reply, a forgotten id or its batch. While no other alpha finishes, it is
        blamed only if `can_spare` says that the caller can do without it.
        """
        if loss.cause == "cancelled":
            return
        if loss is not self._last:  # a batch is lost as one
            self._last, self._in_a_row = loss, self._in_a_row + 1
            if self._in_a_row >= OUTAGE and time.monotonic() >= self._rest_until:
                rest = FIRST_REST * 2 ** min((self._in_a_row - OUTAGE) // 2, 10)
                self._rest_until = time.monotonic() + min(rest, LONGEST_REST)
        if loss.cause in ("deadline", "failed") and self._is_to_blame(key, can_spare):
            raise RepairError(f"The platform could not finish it in {self._failures[key]} tries. {loss}")

    def check_outage(self) -> None:
        """Raise `PauseError` while the platform is given a rest. Call it before a start is paid for."""
        if (rest := self._rest_until - time.monotonic()) > 0:
            raise PauseError(f"{self._in_a_row} simulations in a row were lost. The last: {self._last}", rest)

    def _is_to_blame(self, key: str, can_spare: Callable[[], bool]) -> bool:
        """An alpha that fails twice is rejected, but only if others finish: an outage must not become a score."""
        self._failures[key] += 1
        others_finish = self._results > self._results_at_failure.setdefault(key, self._results)
        if others_finish or self._failures[key] < 2:
            return others_finish
        return can_spare() and (self._in_a_row < OUTAGE or self._failures[key] >= 4)
