import numpy as np
import pytest

from sim_adapters.local.limits import HALTED, NO_BUYING, NO_SELLING, find_restrictions
from sim_adapters.market import Market
from sim_adapters.market.contents import AT_UPPER_LIMIT, LIMITS_GIVEN
from tests.sim_adapters.local.markets import DAYS, STOCKS, limited_market, small_market
from tests.support.markets import market_of


def sides(market, price_limit=None):
    found = find_restrictions(market, price_limit) & HALTED
    return np.select([found == NO_BUYING, found == NO_SELLING], [1, -1], 0)


def assert_found(found, truth, missed):
    assert np.count_nonzero(truth) > 30
    assert np.count_nonzero(found[truth != 0] != truth[truth != 0]) <= missed
    assert np.count_nonzero(found[truth == 0]) <= 0.001 * truth.size


@pytest.mark.parametrize("limit", [5, 7, 10, 15, 30])
@pytest.mark.parametrize("ranges", [True, False], ids=["bars", "closes alone"])
def test_a_markets_limit_is_found_from_its_prices(limit, ranges):
    market, truth = limited_market(limit, ranges=ranges)
    found, near = sides(market), np.abs(market.matrix("returns")) > 0.95 * limit / 100
    assert_found(np.where(near & (truth == 0), 0, found)[80:], truth[80:], missed=0)  # those could be rounding


def test_limits_are_found_by_stock_and_by_period():
    limits = np.full((DAYS, STOCKS), 10)
    limits[:, :10], limits[200:, 40:], limits[200:, 10:15] = 20, 20, 5
    market, truth = limited_market(limits)
    found = sides(market)
    assert_found(found[80:200], truth[80:200], missed=0)
    assert_found(found[200:], truth[200:], missed=5 + 13)  # five stocks' first closes at 5%, and the market's
    again = np.cumsum(truth[200:] != 0, axis=0)[100:] > 1
    assert_found(found[300:] * again, truth[300:] * again, missed=0)


def test_a_stock_with_a_wider_limit_can_be_bought_at_the_narrower():
    limits, moves = np.full((DAYS, STOCKS), 10), np.full((DAYS, STOCKS), np.nan)
    limits[:, ::2], moves[[290, 300], :2] = 20, [[0.2], [0.1]]
    assert sides(limited_market(limits, moves=moves)[0])[[290, 300], :2].tolist() == [[1, 1], [0, 1]]


@pytest.mark.parametrize("ranges", [True, False], ids=["bars", "closes alone"])
def test_a_market_without_limits_shows_none(ranges):
    assert not sides(limited_market(90, spread=0.03, ranges=ranges)[0])[20:].any()


def test_one_price_all_day_is_a_lock_from_the_first_time_unless_the_stock_never_has_a_range():
    close = np.tile(np.float32([10, 10, 12.3, 11, 11.01])[:, None], 2)
    high = close * np.float32([[1.01, 1], [1.01, 1], [1, 1], [1, 1], [1, 1]])
    market = market_of({"close": close, "high": high, "low": close, "volume": np.ones_like(close)})
    assert find_restrictions(market).T.tolist() == [[0, 0, NO_BUYING, NO_SELLING, HALTED], [0] * 5]


def test_cutting_the_market_at_any_day_or_choosing_stocks_changes_no_earlier_restriction():
    market, _ = limited_market(np.where(np.arange(STOCKS) < 20, 5, 10))
    whole = find_restrictions(market)
    for days in range(1, DAYS, 7):
        shorter = market_of({name: market.matrix(name)[:days] for name in ("close", "high", "low", "volume")})
        np.testing.assert_array_equal(find_restrictions(shorter), whole[:days])
    np.testing.assert_array_equal(find_restrictions(market.select([3, 41])), whole[:, [3, 41]])


def test_the_user_overrules_the_data():
    market, truth = limited_market(10)
    assert not sides(market, 0).any()
    assert not sides(market, 20).any()
    assert_found(sides(market, 10), truth, missed=0)
    assert (find_restrictions(small_market(), 0)[np.isnan(small_market().matrix("close"))] & HALTED == HALTED).all()


def test_a_vendors_limits_stand_where_it_gives_them(monkeypatch):
    market, truth = limited_market(10)
    flags = np.zeros(market.shape, np.uint8)
    flags[:, :30], flags[100, 0] = LIMITS_GIVEN, LIMITS_GIVEN | AT_UPPER_LIMIT
    monkeypatch.setattr(Market, "trading_flags", lambda _: flags)
    found = sides(market)
    assert np.argwhere(found[:, :30]).tolist() == [[100, 0]]
    assert_found(found[80:, 30:], truth[80:, 30:], missed=0)
    assert not sides(market, 0).any()
