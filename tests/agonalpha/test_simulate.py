import csv
import json

import numpy as np
import pandas as pd
import pytest
import typer
from scipy.stats import spearmanr
from typer.testing import CliRunner

import agonalpha
from agonalpha.cli.files import write_table
from agonalpha.cli.simulate import simulate
from sim_adapters.errors import UsageError
from tests.sim_adapters.local import reference
from tests.sim_adapters.local.markets import DAYS, STOCKS, noise, small_market
from tests.support.commands import command
from tests.support.markets import write_market

REVERSAL = "-ts_sum(returns, 5)"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("市场 a")
    write_market(folder, STOCKS, DAYS)
    return folder


def invoke(*arguments):
    app = typer.Typer()
    app.command()(simulate)
    return CliRunner().invoke(app, arguments)


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_the_command_shows_a_record_and_writes_what_python_gives(store, tmp_path):
    files = {"signal": tmp_path / "s.parquet", "weights": tmp_path / "w.csv", "pnl": tmp_path / "p.CSV"}
    options = [part for name, path in files.items() for part in (f"--{name}", path)]
    out, _ = command("simulate", "--market", store, "--decay", 3, "--cost-bps", 2, *options, "--", REVERSAL)
    found = agonalpha.simulate(REVERSAL, store, decay=3, cost_bps=2)
    for shown in ("universe ALL", "2004", "LOW_FITNESS", f"{found.metrics.pnl:,}", f"Rank IC {found.rank_ic:.4f}"):
        assert shown in out
    assert f"net of 2 bp a dollar traded: {found.net_sharpe:.2f}" in out
    np.testing.assert_array_equal(pd.read_parquet(files["signal"]).set_index("date"), found.signal)
    np.testing.assert_array_equal(pd.read_csv(files["weights"], index_col="date").astype("f4"), found.weights)
    pnl = pd.read_csv(files["pnl"], index_col="date", parse_dates=True)
    assert (list(pnl.columns), list(pnl.index)) == ([f"'{REVERSAL}"], list(found.pnl.index))
    np.testing.assert_allclose(pnl.iloc[:, 0], found.pnl)


def test_a_file_gets_a_line_each_in_order_whatever_the_hash_seed_and_threads(store, tmp_path):
    texts = [f"group_rank(ts_mean(returns, {days}), sector) + zscore(volume / adv20)" for days in range(2, 12)]
    texts[3:5] = "rank(clsoe)", "rank(close)"
    (tmp_path / "a.txt").write_text("\r\n".join(texts), encoding="utf-8-sig")
    arguments = "simulate", "--market", store, "--json", "--file", tmp_path / "a.txt", "--end", "2005-06-01"
    first, second = (command(*arguments, status=1, env={"PYTHONHASHSEED": seed})[0] for seed in "12")
    found = lines(first)
    assert first == second
    assert [line["expression"] for line in found] == texts
    assert "close" in found[3]["error"]["message"]
    assert ["hold-out" in found[4]["warnings"][0], "Rescaling" in found[4]["warnings"][1]] == [True, True]
    with pytest.warns(UserWarning, match="hold-out"):
        alone = agonalpha.simulate(texts[-1], store, end="2005-06-01")
    assert found[-1]["is"].items() >= alone.metrics.model_dump().items()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--universe", "SP500"], "TOP1000"),
        (["--neutralization", "sektor"], "SECTOR"),
        (["--truncation", "8"], "truncation"),
        (["--truncation", "nan"], "truncation"),
        (["--delay", "-1"], "delay"),
        (["--start", "03/04/2004"], "YYYY-MM-DD"),
        (["--start", "2004"], "YYYY-MM-DD"),
        (["--start", "2005-01-01", "--end", "2004-06-01"], "No trading day"),
        (["--end", "1990-01-01"], "runs from 2004-01-01"),
        (["--cost-bps", "-1"], "basis points"),
        (["--capital", "0"], "capital"),
        (["--borrow-bps", "nan"], "borrow_bps"),
        (["--price-limit", "-10"], "price_limit"),
        (["--pnl", "out.xlsx"], ".parquet or .csv"),
        (["--pnl", "no/such/out.csv"], "no folder"),
        (["--pnl", "a.csv", "--weights", "a.csv"], "a file of its own"),
        (["--signal", "a.csv", "close"], "one expression"),
    ],
)
def test_a_wrong_option_is_named(store, options, named):
    error = invoke("returns", "--market", str(store), *options).exception
    assert isinstance(error, UsageError)
    assert named in str(error)


def test_the_demo_is_labelled_synthetic():
    assert "demo (synthetic)" in invoke("returns").stdout
    assert lines(invoke("returns", "--json").stdout)[0]["synthetic"]
    assert "synthetic" in repr(agonalpha.simulate("returns"))


def test_a_symbol_that_looks_like_a_formula_stays_text_in_csv(tmp_path):
    frame = pd.DataFrame([[1.0, np.nan, -2.0]], pd.to_datetime(["2020-01-02"]), ["=cmd()", 'a,"b', "date"])
    write_table(frame, tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8", newline="") as file:
        assert list(csv.reader(file)) == [["date", "'=cmd()", 'a,"b', "date"], ["2020-01-02", "1", "", "-2"]]


@pytest.mark.filterwarnings("ignore:This simulation reads")
@pytest.mark.parametrize("delay", [0, 2])
def test_rank_ic_and_the_net_sharpe_agree_with_plain_ones(delay):
    returns = small_market().matrix("returns")
    x = np.round(noise() + 20 * np.roll(returns, -delay - 1, axis=0))
    x[noise(2) > 1] = np.nan
    market = small_market(x=x)
    found = agonalpha.simulate("x", market, universe="TOP40", delay=delay, cost_bps=30, end=market.dates[319])
    signal = np.where(market.universe("TOP40"), x, np.nan)
    daily = [spearmanr(signal[day - delay - 1], returns[day], nan_policy="omit")[0] for day in range(80, 320)]
    np.testing.assert_allclose(found.daily_rank_ic, daily, atol=1e-6)
    assert found.rank_ic == pytest.approx(np.mean(daily), abs=6e-5)
    held = reference.held(reference.weights_of(x, market.universe("TOP40"), np.zeros(x.shape), 0.08), delay)
    _, profit, amount = reference.traded(held, market.matrix("close"))
    assert found.net_sharpe == pytest.approx(reference.sharpe((profit - amount * 0.003)[80:320]), abs=0.006)
    assert found.record.score == found.net_sharpe
    assert list(found.yearly.index) == [2004, 2005]


def test_a_formula_in_a_dialect_is_simulated_and_analyzed_as_its_translation():
    market, formula, meaning = small_market(), "Ref($close, 5) / $close", "ts_delay(close, 5) / close"
    assert agonalpha.translate(formula, "qlib") == meaning
    assert agonalpha.simulate(formula, market, dialect="qlib").record == agonalpha.simulate(meaning, market).record
    sheet = agonalpha.analyze(formula, market, dialect="qlib")
    assert sheet.figures["ic"] == agonalpha.analyze(meaning, market).figures["ic"]


def test_a_table_of_closes_alone_can_be_simulated_and_its_notes_are_shown():
    wide = agonalpha.evaluate("close", small_market())
    wide.iloc[200:, 0] *= 50
    with pytest.warns(UserWarning) as shown:
        found = agonalpha.simulate("-returns", wide.stack().dropna().rename("close").reset_index())
    assert any("Spliced" in str(warning.message) for warning in shown)
    assert found.metrics.long_count > 20
