import numpy as np
import pandas as pd
import pytest

import agonalpha
from tests.support.markets import market_of, random_panels


@pytest.fixture(scope="module")
def market():
    return market_of(random_panels(30, 90))


def test_one_expression_gives_every_day_and_stock_with_no_delay(market):
    close = agonalpha.evaluate("close", market)
    assert (tuple(close.columns), list(close.index)) == (market.symbols, list(market.dates))
    np.testing.assert_array_equal(close, market.matrix("close"))
    np.testing.assert_allclose(agonalpha.evaluate("ts_delta(close, 2)", market), close.diff(2), atol=1e-4)


def test_a_universe_hides_other_stocks_from_ranks_but_not_history_from_windows(market):
    close, members = agonalpha.evaluate("close", market), market.universe("TOP10")
    table = agonalpha.evaluate({"rank": "rank(close)", "old": "ts_delay(close, 30)"}, market, universe="top10")
    assert members.any() and table.columns.names == ["expression", "symbol"]
    np.testing.assert_allclose(table["rank"], (close.where(members).rank(axis=1) - 1) / 9, rtol=1e-6)
    pd.testing.assert_frame_equal(table["old"], close.shift(30).where(members))


@pytest.mark.parametrize("universe", [None, "TOP10"])
def test_the_long_table_has_a_row_for_each_member_and_a_column_for_each_formula(market, universe):
    formulas = ["Mean($close, 5) / $close", "Ref($close, 1)"]
    table = agonalpha.evaluate(formulas, market, universe=universe, dialect="qlib", long=True)
    close = agonalpha.evaluate("close", market)
    rows = close.where(market.universe(universe) if universe else close.notna()).stack().dropna().index
    expected = [(close.rolling(5, min_periods=1).mean() / close).stack()[rows], close.shift().stack()[rows]]
    pd.testing.assert_frame_equal(table, pd.concat(expected, axis=1, keys=formulas), check_dtype=False, rtol=1e-6)


@pytest.mark.parametrize(
    ("given", "options", "error", "cause"),
    [
        ("rank(clse)", {}, agonalpha.RepairError, 'Did you mean "close"'),
        ({"good": "close", "bad": "rank(clse)"}, {}, agonalpha.RepairError, "In bad: "),
        ([], {}, agonalpha.UsageError, "at least one"),
        (["close", None], {}, agonalpha.UsageError, "as text"),
        ("close", {"universe": "SP500"}, agonalpha.UsageError, "no universe"),
        ("close", {"dialect": "excel"}, agonalpha.UsageError, "no dialect"),
    ],
)
def test_a_mistake_is_named(market, given, options, error, cause):
    with pytest.raises(error, match=cause):
        agonalpha.evaluate(given, market, **options)
