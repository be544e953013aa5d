import gzip

import numpy as np
import pandas as pd
import pytest

from sim_adapters.errors import StopError, UsageError
from sim_adapters.importer.open import open_market
from sim_adapters.importer.read import tables
from tests.sim_adapters.importer.frames import bars, imported, members, noted, saved, stored, table, wide

FRAME = bars(3, 18)
CSV = FRAME.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CSV.split("\n", 1)
TOKYO = FRAME["date"].dt.tz_localize("+09:00").dt.tz_convert("UTC")
BY_SYMBOL = FRAME.pivot(index="date", columns="symbol").swaplevel(axis=1).sort_index(axis=1)


def as_csv(frame=FRAME, **options):
    return frame.to_csv(index=False, lineterminator="\n", **options)


@pytest.fixture(scope="module")
def clean():
    return open_market(FRAME).fingerprint


def test_every_vendor_sample_is_read_right(shared):
    folder = shared / "market" / "as-saved"
    expected = pd.read_csv(folder / "EXPECTED.csv", dtype={"symbols": str, "check_symbol": str})
    assert len(expected) == 14
    for row in expected.itertuples():
        market = open_market(folder / row.sample)
        assert (*market.shape, market.rows) == (row.n_dates, row.n_symbols, row.n_rows), row.sample
        assert (str(market.dates[0]), str(market.dates[-1])) == (row.first_date, row.last_date), row.sample
        unnamed = "any one name" in row.notes
        assert unnamed or market.symbols == tuple(row.symbols.split()), row.sample
        cell = row.check_date, market.symbols[0] if unnamed else row.check_symbol
        adjusted = row.check_close if np.isnan(row.check_adj_close) else row.check_adj_close
        assert table(market, "close").loc[cell] == pytest.approx(adjusted, rel=1e-6), row.sample
        if not np.isnan(row.check_volume):
            volume = row.check_volume * row.check_close / adjusted
            assert table(market, "volume").loc[cell] == pytest.approx(volume, rel=1e-6), row.sample
            assert not (market.matrix("high") < market.matrix("low")).any(), row.sample
        assert not {"factor", "adj_close", "adjustflag"} & set(market.fields), row.sample


SPELLINGS = {
    "windows": "\ufeff" + CSV.replace("\n", "\r\n"),
    "semicolons and decimal commas": as_csv(sep=";", decimal=","),
    "tabs": as_csv(sep="\t"),
    "title": "Prices\nExported on 2024-01-31\n\n" + CSV,
    "empty rows": f"{HEADER}\n\n{BODY},,,\n,,,\n",
    "capitals": f"{HEADER.upper()}\n{BODY}",
    "other names": f"trade_date,ts_code,Close/Last,Vol.\n{BODY}",
    "chinese": f"日期,股票代码,收盘,成交量\n{BODY}",
    "day first": as_csv(date_format="%d/%m/%Y"),
    "month first": as_csv(date_format="%m/%d/%Y"),
    "compact": as_csv(date_format="%Y%m%d"),
    "month names": as_csv(date_format="%d-%b-%y"),
    "serial dates": as_csv(FRAME.assign(date=(FRAME["date"] - pd.Timestamp("1899-12-30")).dt.days)),
    "epoch milliseconds": as_csv(FRAME.assign(date=FRAME["date"].dt.as_unit("ms").astype("int64"))),
    "local midnight": as_csv(FRAME.assign(date=FRAME["date"].dt.tz_localize("+08:00"))),
    "utc midnight in the west": as_csv(FRAME.assign(date=FRAME["date"].dt.tz_localize("UTC").dt.tz_convert("-05:00"))),
    "money": as_csv(FRAME.assign(close=FRAME["close"].map("${}".format), volume=FRAME["volume"].map("{:,.0f}".format))),
    "tokyo midnight in utc": as_csv(FRAME.assign(date=TOKYO)),
    "tokyo midnight as a number": as_csv(FRAME.assign(date=TOKYO.dt.as_unit("ms").astype("int64"))),
    "a footer": CSV + "Source: a terminal\n",
    "a live quote": f"{HEADER}\n11:05,S00,5,1\n{BODY}",
    "japanese": f"日付,銘柄コード,終値,出来高\n{BODY}",
    "bloomberg": ",S00,,S01,,S02,\nDates" + ",PX_LAST,PX_VOLUME" * 3 + "\n" + BY_SYMBOL.to_csv(header=False),
    "newest first": as_csv(FRAME[::-1]),
    "repeated rows": CSV + BODY,
    "one lower-case symbol": CSV.replace("S00", "s00", 1),
    "fields over symbols": FRAME.pivot(index="date", columns="symbol").to_csv(),
    "symbols over fields": FRAME.pivot(index="date", columns="symbol").swaplevel(axis=1).to_csv(),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_file_as_people_save_it_gives_the_same_market(name, clean, tmp_path):
    assert open_market(saved(tmp_path / "prices.csv", SPELLINGS[name])).fingerprint == clean


def test_other_containers_give_the_same_market(clean, tmp_path):
    FRAME.to_parquet(tmp_path / "long.parquet")
    FRAME.to_feather(tmp_path / "long.feather")
    FRAME.to_parquet(tmp_path / "parts", partition_cols=["symbol"])
    FRAME.pivot(index="date", columns="symbol").to_parquet(tmp_path / "levels.parquet")
    (tmp_path / "long.csv.gz").write_bytes(gzip.compress(CSV.encode()))
    for symbol, rows in FRAME.groupby("symbol"):
        saved(tmp_path / "each" / f"{symbol}.csv", as_csv(rows.drop(columns="symbol")))
    for field in ("close", "volume"):
        saved(tmp_path / "wide" / f"{field}.csv", wide(FRAME, field).to_csv())
    for day, rows in FRAME.groupby("date"):
        saved(tmp_path / "days" / f"EQ{day:%d%m%y}.csv", as_csv(rows.drop(columns="date")))
    zoned = (FRAME.assign(date=TOKYO.dt.tz_convert(zone)) for zone in ("+09:00", "Asia/Tokyo", "UTC"))
    for source in (*tmp_path.iterdir(), FRAME.set_index(["date", "symbol"]), *zoned):
        assert open_market(source).fingerprint == clean, source


def test_a_table_read_in_pieces_is_the_same(tmp_path, monkeypatch):
    frame = bars(8, 60).assign(sector="Tech")
    whole = open_market(frame).fingerprint
    monkeypatch.setattr(tables, "PIECE_CELLS", 1)
    assert open_market(frame).fingerprint == whole


def test_a_qlib_store_is_read_without_its_factor(clean, tmp_path):
    saved(tmp_path / "calendars" / "day.txt", "\n".join(["2019-12-31", *FRAME["date"].astype(str).unique()]))
    for symbol, rows in FRAME.assign(factor=1).groupby("symbol"):
        (folder := tmp_path / "features" / symbol.lower()).mkdir(parents=True)
        for field in ("close", "volume", "factor"):
            np.append(1, rows[field]).astype("<f4").tofile(folder / f"{field}.day.bin")
    assert open_market(tmp_path).fingerprint == clean


def test_another_encoding_is_refused_until_named(clean, tmp_path):
    file = saved(tmp_path / "prices.csv", SPELLINGS["chinese"], "gbk")
    with pytest.raises(UsageError, match="--encoding"):
        open_market(file)
    assert imported(file, encoding="gbk").fingerprint == clean
    assert open_market(saved(file, SPELLINGS["chinese"], "utf-16")).fingerprint == clean


def test_ambiguous_dates_are_refused_until_their_order_is_named(tmp_path):
    file = saved(tmp_path / "A.csv", "date,close\n03/04/2020,1\n04/04/2020,1.1\n")
    with pytest.raises(UsageError, match="--date-order dmy or mdy"):
        open_market(file)
    assert str(imported(file, date_order="dmy").dates[0]) == "2020-04-03"
    assert str(imported(file, date_order="mdy").dates[0]) == "2020-03-04"


def test_unknown_columns_are_refused_until_named(clean, tmp_path):
    file = saved(tmp_path / "prices.csv", f"Tag,Papier,Schluss,Umsatz\n{BODY}")
    with pytest.raises(UsageError, match="--columns"):
        open_market(file)
    columns = {"Tag": "date", "papier": "symbol", "Schluss": "close", "Umsatz": "volume"}
    assert imported(file, columns=columns).fingerprint == clean
    with pytest.raises(UsageError, match="'Hoch'"):
        imported(file, columns=columns | {"Hoch": "high"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no row of data in prices.csv"),
        (HEADER, "no row of data in prices.csv"),
        (CSV + "2020-03-02,S00,about 5,1\n", "'about 5' is not a number"),
        (CSV + "2020-02-30,S00,5,1\n", "'2020-02-30' is not a date"),
        (CSV + "2020-03-02,S00,5\n", "does not have 4 cells"),
        (CSV + "2020-03-02,,5,1\n", "no date or no symbol"),
        (CSV + "2020-03-02,Total,5,1\n", "'Total', is not a stock"),
        ("date;close\n2020-01-02;1.234\n2020-01-03;1.250\n", "--decimal"),
        ("date,close\n2020-01-02,0\n", "No close is above zero"),
    ],
    ids=range(9),
)
def test_a_broken_file_is_refused_with_the_cause(text, message, tmp_path):
    with pytest.raises(StopError, match=message):
        open_market(saved(tmp_path / "prices.csv", text))


def test_rows_that_disagree_are_refused_until_one_is_chosen(tmp_path):
    file = saved(tmp_path / "A.csv", "date,close\n2020-01-02,5\n2020-01-02,6\n")
    with pytest.raises(UsageError, match=r"A has two different values of close for 2020-01-02.*--duplicates"):
        open_market(file)
    assert [imported(file, duplicates=which).matrix("close")[0, 0] for which in ("first", "last")] == [5, 6]
    assert noted(imported(file, duplicates="last"), "1 duplicate rows, of which 1")


def test_rows_that_are_no_duplicates_are_not_offered_a_choice():
    twice = pd.concat([FRAME, FRAME.assign(close=FRAME["close"] + 1)], ignore_index=True)
    second = twice.index >= len(FRAME)
    for frame, cause in [
        (twice.assign(venue=np.where(second, "XETR", "XNYS"))[: len(FRAME) + 1], "differ in the column venue"),
        (twice, "too many for a slip"),
    ]:
        with pytest.raises(UsageError, match=cause) as refusal:
            open_market(frame)
        assert "--duplicates" not in str(refusal.value)
    market = open_market(twice.assign(series=np.where(second, "N2", "EQ")))
    assert table(market, "close").equals(table(open_market(FRAME), "close")) and noted(market, "54 rows of an exchange")


@pytest.mark.parametrize("symbols", [("ABCP", "ABCp", "X"), ("ABC", "X", "abc"), ("0700", "700", "X")])
def test_lookalike_symbols_with_different_closes_are_different_stocks(symbols, tmp_path):
    frame = FRAME.assign(symbol=symbols * 18)
    stored(tmp_path / "market", frame[:30])
    market = stored(tmp_path / "market", frame[27:], append=True)
    assert market.symbols == symbols and np.array_equal(market.matrix("close"), open_market(FRAME).matrix("close"))


def test_a_wide_file_that_is_decoded_in_turns_is_the_same(tmp_path, monkeypatch):
    frame = bars(8, 40).assign(sector="Tech", news=[[1.0, 2.0], []] * 160, x=np.arange(320) % 7)
    frame.to_parquet(tmp_path / "prices.parquet", row_group_size=150)
    frame.to_feather(tmp_path / "prices.feather", chunksize=150)
    whole = open_market(frame).fingerprint
    monkeypatch.setattr(tables, "PIECE_CELLS", 1)
    monkeypatch.setattr(tables, "COLUMNS_AT_ONCE", 2)
    assert [open_market(file).fingerprint for file in tmp_path.iterdir()] == [whole, whole]


def test_odd_tickers_late_listings_and_closes_only(tmp_path):
    closes = wide(bars(4, 30), "close").set_axis(["TRUE", "NA", "002517", "NAN"], axis=1)
    closes.iloc[:10, 0] = closes.iloc[20:, 1] = closes.iloc[5:8, 2] = np.nan
    long = closes.stack().dropna().rename_axis(["date", "symbol"]).rename("close")
    for text in (closes.to_csv(), long.to_csv()):
        market = open_market(saved(tmp_path / "prices.csv", text))
        assert market.symbols == ("002517", "NA", "NAN", "TRUE")
        assert np.array_equal(members(market), closes.sort_index(axis=1).notna())
        assert noted(market, "has no open, high, low, volume, sector") and noted(market, "002517 3")
    with pytest.raises(UsageError, match="has no volume"):
        market.universe("TOP2")


@pytest.mark.parametrize("index", [None, "Date"])
def test_tickers_that_read_like_column_names(index, tmp_path):
    frame = bars(8, 30)
    tickers = dict(zip(frame["symbol"], ["DAY", "DT", "LOW", "OPEN", "SID", "TO", "VOL", "ZZ"], strict=False))
    frame = frame[(frame["symbol"] != "S00") | (frame["date"] > "2020-01-20")].replace({"symbol": tickers})
    closes, both = wide(frame, "close"), frame.pivot(index="date", columns="symbol")
    for panel, long in ((closes, frame.drop(columns="volume")), (both, frame)):
        unnamed = panel.rename_axis(index=index)
        for source in (unnamed, saved(tmp_path / "prices.csv", unnamed.to_csv())):
            assert open_market(source).fingerprint == open_market(long).fingerprint


def test_numbers_under_a_heading_like_a_symbols_are_no_symbols(tmp_path):
    frame = bars(3, 30).replace({"symbol": {"S01": "SID"}})
    for field in ("close", "volume"):
        saved(tmp_path / "wide" / f"{field}.csv", wide(frame, field).to_csv())
    assert open_market(tmp_path / "wide").fingerprint == open_market(frame).fingerprint
    rows = bars(1, 30).drop(columns="symbol")
    market = open_market(saved(tmp_path / "ABR-D.csv", rows.rename_axis("id").to_csv()))
    assert (market.symbols, market.rows) == (("ABR-D",), 30)
    assert open_market(saved(tmp_path / "x.csv", as_csv(rows.assign(code="002517")))).symbols == ("002517",)


def test_a_row_of_dashes_under_the_header_is_no_symbol(tmp_path):
    file = saved(tmp_path / "AAPL.csv", "date,close,volume\n-,-,-\n2020-01-02,5,100\n")
    assert open_market(file).symbols == ("AAPL",)


def test_text_in_a_wide_file_is_refused_with_its_column(tmp_path):
    file = saved(tmp_path / "close.csv", wide(FRAME, "close").assign(Remarks="seen").to_csv())
    with pytest.raises(StopError, match="in the column 'Remarks', 'seen'"):
        open_market(file)


@pytest.mark.parametrize("days", [("22-Jan-62", "22-Jan-70", "22-Jan-24"), ("1/22/62", "1/22/70", "1/22/24")])
def test_two_digit_years_lie_in_the_past(days, tmp_path):
    file = saved(tmp_path / "A.csv", "date,close\n" + "".join(f"{day},1\n" for day in days))
    assert open_market(file).dates.astype(str).tolist() == ["1962-01-22", "1970-01-22", "2024-01-22"]


def test_a_volume_that_is_always_zero_is_no_volume():
    market = open_market(FRAME.assign(volume=0))
    assert market.fingerprint == open_market(FRAME.drop(columns="volume")).fingerprint and noted(market, "never above")


def test_extra_columns_become_fields_of_their_kind(tmp_path):
    frame = FRAME.assign(**{"P/E ratio": 12.5, "Sector": "Tech", "news": [[1.0, 2.0], [], [3.0]] * 18, "returns": 7})
    for source in (frame, saved(tmp_path / "prices.csv", as_csv(frame))):
        market = stored(tmp_path / "market", source, replace=isinstance(source, type(tmp_path)))
        assert (market.matrix("p_e_ratio") == 12.5).all() and market.fields["sector"].kind == "GROUP"
        assert (market.matrix("given_returns") == 7).all() and np.nanmax(market.matrix("returns")) < 1
        offsets, values = market.select([0, 2]).vector("news")
        assert (offsets[:5].tolist(), values[:4].tolist()) == ([0, 2, 3, 5, 6], [1, 2, 3, 1])


def test_a_holiday_row_of_one_stock_costs_the_others_no_return():
    frame = bars(20, 10)
    holiday = frame[:1].assign(date=pd.Timestamp("2020-01-04"))
    market = open_market(pd.concat([frame, holiday]))
    assert market.fingerprint == open_market(frame).fingerprint and noted(market, "2020-01-04")
