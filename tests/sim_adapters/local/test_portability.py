"""A stored run must verify on any processor, so every bit of a result is pinned here.

The digests were taken with AVX2's lanes of 8 and with AVX-512's of 16. Whatever changes one changes what expressions
score, and needs a higher `METHOD`.
"""

import hashlib
import platform

import numpy as np
import pytest

from sim_adapters.local.engine.simd.machine_code import processor_features
from tests.sim_adapters.local.markets import alpha, backtester
from tests.support.calls import CALLS
from tests.support.markets import market_of
from tests.support.panels import evaluate

pytestmark = pytest.mark.skipif(
    platform.machine() in ("x86_64", "AMD64") and "+fma" not in processor_features(), reason="no fused multiply-add"
)
SHAPE = 150, 77


def numbers(seed, steps, gaps, shape=SHAPE):
    """Whole numbers below `steps`, from a generator whose stream NumPy has frozen."""
    rng = np.random.RandomState(seed)
    return np.where(rng.random_sample(shape) < gaps, np.nan, rng.randint(0, steps, shape)).astype(np.float32)


def digest_of(arrays):
    return hashlib.sha256(b"".join(np.nan_to_num(x, nan=-99).tobytes() for x in arrays)).hexdigest()[:16]


def test_operators_give_the_same_bits_on_every_processor():
    fields = {name: numbers(seed, 999, seed / 10) / 99 - 4 for seed, name in enumerate("xyz")}
    fields |= {"g": numbers(3, 2, 0.02), "h": numbers(4, 9, 0.1), "v": numbers(5, 99, 0.3, (*SHAPE, 3)) / 7}
    members = np.isfinite(numbers(6, 1, 0.1))
    assert digest_of(evaluate(call.format(d=7), fields, members) for call in CALLS) == "d32aab77cc994add"


def test_books_give_the_same_bits_on_every_processor():
    close = 20 + numbers(0, 999, 0.02) / 999
    tester = backtester(market_of({"close": close, "volume": numbers(1, 999, 0) + 1, "sector": numbers(2, 5, 0.1)}))
    settings = {"truncation": 0.02}, {"neutralization": "SECTOR", "cost_bps": 5, "borrow_bps": 50, "capital": 1e5}
    ledgers = [tester.ledger(tester.prepare(alpha("returns * volume", **each))) for each in settings]
    series = [(x.profile, x.execution.net, x.execution.turnover, x.execution.position) for x in ledgers]
    assert digest_of(array for each in series for array in each) == "1c60bee2d42292e6"
