import numpy as np
import pytest

from sim_adapters.importer.open import open_market
from tests.sim_adapters.importer.frames import bars, imported, noted, stored, table

FRAME = bars(40, 70)
STOCK = FRAME["symbol"].str[1:].astype(int)


def test_a_number_that_never_changes_for_any_stock_is_set_aside():
    frame = FRAME.assign(
        market_cap=STOCK + 1e3,
        in_sp500=np.where(STOCK < 9, 1, np.nan),
        eps=STOCK * 1.0,
        sales=STOCK + FRAME["date"].dt.quarter,
        is_st=(STOCK == 0) | ((STOCK == 1) & (FRAME["date"] > "2020-02")),
        adj_factor=np.where(FRAME["date"] > "2020-02", 1.01, 1),
    )
    market = open_market(frame)
    assert set(market.contents.record["findings"]["set_aside"]) == {"cap", "in_sp500", "eps"}
    assert {"sales", "is_st"} <= set(market.fields) and noted(market, "cap: it never changes")
    assert "cap" in imported(frame, allow=["cap"]).fields


@pytest.mark.parametrize("labelled", [12, 34])
def test_partly_filled_undated_labels_fare_alike_in_a_column_and_in_a_file(labelled, tmp_path):
    frame = FRAME.assign(sector=("g" + (STOCK % 4).astype(str)).where(labelled > STOCK))
    frame[["symbol", "sector"]].dropna().drop_duplicates().to_csv(file := tmp_path / "groups.csv", index=False)
    market = open_market(frame)
    assert market.fingerprint == imported(FRAME, groups=file).fingerprint
    assert imported(frame, allow=["sector"]).fields["sector"].coverage == labelled / 40
    if labelled < 20:
        assert "sector" not in market.fields and noted(market, "labels only 12 of 40")
        return
    sector = table(market, "sector")
    assert (sector.nunique(dropna=False) == 1).all() and set(sector.iloc[0]) == {0, 1, 2, 3}
    assert sector.iloc[0, labelled:].nunique() > 1 and noted(market, "no label for S34")
    stored(tmp_path / "market", frame[:2000])
    assert table(stored(tmp_path / "market", frame[1960:], append=True), "sector").equals(sector)


@pytest.mark.parametrize("every", [1, 20])
def test_a_snapshot_in_a_file_of_its_own_fares_as_it_does_beside_the_prices(every, tmp_path):
    sector = ("g" + (STOCK % 4).astype(str)).where(STOCK < 12)
    slower = FRAME[["date", "symbol"]].assign(market_cap=STOCK + 1e3, sector=sector, sales=FRAME["date"].dt.month)
    slower = slower[slower["date"].isin(FRAME["date"].unique()[::every])]
    once = slower[["date", "symbol"]].assign(assets=STOCK + 1.0)[:40]
    market = stored(tmp_path / "market", FRAME, slower, once)
    assert set(market.contents.record["findings"]["set_aside"]) == {"cap", "sector"}
    assert {"sales", "assets"} <= set(market.fields)
