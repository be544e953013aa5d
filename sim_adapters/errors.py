"""Errors, sorted by what the caller does next.

AgonAlphaError
├── RepairError     the candidate is at fault: tell the proposer
├── RetryError      a passing fault: try the same thing again
│   └── LostError   a simulation that was started will never give a result: start it again
├── PauseError      keep everything, say why, go on later
└── StopError       nothing more can be done until the user acts
    └── UsageError  an option or a setting is wrong

A message names the cause and the fix, and is shown to the user as it is.
"""

from typing import Literal


class AgonAlphaError(Exception):
    """A failure that agonalpha can explain."""


class RepairError(AgonAlphaError):
    """The expression or its settings cannot be simulated."""


class RetryError(AgonAlphaError):
    """A fault of the infrastructure that may pass."""


class LostError(RetryError):
    """A simulation that was started will never give a result.

    The causes: the `reply` to its start never came, its id has `expired`, it passed its `deadline`, it `failed` on the
    platform, or it went down with its `batch`. The platform does not count one that was `cancelled` before it ran.
    """

    def __init__(
        self, message: str, cause: Literal["reply", "expired", "deadline", "failed", "batch", "cancelled"]
    ) -> None:
        super().__init__(message)
        self.cause = cause


class PauseError(AgonAlphaError):
    """Work cannot go on for now. `seconds` says when to try again; without it the user must resume the run."""

    def __init__(self, message: str, seconds: float | None = None) -> None:
        super().__init__(message)
        self.seconds = seconds


class StopError(AgonAlphaError):
    """Work cannot go on until the user mends the cause."""


class UsageError(StopError):
    """An option, an argument or a configuration key is wrong."""
