"""Line charts as geometry for a template. Paths lie in a square of `SIDE`, which the page stretches to fit."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim_adapters.records import Pnl
from sim_adapters.scoring.metrics import BOOK

SIDE = 1000
MOST_POINTS = 400

Values = NDArray[Any]
Tick = tuple[float, str]
"""A place along an axis, in percent, and its label."""


@dataclass(frozen=True)
class Series:
    x: Values
    y: Values
    style: str
    """Its CSS classes. `dots` are not joined."""
    label: str = ""
    node: str | None = None


@dataclass(frozen=True)
class Chart:
    paths: list[tuple[Series, str]]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


def chart(series: Sequence[Series], y_label: Callable[[float], str], *, dated: bool, rows: int = 5) -> Chart:
    xs, ys = (np.concatenate([getattr(each, axis) for each in series]) for axis in "xy")
    left, right = float(xs.min()) if dated else 0.0, float(xs.max())
    low, high = min(float(ys.min()), 0), max(float(ys.max()), 0)
    levels = round_numbers(low, high, rows)
    if high > 0 > low > (levels[0] + 2 * levels[1]) / 3:  # a slight dip is not worth a whole step
        levels = levels[1:]
    bottom = min(low, levels[0])
    width, height = (right - left) or 1, levels[-1] - bottom

    def path(each: Series) -> str:
        x, y = each.x, each.y
        across, down = ((share * SIDE).round().astype(int) for share in ((x - left) / width, 1 - (y - bottom) / height))
        points = [f"{a} {b}" for a, b in zip(across.tolist(), down.tolist(), strict=True)]
        return "".join(f"M{p}h0" for p in dict.fromkeys(points)) if "dots" in each.style else "M" + "L".join(points)

    marks = _dates(left, right) if dated else [(x, compact(x)) for x in round_numbers(0, right, 5) if x % 1 == 0]
    return Chart(
        [(each, path(each)) for each in series],
        [(round(100 * (x - left) / width, 1), label) for x, label in marks if left <= x <= right],
        [(round(100 - 100 * (y - bottom) / height, 1), y_label(y)) for y in levels],
    )


def curve(pnl: Pnl, style: str, label: str = "", node: str | None = None) -> Series:
    kept = _thinned(pnl)
    return Series(pnl.dates[kept].astype(np.int64), pnl.values.cumsum(dtype=np.float64)[kept], style, label, node)


def shaded(line: Series) -> list[Series]:
    """A line, over the area between it and zero."""
    x, y = np.r_[line.x[0], line.x, line.x[-1]], np.r_[0, line.y, 0]
    return [Series(x, y, f"area {line.style}"), line]


def pnl_chart(curves: Iterable[Series]) -> Chart | None:
    series = list(curves)
    return chart(series, lambda y: f"{'-' * (y < 0)}${compact(abs(y))}", dated=True) if series else None


def drawdown_chart(pnl: Pnl) -> Chart:
    """Each point is the worst of its days, so that thinning hides no trough."""
    path = pnl.values.cumsum(dtype=np.float64)
    fall = (path - np.maximum(np.maximum.accumulate(path), 0)) / (BOOK / 2)
    starts = _thinned(pnl)
    series = Series(pnl.dates[starts].astype(np.int64), np.minimum.reduceat(fall, starts), "loss")
    return chart(shaded(series), lambda y: f"{100 * y:g}%", dated=True, rows=2)


def progress_chart(spent: Sequence[int], scores: Sequence[float], accepted: Sequence[bool | None]) -> Chart:
    """Every node's score, and the best so far, against what had been spent when it completed."""
    x, y, kept = np.array(spent), np.array(scores), np.array(accepted, bool)
    best = np.maximum.accumulate(y)
    rises = np.flatnonzero(np.diff(best, prepend=-math.inf))
    stairs = Series(np.r_[x[rises].repeat(2)[1:], x[-1]], best[rises].repeat(2), "bold lead")
    dots = [Series(x[~kept], y[~kept], "dots"), Series(x[kept], y[kept], "dots accepted")]
    return chart([*dots, stairs], lambda score: f"{score:g}", dated=False, rows=4)


def compact(number: float) -> str:
    size, suffix = next((pair for pair in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if abs(number) >= pair[0]), (1, ""))
    return f"{number / size:.3g}{suffix}"


def _thinned(pnl: Pnl) -> Values:
    return np.unique(np.linspace(0, len(pnl.dates) - 1, MOST_POINTS).round().astype(int))


def round_numbers(low: float, high: float, count: int) -> list[float]:
    """About `count` even steps that cover the range."""
    rough = (high - low) / count or 1.0
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * multiple for multiple in (1, 2, 2.5, 5, 10) if power * multiple >= rough * 0.8)
    first = math.floor(low / step)
    return [round(place * step, 10) + 0.0 for place in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _dates(first: float, last: float) -> list[tuple[float, str]]:
    unit = "Y" if last - first > 730 else "M"
    start, end = (np.datetime64(int(day), "D").astype(f"M8[{unit}]") for day in (first, last))
    marks = np.arange(start.astype(np.int64) + 1, end.astype(np.int64) + 1).astype(start.dtype)
    return [(float(mark.astype("M8[D]").astype(np.int64)), str(mark)) for mark in marks[:: len(marks) // 7 + 1]]
