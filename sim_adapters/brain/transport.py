"""HTTP requests to the configured origin, kept within its rate limits and retried where that is safe."""

import asyncio
import logging
import ssl
import time
from collections.abc import Mapping
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from sim_adapters.brain.origin import is_loopback
from sim_adapters.brain.replies import body, complaint, number, retry_after
from sim_adapters.errors import PauseError, StopError

ATTEMPTS = 6
LONGEST_PAUSE = 300.0
_UNSENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)

# At the DEBUG level httpcore logs the headers of each reply, and those of a login hold the cookie.
logging.getLogger("httpcore.http11").addFilter(lambda record: "set-cookie" not in record.getMessage().lower())


class UnansweredError(PauseError):
    """A request that must not be repeated blindly may or may not have been carried out."""


class _TransientError(Exception):
    """A fault after which the request may be sent again."""


class Transport:
    """An HTTP client for one origin, which obeys its rate limits and retries transient faults."""

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.pace = 1.0
        """How often the platform wants simulations polled, 5 s on BRAIN. Every other wait is a multiple of it."""
        try:
            self._client = httpx.AsyncClient(
                base_url=origin,
                timeout=httpx.Timeout(60, connect=10),
                limits=httpx.Limits(max_connections=32, keepalive_expiry=4),
                cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # the caller says which cookies go
                # Plain HTTP needs no certificates, and loading them takes longer than a local simulation.
                verify=origin.startswith("https:") or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                trust_env=not is_loopback(httpx.URL(origin).host),
            )
        except (ImportError, OSError, ValueError, httpx.InvalidURL):
            # The error's own text may quote a proxy's password.
            raise StopError(
                "The environment's proxy or certificates cannot be used. HTTPS_PROXY, HTTP_PROXY and ALL_PROXY take "
                "an http:// address, or a socks5:// one; SSL_CERT_FILE must name a readable file."
            ) from None
        self._next = self._gap = 0.0
        self._answered = time.monotonic()

    async def send(
        self, method: str, path: str, cookies: Mapping[str, str], *, once: bool = False, **options: Any
    ) -> httpx.Response:
        """A reply that is no 5xx and no complaint about the request rate. Only the path and query of `path` count.

        With `once`, a request that may have arrived is not sent again.
        """
        target = "/" + httpx.URL(path).raw_path.decode("ascii").lstrip("/")
        headers = {"Cookie": "; ".join(f"{name}={value}" for name, value in cookies.items())} if cookies else {}
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(_TransientError),
            stop=stop_after_attempt(ATTEMPTS),
            wait=wait_exponential(multiplier=self.pace / 10),
            reraise=True,
        )
        try:
            return await retrying(self._attempt, method, target, once, headers=headers, **options)
        except _TransientError as fault:
            message = f"Cannot get an answer from {self.origin}: {fault}. Check the network and simulator.url."
            raise PauseError(message, self.patience(time.monotonic() - self._answered)) from None

    def patience(self, trouble: float = 0.0) -> float:
        """How long to pause after so many seconds of trouble."""
        return min(max(6 * self.pace, trouble / 2), LONGEST_PAUSE)

    def slow_down(self, seconds: float) -> None:
        """Hold every call, and space the calls after that."""
        now = time.monotonic()
        if self._next - now < seconds / 2:  # the replies to one burst count as one
            self._gap = min(max(2 * self._gap, self.pace / 20), self.pace / 2)
        self._next = max(self._next, now + seconds)

    async def aclose(self) -> None:
        """Close the connections."""
        await self._client.aclose()

    async def _attempt(self, method: str, target: str, once: bool, **options: Any) -> httpx.Response:
        while (wait := self._next - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        self._next = time.monotonic() + self._gap
        try:
            reply = await self._client.request(method, target, **options)
        except httpx.RequestError as error:
            # Of the error only its kind is kept, since its text may quote a header.
            raise self._fault(type(error).__name__, once and not isinstance(error, _UNSENT)) from None
        if reply.status_code >= 500 or reply.status_code == 408:
            raise self._fault(f"HTTP {reply.status_code}", once)
        if reply.status_code == 429 and (not isinstance(data := body(reply), dict) or "detail" not in data):
            self.slow_down(min(retry_after(reply), 60.0) or self._window(reply) or self.pace)
            raise _TransientError(f"it limits the rate of requests ({complaint(reply)})")
        self._answered, self._gap = time.monotonic(), self._gap * 0.95 if self._gap > self.pace / 100 else 0.0
        if seconds := self._window(reply):
            self._next = max(self._next, time.monotonic() + seconds)
        return reply

    def _window(self, reply: httpx.Response) -> float:
        """The seconds until requests are allowed again, if the headers say that none are left."""
        for name, seconds in (("Minute", 60.0), ("Second", 1.0)):
            if number(reply, f"X-RateLimit-Remaining-{name}") == 0 and "/authentication" not in reply.url.path:
                return min(number(reply, "RateLimit-Reset") or seconds, seconds)
        return 0.0

    def _fault(self, what: str, unanswered: bool) -> Exception:
        if unanswered:
            return UnansweredError(f"The reply from {self.origin} was lost ({what}).", self.patience())
        return _TransientError(what)
