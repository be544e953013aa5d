"""A small market with halts, late listings and a delisting, and runs on it that the tests copy."""

import asyncio
import shutil

import numpy as np
import pandas as pd
import pytest

from agonalpha import open_market, search
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.run import import_market

DAYS, STOCKS, SEAL = 520, 30, 400
DATES = pd.bdate_range("2015-01-01", periods=DAYS)


def prices(stocks=STOCKS, fades_from=DAYS):
    """The fields `a` and `b` predict returns, until `a` fades. Closes are as quoted, and adjusted by a factor."""
    rng = np.random.default_rng(3)
    fields = {name: 0.3 * rng.standard_normal((DAYS, stocks)).cumsum(axis=0) % 2 - 1 for name in "ab"}
    returns = 0.01 * rng.standard_normal((DAYS, stocks)) + 0.006 * rng.standard_normal((DAYS, 1))
    returns[2:] += 0.005 * (fields["a"] * (np.arange(DAYS) < fades_from)[:, None] - 0.7 * fields["b"])[:-2]
    volume = rng.uniform(1e5, 2e5, (DAYS, stocks))
    volume[rng.random(volume.shape) < 0.01] = 0
    returns[volume == 0] = 0
    factor = np.tile(np.arange(1.0, stocks + 1), (DAYS, 1))
    close = 500 * (1 + returns).cumprod(axis=0) / factor
    close[:430, 3] = close[:470, 11] = close[440:, 5] = close[420:450, 7] = np.nan
    columns = fields | {"close": close, "volume": volume, "adj_factor": factor}
    index = pd.MultiIndex.from_product([DATES, [f"S{stock:02d}" for stock in range(stocks)]], names=["date", "symbol"])
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index).dropna().reset_index()


def store(table, folder):
    import_market([table], folder, ImportOptions(holdout_start=DATES[SEAL].date(), allow=["a", "b"]))
    return open_market(folder)


def searched(folder, market, **config):
    simulator = {"market": market.source, "threads": 1, "cost_bps": 2} | config.pop("simulator", {})
    config = {
        "workers": 1,
        "budget": {"nodes": 1},
        "tournament": {"candidates": 4},
        "seeds": ["a"],
        "known": ["b"],
    } | config
    asyncio.run(search({"run": folder, "simulator": simulator, "portfolio": {"classics": False}} | config)).close()
    return folder


@pytest.fixture(scope="session")
def market(tmp_path_factory):
    return store(prices(), tmp_path_factory.mktemp("forward") / "market")


@pytest.fixture(scope="session")
def runs(market):
    """Gives a fresh copy of a run of that kind."""
    kinds = {
        "signals": {},
        "paper": {"preset": "paper", "seeds": ["a", "b"], "known": [], "budget": {"nodes": 2}},
        "long only": {"portfolio": {"classics": False, "long_only": True}},
        "delay 0": {"simulator": {"delay": 0}},
        "delay 2": {"simulator": {"delay": 2}},
    }
    home, copies = market.source.parent, iter(range(1000))

    def copy(kind="signals"):
        if not (home / kind).exists():
            searched(home / kind, market, **kinds[kind])
        return shutil.copytree(home / kind, home / f"copy{next(copies)}")

    return copy
