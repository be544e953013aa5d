"""One history with a split and dividends, written as each vendor would, must give the same returns."""

import numpy as np
import pandas as pd
import pytest

from sim_adapters.errors import StopError, UsageError
from sim_adapters.importer.open import open_market
from sim_adapters.market.contents import NO_TRADE
from tests.sim_adapters.importer.frames import bars, members, noted, saved, stored, table, wide

TRUE = bars(4, 60)
RETURNS = wide(TRUE, "close").pct_change()
DAY = TRUE.groupby("symbol").cumcount()
SPLIT = pd.Series(np.where((TRUE["symbol"] == "S01") & (DAY == 30), 1.25, 1.0))
SPLIT[(TRUE["symbol"] == "S02") & (DAY == 45)] = 2.0
YIELD = pd.Series(np.where((TRUE["symbol"] < "S02") & (DAY % 20 == 15), 0.03, 0.0))
SPLITS, PAID = (steps.groupby(TRUE["symbol"]).cumprod() for steps in (SPLIT, 1 + YIELD))
RAW = TRUE.assign(close=TRUE["close"] / SPLITS / PAID, volume=TRUE["volume"] * SPLITS)
CASH = RAW["close"] * YIELD
RET = TRUE.groupby("symbol")["close"].pct_change()
CRSP = RAW.rename(columns={"close": "PRC"})
FORMS = {
    "split and dividend": RAW.assign(splitFactor=SPLIT, divCash=CASH),
    "blanks and ratios": RAW.assign(split=SPLIT.map({1.25: "5:4", 2.0: "2-for-1"}), dividend=CASH.where(CASH > 0)),
    "old shares for new": RAW.assign(split_ratio=1 / SPLIT, dividend=CASH),
    "cumulative splits": RAW.assign(split_factor=SPLITS, dividend=CASH),
    "factor per event": RAW.assign(AdjustmentFactor=1 / SPLIT, dividend=CASH),
    "factor a day early": RAW.assign(AdjustmentFactor=1 / SPLIT.shift(-4, fill_value=1), dividend=CASH),
    "crsp": CRSP.assign(RET=RET.astype(object).where(DAY > 0, "C").astype(str), CFACPR=2 / SPLITS),
    "crsp with codes": CRSP.assign(PRC=-RAW["close"], RET=RET.where(SPLIT < 2).fillna(-66), CFACPR=2 / SPLITS),
    "crsp distributions": CRSP.assign(CFACPR=2 / SPLITS, DIVAMT=CASH),
    "ciz": RAW.rename(columns={"close": "DlyPrc"}).assign(DlyRet=RET, DlyCumFacPr=2 / SPLITS),
    "compustat": RAW.rename(columns={"close": "prccd"}).assign(ajexdi=2 / SPLITS, trfd=PAID.where(YIELD.index % 4 < 2)),
    "yfinance": TRUE.assign(**{"Dividends": CASH, "Stock Splits": SPLIT.where(SPLIT > 1, 0)}),
    "every source": RAW.assign(adj_close=TRUE["close"], split=SPLIT, dividend=CASH),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_true_returns_in_one_import_or_two(form, tmp_path):
    frame = FORMS[form]
    stored(tmp_path / "market", frame[DAY <= 40])
    for market in (open_market(frame), stored(tmp_path / "market", frame[DAY >= 40], append=True)):
        np.testing.assert_allclose(table(market, "returns"), RETURNS, atol=2e-6)
        assert not any(noted(market, text) for text in ("disagrees", "No column gives dividends", "Recognised"))


def test_days_appended_on_the_same_basis_go_on_from_the_last_event(tmp_path):
    frame = FORMS["split and dividend"]
    stored(tmp_path / "market", frame[DAY <= 40])
    market = stored(tmp_path / "market", frame[DAY > 40], append=True, same_basis=True)
    np.testing.assert_allclose(table(market, "returns"), RETURNS, atol=2e-6)


def test_sources_that_disagree_are_named():
    market = open_market(RAW.assign(adj_close=TRUE["close"], split=SPLIT.replace(1.25, 1.5)))
    assert noted(market, "adj_close disagrees with split on 1 day, and was followed: S01:2020-02-12")
    assert noted(open_market(CRSP.assign(CFACPR=2 / SPLITS)), "No column gives dividends")


def test_a_factor_that_jumps_beside_a_steady_price_makes_no_return():
    market = open_market(TRUE.assign(adj_factor=np.where((TRUE["symbol"] == "S01") & (DAY >= 30), 6.4, 1)))
    np.testing.assert_allclose(table(market, "returns"), RETURNS, atol=2e-6)
    assert noted(market, "Ignored 1 adjustment")


@pytest.mark.parametrize("column", [{"ret": RET.shift(4)}, {"dividend": DAY / 50}, {"split": ["train", "test"] * 120}])
def test_a_column_that_only_sounds_like_an_action_adjusts_nothing(column):
    np.testing.assert_allclose(table(open_market(TRUE.assign(**column)), "returns"), RETURNS, atol=2e-6)


@pytest.mark.parametrize(
    "text",
    [
        "permno,date,prc,ret,dlret\n1,20200102,10,C,\n1,20200103,11,0.1,\n1,20200106,,,-0.95\n",
        "permno,date,prc,ret,dlret\n1,20200102,10,C,\n1,20200103,11,0.1,-0.95\n2,20200107,5,0,A\n",
        "PERMNO,DlyCalDt,DlyPrc,DlyRet\n1,20200102,10,\n1,20200103,11,0.1\n1,20200106,0,-0.95\n",
    ],
    ids=["in a row of its own", "beside the last price", "ciz"],
)
def test_a_delisting_return_is_earned_at_a_close_that_nobody_trades_at(text, tmp_path):
    other = "".join(f"3,2020010{day},5,0{',' * ('dlret' in text)}\n" for day in (2, 3, 6, 7))
    market = open_market(saved(tmp_path / "dsf.csv", text + other))
    np.testing.assert_allclose(table(market, "returns")["1"], [np.nan, 0.1, -0.95, np.nan], atol=1e-6)
    assert members(market)["1"].tolist() == [True, True, False, False] and market.trading_flags()[2, 0] == NO_TRADE


def test_a_total_return_that_is_no_number_is_refused_and_a_code_saved_as_a_float_is_the_code(tmp_path):
    text = "permno;date;prc;ret\n90001.0;20200102;10,5;C\n90001.0;20200103;11,55;0,1\n"
    assert open_market(saved(tmp_path / "dsf.csv", text)).symbols == ("90001",)
    with pytest.raises(StopError, match="in the column 'ret', 'up' is not a number"):
        open_market(saved(tmp_path / "dsf.csv", text.replace(";0,1", ";up")))


def test_a_tenfold_loss_that_the_vendor_states_is_real():
    crash = (TRUE["symbol"] == "S01") & (DAY >= 30)
    frame = CRSP.assign(PRC=TRUE["close"] / np.where(crash, 20, 1))
    market = open_market(frame.assign(RET=frame.groupby("symbol")["PRC"].pct_change()))
    assert table(market, "returns").iloc[30, 1] < -0.94


def test_prices_adjusted_by_subtraction_are_refused_and_those_by_ratio_are_not():
    frame = bars(4, 120).assign(amount=lambda rows: rows["close"] * rows["volume"])
    for changed in ({"close": frame["close"] - 20}, {"adj_close": frame["close"] + 40}):
        with pytest.raises(UsageError, match=r"subtracting or adding dividends.*times as far"):
            open_market(frame.assign(**changed))
    with pytest.raises(UsageError, match="pass through zero"):
        open_market(frame.assign(close=frame["close"] - 50.005).drop(columns="amount"))
    assert open_market(frame.assign(close=frame["close"] * 0.4)).rows == 480
    quotes = frame["close"] * np.where(frame.index % 7, 1, -1)
    assert noted(open_market(frame.assign(close=quotes)), "cannot be zero or negative")
