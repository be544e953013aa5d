import asyncio
import json
import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from filelock import FileLock

import agonalpha
from sim_adapters.errors import StopError, UsageError
from sim_adapters.importer import run
from sim_adapters.importer.destination import LOCK
from sim_adapters.importer.open import open_market
from sim_adapters.market import store
from sim_adapters.market.store import StoreWriter
from tests.sim_adapters.importer.frames import bars, imported, noted, saved, snapshot, stored, table, with_range
from tests.support.commands import command, command_json, run_main
from tests.support.processes import Forked

FORMAT_1 = Path(__file__).parents[2] / "assets" / "format-1" / "market"
SEAL, CUT = date(2020, 6, 1), "2020-07-01"
REPORTS = "symbol,known,sales\nS00,2020-02-03,1\nS01,2020-06-15,2\nS01,2020-07-15,3\n"


def history():
    """A split, a splice, a late listing, a delisting, a change of sector and a vector."""
    frame = with_range(bars()).assign(sector="Tech", news=[[1.0, 2.0], [], [3.0]] * 320)
    frame.loc[(frame["symbol"] == "S02") & (frame["date"] > "2020-03-02"), ["open", "high", "low", "close"]] *= 20
    frame["adj_close"] = frame["close"] * np.where(frame["date"] < "2020-02-03", 0.75, 1)
    frame.loc[(frame["symbol"] == "S01") & (frame["date"] > "2020-07-20"), "sector"] = "Energy"
    frame = frame[(frame["symbol"] != "S03") | (frame["date"] > "2020-07-10")]
    return frame[(frame["symbol"] != "S04") | (frame["date"] < "2020-05-01")]


@pytest.mark.parametrize("start", ["2020-01-01", CUT], ids=["whole history", "one shared day"])
def test_appending_equals_importing_everything(start, tmp_path):
    frame, out = history(), tmp_path / "market"
    reports = pd.read_csv(saved(tmp_path / "reports.csv", REPORTS))
    before = stored(out, frame[frame["date"] <= CUT], reports, holdout_start=SEAL)
    after = stored(out, frame[frame["date"] >= start], reports[reports["known"] >= start], append=True)
    whole = stored(tmp_path / "whole", frame, reports, holdout_start=SEAL)
    assert after.head(before.shape[0]).fingerprint == before.fingerprint == whole.head(before.shape[0]).fingerprint
    assert (after.symbols, after.fields, after.holdout_start) == (whole.symbols, whole.fields, SEAL)
    for name in set(whole.fields) - {"news"}:
        np.testing.assert_allclose(after.matrix(name), whole.matrix(name), rtol=1e-5, atol=1e-6, err_msg=name)
    assert all(map(np.array_equal, after.vector("news"), whole.vector("news")))
    assert np.array_equal(after.universe("TOP3"), whole.universe("TOP3")) and noted(after, "Spliced 1 break")


def test_appending_keeps_the_seal_the_groups_and_the_basis(tmp_path):
    frame, out = bars(), tmp_path / "market"
    before = stored(out, frame[frame["date"] <= CUT], groups=saved(tmp_path / "g.csv", "symbol,sector\nS00,A\nS01,B\n"))
    split = frame.assign(close=frame["close"] / 4, volume=frame["volume"] * 4, symbol=frame["symbol"].str.lower())
    with pytest.raises(UsageError, match="--same-basis"):
        stored(out, split[split["date"] > CUT], append=True)
    with pytest.raises(UsageError, match="sealed from"):
        stored(out, split, append=True, holdout_start=date(2020, 8, 3))
    after = stored(out, split, append=True)
    assert after.holdout_start == before.holdout_start and after.periods().search == before.periods().search
    for name in ("close", "volume", "returns"):
        assert table(after, name).equals(table(open_market(frame), name))
    assert after.matrix("sector")[-1, :2].tolist() == [0, 1] and noted(after, "rescaled")
    with pytest.raises(UsageError, match="no day to append"):
        stored(out, split, append=True)


def test_a_field_that_was_set_aside_stays_so_on_appending(tmp_path):
    frame = bars(30)
    frame["target"] = frame.groupby("symbol")["close"].pct_change().shift(-30)
    stored(tmp_path / "market", frame[:-60])
    market = stored(tmp_path / "market", frame[-90:], append=True)
    assert "target" not in market.fields and noted(market, "Set aside target")


def test_a_failed_import_changes_nothing(tmp_path, monkeypatch):
    stored(tmp_path / "market", bars())
    saved(tmp_path / "mine" / "notes.txt", "mine")
    saved(tmp_path / "other" / "market.json", "{}")
    before = snapshot(tmp_path)
    for out, options, message in [
        ("market", {}, "--append"),
        ("market", {"replace": True, "allow": ["nothing"]}, "no such field"),
        ("market", {"replace": True, "memory": 0.1}, "--memory"),
        ("mine", {"replace": True}, "left alone"),
        ("mine/notes.txt", {}, "left alone"),
        ("other", {"replace": True}, "no market's arrays"),
        ("new/deep", {"splice": ["nonsense"]}, "--splice"),
    ]:
        with pytest.raises(UsageError, match=message):
            stored(tmp_path / out, bars(seed=1), **options)

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(store.os, "fsync", full)
    with pytest.raises(StopError, match="No space left"):
        stored(tmp_path / "market", bars(seed=1), replace=True)
    assert snapshot(tmp_path) == before and not (tmp_path / "new").exists()


def import_and_die(*arguments):
    StoreWriter.commit = lambda *_: psutil.Process().kill()
    run_main("data", "import", *arguments)


def test_a_killed_import_leaves_the_market_whole(tmp_path):
    out = tmp_path / "market"
    before = stored(out, bars())
    bars(30).to_parquet(tmp_path / "other.parquet")
    Forked(import_and_die, tmp_path / "other.parquet", "--out", out, "--replace").communicate()
    assert all(path.stat().st_size for path in out.glob("*.bin"))
    assert len(list(out.glob("*.bin"))) == 2 and open_market(out).fingerprint == before.fingerprint
    assert stored(out, bars(3), replace=True).shape[1] == 3
    assert before.matrix("volume").shape == (160, 6)


def test_two_imports_never_share_a_folder(tmp_path):
    with FileLock(tmp_path / LOCK), pytest.raises(StopError, match="Another import"):
        stored(tmp_path, bars())


def test_a_market_of_format_1_opens_whole():
    market = open_market(FORMAT_1)
    assert (market.shape, market.holdout_start, market.periods().search.days) == ((160, 6), SEAL, 50)
    assert market.fingerprint == "2659d0c59c2ca10a47835651f531258c75221bd16cadbb8d9a65b63634bf808f"
    assert table(market, "sales").iloc[-1].tolist()[:2] == [1, 3] and noted(market, "S02:2020-03-03")


def test_a_market_of_format_1_takes_new_days(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path / "market")
    days = pd.DataFrame({"date": ["2020-08-11", "2020-08-12"], "close": [10, 11]})
    rows = pd.concat(days.assign(symbol=f"S0{stock}") for stock in range(5))
    market = stored(tmp_path / "market", rows, append=True)
    assert market.matrix("returns")[-1, 0] == pytest.approx(0.1, abs=1e-6) and market.matrix("sales")[-1, 0] == 1


def test_days_of_only_a_few_stocks_are_not_appended(tmp_path):
    frame = bars()
    stored(out := tmp_path / "market", frame[frame["date"] < "2020-06-01"])
    before = snapshot(out)
    with pytest.raises(UsageError, match="lack 5 of the market's 6 stocks, such as S01"):
        stored(out, frame[frame["symbol"] == "S00"], append=True)
    assert snapshot(out) == before
    assert stored(out, frame[frame["symbol"] != "S00"], append=True).shape == (160, 6)


def test_a_folder_that_a_file_manager_has_opened_is_still_empty(tmp_path):
    kept = saved(tmp_path / ".DS_Store", "view")
    assert stored(tmp_path, bars()).rows == 960 and kept.read_bytes() == b"view"


def test_an_import_in_memory_counts_its_fields_and_says_when_storing_pays(tmp_path, monkeypatch):
    frame = bars().assign(**{f"x{number}": 1.0 for number in range(10)})
    limit = (run.FIXED_BYTES + 50 * len(frame)) / 1e9
    assert stored(tmp_path / "market", frame, memory=limit).rows == 960
    with pytest.raises(UsageError, match="data import"):
        imported(frame, memory=limit)
    bars().to_parquet(file := tmp_path / "prices.parquet")
    assert not noted(open_market(file), "every start")
    monkeypatch.setattr(run, "WORTH_STORING", 1000)
    assert noted(open_market(file), "every start")


def test_an_array_that_has_changed_is_refused_when_it_is_read(tmp_path):
    stored(tmp_path, bars())
    manifest = json.loads((tmp_path / "market.json").read_bytes())
    with (tmp_path / manifest["file"]).open("r+b") as file:
        file.seek(manifest["arrays"]["returns"][2] + 150 * 6 * 4)
        file.write(bytes(4))
    market = open_market(tmp_path)
    assert manifest["format"] == 2 and market.matrix("close").shape == (160, 6)
    for read in (lambda: market.head(100).matrix("returns"), lambda: stored(tmp_path, bars(days=170), append=True)):
        with pytest.raises(StopError, match="returns does not match its checksum"):
            read()


def test_an_import_never_writes_over_what_it_reads(tmp_path):
    file = saved(tmp_path / "data" / "prices.csv", bars().to_csv(index=False))
    stored(market := tmp_path / "data" / "market", file)
    before = snapshot(tmp_path)
    for source, out in ((file, file), (file, file.parent), (file.parent, file.parent), (market, market)):
        with pytest.raises(UsageError):
            stored(out, source, replace=True)
    assert snapshot(tmp_path) == before
    assert open_market(market).contents.record["sources"] == [str(file.resolve())]
    inside = saved(market / "prices.csv", file.read_text())
    assert stored(market, inside, replace=True).rows == 960 and inside.read_bytes() == file.read_bytes()


def test_a_newer_or_damaged_market_is_refused_untouched(tmp_path):
    shutil.copytree(FORMAT_1, out := tmp_path / "market")
    manifest = json.loads((out / "market.json").read_bytes())
    saved(out / "market.json", json.dumps(manifest | {"format": 3}))
    before = snapshot(out)
    for attempt in ({"append": True}, {"replace": True}, None):
        with pytest.raises(StopError, match=r"has format 3.*Upgrade"):
            stored(out, bars(), **attempt) if attempt else open_market(out)
    assert snapshot(out) == before
    saved(out / "market.json", json.dumps(manifest))
    (out / manifest["file"]).write_bytes(before[out / manifest["file"]][:-8])
    with pytest.raises(StopError, match="damaged"):
        open_market(out)
    assert stored(out, bars(), replace=True).rows == 960


def test_the_commands_work_under_a_path_with_spaces_and_chinese(tmp_path):
    frame = bars()
    file, out = saved(tmp_path / "我的 数据" / "价格 表.csv", frame.to_csv(index=False)), tmp_path / "市场 一"
    options = ("--out", out, "--holdout-start", SEAL, "--columns", "volume=ignore")
    summary = command_json("data", "import", file, *options)
    expected = {"symbols": 6, "first_date": "2020-01-01", "last_date": "2020-08-11", "rows": 960}
    assert summary.items() >= (expected | {"holdout_start": "2020-06-01"}).items()
    assert open_market(out).fingerprint == imported(frame.drop(columns="volume")).fingerprint
    text, _ = command("data", "info", out)
    assert "市场 一: 6 stocks" in text and "no open, high, low, volume" in text


def test_the_demo_is_labelled_synthetic():
    assert "demo (synthetic)" in command("data", "info")[0]
    demo = open_market()
    assert demo.synthetic and "synthetic" in repr(demo.head(10))
    assert {field.kind for field in demo.fields.values()} == {"MATRIX", "GROUP", "VECTOR"}
    listed = demo.universe("ALL")
    assert (listed[0] & ~listed[-1]).any() and (~listed[0] & listed[-1]).any()


def test_a_market_of_format_1_with_weekly_rows_opens_but_is_not_simulated(tmp_path):
    folder = tmp_path / "weekly"
    stored(folder, bars())
    manifest = json.loads((folder / "market.json").read_text(encoding="utf-8"))
    dates = (np.datetime64("2017-01-06") + 7 * np.arange(160)).astype(str).tolist()
    del manifest["checksums"], manifest["arrays"]["trading.flags"]
    (folder / "market.json").write_text(json.dumps(manifest | {"format": 1, "dates": dates}), encoding="utf-8")
    assert agonalpha.evaluate("close", folder).shape == (160, 6)
    with pytest.raises(UsageError, match="market weekly are weekly from 2017-01-06"):
        agonalpha.simulate("rank(-returns)", folder)
    with pytest.raises(UsageError, match="annualised"):
        asyncio.run(agonalpha.search({"run": tmp_path / "run", "simulator": {"market": folder}}))
