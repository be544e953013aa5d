"""The linear model of coming returns: a ridge regression of the sample's labels on signals' ranks.

It is worked out from each block's sums of products alone. So a candidate costs one pass over the rows, any fold can be
left out for nothing, and a standard error comes from how the blocks differ, which allows for overlapping labels and
for stocks that move together.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from agonalpha.construction.features import RANK_SPAN, Codes
from agonalpha.construction.risk import Matrix
from agonalpha.construction.sample import LABEL_SCALE, Sample
from sim_adapters.local.engine import auto_vectorised
from sim_adapters.market.contents import Indexes, Mask, Panel

RANK_SCALE = RANK_SPAN / math.sqrt(12)
"""The standard deviation of a day's rank codes."""
_PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
"""Ridge penalties are per row, for signals of variance 1."""
_USUAL_PENALTY, _TINY_PENALTY = 0.03, 1e-4
_LEAST_OWN = 0.1
"""A signal's gain is marked down if less than this share of it is new: what a near-copy adds is mostly noise."""
_OVERLAP_SHARE = 0.75
"""A signal that never changes bears all of the labels' overlap, and a usual one about this share."""
_LEAST_SKILL = 2.5
"""The t-statistic, out of fold, from which a set of signals is taken to predict as a whole."""


@dataclass(eq=False)
class Signal:
    """An alpha's ranks on the sample's rows."""

    key: str
    codes: Codes
    choices: float = 0.0
    """The alpha's degrees of freedom."""
    fields: frozenset[str] = frozenset()
    _products: dict[str, Matrix] = field(default_factory=dict)
    _sketch: Panel | None = None

    def sketch(self, step: int) -> Panel:
        """Every so many rows, as a vector of length 1. The step must always be the same."""
        if self._sketch is None:
            part = self.codes[::step].astype(np.float32)
            self._sketch = part / (np.linalg.norm(part) or np.float32(1))
        return self._sketch

    def times(self, other: "Signal", sample: Sample) -> Matrix:
        """Each block's sum of products with another signal, per row of the whole sample."""
        found = self._products.get(other.key, other._products.get(self.key))
        if found is None:
            found = np.empty(len(sample.bounds) - 1)
            _sum_products(self.codes, other.codes, sample.bounds, found)
            found = self._products[other.key] = found / (RANK_SCALE**2 * max(len(sample), 1))
        return found


@auto_vectorised
def _sum_products(x: Codes, y: Codes, bounds: Indexes, out: Matrix) -> None:
    for block in range(len(out)):
        total = 0
        for start in range(bounds[block], bounds[block + 1], 1 << 16):  # so many products fit in 32 bits
            stop = min(start + (1 << 16), bounds[block + 1])
            left, right, part = x[start:stop], y[start:stop], np.int32(0)
            for row in range(len(left)):
                part = np.int32(part + np.int32(np.int16(left[row]) * np.int16(right[row])))
            total += int(part)
        out[block] = total


def t_statistic(sums: Matrix, least_variance: float = 0.0) -> float:
    """The t-statistic of the total of some blocks' sums, taking the blocks as independent."""
    variance = max(float(sums.var(ddof=1)) * len(sums), least_variance)
    return float(sums.sum()) / math.sqrt(variance) if variance > 0 else 0.0


class Regression:
    """The labels regressed on some signals. Coefficients are for labels and ranks of variance 1."""

    def __init__(self, sample: Sample, signals: Sequence[Signal], before: "Regression | None" = None) -> None:
        """`before` is an earlier regression on the same sample, whose sums are reused."""
        self.sample, self.signals = sample, list(signals)
        self._label: Signal = before._label if before else Signal("", sample.labels)
        size, blocks = len(signals), len(sample.fold_of_block)
        earlier = {signal.key: place for place, signal in enumerate(before.signals)} if before else {}
        self._gram: Matrix = np.empty((blocks, size, size))
        if before and earlier:
            places = [earlier.get(signal.key, 0) for signal in signals]
            self._gram = before._gram.take(places, axis=1).take(places, axis=2)
        for place, signal in enumerate(signals):
            if signal.key not in earlier:
                self._gram[:, place] = self._gram[:, :, place] = self._products(signal)
        self._moments = np.array([self._with_label(signal) for signal in signals]).reshape(size, blocks).T
        self.covariance: Matrix = self._gram.sum(axis=0)

    @cached_property
    def inverse(self) -> Matrix:
        """The inverse of the signals' covariance. One over a diagonal entry is the variance that is a signal's own."""
        return np.asarray(np.linalg.inv(self.covariance + _TINY_PENALTY * np.eye(len(self.signals))), np.float64)

    @cached_property
    def _out_of_fold(self) -> tuple[Matrix, Matrix]:
        """For each block, the coefficients that were fitted without it, and each signal's product with their error."""
        coefficients = self.fold_coefficients(np.full(len(self.signals), _USUAL_PENALTY))[self.sample.fold_of_block]
        return coefficients, self._moments - (self._gram @ coefficients[:, :, None])[:, :, 0]

    def variance(self, signal: Signal) -> float:
        """The variance of a signal's scaled ranks, which is 1 without ties or gaps."""
        return float(signal.times(signal, self.sample).sum())

    def gain(self, candidate: Signal, without: int | None = None) -> float:
        """The t-statistic of what a signal says about the model's out-of-fold errors, beyond what the others say.

        `without` is the place of a signal to leave out of the model first.
        """
        products, with_label, variance = (
            self._products(candidate),
            self._with_label(candidate),
            self.variance(candidate),
        )
        coefficients, errors = self._out_of_fold
        total = products.sum(axis=0)
        explained = self.inverse @ total
        if without is not None:
            own_part = self.inverse[without] / self.inverse[without, without]
            explained = explained - explained[without] * own_part
            errors = errors + coefficients[:, without, None] * (self._gram @ own_part)
            coefficients = coefficients - coefficients[:, without, None] * own_part
        sums = with_label - (products * coefficients).sum(axis=1) - errors @ explained
        return self._gain_from(sums, variance - float(explained @ total), variance)

    @cached_property
    def own_gains(self) -> Matrix:
        """Each signal's `gain` to the model without it, worked out for all at once."""
        (coefficients, errors), diagonal = self._out_of_fold, self.inverse.diagonal()
        own_parts, size = self.inverse / diagonal, len(self.signals)
        spread = (self._gram.reshape(len(errors) * size, size) @ own_parts).reshape(self._gram.shape)
        sums = errors @ own_parts + coefficients * np.einsum("bij,ij->bj", spread, own_parts)
        parts = zip(sums.T, 1 / diagonal - _TINY_PENALTY, self.covariance.diagonal(), strict=True)
        return np.array([self._gain_from(*part) for part in parts])

    def _gain_from(self, sums: Matrix, own: float, variance: float) -> float:
        """The gain, from each block's sum of errors times the part of a signal that is its own."""
        if own <= 1e-6:
            return 0.0
        # A few blocks can agree by chance, so their variance counts for no less than that of independent stocks.
        rows = len(self.sample) / max(1.0, _OVERLAP_SHARE * self.sample.overlap)
        least = own * self.variance(self._label) * (RANK_SCALE / LABEL_SCALE) ** 2 / rows
        return abs(t_statistic(sums, least)) * min(1.0, math.sqrt(own / variance / _LEAST_OWN))

    def coefficients(self, penalties: Matrix, blocks: Mask | None = None) -> Matrix:
        """The ridge solution, on all blocks or on some. An infinite penalty leaves a signal out."""
        chosen = np.ones(len(self._gram)) if blocks is None else blocks.astype(np.float64)
        gram, moments, used = np.tensordot(chosen, self._gram, 1), chosen @ self._moments, np.isfinite(penalties)
        found = np.zeros(len(penalties))
        ridge = np.diag(penalties[used] * chosen.mean() + _TINY_PENALTY)
        found[used] = np.linalg.solve(gram[np.ix_(used, used)] + ridge, moments[used])
        return found

    def fold_coefficients(self, penalties: Matrix) -> Matrix:
        """For each fold, the solution that has not seen it."""
        return np.array([self.coefficients(penalties, blocks) for blocks in self.sample.training])

    def common_penalty(self) -> float:
        """The one penalty for all signals that predicts best out of fold. Infinite if they predict nothing."""
        best, choice = 0.0, math.inf
        for penalty in _PENALTIES:
            coefficients = self.fold_coefficients(np.full(len(self.signals), penalty))[self.sample.fold_of_block]
            earned = (coefficients * self._moments).sum(axis=1)
            spent = np.einsum("bi,bij,bj->", coefficients, self._gram, coefficients)
            if (improvement := 2 * earned.sum() - spent) > best and t_statistic(earned) >= _LEAST_SKILL:
                best, choice = improvement, penalty
        return choice

    def credibility(self, coefficients: Matrix) -> float:
        """The share of shrunk coefficients' edge in the sample that they themselves expect on new days."""
        shown = float(coefficients @ self._moments.sum(axis=0))
        return float(coefficients @ self.covariance @ coefficients) / shown if shown > 0 else 0.0

    def _products(self, signal: Signal) -> Matrix:
        rows = [signal.times(other, self.sample) for other in self.signals]
        return np.array(rows).reshape(len(rows), len(self.sample.fold_of_block)).T

    def _with_label(self, signal: Signal) -> Matrix:
        return signal.times(self._label, self.sample) * (RANK_SCALE / LABEL_SCALE)
