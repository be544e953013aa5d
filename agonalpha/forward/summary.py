"""What a finished loop earned and did, beside the equal-weight reference. `forward` and `stress` both report it."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from agonalpha.construction.risk import Matrix
from agonalpha.forward.account import trade_reference
from agonalpha.forward.audit import audit
from agonalpha.forward.ledger import Day, Ledger
from agonalpha.forward.loop import Loop
from agonalpha.store.reader import Reader
from agonalpha.store.records import Json
from sim_adapters.market.calendar import DAYS_A_YEAR
from sim_adapters.market.contents import Dates
from sim_adapters.scoring import metrics

INVENTED = (
    "These prices are synthetic: a scenario, and no forecast. They hold no alpha, so they show what a book loses when "
    "its signals stop working. A profit on them is luck or the pull of an anchor, and never skill."
)
MOST_FAILURES = 20


@dataclass(frozen=True)
class Track:
    """A book's daily results, as shares of its capital: all of a long-only book, and half of a long-short one."""

    dates: Dates
    profit: Matrix
    net: Matrix
    traded: Matrix
    long_only: bool

    @classmethod
    def of(cls, dates: Dates, profit: Matrix, net: Matrix, traded: Matrix, long_only: bool) -> "Track":
        """From shares of the book."""
        leverage = 1 if long_only else 2
        return cls(dates, profit * leverage, net * leverage, traded, long_only)

    @classmethod
    def of_days(cls, days: Sequence[Day], long_only: bool) -> "Track":
        """From a ledger's entries."""
        profit, costs, traded = np.array([(day.profit, day.costs, day.traded) for day in days]).T
        return cls.of(np.array([day.date for day in days], "datetime64[D]"), profit, profit - costs, traded, long_only)

    def growth(self, rows: slice = slice(None)) -> Matrix:
        """The return so far after costs. A long-only book compounds, and a long-short one keeps its size."""
        return np.cumprod(1 + self.net[rows]) - 1 if self.long_only else np.cumsum(self.net[rows])

    def figures(self) -> Json:
        """The performance over all its days, held or not, and under `yearly` in each year."""
        years = metrics.year_spans(self.dates).items()
        return self._figures(slice(None)) | {"yearly": [{"year": year, **self._figures(rows)} for year, rows in years]}

    def _figures(self, rows: slice) -> Json:
        net, worth = self.net[rows], 1 + np.append(0, self.growth(rows))
        peaks = np.maximum.accumulate(worth)
        return {
            "net_sharpe": metrics.sharpe(net, len(net)),
            "net_returns": metrics.rounded(net.mean() * DAYS_A_YEAR, 4),
            "total_return": metrics.rounded(worth[-1] - 1, 4),
            "drawdown": metrics.rounded(((peaks - worth) / (peaks if self.long_only else 1)).max(), 4),
            "sharpe": metrics.sharpe(self.profit[rows], len(net)),
            "traded": metrics.rounded(self.traded[rows].mean(), 4),
            "days": len(net),
        }


def summarise(loop: Loop, ledger: Ledger) -> tuple[Json, dict[str, Track]]:
    """A finished loop's figures beside the reference's, with what it did and its audit, and the two tracks."""
    environment, terms, config = loop.environment, loop.strategy.terms, loop.config
    reference = trade_reference(environment, terms, loop.days, config.cadence)[ledger.lag :]
    tracks = {"loop": Track.of_days(ledger.earning, terms.long_only), "reference": Track.of_days(reference, True)}
    decisions = [made for _, made in ledger.decisions]
    outcomes = Counter(made.outcome for made in decisions)
    changes = Counter(change.kind for made in decisions for change in made.changes)
    failures = [
        {"date": str(day), "stage": made.failed, "reason": made.reason} for day, made in ledger.decisions if made.failed
    ]
    summary = {
        **tracks["loop"].figures(),
        "reference": tracks["reference"].figures(),
        "audit": audit(ledger, environment, terms),
        "market": loop.market.name,
        "synthetic": loop.market.synthetic,
        "period": {"first": str(ledger.earning[0].date), "last": str(ledger.days[-1].date)},
        "settings": {"preset": config.preset, "every": config.cadence, "refit": config.refit, "nodes": config.nodes},
        "long_only": terms.long_only,
        "cost_bps": terms.costs.bps if terms.costs else 0.0,
        "activity": {
            **{outcome: outcomes[outcome] for outcome in ("placed", "skipped", "failed")},
            "refits": sum(made.refitted for made in decisions),
            "mined": sum(made.mined for made in decisions),
            "admissions": changes["admit"],
            "evictions": changes["evict"],
            "refused_orders": sum(len(day.refusals) for day in ledger.days),
        },
        "failures": failures[:MOST_FAILURES],
        "journal": loop.folder and str(loop.folder),
        "spend": _spend(loop.folder),
    }
    return summary, tracks


def _spend(folder: Path | None) -> Json:
    if not folder:
        return {}
    with closing(Reader(folder)) as reader:
        return dict(reader.spend("role"))
