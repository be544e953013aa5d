"""Charts as SVG: for the dashboard and its exports, which style them with their own CSS, and as standalone files."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray

from sim_adapters.records import Pnl
from sim_adapters.scoring.metrics import BOOK

MOST_POINTS = 400
"""A longer daily curve is drawn through this many of its days."""
COLOURS = ("#2f6fde", "#e07b12", "#2a9d55", "#d6455d", "#8a5bd6", "#9a6b45", "#d55fb5", "#a19a12")
_FILE_STYLE = (
    "svg{overflow:visible}text{text-anchor:middle}.y{text-anchor:end;dominant-baseline:middle}line{stroke:#ddd}"
    "path{fill:none;stroke:currentColor;stroke-width:2;stroke-linecap:round}.dots{stroke-width:9}"
    ".area{fill:currentColor;stroke:none;opacity:.1}.dashed{stroke-dasharray:6 5}.caption{text-anchor:start}"
    ".faint{color:#bbb;stroke-width:1}"
) + "".join(f".colour{place}{{color:{colour}}}" for place, colour in enumerate(COLOURS))

Values = NDArray[Any]


@dataclass(frozen=True)
class Axis:
    """The range that one side of a chart covers, and the values that are labelled along it."""

    low: float
    high: float
    ticks: Sequence[tuple[float, str]]

    def share(self, values: Any) -> Any:
        """How far along the axis values lie, from 0 to 1."""
        return (values - self.low) / (self.high - self.low or 1)


@dataclass(frozen=True)
class Series:
    """Points joined by a line. `style` is its CSS classes: `dots` are not joined, and an `area` is filled."""

    x: Values
    y: Values
    style: str
    label: str = ""
    node: str | None = None
    """The node whose page it links to."""


@dataclass(frozen=True)
class Chart:
    """Series on a pair of axes."""

    series: Sequence[Series]
    x: Axis
    y: Axis

    def svg(
        self, title: str, size: str = "", link: Callable[[str], str | None] | None = None, box: Sequence[int] = ()
    ) -> Markup:
        """The chart as an element. A page's CSS sizes it; in a file, `box` is its x, y, width and height."""
        width, height = box[2:] or (1000, 1000)
        place = Markup(' x="{}" y="{}" width="{}" height="{}"').format(*box) if box else ""
        parts = [Markup('<svg class="chart {}" role="img"{}><desc>{}</desc>').format(size, place, title)]
        rule = Markup('<line x2="100%" y1="{0:.1%}" y2="{0:.1%}"/><text class="y" x="-8" y="{0:.1%}">{1}</text>')
        parts += [rule.format(1 - self.y.share(y), label) for y, label in self.y.ticks]
        below = Markup('<text x="{:.1%}" y="100%" dy="18">{}</text>')
        parts += [below.format(self.x.share(x), label) for x, label in self.x.ticks if self.x.low <= x <= self.x.high]
        parts.append(Markup('<svg viewBox="0 0 {} {}" preserveAspectRatio="none">').format(width, height))
        for each in (each for each in self.series if len(each.x)):
            across, down = self.x.share(each.x) * width, (1 - self.y.share(each.y)) * height
            points = [f"{a:.0f} {b:.0f}" for a, b in zip(across.tolist(), down.tolist(), strict=True)]
            way = "".join(f"M{p}h0" for p in dict.fromkeys(points)) if "dots" in each.style else "M" + "L".join(points)
            label = each.label and Markup(' aria-label="{}"').format(each.label)
            path = Markup('<path class="{}" d="{}"{}/>').format(each.style, way, label)
            address = link and each.node and link(each.node)
            parts.append(Markup('<a href="{}" tabindex="-1">{}</a>').format(address, path) if address else path)
        return Markup().join([*parts, Markup("</svg></svg>")])


@dataclass(frozen=True)
class Heatmap:
    """A grid of values that are shaded by their size, up to `most`, in one colour above zero and another below."""

    rows: Sequence[str]
    columns: Sequence[str]
    values: Sequence[Sequence[float | None]]
    most: float = 1.0

    def svg(self) -> Markup:
        """The grid as an element of a page."""
        width, height = 20 * max(len(self.columns), 16) + 36, 20 * len(self.rows) + 32
        parts = [Markup('<svg class="map" viewBox="-34 -30 {} {}">').format(width, height)]
        above = Markup('<text transform="translate({} -4) rotate(-90)">{}</text>')
        parts += [above.format(20 * place + 10, column) for place, column in enumerate(self.columns)]
        cell = Markup(
            '<rect class="{}" x="{}" y="{}" width="19" height="19" rx="2" fill-opacity="{:.2f}" aria-label="{}"/>'
        )
        for y, (name, values) in enumerate(zip(self.rows, self.values, strict=True)):
            parts.append(Markup('<text class="y" x="-4" y="{}">{}</text>').format(20 * y + 10, name))
            for x, (column, value) in enumerate(zip(self.columns, values, strict=True)):
                if value is None:
                    continue
                depth, side = abs(value) / (self.most or 1), "with" if value > 0 else "against"
                parts.append(cell.format(side, 20 * x, 20 * y, depth, f"{name}, {column}: {value:.2f}"))
                if len(self.columns) <= 20:
                    text = Markup('<text class="value{}" x="{}" y="{}">{}</text>')
                    short = f"{value:z.2f}".replace("0.", ".").replace("1.00", "1")
                    parts.append(text.format(" strong" * (depth > 0.75), 20 * x + 9.5, 20 * y + 10, short))
        return Markup().join([*parts, Markup("</svg>")])


def svg_file(title: str, panels: Sequence[tuple[str, Chart, int]]) -> str:
    """An SVG document of charts, one above the other. Each panel is a caption, a chart and its height in pixels."""
    caption = Markup('<text class="caption" x="{}" y="{}" font-weight="{}">{}</text>')
    parts, top = [caption.format(20, 26, "bold", title)], 70
    for words, chart, height in panels:
        parts += [caption.format(260, top - 14, "normal", words), chart.svg(words, box=(260, top, 610, height))]
        top += height + 70
    return Markup(
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 {}" font-family="sans-serif" font-size="13">\n'
        '<title>{}</title><style>{}</style><rect width="100%" height="100%" fill="white"/>\n{}\n</svg>\n'
    ).format(top - 34, title, _FILE_STYLE, Markup("\n").join(parts))


def compact(number: float) -> str:
    """A number in three digits, such as 1.25M."""
    size, suffix = next((pair for pair in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if abs(number) >= pair[0]), (1, ""))
    return f"{number / size:.3g}{suffix}"


def percent(share: float) -> str:
    """A label for an axis of shares."""
    return f"{100 * share:g}%"


def value_axis(values: Iterable[Values], label: Callable[[float], str] = compact, steps: int = 5) -> Axis:
    """An axis that covers zero and all the values, in about `steps` round steps."""
    every = np.concatenate([[0.0], *values])
    low, high = float(every.min()), float(every.max())
    rough = (high - low) / steps or 1.0
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * multiple for multiple in (1, 2, 2.5, 5, 10) if power * multiple >= rough * 0.8)
    first = math.floor(low / step)
    first += high > 0 > low > (first + 2 / 3) * step  # a slight dip is not worth a whole step
    levels = [round(place * step, 10) + 0.0 for place in range(first, max(math.ceil(high / step), first + 1) + 1)]
    return Axis(min(low, levels[0]), levels[-1], [(level, label(level)) for level in levels])


def count_axis(most: float) -> Axis:
    """An axis from 0 to `most`, labelled at whole numbers."""
    return Axis(0, most, [tick for tick in value_axis([np.array([most])]).ticks if tick[0] % 1 == 0])


def dated_chart(series: Sequence[Series], label: Callable[[float], str] = compact, steps: int = 5) -> Chart:
    """A chart of series whose x is in days since 1970, labelled with years or months."""
    days = np.concatenate([each.x for each in series])
    first, last = (int(days.min()), int(days.max())) if len(days) else (0, 0)
    start, end = (np.datetime64(day, "D").astype("M8[Y]" if last - first > 730 else "M8[M]") for day in (first, last))
    marks = np.arange(start.astype(np.int64) + 1, end.astype(np.int64) + 1).astype(start.dtype)
    ticks = [(float(mark.astype("M8[D]").astype(np.int64)), str(mark)) for mark in marks[:: len(marks) // 7 + 1]]
    return Chart(series, Axis(first, last, ticks), value_axis((each.y for each in series), label, steps))


def bar_chart(bars: Sequence[tuple[str, float | None, float | None]], label: Callable[[float], str] = compact) -> Chart:
    """A bar for each name and value, with a whisker of its margin to either side if it has one."""
    series = []
    for place, (_, value, margin) in enumerate(bars):
        if value is not None:
            edges, style = place + np.array([-0.3, -0.3, 0.3, 0.3]), "bar lead" if value > 0 else "bar loss"
            series.append(Series(edges, np.array([0, value, value, 0]), style))
            if margin:
                series.append(Series(np.full(2, place), value + np.array([-margin, margin]), "whisker"))
    names = Axis(-0.5, len(bars) - 0.5, [(place, bar[0]) for place, bar in enumerate(bars)])
    return Chart(series, names, value_axis((each.y for each in series), label, 4))


def curve(pnl: Pnl, style: str, label: str = "", node: str | None = None) -> Series:
    """Cumulative PnL against days."""
    kept = thinned(len(pnl.dates))
    return Series(pnl.dates[kept].astype(np.int64), pnl.values.cumsum(dtype=np.float64)[kept], style, label, node)


def shaded(line: Series) -> list[Series]:
    """A line, over the area between it and zero."""
    return [Series(np.r_[line.x[0], line.x, line.x[-1]], np.r_[0, line.y, 0], f"area {line.style}"), line]


def pnl_chart(curves: Iterable[Series]) -> Chart | None:
    """A chart of dollars against days; None if there is no curve."""
    series = list(curves)
    return dated_chart(series, lambda y: f"{'-' * (y < 0)}${compact(abs(y))}") if series else None


def drawdown_chart(pnl: Pnl) -> Chart:
    """The fall from the peak so far. Each point is the worst of its days, so that thinning hides no trough."""
    path, starts = pnl.values.cumsum(dtype=np.float64), thinned(len(pnl.dates))
    fall = (path - np.maximum(np.maximum.accumulate(path), 0)) / (BOOK / 2)
    series = Series(pnl.dates[starts].astype(np.int64), np.minimum.reduceat(fall, starts), "loss")
    return dated_chart(shaded(series), percent, 2)


def progress_chart(spent: Sequence[int], scores: Sequence[float], accepted: Sequence[bool | None]) -> Chart:
    """Every node's score, and the best so far, against what had been spent when it completed."""
    x, y, kept = np.array(spent), np.array(scores), np.array(accepted, bool)
    best = np.maximum.accumulate(y)
    rises = np.flatnonzero(np.diff(best, prepend=-math.inf))
    stairs = Series(np.r_[x[rises].repeat(2)[1:], x[-1]], best[rises].repeat(2), "bold lead")
    dots = [Series(x[~kept], y[~kept], "dots"), Series(x[kept], y[kept], "dots accepted")]
    return Chart([*dots, stairs], count_axis(x.max()), value_axis([y], steps=4))


def thinned(days: int) -> Values:
    """The rows that a curve of so many days is drawn through: the first, the last, and evenly spaced ones between."""
    return np.unique(np.linspace(0, days - 1, MOST_POINTS).round().astype(int))
