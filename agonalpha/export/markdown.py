"""A Markdown file for each node, and an index. Every value is escaped, so that no text becomes markup."""

import re
from collections.abc import Iterator, Sequence
from functools import cache

from jinja2 import Environment

from agonalpha.export.destination import INDEX, SIGNATURE
from agonalpha.export.html import SIGNIFICANCE
from agonalpha.export.metrics_only import caveats
from agonalpha.results import TreeNode
from agonalpha.store.records import Json
from agonalpha.web.pages import Pages
from agonalpha.web.rendering import environment
from agonalpha.wording import plain

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
# Marks within a line, what would begin a list or a rule, and what some readers would turn into a link.
_MARKUP = re.compile(r"[&<>\\`*\[\]|~$#@]|(?<!\w)_|_(?![^\W_])|^[-+=](?!\d)|:(?=//)|(?<=www)\.", re.IGNORECASE)


class _Written(str):
    """Markdown that is not to be escaped again."""


def _one_line(text: str) -> str:
    return " ".join(plain(text).split())


def _escaped(value: object) -> str:
    if isinstance(value, _Written):
        return value
    text = _MARKUP.sub(lambda found: _ENTITIES.get(found[0], f"\\{found[0]}"), _one_line(str(value)))
    return re.sub(r"^(\d+)([.)])(?= )", r"\1\\\2", text)


def _code(text: str, *, cell: bool = False) -> _Written:
    """A code span. In a table's cell a bar must be escaped even there."""
    text = _one_line(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    text = re.sub(r"\\*\|", r"\\|", text) if cell else text
    return _Written(f"{fence} {text} {fence}" if text else "")


@cache
def _markdown() -> Environment:
    made = environment(__package__, _escaped, autoescape=False)
    made.filters |= {"code": _code, "linked": lambda node, address: _Written(f"[{node}]({address % node})")}
    made.globals |= {"signature": SIGNATURE, "significance": SIGNIFICANCE}
    return made


def files(pages: Pages, included: Sequence[TreeNode], address: str) -> Iterator[tuple[str, str]]:
    """Each file's name and text. `address` makes a link of a node's id."""
    index, node = (_markdown().get_template(name) for name in ("index.md", "node.md"))
    frame = pages.frame()
    later = {"loops": pages.loops, "stress": pages.worldlines()["saved"]}
    yield INDEX, index.render(frame | pages.portfolio() | later, included=included, address=address)
    for row in included:
        yield f"{row['id']}.md", node.render(frame | pages.record(row["id"]))


def metrics_files(shown: Json, included: Sequence[str], address: str) -> Iterator[tuple[str, str]]:
    """Like `files`, of figures alone. It is given nothing but those, `shown`, and the ids of the nodes to write."""
    template, rows, said = (
        _markdown().get_template("metrics.md"),
        {r["node"]: r for r in shown["nodes"]},
        caveats(shown),
    )
    tables = {"Run": shown["run"]} | ({"Portfolio": shown["portfolio"]} if shown["portfolio"] else {})
    yield INDEX, template.render(tables=tables, caveats=said, listed=[rows[node] for node in included], address=address)
    for node in included:
        yield f"{node}.md", template.render(tables={f"Node {node}": rows[node]}, caveats=said, listed=None)
