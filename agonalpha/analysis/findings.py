"""What a run has found, with what may honestly be said of it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from sqlalchemy import func, or_, select

from agonalpha.analysis.listing import Row, listed, portfolio_key, seal_of, shares_of
from agonalpha.analysis.significance import Family, deflated_sharpe, level, unrecorded_level
from agonalpha.store.reader import Reader
from agonalpha.store.schema import events, nodes
from sim_adapters.errors import StopError
from sim_adapters.records import Pnl
from sim_adapters.scoring import metrics
from sim_adapters.scoring.correlation import correlations
from sim_adapters.scoring.submission_order import Entry, submission_order

if TYPE_CHECKING:
    from sim_adapters.importer.open import MarketSource

COMPARED = 120
"""Correlations and the order to submit in cover this many alphas, the first that are listed."""
_FROM_A_LOG = "This run was made from a log, which holds scores but no evidence. `agonalpha tree show` lists them."


def findings(reader: Reader, others: int, test: bool, market: "MarketSource") -> Row:
    meta, alphas, (trials, _) = reader.meta(), listed(reader, others), reader.simulations()
    members = meta.get("portfolio", [])
    tests = _Tests(reader, meta)
    if test and "periods" in meta:
        tests.catch_up(alphas, members, market)
    for row in alphas:
        row |= {"trials": trials, **tests.of("alphas", row["request"]), "deflated_sharpe": None, "closest": None}
    compared = alphas[:COMPARED]
    series = [_pnl(reader, row) for row in (compared if "periods" in meta else alphas)]
    if "periods" not in meta:
        for row, pnl in zip(alphas, series, strict=True):
            row["deflated_sharpe"] = deflated_sharpe(pnl.values, trials)
    matrix = _correlations(series[:COMPARED])
    for place, (row, values) in enumerate(zip(compared, matrix, strict=True)):
        rest = [(value, other["node"]) for value, other in zip(values, compared, strict=True)]
        if closest := max(rest[:place] + rest[place + 1 :], default=None):
            row["closest"] = {"node": closest[1], "correlation": closest[0]}
    portfolio = _portfolio(reader, members, trials, tests, "periods" in meta) if members else None
    judged = [*alphas, *filter(None, [portfolio])]
    validation = tests.summary(judged) if "periods" in meta else None
    return {
        "alphas": alphas,
        "portfolio": portfolio,
        "correlations": {"nodes": [row["node"] for row in compared], "matrix": matrix},
        "order": _order(reader, meta, compared, series),
        "validation": validation,
        "verdict": _FROM_A_LOG if "source" in meta else _verdict(alphas, portfolio, validation, trials) + tests.trouble,
    }


def order_to_keep(reader: Reader) -> Row:
    """For `meta`: the solver takes longer to load than all else that `alphas` does."""
    alphas = listed(reader)[:COMPARED]
    order = _order(reader, reader.meta(), alphas, [_pnl(reader, row) for row in alphas])
    return {"of": [row["node"] for row in alphas], "order": order}


def portfolio_pnl(reader: Reader, members: Sequence[Row]) -> Pnl:
    """The members' recorded PnL, each times its share."""
    series = [_pnl(reader, member) for member in members]
    dates = np.unique(np.concatenate([pnl.dates for pnl in series]))
    total = np.zeros(len(dates), np.float32)
    for member, pnl in zip(members, series, strict=True):
        total += member["sign"] * member["weight"] * pnl.on(dates)
    return Pnl(dates, total)


def _correlations(series: Sequence[Pnl]) -> list[list[float]]:
    below = np.zeros((len(series), len(series)))
    for place, pnl in enumerate(series):
        below[place, :place] = correlations(pnl, series[:place])
    matrix: list[list[float]] = (below + below.T + np.eye(len(series))).tolist()
    return matrix


def _order(reader: Reader, meta: Mapping[str, Any], alphas: Sequence[Row], series: Sequence[Pnl]) -> list[str]:
    """Of those that pass the platform's checks. On BRAIN they come after what the account has submitted."""
    if (kept := meta.get("order")) and kept["of"] == [row["node"] for row in alphas]:
        return list(kept["order"])
    passing = [
        Entry(row["node"], row["sharpe"], pnl)
        for row, pnl in zip(alphas, series, strict=False)
        if not (row["objection"] or "").startswith("fails ")
    ]
    if not passing or meta["config"]["simulator"]["kind"] == "local":
        return list(submission_order(passing).admitted)
    from agonalpha.config.simulator import SimulatorConfig
    from agonalpha.daemon.submissions import known_pool, order_of

    pool = known_pool(SimulatorConfig.model_validate(meta["config"]["simulator"]))
    return list(order_of(reader, [entry.name for entry in passing], pool).admitted)


def _pnl(reader: Reader, row: Row) -> Pnl:
    pnl = reader.pnl(reader.paid_step(row["request"]))
    assert pnl
    return pnl


class _Tests:
    """The figures of the validation period, each with the level that its p-value must beat."""

    def __init__(self, reader: Reader, meta: Mapping[str, Any]) -> None:
        self._reader, self._meta = reader, meta
        self._record: Mapping[Family, Row] = meta.get("validation", {})
        self._figures: dict[tuple[Family, str], Row] = {}
        for family, kept in self._record.items():
            bar = level(family, kept["looks"], len(kept["figures"]) if family == "alphas" else 1)
            self._figures |= {(family, key): figures | {"level": bar} for key, figures in kept["figures"].items()}
        self._recorded = len(self._figures)
        self.trouble = ""

    def catch_up(self, alphas: Sequence[Row], members: Sequence[Row], moved: "MarketSource") -> None:
        """Test what no recorded look has. A reader cannot write to a run, so this look leaves no trace."""
        alphas = [row for row in alphas if ("alphas", row["request"]) not in self._figures]
        members = [] if ("portfolio", portfolio_key(members)) in self._figures else members
        if not alphas and not members:
            return
        from agonalpha.analysis.positions import market_of
        from agonalpha.analysis.validation import tests

        changes = or_(*(events.c.line.contains(f'"type": "{kind}"') for kind in ("admit", "evict")))
        so_far = {
            family: self._reader.connection.scalar(select(func.count()).where(condition)) or 0
            for family, condition in (("alphas", nodes.c.status == "done"), ("portfolio", changes))
        }
        try:
            market, seal = market_of(self._meta, moved), seal_of(self._meta)
            for family, key, figures in tests(market, seal, alphas, members):
                self._figures[family, key] = figures | {"level": unrecorded_level(so_far[family])}
        except StopError as error:
            self.trouble = f" {error}"

    def of(self, family: Family, key: str) -> Row:
        figures = self._figures.get((family, key))
        return {"validation": figures, "significant": figures and figures["p_value"] <= figures["level"]}

    def summary(self, judged: Sequence[Row]) -> Row:
        return {
            "first": self._meta["periods"]["first"],
            "last": self._meta["periods"]["last"],
            "tested": len(self._figures),
            "looks": max((kept["looks"] for kept in self._record.values()), default=0),
            "unrecorded": len(self._figures) - self._recorded,
            "untested": sum(row["validation"] is None for row in judged),
        }


def _portfolio(reader: Reader, members: list[Row], trials: int, tests: _Tests, local: bool) -> Row:
    pnl, test = portfolio_pnl(reader, members), tests.of("portfolio", portfolio_key(members))
    if test["validation"]:
        figures, formula = test["validation"].pop("metrics"), test["validation"].pop("formula")
    else:
        from agonalpha.analysis.combining import as_one

        alpha, count = as_one(shares_of(members))
        figures, formula = None, alpha.model_dump(mode="json") | {"members": count, "tracking": None}
    return {
        "members": members,
        "sharpe": figures["sharpe"] if figures else metrics.sharpe(pnl.values, len(pnl.values)),
        "metrics": figures,
        "trials": trials,
        **test,
        "deflated_sharpe": None if local else deflated_sharpe(pnl.values, trials, len(members)),
        "expression": formula["expression"] if formula["members"] == len(members) else None,
        "formula": formula,
    }


def _verdict(alphas: Sequence[Row], portfolio: Row | None, validation: Row | None, trials: int) -> str:
    if not alphas and not portfolio:
        return "Nothing significant was found: the run has no alpha to test."
    if not validation:
        return (
            "This search saw every day that it was scored on, so nothing can be called significant. The deflated "
            f"Sharpe is the chance that a result beats the luckiest of {trials:,} trials, and it is optimistic: a "
            "search that builds on its own results finds more luck than that."
        )
    period = f"the validation period ({validation['first']} to {validation['last']}), which the search never saw"
    untested, count = validation["untested"], sum(bool(row["significant"]) for row in alphas)
    if untested == len(alphas) + bool(portfolio):
        return f"Nothing has been tested yet on {period}. `agonalpha alphas` does that."
    found = ["the portfolio"] * bool(portfolio and portfolio["significant"])
    found += [f"{count} of {len(alphas)} alphas"] * bool(count)
    corrected = f"corrected for the {validation['tested']:,} tests made there"
    if found:
        text = f"Significant on {period}, {corrected}: {' and '.join(found)}."
    else:
        text = (
            f"Nothing significant was found. On {period}, nothing did better than luck would, {corrected}. "
            f"Good figures in the search period are to be expected from {trials:,} trials, even on noise."
        )
    if validation["unrecorded"]:
        text += " What was not tested at the end of a search must meet a higher bar."
    return text + f" {untested} of these are not tested yet: `agonalpha alphas` tests them." * bool(untested)
