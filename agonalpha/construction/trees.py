"""Gradient-boosted trees on the features' raw values, by LightGBM: a model for each fold, which has not seen it."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from agonalpha.construction.features import values_at
from agonalpha.construction.regression import t_statistic
from agonalpha.construction.risk import Matrix
from agonalpha.construction.sample import FOLDS, LABEL_SCALE, Sample, less_daily_mean
from sim_adapters.fastexpr import ordered, parse
from sim_adapters.local.pool import cores
from sim_adapters.local.universe_view import UniverseView
from sim_adapters.market.contents import Indexes, Panel

if TYPE_CHECKING:
    from lightgbm import Booster

LEAST_ROWS = 50_000
"""Trees are not tried on a smaller sample."""
_MOST_ROWS = 400_000
_PILOT_T = 2.0
_TABLE_BYTES = 1 << 30
_ROUNDS, _PILOT_ROUNDS = 128, 24
_PARAMETERS = {
    "learning_rate": 0.075,
    "num_leaves": 31,
    "min_data_in_leaf": 400,
    "feature_fraction": 0.15,
    "lambda_l2": 200,
    "max_bin": 31,
    "bin_construct_sample_cnt": 20_000,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,  # Folds run side by side instead, so that the number of cores changes no tree.
    "enable_bundle": False,
    "verbose": -1,
}


class TreeTrainer:
    """Grows trees on a sample. `check` is called between rounds, and may raise to give up."""

    def __init__(self, sample: Sample, inputs: Sequence[str], check: Callable[[], None]) -> None:
        from lightgbm import Dataset

        self._sample, self._check = sample, check
        self.rows: Indexes = np.unique(np.linspace(0, len(sample) - 1, min(len(sample), _MOST_ROWS)).astype(np.int64))
        """The sample's rows that are used."""
        self._table = _table(sample.environment.view, inputs, sample.cells[self.rows])
        # Binning the values takes as long as growing the trees, so all folds share the bins.
        self._data = Dataset(self._table, sample.labels[self.rows] / LABEL_SCALE, params=_PARAMETERS).construct()

    def pilot(self) -> Matrix:
        """A quick, small model's forecasts for the last fold, and 0 for the sample's other rows."""
        unseen = self._sample.day_of_row[self.rows] >= self._sample.fold_days[-2]
        booster, forecasts = self._grow(FOLDS - 1, _PILOT_ROUNDS, learning_rate=0.2), np.zeros(len(self._sample))
        forecasts[self.rows[unseen]] = booster.predict(self._table[unseen], num_threads=cores())
        return forecasts

    def grow(self) -> tuple[str, ...]:
        """Each fold's model, as LightGBM's text."""
        with ThreadPoolExecutor(cores()) as pool:
            return tuple(
                pool.map(
                    lambda fold: self._grow(fold, _ROUNDS, feature_fraction_seed=fold).model_to_string(), range(FOLDS)
                )
            )

    def grow_one(self) -> str:
        """One model on all the rows, for the days that follow them."""
        return self._grow(None, _ROUNDS).model_to_string()

    def _grow(self, fold: int | None, rounds: int, **parameters: float) -> "Booster":
        import lightgbm

        data = self._data
        if fold is not None:
            data = data.subset(np.flatnonzero(self._sample.training_rows(fold)[self.rows]).tolist())
        return lightgbm.train(_PARAMETERS | parameters, data, rounds, callbacks=[lambda _: self._check()])


def compare(sample: Sample, linear: Panel, boosted: Panel | Matrix) -> tuple[float, float]:
    """The t-statistic of what the trees add on the rows that they forecast, and their share in the best mix."""
    covered = boosted != 0
    both = np.array([less_daily_mean(part[covered], sample.day_of_row[covered]) for part in (linear, boosted)])
    gram, labels = both @ both.T + 1e-9 * np.eye(2), sample.labels[covered].astype(np.float64)
    blocks = sample.bounds.searchsorted(np.flatnonzero(covered), side="right")
    if len(set(blocks[[0, -1]] if len(blocks) else ())) < 2:
        return 0.0, 0.0
    sums = np.bincount(blocks - blocks[0], (both[1] - both[0] * gram[0, 1] / gram[0, 0]) * labels)
    slopes = np.maximum(np.linalg.solve(gram, both @ labels), 0)
    return t_statistic(sums.astype(np.float64)), round(float(slopes[1] / (slopes.sum() or 1)), 2)


def pilot_passes(sample: Sample, inputs: Sequence[str], linear: Panel, check: Callable[[], None]) -> bool:
    """Whether a quick model adds enough to the linear forecasts of the sample's rows to be worth a real one."""
    return compare(sample, linear, TreeTrainer(sample, inputs, check).pilot())[0] >= _PILOT_T


def predict(view: UniverseView, inputs: Sequence[str], models: Sequence[str], cells: Indexes, folds: Indexes) -> Matrix:
    """Forecasts at some cells, each by its fold's model. A cell past the last fold gets the mean of all models."""
    forecasts, step = np.zeros(len(cells)), _TABLE_BYTES // (4 * len(inputs))
    for start in range(0, len(cells), step):
        table, part = _table(view, inputs, cells[start : start + step]), forecasts[start : start + step]
        edges = folds[start : start + step].searchsorted(np.arange(len(models) + 1))
        for fold, text in enumerate(models):
            for rows, share in ((slice(*edges[fold : fold + 2]), 1.0), (slice(edges[-1], None), 1 / len(models))):
                if len(part[rows]):
                    part[rows] += share * np.asarray(_booster(text).predict(table[rows], num_threads=cores()))
    return forecasts


@lru_cache(2 * FOLDS)
def _booster(text: str) -> "Booster":
    import lightgbm

    return lightgbm.Booster(model_str=text)


def _table(view: UniverseView, inputs: Sequence[str], cells: Indexes) -> Panel:
    table = np.empty((len(cells), len(inputs)), np.float32)
    for start in range(0, len(inputs), 16):  # One column at a time would touch every line of the cache each time.
        columns = [values_at(view, ordered(parse(text)), cells) for text in inputs[start : start + 16]]
        table[:, start : start + 16] = np.array(columns).T
    return table
