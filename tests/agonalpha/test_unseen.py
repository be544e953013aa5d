"""Days that are kept back stay unseen by default, and whoever reads or changes them is found out."""

import asyncio
import shutil
from dataclasses import replace
from datetime import date

import numpy as np
import pytest

import agonalpha
from agonalpha import LocalSimulator, StopError, UsageError, open_market, open_run
from agonalpha.analysis.positions import market_of
from agonalpha.brain_server.account import ServerLimits
from agonalpha.brain_server.server import catalogue_of
from agonalpha.store.writer import writing
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.run import import_market
from tests.agonalpha.analysis.markets import table
from tests.support.runs import problems, sql

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def searched(folder, market, nodes=1, **simulator):
    config = {"run": folder, "workers": 1, "budget": {"nodes": nodes}, "tournament": {"candidates": 2}, "seeds": ["a"]}
    own = {"market": market, "threads": 1, "cost_bps": 0}
    return asyncio.run(agonalpha.search(config | {"simulator": own | simulator}))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unseen")
    import_market([table(1)], folder / "market", ImportOptions(back_adjusted=False))
    searched(folder / "run", folder / "market").close()
    return folder


@pytest.fixture
def market(made, tmp_path):
    return shutil.copytree(made / "market", tmp_path / "market")


@pytest.fixture
def run(made, tmp_path):
    with open_run(shutil.copytree(made / "run", tmp_path / "run")) as copy:
        yield copy


def served(market, **limits):
    async def load():
        simulator = LocalSimulator(market, threads=1)
        try:
            return await catalogue_of(simulator, ServerLimits(**limits))
        finally:
            await simulator.aclose()

    return asyncio.run(load())


def test_simulate_and_sim_serve_end_where_the_search_period_ends(market, tmp_path):
    periods, backtest = open_market(market).periods(), agonalpha.simulate("a", market)
    assert backtest.pnl.index[-1].date() == served(market).end == periods.search.last
    assert backtest.record.warnings == ()
    with pytest.raises(UsageError, match="an end date to read"):
        agonalpha.simulate("a", market, start=periods.validation.first)
    with searched(tmp_path / "run", market) as run:
        assert run.caveats() == []
        assert "which the search never saw" in run.findings()["verdict"]
    assert not (market / "reads.jsonl").exists()


@pytest.mark.parametrize("kind", ["store", "file", "sim serve"])
def test_a_later_run_says_that_its_validation_period_was_read(market, tmp_path, kind):
    end = open_market(market).periods().validation.first
    if kind == "file":
        table(1).to_parquet(market := tmp_path / "prices.parquet")
    if kind == "sim serve":
        assert "days that runs are tested on" in served(market, end=end).warning
    else:
        with pytest.warns(UserWarning, match="days that runs are tested on"):
            agonalpha.simulate("a", market, end=end)
    if kind == "store":
        market = market.rename(tmp_path / "moved")
    with searched(tmp_path / "run", market) as run:
        [caveat] = run.caveats()
        assert caveat.startswith(
            f"The validation period had been read before, by `{kind if ' ' in kind else 'simulate'}`"
        )
        assert "never saw" not in run.findings()["verdict"]


def test_significance_rests_only_on_days_that_nobody_had_read(run, market, tmp_path):
    def tested(opened):
        found = opened.findings()
        return next(row for row in found["alphas"] if row["node"] == "0001"), found["verdict"]

    before, period = tested(run)[0], open_market(market).periods().validation
    assert before["significant"]
    middle = open_market(market).dates[period.stop - 41].item()
    agonalpha.simulate("a", market, end=middle)
    with searched(tmp_path / "half", market) as half:
        row, verdict = tested(half)
        assert (row["validation"]["unread_days"], "less the days that had been read" in verdict) == (40, True)
        assert 1 > row["validation"]["p_value"] > before["validation"]["p_value"]
    agonalpha.simulate("a", market, end=period.last)
    with searched(tmp_path / "whole", market) as whole:
        row, verdict = tested(whole)
        assert (row["significant"], row["validation"]["net_sharpe"]) == (False, before["validation"]["net_sharpe"])
        assert (whole.findings()["portfolio"]["significant"], verdict[:33]) == (
            False,
            "Nothing can be called significant",
        )
    with searched(run.path, market, nodes=2) as resumed:
        assert tested(resumed)[0]["validation"]["p_value"] == before["validation"]["p_value"]
    assert problems(run.path, resimulate=True) == []


def test_an_opened_hold_out_is_told_to_other_runs_and_a_read_after_a_search_spoils_only_that(run, market, tmp_path):
    assert run.holdout(market=market)["caveats"] == run.holdout(market=market)["caveats"] == []
    with searched(tmp_path / "second", market) as second:
        assert "The hold-out had been read before, by `holdout`" in second.caveats()[0]
    agonalpha.simulate("a", market, end="2030-01-01")
    [caveat] = run.holdout(market=market)["caveats"]
    assert "The hold-out had been read before, by `simulate`" in caveat


def test_a_run_cannot_validate_on_sealed_days_and_an_earlier_seal_is_kept(market, tmp_path):
    with pytest.raises(UsageError, match="is sealed from"):
        searched(tmp_path / "late", market, holdout_start="2017-10-01")
    assert not (tmp_path / "late").exists()
    default = agonalpha.simulate("a", market).pnl.index[-1]
    with searched(tmp_path / "early", market, holdout_start=date(2016, 6, 1)) as run:
        assert str(agonalpha.simulate("a", market).pnl.index[-1].date()) == run.platform["end_date"]
        assert "seals more days than its market" in run.caveats()[0]
    agonalpha.simulate("a", market, end=default)
    with searched(tmp_path / "early", market, holdout_start=date(2016, 6, 1)) as run:
        assert len(run.caveats()) == 3
    shutil.rmtree(tmp_path / "early")
    assert agonalpha.simulate("a", market).pnl.index[-1] == default


def with_returns_zeroed(market, period):
    contents = market.contents
    returns = np.array(contents.load("returns"))
    returns[period.start + 3] = 0
    return type(market)(replace(contents, load=lambda name: returns if name == "returns" else contents.load(name)))


def test_a_change_to_the_unseen_days_is_refused(run, market):
    opened = open_market(market)
    validation, holdout = (with_returns_zeroed(opened, getattr(opened.periods(), x)) for x in ("validation", "holdout"))
    for changed, words in ((validation, "validation period"), (holdout, "hold-out")):
        with pytest.raises(StopError, match=f"The data of the {words} in market has changed"):
            run.holdout(market=changed)
    assert run.status()["holdout"]["openings"] == []
    assert market_of(run.reader.meta(), holdout) is holdout
    with pytest.raises(StopError, match="cannot be resumed: The data of the validation period"):
        asyncio.run(agonalpha.search({"run": run.path}, simulator=LocalSimulator(validation, threads=1, cost_bps=0)))


def test_verify_finds_edited_validation_figures_even_with_a_new_checksum(run):
    assert problems(run.path, resimulate=True) == []
    sql(run.path, """UPDATE meta SET value = replace(value, '"days": ', '"days": 1') WHERE key = 'validation'""")
    assert problems(run.path, resimulate=True)[0] == "The run's validation has changed in run.db."

    async def rewrite():
        async with writing(run.path) as writer:
            writer.set_meta(validation=run.reader.meta()["validation"])

    asyncio.run(rewrite())
    assert "The validation of node 0001, run again, differs in days." in problems(run.path, resimulate=True)
