from datetime import date

import numpy as np
import pandas as pd
import pytest

from sim_adapters.importer.open import open_market
from tests.sim_adapters.importer.frames import bars, imported, noted, stored, table, wide, with_range

FRAME = bars(40, 400)
CLOSE = wide(FRAME, "close")
RETURNS = CLOSE.pct_change()
NOISE = np.random.default_rng(5).standard_normal(CLOSE.shape)
SEAL = date(2021, 3, 1)
LEAKS = {
    "tomorrow": RETURNS.shift(-1),
    "after_delay": -RETURNS.shift(-2),
    "far_ahead": RETURNS.shift(-30),
    "next_month": CLOSE.shift(-21) / CLOSE - 1,
    "next_close": CLOSE.shift(-1),
    "goes_up": (RETURNS.shift(-1) > 0) * 1.0,
    "blurred": RETURNS.shift(-2) + 0.06 * NOISE,
    "only_winners": (0 * CLOSE + 1).where(RETURNS.shift(-1) > 0),
    "outcome": RETURNS.shift(-1).map(lambda value: "up" if value > 0 else "down"),
}
HONEST = {
    "noise": 0 * CLOSE + NOISE,
    "yesterday": RETURNS.shift(1),
    "today": RETURNS,
    "momentum": CLOSE / CLOSE.shift(60),
    "average": CLOSE.rolling(5).mean(),
    "size": CLOSE * np.arange(1, 41),
    "good_alpha": RETURNS.shift(-2) / 0.02 * 0.03 + NOISE,
}


def beside(panels, frame=FRAME):
    return frame.assign(**{name: panel.to_numpy().ravel() for name, panel in panels.items()})


def test_columns_from_the_future_are_set_aside_and_honest_ones_kept():
    market = open_market(beside(LEAKS | HONEST))
    assert set(market.contents.record["findings"]["set_aside"]) == set(LEAKS)
    assert not set(LEAKS) & set(market.fields) and set(HONEST) <= set(market.fields)
    assert noted(market, "with the return 30 days later. Keep it with --allow far_ahead")
    assert not market.contents.record["findings"]["cut"]


@pytest.mark.parametrize("stocks", [1, 3, 10])
def test_a_small_market_raises_no_false_alarm_and_still_finds_a_leak(stocks):
    frame = with_range(bars(stocks, 300))
    returns = frame.groupby("symbol")["close"].pct_change()
    frame = frame.assign(
        index_return=returns.groupby(frame["date"]).transform("mean"),
        weekday=frame["date"].dt.day_of_week,
        target=returns.groupby(frame["symbol"]).shift(-1),
    )
    findings = open_market(frame).contents.record["findings"]
    assert (list(findings["set_aside"]), findings["cut"]) == (["target"], {})


def test_a_large_market_tells_a_faint_leak_from_a_strong_alpha():
    frame = bars(200, 1000).sort_values(["date", "symbol"])
    future = wide(frame, "close").pct_change().shift(-2).fillna(0) / 0.02
    noise = np.random.default_rng(1).standard_normal(future.shape)
    sharpes = {f"sharpe_{sharpe}": noise + future * sharpe / np.sqrt(250 * 200) for sharpe in (0, 3, 12)}
    findings = open_market(beside(sharpes, frame)).contents.record["findings"]
    assert (list(findings["set_aside"]), findings["cut"]) == (["sharpe_12"], {})


def test_the_user_can_allow_one():
    market = imported(beside({"tomorrow": LEAKS["tomorrow"]}), allow=["tomorrow"])
    assert "tomorrow" in market.fields and noted(market, "Kept tomorrow as allowed")


def test_a_vector_from_the_future_is_set_aside():
    assert "news" not in open_market(beside({"news": LEAKS["tomorrow"].map(lambda value: [value, 0.0])})).fields


def test_a_column_that_leaks_only_later_loses_only_those_days():
    honest = imported(beside({"x": HONEST["noise"]}), holdout_start=SEAL)
    leaking = HONEST["noise"].where(np.broadcast_to((CLOSE.index < str(SEAL))[:, None], CLOSE.shape), RETURNS.shift(-1))
    market = imported(beside({"x": leaking}), holdout_start=SEAL)
    assert market.head(market.seal()).fingerprint == honest.head(honest.seal()).fingerprint
    assert table(market, "x")[str(SEAL) :].isna().all(axis=None) and noted(market, "Set aside x from 2021-03-01")


def test_later_periods_change_nothing_that_a_search_sees():
    frame = beside({"x": HONEST["noise"], "y": LEAKS["tomorrow"]}, with_range(FRAME))
    frame = frame.assign(adj_close=frame["close"] * 0.9, sector=frame["symbol"].str[-1] + "x", late=np.nan)
    frame.loc[frame["symbol"] == "S03", "adj_close"] = np.nan
    market = imported(frame, holdout_start=SEAL)
    search, rng = market.periods().search, np.random.default_rng(0)
    later = frame["date"] > str(search.last)
    for name in frame.select_dtypes("number"):
        frame.loc[later, name] = np.exp(3 * rng.standard_normal(later.sum()))
    frame.loc[later, "sector"] = rng.choice(["a", "0x", "zz"], later.sum())
    frame = pd.concat([frame[later & (frame["symbol"] == "S00")].assign(symbol="A", sector="new"), frame])
    seen, other = market.head(search.stop), imported(frame, holdout_start=SEAL).head(search.stop)
    assert (other.fingerprint, other.default_universe) == (seen.fingerprint, seen.default_universe)
    assert list(other.fields.values()) == list(seen.fields.values())


@pytest.mark.parametrize("name", ["split_factor", "Cumulative Adjustment Factor", "factor"])
def test_an_adjustment_factor_is_never_a_field(name):
    market = open_market(bars().assign(**{name: 2.0}))
    assert set(market.fields) == {"close", "volume", "returns", "adv20", "market"} and noted(market, name)


def test_an_append_can_allow_a_field_that_was_cut(tmp_path):
    late = (0 * CLOSE + NOISE).where(pd.Series(CLOSE.index < str(SEAL), CLOSE.index), RETURNS.shift(-1), axis=0)
    frame = beside({"late": late})
    first = stored(tmp_path / "market", frame[frame["date"] < CLOSE.index[-5]], holdout_start=SEAL)
    assert list(first.contents.record["findings"]["cut"]) == ["late"]
    market = stored(tmp_path / "market", frame[frame["date"] >= CLOSE.index[-6]], append=True, allow=["late"])
    np.testing.assert_allclose(market.matrix("late")[-5:], late[-5:], rtol=1e-6)
    assert np.isnan(market.matrix("late")[-6]).all()
