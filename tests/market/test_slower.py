import numpy as np
import pandas as pd
import pytest

from sim_adapters.errors import StopError, UsageError
from sim_adapters.local.market import open_market
from tests.market.frames import bars, imported, members, noted, saved, stored, table

REPORTS = """ticker,period_end,filing_date,sales
S00,2019-12-31,2020-02-08,10
S00,2020-03-31,2020-05-05,20
S00,2019-03-31,2020-05-05,7
S00,2019-12-31,2020-06-01,11
S00,2020-06-30,,30
S01,2018-09-30,2018-12-03,5
"""


def test_a_figure_is_there_from_the_day_it_was_known(tmp_path):
    market = stored(tmp_path / "market", bars(), saved(tmp_path / "reports.csv", REPORTS))
    sales = table(market, "sales")
    assert sales["S00"][:"2020-02-07"].isna().all() and (sales["S00"]["2020-02-10":"2020-05-04"] == 10).all()
    assert (sales["S00"]["2020-05-05":] == 20).all() and noted(market, "Dropped 1 rows")
    assert sales["S01"].dropna().index[-1] == pd.Timestamp("2018-12-03") + pd.Timedelta(days=400)


@pytest.mark.parametrize("header", ["period_end", "date"])
def test_ends_of_periods_are_refused_without_a_lag(header, tmp_path):
    file = saved(tmp_path / "reports.csv", f"symbol,{header},sales\nS00,2019-12-31,1\nS00,2020-03-31,2\n")
    with pytest.raises(UsageError, match="--lag"):
        stored(tmp_path / "market", bars(), file)
    sales = table(stored(tmp_path / "market", bars(), file, lag=45), "sales")["S00"]
    assert (str(sales.first_valid_index().date()), str(sales.idxmax().date())) == ("2020-02-14", "2020-05-15")


def test_figures_beside_prices_wait_for_their_known_date():
    sales = table(open_market(bars().assign(sales=3.0, filing_date=pd.Timestamp("2020-03-02"))), "sales")
    assert sales[:"2020-02-28"].isna().all(axis=None) and (sales["2020-03-02":] == 3).all(axis=None)


def test_groups_follow_their_dates(tmp_path):
    text = "Ticker;Sector;Start;End\nS00;Tech;;2020-02-28\nS00;Energy;2020-03-02;\nS01;energy;;\nS02;Tech;;2020-01-31\n"
    sector = table(imported(bars(), groups=saved(tmp_path / "groups.csv", text)), "sector")
    same = sector["S00"] == sector["S01"]
    assert not same[:"2020-02-28"].any() and same["2020-03-02":].all()
    assert str(sector["S02"].last_valid_index().date()) == "2020-01-31" and sector["S03"].isna().all()


def test_an_undated_group_of_a_chosen_few_is_set_aside(tmp_path):
    rows = "".join(f"S{i:02},Sector {i % 3},{'Big' * (i < 10)},Firm {i}\n" for i in range(60))
    market = imported(bars(60, 20), groups=saved(tmp_path / "groups.csv", "symbol,sector,club,title\n" + rows))
    assert [name for name, field in market.fields.items() if field.kind == "GROUP"] == ["market", "sector"]
    assert noted(market, "Set aside club") and noted(market, "today's labels")


def test_groups_of_other_stocks_are_refused(tmp_path):
    with pytest.raises(StopError, match="no symbol, such as 'X'"):
        imported(bars(), groups=saved(tmp_path / "groups.csv", "symbol,sector\nX,Tech\n"))


@pytest.mark.parametrize(
    "text",
    [
        "symbol,start,end\nS00,2020-01-01,2020-03-31\nS05,2020-04-01,\nS01,2019-01-01,\n",
        "date,symbol\n2019-12-31,S00\n2019-12-31,S01\n2020-04-01,S01\n2020-04-01,S05\n",
        "S00\t2020-01-01\t2020-03-31\nS05\t2020-04-01\t2030-01-01\nS01\t2019-01-01\t2030-01-01\n",
    ],
    ids=["spans", "lists", "qlib"],
)
def test_universes_hold_the_members_of_each_day(text, tmp_path):
    market = imported(bars(), members=saved(tmp_path / "members.txt", text))
    inside = members(market)
    assert np.array_equal(inside["S00"], inside.index < "2020-04-01") and inside["S05"].equals(~inside["S00"])
    assert inside["S01"].all() and not inside["S02"].any()
    assert members(market, "TOP2")[40:].equals(inside[40:])


def test_undated_members_are_refused(tmp_path):
    with pytest.raises(UsageError, match="know the future"):
        imported(bars(), members=saved(tmp_path / "members.csv", "symbol,name\nS00,First\nS01,Second\n"))
