import asyncio
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import agonalpha
from agonalpha.analysis.positions import market_of
from agonalpha.cli.data import app
from agonalpha.store.reader import stored_meta
from agonalpha.tear_sheet.signal_file import read_signal
from agonalpha.worldlines.manifest import Manifest
from sim_adapters.errors import StopError, UsageError
from sim_adapters.importer.options import ImportOptions
from tests.sim_adapters.importer.frames import bars, noted, snapshot, stored, table, wide
from tests.sim_adapters.importer.intraday.test_sessions import minutes
from tests.support.runs import problems

FRAME = bars(20)
SCORES = FRAME[["date", "symbol"]].assign(pred=np.random.default_rng(1).standard_normal(len(FRAME)).astype("f4"))


@pytest.fixture
def folder(tmp_path):
    stored(tmp_path / "market", FRAME)
    return tmp_path / "market"


def command(*arguments):
    return CliRunner().invoke(app, ["add", *map(str, arguments), "--json"], catch_exceptions=False)


def test_every_form_of_scores_gives_the_market_that_an_import_would(folder, tmp_path):
    expected = stored(tmp_path / "whole", FRAME, SCORES.rename(columns={"pred": "score"})).fingerprint
    market, before = agonalpha.open_market(folder), snapshot(folder)
    series = SCORES.set_index(["date", "symbol"])["pred"].rename_axis(["datetime", "instrument"])
    panel = agonalpha.evaluate("close", market) * 0 + wide(SCORES, "pred")
    for values in (SCORES, panel, series, series.rename(None), SCORES.rename(columns={"pred": "factor"})):
        assert agonalpha.add_field(market, values, "score").fingerprint == expected
    assert agonalpha.add_field(market.head(100).select([1, 2]), SCORES).matrix("pred").shape == (100, 2)
    assert "score" not in market.fields and snapshot(folder) == before
    SCORES.to_csv(tmp_path / "scores.csv", index=False)
    printed = json.loads(command(tmp_path / "scores.csv", "--market", folder, "--name", "score").stdout)
    assert printed["findings"]["added"] == ["score"] and agonalpha.open_market(folder).fingerprint == expected


def test_a_score_from_the_future_is_refused_and_changes_nothing(folder):
    tomorrow, before = wide(FRAME, "close").pct_change().shift(-1), snapshot(folder)
    with pytest.raises(UsageError, match=r"No field was added.*Set aside score.*return 1 day later"):
        agonalpha.add_field(folder, tomorrow, "score")
    assert snapshot(folder) == before
    with pytest.warns(UserWarning, match="Kept score as allowed"):
        assert "score" in agonalpha.add_field(folder, tomorrow, "score", allow=["score"]).fields


def test_a_score_holds_until_the_next_date_and_a_report_until_the_next_report(folder):
    weekly = wide(SCORES, "pred").iloc[10:100:5].copy()
    weekly.iloc[3, 0] = np.nan
    with pytest.warns(UserWarning, match="left out: ZZZ"):
        found = table(agonalpha.add_field(folder, weekly.assign(ZZZ=1.0), "score"), "score")
    np.testing.assert_array_equal(found, weekly.reindex(found.index[:96], method="ffill").reindex(found.index))
    reports = pd.DataFrame({"symbol": "S00", "period_end": ["2019-12-31", "2020-03-31"], "sales": [1, 2]})
    with pytest.raises(UsageError, match="--lag"):
        agonalpha.add_field(folder, reports)
    with pytest.warns(UserWarning, match="held until the next"):
        sales = table(agonalpha.add_field(folder, reports, lag=30), "sales")["S00"]
    assert sales.first_valid_index() == pd.Timestamp("2020-01-30") and sales.iloc[-1] == 2
    longer = stored(folder, bars(20, 170), append=True)
    assert longer.added == ["score", "sales"] and longer.matrix("sales")[-1, 0] == 2
    assert np.isnan(longer.matrix("score")[-1]).all() and noted(longer, "score was added")


def test_what_cannot_be_added_is_named(folder):
    agonalpha.add_field(folder, SCORES)
    for values, name, cause in [
        (SCORES, None, "--replace"),
        (SCORES, "close", "cannot be called"),
        (SCORES.assign(other=1.5), "x", "Choose one"),
        (wide(SCORES, "pred").abs(), None, "--name"),
        (SCORES.assign(symbol=SCORES["symbol"] + ".N"), "x", "Spell them alike"),
    ]:
        with pytest.raises(StopError, match=cause):
            agonalpha.add_field(folder, values, name)


def test_bars_can_be_added_to_a_daily_market(tmp_path):
    frame = minutes()
    daily = frame.groupby([frame["time"].dt.date.rename("date"), "symbol"])[["close"]].last().reset_index()
    frame.to_parquet(tmp_path / "bars.parquet")
    stored(tmp_path / "market", daily)
    command(tmp_path / "bars.parquet", "--market", tmp_path / "market", "--session-field", "swing=std(returns)")
    whole = stored(tmp_path / "whole", daily, frame, session_fields={"swing": "std(returns)"})
    assert agonalpha.open_market(tmp_path / "market").fingerprint == whole.fingerprint


def test_a_run_keeps_the_fields_that_it_began_with(folder, tmp_path):
    def search(name, nodes):
        config = {"run": tmp_path / name, "simulator": {"market": folder}, "budget": {"nodes": nodes}, "workers": 1}
        with asyncio.run(agonalpha.search(config | {"preset": "paper"})) as run:
            return len(run.tree)

    agonalpha.add_field(folder, SCORES, "first")
    nodes = search("run", 1)
    agonalpha.add_field(folder, SCORES.assign(pred=-SCORES["pred"]), "second")
    assert search("run", 2) == nodes + 1
    assert problems(tmp_path / "run", resimulate=True) == []
    agonalpha.add_field(folder, SCORES.assign(pred=SCORES["pred"] + 1), "first", replace=True)
    with pytest.raises(StopError, match="cannot be resumed: the data of"):
        search("run", 3)


def test_a_run_of_format_1_still_has_its_market(tmp_path):
    stored_run = Path(__file__).parents[1] / "assets/format-1"
    folder, run = (shutil.copytree(stored_run / name, tmp_path / name) for name in ("market", "run"))
    before = agonalpha.open_market(folder)
    wider = agonalpha.add_field(folder, agonalpha.evaluate("rank(ts_mean(returns, 60))", before), "score")
    assert wider.fingerprint != before.fingerprint == market_of(stored_meta(run), folder).fingerprint
    extended = agonalpha.extend_market(wider, Manifest(stages=[{"years": 0.02}]))
    assert "score" in extended.fields and "score" not in market_of(stored_meta(run), extended).fields


def test_scores_reach_stocks_whose_symbols_differ_only_in_case():
    frame = bars(2, 5).assign(symbol=["Bc", "BC"] * 5)
    market, scores = agonalpha.open_market(frame), frame[["date", "symbol"]].assign(pred=range(10))
    expected = wide(scores, "pred")[list(market.symbols)]
    np.testing.assert_array_equal(agonalpha.add_field(market, scores).matrix("pred"), expected)
    np.testing.assert_array_equal(read_signal(scores, "scores", market, ImportOptions())[0], expected)
