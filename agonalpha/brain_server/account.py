"""The one account that the server keeps: its logins, slots, quota and simulations. All of it lives in memory."""

import asyncio
import secrets
import string
import time
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np

from agonalpha.brain_server import super_alphas
from agonalpha.brain_server.alphas import Alphas, HttpRefusal
from agonalpha.brain_server.catalogue import REGION, ServedCatalogue
from sim_adapters.brain.replies import SuperAlpha
from sim_adapters.brain.settings import Json
from sim_adapters.brain.slots import next_midnight
from sim_adapters.errors import AgonAlphaError, RepairError, UsageError
from sim_adapters.fastexpr import ExpressionError, Problem, check
from sim_adapters.local.simulator import LocalSimulator
from sim_adapters.records import Alpha, Result
from sim_adapters.scoring.self_correlation import Entry

POLLS = 24
"""BRAIN asks to be polled every 5 s about simulations of some two minutes. The server keeps that ratio."""


@dataclass(frozen=True)
class ServerLimits:
    """The options of `sim serve`: what the account may do, and which dates are simulated."""

    slots: int = 3
    latency: float = 0.0
    """The least seconds that a simulation takes."""
    quota: int | None = None
    """Simulations a day."""
    multi: bool = False
    login: tuple[str, str] | None = field(default=None, repr=False)
    """The only email and password that work."""
    session: float = 14400.0
    start: date | None = None
    end: date | None = None
    consultant: bool = False
    production: tuple[str, ...] = ()
    """The expressions that stand for other consultants' alphas, in a consultant's production correlation."""

    @property
    def poll(self) -> float:
        """The seconds that clients are asked to wait between polls."""
        return round(min(max(self.latency / POLLS, 0.002), 5.0), 3)


@dataclass(eq=False)
class RunningSimulation:
    """What one POST asked for. It holds a slot from `began` until `ended`."""

    requests: list[Json]
    id: str = field(default_factory=lambda: new_id(22))
    began: float = field(default_factory=time.monotonic)
    ended: float | None = None
    task: asyncio.Task[None] | None = None


def new_id(length: int) -> str:
    """A random id of letters and digits."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(length))


class Account:
    """Runs the account's simulations on the local simulator, within its slots and daily quota."""

    def __init__(self, simulator: LocalSimulator, catalogue: ServedCatalogue, limits: ServerLimits) -> None:
        self.simulator, self.catalogue, self.limits = simulator, catalogue, limits
        self.alphas = Alphas(catalogue, max(limits.poll, 0.01))
        self.tokens: dict[str, float] = {}
        self.running: dict[str, RunningSimulation] = {}
        self.finished: dict[str, Json] = {}
        self.spent, self.reset = 0, next_midnight(time.time())

    async def fill_production(self) -> None:
        """Simulate the production alphas. Raises `UsageError` for one that cannot be."""
        for text in self.limits.production:
            settings = self.catalogue.allowed.resolve({"testPeriod": "none"})
            try:
                (result,) = await self.simulator.parts(Alpha(expression=text, settings=settings), None)
            except RepairError as error:
                raise UsageError(f"The production alpha {text} cannot be simulated: {error}") from None
            assert result.pnl
            self.alphas.production.append(Entry(text, result.record.metrics.sharpe, result.pnl))

    def log_in(self, seconds: float) -> str:
        """A new token that lasts so many seconds."""
        now, token = time.time(), secrets.token_urlsafe(32)
        self.tokens = {known: end for known, end in self.tokens.items() if end > now} | {token: now + seconds}
        return token

    def life_of(self, token: str | None) -> float:
        """The seconds that a token has left; 0 if it is unknown or has expired."""
        return max(self.tokens.get(token or "", 0.0) - time.time(), 0.0)

    def quota_headers(self) -> dict[str, str]:
        """BRAIN's headers on the daily quota. A new day resets the count."""
        if time.time() >= self.reset:
            self.spent, self.reset = 0, next_midnight(time.time())
        if self.limits.quota is None:
            return {}
        figures = {"Limit": self.limits.quota, "Remaining": self.limits.quota - self.spent}
        figures["Reset"] = int(self.reset - time.time()) + 1
        return {f"X-Ratelimit-{name}": str(value) for name, value in figures.items()}

    def post(self, requests: list[Json]) -> RunningSimulation:
        """Start a simulation or a batch. Raises `HttpRefusal` if no slot or too little quota is left."""
        headers = self.quota_headers()
        if self.limits.quota is not None and self.spent + len(requests) > self.limits.quota:
            raise HttpRefusal(429, {"detail": "DAILY_SIMULATION_LIMIT_EXCEEDED"}, headers)
        if len(self.running) >= self.limits.slots:
            raise HttpRefusal(429, {"detail": "CONCURRENT_SIMULATION_LIMIT_EXCEEDED"})
        self.spent += len(requests)
        posted = RunningSimulation(requests)
        self.running[posted.id] = posted
        posted.task = asyncio.create_task(self._run(posted))
        return posted

    def cancel(self, posted: RunningSimulation) -> None:
        """Stop a simulation and free its slot."""
        assert posted.task
        posted.task.cancel()
        self.end(posted, {"id": posted.id, "type": "REGULAR", "status": "CANCELLED"}, 0)

    def end(self, posted: RunningSimulation, reply: Json, successes: int) -> None:
        """Record a simulation's last reply and free its slot. Only its successes count against the quota."""
        posted.ended, self.finished[posted.id] = time.monotonic(), reply
        self.spent = max(self.spent - len(posted.requests) + successes, 0)
        del self.running[posted.id]

    async def take_time(self, posted: RunningSimulation) -> None:
        """Wait until the simulation has lasted as long as `--latency` asks."""
        await asyncio.sleep(posted.began + self.limits.latency * len(posted.requests) - time.monotonic())

    async def simulate(self, request: Json) -> Json:
        """Simulate one request, store its alpha, and give the keys that a finished simulation's reply has."""
        alpha, test_start = self.catalogue.alpha_of(request), self.catalogue.test_start(request)
        settings = {"maxTrade": "OFF", "maxPosition": "OFF"} | request["settings"]
        echo = {key: request[key] for key in ("regular", "selection", "combo") if key in request}
        try:
            if isinstance(alpha, SuperAlpha):
                stored = self.alphas.store(self._mix(alpha, settings, test_start), settings, test_start)
                return {"settings": settings, **echo, "status": "COMPLETE", "alpha": stored.id}
            plain = alpha.settings.model_copy(update={"test_period": None, "extras": (), "region": REGION})
            whole, *parts = await self.simulator.parts(Alpha(expression=alpha.expression, settings=plain), test_start)
        except ExpressionError as error:
            return _error(error.problems[0])
        except AgonAlphaError as error:
            return {"status": "ERROR" if isinstance(error, RepairError) else "FAIL", "message": str(error)}
        checked = check(alpha.expression, self.catalogue.platform.catalogue)
        units = next((each for each in checked.warnings if each.message.startswith("Incompatible unit")), None)
        results = [Result(whole.record.model_copy(update={"alpha": alpha}), whole.pnl), *parts]
        stored = self.alphas.store(
            results, settings, test_start, checked.operator_count, units.message if units else None
        )
        reply = {"settings": settings, **echo, "status": "COMPLETE", "alpha": stored.id}
        return reply | _error(units) | {"status": "WARNING"} if units else reply

    def _mix(self, alpha: SuperAlpha, settings: Json, test_start: date | None) -> list[Result]:
        components = super_alphas.select(alpha.selection, settings, self.alphas.active)
        spans = [slice(None)]
        if components and test_start:
            cut = int(components[0].pnl.dates.searchsorted(np.datetime64(test_start)))
            spans += [slice(cut), slice(cut, None)]
        return super_alphas.combine(alpha, components, spans)

    async def _run(self, posted: RunningSimulation) -> None:
        requests = posted.requests
        try:
            ends = await self._batch(requests) if len(requests) > 1 else [await self.simulate(requests[0])]
        except Exception as error:
            ends = [{"status": "FAIL", "message": f"There was an error while running: {error!r}"}] * len(requests)
        if any("alpha" in end for end in ends):
            await self.take_time(posted)
        successes = sum("alpha" in end for end in ends)
        if len(ends) == 1:
            return self.end(posted, {"id": posted.id, "type": requests[0]["type"], **ends[0]}, successes)
        children = [new_id(22) for _ in ends]
        for child, end in zip(children, ends, strict=True):
            parent = {"parent": posted.id} if "alpha" in end else {}
            self.finished[child] = {"id": child, **parent, "type": "REGULAR", **end}
        reply: dict[str, Any] = {"children": children, "type": "REGULAR", "status": "ERROR"}
        if successes == len(ends):
            shared = {key: requests[0]["settings"][key] for key in ("instrumentType", "region", "delay", "language")}
            reply |= {"settings": shared, "status": "COMPLETE"}
        return self.end(posted, reply, successes)

    async def _batch(self, requests: list[Json]) -> list[Json]:
        """One item that does not compile cancels the others."""
        errors = [check(request["regular"], self.catalogue.platform.catalogue).errors for request in requests]
        if any(errors):
            return [_error(found[0]) if found else {"status": "CANCELLED"} for found in errors]
        return [await self.simulate(request) for request in requests]


def _error(problem: Problem) -> dict[str, Any]:
    location = {"line": problem.line, "start": problem.start, "end": problem.end, "property": "regular"}
    return {"status": "ERROR", "message": problem.message, "location": location}
