import json

import pytest

from agonalpha.cli.expressions import MAX_FILE_CHARACTERS, DialectName, read_expressions, read_text
from sim_adapters.catalogue import Field
from sim_adapters.errors import UsageError
from sim_adapters.fastexpr.dialects.hints import DIALECTS
from sim_adapters.fastexpr.field_list import read_field_list
from tests.support.commands import command

EXPRESSIONS = ["-rank(close)", 'quantile(close, driver="cauchy")']


def test_json_is_a_line_for_each_expression():
    out, _ = command("lint", "--any-field", "--json", "--", "-rank(a)", "x = b;\n  rnk(a)", status=1)
    good, bad = map(json.loads, out.splitlines())
    assert good == {"expression": "-rank(a)", "ok": True, "errors": [], "warnings": []}
    message = 'Attempted to use inaccessible or unknown operator "rnk". Did you mean "rank"?'
    assert (bad["ok"], bad["errors"]) == (False, [{"message": message, "line": 2, "start": 2, "end": 5}])
    assert [(warning["line"], warning["start"], warning["end"]) for warning in bad["warnings"]] == [(1, 0, 1)]


def test_carets_stand_under_the_place_and_escapes_stay_text():
    out, _ = command("lint", "rank(close)", "/* 动量\x1b[2J */ rank(clos)", status=1)
    assert out.splitlines()[-4:] == [
        '  error: Attempted to use unknown variable "clos". Did you mean "close"? (line 1, column 19)',
        r"    /* 动量\x1b[2J */ rank(clos)",
        "                           ^^^^",
        "1 ok, 1 refused",
    ]


def test_a_field_list_means_the_base_level_unless_another_is_given(tmp_path):
    file = tmp_path / "字段 list.csv"
    file.write_text("id,type\nsales,MATRIX\n", encoding="utf-8")
    assert "higher-level" in command("lint", "--fields", file, "ts_max(sales, 5)", status=1)[0]
    assert command("lint", "--fields", file, "--level", "higher", "ts_max(sales, 5)")[0] == "ok: ts_max(sales, 5)\n"


def test_two_sources_of_fields_are_wrong_usage():
    assert "only one of" in command("lint", "--any-field", "--market", "demo", "close", status=2)[1]


def saved(tmp_path, content):
    file = tmp_path / "saved"
    file.write_bytes(content.encode("utf-8") if isinstance(content, str) else content)
    return file


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(EXPRESSIONS),
        "\ufeff# mine\r\n\r\n  " + "\t\r\n".join(EXPRESSIONS) + "\r\n",
        "\r".join(EXPRESSIONS),
        json.dumps([EXPRESSIONS[0], {"type": "REGULAR", "regular": EXPRESSIONS[1]}], indent=2),
        f"// mine\n```json\n{json.dumps([{'regular': {'code': x}} for x in EXPRESSIONS], indent=1)}\n```\n",
        'Expression\r\n-rank(close)\r\n"quantile(close, driver=""cauchy"")"\r\n',
        "```jsonl\n// exported\n" + "".join(json.dumps({"id": 1, "expression": x}) + "\n" for x in EXPRESSIONS) + "```",
    ],
)
def test_a_file_of_expressions_reads_alike_however_it_was_saved(tmp_path, content):
    assert read_expressions(["open"], saved(tmp_path, content)) == ["open", *EXPRESSIONS]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("# nothing\n", "holds no expression"),
        ("close".encode("utf-16"), "Save it as UTF-8"),
        ('close\n{"expression": "open"', "line 2 is not a whole JSON object"),
        ('{"code": "open"}', 'no "expression" key'),
        ('[{"expression": "open"},', "not a whole JSON array"),
        ('["open", 5]', 'item 2 has no "expression"'),
        pytest.param('{"a":' * 10000, "not a whole JSON object", id="deep"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(UsageError, match=cause):
        read_expressions(None, saved(tmp_path, content))


def test_a_missing_file_and_a_huge_one_are_refused(tmp_path):
    with pytest.raises(UsageError, match="Cannot read"):
        read_text(tmp_path / "huge")
    with (tmp_path / "huge").open("wb") as stream:
        stream.truncate(MAX_FILE_CHARACTERS + 1)
    with pytest.raises(UsageError, match="the limit is 50,000,000"):
        read_text(tmp_path / "huge")


@pytest.mark.parametrize(
    "text",
    [
        "id,type\nsales,MATRIX\nnews,VECTOR",
        'My fields;;\n;;\nType;Note;ID\nMatrix;"a; b\nc";SALES\n;;\nvector;0,5;news\n',
        "\tid\ttype\n0\tsales\tMATRIX\n1\tnews\tVECTOR\n",
        '"id", "type"\n"sales", "MATRIX"\n news , VECTOR \n',
    ],
)
def test_a_field_list_reads_alike_however_it_was_saved(text):
    assert read_field_list(text, "list") == {"sales": Field("sales"), "news": Field("news", "VECTOR")}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,kind\nsales,MATRIX", 'no header row with the columns "id" and "type"'),
        ("id,type\n", "lists no field"),
        ("id,type\nsales,MATRIX\nnews,event", "line 3: the type 'event' is none of MATRIX, VECTOR"),
        ("id,type\nnet sales,MATRIX", "line 2: the id 'net sales'"),
    ],
)
def test_a_faulty_field_list_is_refused_with_the_cause(text, cause):
    with pytest.raises(UsageError, match=cause):
        read_field_list(text, "list")


def test_lint_prints_the_translation():
    assert list(DialectName) == list(DIALECTS)
    assert command("lint", "--dialect", "Qlib", "Ref($close, 5)")[0].endswith("\n  FASTEXPR: ts_delay(close, 5)\n")
    out, _ = command("lint", "--dialect", "alpha101", "--json", "delay(close, 5)", "delay(close)", status=1)
    assert [json.loads(line)["translation"] for line in out.splitlines()] == ["ts_delay(close, 5)", None]


@pytest.mark.parametrize(
    ("dialect", "programs"),
    [
        (None, ["a = low; # one (\nb = a * 2;\nrank(b);", "rank(open)", "x = low; x", "-rank(high)"]),
        (None, ["ts_corr(\nlow,\nhigh, 5\n)", "low +\nhigh", 'bucket(low, range="0,1,0.5")', "low == high"]),
        (None, ["rank(low", "rank(high)", "rank(open))", "rank(close)", "a = 1;"]),
        (None, ["rank(low),", "rank(high)"]),
        (
            None,
            ["x = {{dataset:pv}, low};\n{-,}{ts_mean, ts_rank}(x, {5,\n20})", "rank({low, high})", "x = {low;", "x"],
        ),
        ("alpha101", ["Alpha#1: (rank((low -\nhigh)) *\n-1)", "Alpha#2: rank(low)"]),
    ],
)
def test_a_program_may_run_over_several_lines_of_a_file(dialect, programs, tmp_path):
    (tmp_path / "file").write_text("# a comment\n" + "\n".join(programs).replace(";\n", ";\n\n  "), encoding="utf-8")
    assert read_expressions(None, tmp_path / "file", dialect) == programs


def test_simulate_gives_the_translation_and_places_an_error_in_the_formula():
    out, _ = command("simulate", "--dialect", "qlib", "--json", "Ref($close, 5) / $close", "1 + $clos", status=1)
    good, bad = map(json.loads, out.splitlines())
    assert (good["translation"], good["is"]["turnover"] > 0) == ("ts_delay(close, 5) / close", True)
    assert (bad["error"]["start"], bad["error"]["end"]) == (4, 9)
