import asyncio
import re

import pytest

from agonalpha import PauseError, UsageError, open_run
from agonalpha.store.writer import writing
from agonalpha.verify import verify
from agonalpha.web import radial
from tests.agonalpha.web.runs import Page, run_from_log, visiting
from tests.support.commands import frozen_files
from tests.support.stage import LOGIN, staged
from tests.support.toy import ToyProposer, ToySimulator, toy_search

PAGES = ("/", "/alphas", "/nodes", "/nodes/0001")


async def pages(folder, *paths):
    async with visiting(folder) as client:
        responses = [await client.get(path) for path in paths]
    assert [response.status_code for response in responses] == [200] * len(paths)
    return [Page(response.text) for response in responses]


async def test_every_page_of_results_says_that_the_market_is_synthetic_and_what_was_tested(model_run):
    with open_run(model_run) as run:
        verdict = run.findings()["verdict"]
    for page in await pages(model_run, *PAGES):
        assert "synthetic market" in page.text
        assert verdict in page.text


async def test_the_overview_shows_the_tree_the_budget_and_the_spend(model_run):
    [page] = await pages(model_run, "/")
    with open_run(model_run) as run:
        status, best = run.status(), run.leaders(1)[0]
    assert len(page.find("circle", "mark")) == 5
    assert len(page.find("circle", "mark accepted")) == status["accepted"] > 0
    labels = [
        mark["aria-label"]
        for mark in page.find("a")
        if mark.get("href") == f"/nodes/{best['node']}" and "aria-label" in mark
    ]
    assert labels[0].startswith(f"{best['node']}: score {best['score']:.2f}")
    assert {"max": "4", "value": "4"} in page.find("progress")
    used = status["spend"]["roles"]["reviewer"]
    assert f"reviewer {used['calls']} {used['input_tokens']:,}" in page.text


async def test_a_node_shows_its_evidence_its_tournament_its_calls_and_why_its_parent_was_chosen(model_run):
    with open_run(model_run) as run:
        row = next(run.node(each["id"]) for each in run.nodes() if each["depth"] == 2)
        artifact, calls = run.artifact(row["id"]), run.calls(row["id"])
    [page] = await pages(model_run, f"/nodes/{int(row['id'])}")
    assert row["expression"] in page.text
    assert len(page.find("span", "chip")) == len(artifact.report.trials)
    assert len(page.find("td", "onward")) == sum(bool(trial.revises) for trial in artifact.report.trials) > 0
    assert page.find("span", "chip won")[0]["aria-label"].startswith(artifact.report.winner.trial)
    assert page.find("path", "area lead")
    assert page.find("path", "area loss")
    assert f"Verdict {artifact.review.verdict} by local-model" in page.text
    assert all(call.name in page.text for call in calls)
    assert " ".join(calls[0].request.instructions.split()) in page.text
    assert f"root could take no new child, so on to {row['parent']}" in page.text


async def test_the_alphas_page_has_each_curve_and_each_correlation(model_run):
    [page] = await pages(model_run, "/alphas")
    with open_run(model_run) as run:
        found = run.findings()
    names, matrix = found["correlations"]["nodes"], found["correlations"]["matrix"]
    expected = [
        f"{a} and {b}: {value:.2f}"
        for a, row in zip(names, matrix, strict=True)
        for b, value in zip(names, row, strict=True)
    ]
    assert [cell["aria-label"] for cell in page.find("rect")] == expected
    assert len(page.find("path", "thin")) == len(found["portfolio"]["members"]) > 0
    assert len(page.find("path")) == len(found["portfolio"]["members"]) + 1 + len(names)
    assert page.text.count("optimistic") > len(names)


async def test_it_only_reads_and_answers_only_to_its_own_name(model_run):
    before = (model_run / "run.db").read_bytes(), frozen_files(model_run)
    async with visiting(model_run) as client:
        for host, status in (("localhost:1", 200), ("rebound.invalid", 400), ("127.0.0.1.rebound.invalid", 400)):
            response = await client.get("/", headers={"Host": host})
            assert (response.status_code, "secret-market" in response.text) == (status, status == 200)
        for method in ("POST", "PUT", "DELETE"):
            assert (await client.request(method, "/nodes/0001")).status_code == 405
        wrong = {
            "/nodes/99": 404,
            "/static/..%2Fapp.py": 404,
            "/docs": 404,
            "/nodes?order=id": 400,
            "/nodes?page=0": 400,
        }
        for path, status in (wrong | dict.fromkeys(PAGES, 200)).items():
            response = await client.get(path)
            assert (response.status_code, response.headers["Content-Type"][:9]) == (status, "text/html")
            assert response.headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
        assert "0 nodes" in Page((await client.get("/nodes", params={"q": "%' OR 1=1 --"})).text).text
    assert before == ((model_run / "run.db").read_bytes(), frozen_files(model_run))


async def test_an_unchanged_page_is_not_made_again(tmp_path):
    (await toy_search(tmp_path)).close()
    async with visiting(tmp_path) as client:
        known = {"If-None-Match": (await client.get("/")).headers["ETag"]}
        assert (await client.get("/", headers=known)).status_code == 304
        (await toy_search(tmp_path, nodes=2)).close()
        assert (await client.get("/", headers=known)).status_code == 200


async def test_an_empty_paused_or_crashed_run_says_so(tmp_path):
    class Spent(ToySimulator):
        async def result(self, handle):
            raise PauseError("The quota is spent.")

    async with visiting(tmp_path) as client:
        assert "There is no run in" in (await client.get("/")).text
    with pytest.raises(PauseError):
        await toy_search(tmp_path, Spent())
    overview, alphas, nodes, node = await pages(tmp_path, *PAGES)
    assert all("Paused. The quota is spent." in page.text for page in (overview, alphas, nodes, node))
    assert (len(overview.find("circle", "pending")), "No node has completed" in overview.text) == (1, True)
    assert "No alpha has been accepted" in alphas.text
    async with writing(tmp_path) as writer:
        writer.set_meta(serving=True, openings=[{"time": "2024-05-06", "simulations": 1, "nodes": 0}])
    for page in await pages(tmp_path, *PAGES):
        assert "Crashed." in page.text
        assert "after its hold-out was opened on 2024-05-06" in page.text


async def test_a_fabricated_report_is_marked_and_its_figures_are_not_shown_as_results(tmp_path):
    (await toy_search(tmp_path, proposer=ToyProposer(rationale="It has a Sharpe of 9.87."))).close()
    overview, node = await pages(tmp_path, "/", "/nodes/0001")
    assert overview.find("circle", "fabricated")
    assert "found this report fabricated" in node.text
    assert not node.find("table", "yearly")


async def test_a_large_tree_from_a_log_draws_every_node_and_marks_the_pending_and_the_best(tmp_path):
    folder = await run_from_log(tmp_path / "run", 1500)
    overview, _, listing, last, node = await pages(folder, "/", "/alphas", "/nodes", "/nodes?page=15", "/nodes/0001")
    with open_run(folder) as run:
        best = max(run.nodes(), key=lambda row: row["score"] or 0)
    marks = overview.find("circle", "mark")
    assert len(marks) < radial.MOST_MARKS + 10
    assert len(marks) + sum(path["d"].count("M") for path in overview.find("path", "speck")) == 1501
    assert len(overview.find("circle", "pending")) == 10
    assert any(link.get("href") == f"/nodes/{best['id']}" for link in overview.find("a"))
    assert re.search(rf"Drawdown {best['id']} {best['parent']} {best['score']:.2f}", listing.text)
    assert "Page 15 of 15" in last.text
    assert all("made from a log" in page.text for page in (overview, node))


async def test_a_run_on_brain_has_pages_with_yearly_tables(tmp_path, monkeypatch):
    for name, value in (LOGIN | {"AGONALPHA_STATE_DIR": str(tmp_path / "state")}).items():
        monkeypatch.setenv(name, value)
    async with staged() as stage:
        run = await stage.search(tmp_path / "run", ToyProposer({"0001": ["-rank(a)", "rank(b)"]}, revising=False))
        years = [str(row.year) for row in run.artifact(1).report.winner.evidence.record.yearly]
        heard = len(stage.heard)
        *_, node = await pages(run.path, *PAGES)
        assert years
        assert all(year in node.text for year in years)
        assert "Deflated Sharpe" in node.text
        assert not await asyncio.to_thread(lambda: [each for each in verify(run.path) if each.problems])
        with pytest.raises(UsageError, match="would spend your quota"):
            next(verify(run.path, resimulate=True))
        assert len(stage.heard) == heard
