"""A node keeps its test on unseen days when better ones push it out of the listed alphas."""

import csv
import io

from agonalpha import search
from agonalpha.web.pages import Pages
from sim_adapters.local.simulator import LocalSimulator
from tests.support.stage import invoke, planted


async def test_a_node_that_is_no_longer_listed_still_shows_its_test(tmp_path, monkeypatch):
    config = {"run": tmp_path, "workers": 1, "budget": {"nodes": 3}, "tournament": {"candidates": 2}}
    with await search(config, simulator=LocalSimulator(planted(), threads=1)) as run:
        alpha = run.findings(test=False)["alphas"][0]
        monkeypatch.setattr("agonalpha.analysis.findings.listed", lambda *_: [])
        assert Pages(run).record(alpha["node"])["judged"]["validation"] == alpha["validation"]
    sharpe = alpha["validation"]["net_sharpe"]
    assert (
        f"Net Sharpe {sharpe:.2f} in the validation" in (await invoke("show", alpha["node"], "--run", tmp_path)).stdout
    )
    await invoke("export", "--run", tmp_path, "--format", "csv", "--out", tmp_path / "nodes.csv")
    rows = csv.DictReader(io.StringIO((tmp_path / "nodes.csv").read_text(encoding="utf-8-sig")))
    assert float(next(row for row in rows if row["node"] == alpha["node"])["validation_net_sharpe"]) == sharpe
