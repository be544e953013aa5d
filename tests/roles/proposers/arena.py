"""Markets as catalogues, and a small tournament whose scores come from a rule that the test gives."""

from random import Random

from roles.artifact import Artifact, Evidence, Report, Review, Trial, Winner
from roles.gate import alpha_of
from roles.proposers.base import Brief
from roles.proposers.builtin import BuiltinProposer
from sim_adapters.catalogue import Catalogue, Field
from sim_adapters.fastexpr import LOCAL_OPERATORS
from sim_adapters.keys import negated
from sim_adapters.protocol import Platform
from sim_adapters.records import Check, Metrics, Record, Settings, Year

CLOSES = [Field("close", price_power=1), Field("returns"), Field("market", "GROUP")]
BARS = [
    *CLOSES,
    *(Field(name, price_power=1) for name in ("open", "high", "low")),
    *(Field(name, price_power=-1) for name in ("volume", "adv20")),
    *(Field(name, "GROUP") for name in ("sector", "industry")),
]
ANONYMOUS = [
    *(Field(f"x{number}") for number in range(20)),
    Field("rare", coverage=0.02),
    Field("events", "VECTOR", coverage=0.3),
    Field("cluster", "GROUP"),
    Field("code", "SYMBOL"),
]


def platform(fields, *, operators=LOCAL_OPERATORS, neutralizations=("MARKET", "SECTOR")):
    catalogue = Catalogue({field.name: field for field in fields}, operators)
    return Platform("test", catalogue, Settings(), neutralizations, "test", back_adjusted=True)


def brief(market, seed=0, ancestors=(), trials=()):
    return Brief(None, "step", Random(seed), market, ancestors, "", tuple(trials))


def record(alpha, sharpe=1.0, turnover=0.1, failed=("LOW_SHARPE",), years=()):
    figures = {"pnl": 1, "book_size": 1, "long_count": 9, "short_count": 9, "returns": 0.1, "drawdown": 0.1}
    figures |= {"margin": 0.001, "turnover": turnover, "sharpe": sharpe}
    return Record(
        id="r",
        alpha=alpha,
        score=sharpe,
        grade="INFERIOR",
        metrics=Metrics(**figures, fitness=sharpe),
        checks=tuple(Check(name=name, result="FAIL") for name in failed),
        yearly=tuple(Year(**figures, year=2020 + index, fitness=fitness) for index, fitness in enumerate(years)),
    )


def trial(candidate, sharpe=1.0, name="pass1/slot1", revises=None, **result):
    alpha = alpha_of(candidate, Settings())
    evidence = Evidence(
        origin="reflected" if sharpe < 0 else "simulated",
        source=name,
        record=record(negated(alpha) if sharpe < 0 else alpha, abs(sharpe), **result),
    )
    return Trial(id=name, pass_number=1, revises=revises, candidate=candidate, evidence=evidence, fate="advanced")


def winner_of(best):
    return Winner(trial=best.id, alpha=best.evidence.record.alpha, evidence=best.evidence)


def by_luck(candidate):
    return Random(candidate.expression).gauss(0, 1)


async def node(market, seed, ancestors=(), sharpe_of=by_luck):
    proposer, trials = BuiltinProposer(), []
    proposal = await proposer.propose(brief(market, seed, ancestors), 16)
    entrants = [(candidate, None) for candidate in proposal.candidates]
    for keep in (8, 4, 2, 1, 0):
        passed = [trial(c, sharpe_of(c), f"{keep}/{slot}", old) for slot, (c, old) in enumerate(entrants) if c]
        trials += passed
        survivors = sorted(passed, key=lambda t: -t.evidence.record.score)[:keep]
        revisions = await proposer.revise(brief(market, f"{seed}/{keep}", ancestors, trials), survivors)
        entrants = list(zip(revisions, (t.id for t in survivors), strict=True))
    winner = winner_of(max(trials, key=lambda t: t.evidence.record.score))
    report = Report(
        node=str(seed),
        parent="0000",
        parent_hash=None,
        platform="test",
        proposer=proposer.name,
        prose=await proposer.explain(brief(market, seed, ancestors, trials), winner),
        score=winner.evidence.record.score,
        winner=winner,
        trials=tuple(trials),
    )
    return Artifact(report, Review(node=str(seed), report_hash="", reviewer="", verdict="pass", audits=(), findings=()))


async def lineage(market, depth, seed=0, sharpe_of=by_luck):
    ancestors = []
    for generation in range(depth):
        ancestors.append(await node(market, f"{seed}/{generation}", tuple(ancestors), sharpe_of))
    return ancestors
