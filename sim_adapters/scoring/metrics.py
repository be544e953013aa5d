"""BRAIN's metrics and its correlation, at its rounding. docs/backtest.md gives the formulas."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim_adapters.records import Metrics, Pnl, Year

BOOK = 20_000_000
"""Dollars long plus dollars short."""
DAYS_A_YEAR = 250
TURNOVER_FLOOR = 0.125
CORRELATION_YEARS = 4

Series = NDArray[np.floating[Any]]


@dataclass(frozen=True, eq=False)
class Daily:
    """What a book did on each day of a period."""

    pnl: Pnl
    turnover: Series
    """The share of the book that was traded to reach the day's positions."""
    longs: Series
    shorts: Series


def rounded(value: float, decimals: int) -> float:
    """Rounded, and never the negative zero that JSON would show."""
    return round(float(value), decimals) + 0.0


def fitness(sharpe: float, returns: float, turnover: float) -> float:
    """BRAIN takes it from the three figures after they were rounded."""
    return rounded(sharpe * math.sqrt(abs(returns) / max(turnover, TURNOVER_FLOOR)), 2)


def annual_returns(pnl: float, days: float) -> float:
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


def net_sharpe(daily: Daily, cost_bps: float) -> float:
    """The Sharpe when each dollar traded costs that many basis points, over the days with a position or a trade."""
    net = daily.pnl.values - daily.turnover * (BOOK * cost_bps / 10_000)
    return sharpe(net, int(np.count_nonzero(daily.longs + daily.shorts + daily.turnover)))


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
    """The metrics and the yearly table, which count only days with a position, and the score, which counts all."""
    values = daily.pnl.values.astype(np.float64)
    terms = np.array([daily.longs + daily.shorts > 0, values, values**2, daily.turnover, daily.longs, daily.shorts])
    by_year = np.add.reduceat(terms, [span.start for span in year_spans(daily.pnl.dates).values()], axis=1)
    fall, falls = drawdowns(daily.pnl)
    yearly = tuple(
        Year(year=year, **_figures(sums, falls[year], empty_fitness=0.0))
        for year, sums in zip(falls, by_year.T.tolist(), strict=True)
    )
    sums = by_year.sum(axis=1).tolist()
    whole = _figures(sums, fall, empty_fitness=None)
    all_days = whole if sums[0] == len(values) else _figures([len(values), *sums[1:]], fall, empty_fitness=0.0)
    return Metrics(**whole), yearly, all_days["fitness"]


def _figures(sums: list[float], fall: float, empty_fitness: float | None) -> dict[str, Any]:
    held, pnl, squares, traded, longs, shorts = sums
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
    }


def correlation(a: Pnl, b: Pnl) -> float:
    """Pearson correlation of daily PnL over the last four years of the common dates; 0 where it is undefined."""
    return float(correlations(a, [b])[0])


def correlations(pnl: Pnl, others: Sequence[Pnl]) -> NDArray[np.float64]:
    """`correlation` with each of the others, in one step for all that have the same dates."""
    result = np.zeros(len(others))
    calendar = pnl.dates.tobytes()
    alike = []
    for i, other in enumerate(others):
        if other.dates is pnl.dates or other.dates.tobytes() == calendar:
            alike.append(i)
        else:
            dates, ours, theirs = np.intersect1d(pnl.dates, other.dates, assume_unique=True, return_indices=True)
            result[i] = _recent_pearson(dates, [pnl.values[ours], other.values[theirs]])[0]
    if alike:
        result[alike] = _recent_pearson(pnl.dates, [pnl.values, *(others[i].values for i in alike)])
    return result


def _recent_pearson(dates: NDArray[np.datetime64], series: list[NDArray[np.float32]]) -> NDArray[np.float64]:
    """The first series against each of the rest."""
    shapes = recent_shapes(dates, series)
    return np.asarray(np.round(np.einsum("ij,j->i", shapes[1:], shapes[0]), 4) + 0.0, np.float64)


def recent_shapes(dates: NDArray[np.datetime64], series: list[NDArray[np.float32]]) -> NDArray[np.float64]:
    """A row for each series on these dates, such that the product of two rows is their `correlation`."""
    if len(dates) < 2:
        return np.zeros((len(series), 1))
    last: date = dates[-1].item()
    edge = np.datetime64(f"{last.year - CORRELATION_YEARS:04}-{last.month:02}", "D") + np.timedelta64(last.day, "D")
    first = dates.searchsorted(edge)
    rows = np.array([values[first:] for values in series], dtype=np.float64)
    rows -= rows.mean(axis=1, keepdims=True)
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return rows / np.where(norms > 0, norms, np.inf)
