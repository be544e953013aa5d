"""A search on a market whose real signal earns less than it costs to trade."""

import asyncio
import re

import pytest

import agonalpha
from agonalpha.cli.alphas import draw_findings
from tests.agonalpha.analysis.markets import panels, searched, table
from tests.sim_adapters.local.markets import limited_market
from tests.support.markets import market_of
from tests.support.runs import problems


async def test_what_loses_after_costs_is_not_significant_though_fitness_chose_it(tmp_path, capsys):
    alone = {"seeds": ["a"], "tournament": {"candidates": 1}, "portfolio": {"combine": "pnl"}}
    with await searched(tmp_path, panels(1), nodes=1, cost_bps=20, score_by="fitness", **alone) as run:
        found = run.findings()
        draw_findings(found, run.status())
    best = max(found["alphas"], key=lambda alpha: alpha["sharpe"])
    assert best["score"] == best["fitness"]
    for row in (best, found["portfolio"]):
        assert row["validation"]["net_sharpe"] < 0 < 4 < row["validation"]["sharpe"]
        assert (row["significant"], row["validation"]["p_value"] > 0.5) == (False, True)
    shown = capsys.readouterr().out
    assert re.search(rf"{best['node']} +{best['net_sharpe']:.2f} +\S+ +no +{best['sharpe']:.2f} ", shown)
    assert "Nothing significant was found" in shown


async def test_by_default_a_search_scores_after_costs_and_neither_sign_of_a_loser_earns(tmp_path):
    with await searched(tmp_path, panels(1), cost_bps=20, seeds=["-a"], nodes=2) as run:
        report, found = run.artifact(1).report, run.findings()
    seed = report.trials[0].evidence
    assert (seed.origin, seed.record.alpha.expression) == ("reflected", "a")
    assert seed.record.score == seed.record.metrics.net_sharpe < 0 < 4 < seed.record.metrics.sharpe
    assert (
        seed.record.score
        == agonalpha.simulate(
            "a", market_of(panels(1)), cost_bps=20, end=seed.record.alpha.settings.end_date
        ).net_sharpe
    )
    assert report.winner.alpha.expression != "a"
    assert all(alpha["net_sharpe"] > 0 for alpha in found["alphas"] if alpha["accepted"])
    assert all(member["expression"] != "a" for member in (found["portfolio"] or {"members": []})["members"])


async def test_reflections_at_price_limits_are_stored_whole_and_verify(tmp_path):
    simulator = agonalpha.LocalSimulator(limited_market(10)[0], cost_bps=1, borrow_bps=50, capital=1e6)
    config = {"run": tmp_path, "workers": 1, "budget": {"nodes": 2}, "tournament": {"candidates": 8}}
    with await agonalpha.search(config, simulator=simulator) as run:
        steps = list(run.reader.paid_steps())
        assert any(trial.evidence.origin == "reflected" for trial in run.artifact(1).report.trials if trial.evidence)
    assert {len(step.pnl.stack()) for step in steps} == {2, 4}
    assert await asyncio.to_thread(problems, tmp_path) == []


async def test_a_run_keeps_its_start_and_its_costs(tmp_path):
    table(1, edge=0.0015).to_parquet(market := tmp_path / "m.parquet")
    start, folder = {"start": "2016-01-02"}, tmp_path / "run"
    with await searched(folder, market, nodes=1, seeds=["a"], simulator=start) as run:
        assert {str(x.index[0].date()) for x in (run.pnl(1), run.weights())} == {"2016-01-04"}
        assert run.findings()["portfolio"]["metrics"]["days"] == len(run.pnl(1))
        assert run.holdout()["cost_bps"] == 1
    changes = {
        "cost_bps was 1.0 and is now 2.0": {"cost_bps": 2, "simulator": start},
        "score_by was net_sharpe": {"score_by": "fitness", "simulator": start},
        "start_date was 2016-01-04": {},
        "needs 45 days": {"simulator": {"start": "2016-10-01"}},
    }
    for cause, change in changes.items():
        with pytest.raises(agonalpha.StopError, match=cause):
            await searched(folder, market, nodes=2, **change)
