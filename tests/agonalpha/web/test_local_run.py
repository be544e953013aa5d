"""The pages of a run on a local market, and the commands that they show."""

import json
import re
import shlex

import pytest
from typer.testing import CliRunner

import agonalpha
from agonalpha.cli.main import app
from tests.agonalpha.web.runs import pages


def typed(line, *more):
    program, *words = shlex.split(line)
    done = CliRunner().invoke(app, [*words, *more])
    assert (program, done.exit_code) == ("agonalpha", 0), done.output
    return done.stdout


async def test_the_command_on_a_nodes_page_gives_its_figures_and_so_does_its_tear_sheet(local_run):
    with agonalpha.open_run(local_run) as run:
        records = {row["node"]: run.artifact(row["node"]).report.winner.evidence.record for row in run.leaders()}
    assert len({record.alpha.settings for record in records.values()}) > 1
    for node, record in records.items():
        [page] = await pages(local_run, f"/nodes/{node}")
        assert f"Net Sharpe {record.metrics.net_sharpe:.2f} {record.metrics.sharpe:.2f} before costs" in page.text
        line = re.search(r"agonalpha simulate .*?run'", page.text)[0]
        again = json.loads(typed(line, "--json"))
        assert again["is"].items() >= record.metrics.model_dump(mode="json").items()
        assert again["settings"] == record.alpha.settings.model_dump(mode="json")
    assert json.loads(typed(line, "--json", "--cost-bps", "0"))["netSharpe"] == record.metrics.sharpe
    book = json.loads(typed(line.replace("simulate", "analyze", 1), "--json"))["books"][0]
    [sheet] = await pages(local_run, f"/nodes/{node}/tear-sheet")
    assert f"The book {record.metrics.net_sharpe:.2f} {record.metrics.sharpe:.2f}" in sheet.text
    with pytest.warns(UserWarning, match="flatter it"):
        assert agonalpha.analyze(run=local_run, node=int(node)).figures["books"][0] == book


async def test_what_is_significant_is_listed_and_filtered_with_its_reason(local_run):
    with agonalpha.open_run(local_run) as run:
        alphas = run.findings(test=False)["alphas"]
    wanted = {alpha["node"] for alpha in alphas if alpha["significant"]}
    assert 0 < len(wanted) < len(alphas)
    listing, found = await pages(local_run, "/alphas", "/nodes?kind=significant&order=net_sharpe")
    assert {row["data-key"] for row in found.find("tr") if "data-key" in row} == wanted
    assert f"Significant {len(wanted)} of {len(alphas)} listed" in listing.text
    for alpha in alphas:
        test, side = alpha["validation"], "within" if alpha["significant"] else "above"
        assert f"p = {test['p_value']:.3g}, {side} {test['level']:.3g}" in listing.text
    assert "ubmit" not in listing.text
