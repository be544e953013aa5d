"""The one account that the server keeps: its logins, slots, quota and simulations. All of it lives in memory."""

import asyncio
import secrets
import string
import time
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from agonalpha.brain_server.alphas import Alphas, HttpRefusal, Json
from agonalpha.brain_server.catalogue import ServedCatalogue
from sim_adapters.brain.slots import next_midnight
from sim_adapters.errors import AgonAlphaError, RepairError
from sim_adapters.fastexpr import ExpressionError, Problem, check
from sim_adapters.local.simulator import LocalSimulator

POLLS = 24
"""BRAIN asks to be polled every 5 s about simulations of some two minutes. The server keeps that ratio."""


@dataclass(frozen=True)
class ServerLimits:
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

    @property
    def poll(self) -> float:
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
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(length))


class Account:
    def __init__(self, simulator: LocalSimulator, offer: ServedCatalogue, rules: ServerLimits) -> None:
        self.simulator, self.offer, self.rules = simulator, offer, rules
        self.alphas = Alphas(offer.fingerprint, max(rules.poll, 0.01))
        self.tokens: dict[str, float] = {}
        self.running: dict[str, RunningSimulation] = {}
        self.finished: dict[str, Json] = {}
        self.spent, self.reset = 0, next_midnight(time.time())

    def log_in(self, seconds: float) -> str:
        now, token = time.time(), secrets.token_urlsafe(32)
        self.tokens = {known: end for known, end in self.tokens.items() if end > now} | {token: now + seconds}
        return token

    def life_of(self, token: str | None) -> float:
        return max(self.tokens.get(token or "", 0.0) - time.time(), 0.0)

    def quota_headers(self) -> dict[str, str]:
        if time.time() >= self.reset:
            self.spent, self.reset = 0, next_midnight(time.time())
        if self.rules.quota is None:
            return {}
        figures = {"Limit": self.rules.quota, "Remaining": self.rules.quota - self.spent}
        figures["Reset"] = int(self.reset - time.time()) + 1
        return {f"X-Ratelimit-{name}": str(value) for name, value in figures.items()}

    def post(self, requests: list[Json]) -> RunningSimulation:
        headers = self.quota_headers()
        if self.rules.quota is not None and self.spent + len(requests) > self.rules.quota:
            raise HttpRefusal(429, {"detail": "DAILY_SIMULATION_LIMIT_EXCEEDED"}, headers)
        if len(self.running) >= self.rules.slots:
            raise HttpRefusal(429, {"detail": "CONCURRENT_SIMULATION_LIMIT_EXCEEDED"})
        self.spent += len(requests)
        job = RunningSimulation(requests)
        self.running[job.id] = job
        job.task = asyncio.create_task(self._run(job))
        return job

    def cancel(self, job: RunningSimulation) -> None:
        assert job.task
        job.task.cancel()
        self.end(job, {"id": job.id, "type": "REGULAR", "status": "CANCELLED"}, 0)

    def end(self, job: RunningSimulation, reply: Json, successes: int) -> None:
        """Only successful simulations count against the quota."""
        job.ended, self.finished[job.id] = time.monotonic(), reply
        self.spent = max(self.spent - len(job.requests) + successes, 0)
        del self.running[job.id]

    async def take_time(self, job: RunningSimulation) -> None:
        await asyncio.sleep(job.began + self.rules.latency * len(job.requests) - time.monotonic())

    async def simulate(self, request: Json) -> Json:
        """The end of a finished simulation's reply."""
        alpha = self.offer.alpha_of(request)
        try:
            result = await self.simulator.result(await self.simulator.start(alpha))
            parts = {
                name: (await self.simulator.result(await self.simulator.start(part))).record
                for name, part in self.offer.train_and_test(request).items()
            }
        except ExpressionError as error:
            return _error(error.problems[0])
        except AgonAlphaError as error:
            return {"status": "ERROR" if isinstance(error, RepairError) else "FAIL", "message": str(error)}
        checked = check(alpha.expression, self.offer.platform.catalogue)
        units = next((each for each in checked.warnings if each.message.startswith("Incompatible unit")), None)
        settings = request["settings"] | {"maxTrade": "OFF", "maxPosition": "OFF"}
        kept = self.alphas.keep(result, settings, checked.operator_count, units.message if units else None, parts)
        reply = {"settings": settings, "regular": request["regular"], "status": "COMPLETE", "alpha": kept.id}
        return reply | _error(units) | {"status": "WARNING"} if units else reply

    async def _run(self, job: RunningSimulation) -> None:
        try:
            ends = await (self._batch(job.requests) if len(job.requests) > 1 else self._single(job.requests[0]))
        except Exception as error:
            ends = [{"status": "FAIL", "message": f"There was an error while running: {error!r}"}] * len(job.requests)
        if any("alpha" in end for end in ends):
            await self.take_time(job)
        successes = sum("alpha" in end for end in ends)
        if len(ends) == 1:
            return self.end(job, {"id": job.id, "type": "REGULAR", **ends[0]}, successes)
        children = [new_id(22) for _ in ends]
        for child, end in zip(children, ends, strict=True):
            self.finished[child] = {
                "id": child,
                **({"parent": job.id} if "alpha" in end else {}),
                "type": "REGULAR",
                **end,
            }
        reply: dict[str, Any] = {"children": children, "type": "REGULAR", "status": "ERROR"}
        if successes == len(ends):
            shared = {
                key: job.requests[0]["settings"][key] for key in ("instrumentType", "region", "delay", "language")
            }
            reply |= {"settings": shared, "status": "COMPLETE"}
        return self.end(job, reply, successes)

    async def _single(self, request: Json) -> list[Json]:
        return [await self.simulate(request)]

    async def _batch(self, requests: list[Json]) -> list[Json]:
        """One item that does not compile cancels the others."""
        errors = [check(request["regular"], self.offer.platform.catalogue).errors for request in requests]
        if any(errors):
            return [_error(found[0]) if found else {"status": "CANCELLED"} for found in errors]
        return [await self.simulate(request) for request in requests]


def _error(problem: Problem) -> dict[str, Any]:
    location = {"line": problem.line, "start": problem.start, "end": problem.end, "property": "regular"}
    return {"status": "ERROR", "message": problem.message, "location": location}
