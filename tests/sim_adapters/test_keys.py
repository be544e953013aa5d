"""What format 1 hashed must hash the same for ever, whatever fields the models gain."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np

from agonalpha import Alpha, Pnl, Record, Report, Review, Settings
from sim_adapters.base_model import added_field
from sim_adapters.keys import request_key
from tests.support.commands import ROOT

RUN = ROOT / "tests/assets/format-1/run"
KEYS = """
    07b1bff4 0df77a0f 1272d994 28ce09d9 39c7ccab 3dcad17c 51fce620 67a6d118 6b4fe9a6 7de243a2 7f84ab31 841e0825
    84aa3409 8d37a4bd a0e5183b c355725a cb9dd91f cd30ff37 ce8ca7f5 d46973a9 d977aebc da14a253 fa3ac82c
"""


def test_the_stored_simulations_of_format_1_keep_their_keys_and_their_text(tmp_path):
    with closing(sqlite3.connect(shutil.copy(RUN / "run.db", tmp_path))) as db:
        stored = dict(db.execute("SELECT request, result FROM steps WHERE kind = 'simulation'"))
    records = [Record.model_validate_json(text) for text in stored.values()]
    assert {request_key(record.alpha): record.model_dump_json() for record in records} == stored
    assert sorted(key[:8] for key in stored) == KEYS.split()


def test_the_stored_reports_and_reviews_of_format_1_are_written_again_byte_for_byte():
    for model, name in (Report, "report.json"), (Review, "review.json"):
        texts = [path.read_text(encoding="utf-8") for path in RUN.glob(f"nodes/*/{name}")]
        assert len(texts) == 3
        assert [model.model_validate_json(text).model_dump_json(indent=1) + "\n" for text in texts] == texts


def test_a_later_setting_changes_a_key_only_where_it_is_used():
    class LaterSettings(Settings):
        max_trade: bool = added_field(False)

    class LaterAlpha(Alpha):
        settings: LaterSettings

    today = request_key(Alpha(expression="close", settings=Settings()))
    assert request_key(LaterAlpha(expression="close", settings=LaterSettings(max_trade=False))) == today
    assert request_key(LaterAlpha(expression="close", settings=LaterSettings(max_trade=True))) != today


def test_pnl_on_other_dates_is_zero_where_it_has_none():
    days = np.arange("2020-01-01", "2020-01-06", dtype="datetime64[D]")
    assert Pnl(days[[0, 2, 3]], np.float32([1, 2, 3])).on(days[1:]).tolist() == [0, 2, 3, 0]
