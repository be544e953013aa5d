"""A run stored by each released format must open whole. The stored runs are never made anew."""

import asyncio
import json
import shutil
from contextlib import closing
from datetime import date

import numpy as np
import pytest

from agonalpha import StopError, open_market, open_run, positions, search, walk_forward
from agonalpha.export import export
from agonalpha.store.ledger import AccountLedger, Filter
from agonalpha.verify import verify
from agonalpha.verify.reexecute import reexecute
from agonalpha.verify.replay import read_log
from sim_adapters.keys import canonical_alpha, request_key
from tests.support.commands import ROOT, events, frozen_files
from tests.support.runs import sql
from tests.support.stage import answer, staged

LOCAL, BRAIN = ROOT / "tests/assets/format-1", ROOT / "tests/assets/format-1-brain"
SECOND = ROOT / "tests/assets/format-2"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(LOCAL / "run", tmp_path / "run")


@pytest.fixture
def market(tmp_path):
    return shutil.copytree(LOCAL / "market", tmp_path / "market")


def said(folder, part, **options):
    return " ".join(line for outcome in verify(folder, **options) for line in getattr(outcome, part))


def test_a_stored_run_is_read_exported_replayed_and_verified_and_stays_as_it_was(folder, tmp_path):
    expected = json.loads((LOCAL / "run.json").read_bytes())
    with open_run(folder) as run:
        assert run.status()["simulations"] == expected["simulations"]
        assert {node: run.artifact(node).score for node in expected["scores"]} == expected["scores"]
        assert [member["expression"] for member in run.members()] == expected["portfolio"]
        assert run.findings(test=False)["portfolio"]["validation"]["days"] == 21
        assert [call.reply.text.strip() for call in run.calls(1)] == ['{"findings": []}']
        assert len(run.pnl(1)) == 50
    for kind, figures_alone in (("html", False), ("html", True), ("json", False)):
        written = export(folder, kind, tmp_path / "out", metrics_only=figures_alone)
        assert "scored by an earlier backtester" in written.read_text(encoding="utf-8")
    assert (read_log(folder).replay().ok, asyncio.run(reexecute(folder))[1]) == (True, None)
    assert said(folder, "problems", resimulate=True) == ""
    assert "simulations and validation figures cannot be repeated" in said(folder, "notes")
    with pytest.raises(StopError, match=r"earlier backtester.*serve --run \S+run-2\S* --from "):
        asyncio.run(search({"run": folder, "budget": {"nodes": 5}, "simulator": {"market": LOCAL / "market"}}))
    assert (folder / "run.db").read_bytes() == (LOCAL / "run/run.db").read_bytes()


def test_a_stored_run_needs_none_of_todays_rules_to_agree_but_its_evidence_must_hold(folder, monkeypatch):
    monkeypatch.setattr("agonalpha.verify.audits.rejection_reason", lambda *_: None)
    monkeypatch.setattr("roles.pipeline.fill_placeholders", lambda prose, _: prose.model_copy(update={"lessons": "?"}))
    monkeypatch.setattr("roles.memory.learner.Learner.__init__", None)
    assert said(folder, "problems") == ""
    assert "of 3 nodes cannot be repeated" in said(folder, "notes")
    assert asyncio.run(reexecute(folder)) == (0, None)
    sql(folder, "DELETE FROM steps WHERE node = '0001' AND name = 'pass1/slot2/simulate'")
    assert "which did not simulate it" in said(folder, "problems")


def test_a_command_that_writes_migrates_a_stored_run(folder, market):
    with open_run(folder) as run:
        assert len(run.holdout(market=market)["holdout"]["openings"]) == 2
    assert said(folder, "problems") == ""
    assert frozen_files(LOCAL / "run") == frozen_files(folder)
    sql(folder, "UPDATE meta SET value = replace(value, '4.4', '9.9') WHERE key = 'validation'")
    assert said(folder, "problems") == "The run's validation has changed in run.db."


async def test_a_new_run_goes_on_from_a_stored_runs_alphas(folder, market, tmp_path):
    with open_run(folder) as old:
        alphas = {row["expression"] for row in (*old.members(), *old.leaders())}
    config = {"run": tmp_path / "new", "from_run": folder, "workers": 1, "tournament": {"candidates": 4}}
    with await search(config | {"budget": {"nodes": 1}, "simulator": {"market": market}}) as run:
        scored = [trial for trial in run.artifact(1).report.trials if trial.pass_number == 1 and trial.evidence]
        assert {trial.candidate.expression for trial in scored} == alphas
        assert all(trial.evidence.record.metrics.net_sharpe is not None for trial in scored)
        assert [caveat.partition(",")[0] for caveat in run.caveats()] == ["The hold-out had been read before"]
    shutil.rmtree(folder)
    with await search(config | {"budget": {"nodes": 2}}) as run:
        assert (run.status()["nodes"]["done"], run.platform["name"]) == (2, "market")
    assert await reexecute(tmp_path / "new") == (2, None)
    with await search(
        config | {"run": tmp_path / "third", "from_run": tmp_path / "new", "budget": {"nodes": 1}}
    ) as run:
        assert run.platform["name"] == "market"
    with pytest.raises(StopError, match="exists already"):
        await search(config | {"from_run": tmp_path / "third"})


@pytest.mark.parametrize("announced", ["[]", '[{"member": "0001/gone", "expression": "close"}]'])
def test_a_stored_run_on_brain_resumes_without_paying_again(tmp_path, market, announced):
    """It was killed with two simulations under way. The replies are those that its server had for what it had begun."""
    folder = shutil.copytree(BRAIN / "run", tmp_path / "run")
    paid = sql(folder, "SELECT request, handle FROM steps WHERE simulations")
    sql(folder, f"REPLACE INTO meta VALUES ('portfolio', '{announced}')")  # as if it had chosen by other rules

    async def resume():
        async with staged(open_market(market), end=date(2020, 5, 29)) as stage:
            for path, reply in json.loads((BRAIN / "replies.json").read_bytes()).items():
                stage.fault(f"GET {path}", answer(200, reply["body"], **reply["headers"]), always=True)
            await stage.search(folder, candidates=4, nodes=2)
            return [stage.account.catalogue.alpha_of(asked) for job in stage.account.jobs for asked in job.requests]

    posted = asyncio.run(resume())
    assert not {request_key(canonical_alpha(alpha)) for alpha in posted} & {request for request, _ in paid}
    assert set(paid) <= set(sql(folder, "SELECT request, handle FROM steps WHERE simulations = 1 AND state = 'result'"))
    assert "lost" not in {event["type"] for event in events(folder)}
    with open_run(folder) as run:
        assert (run.status()["nodes"]["done"], run.status()["simulations"]) == (2, len(paid) + len(posted))
    assert said(folder, "problems") == ""


@pytest.fixture
def second(tmp_path):
    """A copy of the samples of format 2, and what they held when they were made."""
    return shutil.copytree(SECOND, tmp_path / "samples"), json.loads((SECOND / "run.json").read_bytes())


def test_a_market_of_format_2_keeps_its_split_its_halt_its_appended_day_and_its_added_field():
    market = open_market(SECOND / "market")
    assert (market.shape, str(market.dates[-1]), str(market.holdout_start)) == ((240, 24), "2020-12-01", "2020-11-10")
    assert all(np.isfinite(market.matrix(name)[-1]).all() for name in market.fields)
    assert (market.added, market.fields["sector"].kind) == (["score"], "GROUP")
    assert abs(market.matrix("returns")[60, 1]) < 0.1
    assert np.argwhere(~market.universe("ALL")).tolist() == [[100, 2], [101, 2], [102, 2]]


def test_a_run_of_format_2_is_read_exported_replayed_and_verified_and_stays_as_it_was(second):
    home, expected = second
    with open_run(home / "run") as run:
        portfolio, status = run.findings(test=False)["portfolio"], run.status()
        assert (status["simulations"], len(status["holdout"]["openings"])) == (expected["simulations"], 2)
        assert {node: run.artifact(node).score for node in expected["scores"]} == expected["scores"]
        assert [member["expression"] for member in run.members()] == expected["portfolio"]
    assert all(portfolio["model"][kind] == expected["shares"][kind] > 0 for kind in ("network_share", "tree_share"))
    assert all(portfolio[part]["net_sharpe"] == expected["net_sharpe"][part] for part in ("validation", "holdout"))
    written = json.loads(export(home / "run", "json", home / "out.json").read_bytes())
    assert [loop["net_sharpe"] for loop in written["forward"]] == [expected["net_sharpe"]["forward"]]
    assert (read_log(home / "run").replay().ok, said(home / "run", "problems")) == (True, "")
    assert (home / "run/run.db").read_bytes() == (SECOND / "run/run.db").read_bytes()


def test_the_stored_model_and_forward_loop_of_format_2_trade_as_they_did(second, monkeypatch):
    home, expected = second
    monkeypatch.setattr("agonalpha.construction.fitting._regress", None)  # Nothing may be fitted again.
    with open_run(home / "run") as run:
        traded = run.holdout(market=home / "market")["combined"]
    assert traded["net_sharpe"] == pytest.approx(expected["net_sharpe"]["holdout"], abs=0.05)
    loop = walk_forward(home / "run", market=home / "market", refit=10).summary
    assert (loop["audit"]["ok"], loop["audit"]["decisions"]) == (True, expected["decisions"])
    assert (loop["net_sharpe"], len(loop["holdout"]["openings"])) == (expected["net_sharpe"]["forward"], 2)
    assert len(list((home / "run/forward").iterdir())) == 1
    assert positions(home / "run", market=home / "market", refit=10, capital=1e6)["orders"]


def test_a_run_on_brain_of_format_2_keeps_its_test_period_and_the_ledger_its_alphas(second):
    home, expected = second[0], second[1]["brain"]
    with open_run(home / "brain-run") as run:
        [alpha] = run.findings()["alphas"]
    assert all(alpha[key] == expected[key] for key in ("alpha_id", "expression", "validation"))
    assert said(home / "brain-run", "problems") == ""
    with closing(AccountLedger(home / "ledger.db")) as ledger:
        assert ledger.count(Filter()) == expected["simulations"]
        assert ledger.entry(alpha["alpha_id"]).test_sharpe == alpha["validation"]["sharpe"]
