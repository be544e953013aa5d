import asyncio
import shutil

import numpy as np
import pandas as pd
import pytest

import agonalpha
from agonalpha.analysis import validation
from agonalpha.analysis.combining import as_one
from agonalpha.analysis.portfolio import StoredPortfolio
from roles.proposers.builtin import BuiltinProposer
from sim_adapters.fastexpr import MAX_OPERATORS, operator_count, parse
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.run import import_market
from tests.agonalpha.analysis.markets import COST_BPS, SEARCHED, panels, searched, table
from tests.support.commands import command, command_json, events, unwrapped
from tests.support.markets import market_of
from tests.support.toy import toy_search

pytestmark = pytest.mark.filterwarnings("ignore:This simulation reads")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("market") / "store"
    import_market([table(1)], folder, ImportOptions(back_adjusted=False))
    return folder


@pytest.fixture(scope="module")
def finished(store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished") / "run"
    asyncio.run(searched(folder, store)).close()
    return folder


@pytest.fixture
def run(finished, store, tmp_path):
    (store / "reads.jsonl").unlink(missing_ok=True)  # what other tests have read of the market
    with agonalpha.open_run(shutil.copytree(finished, tmp_path / "run")) as copy:
        yield copy


def backtest(row, store, **options):
    chosen = {key: row["settings"][key] for key in ("neutralization", "decay", "truncation")}
    return agonalpha.simulate(row["expression"], store, **{"cost_bps": COST_BPS} | chosen | options)


def sharpe(pnl):
    return pnl.mean() / pnl.std() * 250**0.5


def test_validation_figures_are_those_of_a_backtest_of_that_period(run, store):
    found = run.findings()
    assert found["portfolio"]["significant"] is True
    assert found["verdict"].startswith("Significant on the validation period")
    assert found["validation"]["tested"] == len(found["alphas"]) + 1 == 4
    for alpha in found["alphas"]:
        unseen = backtest(alpha, store, start=found["validation"]["first"], end=found["validation"]["last"])
        assert [alpha["validation"][key] for key in ("sharpe", "net_sharpe")] == [
            unseen.metrics.sharpe,
            unseen.net_sharpe,
        ]
        assert (alpha["trials"], alpha["deflated_sharpe"]) == (run.status()["simulations"], None)
    assert list(run.significance.index) == ["portfolio", *run.correlations.index]
    assert run.correlations.iloc[0, 1] == pytest.approx(
        run.pnl(found["alphas"][0]["node"]).corr(run.pnl(found["alphas"][1]["node"])), abs=1e-4
    )


def test_the_weights_and_the_one_expression_are_the_portfolio(run, store, tmp_path):
    portfolio = command_json("alphas", "--run", run.path, "--weights", tmp_path / "w.parquet")["portfolio"]
    weights = pd.read_parquet(tmp_path / "w.parquet").set_index("date")
    weights.index = pd.DatetimeIndex(weights.index)
    assert weights.index[-1].date() < agonalpha.open_market(store).holdout_start
    assert np.allclose(weights.abs().sum(axis=1).iloc[200:], 1, atol=0.07)
    pnl = (weights * agonalpha.evaluate("returns", store)).sum(axis=1).loc[weights.index]
    assert sharpe(pnl.iloc[-portfolio["validation"]["days"] :]) == pytest.approx(
        portfolio["validation"]["sharpe"], abs=0.006
    )
    one = backtest(portfolio["formula"], store, end=run.platform["end_date"]).pnl
    assert one.corr(pnl) == pytest.approx(portfolio["formula"]["tracking"], abs=1e-3)
    assert portfolio["formula"]["tracking"] > 0.8
    assert run.portfolio_pnl().to_numpy() == pytest.approx(pnl[: run.platform["end_date"]].to_numpy() * 2e7, abs=1)
    assert portfolio["expression"] == portfolio["formula"]["expression"]
    assert sum(abs(feature["weight"]) for feature in portfolio["blend"]) == pytest.approx(1, abs=1e-3)
    assert {feature["origin"] for feature in portfolio["blend"]} == {"search", "classic"}


def test_an_expression_holds_as_many_members_as_fit():
    settings = agonalpha.Settings(decay=4, neutralization="SECTOR")
    members = [
        (0.05, agonalpha.Alpha(expression=f"rank(ts_mean(a, {days}))", settings=settings)) for days in range(2, 22)
    ]
    alpha, count = as_one(members)
    assert count == 12
    assert MAX_OPERATORS - 5 < operator_count(parse(alpha.expression)) <= MAX_OPERATORS
    assert (alpha.settings.decay, alpha.settings.neutralization) == (0, "MARKET")


async def test_a_search_is_blind_to_the_validation_period_and_the_hold_out(tmp_path):
    class Reading(BuiltinProposer):
        async def propose(self, brief, count):
            digests.append(await brief.summary())
            return await super().propose(brief, count)

    real, noise, seen, models = panels(1), panels(2, edge=0), [], []
    noise["close"] *= real["close"][SEARCHED - 1] / noise["close"][SEARCHED - 1]
    spliced = {name: np.vstack([real[name][:SEARCHED], noise[name][SEARCHED:]]) for name in real}
    assert market_of(real).periods().search.stop == SEARCHED
    for name, source in (("real", real), ("spliced", spliced)):
        digests = []
        with await searched(tmp_path / name, source, nodes=2, proposer=Reading()):
            pass
        with await searched(tmp_path / name, source, nodes=4, proposer=Reading()) as run:
            reports = [run.artifact(node).report.model_dump_json() for node in range(1, 5)]
            seen.append((run.nodes(), run.leaders(), run.members(), digests, reports))
            models.append(run.reader.model(StoredPortfolio.of(run.reader).key))
            assert run.findings()["portfolio"]["significant"] is (name == "real")
    assert seen[0] == seen[1]
    assert models[0] == models[1] is not None
    assert "The portfolio holds" in digests[-1]


@pytest.mark.parametrize("seed", range(3))
async def test_on_noise_nothing_is_significant(tmp_path, seed):
    with await searched(tmp_path, panels(seed, edge=0), nodes=5) as run:
        found = run.findings()
    assert max(alpha["sharpe"] for alpha in found["alphas"]) > 1.25
    assert {row["significant"] for row in (*found["alphas"], found["portfolio"]) if row} == {False}
    assert found["verdict"].startswith("Nothing significant was found.")


async def test_each_look_at_something_new_raises_the_bar(run, store):
    def levels():
        found = run.findings()
        return found["validation"]["looks"], {alpha["validation"]["level"] for alpha in found["alphas"]}

    assert levels() == (1, {0.01 / 6})
    (await searched(run.path, store)).close()
    assert levels() == (1, {0.01 / 6})
    (await searched(run.path, store, nodes=5)).close()
    assert levels() == (2, {0.01 / 30})


@pytest.mark.parametrize("grace", [0, 60])
async def test_a_live_or_stopped_run_gets_a_fresh_answer(run, store, monkeypatch, grace):
    monkeypatch.setattr(validation, "GRACE", grace)
    live = []

    def watch(event):
        if event["type"] == "complete" and not live:
            live.extend((run.findings(test=False), run.findings()))
            task.cancel()

    task = asyncio.create_task(searched(run.path, store, nodes=50, watch=watch))
    await asyncio.wait([task])
    stored, tested, after = ({a["node"]: a for a in found["alphas"]} for found in (*live, run.findings()))
    assert (stored["0004"]["validation"], stored["0004"]["significant"]) == (None, None)
    assert "not tested yet" in live[0]["verdict"]
    assert tested["0004"]["validation"]["level"] < tested["0001"]["validation"]["level"]
    assert tested["0004"]["validation"]["sharpe"] == after["0004"]["validation"]["sharpe"]
    assert (run.status()["state"], run.findings(test=False)["validation"]["untested"] > 0) == ("stopped", not grace)


async def test_a_run_is_listed_without_its_market_and_scored_where_that_has_moved(store, tmp_path):
    with await searched(tmp_path / "run", shutil.copytree(store, tmp_path / "here"), nodes=2) as run:
        before = run.findings()
        (tmp_path / "here").rename(tmp_path / "there")
        assert run.findings() == before
        for market, cause in ((None, "--market"), ("demo", "does not hold the data")):
            with pytest.raises(agonalpha.StopError, match=cause):
                run.holdout(market=market)
        assert run.status()["holdout"]["openings"] == []
        assert run.holdout(market=tmp_path / "there")["combined"]["sharpe"] > 3


async def test_another_simulator_gets_the_deflated_sharpe_and_no_verdict(tmp_path):
    with await toy_search(tmp_path, nodes=3) as run:
        found = run.findings()
        with pytest.raises(agonalpha.StopError, match="local simulator"):
            run.holdout()
    assert found["validation"] is None
    assert all(alpha["significant"] is None and 0 <= alpha["deflated_sharpe"] <= 1 for alpha in found["alphas"])
    assert found["order"] == [alpha["node"] for alpha in sorted(found["alphas"], key=lambda alpha: alpha["sharpe"])]
    assert "(optimistic)" in command("alphas", "--run", tmp_path)[0]


async def test_the_hold_out_is_scored_as_a_backtest_would_with_positions_netted(store, tmp_path):
    run = await searched(tmp_path, store, portfolio={"combine": "pnl"})
    found = run.holdout(cost_bps=8)
    period = {"start": found["period"]["first"], "end": found["period"]["last"], "cost_bps": 8}
    for row in (*found["alphas"], *found["combined"]["members"]):
        alone = backtest(row, store, **period)
        assert (row["sharpe"], row["net_sharpe"]) == (alone.metrics.sharpe, alone.net_sharpe)
    assert len(run.members()) > 1
    period["start"] = run.findings()["validation"]["last"]
    book = sum(member["weight"] * backtest(member, store, **period).weights for member in run.members())
    book, returns = book.div(book.abs().sum(axis=1), axis=0), agonalpha.evaluate("returns", store)
    pnl, traded = (x.sum(axis=1).loc[found["period"]["first"] :] for x in (book * returns, book.diff().abs()))
    with_drift = (book - (book * (1 + returns)).shift()).abs().sum(axis=1).loc[traded.index]
    expected = [sharpe(pnl), sharpe(pnl - with_drift * 8e-4), traded.mean()]
    assert [found["combined"][key] for key in ("sharpe", "net_sharpe", "turnover")] == pytest.approx(
        expected, abs=0.006
    )
    stocks = returns.loc[found["period"]["first"] :].mean(axis=1)
    assert found["equal_weight"]["stocks"]["returns"] == pytest.approx(stocks.mean() * 250, abs=1e-4)


async def test_every_opening_is_recorded_and_a_run_that_goes_on_says_so(run, store):
    assert "opening 1" in command("holdout", "--run", run.path)[0]
    assert len(run.holdout()["holdout"]["openings"]) == 1
    assert [event["opening"] for event in events(run.path) if event["type"] == "holdout"] == [1]
    assert (run.status()["holdout"]["continued"], run.caveats()) == (False, [])
    refusals = []

    def watch(event):
        if event["type"] == "complete":
            with pytest.raises(agonalpha.StopError) as refusal:
                run.holdout()
            refusals.append(refusal)

    (await searched(run.path, store, nodes=4, watch=watch)).close()
    assert "being served" in str(refusals[0].value)
    assert run.status()["holdout"]["continued"]
    for name in ("status", "alphas"):
        assert "after its hold-out was opened" in unwrapped(command(name, "--run", run.path)[0])
    run.holdout()
    assert [event["opening"] for event in events(run.path) if event["type"] == "holdout"] == [1, 2]
