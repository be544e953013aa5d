"""Hostile sizes, in one process of their own whose memory and processor time are capped where the system can."""

import json
import subprocess
import sys

import pytest

from tests.support.commands import ROOT


def doubling(first, step, links):
    return f"x = {first};" + f"x = {step};" * links


REFUSED = {
    "a megabyte": ("close + " * 131072 + "1", "the limit is 20,000"),
    "10,000 calls deep": ("rank(" * 10000 + "a" + ")" * 10000, "the limit is 20,000"),
    "9,000 brackets deep": ("(" * 9000 + "a" + ")" * 9000, "the limit is 100 brackets"),
    "brackets never closed": ("(" * 19000, "the limit is 100 brackets"),
    "10,000 minus signs": ("-" * 10000 + "a", "the limit is 64"),
    "10,000 minus signs, unfinished": ("-" * 10000 + "a +", "Unexpected end of input"),
    "a tower of powers": ("a^" * 9000 + "a", "the limit is 64"),
    "a ladder of conditions": ("a?a:" * 4000 + "a", "the limit is 64"),
    "a long sum": ("a+" * 9000 + "a", "the limit is 64"),
    "65 operators": ("abs(" * 65 + "a" + ")" * 65, "Too many operators: 65, and the limit is 64"),
    "9,000 inputs": ("add(" + "a," * 9000 + "a)", "at most 64"),
    "a window of a billion": ("ts_mean(a, 1000000000)", "at most 5040 days"),
    "the same as a power": ("ts_mean(a, 10^9)", "at most 5040 days"),
    "a window of 9^9^9^9": ("ts_mean(a, 9^9^9^9)", "a positive integer"),
    "a window squared 60 times": (doubling("9", "x*x", 60) + "ts_mean(a, x)", "a positive integer"),
    "a lag of a billion": ("ts_regression(a, b, 5, lag=1000000000)", "from 0 to 5040"),
    "a billion buckets": ('bucket(a, range="0,1,0.000000001")', "fewer than 1000 steps"),
    "9,000 boundaries": ('bucket(a, buckets="' + "1," * 9000 + '1")', "1 to 1000 numbers"),
    "19,000 digits": ("9" * 19000, "Number is too large"),
    "a long name": ("a" * 19000, "the limit is 200 characters"),
    "comments never closed": ("/* " * 6000 + "(" * 101, "Close the comment"),
    "1,000 doublings": (doubling("a", "x+x", 1000) + "x", "the limit is 64"),
    "3,000 unknown operators": ("f(a);" * 3000, "the limit is 64"),
    "a long name, copied often": (
        f"x = {'a' * 200};" + "+".join(["add(" + "x," * 63 + "x)"] * 2 + ["max(" + "x," * 63 + "x)"]),
        "too long in its canonical form",
    ),
}
ACCEPTED = {
    "63 doublings": doubling("close", "x+x", 63) + "x",
    "a fan of 64 to the 25th": doubling("close", "add(" + "x," * 63 + "x)", 25) + "x",
    "62 squarings": doubling("log(close)", "x*x", 62) + "x",
    "3,000 renamings": doubling("close", "x", 3000) + "x",
    "100 brackets": "(" * 100 + "a" + ")" * 100,
    "brackets in a comment": "a #" + "(" * 19000,
    "the longest window": "ts_mean(a, 5040)",
}

CAPPED = """
import json, sys
if sys.platform == "linux":
    import resource
    resource.setrlimit(resource.RLIMIT_AS, (400 << 20, 400 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
from sim_adapters.catalogue import Field
from sim_adapters.fastexpr import *

def outcome(text):
    try:
        if errors := check(text).errors:
            raise ExpressionError(errors)
        expr = parse(canonical(text))
        repr(expr), lookback(expr), canonical_text(negate(expr))
        level_advice(expr, {"close": Field("close", price_power=1)})
    except ExpressionError as error:
        return str(error)

print(json.dumps({name: outcome(text) for name, text in json.load(sys.stdin).items()}))
"""


@pytest.fixture(scope="module")
def outcomes():
    texts = json.dumps({name: text for name, (text, _) in REFUSED.items()} | ACCEPTED)
    return json.loads(subprocess.check_output([sys.executable, "-c", CAPPED], input=texts, cwd=ROOT, text=True))


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_past_a_limit_gets_a_short_refusal_that_states_it(outcomes, name):
    assert REFUSED[name][1] in outcomes[name]
    assert len(outcomes[name]) < 500


@pytest.mark.parametrize("name", ACCEPTED)
def test_what_is_within_the_limits_passes_however_it_would_unfold(outcomes, name):
    assert outcomes[name] is None
