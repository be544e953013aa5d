"""Expressions that people sent to BRAIN, with its verdicts."""

import json
import re

import pytest

from sim_adapters.fastexpr import check
from tests.sim_adapters.fastexpr.test_canonical import assert_round_trips
from tests.support.commands import command

FORM = re.compile(r"\w+\s*[(=]|[^\w\s]")
"""An operator, an attribute, a variable or a symbol."""
RETIRED_BUT_ONCE_ACCEPTED = [["sum", "delay"], ["delta"]]
"""The two early lines that are refused now, by the operators that they are refused for."""
REJECTED_FOR_THE_ACCOUNT_ALONE = []
"""Lines that BRAIN rejected and the base-level catalogue takes: there are none."""


@pytest.fixture(scope="module")
def corpus(shared):
    lines = (shared / "fastexpr" / "corpus.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


def lint(rows, tmp_path, *options):
    file = tmp_path / "rows.jsonl"
    file.write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    results = [
        json.loads(line) for line in command("lint", "--json", "--file", file, *options, status=1)[0].splitlines()
    ]
    assert [result["expression"] for result in results] == [row["expression"] for row in rows]
    return results


def test_what_brain_accepted_passes_bar_the_retired_names(corpus, tmp_path):
    results = lint([row for row in corpus if row["verdict"] == "accepted"], tmp_path, "--any-field")
    assert len(results) == 1539
    refused = [result["errors"] for result in results if not result["ok"]]
    names = [[re.search(r'unknown operator "(\w+)"', error["message"])[1] for error in errors] for errors in refused]
    assert names == RETIRED_BUT_ONCE_ACCEPTED


def test_what_brain_rejected_is_refused_in_its_own_words(corpus, shared, tmp_path):
    rows = [row for row in corpus if row["verdict"] == "rejected"]
    results = lint(rows, tmp_path, "--fields", shared / "fastexpr" / "fields.csv")
    assert len(results) == 47
    assert [result["expression"] for result in results if result["ok"]] == REJECTED_FOR_THE_ACCOUNT_ALONE
    other_reasons = [
        result["errors"][0]["message"]
        for row, result in zip(rows, results, strict=True)
        if not any(error["message"].startswith(row["error"]) for error in result["errors"])
    ]
    assert other_reasons == ["Unexpected end of input. Close every bracket."]  # It has an unknown field too.


def test_real_expressions_round_trip(corpus):
    texts = [row["expression"] for row in corpus if row["verdict"] == "accepted"]
    shortest_with = {form: text for text in sorted(texts, key=len, reverse=True) for form in FORM.findall(text)}
    sample = [text for text in (*shortest_with.values(), *texts[::20], max(texts, key=len)) if check(text).ok]
    assert len(sample) > 200
    for text in sample:
        assert_round_trips(text, None)
