import random
import re

import pytest

from sim_adapters.fastexpr import Call, Constant, FieldRef, check
from tests.sim_adapters.fastexpr.programs import program, read


def test_a_call_holds_its_inputs_and_every_attribute():
    expr = read("ts_rank(close, 20)")
    assert (expr.operator, expr.inputs) == ("ts_rank", (FieldRef("close"),))
    assert expr.attributes == {"lookback": 20, "constant": 0}
    assert read("-a / 2") == Call("divide", (Call("reverse", (FieldRef("a"),)), Constant(2)))


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("a + b * c", "add(a, multiply(b, c))"),
        ("a - b - c", "subtract(subtract(a, b), c)"),
        ("a / b * c", "multiply(divide(a, b), c)"),
        ("a * -b + +c", "add(multiply(a, reverse(b)), c)"),
        ("-a ^ 2", "reverse(power(a, 2))"),
        ("-2 ^ a", "reverse(power(2, a))"),
        ("a ^ b ^ -c", "power(a, power(b, reverse(c)))"),
        ("a + 1 < b == c >= d", "equal(less(add(a, 1), b), greater_equal(c, d))"),
        ("a || b && c != d", "or(a, and(b, not_equal(c, d)))"),
        ("!a <= b", "less_equal(not(a), b)"),
        ("a > b ? c : d ? e : f", "if_else(greater(a, b), c, if_else(d, e, f))"),
        ("a ? b ? c : d : e", "if_else(a, if_else(b, c, d), e)"),
        ("x = a + b; X = x * x; rank(x);", "rank((a + b) * (a + b))"),
        ("a; b", "b"),
        ("TS_RANK (VOLUME,\r\n\t5, Constant = 1)", "ts_rank(volume, 5, constant=1)"),
        ("/* 一; ( */ a # b /*\n/ b // c", "a / b"),
        (".5 + 5. + True + false", "0.5 + 5 + 1 + 0"),
        ("d = 21; ts_mean(a, d * 3)", "ts_mean(a, lookback=63)"),
        ("quantile(a, driver='Cauchy')", "quantile(a, driver=cauchy)"),
        ('kth_element(a, 5, k="2", ignore="0 nan")', 'kth_element(a, 5, k=2, ignore="NAN 0")'),
    ],
)
def test_forms_that_mean_the_same(text, meaning):
    assert read(text) == read(meaning)


def test_a_range_gives_rounded_boundaries():
    assert read('bucket(a, range="0, 0.3, 0.1")').attributes["buckets"] == (0, 0.1, 0.2, 0.3)


@pytest.mark.parametrize(
    ("text", "column", "words"),
    [
        ("a + 1e-6", 5, "Unexpected character 'e'.*without an exponent"),
        ("a ** 2", 3, r"x \^ y"),
        ("a % 2", 2, "no remainder"),
        ("a & b", 2, "Write &&"),
        ("a or b", 2, r"Write \|\|"),
        ("a[1]", 1, "ts_delay"),
        ("max(a, b,)", 9, "An input is missing"),
        ("a b", 2, "is missing before it"),
        ("a + 1 = b", 6, "Compare with =="),
        ("quantile(a, driver=\u201ccauchy\u201d)", 19, "straight quotes"),
        ("rank\uff08a)", 4, "ASCII"),
        ("a /* b", 2, "Close the comment"),
        ("rank(a + b", 9, "Unexpected end of input. Close every bracket"),
        ("a +", 2, "Unexpected end of input. Finish"),
        ("# nothing", 0, "Expression cannot be empty"),
        ("", 0, "Expression cannot be empty"),
        ("x = a;", 0, "Expression cannot be empty. End with the alpha itself: ; x"),
        ('a + "1"', 4, "Unexpected string"),
    ],
)
def test_a_slip_of_syntax_is_placed_and_explained(text, column, words):
    (problem,) = check(text).errors
    assert (problem.line, problem.start) == (1, column)
    assert re.search(words, problem.message)


def test_a_line_break_ends_no_statement_and_places_count_lines():
    (problem,) = check("x = a;\r\ny = x\r\n  rank(y)").errors
    assert (problem.line, problem.start, problem.end) == (3, 2, 3)


@pytest.mark.parametrize(
    ("text", "count"), [("-1", 0), ("-a", 1), ("a * -1", 1), ("x = rank(a); x + x", 2), ("a ? b : add(a, b, c)", 2)]
)
def test_operators_are_counted_as_brain_counts_them(text, count):
    assert check(text).operator_count == count


def test_damaged_programs_get_problems_that_lie_within_the_text():
    rng, refused = random.Random(1), 0
    for _ in range(400):
        text = program(rng)
        place = rng.randrange(len(text))
        text = (
            text[:place] + rng.choice([*"(),;=\"'#\n\0?:.é\ud800", "/*", "k=", ""]) + text[place + rng.randrange(4) :]
        )
        checked = check(text)
        refused += not checked.ok
        for problem in (*checked.errors, *checked.warnings):
            assert 0 <= problem.start <= problem.end <= len(text.split("\n")[problem.line - 1])
    assert refused > 200
