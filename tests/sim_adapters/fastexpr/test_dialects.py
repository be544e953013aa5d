import json

import numpy as np
import pandas as pd
import pytest

import agonalpha
from sim_adapters.catalogue import Catalogue, Field
from sim_adapters.errors import UsageError
from sim_adapters.fastexpr import BASE_OPERATORS, LOCAL_OPERATORS, check, check_formula, is_level_free, parse, translate
from tests.support.panels import evaluate

PRICES = {name: Field(name, price_power=1) for name in ("open", "high", "low", "close")}
FIELDS = PRICES | {name: Field(name) for name in ("volume", "returns", "adv20")} | {"sector": Field("sector", "GROUP")}
MARKET = Catalogue(FIELDS, LOCAL_OPERATORS)


def test_alpha158_has_the_values_that_qlib_computed(shared):
    folder = shared / "fastexpr" / "alpha158"
    prices = pd.read_parquet(folder / "prices.parquet").pivot(index="date", columns="symbol")
    values = pd.read_parquet(folder / "values.parquet").pivot(index="date", columns="symbol")
    fields = {name: prices[name].to_numpy() for name in ("open", "high", "low", "close", "volume")}
    formulas = [json.loads(line) for line in (folder / "formulas.jsonl").read_text(encoding="utf-8").splitlines()]
    assert len(formulas) == 157
    for formula in formulas:
        actual = evaluate(translate(formula["expression"], "qlib", MARKET), fields)[-len(values) :]
        np.testing.assert_allclose(actual, values[formula["name"]], rtol=1e-5, atol=2e-6, err_msg=formula["name"])


def line(x):
    days = np.flatnonzero(~np.isnan(x))
    return np.polyfit(days, x[days], 1) if len(days) > 1 else [np.nan] * 2


def windows(x, days=6):
    return x.rolling(days, min_periods=1)


def each(x, function):
    return windows(x).apply(function, raw=True)


QLIB_MEANINGS = {
    "Abs($close - 3) ** 1.5 + Sign($open - 3) * Log($open) - 1e-2": (
        lambda x, y: abs(x - 3) ** 1.5 + np.sign(y - 3) * np.log(y) - 0.01
    ),
    "Div(Sub(Add($close, 1), Mul($open, 2)), Power($open, 2))": lambda x, y: (x + 1 - y * 2) / y**2,
    "Greater($close, $open) - Less($close, 2)": lambda x, y: np.maximum(x, y) - np.minimum(x, 2),
    "Mean($close > Ref($close, 1), 6)": lambda x, y: windows(x > x.shift()).mean(),
    "Sum($close != $open, 6)": lambda x, y: windows(x != y).sum(),
    "If(($close >= 3) & Not(Eq($open, 2)) | ($open < 2), $open, 7)": lambda x, y: y.where(
        (x >= 3) & (y != 2) | (y < 2), 7
    ),
    "($close <= 3) + ($open > 2) * ($open > 1) + ~($close > 0)": lambda x, y: (x <= 3) | (y > 2) | x.isna(),
    "($close <= 3) * 1 + ($open > 2)": lambda x, y: (x <= 3) * 1 + (y > 2),
    "Delta($close, 2)": lambda x, y: x.diff(2),
    "Count($close, 6)": lambda x, y: windows(x).count(),
    "Max($close, 6) - Min($close, 0)": lambda x, y: windows(x).max() - x.expanding().min(),
    "Med($close, 6) + Quantile($close, 6, 0.8)": lambda x, y: windows(x).median() + windows(x).quantile(0.8),
    "IdxMax($close, 6)": lambda x, y: each(x, lambda w: w.argmax() + 1),
    "IdxMin($close, 6)": lambda x, y: each(x, lambda w: w.argmin() + 1),
    "Rank($close, 6)": lambda x, y: windows(x).rank(pct=True),
    "Mad($close, 6)": lambda x, y: each(x, lambda w: np.nanmean(abs(w - np.nanmean(w)))),
    "Std($close, 6) + Var($open, 6)": lambda x, y: windows(x).std() + windows(y).var(),
    "Skew($open, 6)": lambda x, y: windows(y).skew(),
    "Kurt($open, 6)": lambda x, y: windows(y).kurt(),
    "Cov($close, $open, 6)": lambda x, y: windows(x).cov(y),
    "Corr($open, $open * $open, 6)": lambda x, y: windows(y).corr(y * y),
    "Corr($open, $open * 1e-6, 6)": lambda x, y: y * np.nan,
    "Rsquare($open * 1e-6, 6)": lambda x, y: y * np.nan,
    "Slope($open, 6)": lambda x, y: each(y, lambda w: line(w)[0]),
    "Resi($open, 6)": lambda x, y: each(y, lambda w: w[-1] - np.polyval(line(w), len(w) - 1)),
    "Rsquare($open, 6)": lambda x, y: windows(y).corr(pd.Series(range(len(y)), y.index)) ** 2,
    "EMA($close, 5)": lambda x, y: x.ewm(span=5).mean(),
    "Mean($close, 0.3)": lambda x, y: x.ewm(alpha=0.3).mean(),
    "WMA($close, 6)": lambda x, y: each(x, lambda w: np.nanmean(w * (k := np.arange(len(w)) + 1) / k.sum())),
}


@pytest.mark.parametrize("formula", QLIB_MEANINGS)
def test_qlib_functions_keep_their_meaning_from_a_listing_on_and_over_gaps_and_ties(formula):
    rng, unlisted = np.random.default_rng(0), 4
    close, opening = rng.integers(1, 6, 40).astype(float), rng.uniform(1, 5, 40)
    close[[3, 11, 12, *range(20, 28)]] = opening[[5, 12, 30]] = np.nan
    fields = {name: np.r_[[np.nan] * unlisted, x][:, None] for name, x in (("close", close), ("open", opening))}
    actual = evaluate(translate(formula, "qlib", MARKET), fields)[:, 0]
    expected = QLIB_MEANINGS[formula](pd.Series(close), pd.Series(opening))
    np.testing.assert_allclose(actual, np.r_[[np.nan] * unlisted, expected], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("dialect", "formula", "meaning"),
    [
        ("qlib", "rank(MEAN($change, 5))", "rank(ts_mean(returns, 5))"),
        ("qlib", "-$close ** 2 * 1E+2", "-(close ^ 2) * 100"),
        ("qlib", "m = Ref($close, 2 * 5); group_rank(m, sector)", "group_rank(ts_delay(close, 10), sector)"),
        ("alpha101", "Alpha#7: (-1 * Ts_Rank(delta(close, 2.9), 7.5))", "-1 * ts_rank(ts_delta(close, 2), 7)"),
        ("alpha101", "Ts_ArgMax(high, 9.7) - ts_argmin(low, 4)", "9 - ts_arg_max(high, 9) - (4 - ts_arg_min(low, 4))"),
        ("alpha101", "min(low, 5.2) + max(low, open) + max(low, 0)", "ts_min(low, 5) + max(low, open) + max(low, 0)"),
        ("alpha101", "IndNeutralize(adv81, IndClass.sector)", "group_neutralize(ts_mean(volume, 81), sector)"),
        ("alpha101", "scale(low) + scale(low, 2.) + delay(low, .5)", "scale(low) + scale(low, scale=2) + low"),
        ("alpha101", "covariance(low, high, 5.5)", "ts_covariance(low, high, 5) * 1.25"),
        ("alpha101", "stddev(low, 2)", f"ts_std_dev(low, 2) * {2**0.5}"),
        ("alpha101", "SignedPower(product(low, 3), low)", "signed_power(ts_product(low, 3), low)"),
        ("alpha101", "decay_linear(correlation(low, high, 6.9), 3.1)", "ts_decay_linear(ts_corr(low, high, 6), 3)"),
        ("alpha101", "((1 < low) || (low == 1)) ? sum(low, 2)^2 : 1", "1 < low || low == 1 ? ts_sum(low, 2) ^ 2 : 1"),
    ],
)
def test_translations(dialect, formula, meaning):
    assert parse(translate(formula, dialect, MARKET), MARKET) == parse(meaning)


def test_a_translation_adds_no_dependence_on_the_level_of_prices():
    for formula in ("Mean($close > $open, 5)", "Std($close, 5) / WMA($close, 5)", "IdxMax($high, 5) + Rank($low, 5)"):
        assert is_level_free(parse(translate(formula, "qlib")), FIELDS), formula


@pytest.mark.parametrize(
    ("dialect", "formula", "place", "cause"),
    [
        ("qlib", "1 + Ref($close, -2)", "Ref($close, -2)", "reads later days"),
        ("qlib", "Ref($close, 0)", "Ref($close, 0)", "1 or more"),
        ("qlib", "Mean($clos, 5)", "$clos", 'Did you mean "close"?'),
        ("qlib", "Maen($close, 5)", "Maen", 'Did you mean "mean"?'),
        ("qlib", "Mean($close)", "Mean($close)", "Write Mean(x, d)"),
        ("qlib", "Max($close, $open)", "Max($close, $open)", "must be a number"),
        ("qlib", "max($close, 5)", "max($close, 5)", "one thing in Qlib and another"),
        ("qlib", "Std($close, 2.5)", "Std($close, 2.5)", "positive integer"),
        ("qlib", "Sum($close, 1e999)", "1e999", "too large"),
        ("qlib", "EMA($close, 0 / 0)", "EMA($close, 0 / 0)", "span above 0"),
        ("qlib", "$close > $open & $low < 2", "<", "Put each in brackets"),
        ("qlib", "Mask($close, 'SH000300')", "Mask", "another instrument"),
        ("qlib", "$$roewa_q", "$$roewa_q", "point-in-time"),
        ("qlib", "$x = 1; $close", "$x", "Invalid variable name"),
        ("qlib", "Kurt(" * 60 + "$close" + ", 5)" * 60, None, "once it is translated"),
        ("alpha101", "Alpha#3: delta(close, 0.5)", "delta(close, 0.5)", "positive integer"),
        ("alpha101", "delay(close, -1)", "delay(close, -1)", "no operator reads later days"),
        ("alpha101", "IndNeutralize(low, IndClass.industry)", "IndClass.industry", '"industry"'),
        ("alpha101", "other.sector", "other.sector", "unknown variable"),
        ("alpha101", "$close", "$", "--dialect qlib"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_a_refusal_points_into_the_formula(dialect, formula, place, cause):
    (error,) = check_formula(formula, dialect, MARKET).errors
    assert cause in error.message
    assert formula[error.start : error.end] == (place or formula)


def test_an_extension_is_refused_where_only_brain_runs():
    (error,) = check_formula("IdxMax($high, 5)", "qlib", Catalogue(FIELDS, BASE_OPERATORS)).errors
    assert "local operator that is not available" in error.message


def test_an_unknown_dialect_is_wrong_usage():
    with pytest.raises(UsageError, match="qlib or alpha101"):
        translate("close", "gtja")


@pytest.mark.parametrize(
    ("formula", "ok", "advice"),
    [
        ("correlation(low, volume, 3)", False, ['"ts_corr"', "--dialect alpha101"]),
        ("Ref(close, 1)", False, ['"ts_delay"', "--dialect qlib"]),
        ("delta(close, 1)", False, ['"ts_delta"', "--dialect qlib or --dialect alpha101"]),
        ("IdxMin(low, 3)", False, ['"ts_arg_min"', "counts days back", "--dialect qlib"]),
        ("ts_argmax(low, 3)", False, ['"ts_arg_max"', "counts days back", "--dialect alpha101"]),
        ("Var(low, 3)", False, ["--dialect qlib"]),
        ("Rank(low, 3)", False, ['"ts_rank"', "--dialect qlib"]),
        ("SMA(low, 5, 1)", False, ['"ts_mean"', "ts_decay_exp_window"]),
        ("adv60", False, ["ts_mean(volume, 60)", "--dialect alpha101"]),
        ("ts_rank(low, 4.5)", False, ["--dialect alpha101"]),
        ("Alpha#4: rank(low)", False, ["--dialect alpha101"]),
        ("$low", False, ["without its $", "--dialect qlib"]),
        ("group_rank(low, IndClass.sector)", False, ["such as sector", "--dialect alpha101"]),
        ("Max(high - low, 3)", True, ["not a window", "ts_max", "--dialect qlib"]),
        ("min(rank(low), 5)", True, ["not a window", "ts_min", "--dialect alpha101"]),
        ("Greater(open, close)", True, ["compares here", "--dialect qlib"]),
    ],
)
def test_a_foreign_formula_gets_advice_on_its_own_meaning(formula, ok, advice):
    checked = check(formula, MARKET)
    (problem,) = checked.errors + checked.warnings
    assert checked.ok == ok
    assert [words for words in advice if words not in problem.message] == []


def test_a_plain_bound_gets_no_warning():
    assert check("min(max(zscore(returns), 0), 3) + max(returns, 0.5) + greater(low, high)", MARKET).warnings == ()


def test_a_dialect_is_not_advised_to_those_who_use_one():
    assert check("max(close, 5)", MARKET).warnings
    assert not check_formula("Greater($close, 5)", "qlib", MARKET).warnings
    assert "--dialect" not in check_formula("ts_mean($close, 2.5)", "qlib", MARKET).errors[0].message
    backtest = agonalpha.simulate("Greater($volume / Mean($volume, 9), 5) * Rank($volume, 9)", dialect="qlib")
    assert not any("--dialect" in warning for warning in backtest.record.warnings)


@pytest.mark.parametrize(("dialect", "formula"), [("alpha101", "close + volume"), ("qlib", "$close + $volume")])
def test_a_formula_in_a_dialect_is_warned_of_its_units(dialect, formula):
    with pytest.warns(UserWarning, match="Incompatible unit"):
        agonalpha.simulate(formula, dialect=dialect)


def test_alpha101_rounds_down_a_window_that_is_worked_out():
    assert translate("ts_rank(close, 21/2)", "alpha101") == translate("ts_rank(close, 10)", "alpha101")
