"""Why the scheduler chose a node's parent, in words."""

from collections.abc import Mapping
from typing import Any

_POLICIES = {"root": "This run starts every node at the root.", "greedy": "This run always extends its best node."}


def reasons(decision: Mapping[str, Any]) -> list[str]:
    if decision["policy"] in _POLICIES:
        return [_POLICIES[decision["policy"]]]
    sentences = []
    for step in decision["descent"]:
        bounds = ", ".join(f"{child} {bound:.3f}" for child, bound in step["bounds"].items())
        sentences.append(
            f"{step['node']} could take no new child, so on to {step['child']} (highest bounds: {bounds})."
        )
    if decision["dead_end"]:
        return [*sentences, "No node that was reached could take a new child, so a new lineage began at the root."]
    return [*sentences, f"{decision['parent']} had fewer children than its visits allow."]
