"""A run stored by each released format must open whole. The stored runs are never made anew."""

import asyncio
import json
import shutil

import pytest

from agonalpha import StopError, open_run, search
from agonalpha.verify import verify
from tests.support.commands import ROOT, frozen_files


@pytest.mark.parametrize("asset", sorted((ROOT / "tests/assets").glob("format-*")), ids=lambda path: path.name)
def test_a_stored_run_is_read_and_verified(asset, tmp_path):
    folder, expected = shutil.copytree(asset / "run", tmp_path / "run"), json.loads((asset / "run.json").read_bytes())
    with open_run(folder) as run:
        assert run.status()["simulations"] == expected["simulations"]
        assert {node: run.artifact(node).score for node in expected["scores"]} == expected["scores"]
        assert [member["expression"] for member in run.members()] == expected["portfolio"]
        assert run.findings(test=False)["portfolio"]["validation"]["days"] == 21
        assert [call.reply.text.strip() for call in run.calls(1)] == ['{"findings": []}']
        assert len(run.pnl(1)) == 50
    assert [problem for outcome in verify(folder) for problem in outcome.problems] == []
    config = {"run": folder, "budget": {"nodes": 5}, "simulator": {"market": asset / "market"}}
    with pytest.raises(StopError, match="cannot be resumed"):  # Its scores are those of an earlier backtester.
        asyncio.run(search(config))
    assert frozen_files(asset / "run").items() <= frozen_files(folder).items()
    assert [problem for outcome in verify(folder) for problem in outcome.problems] == []
