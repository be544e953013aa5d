from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from agonalpha import Candidate, LocalSimulator, search
from roles.gate import checked
from roles.proposers.builtin import BuiltinProposer
from roles.reviewers.citations import find_citations
from roles.steering import Limits, Steer
from sim_adapters.fastexpr import BASE_OPERATORS, fields_of, is_level_free, parse
from tests.roles.proposers.arena import ANONYMOUS, BARS, CLOSES, brief, lineage, platform, trial
from tests.support.markets import market_of, random_panels


@pytest.mark.parametrize(
    "fields", [CLOSES, BARS, BARS + ANONYMOUS, ANONYMOUS], ids=["closes", "bars", "all", "no bars"]
)
async def test_every_candidate_passes_the_gate_and_ignores_price_levels(fields):
    market = platform(fields, operators=BASE_OPERATORS)
    for artifact in await lineage(market, 3):
        trials = artifact.report.trials
        assert len({checked(each.candidate, market, Limits()) for each in trials}) == len(trials) == 31
        for each in trials:
            assert is_level_free(parse(each.candidate.expression), market.catalogue.fields)
        assert not [claim for _, text in artifact.report.prose for claim in find_citations(text)]


async def revisions(**result):
    survivor = trial(Candidate(expression="-rank(ts_sum(returns, 5))", decay=3, truncation=0.08), **result)
    briefs = (brief(platform(BARS), seed, trials=[survivor]) for seed in range(30))
    return [(await BuiltinProposer().revise(each, [survivor]))[0] for each in briefs]


async def test_a_revision_treats_what_the_result_shows():
    hasty = await revisions(turnover=0.9, failed=["HIGH_TURNOVER"])
    assert sum("trades too much" in each.rationale for each in hasty) > 22
    assert sum(each.decay > 3 for each in hasty) > 7
    assert sum(each.truncation < 0.08 for each in await revisions(failed=["CONCENTRATED_WEIGHT"])) > 12
    assert sum("losing year" in each.rationale for each in await revisions(years=[1, -1])) > 3
    calm = await revisions(years=[1, 1])
    assert not any(each.decay > 3 or each.truncation < 0.08 or "losing year" in each.rationale for each in calm)


async def proposed(**steer):
    steered = replace(brief(platform(BARS + ANONYMOUS)), steer=Steer(**steer))
    return (await BuiltinProposer().propose(steered, 16)).candidates


async def test_it_follows_a_direction_a_seed_and_limits():
    assert sum("reversal" in each.idea for each in await proposed(direction="reversals")) >= 5
    assert sum("x7" in each.expression for each in await proposed(seed=Candidate(expression="rank(x7)"))) >= 14
    assert {len(fields_of(parse(each.expression))) for each in await proposed(limits=Limits(fields=1))} == {1}


async def test_a_search_finds_what_is_planted_among_useless_fields_and_tries_nothing_twice(tmp_path):
    stocks, days, rng = 50, 1300, np.random.default_rng(3)
    fields = {f"x{number}": rng.standard_normal((days, stocks), np.float32) for number in range(12)}
    edge = fields["x1"] - np.abs(fields["x4"]) * 1.6 + fields["x8"] - np.roll(fields["x8"], 30, axis=0)
    returns = 0.0009 * np.roll(edge - edge.mean(), 2, axis=0) + 0.02 * rng.standard_normal((days, stocks))
    panels = {"close": (50 * np.cumprod(1 + returns, axis=0)).astype(np.float32)}
    panels["volume"] = np.nan_to_num(random_panels(stocks, days)["volume"], nan=1e5)
    simulator = LocalSimulator(market_of(panels | fields), threads=1, cost_bps=0)
    run = await search({"run": tmp_path, "workers": 1, "budget": {"nodes": 12}}, simulator=simulator)
    weights = Counter()
    for member in run.members():
        weights[fields_of(parse(member["expression"]))] += member["weight"]
    assert min(weights[(name,)] for name in ("x1", "x4", "x8")) > 0.15
    assert "ts_delta(x8, 30)" in str(run.members())
    assert run.findings()["portfolio"]["significant"]
    origins = Counter(t.evidence.origin for n in range(1, 13) for t in run.artifact(n).report.trials if t.evidence)
    assert origins["cached"] == 0
