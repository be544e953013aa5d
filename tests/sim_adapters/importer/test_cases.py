"""Awkward exports, each with its right values. The other tests cover each kind with data of their own."""

import numpy as np
import pytest

from sim_adapters.errors import UsageError
from tests.sim_adapters.importer.frames import imported, noted, table

NAN = np.nan
VALUES = [
    ("bloomberg/one-field.csv", "close", "QQB US Equity", [NAN, 50.5, 51]),
    ("bloomberg/two-fields.csv", "volume", "QQB US Equity", [NAN, 300, 310]),
    ("case-tickers/prices.csv", "close", "QQpB", [25, 25.1]),
    ("event-factor/quotes.csv", "returns", "99910", [NAN, 0.01, 0.0099, 0.0098, 0.0097, 0.0096]),
    ("event-factor/stock_prices.csv", "returns", "9991", [NAN, 0.01, 0.0099, 0.0098, 0.0097, 0.0096]),
    ("exchange-series/bhav.csv", "close", "QQB", [1000, 1010]),
    ("exchange-series/bhav.csv", "volume", "QQA", [5000, 5000]),
    ("pence-volume/QQA.csv", "close", "QQA", [600, 606, 575.7, 580, 638, 640]),
    ("pence-volume/QQA.csv", "volume", "QQA", [1000] * 6),
    ("pence-volume/QQB.csv", "close", "QQB", [490, 492, 504, 507]),
    ("pence-volume/QQB.csv", "low", "QQB", [485, 488, 492, 500]),
    ("pence-volume/QQB.csv", "volume", "QQB", [1000] * 4),
    ("split-column/QQA.csv", "returns", "QQA", [NAN, 0.01, 0.0099, 0.0098]),
    ("stray-row/live-quote.csv", "close", "LIVE-QUOTE", [20.1, 20.2]),
    ("stray-row/009991.txt", "close", "009991", [10.1, 10.2]),
    ("vendor-headers/EQ040324.csv", "volume", "599991", [100]),
    ("vendor-headers/csmar.csv", "close", "009991", [10, 10.1]),
    ("vendor-headers/japan.csv", "close", "JAPAN", [101, 102]),
    ("vendor-headers/klines.csv", "amount", "KLINES", [1050, 1070]),
    ("vendor-headers/polygon.csv", "close", "QQAp", [25.1]),
    ("vendor-headers/refinitiv.csv", "close", "QQA.N", [10, 10.1]),
    ("wrds-returns/dsf.csv", "returns", "90001", [NAN, 0.01, 0.0099, 0, -0.2, 0]),
    ("wrds-returns/dsf.csv", "returns", "90002", [NAN, 0.01, 0.0099, -0.0098, -0.0099, -0.9]),
    ("wrds-returns/secd.csv", "returns", "QQA", [NAN, 0.01, 0.0099, 0]),
]


@pytest.fixture
def files(shared):
    return shared / "cases" / "files"


@pytest.mark.parametrize(("file", "field", "symbol", "expected"), VALUES)
def test_an_export_gives_its_values_without_options(file, field, symbol, expected, files):
    market = imported(files / file)
    np.testing.assert_allclose(table(market, field)[symbol], expected, rtol=1e-6, atol=5e-5)
    assert str(market.dates[0]) == ("2024-03-25" if "event" in file else "2024-03-04")


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("weekly-as-daily/prices.csv", "weekly"),
        ("subtractive-adjustment/QQA.csv", "subtracting"),
    ],
)
def test_an_export_with_false_returns_is_refused(file, cause, files):
    for options in ({}, {"duplicates": "last"}):
        with pytest.raises(UsageError, match=cause) as refusal:
            imported(files / file, **options)
        assert "--duplicates" not in str(refusal.value)


def test_the_other_exports(files):
    assert imported(files / "intraday-bars/QQA.csv").matrix("volume").tolist() == [[300], [300]]
    assert noted(imported(files / "duplicate-count/QQA.csv", duplicates="first"), "of which 1 had other values")
    assert noted(imported(files / "raw-vwap/QQA.csv"), "Set aside vwap: it is a price on another basis")
    dates = imported(files / "utc-previous-day/prices.csv").dates
    assert (str(dates[0]), str(dates[-1])) == ("2024-03-04", "2024-03-11")
    returns = table(imported(files / "return-after-gap/prices.csv"), "returns")
    assert returns.loc["2022-04-26", "Q00"] == pytest.approx(-0.402, abs=5e-4)
    assert imported(files / "bloomberg/one-field.csv", columns={"Dates": "date", "one-field": "close"}).shape == (3, 2)
    ignoring = table(imported(files / "wrds-returns/dsf.csv", columns={"RET": "ignore"}), "returns")
    assert ignoring.iloc[-1].tolist() == pytest.approx([-0.049, -0.9], abs=1e-4)
