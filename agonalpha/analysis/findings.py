"""What a run has found, with what may honestly be said of it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from agonalpha.analysis.caveats import disclosure
from agonalpha.analysis.listing import listed
from agonalpha.analysis.portfolio import StoredPortfolio
from agonalpha.analysis.significance import deflated_sharpe
from agonalpha.analysis.submission_order import AccountView, is_on_brain
from agonalpha.analysis.validation import ValidationTests
from agonalpha.results import Findings
from agonalpha.store.reader import Reader
from agonalpha.store.records import Json
from agonalpha.wording import verdict
from sim_adapters.records import Pnl
from sim_adapters.scoring.correlation import correlations
from sim_adapters.scoring.self_correlation import Entry
from sim_adapters.scoring.submission_order import submission_order

if TYPE_CHECKING:
    from sim_adapters.importer.open import MarketSource

COMPARED = 120
"""Correlations and the order to submit in cover this many alphas, the first that are listed."""
_FROM_A_LOG = "This run was made from a log, which holds scores but no evidence."


def findings(reader: Reader, others: int, test: bool, market: "MarketSource") -> Findings:
    """The listed alphas and the portfolio. With `test`, what is untested is tested now, which opens the market."""
    meta, alphas, trials = reader.meta(), listed(reader, others), reader.simulations()
    held = StoredPortfolio.of(reader)
    tests = ValidationTests(reader, meta)
    if test and "periods" in meta:
        tests.catch_up(alphas, held, market)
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
    portfolio = _portfolio(held, trials, tests, "periods" in meta) if held else None
    opened = meta.get("holdout")
    for row in alphas:
        row["holdout"] = opened and opened["alphas"].get(row["request"])
    if held and portfolio:
        portfolio["holdout"] = opened["combined"] if opened and opened["portfolio"] == held.key else None
    judged = [*alphas, *filter(None, [portfolio])]
    validation = tests.summary(judged) if "periods" in meta else None
    found: Findings = {
        "alphas": alphas,
        "portfolio": portfolio,
        "correlations": {"nodes": [row["node"] for row in compared], "matrix": matrix},
        "order": [] if is_on_brain(meta) else list(submission_order(passing).admitted),
        "recommended": None,
        "submitted": [],
        "validation": validation,
        "verdict": _FROM_A_LOG if "source" in meta else verdict(alphas, portfolio, validation, trials) + tests.trouble,
        **disclosure(reader),
    }
    if is_on_brain(meta):
        AccountView(reader, meta).amend(found, passing)
    return found


class RecordedTests:
    """What a run has recorded of any node's alpha on unseen days, whether or not the node is still listed."""

    def __init__(self, reader: Reader) -> None:
        meta = reader.meta()
        self._tests, self._opened, self._trials = (
            ValidationTests(reader, meta),
            meta.get("holdout"),
            reader.simulations(),
        )
        self.account = AccountView(reader, meta) if is_on_brain(meta) else None

    def of(self, row: Json) -> Json | None:
        """For a node's row, the keys that a listed alpha has for its tests. None if it has had none."""
        if not row["winner"]:
            return None
        request = row["winner"]["request"]
        found = {"trials": self._trials, "deflated_sharpe": None, **self._tests.of("alphas", request)}
        found["holdout"] = self._opened and self._opened["alphas"].get(request)
        found |= self.account.of_node(row["id"]) if self.account and self.account.has_tested(row["id"]) else {}
        return found if found["validation"] or found["holdout"] else None


def _correlations(series: Sequence[Pnl]) -> list[list[float]]:
    below = np.zeros((len(series), len(series)))
    for place, pnl in enumerate(series):
        below[place, :place] = correlations(pnl, series[:place])
    matrix: list[list[float]] = (below + below.T + np.eye(len(series))).tolist()
    return matrix


def _portfolio(held: StoredPortfolio, trials: int, tests: ValidationTests, local: bool) -> Json:
    test, pnl = tests.of("portfolio", held.key), None if local else held.recorded_pnl()
    deflated = pnl and deflated_sharpe(pnl.values, trials, len(held.members))
    return {**held.describe(test["validation"]), "trials": trials, **test, "deflated_sharpe": deflated}
