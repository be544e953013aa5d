import numpy as np
import pytest

from agonalpha.construction import network
from agonalpha.construction.nonlinear import Committee

ROWS = 60_000


@pytest.fixture(scope="module")
def learnt():
    """A table with wild units, gaps and an empty column; the truth, a product of two columns; and two networks."""
    rng = np.random.default_rng(0)
    table = rng.standard_normal((ROWS, 5)).astype(np.float32)
    truth = 0.3 * table[:, 0] * table[:, 1]
    table[:, 0] = 1e9 + 1e8 * table[:, 0]
    table[::7, 2], table[::11, 3], table[:, 4] = np.nan, np.inf, np.nan
    trainer = network.NetworkTrainer(table, (truth + rng.standard_normal(ROWS)).astype(np.float32), lambda: None)
    return table, truth, trainer, [trainer.train(np.arange(ROWS // 2), seed) for seed in (0, 1)]


def test_a_network_learns_an_interaction_through_noise_whatever_the_units(learnt):
    table, truth, _, (model, _) = learnt
    assert np.corrcoef(network.predict(model, table[ROWS // 2 :]), truth[ROWS // 2 :])[0, 1] > 0.85


def test_a_network_depends_on_its_seed_alone_and_a_forecast_on_its_row_alone(learnt):
    table, _, trainer, (model, other) = learnt
    again = trainer.train(np.arange(ROWS // 2), 0)
    whole, repeated, different = (network.predict(each, table[:2000]) for each in (model, again, other))
    assert np.array_equal(whole, repeated) and not np.array_equal(whole, different)
    assert np.array_equal(whole[701:704], network.predict(model, table[701:704]))


def test_a_fold_is_forecast_by_its_own_model_and_later_days_by_all(learnt):
    table, _, _, models = learnt
    first, second = (network.predict(model, table[:6]) for model in models)
    found = Committee(kind="network", models=models).predict(table[:6], np.array([0, 0, 1, 1, 2, 2]), 2)
    assert found == pytest.approx([*first[:2], *second[2:4], *(first[4:] + second[4:]) / 2], abs=1e-6)
