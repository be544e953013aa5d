"""Small long tables, and ways to import them."""

from pathlib import Path

import numpy as np
import pandas as pd

from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.run import import_in_memory, import_market


def bars(stocks=6, days=160, seed=0):
    rng = np.random.default_rng(seed)
    close = (50 * np.exp(np.cumsum(0.02 * rng.standard_normal((days, stocks)), axis=0))).round(2).ravel()
    index = pd.MultiIndex.from_product(
        [pd.bdate_range("2020-01-01", periods=days), [f"S{i:02}" for i in range(stocks)]], names=["date", "symbol"]
    )
    volume = rng.integers(900, 1100, close.size) * np.tile(np.arange(1, stocks + 1), days) * 100.0
    return pd.DataFrame({"close": close, "volume": volume}, index).reset_index()


def with_range(frame):
    close = frame["close"]
    return frame.assign(open=close.mul(1.004).round(2), high=close.mul(1.01).round(2), low=close.mul(0.99).round(2))


def wide(frame, column):
    return frame.pivot(index="date", columns="symbol", values=column)


def table(market, name):
    return pd.DataFrame(market.matrix(name), pd.DatetimeIndex(market.dates), market.symbols)


def members(market, universe="ALL"):
    return pd.DataFrame(market.universe(universe), pd.DatetimeIndex(market.dates), market.symbols)


def imported(source, **options):
    return import_in_memory(source, ImportOptions(**options))


def stored(out, *sources, **options):
    return import_market(sources, out, ImportOptions(**options))


def saved(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def noted(market, text):
    return any(text in note for note in market.notes)
