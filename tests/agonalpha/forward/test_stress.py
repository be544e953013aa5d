from xml.etree import ElementTree

import numpy as np
import pytest

from agonalpha import extend_market, open_run, stress, walk_forward
from agonalpha.worldlines.manifest import Manifest
from tests.agonalpha.forward.conftest import DAYS

WORLDLINES = [
    Manifest(name=name, stages=[{"years": 0.4, "market": move}])
    for name, move in (("crash <b>", -0.5), ("flat", 0), ("boom", 0.4))
]


def test_a_book_is_stressed_beside_the_reference_and_nothing_is_opened(runs):
    run = runs("long only")
    done = stress(run, worldlines=WORLDLINES)
    rows = done.summary["worldlines"]
    assert [row["reference"]["total_return"] for row in rows] == pytest.approx([-0.5, 0, 0.4], abs=0.04)
    assert all(row["audit"]["ok"] and row["synthetic"] and row["activity"]["refits"] == 1 for row in rows)
    assert done.summary["worst"]["drawdown"] == rows[0]["drawdown"] > 0.4
    assert done.summary["median"]["net_returns"] == rows[1]["net_returns"] == done.table.net_returns["flat"]
    assert np.prod(1 + done.returns("boom")["loop"]) - 1 == pytest.approx(rows[2]["total_return"], abs=1e-4)
    texts = "".join(ElementTree.fromstring(done.chart()).itertext())
    assert "the worst, crash <b>. Blue: the median, flat" in texts
    assert [file.name for file in (run / "forward").iterdir()] == ["stress.json"]
    with open_run(run) as opened:
        assert opened.status()["holdout"]["openings"] == []


def test_it_is_the_same_loop_as_forward_on_the_extended_market(runs, market):
    run, longer = runs(), extend_market(market, WORLDLINES[2])
    walked = walk_forward(run, market=longer, start=longer.dates[DAYS + 1].item())
    stressed = stress(run, worldlines=WORLDLINES[1:]).returns("boom")
    assert stressed.equals(walked.returns[["loop", "reference"]])
    assert (walked.summary["synthetic"], walked.summary["holdout"]["openings"]) == (True, [])
    assert "never skill" in walked.summary["caveats"][0]
