"""The path from the root to a node."""

from collections.abc import Mapping


def lineage(node: str, parents: Mapping[str, str | None]) -> list[str]:
    """The node's ancestors, the oldest first, and then the node itself. The root is left out.

    It stops at a node that `parents` lacks, and at a loop, which only a damaged run has.
    """
    found: dict[str, None] = {}
    while (parent := parents.get(node)) and node not in found:
        found[node] = None
        node = parent
    return list(found)[::-1]
