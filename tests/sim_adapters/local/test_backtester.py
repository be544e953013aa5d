import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agonalpha import open_market, simulate
from sim_adapters.scoring.metrics import BOOK
from sim_adapters.scoring.reflection import reflect
from tests.sim_adapters.local import reference
from tests.sim_adapters.local.markets import DAYS, STOCKS, alpha, backtester, noise, result_of, small_market

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NET = {"cost_bps": 7, "score_by": "NET_SHARPE"}


def check(record, name):
    return next((check for check in record.checks if check.name == name), None)


def rough_market(seed, stocks=STOCKS):
    """A signal with gaps, ties and outliers, and sectors with missing labels and single members."""
    rng = np.random.default_rng(seed)
    x = np.round(rng.standard_t(1.5, (DAYS, stocks)) * 4) + 3
    x[rng.random(x.shape) < rng.choice([0, 0.2, 0.9])] = np.nan
    x[rng.random(DAYS) < 0.05] = np.nan
    sector = rng.integers(0, 5, x.shape).astype(float)
    sector[:, 0], sector[:, 1:6] = 9, np.nan
    return small_market(stocks, x=x, sector=sector)


@given(
    seed=st.integers(0, 1000),
    delay=st.integers(0, 3),
    neutralization=st.sampled_from(["NONE", "MARKET", "SECTOR"]),
    truncation=st.sampled_from([0, 0.01, 0.04, 0.08, 0.3]),
    universe=st.sampled_from(["ALL", "TOP40"]),
)
def test_weights_pnl_and_turnover_agree_with_a_plain_backtest(seed, delay, neutralization, truncation, universe):
    market = rough_market(seed)
    found = simulate(
        "x",
        market,
        delay=delay,
        neutralization=neutralization,
        truncation=truncation,
        universe=universe,
        end=market.dates[319],
    )
    labels = {"NONE": None, "MARKET": np.zeros(market.shape), "SECTOR": market.matrix("sector")}[neutralization]
    wanted = reference.weights_of(market.matrix("x"), market.universe(universe), labels, truncation)
    targets, close, days = reference.held(wanted, delay), market.matrix("close"), slice(80, 320)
    np.testing.assert_allclose(found.targets.reindex(columns=market.symbols, fill_value=0), targets[days], atol=1e-6)
    targets[:79] = 0
    held, profit, amount = reference.traded(targets, close)
    changes = np.abs(np.diff(held, axis=0, prepend=0))
    traded = np.where(np.isnan(np.roll(close, 1, axis=0)), 0, changes).sum(axis=1)[days]
    held[pd.DataFrame(np.isnan(close)).rolling(21).min() == 1] = 0  # delisted
    np.testing.assert_allclose(found.weights.reindex(columns=market.symbols, fill_value=0), held[days], atol=1e-6)
    np.testing.assert_allclose(found.pnl, profit[days] * BOOK, atol=1)
    np.testing.assert_allclose(found.net_pnl, (profit - amount * 0.0005)[days] * BOOK, atol=1)
    holding = held[days].any(axis=1)
    assert found.metrics.traded == pytest.approx(amount[days].sum() / holding.sum(), abs=6e-5)
    assert found.metrics.turnover == pytest.approx(traded.sum() / holding.sum(), abs=6e-5)
    assert found.metrics.long_count == pytest.approx((held[days] > 0).sum() / holding.sum(), abs=0.51)
    assert found.metrics.short_count == pytest.approx((held[days] < 0).sum() / holding.sum(), abs=0.51)


def test_decay_is_a_weighted_mean_of_the_days_that_have_a_value():
    x = np.where(noise(2) > 1, np.nan, noise(1))
    market = small_market(x=x)
    expected = np.where(market.universe("ALL"), reference.decayed(x, 5), np.nan)
    np.testing.assert_allclose(
        simulate("x", market, decay=5, end=market.dates[319]).signal, expected[80:320], atol=1e-5
    )
    assert simulate("x", market, decay=1).metrics == simulate("x", market).metrics


@pytest.mark.parametrize("delay", [0, 1, 2])
def test_a_signal_earns_only_the_return_that_its_delay_names(delay):
    returns = small_market().matrix("returns")
    market = small_market(**{f"ahead{days}": np.roll(returns, -days, axis=0) for days in range(4)})
    sharpes = [result_of(f"ahead{days}", market, delay=delay).record.metrics.sharpe for days in range(4)]
    assert [sharpe > 20 for sharpe in sharpes] == [days == delay + 1 for days in range(4)]


@pytest.mark.parametrize("neutralization", ["MARKET", "SECTOR"])
@pytest.mark.parametrize("decay", [0, 7])
@pytest.mark.parametrize("expression", ["0.1", "close * 0.1 / close", "1 / (close - close)", "0", "rank(1)"])
def test_a_signal_that_varies_by_rounding_alone_holds_no_position(expression, neutralization, decay):
    result = result_of(expression, small_market(), neutralization=neutralization, decay=decay)
    record = result.record
    assert not result.pnl.values.any()
    assert (record.metrics.fitness, record.metrics.turnover, record.score, record.grade) == (None, 0, 0, "UNKNOWN")
    assert "no position" in record.degenerate


def test_a_signal_that_is_constant_in_each_group_holds_no_position_in_it():
    assert result_of("group_mean(returns, 1, sector)", small_market(), neutralization="SECTOR").record.score == 0


def test_a_constant_without_neutralization_buys_every_member():
    record = result_of("0.1", small_market(), neutralization="NONE").record
    assert (record.metrics.short_count, record.degenerate) == (0, None)
    assert record.metrics.long_count > 50


@pytest.mark.parametrize("scale", [2.0**-120, 2.0**125])
def test_the_scale_of_a_signal_changes_nothing(scale):
    x = np.round(noise() * 8) / 8
    market = small_market(x=x, scaled=x * np.float32(scale))
    assert result_of("scaled", market).record.metrics == result_of("x", market).record.metrics


def test_truncation_never_inflates_rounding_into_positions():
    x = np.zeros(STOCKS)
    x[:3] = 0.3, -0.1, -0.2
    assert np.count_nonzero(simulate("x", small_market(x=x, close=10 + noise() / 10, volume=1)).weights.iloc[9]) == 3


def test_pasteurization_decides_who_is_in_a_cross_section_but_only_members_are_held():
    market = small_market(x=noise())
    on, off = (simulate("rank(x)", market, universe="TOP20", pasteurization=x) for x in ("ON", "OFF"))
    assert (on.signal.max(axis=1) == 1).all()
    assert (off.signal.max(axis=1) < 1).any()
    assert round((off.targets != 0).sum(axis=1).mean()) == 20


def test_nan_handling_turns_an_empty_window_into_a_value():
    market = small_market(x=np.where(np.arange(STOCKS) < 30, np.abs(noise()), np.nan))
    off, on = (simulate("ts_mean(x, 5)", market, nan_handling=x).metrics for x in ("OFF", "ON"))
    assert off.long_count + off.short_count <= 30 < on.long_count + on.short_count


def test_the_sub_universe_check_trades_the_same_weights_on_the_most_liquid():
    market = rough_market(4, stocks=400)
    found = simulate("x", market, neutralization="SECTOR", universe="TOP320", end=market.dates[319])
    weights = found.weights.reindex(columns=market.symbols, fill_value=0).to_numpy()
    inside = (market.universe("TOP200") & ~np.isnan(market.matrix("x")))[78:318]
    sub = reference.weights_of(weights, inside, np.zeros(weights.shape), 0)
    pnl = np.nansum(sub * market.matrix("returns")[80:320], axis=1)[sub.any(axis=1)]
    verdict = check(found.record, "LOW_SUB_UNIVERSE_SHARPE")
    assert verdict.value == pytest.approx(reference.sharpe(pnl), abs=0.006)
    assert verdict.limit == round(0.75 * (200 / 320) ** 0.5 * found.metrics.sharpe, 2)
    assert check(simulate("x", market, universe="TOP200").record, "LOW_SUB_UNIVERSE_SHARPE") is None


def test_one_heavy_day_fails_the_concentration_check_unless_truncated():
    x = np.tile(np.linspace(-1, 1, STOCKS), (DAYS, 1))
    x[200, 7] = 30
    market = small_market(x=x)
    verdict = check(result_of("x", market, truncation=0).record, "CONCENTRATED_WEIGHT")
    assert (verdict.result, verdict.limit, verdict.date) == ("FAIL", 0.1, str(market.dates[202]))
    assert verdict.value > 0.3
    assert check(result_of("x", market, truncation=0.1).record, "CONCENTRATED_WEIGHT").result == "PASS"


@given(
    seed=st.integers(0, 1000),
    expression=st.sampled_from(["x", "-rank(x)", "a = ts_mean(x, 3); a * a", "0.1", "x > 40"]),
    neutralization=st.sampled_from(["NONE", "MARKET", "SECTOR"]),
    decay=st.sampled_from([0, 4]),
)
def test_a_reflection_equals_the_simulated_negation(seed, expression, neutralization, decay):
    tester = backtester(rough_market(seed, stocks=330))
    reflected = reflect(tester.simulate(alpha(expression, neutralization=neutralization, decay=decay, **NET)))
    simulated = tester.simulate(reflected.record.alpha)
    assert reflected.record.model_dump_json(exclude={"id"}) == simulated.record.model_dump_json(exclude={"id"})
    np.testing.assert_array_equal(reflected.pnl.net.values, simulated.pnl.net.values)


def test_threads_and_the_cache_change_no_number():
    tester, request = backtester(rough_market(3)), alpha("rank(ts_mean(x, 9))", neutralization="SECTOR", decay=3)
    first, *others = (tester.simulate(request, *how) for how in [(True, 1), (True, 3), (False, 7)])
    for other in others:
        assert other.record == first.record
        np.testing.assert_array_equal(other.pnl.values, first.pnl.values)


@pytest.fixture(scope="module")
def us_market(shared):
    return open_market(pd.read_parquet(shared / "market/us-daily"))


@pytest.mark.parametrize(
    ("expression", "delay", "sharpe", "turnover"),
    [
        ("rank(-returns)", 0, -0.304, 1.3092),
        ("rank(-returns)", 1, 0.268, 1.3092),
        ("rank(-(close / ts_delay(close, 5) - 1))", 0, 0.394, 0.5622),
        ("rank(-(close / ts_delay(close, 5) - 1))", 1, 0.795, 0.5621),
        ("rank(ts_delay(close, 21) / ts_delay(close, 252) - 1)", 0, 0.175, 0.0816),
        ("rank(ts_delay(close, 21) / ts_delay(close, 252) - 1)", 1, 0.178, 0.0816),
    ],
)
def test_real_prices_give_the_independently_computed_figures(us_market, expression, delay, sharpe, turnover):
    period = {"start": "2019-02-01", "end": "2024-01-31"}
    found = simulate(expression, us_market, universe="TOP1000", delay=delay, truncation=0, **period)
    assert len(found.pnl) == 1258
    assert found.metrics.sharpe == pytest.approx(sharpe, abs=0.02)
    assert found.metrics.turnover == pytest.approx(turnover, abs=0.003)
