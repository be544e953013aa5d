"""Errors, sorted by what the caller does next.

AgonAlphaError
├── RepairError     the candidate is at fault: tell the proposer
├── RetryError      a passing fault: try the same thing again
├── PauseError      keep everything, say why, go on later
└── StopError       nothing more can be done until the user acts
    └── UsageError  an option or a setting is wrong

A message names the cause and the fix, and is shown to the user as it is.
"""


class AgonAlphaError(Exception):
    """A failure that agonalpha can explain."""


class RepairError(AgonAlphaError):
    """The expression or its settings cannot be simulated."""


class RetryError(AgonAlphaError):
    """A fault of the infrastructure that may pass."""


class PauseError(AgonAlphaError):
    """Work cannot go on for now. `seconds` says when to try again; without it the user must resume the run."""

    def __init__(self, message: str, seconds: float | None = None) -> None:
        super().__init__(message)
        self.seconds = seconds


class StopError(AgonAlphaError):
    """Work cannot go on until the user mends the cause."""


class UsageError(StopError):
    """An option, an argument or a configuration key is wrong."""
