"""The dashboard's socket, and its process beside a search. Importing this loads no web framework."""

import os
import select
import signal
import socket
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from multiprocessing.process import BaseProcess

DEFAULT_PORT = 8765
PORTS_TRIED = 10
LINGER = 3.0
"""Seconds that a dashboard in use outlives its search, so that open pages can show how it ended."""


def listen(port: int | None) -> tuple[socket.socket, str]:
    """A loopback socket on that port, or the next that is free, and a line that tells the user of it."""
    wanted = DEFAULT_PORT if port is None else port
    for candidate in range(wanted, min(wanted + PORTS_TRIED, 65536)):
        try:
            listener = socket.create_server(("127.0.0.1", candidate))
            break
        except OSError:
            continue
    else:
        listener = socket.create_server(("127.0.0.1", 0))
    taken = listener.getsockname()[1]
    instead = f" (port {port} is not free)" if port and port != taken else ""
    return listener, f"Dashboard: http://127.0.0.1:{taken}/{instead}"


class Dashboard:
    """The dashboard of a live search. It runs in a process of its own, which starts when a browser first connects."""

    def __init__(self, folder: Path, port: int | None) -> None:
        self._folder = folder
        self._port = port
        self._closing = threading.Event()
        self._waiter: threading.Thread | None = None
        self._process: BaseProcess | None = None

    def open(self) -> str:
        """Start listening, and return a line that gives the address. A failure is reported in it, never raised."""
        try:
            listener, where = listen(self._port)
        except OSError as error:
            return f"There is no dashboard, because no port could be opened: {error.strerror}."
        self._waiter = threading.Thread(target=self._await_browser, args=(listener,), daemon=True)
        self._waiter.start()
        return where

    def close(self, *, linger: bool = False) -> None:
        """Stop serving. With `linger`, open pages first get a moment to show how the search ended."""
        self._closing.set()
        if self._waiter:
            self._waiter.join()
        if self._process:
            time.sleep(LINGER * linger)
            self._process.kill()
            self._process.join()

    def _await_browser(self, listener: socket.socket) -> None:
        with listener:
            while not self._closing.is_set():
                if select.select([listener], [], [], 0.1)[0]:
                    from multiprocessing import get_context

                    process = get_context("spawn").Process(target=_serve, args=(listener, self._folder), daemon=True)
                    process.start()
                    self._process = process
                    return


def _serve(listener: socket.socket, folder: Path) -> None:
    """Serve pages until the search's process ends, however it does. Ctrl-C is left to that process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    from multiprocessing import parent_process

    from agonalpha.web.app import server_for

    threading.Thread(target=server_for(folder).run, args=([listener],), daemon=True).start()
    parent = parent_process()
    assert parent
    parent.join()
    os._exit(0)
