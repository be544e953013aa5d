"""The version of the backtester. It stands apart so that reading it loads no compiler."""

from sim_adapters.base_model import digest

METHOD = 2
"""Raised whenever a change to the backtester could change a score, so that old and new scores are never mixed."""


def method_fingerprint(data: str, method: int = METHOD) -> str:
    """A local platform's fingerprint, from that of the data that it can read."""
    return digest(f"{method} {data}")
