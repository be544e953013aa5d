"""Where this machine keeps what belongs to no run and no market."""

import os
from pathlib import Path

from platformdirs import user_state_path


def state_root() -> Path:
    """The user's state folder for agonalpha, or `AGONALPHA_STATE_DIR`."""
    return Path(os.environ.get("AGONALPHA_STATE_DIR") or user_state_path("agonalpha", appauthor=False))
