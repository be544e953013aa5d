import csv
import json
import re
import shutil

import pytest

from agonalpha import UsageError, open_run
from agonalpha.export import export
from agonalpha.export.metrics_only import COLUMNS
from tests.agonalpha.web.runs import Page, run_from_log
from tests.support.toy import ToyProposer, ToySimulator, toy_search

KINDS = ("html", "markdown", "csv", "json")


def contents(path):
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return {file.name: file.read_text(encoding="utf-8-sig") for file in files}


def test_each_format_gives_the_runs_own_figures(model_run, tmp_path):
    with open_run(model_run) as run:
        best, findings = run.leaders(1)[0], run.findings(test=False)
        report = run.artifact(best["node"]).report
    paths = {kind: export(model_run, kind, tmp_path / kind) for kind in KINDS}
    whole = json.loads(paths["json"].read_text(encoding="utf-8"))
    assert whole["findings"] == findings
    assert whole["nodes"][int(best["node"]) - 1]["report"] == report.model_dump(mode="json")
    row = list(csv.DictReader(contents(paths["csv"])["csv"].splitlines()))[int(best["node"]) - 1]
    assert (row["expression"].lstrip("'"), float(row["sharpe"]), row["synthetic"]) == (
        best["expression"],
        best["sharpe"],
        "True",
    )
    notes = contents(paths["markdown"])
    assert list(notes) == ["0001.md", "0002.md", "0003.md", "0004.md", "index.md"]
    assert f"` {best['expression']} `" in notes[f"{best['node']}.md"]
    assert all("synthetic" in text and "optimistic" in text for text in notes.values())
    page = Page(contents(paths["html"])["html"])
    assert findings["verdict"] in page.text
    ids = {f"#{attrs['id']}" for _, attrs in page.elements if "id" in attrs}
    links = {attrs[key] for _, attrs in page.elements for key in ("href", "src") if key in attrs}
    assert {"#node-0001", "#node-0004"} <= links <= ids | {"#", "data:,"}


def test_markdown_goes_into_one_file_if_one_is_named(model_run, tmp_path):
    text = export(model_run, "markdown", tmp_path / "notes.md").read_text(encoding="utf-8")
    assert "[0003](#node-0003)" in text
    assert "\n# Node 0003\n" in text


def test_a_report_with_few_nodes_in_full_links_to_no_other(model_run, tmp_path):
    page = Page(export(model_run, "html", tmp_path, top=1).read_text(encoding="utf-8"))
    [kept] = [article["id"] for article in page.find("article") if article.get("id", "").startswith("node-")]
    assert {link["href"] for link in page.find("a") if link.get("href", "").startswith("#node-")} == {f"#{kept}"}


@pytest.mark.parametrize("kind", KINDS)
def test_metrics_only_lets_out_no_word_of_the_run(model_run, tmp_path, kind):
    with open_run(model_run) as run:
        best, rows = run.leaders(1)[0], run.nodes()
    text = "".join(contents(export(model_run, kind, tmp_path / "out", metrics_only=True)).values())
    assert re.search(rf"\b{re.escape(str(best['sharpe']))}", text)
    assert "synthetic" in text
    secrets = [
        "ts_mean",
        "cmd",
        "库存",
        "研究",
        r"\u7814",
        "secret-market",
        "local-model",
        "MARKET",
        "TOP1000",
        "pass1",
    ]
    secrets += [model_run.parent.name, *(row["objection"] for row in rows if row["objection"])]
    assert [secret for secret in secrets if secret in text] == []


async def test_metrics_only_is_the_same_whatever_a_runs_expressions_words_and_paths(tmp_path):
    class Renamed(ToySimulator):
        """Gives the field b the results of a."""

        async def result(self, handle):
            result = await super().result(handle.replace("(b", "(a"))
            alpha = type(result.record.alpha).model_validate_json(handle)
            return type(result)(result.record.model_copy(update={"alpha": alpha}), result.pnl)

    found = []
    for field, words in (("a", "One idea."), ("b", "Quite another.")):
        script = {"0001": [f"rank({field})", f"zscore({field})", f"no_{field}"], "0002": [f"sign({field})"]}
        (
            await toy_search(tmp_path / words, Renamed(), ToyProposer(script, rationale=words, revising=False), nodes=2)
        ).close()
        both = [[export(tmp_path / words, kind, None, metrics_only=only) for kind in KINDS] for only in (True, False)]
        found.append([[contents(path) for path in paths] for paths in both])
    (metrics, whole), (other_metrics, other_whole) = found
    assert metrics == other_metrics
    assert all(ours != theirs for ours, theirs in zip(whole, other_whole, strict=True))
    assert tuple(json.loads(metrics[3]["metrics.json"])["nodes"][0]) == COLUMNS


def test_no_export_lands_on_the_files_of_a_run(model_run, tmp_path):
    other = shutil.copytree(model_run, tmp_path / "other")
    (tmp_path / "link.html").symlink_to(other / "run.db")
    (tmp_path / "folder").symlink_to(other / "nodes")
    own = (
        "run.db",
        "run.db-wal",
        "RUN.DB",
        "events.jsonl",
        "run.lock",
        "nodes",
        "nodes/0001/report.json",
        "x/../run.db",
    )
    for out in (*(other / name for name in own), tmp_path / "link.html", tmp_path / "folder" / "0001" / "review.json"):
        for kind in ("json", "markdown"):
            with pytest.raises(UsageError, match="among the files of the run"):
                export(model_run, kind, out)
    assert export(other, "csv", other) == other / "report.csv"


def test_markdown_replaces_an_earlier_export_whole_and_nothing_else(model_run, tmp_path):
    folder = export(model_run, "markdown", tmp_path / "notes")
    export(model_run, "markdown", folder, metrics_only=True, top=1)
    assert len(contents(folder)) == 2
    assert "ts_mean" not in str(contents(folder))
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "index.md").write_text("My own notes.", encoding="utf-8")
    with pytest.raises(UsageError, match="new or empty folder"):
        export(model_run, "markdown", tmp_path / "mine")
    assert contents(tmp_path / "mine") == {"index.md": "My own notes."}


@pytest.mark.parametrize("count", [0, 14])
async def test_a_run_from_a_log_exports_in_every_format(tmp_path, count):
    folder = await run_from_log(tmp_path / "run", count)
    for kind in KINDS:
        for only in (True, False):
            assert ("0014" in str(contents(export(folder, kind, None, metrics_only=only)))) == bool(count)
