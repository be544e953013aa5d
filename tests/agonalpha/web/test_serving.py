"""`view`, and `verify` on a local market."""

import shutil
import signal
import sys

import httpx
import pytest

from agonalpha.verify import verify
from tests.agonalpha.web.runs import Page, address
from tests.support.commands import finish, launch
from tests.support.runs import forge, problems


def text(url):
    return Page(httpx.get(url, timeout=100, trust_env=False).text).text


def test_resimulating_finds_a_record_that_was_changed_and_sealed_again(local_run, tmp_path):
    folder = shutil.copytree(local_run, tmp_path / "run")
    assert problems(folder, resimulate=True) == []
    step = "node = '0001' AND name = 'pass1/slot1/simulate'"
    forge(folder, "steps", step, lambda row: {"pnl": row["pnl"][4:] + row["pnl"][:4]})
    *_, last = verify(folder, resimulate=True)
    assert last.problems == ["The simulation 0001/pass1/slot1/simulate, run again, differs in its daily PnL."]


@pytest.mark.skipif(sys.platform == "win32", reason="it sends SIGTERM")
def test_view_serves_a_run_until_it_is_stopped(model_run):
    process = launch("view", "--run", model_run, "--port", 0)
    try:
        assert model_run.name in text(address(process)[0])
    finally:
        process.send_signal(signal.SIGTERM)
        finish(process)
