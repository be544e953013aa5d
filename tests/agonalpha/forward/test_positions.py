import json
import shutil

import pandas as pd
import pytest
from typer.testing import CliRunner

from agonalpha import StopError, UsageError, open_run, positions, walk_forward
from agonalpha.cli.main import app
from agonalpha.forward.holdings import read_holdings
from agonalpha.forward.positions import size_orders
from agonalpha.unseen import reads_of
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.run import import_market
from tests.agonalpha.forward.conftest import DATES, prices, searched, store


def files(run):
    return {file: file.read_bytes() for file in run.rglob("*") if file.is_file() and "run.db-" not in file.name}


def test_the_daily_job(tmp_path):
    """Search, then append and ask for positions day after day. Prices are as quoted, although closes are adjusted."""
    table, folder = prices(), tmp_path / "market"
    market = store(table[table.date <= DATES[468]], folder)
    run = searched(tmp_path / "run", market)
    fresh, held = shutil.copytree(run, tmp_path / "fresh"), {}
    for day in (469, 470, 471):
        import_market([table[table.date.isin(DATES[day - 1 : day + 1])]], folder, ImportOptions(append=True))
        found = positions(run, holdings=held, capital=1e7)
        held |= {order["symbol"]: order["after"] for order in found["orders"]}
        quoted = table[table.date <= DATES[day]].groupby("symbol").close.last()
        assert found["as_of"] == str(DATES[day].date())
        assert found["age_days"] == (pd.Timestamp.today().normalize() - DATES[day]).days
        for row in found["positions"]:
            worth = held.get(row["symbol"], 0) * quoted[row["symbol"]]
            assert worth == pytest.approx(row["weight"] * 1e7, rel=0.15 if row["kept"] else 1e-4, abs=600)
    assert "days old" in found["warnings"][0]
    with open_run(run) as opened:
        assert len(found["warnings"]) == 1 + (not opened.findings()["portfolio"]["significant"])
    *_, unheld, rounded = positions(run, capital=1e3, lot=100)["warnings"]
    assert ("--holdings" in unheld, "capital is too small" in rounded) == (True, True)
    before = files(run)
    assert positions(run, holdings=held, capital=1e7) == found | {"orders": []}
    assert files(run) == before
    with open_run(run) as opened:
        assert opened.status()["holdout"]["openings"] == reads_of(market) == []
    assert not {"profit", "sharpe", "returns"} & set(json.dumps(found).split('"'))
    target = walk_forward(fresh).targets.iloc[-1]
    assert {row["symbol"]: row["weight"] for row in found["positions"]} == pytest.approx(dict(target[target != 0]))
    with pytest.raises(StopError, match="days ago"):
        positions(run, max_age=5)


def test_orders_come_in_lots_and_close_what_is_not_wanted():
    wanted = [("A", 0.5, False), ("B", -0.3, False), ("C", 0.2, True), ("E", 0.001, False)]
    rows = [{"symbol": symbol, "weight": weight, "kept": kept} for symbol, weight, kept in wanted]
    orders = size_orders(rows, {"A": 130, "C": 190, "D": -37.5, "E": 60}, {"A": 10, "B": 7, "C": 10, "E": 10}, 1e4, 100)
    assert {order["symbol"]: order["shares"] for order in orders} == {"A": 400, "B": -400, "D": 37.5, "E": -60}


@pytest.mark.parametrize(
    "text",
    [
        "symbol,shares\nS01,20000001\nS02,-300\n",
        'Positions of today\n\nTicker,Name,Qty\ns01,"One, Inc.","20,000,000"\nS02,Two,(300)\nS01,One,1\n,,\n',
        "\ufeffSymbol;Quantity;Side\r\nS01;20.000.001,0;Long\r\nS02;300;Short\r\nGONE;0;Long\r\n",
    ],
)
def test_holdings_as_people_save_them(market, tmp_path, text):
    (tmp_path / "held.csv").write_text(text, encoding="utf-8")
    assert read_holdings(tmp_path / "held.csv", market) == {"S01": 20_000_001, "S02": -300}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("symbol,weight\nS01,0.1", "columns symbol and shares"),
        ("symbol,shares\nXYZ,5", "'XYZ', which is no stock"),
        ("symbol,shares\nS01,many", "no number of shares for S01"),
        ("symbol,shares\nS01,", "no number of shares for S01"),
        ("symbol,shares\nS01,1,200", "more cells than the header"),
        ("symbol;shares\nS01;1.200", "fractions or for thousands"),
    ],
)
def test_doubtful_holdings_are_refused(market, tmp_path, text, message):
    (tmp_path / "held.csv").write_text(text, encoding="utf-8")
    with pytest.raises(UsageError, match=message):
        read_holdings(tmp_path / "held.csv", market)


def test_the_commands(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = runs()

    def command(line):
        done = CliRunner().invoke(app, [*line.split(), "--run", str(run)], catch_exceptions=False)
        assert done.exit_code == 0
        return done.stdout

    (tmp_path / "held.csv").write_text("symbol,shares\nS01,100\n")
    assert "orders, worth" in command("positions --holdings held.csv --capital 1e6 --lot 10 --out orders.csv")
    orders = pd.read_csv("orders.csv", index_col="symbol")
    assert (orders.held["S01"], set(orders.shares % 10), set(orders.as_of)) == (100, {0}, {str(DATES[-1].date())})
    listed = json.loads(command("positions --json --out weights.parquet"))["positions"]
    assert list(pd.read_parquet("weights.parquet").weight) == [row["weight"] for row in listed]
    with pytest.raises(UsageError, match="which is an input"):
        command("positions --holdings held.csv --capital 1e6 --out held.csv")
    assert "The audit passed" in command("forward --weights held.parquet --ledger ledger.jsonl")
    found = json.loads(command("forward --json"))
    assert len(pd.read_parquet("held.parquet")) == found["days"] == len(pd.read_json("ledger.jsonl", lines=True)) - 2
    (tmp_path / "calm.yaml").write_text("stages: [{years: 0.2, market: 0}]")
    assert "Synthetic worldline" in command("stress --worldline calm.yaml")
    assert "calm (synthetic)" in (run / "forward/stress.svg").read_text()
