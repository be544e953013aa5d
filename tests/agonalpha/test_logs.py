import asyncio
import logging

import pytest

from agonalpha import StopError, logs
from agonalpha.background import in_background
from tests.support.toy import ToyProposer, toy_search

SMALL = {"tournament": {"candidates": 2}}


def lines(folder):
    return (folder / "run.log").read_text(encoding="utf-8").splitlines()


async def test_the_log_names_node_and_step_and_hides_secrets(tmp_path, monkeypatch):
    class Careless(ToyProposer):
        async def revise(self, brief, survivors):
            logging.getLogger("sim_adapters.brain").warning("through http://me:pr0xy@127.0.0.1:1")
            raise KeyError("sk-d'ummy of me@example.invalid")

    monkeypatch.setenv("SOME_API_KEY", "sk-d'ummy")
    monkeypatch.setenv("BRAIN_EMAIL", "me@example.invalid")
    with pytest.raises(StopError):
        await toy_search(tmp_path, proposer=Careless(), **SMALL)
    log = lines(tmp_path)
    assert "python=" in log[0]
    assert any("node='0001' step='pass1/revise'" in line for line in log if "http://[hidden]@127.0.0.1" in line)
    assert any("Traceback" in line and "[hidden] of [hidden]" in line for line in log)
    assert not [line for line in log for secret in ("ummy", "pr0xy", "me@example", "ts_mean") if secret in line]


async def test_two_searches_keep_their_own_logs_and_only_verbose_shows_them(tmp_path, capsys):
    await asyncio.gather(*(toy_search(tmp_path / name, **SMALL) for name in "ab"))
    assert [sum("node completed" in line for line in lines(tmp_path / name)) for name in "ab"] == [1, 1]
    assert capsys.readouterr() == ("", "")
    levels = {logger: logger.level for logger in logs._LOGGERS}
    try:
        logs.show_logs()
        await toy_search(tmp_path / "c", **SMALL)
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
            logger.removeHandler(logs._terminal)
    assert "node='0001' step='pass1/slot2/simulate'" in capsys.readouterr().err


async def test_a_failure_in_the_background_cancels_nothing_and_is_raised_afterwards():
    async def fail():
        raise StopError("later")

    finished = []
    with pytest.raises(StopError, match="later"):
        async with in_background(fail):
            await asyncio.sleep(0.01)
            finished.append(True)
    assert finished
