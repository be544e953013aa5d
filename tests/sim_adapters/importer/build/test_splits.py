import numpy as np
import pandas as pd
import pytest

from sim_adapters.importer.open import open_market
from tests.sim_adapters.importer.frames import bars, imported, noted, stored, table, wide, with_range

PRICES = ["open", "high", "low", "close"]
DAY = pd.Timestamp("2020-03-02")


def moved(frame, symbol, prices, volume, until="2100"):
    rows = (frame["symbol"] == symbol) & frame["date"].between(DAY, until)
    frame = frame.copy()
    frame.loc[rows, frame.columns.intersection(PRICES)] *= prices
    frame.loc[rows, "volume"] *= volume
    return frame


@pytest.mark.parametrize("ranged", [True, False])
def test_unrecorded_splits_are_recognised_and_keep_the_days_return(ranged, tmp_path):
    ratios = [1.5] * ranged + [2, 2, 3, 10, 10, 1 / 2, 1 / 5, 1 / 10, 1 / 20]
    frame = true = with_range(bars(12, 60)) if ranged else bars(12, 60)
    for number, ratio in enumerate(ratios):
        frame = moved(frame, f"S{number:02}", 1 / ratio, ratio)
    eve = DAY - pd.offsets.BDay()
    stored(tmp_path / "market", frame[frame["date"] <= eve])
    for market in (open_market(frame), stored(tmp_path / "market", frame[frame["date"] >= eve], append=True)):
        assert [move["split"] for move in market.contents.record["findings"]["spliced"]] == ratios
        for name in ("close", "volume"):
            np.testing.assert_allclose(table(market, name), wide(true, name), rtol=1e-6)
        np.testing.assert_allclose(table(market, "returns"), wide(true, "close").pct_change(), atol=1e-6)
    assert table(imported(frame, keep_break=["S01:2020-03-02"]), "returns").loc[DAY, "S01"] < -0.45


@pytest.mark.parametrize(
    ("prices", "volume", "low"),
    [(0.5, 20, 1), (0.5, 2, 0.7), (2, 10, 1), (0.57, 2, 1)],
    ids=["heavy trading", "a wide range", "a takeover", "no common ratio"],
)
def test_news_is_no_split(prices, volume, low):
    frame = moved(with_range(bars(3, 60)), "S01", prices, volume)
    frame.loc[frame["date"] == DAY, "low"] *= low
    np.testing.assert_allclose(table(open_market(frame), "close"), wide(frame, "close"), rtol=1e-6)


@pytest.mark.parametrize("until", ["2020-03-03", "2020-03-13", "2100"])
def test_a_slip_between_pence_and_pounds_leaves_volumes_alone(until, tmp_path):
    true = with_range(bars(3, 60))
    frame = moved(true, "S01", 0.01, 1, until)
    stored(tmp_path / "market", frame[frame["date"] <= "2020-03-10"])
    for market in (open_market(frame), stored(tmp_path / "market", frame[frame["date"] >= "2020-03-10"], append=True)):
        for name in (*PRICES, "volume"):
            np.testing.assert_allclose(table(market, name), wide(true, name), rtol=1e-6)
        assert noted(market, "slipped by 100")


def test_a_stock_that_an_append_cannot_link_is_named_and_gets_no_return(tmp_path):
    frame = bars(4, 60)
    stored(tmp_path / "market", frame[frame["date"] <= DAY])
    new = moved(frame, "S01", 1 / 1.2, 1.2).query("date > @DAY or (date == @DAY and symbol != 'S01')")
    market, expected = stored(tmp_path / "market", new, append=True), wide(frame, "close").pct_change()
    expected.loc["2020-03-03", "S01"] = np.nan
    np.testing.assert_allclose(table(market, "returns"), expected, atol=1e-6)
    assert noted(market, "first new day has no return: S01:2020-03-03")


def test_real_a_shares_keep_their_limit_moves_and_their_bonus_shares_are_found_without_the_factor(shared):
    frame = pd.read_parquet(shared / "market" / "cn-daily" / "csi300.parquet", filters=[("symbol", ">", "SZ0023")])
    market, adjusted = open_market(frame), wide(frame.eval("adjusted = close * adj_factor"), "adjusted")
    np.testing.assert_allclose(market.matrix("returns"), adjusted.pct_change(), atol=1e-5)
    halted = ~(wide(frame, "volume").astype(float) > 0)
    assert np.array_equal(market.trading_flags() > 0, halted)
    assert not (market.universe("ALL") & (halted | (wide(frame, "member") != 1))).any(axis=None)
    steps = wide(frame, "adj_factor").pct_change().rename(index=str) + 1
    found = open_market(frame.drop(columns="adj_factor")).contents.record["findings"]["spliced"]
    assert len(found) > 100 and all(steps.loc[move["date"], move["symbol"]] > 1.3 for move in found)
