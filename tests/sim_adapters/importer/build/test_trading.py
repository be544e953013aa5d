import numpy as np
import pandas as pd
import pytest

from sim_adapters.errors import UsageError
from sim_adapters.importer.open import open_market
from sim_adapters.market.contents import AT_LOWER_LIMIT, AT_UPPER_LIMIT, LIMITS_GIVEN, NO_TRADE
from tests.sim_adapters.importer.frames import bars, imported, members, noted, saved, stored, table, wide, with_range


@pytest.mark.parametrize("form", ["prices", "a file of prices", "touched"])
def test_a_vendors_limits_mark_the_closes_that_are_at_them(form, tmp_path):
    frame = with_range(bars(3, 10)).assign(adj_factor=2.0)
    frame.loc[4, "high"], frame.loc[8, "low"], frame.loc[12, "volume"] = frame["close"][4], frame["close"][8], 0
    limits = frame[["date", "symbol"]].assign(up_limit=frame["close"] + 3, down_limit=frame["close"] - 3)
    limits.loc[4, "up_limit"], limits.loc[8, "down_limit"] = frame["close"][4], frame["close"][8]
    if form == "touched":
        limits = frame[["date", "symbol"]].assign(UpperLimit=frame.index.isin([4, 5]), LowerLimit=frame.index == 8)
    sources = (frame, limits[1:]) if form == "a file of prices" else (frame.merge(limits[1:], how="left"),)
    market = stored(tmp_path / "market", *sources)
    expected = np.full(30, LIMITS_GIVEN)
    expected[[0, 4, 8, 12]] += [-LIMITS_GIVEN, AT_UPPER_LIMIT, AT_LOWER_LIMIT, NO_TRADE]
    assert market.trading_flags().ravel().tolist() == expected.tolist()
    assert market.head(3).select([1]).trading_flags().ravel().tolist() == expected[1:9:3].tolist()


def test_symbols_that_trade_every_day_do_not_set_the_calendar():
    stocks, days = (
        bars(12, 60).query("not '2020-01-24' <= date <= '2020-01-31'"),
        pd.date_range("2020-01-01", periods=82),
    )
    coins = pd.concat(pd.DataFrame({"date": days, "symbol": f"COIN{i}", "close": 100 + days.day}) for i in range(5))
    returns = table(open_market(pd.concat([stocks, coins])), "returns")
    np.testing.assert_allclose(returns.filter(like="S"), wide(stocks, "close").pct_change(), atol=1e-6)
    assert returns.loc["2020-01-06", "COIN0"] == pytest.approx(106 / 103 - 1)
    assert open_market(coins).shape == (82, 5) and noted(open_market(coins), "trades every day")


def test_slower_bars_are_refused():
    frame = bars(2, 300)
    weekly, monthly = frame["date"].dt.day_of_week == 4, frame["date"].dt.is_month_end
    for rows, pace in ((weekly, "weekly"), (monthly, "monthly"), (weekly | (frame["date"] > "2020-06"), "weekly")):
        with pytest.raises(UsageError, match=f"{pace} from 2020-01"):
            open_market(frame[rows])


def test_indices_and_funds_are_in_no_universe_and_hide_no_survivors():
    codes = ["SH000300", "SH510300", "159915.SZ", "^GSPC", *(f"SZ{i:06}" for i in range(1, 54))]
    frame = bars(57, 260).assign(symbol=codes * 260)
    frame = frame[(frame["symbol"] != "SH510300") | (frame["date"] < "2020-06")]
    market = open_market(frame)
    assert set(members(market).any().loc[lambda held: ~held].index) == set(codes[:4]) and noted(market, "survivors")
    assert members(imported(frame[:570], all_securities=True)).all(axis=None)
    assert members(open_market(frame[frame["symbol"].isin(codes[:3])][:30])).all(axis=None)
    typed = open_market(bars(3, 5).assign(SHRCD=[11, 73, 14] * 5))
    assert members(typed).all().tolist() == [True, False, False]


@pytest.mark.parametrize("column", [{"quoteType": ["EQUITY", "ETF", "EQUITY"]}, {"ETF": ["N", "Y", "N"]}])
def test_a_fund_that_the_file_of_groups_names_stays_out_on_appended_days_too(column, tmp_path):
    pd.DataFrame({"symbol": ["S00", "S01", "S02"], **column}).to_csv(types := tmp_path / "types.csv", index=False)
    frame, folder = bars(3, 9), tmp_path / "market"
    stored(folder, frame[:15], groups=types)
    assert members(stored(folder, frame[12:21], append=True)).sum().tolist() == [7, 0, 7]
    opened = stored(folder, frame[18:], append=True, all_securities=True)
    assert members(opened).sum().tolist() == [9, 2, 9] and not noted(opened, "funds")


def test_a_last_day_that_few_stocks_have_yet_is_left_for_a_later_append(tmp_path):
    frame, folder = bars(12, 6), tmp_path / "market"
    assert stored(folder, frame[:37]).shape == (3, 12)
    with pytest.raises(UsageError, match="Only a few stocks have a close on 2020-01-06"):
        stored(folder, frame[24:37], append=True)
    assert members(stored(folder, frame[24:], append=True)).all(axis=None)


def test_survivorship_is_judged_among_members():
    frame = bars(55, 260).query("symbol > 'S02' or date < '2020-06'")
    assert noted(open_market(frame.assign(member=frame["symbol"] > "S02")), "survivors")


@pytest.mark.parametrize(("as_traded", "whole"), [(True, True), (True, False), (False, False)])
def test_a_qlib_store_ranks_by_the_money_really_traded(as_traded, whole, tmp_path):
    frame = bars(4, 80)
    frame["volume"] += 0 if whole else 0.37
    factor = np.tile([9.3, 0.71, 2.9, 0.053], 80) * np.where(frame["date"] > "2020-03", 2, 1)
    given = frame.assign(factor=factor, volume=frame["volume"] * (factor if as_traded else 1))
    if whole:
        given["volume"] = given["volume"].round()
    saved(tmp_path / "calendars" / "day.txt", "\n".join(frame["date"].astype(str).unique()))
    for symbol, rows in given.groupby("symbol"):
        (folder := tmp_path / "features" / symbol).mkdir(parents=True)
        for field in ("close", "volume", "factor"):
            np.append(0, rows[field]).astype("<f4").tofile(folder / f"{field}.day.bin")
    market = open_market(tmp_path)
    np.testing.assert_allclose(table(market, "volume"), wide(frame, "volume"), rtol=1e-4)
    assert np.array_equal(market.universe("TOP2"), open_market(frame).universe("TOP2"))


@pytest.mark.parametrize("name", ["open", "low"])
def test_a_stock_with_prices_on_another_basis_loses_only_its_own(name):
    frame = with_range(bars(8, 60))
    frame.loc[(frame["symbol"] == "S01") & (frame["date"] < "2020-02-14"), name] *= 2
    market = open_market(frame)
    assert table(market, name).isna().mean().tolist() == [0, 1, 0, 0, 0, 0, 0, 0] and members(market).all(axis=None)
    frame.loc[frame["date"] < "2020-02-14", name] *= 2
    assert noted(open_market(frame), f"Set aside {name}")
