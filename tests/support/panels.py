"""Small markets for the engine's tests."""

import functools

import numpy as np

from sim_adapters.fastexpr import parse
from sim_adapters.local.engine import Engine


class Fields:
    """A source of named panels. The vector field `v` is given as days by stocks by events, with inf for no event."""

    def __init__(self, **fields):
        self.fields = {name: np.ascontiguousarray(values, np.float32) for name, values in fields.items()}
        self.shape = next(iter(self.fields.values())).shape[:2]
        self.vector = functools.cache(self._vector)

    def matrix(self, name):
        return self.fields[name]

    def _vector(self, name):
        present = ~np.isinf(self.fields[name])
        return np.append(0, present.sum(axis=2).cumsum()), self.fields[name][present]


def evaluate(text, fields, universe=None, **options):
    with Engine(Fields(**fields), universe).evaluate(parse(text), **options) as signal:
        return signal.copy()


def random_fields(seed, days, stocks, gaps=0.2, ties=0.3):
    """x, y and z, the groups g and h, and the vector v: with gaps, ties, flat stretches and late listings."""
    rng = np.random.default_rng(seed)
    shape = days, stocks

    def matrix():
        values = np.where(rng.random(shape) < ties, rng.integers(-2, 3, shape), rng.normal(0, 2, shape))
        for t in range(1, days):
            values[t] = np.where(rng.random(stocks) < ties, values[t - 1], values[t])
        values[rng.random(shape) < gaps] = np.nan
        values[np.arange(days)[:, None] < rng.integers(0, days + 1, stocks) * (rng.random(stocks) < gaps)] = np.nan
        return values

    def groups(count, churn):
        labels = np.where(rng.random(shape) < churn, rng.integers(0, count, shape), rng.integers(0, count, stocks))
        return np.where(rng.random(shape) < gaps / 2, np.nan, labels)

    events = np.stack([np.where(rng.random(shape) < 0.5, matrix(), np.inf) for _ in range(4)], axis=2)
    fields = {"x": matrix(), "y": matrix(), "z": matrix(), "g": groups(3, 0.01), "h": groups(7, 0.5), "v": events}
    return {name: values.astype(np.float32) for name, values in fields.items()}


def assert_identical(actual, expected, message=""):
    np.testing.assert_array_equal(actual, expected, err_msg=message, strict=True)
