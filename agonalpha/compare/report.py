"""A comparison as a table, and as a plot in one SVG file."""

from collections.abc import Iterator

import numpy as np

from agonalpha.charts import COLOURS, Axis, Chart, Series, count_axis, svg_file, value_axis
from agonalpha.store.records import Json
from agonalpha.wording import plain

HEADERS = (
    *("Arm", ">Portfolio", ">Difference", ">Before costs", ">Best node", ">Reaches baseline"),
    *(">Simulations", ">Nodes", ">Depth", ">Root's share"),
)


def figure(value: Json, sign: str = "") -> str:
    """A mean, with the half-width of its interval if it has one."""
    return f"{value['mean']:{sign}.2f}" + ("" if value["margin"] is None else f" ± {value['margin']:.2f}")


def rows(comparison: Json) -> Iterator[list[str | None]]:
    """The table's cells under `HEADERS`, a row for each arm."""
    counts = {"reaches_baseline": ",", "simulations": ",.0f", "nodes": ",.0f", "depth": ".1f", "root_share": ".0%"}
    for place, arm in enumerate(comparison["arms"]):
        yield [
            arm["name"],
            figure(arm["net_sharpe"]),
            figure(arm["difference"], "+") if place else None,
            figure(arm["sharpe"]),
            figure(arm["best_sharpe"]),
            *(None if arm[key] is None else format(arm[key], shape) for key, shape in counts.items()),
        ]


def plot(comparison: Json, title: str, measure: str = "Hold-out net Sharpe of the portfolio") -> str:
    """The mean learning curves with their 95% bands, and below them each arm's final figure with its interval."""
    budgets, curves, finals, names = np.array(comparison["budgets"]), list[Series](), list[Series](), []
    for place, arm in enumerate(comparison["arms"]):
        means, margins = np.array([(point["mean"], point["margin"] or 0) for point in arm["curve"]]).T
        lows, highs, row = means - margins, means + margins, np.full(2, -place)
        style = f"colour{place % len(COLOURS)}" + " dashed" * (place >= len(COLOURS))
        curves.append(Series(np.r_[budgets, budgets[::-1]], np.r_[lows, highs[::-1]], f"area {style}"))
        curves.append(Series(budgets, means, style, plain(arm["name"])))
        finals += [Series(np.r_[lows[-1], highs[-1]], row, style), Series(means[-1:], row[1:], f"dots {style}")]
        names.append((-place, f"{plain(arm['name'])[-24:]}: {figure(arm['net_sharpe'])}"))
    scale, count = value_axis((each.y for each in curves), steps=7), len(names)
    learning = Chart(curves, count_axis(budgets[-1]), scale)
    final = Chart(finals, scale, Axis(0.5 - count, 0.5, names))
    caption = f"{measure} against simulations: mean and 95% interval"
    return svg_file(plain(title), [(caption, learning, 300), ("At the end of the budget", final, 22 * count)])
