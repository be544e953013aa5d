"""Starts the server: loads the market's catalogue and listens on a socket."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.types import ASGIApp

from agonalpha.brain_server.account import ServerLimits
from agonalpha.brain_server.catalogue import ServedCatalogue
from sim_adapters.brain.origin import is_loopback
from sim_adapters.errors import StopError
from sim_adapters.local.simulator import LocalSimulator


async def catalogue_of(simulator: LocalSimulator, limits: ServerLimits) -> ServedCatalogue:
    """Load the simulator's market, and describe it as an account's catalogue."""
    platform = await simulator.describe()
    return ServedCatalogue(platform, simulator.market, simulator.periods, limits.start, limits.end, limits.consultant)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the caller's


@asynccontextmanager
async def listening(
    app: ASGIApp, host: str = "127.0.0.1", port: int = 0, log_level: str = "warning"
) -> AsyncIterator[str]:
    """Serve until the block ends, and give the URL. Port 0 takes any that is free."""
    six = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if six else socket.AF_INET)
    except OSError as error:
        raise StopError(f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # else each body waits 40 ms behind its headers
    name = f"[{host}]" if six else host
    if is_loopback(host):
        app = TrustedHostMiddleware(app, [name, "localhost", "127.0.0.1"])  # a web page cannot rebind its name to it
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        access_log=False,
        log_level=log_level,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=1,
    )
    server = _Server(config)
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield f"http://{name}:{listener.getsockname()[1]}"
    finally:
        server.should_exit = True
        await task
