"""BRAIN's metrics, at its rounding, and the same after costs. docs/backtest.md gives the formulas."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim_adapters.market.calendar import DAYS_A_YEAR
from sim_adapters.records import Metrics, Pnl, Year

BOOK = 20_000_000
"""Dollars long plus dollars short."""
TURNOVER_FLOOR = 0.125

Series = NDArray[np.floating[Any]]


@dataclass(frozen=True, eq=False)
class Daily:
    """What a book did on each day of a period."""

    pnl: Pnl
    turnover: Series
    """The share of the book that was traded to reach the day's positions."""
    longs: Series
    shorts: Series
    traded: Series | None = None
    """`turnover` with the trades that undo drift."""


def rounded(value: float, decimals: int) -> float:
    """Rounded, and never the negative zero that JSON would show."""
    return round(float(value), decimals) + 0.0


def fitness(sharpe: float, returns: float, turnover: float) -> float:
    """BRAIN's Fitness, which it computes from the three figures after they were rounded."""
    return rounded(sharpe * math.sqrt(abs(returns) / max(turnover, TURNOVER_FLOOR)), 2)


def annual_returns(pnl: float, days: float) -> float:
    """The profit of so many days, scaled to a year, as a share of half the book."""
    return rounded(pnl / days * DAYS_A_YEAR / (BOOK / 2), 4)


def sharpe(values: Series, days: int) -> float:
    """The Sharpe of daily PnL over `days` days. Any further values are the zeros of days without a position."""
    exact = values.astype(np.float64, copy=False)
    return _sharpe(float(exact.sum()), float(np.square(exact).sum()), days)


def _sharpe(total: float, squares: float, days: float) -> float:
    spread = squares - total * total / days if days > 1 else 0.0
    if spread <= 1e-12 * squares:
        return 0.0
    return rounded(total / days / math.sqrt(spread / (days - 1)) * math.sqrt(DAYS_A_YEAR), 2)


def net_score(pnl: Pnl) -> float:
    """The Sharpe after costs over all days, held or not."""
    return sharpe(pnl.net.values, len(pnl.values))


def net_figures(pnl: Pnl) -> list[dict[str, float]]:
    """The Sharpe and returns after costs, over the days with a profit or a cost: in each year, and last in all."""
    starts = [span.start for span in year_spans(pnl.dates).values()]
    if pnl.costs is None:
        return [{}] * (len(starts) + 1)
    net = pnl.net.values.astype(np.float64)
    by_year = np.add.reduceat([np.logical_or(pnl.values, pnl.costs), net, net * net], starts, axis=1)
    return [
        {"net_sharpe": _sharpe(total, squares, days), "net_returns": annual_returns(total, days or 1)}
        for days, total, squares in [*by_year.T.tolist(), by_year.sum(axis=1).tolist()]
    ]


def drawdowns(pnl: Pnl) -> tuple[float, dict[int, float]]:
    """The largest fall of cumulative PnL from a peak or the start, as a share of half the book: in all, and by year."""
    path = np.zeros(len(pnl.values) + 1)
    np.add.accumulate(pnl.values, dtype=np.float64, out=path[1:])
    peaks, spans = np.empty((2, len(path))), year_spans(pnl.dates)
    np.maximum.accumulate(path, out=peaks[0])
    for span in [*spans.values()][::-1]:  # A year starts at the last point of the one before, which keeps its own.
        np.maximum.accumulate(path[span.start : span.stop + 1], out=peaks[1, span.start : span.stop + 1])
    peaks -= path
    whole, yearly = np.maximum.reduceat(peaks[:, 1:], [span.start for span in spans.values()], axis=1).tolist()
    falls = {year: rounded(fall / (BOOK / 2), 4) for year, fall in zip(spans, yearly, strict=True)}
    return rounded(max(whole) / (BOOK / 2), 4), falls


def year_spans(dates: NDArray[np.datetime64]) -> Mapping[int, slice]:
    """The rows of each calendar year that has any."""
    return _year_spans(dates.astype("datetime64[D]", copy=False).tobytes())


@functools.lru_cache(maxsize=16)
def _year_spans(calendar: bytes) -> Mapping[int, slice]:
    years, starts = np.unique(np.frombuffer(calendar, "datetime64[D]").astype("datetime64[Y]"), return_index=True)
    edges = pairwise([*starts.tolist(), len(calendar) // 8])
    return {year.year: slice(*edge) for year, edge in zip(years.tolist(), edges, strict=True)}


def measure(daily: Daily) -> tuple[Metrics, tuple[Year, ...], float]:
    """The metrics and the yearly table, which count only days with a position, and the Fitness of all days."""
    values = daily.pnl.values.astype(np.float64)
    terms = [daily.longs + daily.shorts > 0, values, values**2, daily.turnover, daily.longs, daily.shorts]
    if daily.pnl.costs is not None and daily.traded is not None:
        terms.append(daily.traded)
    by_year = np.add.reduceat(terms, [span.start for span in year_spans(daily.pnl.dates).values()], axis=1)
    (fall, falls), (*nets, net) = drawdowns(daily.pnl), net_figures(daily.pnl)
    yearly = tuple(
        Year(year=year, **_figures(sums, falls[year], empty_fitness=0.0) | in_year)
        for year, sums, in_year in zip(falls, by_year.T.tolist(), nets, strict=True)
    )
    sums = by_year.sum(axis=1).tolist()
    whole = _figures(sums, fall, empty_fitness=None)
    all_days = whole if sums[0] == len(values) else _figures([len(values), *sums[1:]], fall, empty_fitness=0.0)
    return Metrics(**whole | net), yearly, all_days["fitness"]


def _figures(sums: list[float], fall: float, empty_fitness: float | None) -> dict[str, Any]:
    held, pnl, squares, traded, longs, shorts, *with_drift = sums
    days = held or 1
    ratio, returns, turnover = _sharpe(pnl, squares, days), annual_returns(pnl, days), rounded(traded / days, 4)
    return {
        "pnl": round(pnl),
        "bookSize": BOOK,
        "longCount": round(longs / days),
        "shortCount": round(shorts / days),
        "turnover": turnover,
        "returns": returns,
        "drawdown": fall,
        "margin": rounded(pnl / (traded * BOOK), 6) if traded else 0.0,
        "sharpe": ratio,
        "fitness": fitness(ratio, returns, turnover) if held else empty_fitness,
        "traded": rounded(with_drift[0] / days, 4) if with_drift else None,
    }
