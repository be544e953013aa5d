import numpy as np
import pytest

from agonalpha import Alpha, Pnl, Settings
from roles.memory.learner import Learner
from roles.memory.memory import Knowledge, Lesson
from roles.portfolio.admission import Observation
from roles.portfolio.pnl_basis import NormalisedPnl, PnlBasis, PnlFit
from roles.portfolio.selection import Portfolio, PortfolioRules

DAYS = 2000


def series(count, seed=0):
    """Uncorrelated, with mean 0 and deviation 1 exactly."""
    raw = np.random.default_rng(seed).normal(size=(DAYS, count))
    return np.linalg.qr(raw - raw.mean(axis=0))[0].T * np.sqrt(DAYS)


def earning(noise, t):
    return noise + t / np.sqrt(DAYS)


def offer(portfolio, name, values, choices=2):
    return portfolio.offer(name, NormalisedPnl.of(values, choices), 1000)


def holding(rules=None, **members):
    portfolio = Portfolio(PortfolioRules(**rules or {}), lambda held: PnlFit(held, DAYS))
    for name, values in members.items():
        assert [change.kind for change in offer(portfolio, name, values)] == ["admit"]
    return portfolio


def test_weights_are_those_of_the_highest_sharpe_ratio():
    a, b, c = series(3)
    rows = np.array([earning(a, 16), 3 * earning(0.5 * a + b, 20), earning(c, -12)])
    portfolio = holding(a=rows[0], b=rows[1], c=rows[2])
    best = np.linalg.solve(np.cov(rows), rows.mean(axis=1))
    assert list(portfolio.weights(1000).values()) == pytest.approx(best / np.abs(best).sum(), abs=1e-3)
    assert portfolio.weights(1000)["c"] < 0


def test_a_member_that_barely_clears_its_bar_gets_about_half_its_share():
    a, b = series(2)
    weights = holding(a=earning(a, 12), b=earning(b, 3.6)).weights(1000)
    assert weights["b"] / weights["a"] == pytest.approx(0.55 * 3.6 / 12, abs=0.01)


def test_a_weaker_alpha_that_is_new_beats_a_stronger_one_that_is_a_blend_of_members():
    a, b, c, d = series(4)
    portfolio = holding(a=earning(a, 8), b=earning(b, 8))
    assert offer(portfolio, "blend", earning(a, 8) + earning(b, 8) + 0.3 * c) == []
    (change,) = offer(portfolio, "new", earning(d, 4.5))
    assert change[:2] == ("admit", "new")
    assert "its bar is 3.53" in change.reason


def test_a_longer_expression_must_add_more():
    a, b = series(2)
    portfolio = holding(a=earning(a, 8))
    assert offer(portfolio, "long", earning(b, 4), choices=6) == []
    assert offer(portfolio, "short", earning(b, 4), choices=2) != []


def test_a_newcomer_displaces_the_one_member_that_it_conflicts_with_only_if_it_is_better():
    a, b, c = series(3)
    portfolio = holding(a=earning(a, 6), b=earning(b, 6))
    assert offer(portfolio, "worse", earning(a + 0.4 * c, 6)) == []
    changes = offer(portfolio, "better", earning(a + 0.4 * c, 8))
    assert [change[:2] for change in changes] == [("admit", "better"), ("evict", "a")]
    assert "correlates 0.93 with a" in changes[0].reason
    assert portfolio.names == ["b", "better"]


def test_a_newcomer_that_conflicts_with_two_members_is_refused_however_good():
    a, b, c = series(3)
    portfolio = holding(left=earning(a + 0.5 * b, 10), right=earning(a - 0.5 * b, 10))
    assert offer(portfolio, "between", earning(a + 0.1 * c, 30)) == []


def test_a_full_portfolio_gives_up_its_weakest_member():
    a, b, c, d = series(4)
    portfolio = holding({"capacity": 2}, a=earning(a, 8), b=earning(b, 5))
    assert offer(portfolio, "c", earning(c, 4.5)) == []
    assert [change[:2] for change in offer(portfolio, "d", earning(d, 7))] == [("admit", "d"), ("evict", "b")]


def test_a_lucky_early_member_is_evicted_when_real_ones_arrive():
    a, b = series(2)
    portfolio = holding(lucky=earning(a, 2.3))
    assert [change[:2] for change in offer(portfolio, "real", earning(b, 8))][1] == ("evict", "lucky")


class Bench:
    def __init__(self, known=None, pnls=None):
        self.pnls = pnls or {}
        self.learner = Learner(PortfolioRules(), PnlBasis(lambda alpha: self.pnls[alpha.expression]), knowledge=known)

    def learn(self, node, expression, values, audited=True):
        self.pnls[expression] = Pnl(np.arange(DAYS).astype("datetime64[D]"), values.astype(np.float32))
        t = values.mean() / values.std() * np.sqrt(DAYS)
        alpha = Alpha(expression=expression, settings=Settings())
        seen = Observation(source=f"{node}/{expression}", alpha=alpha, sharpe=t, turnover=0, t=abs(t), audited=audited)
        return [change.kind for change, _ in self.learner.learn(Lesson(node=node, observations=(seen,)))]


def test_only_an_audited_alpha_joins_and_a_fabricated_report_takes_its_nodes_members_away():
    a, b, c = series(3)
    bench = Bench()
    assert bench.learn("0001", "a", earning(a, 8), audited=False) == []
    assert bench.learn("0002", "b", earning(b, 8)) == bench.learn("0003", "c", earning(c, 8)) == ["admit"]
    ((change, _),) = bench.learner.learn(Lesson(node="0002", fabricated=True))
    assert change[:2] == ("evict", "0002/b")
    assert [lead.observation.source for lead in bench.learner.knowledge.members] == ["0003/c"]


def test_the_memory_stays_small_and_a_copy_of_its_state_learns_the_same():
    from pydantic import TypeAdapter

    rng, bench, copy = np.random.default_rng(0), Bench(), None
    for number in range(300):
        values = earning(rng.normal(size=DAYS), 3 if number else 9)
        for each in filter(None, (bench, copy)):
            each.learn(f"{number:04}", f"ts_mean(f{number % 7}, {number + 1})", values)
        if number == 150:
            state = TypeAdapter(Knowledge).dump_json(bench.learner.knowledge)
            copy = Bench(TypeAdapter(Knowledge).validate_json(state), bench.pnls)
    known = bench.learner.knowledge
    assert known == copy.learner.knowledge
    assert (known.trials, len(known.members), len(known.leads), len(known.fields)) == (300, 30, 48, 7)
    assert known.fields["f0"][0] == 43
