"""Gradient-boosted trees on the features' raw values, by LightGBM: a model for each fold, which has not seen it."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from agonalpha.construction.features import Feature, raw_expression, values_at
from agonalpha.construction.risk import Matrix
from agonalpha.construction.sample import FOLDS, LABEL_SCALE, Sample
from sim_adapters.local.pool import cores
from sim_adapters.local.universe_view import UniverseView
from sim_adapters.market.contents import Indexes, Panel

if TYPE_CHECKING:
    from lightgbm import Booster

LEAST_ROWS = 50_000
"""Trees are not tried on a smaller sample."""
_MOST_ROWS = 400_000
_TABLE_BYTES = 1 << 30
_ROUNDS, _PILOT_ROUNDS = 160, 24
_PARAMETERS = {
    "learning_rate": 0.06,
    "num_leaves": 31,
    "min_data_in_leaf": 400,
    "feature_fraction": 0.25,
    "lambda_l2": 200,
    "max_bin": 31,
    "bin_construct_sample_cnt": 20_000,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,  # Folds run side by side instead, so that the number of cores changes no tree.
    "verbose": -1,
}


class TreeTrainer:
    """Grows trees on a sample. `check` is called between rounds, and may raise to give up."""

    def __init__(self, sample: Sample, features: Sequence[Feature], check: Callable[[], None]) -> None:
        self._sample, self._check = sample, check
        self.rows: Indexes = np.unique(np.linspace(0, len(sample) - 1, min(len(sample), _MOST_ROWS)).astype(np.int64))
        """The sample's rows that are used."""
        self._table = _table(sample.environment.view, features, sample.cells[self.rows])

    def pilot(self) -> Matrix:
        """A quick, small model's forecasts for the last fold, and 0 for the sample's other rows."""
        unseen = self._sample.day_of_row[self.rows] >= self._sample.fold_days[-2]
        booster, forecasts = self._grow(FOLDS - 1, _PILOT_ROUNDS, learning_rate=0.2), np.zeros(len(self._sample))
        forecasts[self.rows[unseen]] = booster.predict(self._table[unseen], num_threads=cores())
        return forecasts

    def grow(self) -> tuple[str, ...]:
        """Each fold's model, as LightGBM's text."""
        with ThreadPoolExecutor(cores()) as pool:
            return tuple(pool.map(lambda fold: self._grow(fold, _ROUNDS, seed=fold).model_to_string(), range(FOLDS)))

    def grow_one(self) -> str:
        """One model on all the rows, for the days that follow them."""
        return self._grow(None, _ROUNDS).model_to_string()

    def _grow(self, fold: int | None, rounds: int, **parameters: float) -> "Booster":
        import lightgbm

        seen = slice(None) if fold is None else self._sample.training_rows(fold)[self.rows]
        data = lightgbm.Dataset(self._table[seen], self._sample.labels[self.rows[seen]] / LABEL_SCALE)
        return lightgbm.train(_PARAMETERS | parameters, data, rounds, callbacks=[lambda _: self._check()])


def predict(
    view: UniverseView, features: Sequence[Feature], models: Sequence[str], cells: Indexes, folds: Indexes
) -> Matrix:
    """Forecasts at some cells, each by its fold's model. A cell past the last fold gets the mean of all models."""
    forecasts, step = np.zeros(len(cells)), _TABLE_BYTES // (4 * len(features))
    for start in range(0, len(cells), step):
        table, part = _table(view, features, cells[start : start + step]), forecasts[start : start + step]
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


def _table(view: UniverseView, features: Sequence[Feature], cells: Indexes) -> Panel:
    table = np.empty((len(cells), len(features)), np.float32)
    for start in range(0, len(features), 16):  # One column at a time would touch every line of the cache each time.
        columns = [values_at(view, raw_expression(feature.alpha), cells) for feature in features[start : start + 16]]
        table[:, start : start + 16] = np.array(columns).T
    return table
