"""Gradient-boosted trees on the inputs' raw values, by LightGBM."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from sim_adapters.local.pool import cores
from sim_adapters.market.contents import Indexes, Panel

if TYPE_CHECKING:
    from lightgbm import Booster

_ROUNDS = 128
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
    """Grows trees on rows of one table. `check` is called between rounds, and may raise to give up."""

    def __init__(self, table: Panel, labels: Panel, check: Callable[[], None]) -> None:
        from lightgbm import Dataset

        # Binning the values takes as long as growing the trees, so all folds share the bins.
        self._data, self._check = Dataset(table, labels, params=_PARAMETERS).construct(), check

    def train(self, rows: Indexes, seed: int) -> str:
        """Trees fitted on those rows, as LightGBM's text."""
        import lightgbm

        parameters, data = _PARAMETERS | {"feature_fraction_seed": seed}, self._data.subset(rows.tolist())
        return lightgbm.train(parameters, data, _ROUNDS, callbacks=[lambda _: self._check()]).model_to_string()


def predict(trees: str, table: Panel) -> Panel:
    """The trees' forecast for each row."""
    return np.asarray(_booster(trees).predict(table, num_threads=cores()), np.float32)


@lru_cache(8)
def _booster(text: str) -> "Booster":
    import lightgbm

    return lightgbm.Booster(model_str=text)
