"""The charts of a tear sheet's page."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from agonalpha import charts
from agonalpha.charts import Series
from agonalpha.tear_sheet.figures import Measurement
from agonalpha.tear_sheet.tables import Figures, heading, tables
from sim_adapters.market.contents import Array
from sim_adapters.records import Pnl

SMOOTHING = 63
"""The days of the moving mean through a daily statistic."""
_CURVES = {
    "net": ("After costs", "bold lead"),
    "gross": ("Before costs", "faint"),
    "long": ("Long leg", "thin colour0"),
    "short": ("Short leg", "thin colour1"),
    "neutral": ("Neutral signal, after costs", "thin colour4"),
}


def page_values(measured: Measurement) -> dict[str, Any]:
    """The variables of `tear_sheet.html`."""
    sheet, dates, daily, curves = measured.figures, measured.dates, measured.daily, measured.curves
    days, count = dates.astype(np.int64), len(sheet["quantiles"])
    books = [charts.curve(curves[name], style, label) for name, (label, style) in _CURVES.items() if name in curves]
    growth = np.nan_to_num(daily.plain.quantile_returns[:, 0].T).astype(np.float32)
    ladder = [
        charts.curve(Pnl(dates, each), f"shade{2 + 7 * number // (count - 1)}", f"Quantile {number + 1}")
        for number, each in enumerate(growth)
    ]
    exposures = [
        _smoothed(days, each, f"colour{place}", name.capitalize())
        for place, (name, each) in enumerate(zip(sheet["exposures"], daily.exposures.T, strict=True))
    ]
    ic, ranked = daily.plain.rank_ic[:, 0], np.isfinite(daily.plain.rank_ic[:, 0])
    each_day = Series(days[ranked], ic[ranked], "specks dots", "Each day")
    turnover = daily.persistence.turnover[:, 0]
    changes = [
        _smoothed(days, daily.persistence.autocorrelation[:, 0], "lead", "Autocorrelation after a day"),
        _smoothed(days, turnover[:, -1], "colour0", "New in the top quantile"),
        _smoothed(days, turnover[:, 0], "colour1", "New in the bottom"),
    ]
    steps = [(f"Q{row['quantile']}", row["returns"]["1"], row["returns_margin"]["1"]) for row in sheet["quantiles"]]
    decay = [(f"day {row['day']}", row["rank_ic"], row["rank_ic_margin"]) for row in sheet["decay"]]
    plots = {
        "books": charts.pnl_chart(reversed(books)),
        "ic": charts.dated_chart([each_day, _smoothed(days, ic, "bold lead", f"Mean of {SMOOTHING} days")]),
        "decay": charts.bar_chart(decay),
        "quantiles": charts.bar_chart(steps, lambda y: f"{10_000 * y:g} bp"),
        "ladder": charts.dated_chart(ladder, charts.percent),
        "turnover": charts.dated_chart(changes),
        "exposures": charts.dated_chart(exposures),
        "costs": charts.bar_chart([(f"{row['cost_bps']:g} bp", row["net_sharpe"], None) for row in sheet["costs"]]),
        "capacity": charts.bar_chart(
            [(charts.compact(r["capital"]), r["net_sharpe"], None) for r in sheet["capacity"]]
        ),
    }
    return {
        "sheet": sheet,
        "heading": heading(sheet),
        "tables": tables(sheet),
        "plots": plots,
        "months": _months(sheet),
    }


def _smoothed(days: Array, values: Array, style: str, label: str) -> Series:
    """The trailing mean, from the day on which it has half its values."""
    window = np.ones(min(SMOOTHING, len(values)))
    sums, counts = (np.convolve(x, window)[: len(values)] for x in (np.nan_to_num(values), np.isfinite(values)))
    kept = np.flatnonzero(2 * counts >= len(window))[:: len(values) // charts.MOST_POINTS + 1]
    return Series(days[kept], sums[kept] / counts[kept], style, label)


def _months(sheet: Figures) -> charts.Heatmap:
    found = {row["month"]: row["rank_ic"]["1"] for row in sheet["monthly"]}
    years, months = (
        sorted({month[:4] for month in found}),
        ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"],
    )
    rows: Sequence[Sequence[float | None]] = [[found.get(f"{y}-{m:02}") for m in range(1, 13)] for y in years]
    return charts.Heatmap(years, months, rows, max(abs(value or 0) for value in found.values()))
