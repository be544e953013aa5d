import os
import random
import re
import subprocess
import sys

import pytest

from sim_adapters.fastexpr import (
    ExpressionError,
    canonical,
    canonical_text,
    check,
    negate,
    operator_count,
    ordered,
    parse,
    render,
)
from tests.sim_adapters.fastexpr.programs import CATALOGUE, program, read
from tests.support.commands import ROOT

NOT_FOR_BRAIN = re.compile(r"\d[eE][-+]?\d|(?<!\d)\.\d|\d\.(?!\d)|\|\||!(?!=)|\^|//|--|[*/] -[a-z(]|\binf\b")
"""Forms that BRAIN refuses, or that no recorded alpha has."""


@pytest.mark.parametrize(
    "spellings",
    [
        ["rank(a+b)", "rank( B + a )", "RANK(add(b, a, filter=false), rate=2);", "x = b; y = a; rank(x + y) # note"],
        ["a > b", "b < a", "greater(a, b)"],
        ["a >= a", "a <= a"],
        ["max(a * 2, b) == c", "c == max(b, 2.0 * a)"],
        ["ts_mean(a, 20)", "ts_mean(a, lookback=4 * 5)", "--ts_mean(+a, 20)"],
        ["(a + b) * (b + a)", "x = a + b; x * x"],
    ],
)
def test_spellings_of_one_computation_have_one_text(spellings):
    assert len(set(map(canonical, spellings))) == 1


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("(a + b) + c", "a + (b + c)"),
        ("(a * b) * c", "(a * c) * b"),
        ("add(a, b, c)", "add(a, c, b)"),
        ("a - b", "b - a"),
        ("a < b", "a <= b"),
        ("ts_regression(a, b, 5)", "ts_regression(b, a, 5)"),
        ("scale(a)", "scale(a, longscale=1)"),
        ("a + 0.1", "a + 0.10000000001"),
    ],
)
def test_what_could_differ_by_a_bit_stays_apart(one, other):
    assert canonical(one) != canonical(other)


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("a+.00000001", "a + 0.00000001"),
        ("a*10000000000000000000000", "a * 10000000000000000000000"),
        ("!a||b^2", "or(not(a), power(b, 2))"),
        ("a<b&&c<d", "(a < b) && (c < d)"),
        ("a-(b-c)/-d*e", "a - (b - c) / (-d) * e"),
        ("-(a*b)", "-(a * b)"),
        ("normalize(a,usestd=1)", "normalize(a, useStd=true)"),
        ("bucket(a,nangroup=true,range='0, 1, .1')", 'bucket(a, range="0,1,0.1", NaNGroup=true)'),
        ("ts_backfill(a,lookback=5,ignore='0 nan')", 'ts_backfill(a, 5, ignore="NaN 0")'),
        ("x=abs(log(rank(a/b)));x-sign(x)", "subexpr_1 = abs(log(rank(a / b))); subexpr_1 - sign(subexpr_1)"),
    ],
)
def test_text_is_printed_as_brain_spells_it(text, printed):
    assert render(read(text)) == printed


@pytest.mark.parametrize("text", ["a + b + c + 0.5 * d + 1", "a / b * c * 2", "-b * a", "rank(a) > 0.5", "max(a, 0)"])
def test_the_canonical_order_reads_as_people_write(text):
    assert canonical(text) == text


def assert_round_trips(text, catalogue):
    expr = read(text, catalogue)
    assert read(render(expr), catalogue) == expr
    form = canonical(text, catalogue)
    assert read(form, catalogue) == parse(form) == ordered(expr)
    assert render(ordered(read(form, catalogue))) == form
    negation = canonical_text(negate(expr))
    assert canonical_text(negate(read(negation, catalogue))) == form
    for printed in (form, negation):
        checked = check(printed, catalogue)
        assert checked.operator_count == operator_count(checked.expr) <= 64
        assert not any("unused" in warning.message for warning in checked.warnings)
        assert not NOT_FOR_BRAIN.search(re.sub(r"\b[a-z_]\w*\d\w*", "x", printed)), printed


def test_random_programs_round_trip_and_so_do_their_canonical_forms_and_negations():
    rng = random.Random(2)
    for _ in range(200):
        assert_round_trips(program(rng), CATALOGUE)


def test_sharing_keeps_a_printed_alpha_within_the_limit():
    assert_round_trips("x = rank(close); " + " + ".join(["x"] * 62), CATALOGUE)


def test_the_negation_of_a_largest_alpha_is_refused_rather_than_sent():
    largest = parse("abs(" * 64 + "a" + ")" * 64)
    assert check(canonical_text(largest)).ok
    with pytest.raises(ExpressionError, match=r"Too many operators: 65.*negate"):
        canonical_text(negate(largest))


def test_the_canonical_form_is_the_same_in_every_process():
    text = "rank(a) * ts_mean(b, 5) + max(log(c), quantile(d, driver=cauchy)) + abs(e)"
    code = f"from sim_adapters.fastexpr import canonical; print(canonical({text!r}))"
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    other = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment, text=True)
    assert other.strip() == canonical(text)
