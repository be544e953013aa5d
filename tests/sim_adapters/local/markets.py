"""Small markets, and short ways to simulate on them."""

import numpy as np

from sim_adapters.local.backtester import Backtester
from sim_adapters.records import Alpha, Settings
from tests.support.markets import market_of, random_panels

STOCKS, DAYS = 60, 400


def small_market(stocks=STOCKS, back_adjusted=True, **fields):
    extra = {name: np.ascontiguousarray(np.broadcast_to(x, (DAYS, stocks)), np.float32) for name, x in fields.items()}
    return market_of(random_panels(stocks, DAYS) | extra, back_adjusted=back_adjusted)


def noise(seed=1, stocks=STOCKS):
    return np.random.default_rng(seed).standard_normal((DAYS, stocks), np.float32)


def alpha(expression, **settings):
    return Alpha(expression=expression, settings=Settings(**{"universe": "ALL", **settings}))


def backtester(market):
    return Backtester(market, None, 256)


def result_of(expression, market, **settings):
    return backtester(market).simulate(alpha(expression, **settings))


def limited_market(limits, spread=None, ranges=True, moves=np.nan):
    """A market whose daily moves stop at limits, in percent, and for each close 1 or -1 if it is at one."""
    limits, rng = np.broadcast_to(limits, (DAYS, STOCKS)) / 100, np.random.default_rng(0)
    free = np.where(np.isnan(moves), rng.standard_t(3, limits.shape) * (spread or limits / 5), moves)
    moves = np.clip(free, -limits, limits)
    moves[0] = 0
    close = 50 * np.cumprod(1 + moves, axis=0)
    wicks = np.maximum(rng.normal(0.006, 0.005, (2, *limits.shape)), [[[0]], [[0.001]]])
    high = np.minimum(np.maximum(moves, 0) + wicks[0], limits)
    low = np.maximum(np.minimum(moves, 0) - wicks[1], -limits)
    panels = {"close": close, "volume": np.full(close.shape, 1e6)}
    if ranges:
        panels |= {"high": close / (1 + moves) * (1 + high), "low": close / (1 + moves) * (1 + low)}
    market = market_of({name: x.astype(np.float32) for name, x in panels.items()})
    return market, np.sign(moves) * (np.abs(moves) >= limits)
