"""The login to BRAIN, shared by all tasks and processes through a file.

It is renewed before it expires. A refused login is not retried, since BRAIN locks accounts that keep trying.
"""

import asyncio
import hashlib
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

import httpx
from pydantic import BaseModel, Field

from sim_adapters.brain.origin import login_command
from sim_adapters.brain.replies import body, complaint, reading, retry_after
from sim_adapters.brain.settings import Json
from sim_adapters.brain.state import AccountFolder
from sim_adapters.brain.transport import Transport, UnansweredError
from sim_adapters.errors import PauseError, StopError
from sim_adapters.protocol import clock_time

AUTHENTICATION = "/authentication"
SLOWEST_PACE = 10.0
THROTTLED_SECONDS = 900.0
LONGEST_BAN = 4 * 3600.0


@dataclass(frozen=True)
class Credentials:
    """An account's email and password. `password_env` names the password's variable in messages."""

    email: str = field(repr=False)
    password: str | None = field(repr=False)
    password_env: str = "BRAIN_PASSWORD"


class FaceCheckError(PauseError):
    """A person must open `url` in a browser before the login can be finished."""

    def __init__(self, origin: str, path: str | None, seconds: float) -> None:
        self.url = f"{origin}{path}"
        message = f"BRAIN asks for a face check. Do it at {self.url}, then run `{login_command(origin)}`."
        super().__init__(message, seconds)


class Login(BaseModel):
    """The state of the login, as stored in `login.json`. Times are seconds since 1970."""

    cookies: dict[str, str] = Field(default={}, repr=False)
    renew_at: float = 0.0
    user: str = ""
    permissions: list[str] = []
    inquiry: str | None = None
    """The path of a face check that was raised for these cookies."""
    refused: str | None = Field(default=None, repr=False)
    """A slow hash of the password that was refused, with `refusal` as the reason."""
    refusal: str = ""
    ban: float = 0.0
    banned_until: float = 0.0
    calm_until: float = 0.0
    """Until then, a 401 is taken for a burst that another login would not cure."""


class _Pace(BaseModel):
    seconds: float = Field(gt=0)


class Session:
    """Sends requests as a signed-in user, and logs in again when that is needed."""

    def __init__(self, origin: str, credentials: Credentials) -> None:
        self.transport = Transport(origin)
        self.folder = AccountFolder(origin, credentials.email)
        self.login = self._stored()
        self._credentials = credentials
        self._turn = asyncio.Lock()
        if pace := self.folder.read("pace", _Pace):
            self.transport.pace = pace.seconds

    def keep_pace(self, seconds: float) -> None:
        """Take the `Retry-After` of a new simulation as the platform's pace, for later processes too."""
        if 0 < (seconds := min(seconds, SLOWEST_PACE)) != self.transport.pace:
            self.transport.pace = seconds
            with suppress(StopError):  # the simulation's handle matters more
                self.folder.write("pace", _Pace(seconds=seconds))

    async def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """`Transport.send`, signed in. A 401 means that nothing was done, so the request is sent once more."""
        used = await self.signed_in()
        reply = await self.transport.send(method, path, used.cookies, **options)
        if reply.status_code == 401:
            reply = await self.transport.send(method, path, (await self._renew(used)).cookies, **options)
        if reply.status_code == 401:
            self.transport.slow_down(self.transport.pace)
            raise self._burst_error()
        return reply

    async def get(self, path: str, method: str = "GET", **options: Any) -> Any:
        """The JSON of a request that has to succeed."""
        return self.content(await self.request(method, path, **options))

    def content(self, reply: httpx.Response) -> Any:
        """A reply's JSON. Raises `PauseError` for a fault that may pass and `StopError` for any other."""
        what = f"{self.transport.origin} answered {reply.request.method} {reply.url.path} with"
        data = body(reply)
        if reply.status_code == 429 or (reply.is_success and data is None):
            raise PauseError(f"{what} {complaint(reply)}.", self.transport.patience())
        if not reply.is_success:
            raise StopError(f"{what} {complaint(reply)}. Check simulator.url and the account.")
        return data

    async def polled(self, path: str, paces: float) -> httpx.Response | None:
        """GET until BRAIN has the answer ready. Gives None after `paces` times the platform's polling interval.

        Only the waits that BRAIN asks for count, so a slow reply or a rate limit is no reason to give up.
        """
        left = paces * self.transport.pace
        while wait := retry_after(reply := await self.request("GET", path)):
            if left <= 0:
                return None
            await asyncio.sleep(min(wait, left))
            left -= wait
        return reply

    async def pages(self, path: str, query: Json, limit: int, deepest: int) -> tuple[list[Json], int]:
        """A listing's first `deepest` items, and how many it has. It goes by offsets: BRAIN's `next` does not work."""
        items: list[Json] = []
        while True:
            place = {"limit": min(limit, deepest - len(items)), "offset": len(items)}
            page = await self.get(f"{path}?{urlencode({**query, **place})}")
            items += page["results"]
            if not page["results"] or len(items) >= min(page["count"], deepest):
                return items, page["count"]

    async def signed_in(self) -> Login:
        """The current login, renewed first if it is about to expire."""
        return self.login if time.time() < self.login.renew_at else await self._renew(None)

    async def sign_in(self, *, refresh: bool = False) -> Login:
        """Log in for `brain login`: even a refused password is tried. `refresh` drops a stored login or face check."""
        async with self.folder.locked("login"):
            self.login = self._stored()
            if self.login.inquiry and not refresh:
                raise self._face_check()
            expired = refresh or time.time() >= self.login.renew_at
            if expired or (await self.transport.send("GET", AUTHENTICATION, self.login.cookies)).status_code != 200:
                await self._log_in()
            return self.login

    async def finish_face_check(self) -> Login:
        """Tell BRAIN that the person has done the face check, which completes the login."""
        async with self.folder.locked("login"):
            self.login = self._stored()
            if self.login.inquiry:
                reply = await self.transport.send("POST", self.login.inquiry, self.login.cookies, once=True)
                if reply.status_code != 201:
                    raise StopError(
                        f"BRAIN does not count the face check as done ({complaint(reply)}). Finish it and run "
                        f"`{login_command(self.transport.origin)}` again, or add --new for another link."
                    )
                self._store_login(reply, self.login.cookies)
            return self.login

    async def _renew(self, rejected: Login | None) -> Login:
        async with self._turn, self.folder.locked("login"):
            login = self.login = self._stored()
            fresh = time.time() < login.renew_at
            if fresh and (rejected is None or login.cookies != rejected.cookies):
                return login  # another task or process has seen to it
            if login.inquiry:
                raise self._face_check()
            if login.refused and login.refused == self._password_hash():
                raise StopError(login.refusal)
            if fresh and time.time() < login.calm_until:
                raise self._burst_error()
            await self._log_in(calm=60 * self.transport.pace if fresh else 0.0)
            return self.login

    async def _log_in(self, calm: float = 0.0) -> None:
        email, password = self._credentials.email, self._credentials.password
        self._respect_ban()
        if not password:
            raise StopError(
                f"There is no live login to {self.transport.origin}. Set {self._credentials.password_env} in the "
                f"environment or in .env, or run `{login_command(self.transport.origin)}`."
            )
        try:
            reply = await self.transport.send("POST", AUTHENTICATION, {}, once=True, auth=(email, password))
        except UnansweredError as error:
            self._keep(Login(banned_until=time.time() + 2 * self.transport.pace, refusal=str(error)))
            raise PauseError(str(error), error.seconds) from None
        if reply.status_code == 201:
            return self._store_login(reply, {}, calm)
        if reply.headers.get("WWW-Authenticate", "").lower() == "persona" and "Location" in reply.headers:
            inquiry = reply.url.join(reply.headers["Location"]).raw_path.decode("ascii")
            self._keep(Login(cookies=dict(reply.cookies), inquiry=inquiry))
            raise self._face_check()
        if reply.status_code == 429:
            ban = min(max(2 * self.login.ban, THROTTLED_SECONDS), LONGEST_BAN)
            refusal = f"BRAIN allows no more logins for now ({complaint(reply)})."
            self._keep(Login(ban=ban, banned_until=time.time() + ban, refusal=refusal))
            self._respect_ban()
        if reply.status_code not in (401, 403):
            raise StopError(f"{self.transport.origin} answered the login with {complaint(reply)}. Check simulator.url.")
        reason, again = complaint(reply).replace(password, "..."), login_command(self.transport.origin)
        if reply.status_code == 403 or "recaptcha" in reason:
            advice = f"Sign in on BRAIN's website to unlock the account, then run `{again}`."
        else:
            advice = f"Correct the email or {self._credentials.password_env}, or run `{again}`."
        self._keep(Login(refused=self._password_hash(), refusal=f"BRAIN refused the login ({reason}). {advice}"))
        raise StopError(self.login.refusal)

    def _store_login(self, reply: httpx.Response, cookies: dict[str, str], calm: float = 0.0) -> None:
        with reading("the login"):
            data, now = body(reply), time.time()
            life = float(data["token"]["expiry"])
            login = Login(
                cookies=cookies | dict(reply.cookies),
                renew_at=now + life - min(life / 20, 300),
                user=data["user"]["id"],
                permissions=data.get("permissions") or [],
                calm_until=now + calm,
            )
        self._keep(login)

    def _respect_ban(self) -> None:
        if (left := self.login.banned_until - time.time()) > 0:
            raise PauseError(f"{self.login.refusal} The next try is at {clock_time(self.login.banned_until)}.", left)

    def _face_check(self) -> FaceCheckError:
        return FaceCheckError(self.transport.origin, self.login.inquiry, self.transport.patience())

    def _burst_error(self) -> PauseError:
        return PauseError(
            "BRAIN rejects a fresh login, as it does after a burst of requests.", self.transport.patience()
        )

    def _password_hash(self) -> str:
        password = (self._credentials.password or "").encode("utf-8")
        return hashlib.scrypt(password, salt=self.folder.path.name.encode("ascii"), n=2**14, r=8, p=1, dklen=8).hex()

    def _stored(self) -> Login:
        return self.folder.read("login", Login) or Login()

    def _keep(self, login: Login) -> None:
        self.folder.write("login", login)
        self.login = login
