"""Exports for programs and spreadsheets: CSV and JSON."""

import csv
import io
import json
from collections.abc import Iterator, Sequence

from agonalpha.analysis.submission_order import AccountView, is_on_brain
from agonalpha.export.metrics_only import COLUMNS, node_figures
from agonalpha.results import TreeNode
from agonalpha.web.pages import Pages
from agonalpha.wording import as_text

SETTINGS = ("region", "universe", "delay", "neutralization", "decay", "truncation")
ON_BRAIN = ("alpha_id", "submitted")
PROSE = ("hypothesis", "rationale", "lessons")


def as_csv(pages: Pages, *, metrics_only: bool) -> str:
    """A row for each node. No cell begins like a spreadsheet's formula."""
    rows = node_figures(pages)
    if not metrics_only:
        prose, meta = pages.run.reader.prose(), pages.run.reader.meta()
        account = AccountView(pages.run.reader, meta) if is_on_brain(meta) else None
        for row, node in zip(rows, pages.run.reader.nodes(), strict=True):
            row.update(node.winner["settings"] if node.winner else {}, **prose.get(node.id, {}))
            row.update(expression=node.expression, objection=node.objection)
            if account and node.winner:
                row.update({key: value for key, value in account.of_node(node.id).items() if key in ON_BRAIN})
    columns = COLUMNS if metrics_only else (*COLUMNS, "expression", *SETTINGS, "objection", *PROSE, *ON_BRAIN)
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(columns)
    writer.writerows([as_text(x) if isinstance(x, str) else x for x in map(row.get, columns)] for row in rows)
    text = buffer.getvalue()
    return text if text.isascii() else f"\N{BYTE ORDER MARK}{text}"  # without the mark, Excel takes it for ANSI


def as_json(pages: Pages, included: Sequence[TreeNode]) -> Iterator[str]:
    """The whole run as pieces of one JSON object: a node at a time, so that its reports need not fit in memory."""
    status = {key: value for key, value in pages.status.items() if key not in ("run", "resume", "finish")}
    yield f'{{"status": {json.dumps(status)},\n"findings": {json.dumps(pages.findings)},\n'
    stress = pages.worldlines()["saved"]
    yield f'"forward": {json.dumps([loop.summary for loop in pages.loops.values()])},\n'
    yield f'"stress": {json.dumps(stress and stress.summary)},\n"nodes": ['
    whole, reader = {row["id"] for row in included}, pages.run.reader
    for place, (shown, listed) in enumerate(zip(node_figures(pages), pages.tree[1:], strict=True)):
        row = shown | {"expression": listed["expression"], "objection": listed["objection"]}
        if row["node"] in whole:
            stored, frozen = pages.run.node(row["node"]), reader.frozen(row["node"])
            row |= {key: stored[key] for key in ("decision", "steer")}
            texts = {"report": frozen and frozen.report, "review": frozen and frozen.review}
            row |= {part: json.loads(text) if isinstance(text, str) else None for part, text in texts.items()}
            row["report_hash"] = frozen and frozen.report_hash
        yield f"{',' * bool(place)}\n{json.dumps(row)}"
    yield "\n]}\n"
