"""The portfolio's page: its curve and its figures in each period, and what it is made of."""

from collections.abc import Iterator

import numpy as np

from agonalpha import charts
from agonalpha.analysis.portfolio import StoredPortfolio
from agonalpha.results import Findings
from agonalpha.store.reader import Reader
from agonalpha.store.records import Json
from sim_adapters.records import Pnl
from sim_adapters.scoring.metrics import annual_returns

_COLUMNS = {"net_sharpe": "Net Sharpe", "net_returns": "Net returns", "costs": "Costs a year", "sharpe": "Gross Sharpe"}
_LONG_ONLY = {"information_ratio": "Information ratio", "active_returns": "Active returns"}


def curve(reader: Reader) -> Json:
    """The chart of its PnL after costs, if that is known, and the returns of a curve that only adds up members."""
    portfolio, meta = StoredPortfolio.of(reader), reader.meta()
    traded = portfolio and reader.model_pnl(portfolio.key)
    if not portfolio or not (pnl := traded or portfolio.recorded_pnl()):
        return {"curve": None, "summed": None}
    dates, values = pnl.dates, pnl.net.values
    if not traded:
        summed = annual_returns(float(values.sum(dtype=np.float64)), len(values))
        return {"curve": charts.pnl_chart(charts.shaded(charts.curve(pnl.net, "lead"))), "summed": summed}
    starts = [("Search", "colour0", dates[0]), ("Validation", "lead", np.datetime64(meta["periods"]["first"]))]
    if (opened := meta.get("holdout")) and opened["portfolio"] == portfolio.key:
        later = np.array(opened["pnl"]["dates"], "M8[D]")
        dates, values = np.r_[dates, later], np.r_[values, np.float32(opened["pnl"]["net"])]
        starts.append(("Hold-out", "colour1", later[0]))
    return {"curve": charts.pnl_chart(_segments(Pnl(dates, values), starts)), "summed": None}


def _segments(pnl: Pnl, starts: list[tuple[str, str, np.datetime64]]) -> Iterator[charts.Series]:
    edges = [*pnl.dates.searchsorted([start for _, _, start in starts]).tolist(), len(pnl.dates)]
    for (name, style, _), first, stop in zip(starts, edges, edges[1:], strict=False):
        rows = slice(max(first - 1, 0), stop)  # from the last point of the one before
        values = pnl.values[rows].copy()
        values[0] = pnl.values[: rows.start + 1].sum(dtype=np.float64)
        yield from charts.shaded(charts.curve(Pnl(pnl.dates[rows], values), style, name))


def tables(reader: Reader, findings: Findings) -> Json:
    """Its figures in each period that has any, each member's weight, and the signals beside the members."""
    portfolio = findings["portfolio"] or {"members": [], "blend": None}
    blend, periods = portfolio["blend"] or [], list(_periods(reader, findings))
    weights = {row["member"]: row["weight"] for row in portfolio["members"]}
    long_only = any("information_ratio" in period["figures"] for period in periods)
    return {
        "periods": periods,
        "period_columns": (_LONG_ONLY if long_only else {}) | _COLUMNS | {"traded": "Traded a day"},
        "weights": weights | {row["name"]: abs(row["weight"]) for row in blend},
        "others": [row for row in blend if row["origin"] != "search" and row["weight"]],
    }


def _periods(reader: Reader, findings: Findings) -> Iterator[Json]:
    def row(name: str, detail: str, figures: Json) -> Json:
        paid = None if figures.get("net_returns") is None else figures["returns"] - figures["net_returns"]
        traded = figures.get("traded") or figures.get("turnover")  # a run of format 1 knows only the second
        return {"name": name, "detail": detail, "figures": figures | {"costs": paid, "traded": traded}}

    portfolio, meta = findings["portfolio"], reader.meta()
    if portfolio and portfolio["metrics"] and (unseen := findings["validation"]):
        searched = f"{meta['platform']['start_date']} to {meta['platform']['end_date']}; it was chosen on these days"
        yield row("Search", searched, portfolio["metrics"])
        yield row("Validation", f"{unseen['first']} to {unseen['last']}", portfolio["validation"])
    if portfolio and (opened := meta.get("holdout")) and opened["combined"]:
        days = f"{opened['period']['first']} to {opened['period']['last']}, at {opened['cost_bps']:g} bp"
        name = "Hold-out" if portfolio["holdout"] else "Hold-out, of the portfolio as it was at the opening"
        yield row(name, days, opened["combined"])
        rivals = {"members": "Its members, equally weighted", "stocks": "All stocks, long and equally weighted"}
        for key, name in rivals.items():
            if figures := opened["equal_weight"][key]:
                yield row(name, "in the hold-out, for comparison", figures)
