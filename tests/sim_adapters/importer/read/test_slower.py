import numpy as np
import pandas as pd
import pytest

from sim_adapters.errors import StopError, UsageError
from sim_adapters.importer.open import open_market
from tests.sim_adapters.importer.frames import bars, imported, members, noted, saved, stored, table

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


@pytest.mark.parametrize("header", ["period_end", "end_date", "date", "asOfDate"])
def test_ends_of_periods_are_refused_without_a_lag(header, tmp_path):
    file = saved(tmp_path / "reports.csv", f"symbol,{header},sales\nS00,2019-12-31,1\nS00,2020-03-31,2\n")
    with pytest.raises(UsageError, match="--lag"):
        stored(tmp_path / "market", bars(), file)
    sales = table(stored(tmp_path / "market", bars(), file, lag=45), "sales")["S00"]
    assert (str(sales.first_valid_index().date()), str(sales.idxmax().date())) == ("2020-02-14", "2020-05-15")


@pytest.mark.parametrize(
    "text",
    [
        "symbol,date,sales\nS00,2019-06-28,1\nS00,2019-09-30,1\nS00,2020-03-31,2\n",
        "symbol,date,sales\nS00,2019-10-01,1\nS00,2020-01-01,1\nS00,2020-04-01,2\n",
        "symbol,period_end,amount,high,sales\nS00,2020-03-31,5,5,2\n",
        "symbol,date,price,sales\nS00,2019-12-31,5,1\nS00,2020-03-31,5,2\n",
    ],
    ids=["last trading days", "first days", "an amount", "a price"],
)
def test_reports_in_other_guises_wait_too(text, tmp_path):
    file = saved(tmp_path / "reports.csv", text)
    with pytest.raises(UsageError, match="--lag"):
        stored(tmp_path / "market", bars(), file)
    market = stored(tmp_path / "market", bars(), file, lag=46)
    sales = table(market, "sales")["S00"]
    assert str(sales.idxmax().date()) == "2020-05-18" and sales.iloc[-1] == 2
    assert set(market.fields) == {*open_market(bars()).fields, "sales"}


def test_days_of_publication_that_the_user_names_are_believed(tmp_path):
    file = saved(tmp_path / "reports.csv", "symbol,as_of,sales\nS00,2019-12-31,1\nS00,2020-03-31,2\n")
    sales = table(stored(tmp_path / "market", bars(), file, columns={"as_of": "known"}), "sales")["S00"]
    assert str(sales.idxmax().date()) == "2020-03-31"


@pytest.mark.parametrize("header", ["end_date", "date"])
def test_the_period_may_go_by_another_name(header, tmp_path):
    expected = stored(tmp_path / "a", bars(), saved(tmp_path / "a.csv", REPORTS)).fingerprint
    file = saved(tmp_path / "b.csv", REPORTS.replace("period_end", header))
    assert stored(tmp_path / "b", bars(), file).fingerprint == expected


def test_a_daily_figure_is_not_moved_back_to_its_last_filing(tmp_path):
    file = saved(tmp_path / "ratios.csv", "symbol,date,filed,pe\nS00,2020-06-01,2020-02-03,9\n")
    ratio = table(stored(tmp_path / "market", bars(), file), "pe")["S00"]
    assert str(ratio.first_valid_index().date()) == "2020-06-01"


def test_figures_joined_to_prices_by_their_period_are_refused_without_a_lag():
    frame = bars().assign(sales=3.0, period_end=lambda rows: rows["date"] - pd.offsets.QuarterEnd())
    with pytest.raises(UsageError, match="--lag"):
        open_market(frame)
    sales = table(imported(frame, lag=45), "sales")["S00"]
    assert str(sales.first_valid_index().date()) == "2020-02-14" and sales["2020-04-01":"2020-05-14"].isna().all()
    assert open_market(frame.assign(period_end=pd.Timestamp("2019-09-30"))).fields["sales"].coverage == 1


def test_figures_beside_prices_wait_for_their_known_date():
    sales = table(open_market(bars().assign(sales=3.0, filing_date=pd.Timestamp("2020-03-02"))), "sales")
    assert sales[:"2020-02-28"].isna().all(axis=None) and (sales["2020-03-02":] == 3).all(axis=None)


def test_groups_follow_their_dates(tmp_path):
    text = "Ticker;Sector;Start;End\nS00;Tech;;2020-02-28\nS00;Energy;2020-03-02;\nS01;energy;;\nS02;Tech;;2020-01-31\n"
    sector = table(imported(bars(), groups=saved(tmp_path / "groups.csv", text)), "sector")
    same = sector["S00"] == sector["S01"]
    assert not same[:"2020-02-28"].any() and same["2020-03-02":].all()
    assert str(sector["S02"].last_valid_index().date()) == "2020-01-31" and sector["S03"].isna().all()


@pytest.mark.parametrize("end", ["2020-03-02", "2020-04-15"])
def test_a_span_does_not_end_the_one_that_follows_it(end, tmp_path):
    text = f"symbol,sector,start,end\nS00,Tech,,{end}\nS00,Energy,2020-03-02,\nS01,Energy,,\n"
    sector = table(imported(bars(), groups=saved(tmp_path / "groups.csv", text)), "sector")
    assert np.array_equal(sector["S00"] == sector["S01"], sector.index >= "2020-03-02")


def test_a_list_of_an_index_gives_sectors_for_all_days(tmp_path):
    rows = "".join(f"S0{i},Firm {i},Sector {i % 2},Branch {i % 3},2020-0{i + 1}-15\n" for i in range(6))
    file = saved(tmp_path / "groups.csv", "Symbol,Security,GICS Sector,GICS Sub-Industry,Date added\n" + rows)
    market = imported(bars(), groups=file)
    assert [market.fields[name].coverage for name in ("sector", "subindustry")] == [1, 1]
    assert noted(market, "today's labels")


def test_a_flag_in_the_file_of_groups_decides_no_universe(tmp_path):
    market = imported(bars(), groups=saved(tmp_path / "groups.csv", "symbol,sector,in_index\nS00,A,1\nS01,A,0\n"))
    assert members(market).all(axis=None) and noted(market, "--members")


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


@pytest.mark.parametrize("last", ["S00", "S02"])
def test_a_log_of_additions_and_removals_is_no_list_of_members(last, tmp_path):
    text = f"date,symbol,action\n2020-01-01,S00,add\n2020-02-03,S01,add\n2020-03-02,{last},remove\n"
    with pytest.raises(UsageError, match="additions and removals"):
        imported(bars(), members=saved(tmp_path / "members.csv", text))


def test_undated_members_are_refused(tmp_path):
    with pytest.raises(UsageError, match="know the future"):
        imported(bars(), members=saved(tmp_path / "members.csv", "symbol,name\nS00,First\nS01,Second\n"))


def test_members_without_prices_are_named(tmp_path):
    text = "symbol,start,end\nS00,2020-01-01,\nGONE,2019-01-01,2020-03-02\nEARLIER,2018-01-01,2019-01-01\n"
    assert noted(imported(bars(), members=saved(tmp_path / "members.csv", text)), "holds them: GONE.")
