"""The pages of a run on a local market, and the commands that they show."""

import json
import re
import shlex
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

import agonalpha
from agonalpha.cli.main import app
from agonalpha.cli.summary import draw_summary
from agonalpha.export import export
from agonalpha.web.portfolio import curve
from agonalpha.wording import EMPTY_PORTFOLIO, command
from tests.agonalpha.web.runs import Page, pages, search_planted
from tests.support.toy import ToyProposer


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
        line = re.search(r"agonalpha simulate .*?--node \d+", page.text)[0]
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


async def test_each_member_links_to_its_own_page_whose_command_gives_its_figures(local_run):
    with agonalpha.open_run(local_run) as run:
        members = run.members()
    [listing] = await pages(local_run, "/portfolio")
    links = [link["href"] for link in listing.find("a", "id")]
    assert len(links) == len(members) > 1
    for member, page in zip(members, await pages(local_run, *links), strict=True):
        line = re.search(r"agonalpha simulate .*? -- \S+", page.text)[0]
        again = json.loads(typed(line.replace(" -- ", " --json -- ")))
        assert (again["expression"], again["netSharpe"]) == (member["expression"], member["net_sharpe"])
        assert f"Net Sharpe {member['net_sharpe']:.2f}" in page.text


@pytest.mark.parametrize("combine", ["stocks", "pnl"])
async def test_the_portfolios_curve_and_tear_sheet_agree_with_its_figures_and_the_holdout_is_kept(
    local_run, tmp_path, combine
):
    folder = tmp_path / "run"
    if combine == "stocks":
        shutil.copytree(local_run, folder)
    else:
        await search_planted(folder, local_run.with_name("market"), combine="pnl")
    with agonalpha.open_run(folder) as run:
        portfolio = run.findings(test=False)["portfolio"]
        searched = portfolio["metrics"]
        sealed, sheet = await pages(folder, "/portfolio", "/portfolio/tear-sheet")
        assert "Net hold-out Sharpe \N{EN DASH} sealed" in sealed.text
        assert (
            f"The book {searched['net_sharpe']:.2f} {searched['sharpe']:.2f} {searched['net_returns']:.1%}"
            in sheet.text
        )
        with pytest.raises(agonalpha.UsageError, match="opens it"):
            agonalpha.analyze(run=run, end="2030-01-01")

        opened = run.holdout()
        assert (run.holdout(), run.holdout(cost_bps=0)["holdout"]) == (opened, opened["holdout"])
        assert len(opened["holdout"]["openings"]) == 1
        lines = {line.label: line.y for line in curve(run.reader)["curve"].series}
    later = opened["combined"]
    assert lines["Search"][-1] == pytest.approx(searched["net_returns"] * searched["days"] / 250 * 1e7, rel=0.02)
    assert np.ptp(lines["Hold-out"][[0, -1]]) == pytest.approx(
        later["net_returns"] * later["days"] / 250 * 1e7, rel=0.05
    )
    figure, alpha = f"{later['net_sharpe']:.2f}", opened["alphas"][0]
    overview, node = await pages(folder, "/", f"/nodes/{alpha['node']}")
    assert f"Its net hold-out Sharpe {figure} at 7 bp" in overview.text
    assert f"Net hold-out Sharpe {alpha['net_sharpe']:.2f}" in node.text
    for kind, only in (("html", False), ("html", True), ("markdown", False)):
        text = export(folder, kind, tmp_path / f"report.{'html' if kind == 'html' else 'md'}", metrics_only=only)
        assert f"hold-out sharpe {figure}" in Page(text.read_text(encoding="utf-8")).text.lower()
    assert f"Net Sharpe {searched['net_sharpe']:.2f} in the search period; net validation" in text.read_text("utf-8")


async def test_an_empty_portfolio_is_said_to_be_so_before_anyone_asks_for_orders(local_run, tmp_path, capsys):
    simulator = {"market": local_run.with_name("market"), "threads": 1}
    config = {"run": tmp_path, "budget": {"nodes": 1}, "simulator": simulator, "portfolio": {"classics": False}}
    with await agonalpha.search(config, proposer=ToyProposer({"0001": ["rank(noise)"]}, revising=False)) as run:
        draw_summary(run.status(), run.findings())
    [page] = await pages(tmp_path, "/portfolio")
    notes = export(tmp_path, "markdown", tmp_path.with_suffix(".md")).read_text(encoding="utf-8")
    for text in (capsys.readouterr().out, typed(command(tmp_path, "alphas")), page.text, notes):
        assert EMPTY_PORTFOLIO in " ".join(text.split())
    with pytest.raises(agonalpha.StopError, match="nothing to trade"):
        agonalpha.positions(tmp_path)
