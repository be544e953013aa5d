"""What each page shows of a run."""

from collections.abc import Sequence
from functools import cached_property

from agonalpha import charts
from agonalpha.analysis.findings import portfolio_pnl
from agonalpha.results import Findings, Status, TreeNode
from agonalpha.run import Run
from agonalpha.store.reader import NODE_KINDS
from agonalpha.store.records import Json
from agonalpha.web import radial
from roles.artifact import Report, Review, Trial
from scheduler.lineage import lineage
from scheduler.rules import ROOT
from sim_adapters.records import Pnl

PAGE_SIZE = 100
LEADERS = 5
CURVES = 30
"""The most PnL curves in a chart, and alphas in the correlation map."""
COLOURS = 8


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

    def frame(self) -> Json:
        """What every page shows above its content."""
        return {"name": self.run.path.resolve().name, "status": self.status, "findings": self.findings}

    def overview(self) -> Json:
        """The tree, the search's progress and the best alphas."""
        rows = sorted((row for row in self.run.reader.outline() if row.status == "done"), key=lambda r: r.settled or 0)
        spent = [(row.simulations or 0) if self.status["platform"] else place for place, row in enumerate(rows, 1)]
        scores, accepted = [row.score or 0.0 for row in rows], [bool(row.accepted) for row in rows]
        members = self.findings["portfolio"] and self.findings["portfolio"]["members"]
        return {
            "drawing": radial.draw(self.tree, ROOT),
            "progress": rows and charts.progress_chart(spent, scores, accepted),
            "curve": members
            and charts.pnl_chart(charts.shaded(charts.curve(portfolio_pnl(self.run.reader, members), "lead"))),
            "leaders": sorted(self.findings["alphas"], key=lambda alpha: -alpha["score"])[:LEADERS],
        }

    def alphas(self, page: int = 1) -> Json:
        """The portfolio, and one page of the library with its curves and correlations."""
        listed, portfolio = self.findings["alphas"], self.findings["portfolio"]
        library = [alpha for alpha in listed if alpha["accepted"]]
        colours = {alpha["node"]: _colour(place) for place, alpha in enumerate(listed[:CURVES])}
        curves = [
            charts.curve(self._pnl(alpha), colours[alpha["node"]], alpha["node"], alpha["node"])
            for alpha in listed[:CURVES]
        ]
        members, held = portfolio["members"] if portfolio else [], []
        for place, member in enumerate(members[:CURVES]):
            label = f"{member['weight']:.0%} of the portfolio, from {member['node']}"
            held.append(charts.curve(self._pnl(member), f"thin {_colour(place)}", label, member["node"]))
        whole = [charts.curve(portfolio_pnl(self.run.reader, members), "bold lead", "The portfolio")] if members else []
        correlations = self.findings["correlations"]
        return {
            "library": library[(page - 1) * PAGE_SIZE : page * PAGE_SIZE],
            "paging": _paging(page, len(library)),
            "others": listed[len(library) :],
            "colours": colours,
            "member_colours": [_colour(place) for place in range(len(members))],
            "curves": charts.pnl_chart(reversed(curves)),
            "held": charts.pnl_chart([*reversed(held), *whole]),
            "compared": correlations["nodes"][:CURVES],
            "matrix": [row[:CURVES] for row in correlations["matrix"][:CURVES]],
        }

    def nodes(self, text: str = "", kind: str = "all", order: str = "score", page: int = 1) -> Json:
        """One page of the nodes that match a search."""
        rows, count = self.run.reader.find_nodes(text, kind, order, (page - 1) * PAGE_SIZE, PAGE_SIZE)
        return {
            "rows": rows,
            "paging": _paging(page, count),
            "asked": {"q": text, "kind": kind, "order": order},
            "kinds": NODE_KINDS,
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
        """A node's `record` with its charts. Without `subtree` its descendants are left out."""
        found = self.record(node)
        row, report = found["node"], found["report"]
        pnl = row["winner"] and self._pnl(row["winner"])
        children = [child for child in self.tree if child["parent"] == row["id"]] if subtree else []
        trials = report.trials if report else ()
        return found | {
            "curve": pnl and charts.pnl_chart(charts.shaded(charts.curve(pnl, "lead"))),
            "drawdown": pnl and charts.drawdown_chart(pnl),
            "chains": _chains(trials),
            "trial_scale": radial.Scale.of([{"score": t.evidence.record.score} for t in trials if t.evidence]),
            "children": sorted(children, key=lambda child: -(child["score"] or 0)),
            "drawing": children and radial.draw(self.tree, row["id"]),
        }

    def _pnl(self, row: Json) -> Pnl:
        _, pnl = self.run.reader.simulation(row["request"])
        return Pnl(pnl.dates, pnl.values * row.get("sign", 1))


def _chains(trials: Sequence[Trial]) -> list[list[Trial]]:
    """Each first candidate with its revisions, those that went furthest first."""
    ends: dict[str, list[Trial]] = {}
    for trial in trials:
        ends[trial.id] = [*ends.pop(trial.revises or "", []), trial]

    def standing(chain: list[Trial]) -> tuple[int, float]:
        return len(chain), chain[-1].evidence.record.score if chain[-1].evidence else -1

    return sorted(ends.values(), key=standing, reverse=True)


def _colour(place: int) -> str:
    return f"colour{place}" if place < COLOURS else "faint"


def _paging(page: int, count: int) -> Json:
    return {"page": page, "pages": max(-(-count // PAGE_SIZE), 1), "count": count}
