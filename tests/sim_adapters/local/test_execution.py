import importlib.util
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import agonalpha
from roles.objective import NET_OF_COSTS
from sim_adapters.errors import UsageError
from sim_adapters.local.execution import Exchange
from sim_adapters.local.limits import NO_BUYING, NO_SELLING
from sim_adapters.market import Market
from sim_adapters.scoring.costs import CostModel
from sim_adapters.scoring.metrics import BOOK
from sim_adapters.scoring.reflection import reflect
from tests.sim_adapters.local import reference
from tests.sim_adapters.local.markets import DAYS, STOCKS, alpha, backtester, limited_market, noise, small_market
from tests.support.markets import market_of, random_panels

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TARGETS = noise() / STOCKS


@pytest.fixture(scope="module")
def exchange():
    return Exchange(limited_market(10)[0])


def one_stock(closes, **fields):
    panels = {"close": closes, "volume": np.ones(len(closes))} | fields
    return market_of({name: np.float32(x)[:, None] for name, x in panels.items()})


def test_any_targets_are_traded_as_a_plain_ledger_trades_them(exchange):
    blocked = (exchange.restrictions & bit > 0 for bit in (NO_BUYING, NO_SELLING))
    held, profit, amount = reference.traded(TARGETS, exchange.market.matrix("close"), *blocked)
    found = exchange.execute(TARGETS, 0, CostModel(bps=10, borrow_bps=250))
    assert np.count_nonzero(np.abs(held - TARGETS)[1:] > 1e-6) > 100
    np.testing.assert_allclose(found.weights, held, atol=1e-7)
    np.testing.assert_allclose([found.profit, found.traded], [profit, amount], atol=1e-6)
    np.testing.assert_allclose(found.costs, amount * 0.001 - np.minimum(held, 0).sum(axis=1) * 0.0001, atol=1e-9)


def test_an_execution_goes_on_from_the_position_of_another(exchange):
    whole, first = exchange.execute(TARGETS[50:], 50), exchange.execute(TARGETS[50:200], 50)
    rest = exchange.execute(TARGETS[200:], 200, position=first.position)
    for name in ("weights", "profit", "traded"):
        np.testing.assert_array_equal(np.concatenate([getattr(first, name), getattr(rest, name)]), getattr(whole, name))


def test_drift_is_paid_for_but_is_not_brains_turnover():
    found = Exchange(one_stock([10, 11, 11])).execute([[0.5], [0.5]], 1, CostModel(100))
    np.testing.assert_allclose(
        [found.turnover, found.traded, found.costs], [[0.5, 0], [0.5, 0.05], [0.005, 0.0005]], 1e-5
    )


def test_nan_places_no_order_and_a_band_trades_only_to_its_edge():
    exchange = Exchange(one_stock([10, 12, 12, 12, 12]))
    found = exchange.execute([[0.6], [np.nan], [0.55], [0.2]], 1, band=0.1)
    np.testing.assert_allclose([found.weights[:, 0], found.traded], [[0.5, 0.6, 0.6, 0.3], [0.5, 0, 0, 0.3]], 1e-6)


@pytest.mark.parametrize(
    ("targets", "start"), [(TARGETS, 1), (TARGETS[:, 1:], 0), (TARGETS * np.inf, 0), (TARGETS, -1)]
)
def test_targets_that_do_not_fit_are_refused(exchange, targets, start):
    with pytest.raises(ValueError):
        exchange.execute(targets, start)


def test_a_halt_freezes_the_position_whatever_the_delay():
    panels = random_panels(STOCKS, DAYS) | {"x": noise()}
    panels["volume"][200, 1] = 0
    for delay in range(3):
        found = agonalpha.simulate("x", market_of(panels), delay=delay)
        before, frozen = found.weights.iloc[120:122, 1]
        assert frozen == pytest.approx(before * panels["close"][200, 1] / panels["close"][199, 1], rel=1e-6)
        assert frozen != found.targets.iloc[121, 1]


@pytest.mark.parametrize("gap", [1, 30])
@pytest.mark.parametrize("stored", [True, False], ids=["format 2", "format 1"])
def test_a_held_stock_earns_the_move_across_a_gap(gap, stored):
    closes = np.array([10, 10, *[np.nan] * gap, 6, 6])
    returns = {} if stored else {"returns": closes / np.roll(closes, 1) - 1}
    found = Exchange(one_stock(closes, **returns)).execute([[1], [1], *[[0]] * (gap + 1)], 1)
    assert found.profit[-2] == found.profit.sum() == pytest.approx(-0.4)
    assert found.weights[:, 0].tolist() == [*[1] * min(gap + 1, 21), *[0] * (gap - 20), 1, 0]


def test_impact_follows_the_square_root_law():
    market = small_market()
    close, volume = (pd.DataFrame(market.matrix(name), dtype=float) for name in ("close", "volume"))
    risk, money = close.pct_change().iloc[81:101, 1].std(), (close * volume).iloc[81:101, 1].mean()
    targets = np.where(np.arange(STOCKS) == 1, 0.02, 0)[None]
    found = Exchange(market).execute(targets, 101, CostModel(bps=0, capital=5e7))
    assert found.costs[0] == pytest.approx(0.02 * 0.7 * risk * (0.02 * 5e7 / money) ** 0.5, rel=0.03)
    sharpes = [agonalpha.simulate("-returns", market, capital=capital).net_sharpe for capital in (None, 1e6, 1e8)]
    assert sharpes == sorted(set(sharpes), reverse=True)
    fields = {name: field for name, field in market.contents.fields.items() if name != "volume"}
    with pytest.raises(UsageError, match="impact needs volumes"):
        agonalpha.simulate("-returns", Market(replace(market.contents, fields=fields)), capital=1e6)


def test_ending_a_simulation_earlier_changes_no_earlier_fill(exchange):
    market = exchange.market
    whole = agonalpha.simulate(
        "returns", market, delay=0, universe="TOP40", start=market.dates[45], end=market.dates[300]
    )
    for day in (60, 150, 250):
        cut = agonalpha.simulate(
            "returns", market, delay=0, universe="TOP40", start=market.dates[45], end=market.dates[day]
        )
        pd.testing.assert_frame_equal(cut.weights, whole.weights.loc[cut.weights.index, cut.weights.columns])


@pytest.mark.parametrize("settings", [{}, {"price_limit": 0, "borrow_bps": 300}], ids=["limits", "borrow fees"])
def test_a_reflection_that_is_no_mirror_image_is_traded_in_its_own_right(exchange, settings):
    tester, settings = backtester(exchange.market), settings | {"delay": 0, "cost_bps": 5, "score_by": "NET_SHARPE"}
    losing, earning = sorted(
        (tester.simulate(alpha(text, **settings)) for text in ("returns", "-returns")),
        key=lambda x: x.record.metrics.pnl,
    )
    reflected = reflect(losing)
    assert reflected.record.model_dump(exclude={"id"}) == earning.record.model_dump(exclude={"id"})
    assert not np.array_equal(reflected.pnl.net.values, -losing.pnl.values - losing.pnl.costs)
    np.testing.assert_array_equal(NET_OF_COSTS.series(losing).values, -earning.pnl.net.values)


def test_nothing_is_bought_at_a_locked_close(shared):
    market = agonalpha.open_market(shared / "cases/files/limit-lock/prices.csv")
    end = market.dates[market.seal() - 1]
    found = agonalpha.simulate("rank(returns)", market, end=end)
    before, locked = found.weights.Q05["2022-02-22":"2022-02-23"]
    assert (before, locked) == pytest.approx((0.024, 0.024 * 1.1), abs=0.001)
    assert found.targets.Q05["2022-02-23":"2022-02-24"].tolist() == pytest.approx([0.08, 0.08], abs=0.001)
    assert (
        found.metrics.sharpe
        <= 3.01
        < 6.5
        < agonalpha.simulate("rank(returns)", market, end=end, price_limit=0).metrics.sharpe
    )


def test_the_loss_across_a_missing_row_is_booked(shared):
    found = agonalpha.simulate("1", shared / "cases/files/return-after-gap/prices.csv", neutralization="NONE")
    assert found.weights.Q00["2022-04-26"] * BOOK * (11.81 / 19.75 - 1) == pytest.approx(-335_000, abs=1000)
    assert found.pnl["2022-04-26"] == pytest.approx(-335_000 - 3143, abs=1000)


def test_a_shares_agree_with_an_independent_ledger(shared, tmp_path):
    spec = importlib.util.spec_from_file_location("yardstick", shared / "tools/yardstick.py")
    spec.loader.exec_module(yardstick := importlib.util.module_from_spec(spec))
    rows = pd.read_parquet(shared / "market/cn-daily/csi300.parquet")
    rows[pd.to_datetime(rows.date).between("2014-07-01", "2015-12-31")].to_parquet(path := tmp_path / "a.parquet")
    market, exchange = agonalpha.open_market(path), yardstick.Exchange(path)
    for expression, delay in ("returns", 0), ("rank(-ts_sum(returns, 5))", 1), ("ts_max(returns, 3) > 0.095", 1):
        found = agonalpha.simulate(expression, market, delay=delay, cost_bps=10)
        theirs = yardstick.figures(exchange.ledger(found.targets).loc[found.pnl.index], 10)
        assert (found.metrics.sharpe, found.net_sharpe) == pytest.approx(
            (theirs["sharpe"], theirs["net_sharpe"]), abs=0.1
        )
