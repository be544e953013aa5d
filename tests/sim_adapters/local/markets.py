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
