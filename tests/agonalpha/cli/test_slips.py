"""The slips of a new user each get the intended result, or a message with the fix."""

import csv
import json

import pytest

from agonalpha.cli.expressions import read_expressions
from agonalpha.config.loading import load_config
from sim_adapters.errors import UsageError
from tests.support.commands import command, command_json
from tests.support.markets import write_market

EXPRESSIONS = ["-rank(ts_sum(returns, 5))", "x = rank(close); x"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    write_market(folder / "market", stocks=40, days=400)
    command("init", cwd=folder)
    _, err = command("serve", "--run", "runs/mine", "--market", "market", "--nodes", 2, "--no-web", cwd=folder)
    assert "agonalpha.yaml is not read unless you name it" in err
    return folder


def test_a_forgotten_run_is_named(home):
    assert "Name one with --run, such as runs/mine." in command("alphas", cwd=home, status=1)[1].replace("\\", "/")


def test_replay_takes_a_run_as_other_commands_do(home):
    assert command_json("replay", "--run", "runs/mine", cwd=home)["decisions"] == 2


def test_an_export_is_what_its_name_says(home):
    assert "Cannot write a .pdf" in command("export", "--run", "runs/mine", "--out", "a.pdf", cwd=home, status=2)[1]
    assert not (home / "a.pdf").exists()
    command("export", "--run", "runs/mine", "--out", "reports/", "--format", "csv", cwd=home)
    with (home / "reports/report.csv").open(encoding="utf-8-sig", newline="") as file:
        written = [row["expression"].removeprefix("'") for row in csv.DictReader(file) if row["expression"]]
    assert written
    assert read_expressions(None, home / "reports/report.csv") == written


def test_a_leading_minus_is_an_expression_and_a_mistyped_option_is_not():
    given = ["-returns", "-rank(close) >= 0", "--returns"]
    out, _ = command("lint", given[0], "--level=base", given[1], "--json", "--", given[2])
    assert [json.loads(line)["expression"] for line in out.splitlines()] == given
    assert "No such option: --decai" in command("simulate", "--decai", 5, "-returns", status=2)[1]


@pytest.mark.parametrize(
    "text",
    [
        '\ufeffexpression,note\r\n"{}",reversal\r\n,\r\n{},\r\n',
        'My alphas;;\n;;\nId;Expression;\n1;{};\n2;"{}";\n',
        "name\tEXPRESSIONS\na, b\t'{}\nc\t{}\n",
        '"id", "expression"\n1, "{}"\n2, "{}"',
    ],
)
def test_a_table_gives_its_column_of_expressions(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.format(*EXPRESSIONS).encode())
    assert read_expressions(None, tmp_path / "a.csv") == EXPRESSIONS


def test_an_expression_is_neither_cut_at_a_comma_nor_taken_for_a_header(tmp_path):
    file = tmp_path / "a.csv"
    file.write_text("id,expression\n1,ts_sum(returns, 5)\n", encoding="utf-8")
    with pytest.raises(UsageError, match="in quotes"):
        read_expressions(None, file)
    lines = ["expression = rank(close); expression", "max(close, expression, open)"]
    file.write_text("\n".join(lines), encoding="utf-8")
    assert read_expressions(None, file) == lines


@pytest.mark.parametrize(("arguments", "run"), [(["--brain"], "brain"), (["my value.yaml"], "my_value")])
def test_init_keeps_a_search_of_ones_own_out_of_the_demos_run(tmp_path, arguments, run):
    file = command_json("init", *arguments, cwd=tmp_path)["file"]
    assert load_config(tmp_path / file).run == tmp_path / "runs" / run
