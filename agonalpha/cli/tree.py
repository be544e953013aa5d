"""`agonalpha tree show`."""

import math
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated

import typer

from agonalpha.cli.output import DEFAULT_FOLDER, JsonFlag, RunOption, emit, one_line, say, warn
from agonalpha.results import TreeNode
from agonalpha.wording import platform_line
from scheduler.lineage import lineage

app = typer.Typer(no_args_is_help=True, help="The search tree.")

WHOLE_UP_TO = 200
"""A larger tree is drawn with only the best few branches of each node, unless --top says otherwise."""
BEST_FEW = 3


@app.command()
def show(
    node: Annotated[str | None, typer.Argument(help="Show only this node's lineage and descendants.")] = None,
    run: RunOption = DEFAULT_FOLDER,
    depth: Annotated[int | None, typer.Option(min=0, help="Levels below the root, or below NODE.")] = None,
    top: Annotated[
        int | None, typer.Option(min=1, help="Children of each node: those with the best scores below.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the tree or one lineage, with scores, visits, rewards and warnings."""
    from agonalpha.run import open_run

    with open_run(run) as opened:
        rows, platform, caveats = opened.nodes(), opened.platform, opened.caveats()
        focus = "root" if node in (None, "root") else opened.node(node or "")["id"]
    by_id = {row["id"]: row for row in rows}
    path = [rows[0], *(by_id[each] for each in lineage(focus, {row["id"]: row["parent"] for row in rows}))]
    if top is None and not as_json and path[-1]["visits"] > WHOLE_UP_TO:
        top = BEST_FEW
    shown = _prune(rows, path, math.inf if depth is None else path[-1]["depth"] + depth, top)
    if as_json:
        emit({"platform": platform, "nodes": list(shown.values()), "caveats": caveats})
        return
    for caveat in caveats:
        warn(caveat)
    lines = [*_lines(rows, shown)]
    if sys.stdout.isatty():
        width = shutil.get_terminal_size().columns
        lines = [line if len(line) <= width else f"{line[: width - 3]}..." for line in lines]
    say("\n".join([platform_line(platform), *lines] if platform else lines))
    if len(shown) < len(rows):
        say(f"{len(shown) - 1:,} of {len(rows) - 1:,} nodes shown. Name a node, or raise --top or --depth, for others.")


def _prune(rows: Sequence[TreeNode], path: Sequence[TreeNode], deepest: float, top: int | None) -> dict[str, TreeNode]:
    """The lineage and what is kept below its last node, in the order of dispatch."""
    best = {row["id"]: -math.inf if row["score"] is None else row["score"] for row in rows}
    children: dict[str, list[TreeNode]] = {row["id"]: [] for row in rows}
    for row in reversed(rows[1:]):
        best[row["parent"] or ""] = max(best[row["parent"] or ""], best[row["id"]])
        children[row["parent"] or ""].append(row)
    kept, frontier = {row["id"] for row in path}, [path[-1]]
    for row in frontier:
        if row["depth"] < deepest:
            chosen = sorted(children[row["id"]], key=lambda child: (-best[child["id"]], int(child["id"])))[:top]
            kept.update(child["id"] for child in chosen)
            frontier.extend(chosen)
    return {row["id"]: row for row in rows if row["id"] in kept}


def _lines(rows: Sequence[TreeNode], shown: Mapping[str, TreeNode]) -> Iterator[str]:
    children: dict[str, list[TreeNode]] = {name: [] for name in shown}
    for row in list(shown.values())[1:]:
        children[row["parent"] or ""].append(row)
    width = 3 * max(row["depth"] for row in shown.values()) + max(map(len, shown))
    yield f"{'Node':{width}}  Score  Reward  Visits  {'':12}Expression"
    stack = [(rows[0], "", "")]
    while stack:
        row, branch, trunk = stack.pop()
        score, reward = ("" if figure is None else f"{figure:.2f}" for figure in (row["score"], row["reward"]))
        visits = f"{row['visits']}+{row['pending']}" if row["pending"] else row["visits"]
        expression = one_line(row["expression"] or "")
        label = branch + row["id"]
        yield f"{label:{width}}  {score:>5}  {reward:>6}  {visits:>6}  {_mark(row):12}{expression}".rstrip()
        for place, child in enumerate(reversed(children[row["id"]])):
            stack.append((child, trunk + ("|- " if place else "`- "), trunk + ("|  " if place else "   ")))


def _mark(row: TreeNode) -> str:
    if row["status"] in ("pending", "discarded"):
        return str(row["status"])
    if row["verdict"] == "fabricated":
        return "fabricated"
    return f"{'accepted' if row['accepted'] else ''} {'!' * min(row['warnings'] or 0, 2)}".strip()
