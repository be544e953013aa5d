"""The nonlinear part of a model: a neural network and boosted trees, each used only if it adds out of fold."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Literal

import numpy as np
from scipy.optimize import nnls

from agonalpha.construction import network, trees
from agonalpha.construction.features import values_at
from agonalpha.construction.regression import t_statistic
from agonalpha.construction.risk import Matrix
from agonalpha.construction.sample import FOLDS, LABEL_SCALE, Sample, less_daily_mean
from sim_adapters.base_model import FrozenModel
from sim_adapters.fastexpr import ordered, parse
from sim_adapters.local.pool import cores
from sim_adapters.local.universe_view import UniverseView
from sim_adapters.market.contents import Indexes, Panel

Kind = Literal["network", "trees"]

LEAST_ROWS = 50_000
"""Nothing nonlinear is tried on a smaller sample."""
_MOST_ROWS = 400_000
_TABLE_BYTES = 1 << 29
_PILOT_T, _LEAST_T = 2.0, 3.0
"""The t-statistic by which one fold's network must add to the linear blend, and then each kind on all folds."""
_LEAST_LINEAR_SHARE = 0.15
"""The linear blend keeps at least this share: it changes slowly, and holds up best in a market unlike any before."""
_TRAINERS: dict[Kind, type[network.NetworkTrainer | trees.TreeTrainer]] = {
    "network": network.NetworkTrainer,
    "trees": trees.TreeTrainer,
}
_PREDICTORS = {"network": network.predict, "trees": trees.predict}
_COPIES = {"network": 3, "trees": 1}
"""A refit has no folds, and averages this many models instead. Networks differ much from seed to seed."""


class Committee(FrozenModel):
    """Models of one kind, as text.

    A day in a fold is forecast by the model that was trained without that fold's labels. Later days get the mean of all
    the models. After a refit there are no folds, so every day is such a later one.
    """

    kind: Kind
    models: tuple[str, ...]
    share: float = 0.0
    """Its share of the whole forecast. The linear blend has what the committees leave."""

    def predict(self, table: Panel, folds: Indexes, fold_count: int) -> Panel:
        """A forecast for each row. `folds` has the rows' folds, ascending, and `fold_count` for later days."""
        forecasts, edges = np.zeros(len(table), np.float32), folds.searchsorted(np.arange(fold_count + 1))
        parts = [(model, slice(*edges[fold : fold + 2]), 1.0) for fold, model in enumerate(self.models[:fold_count])]
        parts += [(model, slice(edges[-1], None), 1 / len(self.models)) for model in self.models]
        for model, rows, weight in parts:
            if len(table[rows]):
                forecasts[rows] += weight * _PREDICTORS[self.kind](model, table[rows])
        return forecasts


class _Training:
    """The inputs' values on a sample's rows, or on an even part of them if there are very many."""

    def __init__(self, sample: Sample, inputs: Sequence[str]) -> None:
        self._sample = sample
        self.rows: Indexes = np.unique(np.linspace(0, len(sample) - 1, min(len(sample), _MOST_ROWS)).astype(np.int64))
        self.table = _table(sample.environment.view, inputs, sample.cells[self.rows])
        self.labels: Panel = (sample.labels[self.rows] / LABEL_SCALE).astype(np.float32)
        self._blocks = sample.bounds.searchsorted(self.rows, side="right") - 1
        self.folds: Indexes = sample.fold_of_block[self._blocks]

    def train(self, trainer: network.NetworkTrainer | trees.TreeTrainer, fold: int) -> str:
        """The model of one fold."""
        return trainer.train(np.flatnonzero(self._sample.training[fold][self._blocks]), fold)

    def centred(self, forecasts: Panel, rows: slice = slice(None)) -> Matrix:
        """Forecasts for some rows, less each day's mean."""
        return less_daily_mean(forecasts, self._sample.day_of_row[self.rows[rows]])

    def gain(self, forecasts: Matrix, linear: Matrix, rows: slice = slice(None)) -> float:
        """The t-statistic of what centred forecasts for some rows add to the linear ones."""
        own, blocks = forecasts - linear * (linear @ forecasts) / (linear @ linear or 1), self._blocks[rows]
        if not len(blocks) or blocks[0] == blocks[-1]:
            return 0.0
        return t_statistic(np.bincount(blocks - blocks[0], own * self.labels[rows]).astype(np.float64))


def fit_committees(
    sample: Sample, inputs: Sequence[str], linear: Panel, check: Callable[[], None]
) -> tuple[Committee, ...]:
    """The kinds that add to the linear forecasts of the sample's rows, with their shares.

    The last fold's network comes first, as a pilot, so that a market where nothing nonlinear helps costs little.
    """
    training = _Training(sample, inputs)
    linear_part, last = training.centred(linear[training.rows]), slice(training.folds.searchsorted(FOLDS - 1), None)
    committees, columns = [], [linear_part]
    for kind, trainer_type in _TRAINERS.items():
        train, models = partial(training.train, trainer_type(training.table, training.labels, check)), []
        if kind == "network":
            models = [train(FOLDS - 1)]
            pilot = training.centred(network.predict(models[0], training.table[last]), last)
            if training.gain(pilot, linear_part[last], last) < _PILOT_T:
                return ()
        with ThreadPoolExecutor(cores()) as pool:
            committee = Committee(kind=kind, models=(*pool.map(train, range(FOLDS - len(models))), *models))
        forecasts = training.centred(committee.predict(training.table, training.folds, FOLDS))
        if training.gain(forecasts, linear_part) >= _LEAST_T:
            committees.append(committee)
            columns.append(forecasts)
    slopes = nnls(np.column_stack(columns), training.labels)[0]
    if not slopes[1:].any():
        return ()
    # The members were chosen to suit the linear blend on these very days, so its fitted share is squared to shrink it.
    linear_share = max(_LEAST_LINEAR_SHARE, (slopes[0] / slopes.sum()) ** 2)
    shares = ((1 - linear_share) * slopes[1:] / slopes[1:].sum()).round(2).tolist()
    return tuple(it.model_copy(update={"share": share}) for it, share in zip(committees, shares, strict=True) if share)


def refit_committees(sample: Sample, inputs: Sequence[str], like: Sequence[Committee]) -> tuple[Committee, ...]:
    """Committees of the same kinds and shares, fitted on all the sample's rows for the days that follow them."""
    training, found = _Training(sample, inputs), []
    for committee in like:
        trainer = _TRAINERS[committee.kind](training.table, training.labels, lambda: None)
        with ThreadPoolExecutor(cores()) as pool:
            models = pool.map(partial(trainer.train, np.arange(len(training.rows))), range(_COPIES[committee.kind]))
            found.append(committee.model_copy(update={"models": tuple(models)}))
    return tuple(found)


def predict(
    view: UniverseView, inputs: Sequence[str], committees: Sequence[Committee], cells: Indexes, fold_ends: Indexes
) -> Panel:
    """The committees' forecasts at some cells, each times its share. `fold_ends` are the first days after each fold."""
    forecasts, step = np.zeros(len(cells), np.float32), _TABLE_BYTES // (4 * len(inputs))
    for start in range(0, len(cells), step):
        part = cells[start : start + step]
        table, folds = _table(view, inputs, part), fold_ends.searchsorted(part // view.members.shape[1], side="right")
        for committee in committees:
            forecasts[start : start + step] += committee.share * committee.predict(table, folds, len(fold_ends))
    return forecasts


def _table(view: UniverseView, inputs: Sequence[str], cells: Indexes) -> Panel:
    table = np.empty((len(cells), len(inputs)), np.float32)
    for start in range(0, len(inputs), 16):  # One column at a time would touch every line of the cache each time.
        columns = [values_at(view, ordered(parse(text)), cells) for text in inputs[start : start + 16]]
        table[:, start : start + 16] = np.array(columns).T
    return table
