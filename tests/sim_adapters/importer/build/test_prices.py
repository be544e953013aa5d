import numpy as np
import pandas as pd
import pytest

from sim_adapters.errors import UsageError
from sim_adapters.importer.open import open_market
from sim_adapters.local.limits import find_restrictions
from tests.sim_adapters.importer.frames import bars, imported, members, noted, table, wide, with_range

DAY = pd.Timestamp("2020-04-01")
PRICES = ["open", "high", "low", "close"]


def broken(ratio, until="2100"):
    frame = with_range(bars())
    after = (frame["symbol"] == "S01") & frame["date"].between(DAY, until)
    frame.loc[after, PRICES] *= ratio
    return frame, after


def test_returns_adv20_and_universes_agree_with_pandas():
    frame = bars(12, 120).assign(volume=np.random.default_rng(1).integers(1, 1000, 1440) * 1.0)
    frame = frame.sample(frac=0.9, random_state=0)
    market, close, volume = open_market(frame), wide(frame, "close"), wide(frame, "volume")
    np.testing.assert_allclose(table(market, "returns"), close / close.ffill().shift() - 1, atol=1e-6)
    np.testing.assert_allclose(table(market, "adv20"), volume.rolling(20, 1).mean().where(close.notna()), rtol=1e-6)
    liquidity = (close * volume).rolling(63, min_periods=40).median().where(close.notna())
    assert np.array_equal(market.universe("TOP5"), liquidity.rank(axis=1, ascending=False, method="first") <= 5)


@pytest.mark.parametrize("column", ["adj_close", "adj_factor"])
def test_prices_are_adjusted_and_volumes_inversely(column):
    frame = with_range(bars())
    factor = np.where(frame["date"] < DAY, 0.5, 1.0)
    raw = frame.assign(**{name: frame[name] / factor for name in PRICES}, volume=frame["volume"] * factor)
    eps = frame["symbol"].str[-1].astype(float) + 1
    raw = raw.assign(eps=eps / factor, mystery=factor, **{column: frame["close"] if column == "adj_close" else factor})
    market = open_market(raw)
    for name in (*PRICES, "volume"):
        np.testing.assert_allclose(table(market, name), wide(frame, name), rtol=1e-6)
    assert np.allclose(market.matrix("eps").ravel(), eps) and market.fields["eps"].price_power == 1
    assert not {column, "mystery"} & set(market.fields) and noted(market, "mystery: it is the adjustment factor")
    assert market.back_adjusted


def test_prices_that_are_not_back_adjusted_start_at_their_traded_level():
    frame = bars().assign(adj_close=lambda f: f["close"] * np.where(f["date"] < DAY, 0.9, 1))
    market = imported(frame, back_adjusted=False)
    assert not market.back_adjusted
    np.testing.assert_allclose(table(market, "close")[:30], wide(frame, "close")[:30], rtol=1e-6)


def test_a_quoted_previous_close_adjusts_for_a_split():
    frame = bars()
    frame["pre_close"] = frame.groupby("symbol")["close"].shift()
    expected = table(open_market(frame), "returns")
    frame.loc[frame["date"] >= DAY, ["close", "pre_close"]] /= 2
    np.testing.assert_allclose(table(open_market(frame), "returns"), expected, atol=1e-6)
    sample = frame[(frame["date"] < DAY) & ((frame["date"].dt.day_of_week == 4) | (frame["date"] > "2020-02-28"))]
    np.testing.assert_allclose(table(open_market(sample), "close"), wide(sample, "close"), rtol=1e-6)


def test_an_unadjusted_price_beside_an_adjusted_close_is_set_aside():
    frame = bars()
    market = open_market(frame.assign(quote=frame["close"] * np.where(frame["date"] < "2020-02-03", 4, 1)))
    assert "quote" not in market.fields and noted(market, "another basis")


@pytest.mark.parametrize(
    ("ratio", "spread", "shares", "kept"),
    [
        (1 / 13, 1.7, 200, True),
        (1 / 13, 1.1, 200, False),
        (1 / 13, 1.7, 1, False),
        (13, 1.7, 200, False),
        (13, 12, 200, True),
    ],
)
def test_a_tenfold_move_is_kept_if_range_and_volume_bear_it_out(ratio, spread, shares, kept):
    frame, after = broken(ratio)
    day = after & (frame["date"] == DAY)
    frame.loc[day, "high" if ratio < 1 else "low"] *= spread if ratio < 1 else 1 / spread
    frame.loc[day, "volume"] *= shares
    move = 1 + table(open_market(frame), "returns").loc[DAY, "S01"]
    assert move == pytest.approx(ratio, rel=0.1) if kept else np.isnan(move)


@pytest.mark.parametrize("ratio", [70, 1 / 70])
def test_a_tenfold_move_is_spliced_and_listed(ratio):
    frame, after = broken(ratio)
    frame.loc[after, "volume"] /= ratio
    market, before = open_market(frame), open_market(with_range(bars()))
    returns = table(before, "returns")
    step = 1 + returns.loc[DAY, "S01"]
    returns = returns.mask((returns.index == DAY)[:, None] & (returns.columns == "S01"))
    np.testing.assert_allclose(table(market, "returns"), returns, atol=1e-6)
    for name, power in (("close", -1), ("high", -1), ("volume", 1)):
        expected = table(before, name)["S01"] * np.where(returns.index >= DAY, step**power, 1)
        np.testing.assert_allclose(table(market, name)["S01"], expected, rtol=1e-5)
    assert noted(market, "Spliced 1 break") and noted(market, "S01:2020-04-01")


def test_the_user_can_overrule_each_splice():
    kept = imported(broken(25)[0], keep_break=["S01:2020-04-01"])
    assert table(kept, "returns").loc[DAY, "S01"] > 20 and not noted(kept, "Spliced")
    assert table(open_market(broken(5)[0]), "returns").loc[DAY, "S01"] > 3
    assert np.isnan(table(imported(broken(5)[0], splice=["S01:2020-04-01"]), "returns").loc[DAY, "S01"])
    with pytest.raises(UsageError, match="no such move"):
        imported(bars(), keep_break=["S01:2020-04-01"])


@pytest.mark.parametrize(
    ("factors", "tradable"),
    [
        ({"volume": 0}, False),
        ({"close": 0.8}, False),
        (dict.fromkeys(PRICES, 0.6) | {"volume": 0.5}, False),
        ({"high": 1 / 1.01, "low": 1 / 0.99, "open": 1 / 1.004, "volume": 0.01}, True),
        (dict.fromkeys(PRICES, 0.6) | {"volume": 5}, True),
        ({"close": 0.6, "low": 0.6, "volume": 0.5}, True),
    ],
    ids=["no volume", "close outside the range", "bad print", "one price", "news", "crash within the day"],
)
def test_a_close_that_nobody_could_trade_at_is_in_no_universe(factors, tradable):
    frame, cell = broken(1, until=DAY)
    for name, factor in factors.items():
        frame.loc[cell, name] = (frame.loc[cell, name] * factor).round(0 if "high" in factors else 2)
    if "high" in factors:
        frame.loc[cell, PRICES] = frame.loc[cell, "close"].item()
    market = open_market(frame)
    assert members(market).loc[DAY, "S01"] == members(market, "TOP6").loc[DAY, "S01"] == tradable
    blocked = pd.DataFrame(find_restrictions(market), pd.DatetimeIndex(market.dates), market.symbols).loc[DAY, "S01"]
    assert bool(blocked) == (not tradable or "high" in factors)  # One price all day stops orders, not membership.
    assert members(market).drop(columns="S01").all(axis=None) and market.rows == len(frame)


def test_stale_closes_bad_opens_and_zero_prices():
    frame = with_range(bars()).drop(columns="volume")
    frame.loc[(frame["symbol"] == "S02") & (frame["date"] >= DAY), PRICES] = 50
    frame.loc[0, "open"], frame.loc[1, "close"] = 500, 0
    market = open_market(frame)
    assert members(market)["S02"][DAY:].tolist()[:7] == [True] * 5 + [False] * 2
    assert np.isnan(market.matrix("open")[0, 0]) and np.isnan(market.matrix("close")[0, 1])


def test_a_market_in_which_nothing_ends_is_said_to_hold_survivors():
    frame = bars(50, 260)
    assert noted(open_market(frame), "survivors")
    assert not noted(open_market(frame[(frame["symbol"] > "S02") | (frame["date"] < DAY)]), "survivors")


def test_the_real_panel_has_its_false_moves_closed(shared):
    folder = shared / "market"
    chosen = ["CHRD", "ACCD", "CNVS", "PRG", "KOSS", "GME", "TRUE", "AAPL", "IFRX", "CRIS"]
    frame = pd.read_parquet(folder / "us-daily", filters=[("symbol", "in", chosen)])
    market = imported(frame, groups=folder / "us-groups.csv")
    spliced = [move["symbol"] for move in market.contents.record["findings"]["spliced"]]
    assert spliced == ["ACCD", "CHRD", "CNVS", "CNVS", "CRIS"] and "sector" in market.fields
    assert table(market, "returns").max(axis=None) == pytest.approx(4.8, abs=0.01)
    assert table(market, "returns").loc["2019-06-05", "IFRX"] == pytest.approx(-0.918, abs=1e-3)
    assert not members(market).loc["2021-04-06", "PRG"] and members(market)["GME"].all()
