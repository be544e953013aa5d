import numpy as np
import pytest
from scipy.optimize import minimize

from agonalpha.construction import fitting
from agonalpha.construction.fitting import fit_model
from agonalpha.construction.model import FittedModel, trade, trade_universe
from agonalpha.construction.optimizer import Optimizer, TradingRules, _descend
from sim_adapters.fastexpr import MAX_OPERATORS, operator_count, parse
from tests.agonalpha.construction.markets import DAYS, FIRST, GROUPS, STOCKS, basis, blend, environment, panels, sharpe

ALL_DAYS = range(FIRST, DAYS)


@pytest.fixture(scope="module")
def source():
    return panels()


def traded(source, rules, **settings):
    place = environment(source, **settings)
    return trade(place, source["a"][FIRST - 2 : DAYS - 2], rules, ALL_DAYS)


def test_the_risk_model_finds_the_true_covariance(source):
    risk, own = environment(source).risk, np.linspace(0.01, 0.03, STOCKS)
    loadings, group = risk.loadings(DAYS - 1), np.arange(STOCKS) % GROUPS
    common, others = loadings @ loadings.T, ~np.eye(STOCKS, dtype=bool)
    same = group[:, None] == group
    assert common[same & others].mean() == pytest.approx(0.01**2 + 0.012**2, rel=0.15)
    assert common[~same].mean() == pytest.approx(0.01**2, rel=0.25)
    assert np.abs(risk.specific[-1] / own - 1).mean() < 0.12


def test_the_optimizer_finds_the_optimum_that_a_general_solver_finds():
    rng, size = np.random.default_rng(0), 12
    expected, variances, before = rng.normal(size=size), rng.uniform(1, 2, size), rng.normal(size=size) * 0.3
    factors, bands, weights = rng.normal(size=(size, 3)).astype(np.float32), np.full(size, 0.4), before.copy()
    _descend(expected, variances, factors, before, bands, -0.6, 0.6, np.arange(size), before @ factors, weights)

    def loss(trades):
        w = before + trades[:size] - trades[size:]
        return (w @ (variances * w) + np.sum((w @ factors) ** 2)) / 2 - expected @ w + 0.4 * trades.sum()

    within = {"type": "ineq", "fun": lambda trades: 0.6 - np.abs(before + trades[:size] - trades[size:])}
    best = minimize(loss, np.zeros(2 * size), bounds=[(0, None)] * 2 * size, constraints=within, tol=1e-12).x
    assert weights == pytest.approx(before + best[:size] - best[size:], abs=5e-3)
    assert 0 < (weights == before).sum() < size


def test_the_book_is_hedged_keeps_its_size_and_trades_less_with_a_band(source):
    fast, slow = (traded(source, TradingRules(band=band)) for band in (0, 0.8))
    ranks = source["a"][FIRST - 2 : DAYS - 2].argsort().argsort() - (STOCKS - 1) / 2
    naive = environment(source).exchange.execute(ranks / np.abs(ranks[0]).sum(), FIRST)
    assert sharpe(fast.profit) > 1.15 * sharpe(naive.profit)
    assert slow.traded.mean() < fast.traded.mean() / 3
    for book in (fast, slow):
        assert np.abs(book.weights).sum(axis=1) == pytest.approx(1, abs=0.08)
        assert np.abs(book.weights.sum(axis=1)).max() < 0.04


def test_a_long_only_book_is_fully_invested_and_beats_its_universe(source):
    book, universe = traded(source, TradingRules(long_only=True)), trade_universe(environment(source), ALL_DAYS)
    assert book.weights.min() >= 0
    assert book.weights.sum(axis=1) == pytest.approx(1, abs=1e-4)
    assert universe.weights == pytest.approx(1 / STOCKS)
    assert sharpe(book.profit - universe.profit) > 4


def test_a_halted_stock_is_left_alone(source):
    halted = source | {"volume": source["volume"].copy(), "close": source["close"].copy()}
    halted["volume"][400:420, 5], halted["close"][400:420, 5] = 0, source["close"][399, 5]
    weights = traded(halted, TradingRules()).weights[401 - FIRST : 421 - FIRST, 5]
    assert weights[0] != 0
    assert (weights == weights[0]).all()


def test_a_stock_that_returns_to_the_universe_brings_no_old_forecast(source):
    halted = source | {"volume": source["volume"].copy()}
    halted["volume"][401, 5] = 0
    optimizer = Optimizer(environment(halted), TradingRules(smoothing=0.05))
    for day, view in ((400, 3), (401, 3), (402, -3)):
        forecast = source["a"][day].copy()
        forecast[5] = view
        target = optimizer.target(day, forecast, np.zeros(STOCKS, np.float32))
    assert target[5] < 0


def test_dearer_trades_and_weaker_evidence_both_slow_the_book(source):
    def band(cost_bps, credibility):
        made = basis(environment(source, cost_bps=cost_bps))
        return fit_model(made.sample, blend(made, "a").model_copy(update={"credibility": credibility})).rules.band

    assert band(0, 1) == 0 < band(10, 1) < min(band(10, 0.1), band(60, 1))


@pytest.mark.parametrize("linear", [True, False])
def test_nonlinear_models_are_used_only_if_they_add_and_no_later_day_changes_a_trade(linear, monkeypatch):
    monkeypatch.setattr(fitting, "LEAST_ROWS", 0)
    source = panels(edge=lambda x: 0.0015 * x["a"] + (0 if linear else 0.003) * (np.abs(x["b"]) - 0.8))
    made = basis(environment(source, days=600, cost_bps=1), known=["b"])
    model = FittedModel.model_validate_json(fit_model(made.sample, blend(made, "rank(a)")).model_dump_json())
    assert bool(model.committees) == (model.share_of() > 0.3) == (not linear)
    whole = model.trade(environment(source, cost_bps=1), ALL_DAYS)
    cut = model.trade(environment(source, days=700, cost_bps=1), range(FIRST, 700))
    assert np.array_equal(whole.weights[: 700 - FIRST], cut.weights)
    if not linear:
        without = model.model_copy(update={"committees": ()}).trade(environment(source), ALL_DAYS)
        assert sharpe(whole.profit[-200:]) > sharpe(without.profit[-200:]) + 2


def test_the_formula_keeps_within_the_limit_and_holds_what_matters(source):
    made = basis(environment(source))
    idle = [f"ts_mean(ts_delta({name}, {days}), 3)" for name in "bcd" for days in range(2, 9)]
    model = fit_model(made.sample, blend(made, *idle, "a"))
    assert model.formula_features[0] == "a"
    assert operator_count(parse(model.formula)) <= MAX_OPERATORS
