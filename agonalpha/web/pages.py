"""What each page shows of a run."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property, lru_cache
from pathlib import Path

from agonalpha import charts
from agonalpha.analysis.portfolio import StoredPortfolio
from agonalpha.results import Findings, Status, TreeNode
from agonalpha.run import Run
from agonalpha.store.reader import NODE_KINDS, Reader
from agonalpha.store.records import Json
from agonalpha.web import radial
from agonalpha.wording import costs_in_words
from roles.artifact import Report, Review, Trial
from scheduler.lineage import lineage
from scheduler.rules import ROOT
from sim_adapters.base_model import digest
from sim_adapters.records import Pnl
from sim_adapters.scoring.metrics import drawdowns
from sim_adapters.scoring.reflection import reflect_pnl

PAGE_SIZE = 100
LEADERS = 5
CURVES = 30
"""The most PnL curves in a chart, and alphas in the correlation map."""
COLUMNS = {"sharpe": "Sharpe", "turnover": "Turnover", "returns": "Returns", "drawdown": "Drawdown"}
NET_COLUMNS = {
    "net_sharpe": "Net Sharpe",
    "net_returns": "Net returns",
    "sharpe": "Gross Sharpe",
    "turnover": "Turnover",
}
"""The metrics that lists of alphas show, without and with trading costs."""
KINDS = ("all", "significant", *(kind for kind in NODE_KINDS if kind != "all"))
"""What the list of nodes can be filtered by."""


class Pages:
    """The variables of each page's template, all read from one commit of the run. Exports use them too."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.status = self._begin()
        if self.status["state"] == "crashed":  # or the daemon has ended in good order since that commit
            self.status = self._begin()

    def _begin(self) -> Status:
        self.run.reader.snapshot()
        return self.run.status()

    @cached_property
    def findings(self) -> Findings:
        """The run's results, with only the tests that it has recorded."""
        return self.run.findings(test=False)

    @cached_property
    def tree(self) -> list[TreeNode]:
        """Every node, the root first."""
        return self.run.nodes()

    @cached_property
    def judged(self) -> dict[str, Json]:
        """The listed alphas, with their tests, by node."""
        return {alpha["node"]: alpha for alpha in self.findings["alphas"]}

    @cached_property
    def _by_id(self) -> dict[str, TreeNode]:
        return {row["id"]: row for row in self.tree}

    @cached_property
    def _parents(self) -> dict[str, str | None]:
        return {row["id"]: row["parent"] for row in self.tree}

    @cached_property
    def _children(self) -> dict[str | None, list[TreeNode]]:
        found = defaultdict(list)
        for row in sorted(self.tree, key=lambda row: -(row["score"] or 0)):
            found[row["parent"]].append(row)
        return found

    def pulse(self) -> dict[str, str]:
        """Which run this is, its state, and a version that changes whenever any page could."""
        version = digest(str([self.run.reader.version(), self.status]))
        return {"run": digest(ascii(self.run.path))[:16], "state": self.status["state"], "version": version[:16]}

    def frame(self) -> Json:
        """What every page shows above its content."""
        platform = self.status["platform"]
        costs = costs_in_words(platform) if platform and "cost_bps" in platform else None
        return {
            "name": self.run.path.resolve().name,
            "status": self.status,
            "findings": self.findings,
            "costs": costs,
            "basis": "Other figures are from the days that the alphas were chosen on"
            + (f". Net ones pay {costs}." if costs else ", before costs."),
            "columns": NET_COLUMNS if costs else COLUMNS,
            "local": self.findings["validation"] is not None,
        }

    def overview(self) -> Json:
        """The tree, the search's progress and the best alphas."""
        rows = sorted((row for row in self.run.reader.outline() if row.status == "done"), key=lambda r: r.settled or 0)
        spent = [(row.simulations or 0) if self.status["platform"] else place for place, row in enumerate(rows, 1)]
        scores, accepted = [row.score or 0.0 for row in rows], [bool(row.accepted) for row in rows]
        best = max((row for row in rows if row.verdict != "fabricated"), key=lambda row: row.score or 0, default=None)
        pnl = (held := StoredPortfolio.of(self.run.reader)) and held.recorded_pnl()
        return {
            "drawing": radial.draw(self.tree, ROOT),
            "progress": rows and charts.progress_chart(spent, scores, accepted),
            "curve": pnl and charts.pnl_chart(charts.shaded(charts.curve(pnl.net, "lead"))),
            "best": best and best.id,
            "leaders": sorted(self.findings["alphas"], key=lambda alpha: -alpha["score"])[:LEADERS],
        }

    def alphas(self, page: int = 1) -> Json:
        """The portfolio, and one page of the library with its curves and correlations."""
        listed, portfolio = self.findings["alphas"], self.findings["portfolio"]
        library = [alpha for alpha in listed if alpha["accepted"]]
        colours = {alpha["node"]: _colour(place) for place, alpha in enumerate(listed[:CURVES])}
        curves = [
            charts.curve(self._pnl(alpha).net, colours[alpha["node"]], alpha["node"], alpha["node"])
            for alpha in listed[:CURVES]
        ]
        members, held = portfolio["members"] if portfolio else [], []
        for place, member in enumerate(members[:CURVES]):
            label = f"{member['weight']:.0%} of the portfolio, from {member['node']}"
            held.append(charts.curve(self._pnl(member).net, f"thin {_colour(place)}", label, member["node"]))
        pnl = (stored := StoredPortfolio.of(self.run.reader)) and stored.recorded_pnl()
        whole = [charts.curve(pnl.net, "bold lead", "The portfolio")] if pnl else []
        correlations = self.findings["correlations"]
        compared = correlations["nodes"][:CURVES]
        return {
            "library": library[(page - 1) * PAGE_SIZE : page * PAGE_SIZE],
            "paging": _paging(page, len(library)),
            "significant": [alpha for alpha in listed if alpha["significant"]],
            "others": listed[len(library) :],
            "colours": colours,
            "member_colours": [_colour(place) for place in range(len(members))],
            "curves": charts.pnl_chart(reversed(curves)),
            "held": charts.pnl_chart([*reversed(held), *whole]),
            "map": charts.Heatmap(compared, compared, [row[:CURVES] for row in correlations["matrix"][:CURVES]]),
        }

    def nodes(self, text: str = "", kind: str = "all", order: str = "score", page: int = 1) -> Json:
        """One page of the nodes that match a search."""
        among = [node for node, alpha in self.judged.items() if alpha["significant"]] if kind == "significant" else kind
        rows, count = self.run.reader.find_nodes(*_search_terms(text), among, order, (page - 1) * PAGE_SIZE, PAGE_SIZE)
        return {
            "rows": rows,
            "paging": _paging(page, count),
            "asked": {"q": text, "kind": kind, "order": order},
            "kinds": KINDS,
            "judged": self.judged,
        }

    def record(self, node: str) -> Json:
        """A node in words and figures. A pending one has its report from the moment that it is frozen."""
        row = self.run.node(node)
        frozen = self.run.reader.frozen(row["id"])
        return {
            "node": row,
            "lineage": [self._by_id[each] for each in lineage(row["parent"], self._parents)],
            "report": frozen and Report.model_validate_json(frozen.report),
            "report_hash": frozen and frozen.report_hash,
            "review": frozen and frozen.review and Review.model_validate_json(frozen.review),
            "judged": self.judged.get(row["id"]),
            "calls": self.run.reader.calls(row["id"]),
            "waiting": next((w["waiting_for"] for w in self.status["workers"] if w["node"] == row["id"]), None),
        }

    def node(self, node: str, *, subtree: bool = True) -> Json:
        """A node's `record` with its charts. Without `subtree` its descendants are not drawn."""
        found = self.record(node)
        row, report = found["node"], found["report"]
        pnl = row["winner"] and self._pnl(row["winner"])
        children = self._children[row["id"]]
        trials = report.trials if report else ()
        return found | {
            "curve": pnl and _pnl_chart(pnl),
            "drawdown": pnl and charts.drawdown_chart(pnl.net),
            "worst_fall": pnl and drawdowns(pnl.net)[0],
            "chains": _chains(trials),
            "trial_scale": radial.Scale.of([{"score": t.evidence.record.score} for t in trials if t.evidence]),
            "children": children,
            "drawing": subtree and children and radial.draw(self.tree, row["id"]),
        }

    def tear_sheet(self, node: str) -> Json:
        """A node's tear sheet, for which the run's market is opened."""
        row = self.run.reader.node(node)
        return _tear_sheet(self.run.path, row.id, row.winner and row.winner["request"]) | {"subject": row.id}

    def _pnl(self, row: Json) -> Pnl:
        _, pnl = self.run.reader.simulation(row["request"])
        return reflect_pnl(pnl) if row.get("sign", 1) < 0 else pnl


def _chains(trials: Sequence[Trial]) -> list[list[Trial]]:
    """Each first candidate with its revisions, those that went furthest first."""
    ends: dict[str, list[Trial]] = {}
    for trial in trials:
        ends[trial.id] = [*ends.pop(trial.revises or "", []), trial]

    def standing(chain: list[Trial]) -> tuple[int, float]:
        return len(chain), chain[-1].evidence.record.score if chain[-1].evidence else -1

    return sorted(ends.values(), key=standing, reverse=True)


@lru_cache(maxsize=8)
def _tear_sheet(folder: Path, node: str | None, key: str | None) -> Json:
    """`key` changes whenever what is analyzed does, so that a live page costs nothing to refresh."""
    from agonalpha.tear_sheet.figures import measure
    from agonalpha.tear_sheet.loading import from_run
    from agonalpha.tear_sheet.page import page_values

    with closing(Reader(folder)) as reader:
        return page_values(measure(from_run(reader, node, None, 0)))


def _pnl_chart(pnl: Pnl) -> charts.Chart | None:
    if pnl.costs is None:
        return charts.pnl_chart(charts.shaded(charts.curve(pnl, "lead")))
    net = charts.shaded(charts.curve(pnl.net, "lead", "After costs"))
    return charts.pnl_chart([*net, charts.curve(pnl, "faint", "Before costs")])


def _search_terms(text: str) -> tuple[list[str], str | None]:
    """The words that an expression must hold, and the node that the text names, if it is such as 7, #7 or node 7."""
    number = re.fullmatch(r"(?:node)?\s*#?\s*0*(\d+)", text, re.IGNORECASE)
    return re.sub(r" ?([^\w ]) ?", r"\1", " ".join(text.split())).split(), number and number[1].zfill(4)


def _colour(place: int) -> str:
    return f"colour{place}" if place < len(charts.COLOURS) else "faint"


def _paging(page: int, count: int) -> Json:
    return {"page": page, "pages": max(-(-count // PAGE_SIZE), 1), "count": count}
