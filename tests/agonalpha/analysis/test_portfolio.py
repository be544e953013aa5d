"""Whole searches whose portfolio combines signals stock by stock."""

import numpy as np
import pytest

import agonalpha
from agonalpha.verify.replay import read_log
from sim_adapters.fastexpr import fields_of, parse
from tests.agonalpha.analysis.markets import panels, searched, table
from tests.support.toy import toy_search


async def test_the_search_looks_for_what_the_known_factors_lack_and_is_rewarded_by_it(tmp_path):
    with await searched(tmp_path, panels(1), cost_bps=0, nodes=4, known=["rank(a)"]) as run:
        blend, nodes = run.findings()["portfolio"]["blend"], run.nodes()[1:]
        read = [fields_of(parse(member["expression"])) for member in run.members()]
        assert read[0] == ("b",)
        assert ("a",) not in read
        assert {it["origin"] for it in blend[:2]} == {"known", "search"}
        assert [node["added"] for node in nodes] == [run.artifact(node["id"]).report.added for node in nodes]
    assert max(node["added"] for node in nodes) > 16
    for place, node in enumerate(nodes, 1):
        so_far = [each["added"] for each in nodes[:place]]
        rank = sum((it < node["added"]) + (it <= node["added"]) for it in so_far) / 2
        assert node["reward"] == pytest.approx(10 * rank / place)
    assert read_log(tmp_path).replay().ok


async def test_each_trial_names_its_true_origin(tmp_path):
    with await searched(tmp_path, panels(1), cost_bps=0, nodes=3) as run:
        artifacts = [run.artifact(node) for node in (1, 2, 3)]
    everywhere = {f"{it.report.node}/{trial.id}": trial for it in artifacts for trial in it.report.trials}
    later = {name: trial for name, trial in everywhere.items() if trial.pass_number > 1}
    assert {trial.revises is None for trial in later.values()} == {True, False}
    for name, trial in everywhere.items():
        origin = trial.candidate.derives_from
        assert trial.candidate.rationale.startswith("Ranks stocks by")
        assert trial.revises == (origin if origin.startswith("pass") else None)
        if origin != "new":
            source = everywhere[f"{name[:4]}/{origin}" if trial.revises else origin]
            assert set(fields_of(parse(source.candidate.expression))) & set(
                fields_of(parse(trial.candidate.expression))
            )
    assert not [finding for it in artifacts for finding in it.review.findings if finding.dimension == "sign"]


async def test_a_long_only_book_is_judged_against_its_universe(tmp_path):
    table(1).to_parquet(market := tmp_path / "m.parquet")
    with await searched(tmp_path / "run", market, cost_bps=0, portfolio={"long_only": True}) as run:
        weights, portfolio, sealed = run.weights(), run.findings()["portfolio"], run.holdout()
    assert weights.min().min() >= 0
    assert np.allclose(weights.sum(axis=1), 1, atol=1e-4)
    returns = agonalpha.evaluate("returns", market).loc[weights.index[-portfolio["validation"]["days"] :]]
    active = (weights.loc[returns.index] * returns).sum(axis=1) - returns.mean(axis=1)
    assert portfolio["validation"]["active_returns"] == pytest.approx(active.mean() * 250, abs=1e-3)
    assert portfolio["validation"]["information_ratio"] == pytest.approx(
        active.mean() / active.std() * 250**0.5, abs=0.01
    )
    ours, stocks = sealed["combined"], sealed["equal_weight"]["stocks"]
    assert ours["active_returns"] == pytest.approx(ours["net_returns"] - stocks["net_returns"], abs=1e-3)


async def test_what_needs_each_stocks_values_is_refused_without_them(tmp_path):
    for rules in ({"long_only": True}, {"combine": "signals"}):
        with pytest.raises(agonalpha.UsageError, match="local simulator"):
            await toy_search(tmp_path, nodes=1, portfolio=rules)
