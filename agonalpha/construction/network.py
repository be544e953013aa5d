"""A small neural network on the inputs' raw values: two hidden layers, trained by AdamW with a falling learning rate.

Returns are nearly all noise, and what keeps the network from fitting it is AdamW's weight decay, which the usual
libraries without a GPU runtime lack.
"""

import base64
import io
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from sim_adapters.market.contents import Indexes, Panel

_HIDDEN = (64, 32)
_EPOCHS, _BATCH, _WARM_UP = 5, 512, 30
_RATE, _WEIGHT_DECAY = 2e-3, 0.4
_QUANTILE_ROWS = 20_000
_INPUT_STEP, _WEIGHT_STEP = 2.0**-7, 2.0**-12
"""A forecast's inputs and weights are multiples of these, so that its sums are exact in any order."""

Floats = NDArray[np.floating]


class NetworkTrainer:
    """Trains networks on rows of one table. `check` is called now and then, and may raise to give up."""

    def __init__(self, table: Panel, labels: Panel, check: Callable[[], None]) -> None:
        self._scales = _scales_of(table[:: len(table) // _QUANTILE_ROWS | 1])
        self._table, self._labels, self._check = np.empty_like(table), labels[:, None], check
        for start in range(0, len(table), _BATCH):
            self._table[start : start + _BATCH] = _scaled(table[start : start + _BATCH], self._scales)

    def train(self, rows: Indexes, seed: int) -> str:
        """A network fitted on those rows, as text: its arrays in NumPy's npz format, in Base64."""
        random, sizes = np.random.default_rng(seed), (self._table.shape[1], *_HIDDEN, 1)
        shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise(sizes)]
        values, gradient, mean, square = np.zeros((4, sum(map(np.prod, shapes))), np.float32)
        layers, slopes = _split(values, shapes), _split(gradient, shapes)
        for layer in layers:
            layer[1:] = random.standard_normal(layer[1:].shape) * 0.7 / np.sqrt(len(layer) - 1)
        layers[-1] /= 7  # so that it starts by forecasting almost nothing
        order = np.concatenate([random.permutation(rows) for _ in range(_EPOCHS)])
        steps = len(order) // _BATCH
        for step, batch in enumerate(order[: steps * _BATCH].reshape(steps, _BATCH), 1):
            if step % 100 == 0:
                self._check()
            *activations, forecasts = _forward(layers, self._table[batch])
            error = (forecasts - self._labels[batch]) / _BATCH
            for layer, slope, inputs in reversed([*zip(layers, slopes, activations, strict=True)]):
                slope[0], slope[1:] = error.sum(axis=0), inputs.T @ error
                if layer is not layers[0]:
                    error = error @ layer[1:].T * (inputs > 0)
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient - square)
            rate = _RATE * min(step / _WARM_UP, 1) * (1.01 - step / steps)
            values -= rate * (mean / (np.sqrt(square / (1 - 0.99**step)) + 1e-8) + _WEIGHT_DECAY * values)
        steps_of_layers = (np.rint(layer / _WEIGHT_STEP).astype(np.int16) for layer in layers)
        np.savez(file := io.BytesIO(), self._scales, *steps_of_layers)
        return base64.b64encode(file.getvalue()).decode()


def predict(network: str, table: Panel) -> Panel:
    """A network's forecast for each row. It is the same on any machine, and whatever the other rows are."""
    (scales, layers), forecasts = _unpacked(network), np.empty(len(table), np.float32)
    for start in range(0, len(table), _BATCH):
        inputs = np.rint(_scaled(table[start : start + _BATCH], scales) / _INPUT_STEP).astype(np.float64) * _INPUT_STEP
        forecasts[start : start + _BATCH] = _forward(layers, inputs)[-1][:, 0]
    return forecasts


@lru_cache(8)
def _unpacked(network: str) -> tuple[Panel, list[Floats]]:
    scales, *layers = np.load(io.BytesIO(base64.b64decode(network))).values()
    return scales, [layer * _WEIGHT_STEP for layer in layers]


def _split(values: Panel, shapes: Sequence[tuple[int, int]]) -> list[Panel]:
    """One vector seen as layers. A layer's first row holds its biases."""
    parts = np.split(values, np.cumsum([inputs * outputs for inputs, outputs in shapes[:-1]]))
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def _forward(layers: Sequence[Floats], inputs: Floats) -> list[Floats]:
    """The inputs, each hidden layer's activations, and the forecasts."""
    found = [inputs]
    for layer in layers:
        outputs = found[-1] @ layer[1:] + layer[0]
        found.append(outputs if layer is layers[-1] else np.maximum(outputs, 0, out=outputs))
    return found


def _scales_of(table: Panel) -> Panel:
    """Four rows with a value for each column: where it is clipped below and above, its median, and its spread."""
    scales = np.zeros((4, table.shape[1]), np.float32)
    for column, values in enumerate(table.T):
        if len(known := values[np.isfinite(values)]):
            lowest, low, median, high, highest = np.quantile(known.astype(np.float64), (0.005, 0.16, 0.5, 0.84, 0.995))
            scales[:, column] = lowest, highest, median, max((high - low) / 2, (highest - lowest) / 20)
    scales[3, scales[3] == 0] = 1
    return scales


def _scaled(rows: Panel, scales: Panel) -> Panel:
    """Values in spreads from the median, with long tails drawn in, and 0 for a missing one.

    The scales are the same on all days, so the network can tell a wild day from a calm one.
    """
    lowest, highest, median, spread = scales
    scores: Panel = (np.minimum(np.maximum(rows, lowest), highest) - median) / spread
    scores /= np.sqrt(1 + np.abs(scores) / 2)
    scores[np.isnan(scores)] = 0
    return scores
