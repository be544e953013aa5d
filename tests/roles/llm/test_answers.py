import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agonalpha import Candidate
from roles.llm.answers import UnreadableError, answer_in, by_number, candidate

ANSWER = {"candidates": [{"expression": "rank(a)", "rationale": "a {b} [c] </think> ```"}]}
PLAIN = {"candidates": [{"expression": "rank(a)"}]}
TEXT = json.dumps(PLAIN)


def read(text):
    return answer_in(text, ["candidates"], "candidates")


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        f"```json\n{TEXT}\n```",
        f'Here you are, as {{"asked"}} [1]:\r\n```\r\n{TEXT}\r\n```\r\nI could also use {{"candidates": []}}.',
        f'<think>Perhaps {{"candidates": [{{"expression": "b"}}]}} or {{ x</think>\n{TEXT}',
        f'Perhaps {{"candidates": []}}.</think>{TEXT}',
        f'Use the fields ["a", "b"]. {TEXT} Again: {TEXT}',
        json.dumps(PLAIN["candidates"]),
        TEXT.replace("candidates", "Candidates"),
    ],
)
def test_an_unambiguous_answer_is_read(text):
    assert read(text) == PLAIN


@pytest.mark.parametrize("indent", [None, 2])
def test_markup_inside_an_answer_is_text(indent):
    assert read(json.dumps(ANSWER, indent=indent)) == ANSWER


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (" \n", "no answer"),
        (f"<think>So: {TEXT}", "no answer"),
        (f'{TEXT} or {{"candidates": ["b"]}}', "several different"),
        (TEXT[:-1], "not valid JSON"),
        ('{"hypothesis": "a "b" c", "candidates": ["a"]}', "not valid JSON"),
        ('{"alphas": ["a"]}', 'no object with "candidates"'),
        ('[{"a":' * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_anything_else_is_sent_back_with_the_reason(text, complaint):
    with pytest.raises(UnreadableError, match=complaint):
        read(text)


def test_a_candidate_keeps_the_settings_that_it_does_not_sensibly_change():
    like = Candidate(expression="a", neutralization="SECTOR", decay=4, truncation=0.1)
    item = {"Expression": " b ", "settings": {"decay": "10"}, "truncation": "high", "neutralization": None}
    assert candidate(item, like) == Candidate(expression="b", neutralization="SECTOR", decay=10, truncation=0.1)


@pytest.mark.parametrize(
    ("items", "expressions"),
    [
        ([{"number": 3, "expression": "z"}, {"number": "1", "expression": "x"}], ["x", None, "z"]),
        ([{"number": n, "expression": text} for n, text in ((2, "y"), (3, "z"), (1, "x"))], ["x", "y", "z"]),
        ([{"number": 1, "expression": text} for text in "xyz"], ["x", "y", "z"]),
        (["x", {"rationale": "none"}, "z", "w"], ["x", None, "z"]),
    ],
)
def test_revisions_go_to_the_survivors_that_they_name(items, expressions):
    assert [it and it.expression for it in by_number(items, [Candidate(expression="a")] * 3)] == expressions


_KEYS = st.sampled_from(["expression", "number", "decay", "truncation", "neutralization", "rationale", "settings"])
_VALUES = st.none() | st.floats() | st.integers() | st.sampled_from(["a", "\ud83d", ""])


@given(st.lists(st.dictionaries(_KEYS, _VALUES | st.dictionaries(_KEYS, _VALUES) | st.lists(_VALUES), min_size=2)))
def test_whatever_a_model_gives_can_be_stored(items):
    for found in filter(None, by_number(items, [Candidate(expression="a")] * 3)):
        assert Candidate.model_validate_json(found.model_dump_json()) == found


def test_the_last_candidate_of_a_broken_answer_is_not_taken_for_the_whole():
    broken = '{"candidates": [{"expression": "a"}, {"expression": "b"} {"expression": "c"}]}'
    with pytest.raises(UnreadableError, match="not valid JSON"):
        answer_in(broken, ["candidates", "expression"], "candidates")
