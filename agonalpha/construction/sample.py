"""The training sample: stock-days of the search period, each with the return that a signal there could have earned."""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from agonalpha.construction.environment import Environment
from agonalpha.construction.features import Codes
from sim_adapters.local.limits import HALTED
from sim_adapters.market.contents import Indexes, Mask, Panel

FOLDS = 4
LABEL_SCALE = 40
"""A label of one standard deviation has this code. Labels are clipped at three."""
_MOST_ROWS = 1_000_000
"""A larger market is sampled every few days."""
_HALF_LIFE_AT_10_BPS = 2.8
"""Coming days lose weight in the label with this half-life. It grows as the cost's root: dear trades must last."""
_COMMON_SHARE = 0.3
"""A label keeps this share of what the risk factors explain, apart from the market: the book cannot hedge it all."""
_MOST_BLOCKS, _LEAST_BLOCKS = 96, 12


class Sample:
    """The rows that a model is fitted on, in order of time, cut into blocks of days and those into folds.

    A row's label is the stock's coming return, mostly its own, in units of its own volatility, from the first day that
    a position could earn. It reads no day past `days`. A stock that could not be traded then has no row.
    """

    def __init__(self, environment: Environment, days: range) -> None:
        self.environment, self.days = environment, days
        view, risk, lag, signalling = environment.view, environment.risk, environment.lag, environment.signal_days(days)
        half_life = _HALF_LIFE_AT_10_BPS * math.sqrt(environment.typical_cost_bps(days) / 10)
        stride = max(1, math.ceil(half_life / 1.8), math.ceil(view.sizes[days.start : days.stop].sum() / _MOST_ROWS))
        half_life = max(half_life, (stride - 1) / 2)
        self.horizon = max(1, math.ceil(4 * half_life))
        """How many days' returns a label holds."""
        self.signal_days: Indexes = np.array(signalling[::stride], np.int64)
        fillable = environment.exchange.restrictions[self.signal_days + lag - 1] & HALTED == 0
        self.present: Mask = view.members[self.signal_days] & fillable
        """Which stocks have a row on each of the signal days."""
        coming = np.zeros(self.present.shape, np.float32)
        weights = 0.5 ** (np.arange(self.horizon, dtype=np.float32) / max(half_life, 0.1))
        self.overlap = max(1.0, float(weights.sum() ** 2 / (weights @ weights)) / stride)
        """How many rows of one stock hold as much news as one independent row would."""
        returns, members = np.nan_to_num(environment.exchange.returns[: days.stop]), view.members[: days.stop]
        returns -= (returns * members).sum(axis=1, keepdims=True) / np.maximum(view.sizes[: days.stop, None], 1)
        returns = returns * _COMMON_SHARE + risk.residuals[: days.stop] * (1 - _COMMON_SHARE)
        for ahead, weight in enumerate(weights):
            earning = self.signal_days[self.signal_days + lag + ahead < days.stop] + lag + ahead
            coming[: len(earning)] += returns[earning] * weight
        places, stocks = np.nonzero(self.present)
        self.day_of_row: Indexes = self.signal_days[places]
        self.cells: Indexes = self.day_of_row * view.members.shape[1] + stocks
        self.labels: Codes = _standardised((coming / risk.specific[self.signal_days])[self.present], places)
        blocks = int(np.clip(len(days) // max(10, 2 * self.horizon), _LEAST_BLOCKS, _MOST_BLOCKS)) // FOLDS * FOLDS
        first_days = np.linspace(signalling.start, signalling.stop, blocks + 1).round().astype(np.int64)
        self.bounds: Indexes = self.day_of_row.searchsorted(first_days)
        """The first row of each block, and the end of the last."""
        self.fold_of_block: Indexes = np.arange(blocks) * FOLDS // blocks
        self.fold_days: list[int] = first_days[:: blocks // FOLDS].tolist()
        """The first signal day of each fold, and the end of the last."""
        self.training: Mask = np.array(
            [
                (first_days[1:] + self.horizon <= start) | (first_days[:-1] >= stop + self.horizon)
                for start, stop in pairwise(self.fold_days)
            ]
        )
        """For each fold, the blocks that its model may learn from: those whose labels do not overlap the fold's."""

    def __len__(self) -> int:
        return len(self.cells)

    def as_panel(self, codes: Codes) -> Panel:
        """A value for each row, laid out as signal days by stocks, with 0 elsewhere."""
        panel = np.zeros(self.present.shape, np.float32)
        panel[self.present] = codes
        return panel


def less_daily_mean(values: NDArray[np.floating], day_of_row: Indexes) -> NDArray[np.float64]:
    """Each value less the mean of its day's."""
    means = np.bincount(day_of_row, values) / np.maximum(np.bincount(day_of_row), 1)
    centred: NDArray[np.float64] = values - means[day_of_row]
    return centred


def _standardised(values: NDArray[np.floating], day_of_row: Indexes) -> Codes:
    centred = less_daily_mean(values, day_of_row)
    variances = np.bincount(day_of_row, centred * centred) / np.maximum(np.bincount(day_of_row), 1)
    scores = less_daily_mean(np.clip(centred / np.sqrt(np.maximum(variances, 1e-12))[day_of_row], -3, 3), day_of_row)
    codes: Codes = np.rint(np.clip(scores * LABEL_SCALE, -127, 127)).astype(np.int8)
    return codes
