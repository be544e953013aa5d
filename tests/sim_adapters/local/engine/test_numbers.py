"""The numerical guarantees of docs/engine.md."""

import numpy as np
import pytest
from scipy.special import expit, ndtri
from scipy.stats import rankdata

from sim_adapters.fastexpr import parse
from tests.sim_adapters.local.engine.reference import reference
from tests.support.calls import CALLS
from tests.support.panels import assert_identical, evaluate, random_fields

WINDOWED = [call for call in CALLS if "{d}" in call]


def assert_like_reference(text, fields, **tolerance):
    expected = reference(parse(text), fields, np.ones(fields["x"].shape, bool), False)
    np.testing.assert_allclose(evaluate(text, fields), expected, err_msg=text, **tolerance)


@pytest.mark.parametrize("level", [0.1, -123456.789, 1e-20, 3e30])
def test_what_is_flat_has_no_spread(level):
    fields = random_fields(1, 90, 11)
    fields["x"][20:] = fields["x"][20:] * 0 + np.float32(level)
    undefined = "ts_zscore(x, 37)", "ts_corr(x, y, 37)", "ts_regression(y, x, 37)", "ts_scale(x, 37)", "ts_ir(x, 37)"
    undefined += "ts_skewness(x, 37)", "zscore(x)", "group_zscore(x, g)", "group_scale(x, g)", "1 / (x - x)"
    for text in (*undefined, "regression_neut(y, x)", "scale(normalize(x))", "zscore(ts_mean(x, 37))"):
        assert np.isnan(evaluate(text, fields)[60:]).all(), text
    zero = "ts_std_dev(x, 37)", "ts_av_diff(x, 37)", "ts_covariance(x, y, 37)", "ts_regression(x, y, 37)"
    for text in (*zero, "normalize(x)", "group_neutralize(x, g)", "group_neutralize(0.1, g)", "regression_neut(x, y)"):
        assert np.nanmax(abs(evaluate(text, fields)[60:])) == 0, text


@pytest.mark.parametrize("window", [2, 3, 50])
def test_a_perfect_fit_has_a_correlation_of_one_and_no_residual(window):
    fields = random_fields(2, 200, 40, ties=0)
    assert np.nanmax(abs(evaluate(f"ts_corr(x, 3 * x, {window})", fields))) == 1
    assert np.nanmax(abs(evaluate(f"ts_regression(4 * x, x, {window})", fields))) == 0
    assert np.nanmax(abs(evaluate("ts_regression(y, x, 2)", fields))) == 0


def test_no_operator_gives_infinity():
    fields = random_fields(3, 30, 50)
    sizes = np.random.default_rng(3).choice(np.float32([1e-44, 1e-20, 1, 1e20, 3e37]), (3, 30, 50))
    fields |= {name: fields[name] * size for name, size in zip("xyz", sizes, strict=True)}
    for call in CALLS:
        assert not np.isinf(evaluate(call.format(d=7), fields)).any(), call


@pytest.mark.parametrize("days", [slice(0, 13), slice(12, 13), slice(14, 15)], ids=["fall", "spike", "block start"])
def test_huge_values_leave_no_trace_once_the_window_has_passed(days):
    fields = random_fields(4, 50, 24)
    disturbed = fields | {name: fields[name].copy() for name in "xy"}
    disturbed["x"][days] *= 1e7
    disturbed["y"][days] *= 1e15
    clear = days.stop + 7 + 2  # the window, and the longest lag
    for call in WINDOWED:
        text = call.format(d=7)
        assert_identical(evaluate(text, disturbed)[clear:], evaluate(text, fields)[clear:], text)


@pytest.mark.parametrize("call", ["ts_std_dev(x, 9)", "ts_zscore(x, 9)", "ts_corr(x, y, 9)", "ts_kurtosis(x, 9)"])
def test_a_large_mean_costs_no_digits(call):
    fields = random_fields(5, 40, 9, gaps=0.4)
    assert_like_reference(call, fields | {"x": fields["x"] + np.float32(1e7)}, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("call", [call for call in WINDOWED if call.count("=") == 0 and "theilsen" not in call])
def test_long_windows_agree_with_the_reference(call):
    assert_like_reference(call.format(d=140), random_fields(6, 300, 2), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("window", [1, 3, 30])
def test_a_neighbours_gaps_change_no_bit(window):
    """Stocks are taken WIDTH at a time, and by a quicker way where none of those has a gap."""
    whole = random_fields(8, 130, 8, gaps=0, ties=0.1)
    whole["x"][:, 1], whole["x"][:70, 2], whole["x"][:, 3] = np.nan, np.nan, 0.1
    broken = whole | {"x": whole["x"].copy()}
    broken["x"][::2, 0] = np.nan
    for call in WINDOWED:
        if call.startswith("ts_"):
            text = call.format(d=window)
            expected = evaluate(text, broken, nan_handling=window == 3)[:, 1:]
            assert_identical(evaluate(text, whole, nan_handling=window == 3)[:, 1:], expected, text)


def test_later_days_and_later_listings_change_no_earlier_value():
    fields, old = random_fields(7, 45, 70), np.random.default_rng(7).random(70) < 0.7
    for values in fields.values():
        values[:27, ~old] = np.nan
    earlier = {name: values[:27, old] for name, values in fields.items()}
    for call in CALLS:
        for window in (6, 30) if call in WINDOWED else (1,):
            text = call.format(d=window)
            assert_identical(evaluate(text, fields)[:27, old], evaluate(text, earlier), text)


def test_the_order_of_the_columns_changes_no_value():
    fields, order = random_fields(8, 20, 150, ties=0.5), np.random.default_rng(8).permutation(150)
    shuffled = {name: values[:, order] for name, values in fields.items()}
    for call in CALLS:
        text = call.format(d=6)
        assert_identical(evaluate(text, shuffled), evaluate(text, fields)[:, order], text)


@pytest.mark.parametrize("stocks", [41, 64, 65, 300, 513, 1030, 2100, 4096, 4200, 9000, 33000])
def test_ranks_are_exact_however_the_values_are_spread(stocks):
    rng, shape = np.random.default_rng(stocks), (9, stocks)
    normal, few = rng.normal(size=shape), rng.integers(-3, 4, shape)
    for a in (normal, few, few + normal * 1e-6, 1 + normal * 1e-4, normal * 10.0 ** rng.integers(-44, 37, shape)):
        x = np.where(rng.random(shape) < np.linspace(0, 0.7, 9)[:, None], np.nan, a).astype(np.float32)
        positions = rankdata(x, axis=1, nan_policy="omit") - 1
        expected = positions / (np.isfinite(x).sum(axis=1, keepdims=True) - 1)
        assert_identical(evaluate("rank(x)", {"x": x}), expected.astype(np.float32))


def test_the_quick_way_of_ranking_gives_the_bits_of_the_general_way():
    """Days of every kind follow one another, so that the work passes to and fro, and the input is written over."""
    rng, shape = np.random.default_rng(0), (150, 700)
    normal = rng.normal(size=shape)
    kinds = [
        normal,
        normal.round(3),
        np.where(rng.random(shape) < 0.2, 0, normal),
        np.where(rng.random(shape) < 0.05, normal * 1e-9, normal),
        np.where(rng.random(shape) < 0.01, 3e38 * np.sign(normal), normal),
        normal.round(),
        normal * np.nan,
    ]
    x = np.choose(rng.choice(len(kinds), (150, 1), p=[0.2, 0.2, 0.2, 0.15, 0.15, 0.05, 0.05]), kinds)
    fields, members = {"x": x, "one": np.zeros(shape)}, rng.random(shape) < np.linspace(0.002, 1.3, 150)[:, None]
    for operand in ("x", "-x", "x + 0"):
        expected = evaluate(f"group_rank({operand} + 0, one)", fields, members)
        assert_identical(evaluate(f"rank({operand})", fields, members, threads=2), expected, operand)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("log(x)", np.log),
        ("exp(x)", np.exp),
        ("tanh(x)", np.tanh),
        ("sigmoid(x)", expit),
        ("arc_tan(x)", np.arctan),
        ("arc_sin(x)", np.arcsin),
        ("arc_cos(x)", np.arccos),
        ("s_log_1p(x)", lambda x: np.sign(x) * np.log1p(abs(x))),
        *((f"power(x, {y})", lambda x, y=y: x**y) for y in (-4, -0.5, 0.125, 2.5, 7)),
        *((f"power(x, {y})", lambda x, y=y: x ** float(np.float32(y))) for y in (-3.9, -0.01, 0.3, 1.7, 3.9, 4.1)),
    ],
)
def test_functions_are_right_to_the_last_bits_at_every_size(text, function):
    sizes = np.concatenate([np.geomspace(1e-44, 3e38, 4000), np.linspace(0, 3, 4000)])
    x = np.float32([sizes, -sizes])
    with np.errstate(all="ignore"):
        expected = np.float32(function(x.astype(float)))
    expected[np.isinf(expected)] = np.nan
    usable = (abs(x) > 1e-38) | (text == "log(x)")  # 1 / x overflows below that
    np.testing.assert_allclose(evaluate(text, {"x": x})[usable], expected[usable], rtol=5e-7, atol=1e-44)


def test_gaussian_quantiles_hold_far_into_the_tails():
    x = np.arange(30000.0)[None]
    expected = ndtri(1 / x.size + x / (x.size - 1) * (1 - 2 / x.size))
    np.testing.assert_allclose(evaluate("quantile(x)", {"x": x}), expected, rtol=1e-6, atol=3e-7)
