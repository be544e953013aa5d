import math

import numpy as np
import pytest
from scipy import signal, stats

from agonalpha.analysis.significance import deflated_sharpe, p_value, significance_level, unrecorded_level


def test_without_echoes_the_p_value_is_students():
    pnl = np.tile([1.3, -1.0], 40) + np.linspace(0, 0.01, 80)
    assert p_value(pnl) == pytest.approx(stats.ttest_1samp(pnl, 0, alternative="greater").pvalue)
    assert p_value(-pnl) > 0.5
    assert p_value(np.zeros(30)) == 1


@pytest.mark.parametrize(("days", "echo", "most"), [(20, 0, 0.013), (250, 0, 0.013), (250, 0.3, 0.022)])
def test_noise_with_fat_tails_rarely_passes(days, echo, most):
    """With that echo a plain t-test passes over 4%."""
    noise = signal.lfilter([1], [1, -echo], np.random.default_rng(days).standard_t(4, (4000, days)))
    assert 0.002 < np.mean([p_value(pnl) <= 0.01 for pnl in noise]) < most


def test_all_the_looks_that_a_run_could_take_stay_within_five_percent():
    recorded = sum(
        significance_level("portfolio", look, 1) + 30 * significance_level("alphas", look, 30)
        for look in range(1, 10_000)
    )
    unrecorded = 2 * (sum(map(unrecorded_level, range(1, 100_000))) + 0.01 / 3.39 / math.log(100_000))
    assert 0.049 < recorded + unrecorded <= 0.05


def test_the_luckiest_of_many_trials_deflates_to_even_odds():
    def luckiest(seed):
        trials = np.random.default_rng(seed).standard_normal((200, 300))
        best = trials[np.abs(trials.mean(axis=1)).argmax()]
        return best * np.sign(best.mean())

    assert np.mean([deflated_sharpe(luckiest(seed), 200) for seed in range(60)]) == pytest.approx(0.5, abs=0.05)
    pnl = luckiest(0)
    assert deflated_sharpe(pnl, 1) > 0.98 > deflated_sharpe(pnl, 200) > 0.1 > deflated_sharpe(pnl, 200, members=4)
