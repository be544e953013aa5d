import asyncio
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import agonalpha
from agonalpha import StopError, UsageError, open_run, positions, walk_forward
from agonalpha.analysis.trading import model_of
from agonalpha.forward import loop
from agonalpha.forward.origin import Origin
from agonalpha.forward.portfolios import BlendStrategy
from agonalpha.store.reader import Reader
from agonalpha.unseen import reads_of
from tests.agonalpha.forward.conftest import DATES, DAYS, SEAL, prices, searched, store

LOOPS = [
    ("signals", {"refit": 40}),
    ("signals", {"refit": 50, "nodes": 1}),
    ("paper", {"refit": 60, "nodes": 1}),
    ("signals", {"preset": "foresight"}),
    ("long only", {"every": 3}),
    ("delay 2", {}),
]


@pytest.mark.parametrize(("seed", "kind", "keys"), [(seed, *each) for seed, each in enumerate(LOOPS)], ids=str)
def test_cutting_the_market_changes_no_earlier_decision_and_positions_gives_the_next(runs, market, seed, kind, keys):
    whole = walk_forward(runs(kind), **keys)
    assert whole.summary["audit"]["problems"] == []
    assert whole.summary["activity"]["failed"] == 0
    assert whole.summary["activity"]["mined"] == keys.get("nodes", 0) * whole.summary["activity"]["refits"]
    assert whole.summary["sharpe"] > whole.summary["long_only"] * whole.summary["reference"]["sharpe"]
    run, lines, every = runs(kind), list(whole.ledger()), whole.summary["settings"]["every"]
    # The run sees ever longer markets, as it would from day to day, and stocks that it has never heard of join them.
    for row in np.sort(np.random.default_rng(seed).choice(range(4 // every + 1, 118 // every), 2, replace=False)):
        day = whole.targets.index[row]
        cut = market.head(DATES.get_loc(day) + 1)
        if kind != "delay 2":
            given = {row["symbol"]: row["weight"] for row in positions(run, market=cut, **keys)["positions"]}
            wanted = whole.targets.loc[day]
            assert pd.Series(given, dtype=np.float32).to_dict() == wanted[wanted != 0].to_dict()
        earlier = list(walk_forward(run, market=cut, **keys).ledger())
        assert earlier[-1]["date"] == str(day.date())
        assert earlier == lines[: len(earlier)]
    assert list(walk_forward(run, **keys).ledger()) == lines
    assert len(list((run / "forward").iterdir())) == 1


@pytest.mark.parametrize("kind", ["signals", "long only", "delay 0", "delay 2"])
def test_without_refits_the_loop_trades_exactly_as_the_backtester_does(runs, market, kind):
    run = runs(kind)
    done = walk_forward(run, refit=0)
    with closing(Reader(run)) as reader:
        origin = Origin(reader, None)
        model = model_of(origin.portfolio, market, origin.periods)
    traded = model.trade(origin.environment(market, DAYS), range(SEAL, DAYS))
    assert traded.weights.any()
    np.testing.assert_array_equal(done.weights, traded.weights)
    np.testing.assert_array_equal(done.returns["loop"], traded.net * (1 if kind == "long only" else 2))


@pytest.mark.parametrize("kind", ["signals", "paper", "long only"])
def test_the_frozen_portfolio_is_that_of_holdout_and_sealed_days_are_an_opening(runs, kind):
    run = runs(kind)
    found = walk_forward(run).summary
    assert len(found["holdout"]["openings"]) == 1
    with open_run(run) as opened:
        held = opened.holdout()["combined"]
    assert [found["frozen"][key] for key in ("net_sharpe", "net_returns", "days")] == [
        held[key] for key in ("net_sharpe", "net_returns", "days")
    ]
    assert [year["year"] for year in found["reference"]["yearly"]] == [2016]


def test_the_ledger_adds_up_by_plain_arithmetic(runs, market):
    lines = list(walk_forward(runs()).ledger())
    close = agonalpha.evaluate("close", market).astype(float).ffill()
    returns, volume = close.pct_change().fillna(0), agonalpha.evaluate("volume", market)
    position = pd.Series(0.0, close.columns)
    for line in lines:
        fills, eve = pd.Series(line["fills"], dtype=float), volume.shift().loc[line["date"]]
        assert (eve[fills.index] > 0).all()
        assert not (eve[list(line["refusals"])] > 0).any()
        position = position.add(fills, fill_value=0)
        assert line["profit"] == pytest.approx(position @ returns.loc[line["date"]], abs=1e-7)
        assert line["costs"] == pytest.approx(2e-4 * fills.abs().sum(), abs=1e-9)
        position *= 1 + returns.loc[line["date"]]
    assert {reason for line in lines for reason in line["refusals"].values()} == {"halted"}


def test_a_signal_that_stops_working_is_reported_as_decayed(tmp_path):
    faded = store(prices(fades_from=SEAL), tmp_path / "market")
    run = searched(tmp_path / "run", faded, known=["a", "b"], seeds=[])
    members = {row["expression"]: row for row in walk_forward(run).summary["members"]}
    assert [members[name]["decayed"] for name in "ab"] == [True, False]
    assert abs(members["a"]["promised_ic"]) > 0.15 > 0.05 > abs(members["a"]["recent_ic"])


def test_days_before_the_seal_are_no_opening_but_are_recorded_and_searched_days_are_refused(runs, market):
    run = runs()
    found = walk_forward(run, start=DATES[330].date(), end=DATES[SEAL - 1]).summary
    assert (found["days"], found["holdout"]["openings"]) == (SEAL - 330, [])
    assert "forward" in [read["by"] for read in reads_of(market)]
    with pytest.raises(UsageError, match="knows what followed"):
        walk_forward(run, start="2016-01-04")
    with pytest.raises(UsageError, match="No trading day lies between"):
        walk_forward(run, end="2016-01-04")
    with pytest.raises(UsageError, match=r"refits: unknown key. Did you mean refit"):
        walk_forward(run, refits=3)
    with pytest.raises(UsageError, match="mined at each refit"):
        walk_forward(run, refit=0, nodes=1)


def test_a_failed_stage_is_logged_and_the_holdings_stay(runs, monkeypatch):
    admit = BlendStrategy.admit

    def failing(self, day, *rest):
        if day == SEAL + 38:
            raise StopError("No memory is left.")
        return admit(self, day, *rest)

    monkeypatch.setattr(BlendStrategy, "admit", failing)
    done = walk_forward(runs(), refit=40)
    assert done.summary["failures"] == [
        {"date": str(DATES[SEAL + 38].date()), "stage": "admit", "reason": "No memory is left."}
    ]
    assert [bool(line["fills"]) for line in done.ledger()][41:44] == [True, False, True]
    assert done.summary["audit"]["ok"]


def test_a_loop_that_is_broken_off_again_and_again_gives_the_ledger_of_an_unbroken_one(runs, monkeypatch):
    """benchmarks/forward.py does this with real kills."""
    keys, run, breaks = {"refit": 70, "nodes": 1}, runs(), 0
    unbroken = list(walk_forward(runs(), **keys).ledger())
    settle, stops = loop.Account.settle, [SEAL + days for days in (1, 30, 69, 100)]

    def breaking(self, day):
        if stops and day == stops[0]:
            stops.pop(0)
            raise KeyboardInterrupt
        return settle(self, day)

    monkeypatch.setattr(loop.Account, "settle", breaking)
    while stops:
        with pytest.raises(KeyboardInterrupt):
            walk_forward(run, **keys)
        breaks += 1
    assert breaks == 4
    assert list(walk_forward(run, **keys).ledger()) == unbroken


def test_other_data_gets_another_journal_and_changed_sealed_days_are_refused(runs, tmp_path):
    run, table = runs(), prices()
    before = positions(run)
    table.loc[table.date == DATES[-1], "a"] *= -1
    revised = store(table, tmp_path / "revised")
    assert positions(run, market=revised)["positions"] != before["positions"]
    assert positions(run) == before
    with pytest.raises(StopError, match="hold-out in revised has changed"):
        walk_forward(run, market=revised)


async def test_it_works_inside_a_running_event_loop(runs):
    assert walk_forward(await asyncio.to_thread(runs), end=DATES[SEAL + 4]).summary["days"] == 5
