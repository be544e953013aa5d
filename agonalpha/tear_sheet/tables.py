"""A tear sheet's figures in words and tables, which the terminal and the page both show."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agonalpha.charts import compact

Figures = Mapping[str, Any]

BOOKS = {"whole": "The book", "long": "Long leg", "short": "Short leg", "neutral": "Neutral signal"}
_IC, _TWO, _PERCENT = "{:z.4f}", "{:z.2f}", "{:z.1%}"


@dataclass(frozen=True)
class Table:
    """Cells of text under a title, with a note on how to read them. All columns but the first hold figures."""

    title: str
    headers: list[str]
    rows: list[list[str]]
    note: str


def heading(sheet: Figures) -> str:
    """The market, the days and the settings in one line."""
    settings, period = sheet["settings"], sheet["period"]
    return (
        f"Market {sheet['market']}, universe {settings['universe']}, signals of {period['first']} to {period['last']} "
        f"({period['days']:,} days, {sheet['stocks']:,} stocks a day), delay {settings['delay']}, decay "
        f"{settings['decay']}, neutralization {settings['neutralization']}, truncation {settings['truncation']:g}"
    )


def tables(sheet: Figures) -> dict[str, Table]:
    """Every table that has rows, by name."""
    horizons, cost = sheet["horizons"], sheet["settings"].get("costBps") or 0
    days = [f"{row['horizon']} day{'s' * (row['horizon'] > 1)}" for row in horizons]

    def across(label: str, key: str, shape: str, unit: float = 1) -> list[str]:
        return [label, *(_cell(row[key], shape, row.get(f"{key}_margin"), unit) for row in horizons)]

    def quantile(row: Figures) -> list[str]:
        cells = (_cell(value, "{:.1f}", row["returns_margin"][h], 10_000) for h, value in row["returns"].items())
        return [f"Quantile {row['quantile']}", *cells]

    def book(row: Figures) -> list[str]:
        shares = (_cell(row[key], _PERCENT) for key in ("net_returns", "returns", "traded", "net_drawdown"))
        return [BOOKS[row["book"]], _cell(row["net_sharpe"], _TWO), _cell(row["sharpe"], _TWO), *shares]

    def net(label: str, row: Figures) -> list[str]:
        return [label, _cell(row["net_sharpe"], _TWO), _cell(row["net_returns"], _PERCENT)]

    grouping = "".join(f" and {name}" for name in list(sheet["groups"])[:1])
    even = sheet["break_even_bps"]
    found = {
        "books": Table(
            f"Traded, at {cost:g} bp a dollar",
            ["", "Net Sharpe", "Sharpe", "Net returns", "Returns", "Traded", "Net drawdown"],
            [book(row) for row in sheet["books"]],
            "No order fills in a halt or at a price limit. Each leg is before costs, against the universe's mean.",
        ),
        "ic": Table(
            "Information coefficient",
            ["Horizon", *days],
            [
                across("Rank IC", "rank_ic", _IC),
                across("Tradable stocks only", "tradable_rank_ic", _IC),
                across("Neutral signal", "neutral_rank_ic", _IC),
                across("IC (Pearson)", "ic", _IC),
                across("Rank ICIR", "rank_icir", _TWO),
                across("Days above 0", "positive", "{:.0%}"),
            ],
            "± is a 95% interval that allows for overlapping returns, but not for how many signals you have tried.",
        ),
        "decay": Table(
            "Decay",
            ["Day after the trade", "Rank IC"],
            [[str(row["day"]), _cell(row["rank_ic"], _IC, row["rank_ic_margin"])] for row in sheet["decay"]],
            "Against the return of that day alone.",
        ),
        "quantiles": Table(
            "Quantile returns, in basis points",
            ["Horizon", *days],
            [
                *map(quantile, reversed(sheet["quantiles"])),
                across("Top less bottom", "spread", "{:.1f}", 10_000),
                across("Tradable stocks only", "tradable_spread", "{:.1f}", 10_000),
                across("Neutral signal", "neutral_spread", "{:.1f}", 10_000),
                across("Monotonicity", "monotonicity", _TWO),
            ],
            "Over the whole horizon, before costs, less the mean of all stocks. Quantile 1 has the lowest signal.",
        ),
        "turnover": Table(
            "Turnover",
            ["After", *days],
            [
                across("Rank autocorrelation", "autocorrelation", _TWO),
                across("New in the top quantile", "top_turnover", _PERCENT),
                across("New in the bottom", "bottom_turnover", _PERCENT),
            ],
            "",
        ),
        "exposures": Table(
            "Exposures",
            ["", "Rank correlation", "Variance explained"],
            [
                *([name.capitalize(), _cell(value, _TWO), ""] for name, value in sheet["exposures"].items()),
                *([name.capitalize(), "", _cell(value, _PERCENT)] for name, value in sheet["groups"].items()),
                ["Together", "", _cell(sheet["explained"], _PERCENT)],
            ],
            f"The neutral signal is what is left after each day's regression on the styles{grouping}.",
        ),
        "costs": Table(
            "Against costs",
            ["Cost", "Net Sharpe", "Net returns"],
            [net(f"{row['cost_bps']:g} bp", row) for row in sheet["costs"]],
            f"It breaks even at {even:.1f} bp a dollar traded."
            if even
            else "It earns nothing even when trading is free.",
        ),
        "capacity": Table(
            "Against capital",
            ["Book", "Net Sharpe", "Net returns"],
            [net(compact(row["capital"]), row) for row in sheet["capacity"]],
            f"Long plus short, in the market's currency, at {cost:g} bp plus square-root market impact.",
        ),
    }
    return {name: table for name, table in found.items() if table.rows}


def _cell(value: float | None, shape: str, margin: float | None = None, unit: float = 1) -> str:
    if value is None:
        return "-"
    return shape.format(value * unit) + ("" if margin is None else f" ± {shape.format(margin * unit)}")
