"""A run as files to share: one HTML report, Markdown for each node, CSV or JSON."""

import json
from collections.abc import Iterable
from pathlib import Path

from agonalpha.export import destination, html, markdown, tables
from agonalpha.export.metrics_only import figures
from agonalpha.outputs import check_output, inputs_of
from agonalpha.results import TreeNode
from agonalpha.run import Run
from agonalpha.web.pages import Pages

SUFFIXES = {"html": ".html", "markdown": "", "csv": ".csv", "json": ".json"}
HTML_NODES = 100
"""How many nodes an HTML report has in full, unless told otherwise."""


def export(
    folder: Path, kind: str, out: Path | None, *, metrics_only: bool = False, top: int | None = None, into: bool = False
) -> Path:
    """Write the export, and give its path. `top` limits the nodes that are written in full.

    With `into`, `out` is a folder even if it does not exist yet.
    """
    name = ("metrics" if metrics_only else "report") + SUFFIXES[kind]
    path = out or folder / "exports" / name
    if kind != "markdown" and (into or path.is_dir()):
        path /= name
    with Run(folder) as run:
        check_output(path, inputs_of(run.reader.meta()))
        pages = Pages(run)
        included = _best_first(pages)[: HTML_NODES if top is None and kind == "html" else top]
        if kind == "markdown" and path.suffix.lower() != ".md":
            destination.clear(path)
            for file, text in _notes(pages, included, metrics_only, "%s.md"):
                destination.write(path / file, [text])
        else:
            destination.write(path, _pieces(pages, kind, included, metrics_only))
    return path


def _notes(pages: Pages, included: list[TreeNode], metrics_only: bool, address: str) -> Iterable[tuple[str, str]]:
    if metrics_only:
        return markdown.metrics_files(figures(pages), [row["id"] for row in included], address)
    return markdown.files(pages, included, address)


def _pieces(pages: Pages, kind: str, included: list[TreeNode], metrics_only: bool) -> Iterable[str]:
    if kind == "markdown":
        return (f"{text}\n" for _, text in _notes(pages, included, metrics_only, "#node-%s"))
    if kind == "csv":
        return [tables.as_csv(pages, metrics_only=metrics_only)]
    if kind == "json":
        return [json.dumps(figures(pages), indent=1), "\n"] if metrics_only else tables.as_json(pages, included)
    if metrics_only:
        return [html.metrics_report(figures(pages), [row["id"] for row in included])]
    return [html.report(pages, included)]


def _best_first(pages: Pages) -> list[TreeNode]:
    """The library and the nodes that the portfolio draws on, then the rest, each by score."""
    held = {member["node"] for member in pages.run.members()}
    return sorted(pages.tree[1:], key=lambda row: (not (row["accepted"] or row["id"] in held), -(row["score"] or 0)))
