"""A quick simulator and a scripted proposer, written against the public API as a user would write their own."""

import asyncio
import random
from pathlib import Path

import numpy as np

from agonalpha import (
    BASE_OPERATORS,
    Alpha,
    Candidate,
    Catalogue,
    Check,
    Field,
    Metrics,
    Platform,
    Pnl,
    Proposal,
    Prose,
    Record,
    Result,
    Settings,
    search,
)
from sim_adapters.fastexpr import canonical, canonical_text, negate, parse

DATES = np.arange("2020-01-01", "2020-09-01", dtype="datetime64[D]")
FIELDS = {name: Field(name) for name in "abcdefgh"}


class ToySimulator:
    """Scores an expression from `scores`, or else by chance. The negation of an alpha has the opposite result."""

    def __init__(self, scores=(), *, alike=(), failing=(), degenerate=(), ledger=None, seconds=0.0, metered=False):
        self.scores = {canonical(text): score for text, score in dict(scores).items()}
        self.alike, self.failing, self.degenerate = ({*map(canonical, each)} for each in (alike, failing, degenerate))
        self.ledger, self.seconds, self.metered = ledger, seconds, metered
        self.started = []

    async def describe(self):
        catalogue = Catalogue(FIELDS, frozenset(BASE_OPERATORS))
        return Platform("toy", catalogue, Settings(), ("MARKET", "SECTOR"), "toy", metered=self.metered)

    async def start(self, alpha, *, urgency=0.0):
        self.started.append(alpha.expression)
        if self.ledger:
            with Path(self.ledger).open("a", encoding="utf-8") as file:
                file.write(alpha.model_dump_json() + "\n")
        return alpha.model_dump_json()

    async def result(self, handle):
        await asyncio.sleep(self.seconds)
        alpha = Alpha.model_validate_json(handle)
        sign = -1 if alpha.expression.startswith("-") else 1
        text = canonical_text(negate(parse(alpha.expression))) if sign < 0 else alpha.expression
        luck = random.Random(text)
        score = sign * self.scores.get(text, round(luck.uniform(-1, 2), 2))
        noise = np.random.default_rng(1 if text in self.alike else luck.getrandbits(32)).normal(size=len(DATES))
        figures = {"sharpe": score, "fitness": score, "returns": round(score / 10, 4), "margin": round(score / 1e3, 6)}
        size = round(luck.random(), 4)
        metrics = Metrics(pnl=0, book_size=20, long_count=9, short_count=9, turnover=size, drawdown=size, **figures)
        checks = (Check(name="HIGH_TURNOVER", result="FAIL" if text in self.failing else "PASS"),)
        flaw = "it holds two stocks" if text in self.degenerate else None
        record = Record(id=text, alpha=alpha, score=score, grade="", metrics=metrics, checks=checks, degenerate=flaw)
        return Result(record, Pnl(DATES, (np.sign(score) * noise).astype(np.float32)))

    async def aclose(self):
        pass


class ToyProposer:
    """Proposes `script[node]`, or else random windows. A revision wraps the survivor in a delay."""

    name = "toy"

    def __init__(self, script=None, *, rationale="It has a Sharpe of {sharpe}.", revising=True):
        self.script, self.rationale, self.revising = script or {}, rationale, revising
        self.briefs, self.refusals = [], []

    async def propose(self, brief, count):
        self.briefs.append(brief)
        drawn = [f"ts_mean({brief.random.choice('abcd')}, {5 * brief.random.randint(1, 900)})" for _ in range(count)]
        texts = self.script.get(brief.context.node, drawn)
        candidates = [text if isinstance(text, Candidate) else Candidate(expression=text) for text in texts]
        return Proposal(hypothesis="Things go on as they were.", candidates=candidates)

    async def repair(self, brief, refusals):
        self.refusals += refusals
        return [refusal.candidate for refusal in refusals]

    async def revise(self, brief, survivors):
        texts = [trial.evidence.record.alpha.expression for trial in survivors if self.revising]
        return [Candidate(expression=f"ts_delay({text}, 1)") for text in texts]

    async def explain(self, brief, winner):
        return Prose(hypothesis=brief.hypothesis, rationale=self.rationale)


async def toy_search(folder, simulator=None, proposer=None, *, nodes=1, reviewer=None, **config):
    config = {"run": folder, "workers": 1, "budget": {"nodes": nodes}} | config
    return await search(
        config, simulator=simulator or ToySimulator(), proposer=proposer or ToyProposer(), reviewer=reviewer
    )
