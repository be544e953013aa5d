"""The pages and exports of the forward loop and of worldlines."""

import json
import re
import shutil
from pathlib import Path

import pytest

from agonalpha import StopError, open_run, walk_forward
from agonalpha.export import export
from agonalpha.forward.saved import STRESS, SavedReport
from agonalpha.wording import command
from tests.agonalpha.web.runs import SCRIPT, Page, pages, visiting


async def test_the_ledger_adds_up_to_the_report_and_a_day_shows_its_stocks(walked):
    folder, walk, _ = walked
    found, lines, loop = walk.summary, list(walk.ledger()), Path(walk.summary["journal"]).name
    line = next(line for line in reversed(lines) if line["fills"])
    latest, older, refits, day = await pages(
        folder,
        "/forward",
        f"/forward/{loop}?page=2",
        f"/forward/{loop}?kind=refits and changes",
        f"/forward/{loop}/{line['date']}",
    )
    assert f"Net Sharpe {found['net_sharpe']:.2f} {found['sharpe']:.2f} before costs" in latest.text
    totals = f"All {found['net_sharpe']:.2f} {found['net_returns']:.1%}"
    assert f"{totals} {found['frozen']['net_sharpe']:.2f}" in latest.text
    assert all(member["expression"] in latest.text for member in found["members"])

    def keys(page):
        return [row["data-key"] for row in page.find("tr") if "data-key" in row]

    assert keys(latest) + keys(older) == [line["date"] for line in reversed(lines)]
    assert keys(refits) == [lines[0]["date"]]
    daily = re.findall(r"\d{4}-\d\d-\d\d [a-z\d ]*?(-?\d+\.\d) bp \d", latest.text + older.text)
    assert sum(map(float, daily)) / 1e4 == pytest.approx(found["total_return"], abs=5e-4)
    assert set(keys(day)) >= line["held"].keys() | line["fills"].keys()
    symbol = max(line["fills"], key=line["fills"].get)
    assert f"{symbol} {line['fills'][symbol]:.2%} {line['held'][symbol]:.2%}" in day.text


async def test_worldlines_are_marked_synthetic_and_every_export_has_both_reports_without_a_path(walked, tmp_path):
    folder, walk, stressed = walked
    [shown] = await pages(folder, "/worldlines")
    texts = {kind: export(folder, kind, tmp_path / f"{kind}.md").read_text("utf-8") for kind in ("html", "markdown")}
    report = Page(texts["html"])
    for row in stressed.summary["worldlines"]:
        figures = [f"{row['net_returns']:.1%}", f"{row['drawdown']:.1%}", f"{row['net_sharpe']:.2f}"]
        assert all(" ".join([row["name"], *figures]) in page.text for page in (shown, report))
        assert " | ".join(figures) in texts["markdown"]
    assert all("never skill" in text for text in (shown.text, *texts.values()))
    assert not any(SCRIPT in text or str(folder.parent) in text for text in texts.values())
    assert f"Net Sharpe {walk.summary['net_sharpe']:.2f} {walk.summary['sharpe']:.2f} before" in report.text
    assert f"| All | {walk.summary['net_sharpe']:.2f} |" in texts["markdown"]
    whole = json.loads(export(folder, "json", tmp_path).read_bytes())
    assert [loop["yearly"] for loop in whole["forward"]] == [walk.summary["yearly"]]
    assert whole["stress"]["worst"] == stressed.summary["worst"]
    assert str(folder.parent) not in json.dumps([whole["forward"], whole["stress"]])


async def test_pages_follow_the_reports_and_show_no_day_beyond_them(walked, local_run, tmp_path):
    for page, name in zip(await pages(local_run, "/forward", "/worldlines"), ("forward", "stress"), strict=True):
        assert command(local_run, name) in page.text
    folder, dates = shutil.copytree(walked[0], tmp_path / "run"), [line["date"] for line in walked[1].ledger()]
    async with visiting(folder) as client:
        before = (await client.get("/pulse")).json()
        walk_forward(folder, refit=0, every=5, end=dates[20])
        assert (await client.get("/pulse")).json() != before
        [loop] = (each.name for each in (folder / "forward").iterdir() if each.is_dir())
        for path, status in {f"{loop}/{dates[20]}": 200, f"{loop}/{dates[21]}": 404, f"other/{dates[0]}": 404}.items():
            assert (await client.get(f"/forward/{path}")).status_code == status

        saved = SavedReport.load(folder / STRESS)
        with open_run(folder) as run:
            assert saved.simulations == run.status()["simulations"]
        saved.model_copy(update={"simulations": 1}).save(folder / STRESS)
        assert "The search has gone on since" in (await client.get("/worldlines")).text
        with pytest.warns(UserWarning, match="The dashboard will not show this"):
            saved.save(folder / "run.db" / STRESS)
    (folder / STRESS).write_text("{", encoding="utf-8")
    with pytest.raises(StopError, match="is damaged"):
        export(folder, "json", tmp_path)
