"""The pages that are open, so that a dashboard can outlive its search just until each shows how that ended."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

SILENCE = 3.0
"""Seconds after which a page that has not been heard from counts as closed. An open one asks every second."""
LONGEST_WAIT = 15.0


class Audience:
    """Written by the server's threads, and read by the one that ends the process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._requests = 0
        self._heard = {"": time.monotonic()}
        """When each page last asked. The one without a name is a page that is still loading."""
        self._current: dict[str, float] = {}

    @contextmanager
    def serving(self, page: str) -> Iterator[None]:
        """Around each request of a page."""
        with self._lock:
            self._requests += 1
        try:
            yield
        finally:
            with self._lock:
                now = time.monotonic()
                self._requests -= 1
                self._heard = {name: at for name, at in self._heard.items() if now - at < SILENCE} | {page: now}
                self._current = {name: at for name, at in self._current.items() if name in self._heard}

    def confirm(self, page: str, as_of: float) -> None:
        """The page shows the run as it was at this `time.monotonic`."""
        with self._lock:
            self._current[page] = as_of

    def wait_until_current(self) -> None:
        """Return once every open page shows the run as it is now."""
        began = time.monotonic()
        while (now := time.monotonic()) < began + LONGEST_WAIT:
            with self._lock:
                present = [page for page, at in self._heard.items() if now - at < SILENCE]
                if not self._requests and all(self._current.get(page, 0) >= began for page in present):
                    return
            time.sleep(0.05)
