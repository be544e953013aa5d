import numpy as np
import pandas as pd
import pytest

from sim_adapters.errors import UsageError
from sim_adapters.importer.read import bars as bar_file
from tests.sim_adapters.importer.frames import imported, noted, stored, table

US, CHINA = [("09:30", "15:55")], [("09:35", "11:30"), ("13:05", "15:00")]
PRICES = ["open", "high", "low", "close"]


def minutes(days=3, spans=US, step="5min", start="2024-03-06", seed=0):
    rng = np.random.default_rng(seed)
    times = [
        time
        for day in pd.bdate_range(start, periods=days).astype(str)
        for first, last in spans
        for time in pd.date_range(f"{day} {first}", f"{day} {last}", freq=step)
    ]
    index = pd.MultiIndex.from_product([times, ["A", "B"]], names=["time", "symbol"])
    close = (50 * np.exp(np.cumsum(0.002 * rng.standard_normal((len(times), 2)), axis=0))).round(2).ravel()
    columns = {"open": close + 0.01, "high": close + 0.05, "low": close - 0.03, "close": close}
    return pd.DataFrame(columns | {"volume": rng.integers(500, 1500, close.size)}, index).round(2).reset_index()


def by_session(frame):
    return frame.groupby([frame["time"].dt.normalize(), "symbol"])


def agrees(market, name, expected):
    np.testing.assert_allclose(table(market, name), expected.unstack(), rtol=2e-3, atol=2e-6)


def off_hours(frame, *times):
    rows = by_session(frame).head(1)
    return pd.concat(
        rows.assign(time=rows["time"].dt.normalize() + pd.Timedelta(f"{time}:00"), close=70.0, high=70.0, volume=9)
        for time in times
    )


FRAME = minutes()


@pytest.fixture(scope="module")
def plain():
    return imported(FRAME)


@pytest.mark.parametrize("spans", [US, CHINA])
def test_the_standard_fields(spans):
    frame = minutes(spans=spans)
    market = imported(frame)

    def fields(bars):
        close, volume, returns = bars["close"], bars["volume"], bars["close"].pct_change()
        variance = (returns**2).sum()
        values = {
            "open": bars["open"].iloc[0],
            "high": bars["high"].max(),
            "low": bars["low"].min(),
            "close": close.iloc[-1],
            "volume": volume.sum(),
            "vwap": np.average((bars["high"] + bars["low"] + close) / 3, weights=volume),
            "realized_volatility": variance**0.5,
            "realized_skewness": returns.count() ** 0.5 * (returns**3).sum() / variance**1.5,
            "realized_kurtosis": returns.count() * (returns**4).sum() / variance**2,
            "downside_share": (returns[returns < 0] ** 2).sum() / variance,
            "first30_return": close.iloc[5] / bars["open"].iloc[0] - 1,
            "last30_return": close.iloc[-1] / close.iloc[-7] - 1,
            "first30_volume_share": volume.iloc[:6].sum() / volume.sum(),
            "last30_volume_share": volume.iloc[-6:].sum() / volume.sum(),
            "volume_concentration": ((volume / volume.sum()) ** 2).sum(),
            "price_volume_corr": close.corr(volume),
            "return_volume_corr": returns.corr(volume),
        }
        return pd.Series(values)

    for name, expected in by_session(frame).apply(fields).items():
        agrees(market, name, expected)
    assert noted(market, "09:30-16:00, each bar stamped by its start" if spans is US else "09:30-11:30,13:00-15:00")


def test_the_three_worked_sessions(shared):
    rows = pd.read_parquet(
        shared / "market/minutes/us-5min.parquet", filters=[("symbol", "in", ["AAPL", "AMD", "NVDA"])]
    )
    market = imported(rows, session_fields={"sd": "std(returns)"})
    for (symbol, day), worked in {
        ("AAPL", "2025-06-02"): (200.28, 202.13, 200.12, 201.79, 19744280, 201.1235, 0.0645, 0.0993),
        ("AMD", "2025-10-06"): (226.46, 226.70, 203.01, 203.64, 156894480, 211.1401, -0.9918, 0.4908),
        ("NVDA", "2025-11-28"): (179.00, 179.29, 176.50, 176.99, 75086908, 177.5716, -0.0790, 0.1863),
    }.items():
        found = [table(market, name).loc[day, symbol] for name in (*PRICES, "volume", "vwap", "last30_return", "sd")]
        np.testing.assert_allclose(np.multiply(found, [1] * 6 + [100] * 2), worked, rtol=1e-7, atol=6e-5)
    assert market.contents.record["findings"]["sessions"]["early_closes"][:3] == [
        "2025-07-03",
        "2025-11-28",
        "2025-12-24",
    ]


ZONED = FRAME["time"].dt.tz_localize("America/New_York")
LATER = minutes(start="2024-03-07")  # Summer time begins before the last day.
UTC = LATER["time"].dt.tz_localize("America/New_York").dt.tz_convert("UTC")
NEW_YORK = {"timezone": "America/New_York"}


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"time": FRAME["time"].astype(str)}, {}),
        ({"day": FRAME["time"].dt.day_name()}, {}),
        ({"time": ZONED}, {}),
        ({"time": ZONED.astype(str)}, {}),
        ({"time": FRAME["time"].dt.strftime("%m/%d/%Y %I:%M %p")}, {"date_order": "mdy"}),
        ({"time": FRAME["time"].dt.strftime("%Y%m%d  %H:%M:%S US/Eastern")}, {}),
        ({"time": FRAME["time"].dt.strftime("%Y%m%d%H%M").astype(int)}, {}),
        ({"time": (FRAME["time"] - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")}, {}),
        ({"date": FRAME["time"].dt.date, "time": FRAME["time"].dt.strftime("%Y%m%d%H%M%S000")}, {}),
        ({"date": FRAME["time"].dt.date, "time": FRAME["time"].dt.time}, {}),
        ({"date": FRAME["time"].dt.strftime("%Y%m%d"), "time": FRAME["time"].dt.strftime("%H%M%S").astype(int)}, {}),
        ({"date": FRAME["time"].dt.normalize(), "time": FRAME["time"].dt.strftime("%H%M").astype(int)}, {}),
        ({"time": FRAME["time"] + pd.Timedelta("5min")}, {}),
        ({"time": FRAME["time"] + pd.Timedelta("5min")}, {"hours": "9:30-16:00"}),
    ],
)
def test_a_time_may_be_written_in_any_way(columns, options, plain):
    assert imported(FRAME.assign(**columns), **options).fingerprint == plain.fingerprint


def test_times_in_utc_go_by_the_exchange_across_summer_time():
    expected = imported(LATER).fingerprint
    for times in (UTC, UTC.dt.strftime("%Y-%m-%dT%H:%M:%SZ"), UTC.dt.as_unit("ms").astype(int)):
        assert imported(LATER.assign(time=times), **NEW_YORK).fingerprint == expected
        with pytest.raises(UsageError, match="--timezone"):
            imported(LATER.assign(time=times))
    naive = LATER.assign(time=UTC.dt.tz_localize(None))
    assert imported(naive, file_timezone="UTC", **NEW_YORK).fingerprint == expected
    long = minutes(40, step="30min", start="2024-02-05")
    with pytest.raises(UsageError, match=r"from 2024-03-11 on.*--file-timezone"):
        imported(long.assign(time=long["time"].dt.tz_localize("America/New_York").dt.tz_convert(None)))


def test_layout_order_and_pieces_do_not_matter(plain, tmp_path, monkeypatch):
    monkeypatch.setattr(bar_file, "BARS_AT_ONCE", 100)
    for symbol, rows in FRAME.groupby("symbol"):
        pd.concat([rows[::-1], rows[:3]]).drop(columns="symbol").to_csv(tmp_path / f"{symbol}.csv", index=False)
    assert imported(tmp_path).fingerprint == plain.fingerprint
    assert imported(FRAME.pivot(index="time", columns="symbol")).fingerprint == plain.fingerprint
    twice = pd.concat([FRAME[:1].assign(close=50.5), FRAME])
    with pytest.raises(UsageError, match="A has two different bars for 2024-03-06T09:30"):
        imported(twice)
    assert imported(twice, duplicates="last").fingerprint == plain.fingerprint


def test_off_hours_rows_are_dropped_and_a_half_day_ends_early():
    half = FRAME[FRAME["time"] < "2024-03-08 13:00"]
    late = off_hours(FRAME[FRAME["time"] > "2024-03-08"], "13:00", "13:20", "15:45")
    market = imported(pd.concat([half, late, off_hours(FRAME, "04:00", "09:25", "16:00", "19:55")]))
    assert market.fingerprint == imported(half).fingerprint and noted(market, "stopped early on 2024-03-08.")
    agrees(market, "last30_return", by_session(half)["close"].agg(lambda close: close.iloc[-1] / close.iloc[-7] - 1))
    lunch = minutes(spans=CHINA)
    assert imported(pd.concat([lunch, off_hours(lunch, "12:00")])).fingerprint == imported(lunch).fingerprint


@pytest.mark.parametrize("hours", [False, True])
@pytest.mark.parametrize(
    ("spans", "text"),
    [([("09:30", "11:30"), ("13:01", "15:00")], "09:30-11:30,13:00-15:00"), ([("09:30", "16:00")], "09:30-16:00")],
)
def test_the_bar_of_an_auction_counts(spans, text, hours):
    frame = minutes(2, spans, "1min")
    market = imported(frame, hours=text if hours else None)
    agrees(market, "volume", by_session(frame)["volume"].sum())
    assert noted(market, f"{text}, each bar stamped by its {'end' if spans[1:] else 'start'}, and dropped 0 ")


def test_changing_a_later_bar_changes_no_earlier_field():
    frame = minutes(24, step="30min")
    before = imported(frame)
    for row in np.random.default_rng(0).choice(np.arange(26, len(frame)), 4):
        changed = frame.copy()
        changed.loc[row, [*PRICES, "volume"]] *= [2, 2, 2, 2, 1000]
        after, days = imported(changed), row // 26
        assert after.head(days).fingerprint == before.head(days).fingerprint
        assert after.head(days + 1).fingerprint != before.head(days + 1).fingerprint


def test_beside_daily_prices_the_fields_take_their_basis(plain, tmp_path):
    daily = by_session(FRAME).agg({"close": "last", "volume": "sum"}).reset_index().rename(columns={"time": "date"})
    daily = daily.assign(close=daily["close"] * 4, volume=daily["volume"] / 4)
    fields = {"noon": "last(where(close, minute <= 150))", "peak": "max(volume)"}
    market = stored(tmp_path / "market", FRAME, daily, session_fields=fields)
    assert "open" not in market.fields and [market.fields[name].price_power for name in fields] == [1, -1]
    np.testing.assert_allclose(market.matrix("vwap"), 4 * plain.matrix("vwap"), rtol=1e-6)
    agrees(market, "noon", 4 * by_session(FRAME)["close"].agg(lambda close: close.iloc[29]))
    agrees(market, "peak", by_session(FRAME)["volume"].max() / 4)
    with pytest.raises(UsageError, match="Spell them alike"):
        stored(tmp_path / "other", FRAME, daily.assign(symbol=daily["symbol"] + ".N"))


def test_appended_bars_go_on_with_the_same_hours_and_formulas(tmp_path):
    frame, options = LATER.assign(time=UTC), {"session_fields": {"swing": "std(returns)"}, **NEW_YORK}
    stored(tmp_path / "market", frame[:312], **options)
    with pytest.raises(UsageError, match="600 seconds long"):
        stored(tmp_path / "market", frame[frame["time"].dt.minute % 10 == 0], append=True)
    assert stored(tmp_path / "market", frame[156:], append=True).fingerprint == imported(frame, **options).fingerprint


def test_declared_fields():
    formulas = {
        "heavy": ("v = volume > 1.2 * mean(volume); sum(v * returns)",
                  lambda b, r: r[b.volume > 1.2 * b.volume.mean()].sum()),
        "echo": ("corr(returns, delay(returns, 2))", lambda b, r: r.corr(r.shift(2))),
        "lean": ("skewness(log(volume / max(volume)))", lambda b, r: np.log(b.volume).skew() * 76 / (78 * 77) ** 0.5),
        "spread": ("mean((ask - close) / close)", lambda b, r: (0.02 / b.close).mean()),
        "ups": ("sum(returns > 0 && !(minute < 60) ? 1 : 0)", lambda b, r: (r.iloc[11:] > 0).sum()),
    }  # fmt: skip
    frame = FRAME.assign(ask=FRAME["close"] + 0.02)
    market = imported(frame, session_fields={name: text for name, (text, _) in formulas.items()})
    for name, (_, compute) in formulas.items():
        agrees(market, name, by_session(frame).apply(lambda bars, f=compute: f(bars, bars["close"].pct_change())))


@pytest.mark.parametrize(
    ("name", "formula", "cause"),
    [
        ("x", "close / open", "must reduce the bars"),
        ("x", "sum(volume > 1000)", "level of prices or volumes"),
        ("x", "sum(close ^ 2)", "free of both"),
        ("x", "sum(delay(returns, -1))", "from 0"),
        ("x", "sum(bid)", "no 'bid'"),
        ("x", "meen(close)", 'Did you mean "mean"'),
        ("x", "sum(close", "Close every bracket"),
        ("close", "last(close)", "cannot be called"),
    ],
)
def test_a_wrong_formula_is_refused(name, formula, cause):
    with pytest.raises(UsageError, match=cause):
        imported(FRAME[:156], session_fields={name: formula})


@pytest.mark.parametrize("spelling", ["spread", "Spread"])
def test_a_bar_column_is_per_share_however_it_is_spelt(spelling):
    frame = FRAME.assign(Spread=FRAME["close"] / 1000)
    market = imported(frame, session_fields={"cost": "mean(spread)"}, per_share=[spelling])
    assert market.fields["cost"].price_power == 1
