"""A comparison as a table, and as a plot in one SVG file."""

from collections.abc import Iterator, Sequence
from html import escape
from itertools import cycle

from agonalpha.analysis.listing import Row
from agonalpha.web.charts import round_numbers

HEADERS = (
    *("Arm", ">Portfolio", ">Difference", ">Net of costs", ">Best node", ">Reaches baseline"),
    *(">Simulations", ">Nodes", ">Depth", ">Root's share"),
)
_COLOURS = ("#0b62a4", "#d55e00", "#00875f", "#8e44ad", "#b8860b", "#c2185b", "#555555", "#0097a7")
_LEFT, _WIDTH, _TOP, _HEIGHT, _ROW = 170, 620, 70, 300, 22


def figure(value: Row, sign: str = "") -> str:
    return f"{value['mean']:{sign}.2f}" + ("" if value["margin"] is None else f" ± {value['margin']:.2f}")


def rows(comparison: Row) -> Iterator[list[str | None]]:
    counts = {"reaches_baseline": ",", "simulations": ",.0f", "nodes": ",.0f", "depth": ".1f", "root_share": ".0%"}
    for place, arm in enumerate(comparison["arms"]):
        yield [
            arm["name"],
            figure(arm["sharpe"]),
            figure(arm["difference"], "+") if place else None,
            figure(arm["net_sharpe"]),
            figure(arm["best_sharpe"]),
            *(None if arm[key] is None else format(arm[key], shape) for key, shape in counts.items()),
        ]


def plot(comparison: Row, title: str, measure: str = "Hold-out Sharpe of the portfolio") -> str:
    """The mean learning curves with their 95% bands, and below them each arm's final figure with its interval."""
    arms, budgets = comparison["arms"], comparison["budgets"]
    ends = [0, *(end for arm in arms for point in arm["curve"] for end in _ends(point))]
    ticks = round_numbers(min(ends), max(ends), 7)
    floor, below = _TOP + _HEIGHT, _TOP + _HEIGHT + 90
    bottom = below + _ROW * len(arms)

    def share(value: float) -> float:
        return (value - ticks[0]) / (ticks[-1] - ticks[0])

    def across(part: float) -> float:
        return round(_LEFT + _WIDTH * part, 1)

    def points(values: Sequence[float]) -> list[str]:
        pairs = zip(budgets, values, strict=True)
        return [f"{across(budget / budgets[-1])},{floor - _HEIGHT * share(value):.1f}" for budget, value in pairs]

    parts = [
        _text(20, 26, title, "start", 'font-size="16" font-weight="bold"'),
        _text(_LEFT, _TOP - 14, f"{measure}: mean and 95% interval", "start"),
        _text(across(0.5), floor + 38, "Simulations"),
        _text(_LEFT, below - 14, "At the end of the budget", "start"),
        *(_text(across(budget / budgets[-1]), floor + 18, f"{budget:,}") for budget in (0, *budgets[1::2])),
    ]
    for tick in ticks:
        x, y = across(share(tick)), floor - _HEIGHT * share(tick)
        parts += [
            f'<path d="M{_LEFT},{y:.1f}h{_WIDTH}M{x},{below}V{bottom}" stroke="{"#ddd" if tick else "#888"}"/>',
            _text(_LEFT - 8, y + 4, f"{tick:g}", "end"),
            _text(x, bottom + 16, f"{tick:g}"),
        ]
    for place, (arm, colour) in enumerate(zip(arms, cycle(_COLOURS))):
        lows, highs = zip(*map(_ends, arm["curve"]), strict=True)
        line, y = " ".join(points([point["mean"] for point in arm["curve"]])), below + _ROW * (place + 0.5)
        stroke = f'stroke="{colour}" stroke-width="2"' + ' stroke-dasharray="6 3"' * (place >= len(_COLOURS))
        band = " ".join(points(lows) + points(highs)[::-1])
        parts += [
            f'<polygon points="{band}" fill="{colour}" opacity="{min(0.13, 0.5 / len(arms)):.2f}"/>',
            f'<polyline points="{line}" fill="none" {stroke}><title>{escape(arm["name"])}</title></polyline>',
            f'<path d="M{across(share(lows[-1]))},{y}H{across(share(highs[-1]))}" {stroke}/>',
            f'<circle cx="{across(share(arm["sharpe"]["mean"]))}" cy="{y}" r="4" fill="{colour}"/>',
            _text(_LEFT - 8, y + 4, arm["name"][-24:], "end", f'fill="{colour}"'),
            _text(_LEFT + _WIDTH + 10, y + 4, figure(arm["sharpe"]), "start"),
        ]
    size = f'viewBox="0 0 {_LEFT + _WIDTH + 110} {bottom + 36}" font-family="sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img"><title>{escape(title)}</title>'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])


def _ends(point: Row) -> tuple[float, float]:
    return point["mean"] - (point["margin"] or 0), point["mean"] + (point["margin"] or 0)


def _text(x: float, y: float, words: str, anchor: str = "middle", style: str = "") -> str:
    printable = "".join(filter(str.isprintable, words))
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}" {style}>{escape(printable)}</text>'
