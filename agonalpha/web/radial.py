"""The search tree as a radial drawing: a ring for each depth, and an equal angle for each leaf."""

import cmath
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

from scheduler.lineage import lineage

RADIUS = 935
SHADES = 10
MOST_MARKS = 400
"""Every node is drawn. In a larger tree only the most notable are marks that can be pointed at, and the rest dots."""

_Node = Mapping[str, Any]
"""A `TreeNode`, or as much of one as an export of figures alone has."""


@dataclass(frozen=True)
class Scale:
    """A colour scale of scores. The lowest 5% share the palest shade, so that a few zeros do not flatten the rest."""

    low: float
    high: float

    @classmethod
    def of(cls, rows: Sequence[_Node]) -> "Scale":
        """The scale that spans these rows' scores."""
        scores = sorted(row["score"] for row in rows if row["score"] is not None) or [0.0]
        return cls(scores[len(scores) // 20], scores[-1])

    def shade(self, score: float) -> str:
        """The CSS class of a score."""
        share = (score - self.low) / (self.high - self.low) if self.high > self.low else float(score >= self.high)
        return f"shade{min(max(int(share * SHADES), 0), SHADES - 1)}"


@dataclass(frozen=True)
class Mark:
    """A node that is drawn as a circle with a link and a tooltip."""

    row: _Node
    x: int
    y: int
    style: str


@dataclass(frozen=True)
class Drawing:
    """The geometry of a tree, for the `tree` macro. `edges` and `dots` map CSS classes to SVG path data."""

    scale: Scale
    size: int
    """A mark's radius."""
    rings: list[int]
    edges: dict[str, str]
    dots: dict[str, str]
    marks: list[Mark]
    count: int


def draw(rows: Sequence[_Node], top: str) -> Drawing:
    """Lay out the subtree under the node `top`. `rows` are the whole tree, each after its parent."""
    scale, below = Scale.of(rows), dict[str, _Node]()
    for row in rows:
        if row["id"] == top or row["parent"] in below:
            below[row["id"]] = row
    shown = list(below.values())
    rings = _rings(shown)
    angles, radii = _angles(shown), {row["id"]: rings[row["depth"] - shown[0]["depth"]] for row in shown}
    places = {node: cmath.rect(radii[node], angles[node]) for node in below}
    ranked = sorted(shown[1:], key=lambda row: (row["status"] != "pending", -(row["score"] or 0)))
    parents = {node: row["parent"] for node, row in below.items()}
    results = (row["id"] for row in ranked if row["status"] == "done" and row["verdict"] != "fabricated")
    trail = [top, *lineage(next(results, top), parents)]
    notable = _notable(shown, ranked, parents)
    edges, dots, marks = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list), list[Mark]()
    for row in shown:
        node, parent, place = row["id"], row["parent"], places[row["id"]]
        if node != top:
            way = "L"
            if len(shown) <= MOST_MARKS and parent != top:
                middle = (radii[node] + radii[parent]) / 2
                way = f"C{_at(cmath.rect(middle, angles[parent]))} {_at(cmath.rect(middle, angles[node]))} "
            kind = "pending" if row["status"] == "pending" else "best" if node in trail else "plain"
            edges[kind].append(f"M{_at(places[parent])}{way}{_at(place)}")
        if node in notable:
            style = _style(row, scale) + " accepted" * bool(row["accepted"])
            marks.append(Mark(row, round(place.real), round(place.imag), style))
        else:
            dots[_style(row, scale)].append(f"M{_at(place)}h0")
    return Drawing(
        scale,
        _size(places, radii, min(b - a for a, b in pairwise(rings))),
        [round(ring) for ring in rings[1:]],
        {kind: "".join(edges[kind]) for kind in ("plain", "best", "pending")},
        {style: "".join(points) for style, points in sorted(dots.items())},
        sorted(marks, key=lambda mark: (mark.row["status"] == "pending", mark.row["score"] or 0)),
        len(shown) - 1,
    )


def _rings(rows: Sequence[_Node]) -> list[float]:
    """The radius of each generation. One of few nodes gets less room, and the inner ones more."""
    counts = Counter(row["depth"] for row in rows[1:])
    steps = [0.0, *accumulate([counts[depth] ** 0.2 for depth in sorted(counts)] or [1.0])]
    return [RADIUS * (step / steps[-1]) ** 0.75 for step in steps]


def _size(places: Mapping[str, complex], radii: Mapping[str, float], apart: float) -> int:
    """The largest radius, within limits, at which nearly all marks keep clear of their neighbours."""
    order = sorted(places, key=lambda node: (radii[node], cmath.phase(places[node])))
    gaps = sorted([apart, *(abs(places[a] - places[b]) for a, b in pairwise(order) if radii[a] == radii[b])])
    return round(min(max(0.43 * gaps[len(gaps) // 20], 11), 52))


def _angles(rows: Sequence[_Node]) -> dict[str, float]:
    """Clockwise from the top in the order of dispatch. Each node lies in the middle of its leaves."""
    leaves = dict.fromkeys((row["id"] for row in rows), 0)
    for row in reversed(rows):
        leaves[row["id"]] = leaves[row["id"]] or 1
        if row is not rows[0]:
            leaves[row["parent"]] += leaves[row["id"]]
    turn, free, angles = math.tau / leaves[rows[0]["id"]], {rows[0]["id"]: 0}, {rows[0]["id"]: 0.0}
    for row in rows[1:]:
        first = free[row["id"]] = free[row["parent"]]
        free[row["parent"]] += leaves[row["id"]]
        angles[row["id"]] = (first + leaves[row["id"]] / 2) * turn - math.tau / 4
    return angles


def _notable(shown: Sequence[_Node], ranked: Sequence[_Node], parents: Mapping[str, str]) -> set[str]:
    """The nodes to mark: the first of each large lineage, all pending ones, then the best with their ancestors."""
    entries = sorted((row for row in shown if row["parent"] == shown[0]["id"]), key=lambda row: -row["visits"])
    found = {shown[0]["id"], *(row["id"] for row in entries[: MOST_MARKS // 3])}
    for row in ranked:
        if len(found) >= MOST_MARKS and row["status"] != "pending":
            break
        found.update(lineage(row["id"], parents))
    return found


def _style(row: _Node, scale: Scale) -> str:
    if row["status"] != "done":
        return str(row["status"])
    return "fabricated" if row["verdict"] == "fabricated" else scale.shade(row["score"])


def _at(place: complex) -> str:
    return f"{place.real:.0f} {place.imag:.0f}"
