"""The pages that are open, so that a dashboard can outlive its search just until each shows how that ended."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PAUSE = 3.0
"""The seconds that a page is given to load its script, and a browser to connect again."""
SILENCE = 30
"""A page says when it is closed. One that does not, and asks nothing for this many seconds, is gone all the same."""
RETURN_TIME = 1.0
"""A page that has lost its server looks for it again within this many seconds."""
LONGEST_WAIT = 60.0


class Audience:
    """Written by the server's threads, and read by the one that ends the process.

    A page names itself in each request. The one without a name is a page that is still loading.
    """

    def __init__(self) -> None:
        self._has_been_asked = False
        """Whether any request has come, with the token or without. Until then, the first is on its way."""
        self._lock = threading.Lock()
        self._requests = 0
        self._present_until: dict[str, float] = {}
        self._current: dict[str, float] = {}

    def notice_request(self) -> None:
        """Before each request. The first has started the server, and any page that was waiting is given time too."""
        with self._lock:
            if not self._has_been_asked:
                self._present_until[""] = time.monotonic() + RETURN_TIME
            self._has_been_asked = True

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
                self._present_until[page] = now + (SILENCE if page else PAUSE)
                self._present_until = {name: end for name, end in self._present_until.items() if now < end}
                self._current = {name: at for name, at in self._current.items() if name in self._present_until}

    def confirm(self, page: str, as_of: float = math.inf) -> None:
        """The page shows the run as it was at this `time.monotonic`. Without one it was closed, and needs no more."""
        with self._lock:
            self._current[page] = max(as_of, self._current.get(page, 0))

    def _is_current(self, since: float) -> bool:
        """Whether every open page has shown the run as it was at that `time.monotonic` or later."""
        with self._lock:
            present = [page for page, end in self._present_until.items() if time.monotonic() < end]
            return not self._requests and all(self._current.get(page, 0) >= since for page in present)

    def wait_until_current(self, is_connected: Callable[[], bool]) -> None:
        """Return once every open page shows the run as it is now, or the browser has gone."""
        began, alone_since = time.monotonic(), math.inf
        while (now := time.monotonic()) < began + LONGEST_WAIT:
            # Counted from the first look that finds nobody, since this process may have been held up before it.
            alone_since = math.inf if is_connected() else min(alone_since, now)
            if now > alone_since + PAUSE:
                return
            if self._has_been_asked and self._is_current(began):
                return
            time.sleep(0.05)
