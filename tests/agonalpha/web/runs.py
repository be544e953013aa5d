"""Runs to look at, and ways to look at them."""

import asyncio
import json
import re
import shutil
from contextlib import asynccontextmanager
from html.parser import HTMLParser

import httpx
import numpy as np
import pytest

from agonalpha import Candidate, search, stress, walk_forward
from agonalpha.verify.replay import make_run, read_log
from agonalpha.web.app import create_app
from agonalpha.web.audience import Audience
from agonalpha.worldlines.manifest import Manifest
from scheduler.policies import select
from scheduler.rules import Rules
from scheduler.tree import Tree
from tests.roles.llm.provider import KEY, Provider, model_search, sensible
from tests.support.markets import random_panels, store_market
from tests.support.toy import ToyProposer, ToySimulator

SCRIPT = "<script>document.title='ran'</script>"
HOSTILE = (
    f'=cmd() {SCRIPT} "><img src=x> [bold]loud[/bold] \x1b[31mred\x1b]0;title\x07 \u202e 库存 🚀 [a](//b.invalid) *c*'
)
TOKEN = "a-token"
FOLDER = "my 研究 run"


def hostile(heard):
    """A model that puts markup, escapes, a formula and its own key into every text that it writes."""
    reply, text = sensible(heard), f"{HOSTILE} {KEY}"
    if heard.task == "review":
        return {"findings": [{"dimension": "sign", "message": text}]}
    for candidate in reply.get("candidates", []):
        candidate["rationale"] = text
    if heard.task in ("propose", "repair"):
        reply["candidates"][-1]["expression"] = f"`|\\|{HOSTILE}"
    return reply | {key: text for key in ("hypothesis", "rationale", "lessons") if key in reply}


@pytest.fixture(scope="session")
def model_run(tmp_path_factory):
    """Four nodes by a hostile model, under a path with a space and Chinese in it. Copy it before changing it."""
    folder = tmp_path_factory.getbasetemp() / "model-run" / FOLDER
    provider = Provider()
    provider.model = hostile
    role = provider.role(price={"input": 1, "output": 2})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEST_MODEL_KEY", KEY)
        searching = model_search(folder, role, Synthetic(), nodes=4, candidates=4, reviewer=role, directions=[HOSTILE])
        asyncio.run(searching).close()
    provider.close()
    return folder


@pytest.fixture(scope="session")
def local_run(tmp_path_factory):
    """Three nodes on a small market, of which two trade a planted edge. Copy it before changing it."""
    folder = tmp_path_factory.getbasetemp() / "local-run" / "a run"
    panels, rng = random_panels(60, 900), np.random.default_rng(0)
    signals = {name: rng.standard_normal((900, 60), np.float32) for name in ("edge", "other", "noise")}
    panels["close"][2:] *= np.exp(0.003 * (signals["edge"] + signals["other"])[:-2].cumsum(axis=0))
    store_market(folder.with_name("market"), panels | signals)
    asyncio.run(search_planted(folder, folder.with_name("market"), classics=False))
    return folder


@pytest.fixture(scope="session")
def walked(local_run):
    """A copy of `local_run` after `forward` and `stress`, with what they returned. Copy it before changing it."""
    folder = shutil.copytree(local_run, local_run.with_name("walked"))
    falls = {SCRIPT: -0.3, "boom": 0.2}
    futures = [Manifest(name=n, stages=[{"years": 0.1, "market": m, "narrative": n}]) for n, m in falls.items()]
    return folder, walk_forward(folder, refit=0, every=5), stress(folder, worldlines=futures, refit=0)


async def search_planted(folder, market, **portfolio):
    script = {"0001": ["rank(edge)"], "0002": [Candidate(expression="other", decay=2)], "0003": ["rank(noise)"]}
    simulator = {"market": market, "cost_bps": 7, "threads": 1}
    config = {"run": folder, "workers": 1, "budget": {"nodes": 3}, "simulator": simulator, "portfolio": portfolio}
    (await search(config, proposer=ToyProposer(script, revising=False))).close()


class Synthetic(ToySimulator):
    """The first few alphas earn enough for the portfolio, and no later one beats them."""

    async def describe(self):
        platform = await super().describe()
        return type(platform)(**vars(platform) | {"name": "secret-market", "synthetic": True})

    async def start(self, alpha, *, urgency=0.0):
        if len(self.started) < 3:
            self.scores[alpha.expression] = 4.25 + len(self.started)
        return await super().start(alpha, urgency=urgency)

    async def result(self, handle):
        result = await super().result(handle)
        result.pnl.values[:] = 1000 * (result.pnl.values + 0.07 * result.record.score)
        return result


async def run_from_log(folder, count):
    """As `replay --into` makes one, with ten nodes left pending."""
    tree, pending, lines = Tree(Rules()), [], [{"type": "start", "scheduler": {}}]
    for number in range(count):
        parent = select(tree).parents[0]
        pending.append(tree.dispatch(parent))
        lines.append({"type": "dispatch", "node": pending[-1], "parent": parent})
        if len(pending) > 10:
            node, score = pending.pop(0), number * 37 % 1009 / 100
            lines.append({"type": "complete", "node": node, "score": score, "reward": tree.complete(node, score)})
    log = folder.with_suffix(".jsonl")
    log.write_text("".join(f"{json.dumps(line)}\n" for line in lines), encoding="utf-8")
    await make_run(read_log(log), folder)
    return folder


@asynccontextmanager
async def visiting(folder):
    transport = httpx.ASGITransport(create_app(folder, TOKEN, Audience()))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1:8765") as client:
        await client.get("/static/icon.svg", params={"token": TOKEN})
        yield client


async def pages(folder, *paths):
    async with visiting(folder) as client:
        responses = [await client.get(path) for path in paths]
    assert [response.status_code for response in responses] == [200] * len(paths)
    return [Page(response.text) for response in responses]


class Page(HTMLParser):
    """A page's elements, and its text with single spaces."""

    def __init__(self, html):
        super().__init__()
        self.elements, self._pieces = [], []
        self.feed(html)
        self.text = " ".join("".join(self._pieces).split())

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))
        self._pieces.append(" " * (tag not in ("a", "b", "code", "span")))

    def handle_data(self, data):
        if self.cdata_elem is None:
            self._pieces.append(data)

    def find(self, tag, style=""):
        wanted = set(style.split())
        return [attrs for name, attrs in self.elements if name == tag and wanted <= set(attrs.get("class", "").split())]


def address(process):
    """The dashboard's address, and the line of a command that gave it."""
    said = next(line for line in process.stderr if line.startswith("Dashboard"))
    return re.search(r"http://127\.0\.0\.1:\d+/\?token=\w+", said)[0], said
