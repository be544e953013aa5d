"""`sim serve` on a loopback socket, with a small market and a script of faults between it and its clients."""

import asyncio
import json
import re
import sys
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from starlette.responses import HTMLResponse, JSONResponse
from typer.testing import CliRunner

from agonalpha import search
from agonalpha.brain_server.account import Account, ServerLimits
from agonalpha.brain_server.app import application
from agonalpha.brain_server.server import catalogue_of, listening
from agonalpha.cli.main import app
from agonalpha.store.ledger import AccountLedger
from sim_adapters.brain.session import Credentials, Session
from sim_adapters.brain.simulator import BrainOptions, BrainSimulator
from sim_adapters.local.simulator import LocalSimulator
from sim_adapters.records import Alpha
from tests.support.commands import PATIENCE, events
from tests.support.markets import market_of, random_panels
from tests.support.toy import ToyProposer

EMAIL, PASSWORD = "someone@example.invalid", "marker-pa55word-7f3c"
LOGIN = {"BRAIN_EMAIL": EMAIL, "BRAIN_PASSWORD": PASSWORD}
PACE = 0.002


@cache
def planted(stocks=60, days=400):
    """The fields a to h each foretell a little of the returns, so their ranks pass the checks and are unalike."""
    panels, rng = random_panels(stocks, days), np.random.default_rng(5)
    returns = np.nan_to_num(np.diff(np.log(panels["close"]), axis=0, prepend=np.nan))
    blocks = np.arange(days) // 10
    ahead = np.add.reduceat(np.roll(returns, -2, axis=0), np.arange(0, days, 10))
    for name in "abcdefgh":
        panels[name] = (0.12 * ahead / ahead.std() + rng.standard_normal(ahead.shape))[blocks].astype(np.float32)
    return market_of(panels)


def use_dummy_login(monkeypatch, tmp_path):
    for name, value in (LOGIN | {"AGONALPHA_STATE_DIR": str(tmp_path / "state")}).items():
        monkeypatch.setenv(name, value)


def proposing(*expressions):
    return ToyProposer({"0001": expressions}, revising=False)


def losses(run):
    return [event["cause"] for event in events(run.path) if event["type"] == "lost"]


class Terminal(CliRunner):
    @contextmanager
    def isolation(self, *arguments, **options):
        with super().isolation(*arguments, **options) as streams:
            sys.stdin.isatty = lambda: True
            yield streams


async def invoke(*arguments, typed=None):
    """A command in this process, beside the server's loop. It has a terminal only if something is `typed`."""
    runner = CliRunner() if typed is None else Terminal()
    return await asyncio.to_thread(runner.invoke, app, list(map(str, arguments)), input=typed)


async def invoke_json(*arguments, status=0):
    done = await invoke(*arguments, "--json")
    assert done.exit_code == status, (done.exception, done.stderr)
    return json.loads(done.stdout)


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.002)


@asynccontextmanager
async def running(work):
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


class WatchedAccount(Account):
    """Keeps its own count. A job that `sticks` never ends, and `endings` replace what an expression would give."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.jobs, self.logins, self.most_at_once = [], 0, 0
        self.sticks, self.endings = lambda job: False, {}

    def log_in(self, seconds):
        self.logins += 1
        return super().log_in(seconds)

    def post(self, requests):
        self.jobs.append(super().post(requests))
        self.most_at_once = max(self.most_at_once, len(self.running))
        return self.jobs[-1]

    async def take_time(self, job):
        await (asyncio.Event().wait() if self.sticks(job) else super().take_time(job))

    async def simulate(self, request):
        endings = self.endings.get(request.get("regular"))
        return endings.pop(0) if endings else await super().simulate(request)

    @property
    def posted(self):
        return [request.get("regular") for job in self.jobs for request in job.requests]


def answer(status, body=None, **headers):
    """A fault that answers in the server's place."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    reply = (
        HTMLResponse(body or "", status, headers)
        if isinstance(body, str | None)
        else JSONResponse(body, status, headers)
    )
    return lambda app, *exchange: reply(*exchange)


async def drop(app, scope, receive, send):
    """The connection is closed in the middle of a reply."""
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"99")]})


def after(fault):
    """The server carries the request out, and then the fault takes the place of its reply."""

    async def act(app, scope, receive, send):
        await app(scope, receive, lambda message: asyncio.sleep(0))
        await fault(app, scope, receive, send)

    return act


def altered(change=lambda body: body, **headers):
    """The server's reply with its JSON changed, and each of those headers passed through a function."""

    async def act(app, scope, receive, send):
        parts = []
        await app(scope, receive, lambda message: asyncio.sleep(0, parts.append(message)))
        kept = {name.decode(): value.decode() for name, value in parts[0]["headers"] if name != b"content-length"}
        kept |= {name.replace("_", "-"): how(kept.get(name.replace("_", "-"))) for name, how in headers.items()}
        body = change(json.loads(parts[1]["body"])) if parts[1]["body"] else None
        await answer(parts[0]["status"], body, **kept)(app, scope, receive, send)

    return act


GATEWAY = answer(504, "<html><h1>504 Gateway Time-out</h1></html>")


@dataclass
class Stage:
    account: WatchedAccount
    closing: AsyncExitStack
    url: str = ""
    heard: list = field(default_factory=list)
    script: list = field(default_factory=list)

    def __post_init__(self):
        self.app = application(self.account)

    def fault(self, request, *faults, always=False):
        """The next requests that match the pattern, such as `POST /simulations`, meet these faults in turn."""
        self.script.append((request, list(faults), always))

    def count(self, request):
        return sum(bool(re.fullmatch(request, each)) for each in self.heard)

    def next_fault(self, request):
        for pattern, faults, always in self.script:
            if faults and re.fullmatch(pattern, request):
                return faults[0] if always else faults.pop(0)
        return None

    async def __call__(self, scope, receive, send):
        self.heard.append(request := f"{scope['method']} {scope['path']}")
        fault = self.next_fault(request)
        await (fault(self.app, scope, receive, send) if fault else self.app(scope, receive, send))

    def client(self, password=PASSWORD, settings=None, **options):
        """It has no test period, unless `settings` are given."""
        session = Session(self.url, Credentials(EMAIL, password))
        session.transport.pace = PACE
        options = BrainOptions({"testPeriod": "none"} if settings is None else settings, **options)
        client = BrainSimulator(session, AccountLedger(session.folder.path / "ledger.db"), options)
        self.closing.push_async_callback(client.aclose)
        return client

    def alpha(self, expression, **settings):
        defaults = self.account.catalogue.allowed.resolve({"testPeriod": "none"})
        return Alpha(expression=expression, settings=defaults.model_copy(update=settings))

    async def record(self, client, expression, **settings):
        return (await client.result(await client.start(self.alpha(expression, **settings)))).record

    async def search(self, folder, proposer=None, *, client=None, candidates=2, nodes=1, watch=None, **config):
        config = {"workers": 1, "budget": {"nodes": nodes}, "tournament": {"candidates": candidates}} | config
        config |= {"run": folder, "simulator": {"kind": "brain", "url": self.url, **config.get("simulator", {})}}
        run = await search(config, simulator=client or self.client(), proposer=proposer, watch=watch)
        return self.closing.enter_context(run)

    @property
    def submitted(self):
        return Counter(kept.record.alpha.expression for kept in self.account.alphas.stored.values() if kept.active)


@asynccontextmanager
async def staged(market=None, kind=Stage, **limits):
    async with AsyncExitStack() as serving, AsyncExitStack() as closing:
        simulator = LocalSimulator(market or planted(), threads=1)
        serving.push_async_callback(simulator.aclose)
        limits = ServerLimits(**{"end": simulator.market.dates[simulator.market.seal() - 1].item()} | limits)
        stage = kind(WatchedAccount(simulator, await catalogue_of(simulator, limits), limits), closing)
        await stage.account.fill_production()
        stage.url = await serving.enter_async_context(listening(stage, log_level="critical"))
        yield stage
        for job in list(stage.account.running.values()):
            stage.account.cancel(job)
