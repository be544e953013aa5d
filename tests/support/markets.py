"""Seeded markets of any size, for timing. Their prices are random walks: there is nothing in them to find."""

from datetime import date
from pathlib import Path

import numpy as np

from sim_adapters.catalogue import Field
from sim_adapters.importer.open import open_market
from sim_adapters.market import Market, derived
from sim_adapters.market.contents import FIRST_DAY, RANK, Contents, Panel, tally
from sim_adapters.market.periods import default_seal
from sim_adapters.market.store import writing


def random_panels(stocks: int, days: int, seed: int = 0) -> dict[str, Panel]:
    """Bars and groups. A tenth of the stocks list late, and a tenth stop trading."""
    rng = np.random.default_rng(seed)

    def noise(spread: float | Panel, rows: int = days) -> Panel:
        return rng.standard_normal((rows, stocks), np.float32) * spread

    day = np.arange(days)[:, None]
    first = np.where(rng.random(stocks) < 0.1, rng.integers(0, days // 2, stocks), 0)
    stop = np.where(rng.random(stocks) < 0.1, rng.integers(days // 2, days, stocks) + 1, days)
    listed = np.where((day >= first) & (day < stop), np.float32(1), np.float32(np.nan))
    close = 40 * np.exp(noise(1, rows=1) + noise(0.02 * np.exp(noise(0.3, rows=1))).cumsum(axis=0)) * listed
    opening = close * np.exp(noise(0.01))
    industry = rng.integers(0, 66, stocks).astype(np.float32)
    return {
        "close": close,
        "open": opening,
        "high": np.maximum(opening, close) * np.exp(np.abs(noise(0.01))),
        "low": np.minimum(opening, close) * np.exp(-np.abs(noise(0.01))),
        "volume": np.ceil(np.exp(17 + noise(1.5, rows=1) + noise(0.5)) / close),
        "sector": industry // 6 * listed,
        "industry": industry * listed,
    }


def market_of(panels: dict[str, Panel], holdout_start: date | None = None, back_adjusted: bool = True) -> Market:
    """A market in memory of those float32 panels, which include `close` and `volume`, on weekdays from 2004."""
    return Market(_assemble(panels, holdout_start, back_adjusted)[0])


def write_market(
    folder: Path, stocks: int = 3000, days: int = 1512, seed: int = 0, holdout_start: date | None = None
) -> Market:
    """Store a random market, as `data import` would, and open it. It counts as back-adjusted, so the guards work."""
    return store_market(folder, random_panels(stocks, days, seed), holdout_start)


def store_market(folder: Path, panels: dict[str, Panel], holdout_start: date | None = None) -> Market:
    """The same of any panels."""
    contents, names = _assemble(panels, holdout_start, back_adjusted=True)
    folder.mkdir(parents=True, exist_ok=True)
    with writing(folder) as store:
        for name in names:
            store.add(name, contents.load(name))
        store.commit(contents)
    return open_market(folder)


def _assemble(panels: dict[str, Panel], holdout_start: date | None, back_adjusted: bool) -> tuple[Contents, list[str]]:
    close, volume = panels["close"], panels["volume"]
    listed = ~np.isnan(close)
    arrays = {
        "returns": derived.daily_returns(close),
        "adv20": derived.average_volume(volume, listed),
        "market": derived.one_group(listed),
        **panels,
    }
    fields = {name: derived.STANDARD_FIELDS.get(name, Field(name)) for name in arrays}
    arrays |= dict(tally(name, ~np.isnan(arrays[name]), listed) for name in fields)
    arrays |= {FIRST_DAY: listed.argmax(axis=0), RANK: derived.universe_ranks(close * volume, listed & (volume > 0))}
    dates = np.busday_offset("2004-01-01", np.arange(len(close)))
    contents = Contents(
        name="random (synthetic)",
        dates=dates,
        symbols=tuple(f"R{stock:05d}" for stock in range(close.shape[1])),
        holdout_start=holdout_start or default_seal(dates),
        fields=fields,
        load=arrays.__getitem__,
        back_adjusted=back_adjusted,
        synthetic=True,
    )
    return contents, list(arrays)


def market_with_later_days(later_seed, days=400, stocks=30):
    """`slow` changes every fifth day, a third of the stocks lack it, and the seed sets the last third of the days."""

    def draw(seed):
        return np.random.default_rng(seed).standard_normal((2, days, stocks))

    noise = np.concatenate([draw(0)[:, : days * 2 // 3], draw(later_seed)[:, days * 2 // 3 :]], axis=1)
    slow = np.repeat(noise[1, ::5], 5, axis=0)
    slow[:, ::3] = np.nan
    panels = {
        "close": 50 * np.cumprod(1 + 0.02 * noise[0], axis=0),
        "volume": np.full((days, stocks), 1e5),
        "slow": slow,
    }
    return market_of({name: panel.astype(np.float32) for name, panel in panels.items()})
