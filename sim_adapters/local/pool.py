"""Threads that take the most urgent work first."""

import asyncio
import heapq
import itertools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from sim_adapters.errors import StopError

T = TypeVar("T")


def cores() -> int:
    """How many cores this process may use."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


class Pool:
    """A thread pool for simulations that takes the most urgent first."""

    def __init__(self, threads: int) -> None:
        self._executor = ThreadPoolExecutor(threads, thread_name_prefix="simulator")
        self._waiting: list[tuple[float, int, Future[Any], Callable[[], Any]]] = []
        self._arrivals = itertools.count()
        self._lock = threading.Lock()
        self._closed = False

    async def run(self, work: Callable[[], T], urgency: float) -> T:
        """Do the work on a thread. Ties go by arrival, and work whose caller is cancelled is never begun."""
        future: Future[T] = Future()
        with self._lock:
            if self._closed:
                raise StopError("The simulator was closed.")
            heapq.heappush(self._waiting, (-urgency, next(self._arrivals), future, work))
            self._executor.submit(self._do_next)
        return await asyncio.wrap_future(future)

    async def aclose(self) -> None:
        """Cancel what has not begun. What is running ends by itself."""
        with self._lock:
            self._closed, dropped, self._waiting = True, self._waiting, []
        self._executor.shutdown(wait=False, cancel_futures=True)
        for _, _, future, _ in dropped:
            future.cancel()

    def _do_next(self) -> None:
        with self._lock:
            if not self._waiting:
                return
            _, _, future, work = heapq.heappop(self._waiting)
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
