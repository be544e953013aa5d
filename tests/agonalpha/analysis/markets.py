"""Small markets with one strong signal in the field `a`, or with none, and searches of them."""

import numpy as np

from agonalpha import LocalSimulator, search
from tests.support.markets import market_of

DAYS, STOCKS = 750, 40
SEARCHED = 470
"""The search period ends before this day."""
COST_BPS = 1
"""The signal turns over daily, and the default of 5 takes all that it earns."""


def panels(seed, edge=0.001):
    rng = np.random.default_rng(seed)
    fields = {name: rng.standard_normal((DAYS, STOCKS)).cumsum(axis=0) % 2 - 1 for name in "abc"}
    returns = 0.01 * rng.standard_normal((DAYS, STOCKS))
    returns[2:] += edge * (fields["a"][:-2] - 0.7 * fields["b"][:-2])
    found = fields | {"close": 50 * (1 + returns).cumprod(axis=0), "volume": rng.uniform(1e5, 2e5, (DAYS, STOCKS))}
    return {name: values.astype(np.float32) for name, values in found.items()}


def table(seed, edge=0.001):
    import pandas as pd

    keys = [pd.bdate_range("2015-01-01", periods=DAYS), [f"S{stock}" for stock in range(STOCKS)]]
    index = pd.MultiIndex.from_product(keys, names=["date", "symbol"])
    return pd.DataFrame({name: values.ravel() for name, values in panels(seed, edge).items()}, index).reset_index()


async def searched(folder, source, nodes=3, watch=None, proposer=None, cost_bps=COST_BPS, **config):
    """`source` is a path or panels."""
    config = {"run": folder, "workers": 1, "budget": {"nodes": nodes}, "tournament": {"candidates": 8}} | config
    if isinstance(source, dict):
        simulator = LocalSimulator(market_of(source, back_adjusted=False), threads=1, cost_bps=cost_bps)
        return await search(config, simulator=simulator, watch=watch, proposer=proposer)
    config["simulator"] = {"market": source, "threads": 1, "cost_bps": cost_bps} | config.get("simulator", {})
    return await search(config, watch=watch, proposer=proposer)
