"""No command writes over an input, a market or a run, and none loses its work to a closed pipe."""

import asyncio
import json

import pytest
from typer.testing import CliRunner

from agonalpha import UsageError, open_run, search
from agonalpha.cli.main import app
from agonalpha.outputs import check_output
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.run import import_market
from tests.agonalpha.analysis.markets import table
from tests.support.commands import launch
from tests.support.toy import ToyProposer, ToySimulator

SMALL = {"workers": 1, "budget": {"nodes": 1}, "tournament": {"candidates": 2}}


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    table(1).to_parquet(folder / "prices.parquet")
    import_market([folder / "prices.parquet"], folder / "m", ImportOptions())
    (folder / "link.parquet").symlink_to(folder / "prices.parquet")
    (folder / "search.yaml").write_text("workers: 1", encoding="utf-8")
    config = SMALL | {"run": folder / "r", "simulator": {"market": folder / "prices.parquet"}, "seeds": ["a"]}
    asyncio.run(search(config)).close()
    return folder


@pytest.mark.parametrize(
    "line",
    [
        "alphas --run r --weights prices.parquet",
        "alphas --run r --weights link.parquet",
        "holdout --run r --weights prices.parquet",
        "holdout --run r --weights r/nodes/0001/w.csv",
        "export --run r --out m/market.json",
        "export --run r --out m",
        "export --run r --format csv --out prices.parquet",
        "export --run r --format json --out search.yaml",
        "export --run r --format json --out r/run.log",
        "simulate a --market prices.parquet --pnl link.parquet",
        "simulate a --market m --pnl m/pnl.csv",
        "simulate a --market m --pnl prices.parquet",
    ],
)
def test_an_output_replaces_no_input_market_or_run(place, line, monkeypatch):
    def contents():
        return {file: file.read_bytes() for file in place.rglob("*") if file.is_file() and "run.db-" not in file.name}

    monkeypatch.chdir(place)
    before, refusal = contents(), CliRunner().invoke(app, line.split()).exception
    assert isinstance(refusal, UsageError)
    assert "Write to another place" in str(refusal)
    assert contents() == before


def test_a_folder_of_data_files_gains_no_file_but_a_place_beside_a_run_is_free(place, tmp_path):
    with pytest.raises(UsageError, match="is an input"):
        check_output(tmp_path / "weights.csv", [tmp_path])
    for free in ("weights.csv", "r/weights.csv", "r/exports/report.html"):
        check_output(place / free, [place / "prices.parquet", place / "m"])


async def test_a_watcher_whose_pipe_is_closed_does_not_end_a_search(tmp_path):
    def watch(event):
        raise BrokenPipeError

    with await search(SMALL | {"run": tmp_path}, simulator=ToySimulator(), proposer=ToyProposer(), watch=watch) as run:
        assert run.status()["state"] == "finished"


def test_serve_finishes_when_nobody_reads_its_output(place, tmp_path):
    config = SMALL | {"run": "r", "simulator": {"market": str(place / "m")}}
    (tmp_path / "c.yaml").write_text(json.dumps(config), encoding="utf-8")
    with launch("serve", tmp_path / "c.yaml", "--no-web") as process:
        process.stdout.close()
        process.stderr.close()
    with open_run(tmp_path / "r") as run:
        assert (process.returncode, run.status()["state"], run.status()["nodes"]["done"]) == (0, "finished", 1)
