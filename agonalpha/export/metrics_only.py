"""A run reduced to numbers, for `export --metrics-only`. Only the names that are listed here get out."""

from collections.abc import Mapping
from typing import Any

from pydantic.alias_generators import to_snake

from agonalpha.results import Status
from agonalpha.store.records import Json
from agonalpha.web.pages import Pages

NODE = ("score", "reward", "accepted", "warnings", "simulations")
PLACE = ("depth", "visits", "pending")
METRICS = ("sharpe", "fitness", "turnover", "returns", "drawdown", "margin", "long_count", "short_count")
NET = ("net_sharpe", "net_returns")
TEST = ("trials", "significant", "deflated_sharpe")
VALIDATION = ("sharpe", "net_sharpe", "p_value")
WORDS = {
    "state": ("running", "paused", "stopped", "finished", "crashed"),
    "status": ("pending", "done", "discarded"),
    "verdict": ("pass", "warn", "fabricated"),
}
COLUMNS = (
    *("node", "parent", "status", "verdict", *NODE, *PLACE, *METRICS, *TEST),
    *(f"validation_{name}" for name in VALIDATION),
    *("synthetic", "continued_after_holdout", "validation_read_before", "earlier_method", *NET),
    *("simulations_so_far", "holdout_net_sharpe"),
)


def _numbers(source: Mapping[str, Any] | None, names: tuple[str, ...], prefix: str = "") -> Json:
    """Whatever is not a number or a truth value is left out, even under an allowed name."""
    values = ((name, (source or {}).get(name)) for name in names)
    return {prefix + name: value if isinstance(value, int | float) else None for name, value in values}


def _word(source: Mapping[str, Any], name: str) -> Json:
    return {name: source[name] if source[name] in WORDS[name] else None}


def _test(judged: Mapping[str, Any] | None) -> Json:
    return _numbers(judged, TEST) | _numbers(judged and judged["validation"], VALIDATION, "validation_")


def _holdout(judged: Mapping[str, Any] | None) -> Json:
    return _numbers(judged and judged["holdout"], ("net_sharpe",), "holdout_")


def _labels(status: Status) -> Json:
    synthetic = status["platform"] and bool(status["platform"]["synthetic"])
    doubts = {"validation_read_before": status["validation_read_before"], "earlier_method": status["earlier_method"]}
    return {"synthetic": synthetic, "continued_after_holdout": status["holdout"]["continued"], **doubts}


def node_figures(pages: Pages) -> list[Json]:
    """A row of `COLUMNS` for each node, in the order of dispatch."""
    places, spent = {row["id"]: row for row in pages.tree}, pages.run.reader.simulations_by_node()
    return [
        {"node": f"{row['number']:04d}", "parent": row["parent"] if row["parent"].isdecimal() else "root"}
        | _word(row, "status")
        | _word(row, "verdict")
        | _numbers(row, NODE)
        | {"simulations": None if row["simulations"] is None else spent.get(row["id"], 0)}
        | _numbers(places[row["id"]], PLACE)
        | _numbers(row["winner"] and {to_snake(key): x for key, x in row["winner"]["metrics"].items()}, METRICS)
        | _test(tested := pages.tests_of(row))
        | _labels(pages.status)
        | _numbers(row["winner"] and row["winner"]["metrics"], NET)
        | {"simulations_so_far": row["simulations"]}
        | _holdout(tested)
        for row in map(vars, pages.run.reader.nodes())
    ]


def figures(pages: Pages) -> Json:
    """The allowed figures of the run, its portfolio and its nodes."""
    status, portfolio = pages.status, pages.findings["portfolio"]
    run = _word(status, "state") | {"nodes": status["nodes"]["done"]} | _labels(status)
    run |= _numbers(status, ("simulations", "accepted", "best")) | _numbers(status["spend"], ("tokens", "usd"))
    run["holdout_openings"] = len(status["holdout"]["openings"])
    held = portfolio and {"members": len(portfolio["members"])} | _numbers(portfolio, ("sharpe", "net_sharpe"))
    held = held and held | _test(portfolio) | _holdout(portfolio)
    return {"run": run, "portfolio": held, "nodes": node_figures(pages)}


def caveats(shown: Json) -> list[str]:
    """What a reader must know, in fixed sentences that only the allowed figures choose."""
    run, judged = shown["run"], [*shown["nodes"], *filter(None, [shown["portfolio"]])]
    tested = [row["significant"] for row in judged if row["significant"] is not None]
    said = {
        "The market is synthetic, so these results say nothing of real ones.": run["synthetic"],
        "Figures are before costs unless marked net, and from the search period unless marked otherwise.": True,
        "Nothing here has been tested on days that the search never saw.": not tested,
        "Nothing significant was found on the validation period.": tested and not any(tested),
        "Significance is decided on the validation period, and corrected for all that was tested there.": any(tested),
        "The deflated Sharpe is optimistic.": any(row["deflated_sharpe"] is not None for row in judged),
        "The hold-out has been opened.": run["holdout_openings"],
        "The run was continued after its hold-out was opened.": run["continued_after_holdout"],
        "The validation period had been read before the search.": run["validation_read_before"],
        "The run was scored by an earlier backtester, so its figures may be too good.": run["earlier_method"],
    }
    return [sentence for sentence, holds in said.items() if holds]
