import subprocess
import sys
from dataclasses import replace

import pytest

from sim_adapters.catalogue import Catalogue, Field
from sim_adapters.fastexpr import (
    BASE_OPERATORS,
    ExpressionError,
    canonical,
    canonical_text,
    check,
    fields_of,
    is_level_free,
    lookback,
    negate,
    parse,
)
from sim_adapters.fastexpr.reference import page
from tests.sim_adapters.fastexpr.programs import CATALOGUE, FIELDS, read
from tests.support.commands import ROOT

SIGNATURES = {
    "ts_novel": "ts_novel(x, y, d, useStd = false, driver = \u201cgaussian\u201d, f = 0.5)\r\nWords (and brackets).",
    "vec_novel": 'vec_novel(vec, value="nan")',
    "garbled": "x <=> y",
}
ACCOUNT = Catalogue(FIELDS, BASE_OPERATORS | SIGNATURES.keys(), SIGNATURES)


def only_error(text, catalogue=CATALOGUE):
    (problem,) = check(text, catalogue).errors
    return text[problem.start : problem.end], problem.message


@pytest.mark.parametrize(
    ("text", "place", "opening", "mend"),
    [
        ("rank(vwap)", "vwap", 'Attempted to use unknown variable "vwap".', 'Did you mean "close"?'),
        ("ts_stddev(close,20)", "ts_stddev", "Attempted to use inaccessible or unknown operator", '"ts_std_dev"'),
        ("ts_mean(close)", "ts_mean(close)", 'Required attribute "lookback" must have a value.', "ts_mean(x, d)"),
        ("ts_delay(close,-1)", "-1", 'Got invalid value "-1" for attribute "lookback"', "no operator reads later"),
        ("rank(Volumne)", "Volumne", 'Attempted to use unknown variable "Volumne".', '"volume"'),
        ("signal = close; rank(signl)", "signl", "Attempted to use unknown variable", '"signal"'),
        ("close + rank", "rank", "Attempted to use unknown variable", "Call it: rank(x, rate=2)"),
        ("delay(close, 1)", "delay", "Attempted to use inaccessible", '"ts_delay"'),
        ("corr(close, open, 5)", "corr", "Attempted to use inaccessible", '"ts_corr"'),
        ("close(5)", "close", "Attempted to use inaccessible", "without brackets"),
        ("winsorize(close, 4)", "winsorize(close, 4)", "Invalid number of inputs : 2, should be exactly 1", "named"),
        ("ts_corr(close, 5)", "ts_corr(close, 5)", "Invalid number of inputs : 1, should be exactly 2", "(x, y, d)"),
        ("max(close)", "max(close)", "Invalid number of inputs : 1, should be at least 2", "max(x, y, ...)"),
        ("ts_mean(close, 0)", "0", 'Got invalid value "0"', "a positive integer"),
        ("ts_mean(close, 2.5)", "2.5", 'Got invalid value "2.5"', "a positive integer"),
        ("ts_mean(close, 1/0)", "1/0", 'Got invalid value "nan"', "a positive integer"),
        ("ts_mean(close, open)", "open", 'Got invalid value for attribute "lookback"', "must be constant"),
        ("ts_mean(close, 5, d=5)", "d", 'Unknown attribute "d"', '"lookback"'),
        ("winsorize(close, stdd=1)", "stdd", "Unknown attribute", '"std"'),
        ("winsorize(close, std=1, STD=2)", "STD", 'Attribute "std" is given twice', ""),
        ("quantile(close, driver=normal)", "normal", "Got invalid value", "gaussian, uniform, cauchy"),
        ("ts_regression(close, open, 5, rettype=10)", "10", "Got invalid value", "from 0 to 9"),
        ("ts_regression(close, open, 5, lag=-1)", "-1", "Got invalid value", "from 0 to 5040"),
        ("kth_element(close, 5)", "kth_element(close, 5)", 'Required attribute "k"', ""),
        ("bucket(close)", "bucket(close)", 'Required attribute "range" or "buckets"', ""),
        ('bucket(close, range="1,0,0.1")', '"1,0,0.1"', "Got invalid value", "rising"),
        ("ts_mean(targets, 5)", "targets", "Operator ts_mean does not support event inputs.", "vec_avg"),
        ("close - targets", "targets", "Operator subtract does not support event inputs.", "vec_avg"),
        ("targets", "targets", "The alpha cannot be event data", "vec_avg"),
        ("vec_avg(close)", "close", "Got invalid input at index 0, must be an event data", "VECTOR"),
        ("rank(ticker)", "ticker", "Invalid data field ticker", ""),
        ("open = 1; close", "open", "Invalid variable name", "data field"),
        ("delta = 1; close", "delta", "Invalid variable name", "reserves"),
    ],
)
def test_a_refusal_gives_the_place_the_cause_and_the_mend(text, place, opening, mend):
    found, message = only_error(text)
    assert found == place
    assert message.startswith(opening)
    assert mend in message


def test_every_error_is_reported_at_once_and_none_follows_from_another():
    text = "x = rank(clse);\nts_mean(x, 0) + ts_men(x + opn, 5)"
    with pytest.raises(ExpressionError, match=r"line 2, column 17") as refusal:
        parse(text, CATALOGUE)
    assert [(p.line, p.start, p.end) for p in refusal.value.problems] == [
        (1, 9, 13),
        (2, 11, 12),
        (2, 16, 22),
        (2, 27, 30),
    ]


def test_the_nearest_name_is_found_among_thousands_whatever_their_order():
    names = [f"analyst_estimate_{number:04d}_quarterly" for number in range(4000)]
    one, other = (Catalogue({name: Field(name) for name in order}, BASE_OPERATORS) for order in (names, names[::-1]))
    assert only_error("analyst_estimat_3071_quartely", one)[1].endswith('"analyst_estimate_3071_quarterly"?')
    assert only_error("analyst_estimate_quarterly", one) == only_error("analyst_estimate_quarterly", other)
    assert "Did you mean" not in only_error("weather", one)[1]


def test_the_base_level_has_66_operators_and_locks_the_rest():
    assert len(BASE_OPERATORS) == 66
    assert "higher-level" in only_error("ts_max(close, 5)", ACCOUNT)[1]


@pytest.mark.parametrize(
    ("text", "opening"),
    [
        ("x = open; close", 'Found unused variables: "x"'),
        ("close // open", "// starts a comment"),
        ("is_nan(sector)", "Grouping data used outside of group operator"),
        ("group_rank(close, open)", 'Incompatible unit for input of "group_rank" at index 1'),
        ("close + volume", 'Incompatible unit for input of "add" at index 1, expected "Unit[CSPrice:1]"'),
        ("log(cap / volume)", 'Incompatible unit for input of "log" at index 0, expected "Unit[]"'),
    ],
)
def test_what_brain_simulates_despite_a_doubt_is_a_warning(text, opening):
    checked = check(text, CATALOGUE)
    assert checked.ok
    assert [problem.message[: len(opening)] for problem in checked.warnings] == [opening]


def test_a_sound_alpha_has_no_warning():
    text = "g = bucket(rank(cap), range='0,1,0.1'); group_rank(log(close / open) + cap / (close * volume), densify(g))"
    assert check(text, CATALOGUE).warnings == ()


def test_a_kept_answer_never_passes_what_another_catalogue_refuses():
    narrow = replace(CATALOGUE, fields={"close": FIELDS["close"]})
    for text in ("open + close", canonical("Open+close", CATALOGUE), canonical("open*close")):
        parse(text, CATALOGUE)
        with pytest.raises(ExpressionError, match='unknown variable "open"'):
            parse(text, narrow)
    parse("nonesuch(close)")
    with pytest.raises(ExpressionError, match="unknown operator"):
        parse("nonesuch(close)", CATALOGUE)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("TS_NOVEL(close, open, 2 * 10)", "ts_novel(close, open, 20)"),
        ("ts_novel(close, 3, lookback=20)", "ts_novel(close, 3, 20)"),
        (
            "k = 0.25; ts_novel(close, open, 5, useStd=True, f=k, driver=cauchy)",
            'ts_novel(close, open, 5, driver="cauchy", f=0.25, useStd=true)',
        ),
        ("vec_avg(vec_novel(targets, value='nan 0'))", 'vec_avg(vec_novel(targets, value="nan 0"))'),
    ],
)
def test_an_operator_known_only_by_its_signature_reads_alike_with_and_without_the_catalogue(text, expected):
    expr = read(text, ACCOUNT)
    assert parse(text) == parse(expected) == read(expected, ACCOUNT) == expr
    assert canonical(text) == canonical(text, ACCOUNT) == expected
    assert read(canonical_text(negate(expr)), ACCOUNT) == negate(expr)
    assert not is_level_free(expr, FIELDS)
    assert not check(text).ok


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("ts_novel(close, 5)", "Invalid number of inputs : 1, should be exactly 2"),
        ("ts_novel(close, open)", 'Required attribute "lookback"'),
        ("ts_novel(close, open, 0)", "a positive integer"),
        ("ts_novel(close, open, cap)", "must be constant"),
        ("ts_novel(close, open, 5, f=rank(cap))", "must be constant"),
        ("ts_novel(close, opn, 5)", '"open"'),
        ("ts_novel(close, targets, 5)", "event inputs"),
        ("ts_novel(close, open, 5, drivr=cauchy)", '"driver"'),
        ("vec_novel(close)", "must be an event data"),
        ("garbled(close)", "signature is not known"),
    ],
)
def test_such_an_operator_is_checked_against_its_signature(text, words):
    assert words in only_error(text, ACCOUNT)[1]


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("rank(a)", 0),
        ("ts_mean(a, 5)", 4),
        ("ts_mean(ts_delta(a, 5), 10) + ts_sum(a, 12)", 14),
        ("ts_regression(a, log_diff(b), 5, lag=2)", 7),
    ],
)
def test_the_lookback_adds_up_nested_windows(text, days):
    assert lookback(read(text)) == days


def test_the_fields_are_those_that_the_alpha_reads():
    assert fields_of(read("unused = c; x = b; quantile(x + a + b, driver=cauchy)")) == ("a", "b")


def test_checking_loads_no_numerical_library():
    code = (
        "import sys; from sim_adapters.fastexpr import *; canonical('rank(a + b)'); check('rnk(a)');"
        "print({'numba', 'llvmlite', 'numpy', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "set()"


def test_the_reference_page_is_current():
    mend = "run: python -m sim_adapters.fastexpr.reference > docs/operators.md"
    assert (ROOT / "docs" / "operators.md").read_text(encoding="utf-8") == page(), mend
