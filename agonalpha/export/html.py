"""One HTML file that needs nothing else, from the dashboard's templates."""

from collections.abc import Sequence

from markupsafe import Markup

from agonalpha import charts
from agonalpha.export.metrics_only import caveats
from agonalpha.results import TreeNode
from agonalpha.store.records import Json
from agonalpha.web import radial
from agonalpha.web.pages import COLUMNS, NET_COLUMNS, Pages
from agonalpha.web.rendering import embedded, render
from scheduler.rules import ROOT

SIGNIFICANCE = {True: "significant", False: "not significant", None: "not tested"}


def report(pages: Pages, included: Sequence[TreeNode]) -> str:
    """The whole report. Only the `included` nodes get a page."""
    addresses = {row["id"]: f"#node-{row['id']}" for row in included}
    shared = pages.frame() | {
        "embedded": embedded(),
        "link": addresses.get,
        "command": None,
        "member_link": "#member-{}".format,
    }

    def sheet(page: str, *subject: str) -> Markup:
        values = pages.node(*subject, subtree=False) if page == "node" else getattr(pages, page)(*subject)
        return Markup(render(f"{page}.html", **shared, **values))

    later = [page for page in ("forward", "worldlines") if getattr(pages, page)()["saved"]]
    return render("report.html", **shared, included=included, later=later, sheet=sheet)


def metrics_report(shown: Json, included: Sequence[str]) -> str:
    """A report of figures alone. It is given nothing but those, `shown`, and the ids of the nodes to list."""
    rows = {row["node"]: row | {"id": row["node"]} for row in shown["nodes"]}
    root = {"id": ROOT, "status": ROOT, "depth": 0, "visits": shown["run"]["nodes"], "pending": 0}
    root |= dict.fromkeys(("parent", "score", "accepted", "verdict"))
    done = sorted(
        (row for row in rows.values() if row["status"] == "done"), key=lambda row: row["simulations_so_far"] or 0
    )
    spent = [
        place if row["simulations_so_far"] is None else row["simulations_so_far"] for place, row in enumerate(done, 1)
    ]
    scores, accepted = ([row[key] for row in done] for key in ("score", "accepted"))
    return render(
        "metrics.html",
        **shown,
        embedded=embedded(),
        link=lambda node: None,
        columns=NET_COLUMNS if any(row["net_sharpe"] is not None for row in rows.values()) else COLUMNS,
        caveats=caveats(shown),
        significance=SIGNIFICANCE,
        drawing=radial.draw([root, *rows.values()], ROOT),
        progress=done and charts.progress_chart(spent, scores, accepted),
        listed=[rows[node] for node in included],
    )
