import asyncio
import json
import re
import sys
from urllib.parse import urlencode

import pytest

from agonalpha import Candidate, PauseError, Trial, UsageError, open_run
from agonalpha.store.writer import writing
from agonalpha.verify import verify
from agonalpha.verify.replay import make_run, read_log
from agonalpha.web import bracket, radial
from agonalpha.web.access import token_for
from agonalpha.wording import reasons
from tests.agonalpha.web.runs import TOKEN, Page, pages, run_from_log, visiting
from tests.support.commands import frozen_files
from tests.support.runs import problems
from tests.support.stage import staged, use_dummy_login
from tests.support.toy import ToyProposer, ToySimulator, toy_search

PAGES = ("/", "/alphas", "/nodes", "/portfolio", "/nodes/0001")
SMALL = {"tournament": {"candidates": 2}}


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
    assert len(page.find("td", "left")) == sum(bool(trial.revises) for trial in artifact.report.trials) > 0
    assert page.find("span", "chip won")[0]["aria-label"].startswith(artifact.report.winner.trial)
    assert page.find("path", "area lead")
    assert page.find("path", "area loss")
    assert f"Verdict {artifact.review.verdict} by local-model" in page.text
    assert all(call.name in page.text for call in calls)
    assert " ".join(calls[0].request.instructions.split()) in page.text
    assert f"root could take no new child, so on to {row['parent']}" in page.text


@pytest.mark.parametrize("child", ["0001", "0002"])
def test_a_parent_without_the_highest_bound_is_explained(child):
    step = {"node": "root", "child": child, "bounds": {"0001": 2.0, "0002": 1.0}}
    first, _ = reasons({"policy": "tree", "descent": [step], "dead_end": False, "parent": child})
    assert ("higher bound had no room" in first) == (child == "0002")


def test_a_bracket_joins_each_trial_to_what_it_is_a_version_of_and_nothing_else():
    def trial(name, revises=None, origin=None):
        number, candidate = int(name[4]), Candidate(expression=name, derives_from=origin)
        return Trial(id=name, pass_number=number, revises=revises, candidate=candidate, fate="eliminated")

    first = [trial("pass1/slot1"), trial("pass1/slot2", None, "0007/pass2/slot1")]
    second = [trial("pass2/slot1", "pass1/slot1"), trial("pass2/slot2", None, "new")]
    third = [trial("pass3/slot1", "pass2/slot1"), trial("pass3/slot2", "pass1/slot1")]
    rows = bracket.draw([*first, *second, *third]).rows
    drawn = [
        ["".join(sorted(side[0] for side in cell.lines)) + "*" * bool(cell.trial) for cell in row.cells] for row in rows
    ]
    assert drawn == [["dr*", "lr*", "l*"], ["ru", "lr", "l*"], ["", "*", ""], ["*", "", ""]]
    assert [(row.last.id, row.source) for row in rows[2:]] == [("pass2/slot2", None), ("pass1/slot2", "0007")]


async def test_the_alphas_page_has_each_curve_and_each_correlation(model_run):
    [page] = await pages(model_run, "/alphas")
    with open_run(model_run) as run:
        found = run.findings()
    names, matrix = found["correlations"]["nodes"], found["correlations"]["matrix"]
    expected = [
        f"{a}, {b}: {value:.2f}"
        for a, row in zip(names, matrix, strict=True)
        for b, value in zip(names, row, strict=True)
    ]
    assert [cell["aria-label"] for cell in page.find("rect")] == expected
    assert len(page.find("path")) == len(names)
    assert page.text.count("optimistic") > len(names)


async def test_it_only_reads_and_answers_only_to_its_own_name(model_run):
    before = (model_run / "run.db").read_bytes(), frozen_files(model_run)
    async with visiting(model_run) as client:
        for host, status in (("localhost:1", 200), ("rebound.invalid", 400), ("127.0.0.1.rebound.invalid", 400)):
            response = await client.get("/", params={"token": TOKEN}, headers={"Host": host})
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


async def test_without_the_token_nothing_of_the_run_is_served(model_run):
    async with visiting(model_run) as client:
        [cookie] = client.cookies
        assert "httponly" in (await client.get("/", params={"token": TOKEN})).headers["Set-Cookie"].lower()
        for cookies, asked in (({}, {}), ({}, {"token": "é"}), ({}, {"token": ""}), ({cookie: TOKEN[:-1]}, {})):
            client.cookies = cookies
            for path in (*PAGES, "/pulse", "/nodes/99", "/static/none"):
                response = await client.get(path, params=asked)
                assert (response.status_code, "Set-Cookie" in response.headers) == (403, False)
                assert not re.search("secret-market|ts_mean|研究", response.text)
        assert (await client.get("/static/style.css")).status_code == 200


def test_a_token_is_kept_for_its_run_by_its_user_alone(tmp_path, monkeypatch):
    def token(user, run):
        monkeypatch.setenv("AGONALPHA_STATE_DIR", str(tmp_path / user))
        return token_for(tmp_path / run)

    assert token("me", "a") == token("me", "b/../a")
    assert len({token("me", "a"), token("me", "b"), token("you", "a")}) == 3
    assert sys.platform == "win32" or (tmp_path / "me" / "dashboard.key").stat().st_mode & 0o077 == 0
    (tmp_path / "file").touch()
    assert token("file", "a") != token("file", "a")


async def test_the_pulse_changes_only_when_the_run_does(tmp_path):
    (await toy_search(tmp_path, **SMALL)).close()
    async with visiting(tmp_path) as client:
        first = (await client.get("/pulse")).json()
        assert (await client.get("/pulse")).json() == first
        (await toy_search(tmp_path, nodes=2, **SMALL)).close()
        assert (await client.get("/pulse")).json()["version"] != first["version"]


async def test_a_search_finds_a_node_by_its_number_and_by_words_however_they_are_spaced(tmp_path):
    script = {"0001": ["ts_mean(a, 2) - b"], "0002": ["ts_mean(b,20)+ts_delta(a, 2)"], "0003": ["rank(b)"]}
    (await toy_search(tmp_path, proposer=ToyProposer(script, revising=False), nodes=3)).close()
    wanted = {
        **dict.fromkeys(("3", "003", "#3", "Node 3"), "3"),
        **dict.fromkeys(("ts_mean(a,2)", "TS_MEAN ( a , 2 )-b", "ts_mean(a,  2)"), "1"),
        **dict.fromkeys(("ts_delta ts_mean", "ts_delta(a,2)+ ts_mean"), "2"),
        "2": "21",
        "rank ts_mean": "",
        "_": "12",
    }
    listings = await pages(tmp_path, *(f"/nodes?{urlencode({'q': text, 'order': 'turnover'})}" for text in wanted))
    for (text, nodes), page in zip(wanted.items(), listings, strict=True):
        found = "".join(row["data-key"][-1] for row in page.find("tr") if "data-key" in row)
        assert (found if text == "2" else "".join(sorted(found))) == nodes, text


async def test_a_fabricated_node_of_a_replayed_run_is_never_its_best(tmp_path):
    log, events = tmp_path / "events.jsonl", [{"type": "start", "scheduler": {}}]
    for node, parent, score in (("0001", "root", 1.5), ("0002", "root", 9.0)):
        events.append({"type": "dispatch", "node": node, "parent": parent})
        events.append({"type": "complete", "node": node, "score": score, "fabricated": score == 9, "reward": 0})
    log.write_text("\n".join(map(json.dumps, events)), encoding="utf-8")
    await make_run(read_log(log), tmp_path / "run")
    overview, listing = await pages(tmp_path / "run", "/", "/nodes")
    assert "Best score 1.50 node 0001" in overview.text
    assert "9.00" not in overview.text + listing.text


async def test_an_empty_paused_or_crashed_run_says_so(tmp_path):
    class Spent(ToySimulator):
        async def result(self, handle):
            raise PauseError("The quota is spent.")

    async with visiting(tmp_path) as client:
        assert "There is no run in" in (await client.get("/")).text
    with pytest.raises(PauseError):
        await toy_search(tmp_path, Spent())
    overview, alphas, nodes, _, node = await pages(tmp_path, *PAGES)
    assert all("Paused. The quota is spent." in page.text for page in (overview, alphas, nodes, node))
    assert (len(overview.find("circle", "pending")), "No node has completed" in overview.text) == (1, True)
    assert "No alpha has been accepted" in alphas.text
    async with writing(tmp_path) as writer:
        writer.set_meta(serving=True, openings=[{"time": "2024-05-06", "simulations": 1, "nodes": 0}])
    for page in await pages(tmp_path, *PAGES):
        assert "Crashed." in page.text
        assert "after its hold-out was opened on 2024-05-06" in page.text


async def test_a_fabricated_report_is_marked_and_its_figures_are_not_shown_as_results(tmp_path):
    (await toy_search(tmp_path, proposer=ToyProposer(rationale="It has a Sharpe of 9.87."), **SMALL)).close()
    overview, node = await pages(tmp_path, "/", "/nodes/0001")
    assert overview.find("circle", "fabricated")
    assert "found this report fabricated" in node.text
    assert not node.find("table", "yearly")


async def test_a_large_tree_from_a_log_draws_every_node_and_marks_the_pending_and_the_best(tmp_path):
    folder = await run_from_log(tmp_path / "run", 500)
    overview, _, listing, last, node = await pages(folder, "/", "/alphas", "/nodes", "/nodes?page=5", "/nodes/0001")
    with open_run(folder) as run:
        best = max(run.nodes(), key=lambda row: row["score"] or 0)
    marks = overview.find("circle", "mark")
    assert len(marks) < radial.MOST_MARKS + 10
    assert len(marks) + sum(path["d"].count("M") for path in overview.find("path", "speck")) == 501
    assert len(overview.find("circle", "pending")) == 10
    assert any(link.get("href") == f"/nodes/{best['id']}" for link in overview.find("a"))
    assert re.search(rf"Drawdown {best['id']} {best['parent']} {best['score']:.2f}", listing.text)
    assert "Page 5 of 5" in last.text
    assert all("made from a log" in page.text for page in (overview, node))


async def test_a_run_on_brain_has_pages_with_yearly_tables(tmp_path, monkeypatch):
    use_dummy_login(monkeypatch, tmp_path)
    async with staged() as stage:
        run = await stage.search(tmp_path / "run", ToyProposer({"0001": ["-rank(a)", "rank(b)"]}, revising=False))
        years = [str(row.year) for row in run.artifact(1).report.winner.evidence.record.yearly]
        heard = len(stage.heard)
        *_, node = await pages(run.path, *PAGES)
        assert years
        assert all(year in node.text.split("By year")[1].split() for year in years)
        assert "Deflated Sharpe" in node.text
        assert await asyncio.to_thread(problems, run.path) == []
        with pytest.raises(UsageError, match="would spend your quota"):
            next(verify(run.path, resimulate=True))
        assert len(stage.heard) == heard
