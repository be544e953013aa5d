"""The names in a run folder, and the lock that lets one daemon at a time write to it."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sim_adapters.errors import StopError

DEFAULT_RUN = "runs/default"
DATABASE = "run.db"
WAL = f"{DATABASE}-wal"
EVENTS = "events.jsonl"
NODES = "nodes"
FORWARD = "forward"
LOG = "run.log"
_LOCK = "run.lock"
_PID = "run.pid"
SILENCE = 10.0
"""The lock's holder touches its file every second. One that has not for so many seconds is taken to be suspended."""


def node_file(folder: Path, node: str, part: str) -> Path:
    """Where a node's `report` or `review` is mirrored."""
    return folder / NODES / node / f"{part}.json"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the run's lock, making the folder if need be. The system lets go of it however the process ends."""
    from filelock import FileLock, Timeout

    lock, made = FileLock(folder / _LOCK), not folder.exists()
    if not (folder / DATABASE).exists() and (left := [x for x in (EVENTS, NODES, WAL) if (folder / x).exists()]):
        raise StopError(f"{folder} holds {left[0]} but no {DATABASE}. Choose another folder with --run.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0.5)  # a reader holds it for an instant, to see whether it is free
        (folder / _PID).write_text(str(os.getpid()), encoding="utf-8")
    except Timeout:
        pid = (folder / _PID).read_text(encoding="utf-8")
        raise StopError(f"{folder} is being served by process {pid}. Stop it, or choose another --run.") from None
    except OSError as error:
        lock.release()
        raise StopError(f"Cannot write to the run folder {folder}: {error.strerror}.") from None
    released = threading.Event()
    threading.Thread(target=_show_life, args=(folder / _PID, released), daemon=True).start()
    try:
        yield
    finally:
        released.set()
        if not (folder / DATABASE).exists():  # a start that failed leaves nothing behind
            with suppress(OSError):
                (folder / _PID).unlink()
                (folder / _LOCK).unlink()
        lock.release()
        if made:
            with suppress(OSError):
                folder.rmdir()


def is_served(folder: Path) -> bool:
    """Whether a process holds the run's lock."""
    from filelock import FileLock, Timeout

    try:
        with FileLock(folder / _LOCK, timeout=0.05, poll_interval=0.01):
            return False
    except Timeout:
        return True
    except OSError:
        return False  # a read-only copy


def suspended_holder(folder: Path) -> str | None:
    """The process id of the lock's holder, if that has stopped showing signs of life."""
    with suppress(OSError):
        if time.time() - (folder / _PID).stat().st_mtime >= SILENCE:
            return (folder / _PID).read_text(encoding="utf-8")
    return None


def _show_life(file: Path, released: threading.Event) -> None:
    while not released.wait(1):
        with suppress(OSError):
            os.utime(file, (time.time(), time.time()))  # by this machine's clock, not a file server's
