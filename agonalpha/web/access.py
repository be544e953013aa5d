"""The token that keeps other users of the machine out of a dashboard."""

import hmac
import os
import secrets
from contextlib import suppress
from pathlib import Path

from sim_adapters.state import state_root

_KEY_BYTES = 32


def token_for(folder: Path) -> str:
    """The token of a run's dashboard. It is the same at every start, so that an open page follows a resumed search.

    It is made from the run's path and a key that only this user can read, so it opens no other run.
    """
    return hmac.new(_users_key(), os.fsencode(folder.resolve()), "sha256").hexdigest()[:32]


def _users_key() -> bytes:
    """Where no key can be kept, each start has its own."""
    file, key = state_root() / "dashboard.key", secrets.token_bytes(_KEY_BYTES)
    with suppress(OSError):
        if file.exists() and len(kept := file.read_bytes()) == _KEY_BYTES:
            return kept
        file.parent.mkdir(parents=True, exist_ok=True)
        with open(file, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
            stream.write(key)
    return key
