"""What a run has found, with what may honestly be said of it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from agonalpha.analysis.caveats import disclosure
from agonalpha.analysis.listing import listed, portfolio_key, shares_of
from agonalpha.analysis.significance import deflated_sharpe
from agonalpha.analysis.submission_order import known_pool, order_of
from agonalpha.analysis.validation import ValidationTests
from agonalpha.results import Findings
from agonalpha.store.reader import Reader
from agonalpha.store.records import Json, Member, RunMeta
from agonalpha.wording import verdict
from sim_adapters.records import Pnl
from sim_adapters.scoring import metrics
from sim_adapters.scoring.correlation import correlations
from sim_adapters.scoring.reflection import reflect_pnl
from sim_adapters.scoring.submission_order import Entry, submission_order

if TYPE_CHECKING:
    from sim_adapters.importer.open import MarketSource

COMPARED = 120
"""Correlations and the order to submit in cover this many alphas, the first that are listed."""
_FROM_A_LOG = "This run was made from a log, which holds scores but no evidence. `agonalpha tree show` lists them."


def findings(reader: Reader, others: int, test: bool, market: "MarketSource") -> Findings:
    """The listed alphas and the portfolio. With `test`, what is untested is tested now, which opens the market."""
    meta, alphas, trials = reader.meta(), listed(reader, others), reader.simulations()
    members = meta.get("portfolio", [])
    tests = ValidationTests(reader, meta)
    if test and "periods" in meta:
        tests.catch_up(alphas, members, market)
    for row in alphas:
        row |= {"trials": trials, **tests.of("alphas", row["request"]), "deflated_sharpe": None, "closest": None}
    compared = alphas[:COMPARED]
    evidence = [reader.simulation(row["request"]) for row in (compared if "periods" in meta else alphas)]
    series = [pnl for _, pnl in evidence]
    passing = [
        Entry(row["node"], row["sharpe"], pnl)
        for row, (record, pnl) in zip(compared, evidence, strict=False)
        if not record.failed_checks
    ]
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
        "order": _order(reader, meta, passing),
        "validation": validation,
        "verdict": _FROM_A_LOG if "source" in meta else verdict(alphas, portfolio, validation, trials) + tests.trouble,
        **disclosure(reader),
    }


def portfolio_pnl(reader: Reader, members: Sequence[Member]) -> Pnl:
    """The members' recorded PnL, each times its share. Its costs are theirs added up, with no trade netted."""
    series = [reader.simulation(member["request"])[1] for member in members]
    dates = np.unique(np.concatenate([pnl.dates for pnl in series]))
    gross, net = np.zeros((2, len(dates)), np.float32)
    for member, pnl in zip(members, series, strict=True):
        held = reflect_pnl(pnl) if member["sign"] < 0 else pnl
        gross += member["weight"] * held.on(dates)
        net += member["weight"] * held.net.on(dates)
    return Pnl(dates, gross, None if series[0].costs is None else gross - net)


def _correlations(series: Sequence[Pnl]) -> list[list[float]]:
    below = np.zeros((len(series), len(series)))
    for place, pnl in enumerate(series):
        below[place, :place] = correlations(pnl, series[:place])
    matrix: list[list[float]] = (below + below.T + np.eye(len(series))).tolist()
    return matrix


def _order(reader: Reader, meta: RunMeta, passing: Sequence[Entry]) -> list[str]:
    """On BRAIN they come after what the account has submitted."""
    if not passing or meta["config"]["simulator"]["kind"] == "local":
        return list(submission_order(passing).admitted)
    from agonalpha.config.simulator import SimulatorConfig

    pool = known_pool(SimulatorConfig.model_validate(meta["config"]["simulator"]))
    return list(order_of(reader, [entry.name for entry in passing], pool).admitted)


def _portfolio(reader: Reader, members: list[Member], trials: int, tests: ValidationTests, local: bool) -> Json:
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
        "net_sharpe": figures["net_sharpe"] if figures else None if pnl.costs is None else metrics.net_score(pnl),
        "metrics": figures,
        "trials": trials,
        **test,
        "deflated_sharpe": None if local else deflated_sharpe(pnl.values, trials, len(members)),
        "expression": formula["expression"] if formula["members"] == len(members) else None,
        "formula": formula,
    }
