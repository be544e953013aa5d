import itertools

import numpy as np
import pytest

from agonalpha import Catalogue, Field, Platform, Settings
from agonalpha.construction.classics import CLASSICS, classic_features
from agonalpha.construction.filters import best_filters
from agonalpha.construction.regression import RANK_SCALE
from agonalpha.construction.sample import LABEL_SCALE
from roles.portfolio.selection import Portfolio, PortfolioRules
from sim_adapters.fastexpr import LOCAL_OPERATORS, is_level_free, parse
from tests.agonalpha.construction.markets import DAYS, STOCKS, alpha, basis, blend, environment, panels
from tests.roles.proposers.arena import BARS, CLOSES


@pytest.fixture(scope="module")
def place():
    return environment(panels(edge=lambda fields: 0.001 * fields["a"] - 0.0006 * fields["b"]))


def gain(made, text, *members):
    series = [made.series_of(alpha(made.sample.environment, each)) for each in (text, *members)]
    return made.fit(series[1:]).gains_of(series[:1])[0]


def test_a_gain_is_what_the_model_lacks(place):
    plain, knowing = basis(place), basis(place, known=["a"])
    assert gain(plain, "rank(a)") > 8
    assert gain(knowing, "-rank(a * 2)") == gain(plain, "zscore(a)", "a") == 0
    assert gain(knowing, "a + 0.3 * c") < 2.5 < 8 < gain(plain, "a + 0.3 * c")
    assert gain(knowing, "b") == pytest.approx(gain(plain, "b"), abs=0.7)


def test_a_members_gain_is_what_it_would_show_as_a_candidate(place):
    made, texts = basis(place), ("a", "a - b", "c")
    as_members = made.fit([made.series_of(alpha(place, text)) for text in texts]).gains
    as_candidates = [gain(made, text, *(other for other in texts if other != text)) for text in texts]
    assert as_members == pytest.approx(as_candidates, abs=0.1)


def test_no_two_versions_of_an_idea_can_each_take_the_others_place(place):
    made = basis(place)
    versions = {days: made.series_of(alpha(place, f"a + 0.1 * ts_delay(a, {days})")) for days in range(2, 9)}

    def displaces(newcomer, member):
        portfolio = Portfolio(PortfolioRules(), made.fit, [("member", versions[member])])
        return portfolio.place_for("newcomer", versions[newcomer], trials=1000) is not None

    wins = {pair for pair in itertools.permutations(versions, 2) if displaces(*pair)}
    assert wins
    assert not wins & {(loser, winner) for winner, loser in wins}


@pytest.mark.parametrize("cost_bps", [0, 20])
def test_on_noise_gains_are_standard_normal_however_labels_overlap(cost_bps):
    source, rng = panels(1, edge=lambda fields: 0 * fields["a"]), np.random.default_rng(2)
    noise = {f"n{number}": rng.standard_normal((DAYS, STOCKS), np.float32) for number in range(80)}
    made = basis(environment(source | noise, cost_bps=cost_bps), known=["a"])
    gains = np.array([gain(made, f"ts_mean({name}, 20)") for name in noise])
    assert 0.8 < np.sqrt(np.mean(gains**2)) < 1.2


def test_the_coefficients_are_those_of_least_squares_on_the_rows(place):
    made = basis(place, known=["a", "a + b", "c"])
    ranks = np.array([signal.codes for signal in made.regression.signals]).T / RANK_SCALE
    expected = np.linalg.lstsq(ranks, made.sample.labels / LABEL_SCALE)[0]
    assert made.regression.coefficients(np.zeros(3)) == pytest.approx(expected, abs=1e-4)


def test_no_fold_learns_from_a_label_that_reaches_into_it():
    sample = basis(environment(panels(), cost_bps=40)).sample
    assert sample.horizon == 23
    for fold, (start, stop) in enumerate(zip(sample.fold_days, sample.fold_days[1:], strict=False)):
        days = sample.day_of_row[np.repeat(sample.training[fold], np.diff(sample.bounds))]
        assert len(days) > len(sample) / 2
        assert not ((days + sample.horizon > start) & (days < stop + sample.horizon)).any()


def test_a_lucky_member_and_an_idle_known_factor_get_next_to_no_weight(place):
    weights = {it.name: it.weight for it in blend(basis(place, known=["d"]), "a", "b", "c").features}
    assert weights["a"] > -weights["b"] > 0.25
    assert abs(weights["d"]) < 0.06
    assert abs(weights["c"]) < 0.01


@pytest.mark.parametrize(
    ("edge", "expected"),
    [
        (lambda x: x - np.roll(x, 23, axis=0), ("ts_delta", 23)),
        (lambda x: np.roll(x, 41, axis=0), ("ts_delay", 41)),
        (lambda x: x, None),
        (lambda x: 0 * x, None),
    ],
)
def test_one_test_of_a_field_points_to_its_best_window(edge, expected):
    found = environment(panels(edge=lambda fields: 0.0015 * edge(fields["a"])))
    hints = best_filters(basis(found).sample, alpha(found, "rank(a)"))
    assert ((hints[0].operator, hints[0].days) if hints else None) == expected


def test_the_classics_ignore_price_levels_and_keep_to_the_allowed_fields():
    def classics(fields):
        catalogue = Catalogue({field.name: field for field in fields}, LOCAL_OPERATORS)
        features = classic_features(Platform("test", catalogue, Settings(), ("MARKET",), "test"))
        assert all(is_level_free(parse(it.alpha.expression, catalogue), catalogue.fields) for it in features)
        return {feature.name for feature in features}

    assert len(classics(BARS)) == sum(len(windows) for *_, windows in CLASSICS) == 45
    assert "past return, 5 days" in classics(CLOSES) < classics(BARS)
    assert not classics([Field("sales")])
