"""The dashboard's socket, and its process beside a search. Importing this loads no web framework."""

import os
import select
import signal
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from agonalpha.store.folder import DATABASE
from agonalpha.web.access import token_for
from agonalpha.web.audience import LONGEST_WAIT, RETURN_TIME, Audience

if TYPE_CHECKING:
    from multiprocessing.connection import Connection
    from multiprocessing.process import BaseProcess

DEFAULT_PORT = 8765
PORTS_TRIED = 10


def listen(port: int | None, token: str) -> tuple[socket.socket, str]:
    """A loopback socket on that port, or the next that is free, and a line that tells the user of it."""
    wanted = DEFAULT_PORT if port is None else port
    for candidate in range(wanted, min(wanted + PORTS_TRIED, 65536)):
        with suppress(OSError):
            listener = socket.create_server(("127.0.0.1", candidate))
            break
    else:
        listener = socket.create_server(("127.0.0.1", 0))
    taken = listener.getsockname()[1]
    instead = f" (port {port} is not free)" if port and port != taken else ""
    return listener, f"Dashboard: http://127.0.0.1:{taken}/?token={token}{instead}"


class Dashboard:
    """The dashboard of a live search. It runs in a process of its own, which starts when a browser first connects."""

    def __init__(self, folder: Path, port: int | None) -> None:
        self._folder = folder
        self._port = port
        self._resumed = (folder / DATABASE).exists()
        self._closing = threading.Event()
        self._waiter: threading.Thread | None = None
        self._server: tuple[BaseProcess, Connection] | None = None

    def open(self) -> str:
        """Start listening, and return a line that gives the address. A failure is reported in it, never raised."""
        token = token_for(self._folder)
        try:
            listener, where = listen(self._port, token)
        except OSError as error:
            return f"There is no dashboard, because no port could be opened: {error.strerror}."
        self._waiter = threading.Thread(target=self._await_browser, args=(listener, token), daemon=True)
        self._waiter.start()
        return where

    def close(self) -> None:
        """Stop serving, once every open page shows how the search ended."""
        self._closing.set()
        if self._waiter:
            self._waiter.join()
        if self._server:
            process, lifeline = self._server
            lifeline.close()
            process.join(2 * LONGEST_WAIT)
            process.kill()
            process.join()

    def _await_browser(self, listener: socket.socket, token: str) -> None:
        # However soon a resumed search ends, a page that followed it before must have had its chance to come back.
        earliest_end = time.monotonic() + RETURN_TIME * self._resumed
        with listener:
            while not select.select([listener], [], [], 0.1)[0]:
                if self._closing.is_set() and time.monotonic() > earliest_end:
                    return
            from multiprocessing import get_context

            context = get_context("spawn")
            its_end, lifeline = context.Pipe(duplex=False)
            with its_end:
                process = context.Process(target=_serve, args=(listener, self._folder, token, its_end), daemon=True)
                process.start()
            self._server = process, lifeline


def _serve(listener: socket.socket, folder: Path, token: str, lifeline: "Connection") -> None:
    """Serve pages until the lifeline closes, as it does however the search's process ends. Ctrl-C is left to that."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    from agonalpha.web.app import server_for

    audience = Audience()
    server = server_for(folder, token, audience)
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    with suppress(EOFError):
        lifeline.recv()
    audience.wait_until_current(lambda: not server.started or bool(server.server_state.connections))
    os._exit(0)
