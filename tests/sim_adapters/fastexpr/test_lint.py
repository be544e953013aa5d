import json

import pytest

from agonalpha.cli.expressions import MAX_FILE_CHARACTERS, read_expressions, read_text
from sim_adapters.catalogue import Field
from sim_adapters.errors import UsageError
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
        ('[{"expression": "open"}]', "begins a JSON array"),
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
