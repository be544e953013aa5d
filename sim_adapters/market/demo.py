"""The demo market: made-up companies, generated from a seed, with a few weak effects for a search to find.

Planted: cash flow yield, low accruals, profitability, analysts' revisions, news sentiment and a reversal over a few
days. Every other field is noise with a plausible shape.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from sim_adapters.catalogue import Field, FieldKind
from sim_adapters.market import derived
from sim_adapters.market.contents import (
    FIRST_DAY,
    RANK,
    Array,
    Contents,
    Mask,
    offsets_from,
    offsets_of,
    tally,
)
from sim_adapters.market.periods import default_seal

SEED = 11
STOCKS, SECTORS = 300, 8
FIRST_DATE, END_DATE = "2016-01-04", "2024-01-01"
QUARTER = 63
VOLATILITY = 0.019
# What one standard deviation of each trait adds to a day's return.
ACCRUALS, PROFITABILITY, REVISIONS, SENTIMENT = -1.3e-4, 0.9e-4, 1.5e-4, 2.0e-4


def _field(name: str, dataset: str, description: str, price_power: int = 0, kind: FieldKind = "MATRIX") -> Field:
    return Field(name, kind, dataset, description, price_power=price_power)


FIELDS = (
    *(field for field in derived.STANDARD_FIELDS.values() if field.name != "amount"),
    _field("assets", "fundamental", "Total assets"),
    _field("liabilities", "fundamental", "Total liabilities"),
    _field("equity", "fundamental", "Book value of common equity"),
    _field("debt", "fundamental", "Total debt"),
    _field("cash", "fundamental", "Cash"),
    _field("sales", "fundamental", "Sales of the last four quarters"),
    _field("operating_income", "fundamental", "Operating income of the last four quarters"),
    _field("income", "fundamental", "Net income of the last four quarters"),
    _field("cashflow_op", "fundamental", "Cash flow from operations of the last four quarters"),
    _field("capex", "fundamental", "Capital expenditure of the last four quarters"),
    _field("eps", "fundamental", "Earnings per share of the last four quarters", 1),
    _field("est_eps", "analyst", "Analysts' mean estimate of earnings per share", 1),
    _field("est_ptp", "analyst", "Analysts' mean estimate of pre-tax profit"),
    _field("nws_sentiment", "news", "Sentiment of each of the day's news stories", kind="VECTOR"),
    _field("scl_buzz", "social", "Social media attention, one value for each active source", kind="VECTOR"),
)


class _Draws:
    """Random panels of the demo's shape."""

    def __init__(self, days: int, stocks: int) -> None:
        self.rng, self.days, self.stocks = np.random.default_rng(SEED), days, stocks
        self._quarter = (np.arange(days)[:, None] + self.rng.integers(0, QUARTER, stocks)) // QUARTER
        self._report = self._quarter * stocks + np.arange(stocks)
        first_of_quarter = np.diff(self._quarter, axis=0, prepend=-1) > 0
        self._report_day = np.maximum.accumulate(np.arange(days)[:, None] * first_of_quarter, axis=0)

    def noise(self, columns: int | None = None, rows: int | None = None) -> Array:
        return self.rng.standard_normal((rows or self.days, columns or self.stocks), np.float32)

    def each_stock(self, spread: float) -> Array:
        return np.exp(spread * self.noise(rows=1))

    def wander(self, half_life: float, columns: int | None = None, rows: int | None = None) -> Array:
        """A series with unit variance that forgets at that half-life."""
        keep, path = 0.5 ** (1 / half_life), self.noise(columns, rows)
        path[1:] *= (1 - keep**2) ** 0.5
        for row in range(1, len(path)):
            path[row] += keep * path[row - 1]
        return path

    def quarterly(self, half_life: float) -> Array:
        """A wandering series that changes only on the day of each company's report."""
        series: Array = self.wander(half_life, rows=self.days // QUARTER + 2).take(self._report)
        return series

    def as_reported(self, panel: Array) -> Array:
        return np.take_along_axis(panel, self._report_day, axis=0)


def _listings(draws: _Draws) -> Mask:
    rng, stocks, day = draws.rng, draws.stocks, np.arange(draws.days)[:, None]
    first = np.where(rng.random(stocks) < 0.15, rng.integers(1, draws.days - 300, stocks), 0)
    last = np.where(rng.random(stocks) < 0.12, rng.integers(first + 250, draws.days), draws.days)
    listed: Mask = (day >= first) & (day <= last)
    return listed


def _bars(draws: _Draws, close: Array, shares: Array) -> dict[str, Array]:
    previous = np.vstack([close[:1], close[:-1]])
    move = np.log(close / previous)
    opening = previous * np.exp(0.25 * move + 0.007 * draws.noise())
    high = np.maximum(opening, close) * (1 + 0.012 * draws.rng.random(close.shape, np.float32))
    low = np.minimum(opening, close) * (1 - 0.012 * draws.rng.random(close.shape, np.float32))
    activity = np.exp(0.35 * draws.wander(5) + 12 * np.abs(move))
    return {
        "open": opening,
        "high": high,
        "low": low,
        "close": close,
        "vwap": (opening + high + low + close) / 4,
        "volume": np.round(shares * 5e3 * draws.each_stock(0.4) * activity),
        "cap": close * shares,
        "sharesout": shares,
    }


def _accounts(draws: _Draws, worth: Array, accruals: Array, profitability: Array) -> dict[str, Array]:
    cashflow = 0.08 * draws.as_reported(worth) * np.exp(0.18 * draws.quarterly(3))
    assets = cashflow / (0.09 * np.exp(0.35 * profitability))
    income = 0.7 * cashflow + 0.025 * assets * accruals
    liabilities = assets / (1 + np.exp(-0.6 * draws.quarterly(20)))
    return {
        "assets": assets,
        "liabilities": liabilities,
        "equity": assets - liabilities,
        "debt": liabilities / (1 + np.exp(0.7 * draws.quarterly(12))),
        "cash": 0.08 * assets * np.exp(0.6 * draws.quarterly(6)),
        "sales": 0.8 * assets * np.exp(0.4 * draws.quarterly(20)),
        "operating_income": 0.6 * cashflow + 0.5 * income,
        "income": income,
        "cashflow_op": cashflow,
        "capex": 0.04 * assets * np.exp(0.5 * draws.quarterly(6)),
    }


def _stories(draws: _Draws, listed: Mask, rate: float, level: Array) -> tuple[Array, Array]:
    """Up to three noisy readings of `level` in a cell: how many each cell has, and their values."""
    chance = draws.rng.random(listed.shape, np.float32)
    lengths = sum((chance < rate**count).astype(np.int8) for count in (1, 2, 3)) * listed
    values = np.repeat(level.ravel(), lengths.ravel())
    return lengths, values + draws.rng.standard_normal(len(values), np.float32)


def _generate(days: int, stocks: int) -> dict[str, Array]:
    draws = _Draws(days, stocks)
    listed = _listings(draws)
    subindustry = draws.rng.permutation(stocks) % (SECTORS * 6)
    industry, sector = subindustry // 2, subindustry // 6
    accruals, profitability = draws.quarterly(4), draws.quarterly(10)
    revisions, sentiment = draws.wander(40), draws.wander(15)

    shocks = VOLATILITY * draws.each_stock(0.25) * draws.noise()
    shocks += 0.009 * draws.noise(1) * np.exp(0.3 * draws.wander(30, 1)) * draws.each_stock(0.15)
    shocks += 0.003 * draws.noise(SECTORS)[:, sector] + 0.003 * draws.noise(SECTORS * 3)[:, industry]
    edge = ACCRUALS * accruals + PROFITABILITY * profitability + REVISIONS * revisions + SENTIMENT * sentiment
    shocks[2:] += edge[:-2]
    fair_price = 40 * draws.each_stock(0.6) * np.cumprod(1.0003 + shocks, axis=0)
    close = fair_price * np.exp(0.075 * draws.wander(200) + 0.0075 * draws.wander(4))
    shares = 90 * draws.each_stock(0.9) * np.exp(0.02 * draws.quarterly(20))

    panels = _bars(draws, close, shares) | _accounts(draws, fair_price * shares, accruals, profitability)
    outlook = 0.06 * fair_price[:1] * draws.each_stock(0.3) * np.exp(0.002 * np.cumsum(revisions, axis=0))
    covered = np.where(draws.rng.random(stocks) < 0.92, np.float32(1), np.float32(np.nan))
    panels["eps"] = panels["income"] / shares
    panels["est_eps"] = covered * outlook * np.exp(0.01 * draws.wander(10))
    panels["est_ptp"] = 1.25 * panels["est_eps"] * shares * np.exp(0.05 * draws.quarterly(4))
    panels |= {"sector": sector, "industry": industry, "subindustry": subindustry}

    arrays = {name: np.where(listed, panel.astype(np.float32), np.float32(np.nan)) for name, panel in panels.items()}
    arrays["returns"] = derived.daily_returns(arrays["close"])
    arrays["adv20"] = derived.average_volume(arrays["volume"], listed)
    arrays["market"] = derived.one_group(listed)
    arrays |= dict(tally(name, ~np.isnan(panel), listed) for name, panel in arrays.items())
    for name, rate, level in (("nws_sentiment", 0.55, sentiment), ("scl_buzz", 0.4, 5 + draws.wander(10))):
        lengths, arrays[name] = _stories(draws, listed, rate, level)
        arrays.update([(offsets_of(name), offsets_from(lengths)), tally(name, lengths > 0, listed)])
    arrays[FIRST_DAY] = listed.argmax(axis=0)
    return arrays


def _loader(arrays: dict[str, Array]) -> Callable[[str], Array]:
    @cache
    def ranks() -> Array:
        return derived.universe_ranks(arrays["close"] * arrays["volume"], ~np.isnan(arrays["close"]))

    return lambda name: ranks() if name == RANK else arrays[name]


@cache
def demo_contents(stocks: int = STOCKS, first_date: str = FIRST_DATE) -> Contents:
    """Generate the demo market, once in each process. The arguments make a smaller one of the same kind."""
    calendar = np.arange(first_date, END_DATE, dtype="datetime64[D]")
    dates = calendar[np.is_busday(calendar)]
    return Contents(
        name="demo (synthetic)",
        dates=dates,
        symbols=tuple(f"SYN{stock:03d}" for stock in range(stocks)),
        holdout_start=default_seal(dates),
        fields={field.name: field for field in FIELDS},
        load=_loader(_generate(len(dates), stocks)),
        back_adjusted=False,
        synthetic=True,
    )
