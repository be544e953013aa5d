"""Exports for programs and spreadsheets: CSV and JSON."""

import csv
import io
import json
from collections.abc import Iterator, Sequence

from sqlalchemy import func, select

from agonalpha.export.metrics_only import COLUMNS, Row, node_figures
from agonalpha.store.schema import artifacts, nodes
from agonalpha.web.pages import Pages
from agonalpha.wording import as_text

SETTINGS = ("region", "universe", "delay", "neutralization", "decay", "truncation")
PROSE = ("hypothesis", "rationale", "lessons")


def as_csv(pages: Pages, *, metrics_only: bool) -> str:
    rows = node_figures(pages)
    if not metrics_only:
        prose = func.json_extract(artifacts.c.report, "$.prose").label("prose")
        words = select(nodes.c.expression, nodes.c.winner, nodes.c.objection, prose).order_by(nodes.c.number)
        stored = pages.run.reader.connection.execute(words.outerjoin(artifacts, artifacts.c.node == nodes.c.id))
        for row, (expression, winner, objection, written) in zip(rows, stored, strict=True):
            row.update(winner["settings"] if winner else {}, expression=expression, objection=objection)
            row.update(json.loads(written or "{}"))
    columns = COLUMNS if metrics_only else (*COLUMNS, "expression", *SETTINGS, "objection", *PROSE)
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(columns)
    writer.writerows([as_text(x) if isinstance(x, str) else x for x in map(row.get, columns)] for row in rows)
    text = buffer.getvalue()
    return text if text.isascii() else f"\N{BYTE ORDER MARK}{text}"  # without the mark, Excel takes it for ANSI


def as_json(pages: Pages, included: Sequence[Row]) -> Iterator[str]:
    """A node at a time, because ten thousand reports should not have to fit in memory."""
    status = {key: value for key, value in pages.status.items() if key != "run"}
    yield f'{{"status": {json.dumps(status)},\n"findings": {json.dumps(pages.findings)},\n"nodes": ['
    whole, reader = {row["id"] for row in included}, pages.run.reader
    for place, (shown, listed) in enumerate(zip(node_figures(pages), pages.tree[1:], strict=True)):
        row = shown | {key: listed[key] for key in ("expression", "objection")}
        if row["node"] in whole:
            stored, frozen = pages.run.node(row["node"]), reader.frozen(row["node"])
            row |= {key: stored[key] for key in ("decision", "steer")}
            row |= {part: frozen and frozen[part] and json.loads(frozen[part]) for part in ("report", "review")}
            row["report_hash"] = frozen and frozen["report_hash"]
        yield f"{',' * bool(place)}\n{json.dumps(row)}"
    yield "\n]}\n"
