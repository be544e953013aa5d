"""What each page shows of a run."""

import re
import threading
from collections import Counter, defaultdict
from contextlib import closing
from functools import cached_property, lru_cache
from pathlib import Path

from agonalpha import charts
from agonalpha.analysis.findings import RecordedTests
from agonalpha.analysis.portfolio import StoredPortfolio
from agonalpha.forward.saved import SavedReport, saved_files
from agonalpha.results import Findings, Status, TreeNode
from agonalpha.run import Run
from agonalpha.store.reader import NODE_KINDS, Reader
from agonalpha.store.records import Json, Member
from agonalpha.web import bracket, forward, portfolio, radial
from agonalpha.wording import costs_in_words
from roles.artifact import Report, Review
from scheduler.lineage import lineage
from scheduler.rules import ROOT
from sim_adapters.base_model import digest
from sim_adapters.errors import StopError
from sim_adapters.records import Pnl, Result
from sim_adapters.scoring.metrics import drawdowns
from sim_adapters.scoring.reflection import reflect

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
_NO_HISTORY: Json = {"curve": None, "drawdown": None, "days_in_year": Counter()}
_MEASURING = threading.Lock()
"""Tear sheets are made one at a time, so that two pages that want the same one share it."""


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
    def members(self) -> list[Member]:
        """The portfolio's members."""
        return self.run.members()

    @cached_property
    def judged(self) -> dict[str, Json]:
        """The listed alphas, with their tests, by node."""
        return {alpha["node"]: alpha for alpha in self.findings["alphas"]}

    def tests_of(self, row: Json) -> Json | None:
        """A node's tests on unseen days, listed or not."""
        return self.judged.get(row["id"]) or self._recorded.of(row)

    @cached_property
    def _recorded(self) -> RecordedTests:
        return RecordedTests(self.run.reader)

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

    @cached_property
    def loops(self) -> dict[str, SavedReport]:
        """The reports of the run's forward loops, the latest first, by name."""
        return forward.walks(self.run.path)

    def pulse(self) -> dict[str, str]:
        """Which run this is, its state, and a version that changes whenever any page could."""
        version = digest(str([self.run.reader.version(), self.status, *saved_files(self.run.path).values()]))
        return {"run": digest(ascii(self.run.path))[:16], "state": self.status["state"], "version": version[:16]}

    def has_ended(self) -> bool:
        """Whether no search is at work on the run. One that is paused may be, or not."""
        return self.status["state"] == "crashed" or not self.run.reader.meta().get("serving", True)

    def frame(self) -> Json:
        """What every page shows above its content."""
        platform = self.status["platform"]
        costs = costs_in_words(platform) if platform and "cost_bps" in platform else None
        return {
            "name": self.run.path.resolve().name,
            "status": self.status,
            "findings": self.findings,
            "costs": costs,
            "basis": "Unless marked otherwise, figures are from the days that the alphas were chosen on"
            + (f". Net ones pay {costs}." if costs else ", before costs."),
            "unseen_sharpe": "test Sharpe"
            if self.findings["recommended"] is not None
            else "net " * bool(costs) + "validation Sharpe",
            "sharpe": "net_sharpe" if costs else "sharpe",
            "columns": NET_COLUMNS if costs else COLUMNS,
            "local": "periods" in self.run.reader.meta(),
        }

    def overview(self) -> Json:
        """The tree, the search's progress and the best alphas."""
        rows = sorted((row for row in self.run.reader.outline() if row.status == "done"), key=lambda r: r.settled or 0)
        spent = [(row.simulations or 0) if self.status["platform"] else place for place, row in enumerate(rows, 1)]
        scores, accepted = [row.score or 0.0 for row in rows], [bool(row.accepted) for row in rows]
        best = max((row for row in rows if row.verdict != "fabricated"), key=lambda row: row.score or 0, default=None)
        return {
            "drawing": radial.draw(self.tree, ROOT),
            "progress": rows and charts.progress_chart(spent, scores, accepted),
            **portfolio.curve(self.run.reader),
            "best": best and best.id,
            "leaders": sorted(self.findings["alphas"], key=_standing)[:LEADERS],
        }

    def portfolio(self) -> Json:
        """The portfolio's curve, its figures in each period, and its members."""
        return portfolio.curve(self.run.reader) | portfolio.tables(self.run.reader, self.findings)

    def member(self, source: str) -> Json:
        """One member of the portfolio, the way round that it is held. `source` is the step that simulated it."""
        member = next((each for each in self.members if each["member"] == source), None)
        if not member:
            raise StopError(f"{source} is not a member of the portfolio now.")
        result = Result(*self.run.reader.simulation(member["request"]))
        result = reflect(result) if member["sign"] < 0 else result
        assert result.pnl
        weight = portfolio.tables(self.run.reader, self.findings)["weights"][source]
        return {"member": member, "weight": weight, "record": result.record, **_history(result.pnl)}

    def alphas(self, page: int = 1) -> Json:
        """One page of the library with its curves and correlations."""
        listed = self.findings["alphas"]
        library = [alpha for alpha in listed if alpha["accepted"]]
        colours = {alpha["node"]: _colour(place) for place, alpha in enumerate(listed[:CURVES])}
        curves = [
            charts.curve(self._pnl(alpha).net, colours[alpha["node"]], alpha["node"], alpha["node"])
            for alpha in listed[:CURVES]
        ]
        correlations = self.findings["correlations"]
        compared = correlations["nodes"][:CURVES]
        return {
            "library": library[(page - 1) * PAGE_SIZE : page * PAGE_SIZE],
            "paging": _paging(page, len(library)),
            "significant": [alpha for alpha in listed if alpha["significant"]],
            "others": listed[len(library) :],
            "colours": colours,
            "curves": charts.pnl_chart(reversed(curves)),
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
            "judged": self.tests_of(row),
            "calls": self.run.reader.calls(row["id"]),
            "waiting": next((w["waiting_for"] for w in self.status["workers"] if w["node"] == row["id"]), None),
        }

    def node(self, node: str, *, subtree: bool = True) -> Json:
        """A node's `record` with its charts. Without `subtree` its descendants are not drawn."""
        found = self.record(node)
        row, report = found["node"], found["report"]
        children = self._children[row["id"]]
        trials = report.trials if report else ()
        return found | {
            **(_history(self._pnl(row["winner"])) if row["winner"] else _NO_HISTORY),
            "bracket": bracket.draw(trials),
            "members": [member for member in self.members if member["node"] == row["id"]],
            "trial_scale": radial.Scale.of([{"score": t.evidence.record.score} for t in trials if t.evidence]),
            "children": children,
            "drawing": subtree and children and radial.draw(self.tree, row["id"]),
        }

    def tear_sheet(self, node: str | None = None) -> Json:
        """The tear sheet of a node or of the portfolio, for which the run's market is opened."""
        if node is None:
            held = StoredPortfolio.require(self.run.reader)
            if not held.recorded_pnl():  # to fit it here, at each change, would take the search's cores
                raise StopError("The portfolio's model is fitted when the search finishes. Its tear sheet follows.")
            with _MEASURING:
                return _tear_sheet(self.run.path, None, held.key)
        row = self.run.reader.node(node)
        with _MEASURING:
            return _tear_sheet(self.run.path, row.id, row.winner and row.winner["request"]) | {"subject": row.id}

    def forward(self, loop: str | None = None, kind: str = "all", page: int = 1) -> Json:
        """A forward loop, by default the latest, with one page of its ledger."""
        if (loop := loop or next(iter(self.loops), None)) is None:
            return {"saved": None}
        saved = self._loop(loop)
        days = list(filter(forward.DAY_KINDS[kind], reversed(saved.days)))
        return {
            "saved": saved,
            "chosen": loop,
            "loops": self.loops,
            "days": days[(page - 1) * PAGE_SIZE : page * PAGE_SIZE],
            "paging": _paging(page, len(days)),
            "kind": kind,
            "kinds": forward.DAY_KINDS,
        }

    def day(self, loop: str, date: str) -> Json:
        """One day of a forward loop's ledger, stock by stock."""
        return forward.day(self.run.path, loop, self._loop(loop), date)

    def worldlines(self) -> Json:
        """The latest stress test."""
        return forward.worldlines(self.run.path)

    def _loop(self, name: str) -> SavedReport:
        if name not in self.loops:
            raise StopError(f"This run has no forward loop {name}.")
        return self.loops[name]

    def _pnl(self, row: Json) -> Pnl:
        return self.run.reader.simulation(row["request"])[1]


@lru_cache(maxsize=8)
def _tear_sheet(folder: Path, node: str | None, key: str | None) -> Json:
    """`key` changes whenever what is analyzed does, so that a live page costs nothing to refresh."""
    from agonalpha.tear_sheet.figures import measure
    from agonalpha.tear_sheet.loading import from_run
    from agonalpha.tear_sheet.page import page_values

    with closing(Reader(folder)) as reader:
        return page_values(measure(from_run(reader, node, None, 0)))


def _history(pnl: Pnl) -> Json:
    """An alpha's charts. They lead with the PnL after costs, where it has costs."""
    gross = [] if pnl.costs is None else [charts.curve(pnl, "faint", "Before costs")]
    net = charts.shaded(charts.curve(pnl.net, "lead", "After costs" if gross else ""))
    return {
        "curve": charts.pnl_chart([*net, *gross]),
        "drawdown": charts.drawdown_chart(pnl.net),
        "worst_fall": drawdowns(pnl.net)[0],
        "days_in_year": Counter(day.year for day in pnl.dates.tolist()),
    }


def _search_terms(text: str) -> tuple[list[str], str | None]:
    """The words that an expression must hold, and the node that the text names, if it is such as 7, #7 or node 7."""
    number = re.fullmatch(r"(?:node)?\s*#?\s*0*(\d+)", text, re.IGNORECASE)
    return re.sub(r" ?([^\w ]) ?", r"\1", " ".join(text.split())).split(), number and number[1].zfill(4)


def _standing(alpha: Json) -> tuple[bool, bool, float]:
    return not alpha["significant"], not alpha["accepted"], -alpha["score"]


def _colour(place: int) -> str:
    return f"colour{place}" if place < len(charts.COLOURS) else "faint"


def _paging(page: int, count: int) -> Json:
    return {"page": page, "pages": max(-(-count // PAGE_SIZE), 1), "count": count}
