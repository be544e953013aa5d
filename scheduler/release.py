"""The files that the paper's released code writes, read as events: `stdout.log`, `state.json` and `alpha.md`."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from scheduler.events import Complete, Discard, Dispatch, Event, LogError, Start, finite
from scheduler.replay import Difference, replay
from scheduler.rules import ROOT, Rules

_CANDIDATE = re.compile(r"CANDIDATE_ID: (\d+)")
_PARENT = re.compile(r"none|- ancestor 1\b.*[/\\](\d+)[/\\]alpha\.md")
_UPDATED = re.compile(r"UPDATED: (\d+) score=([-+]?[\d.]+(?:e[-+]?\d+)?)")
_DISCARDED = re.compile(r"DISCARDED_WORKDIR: .*?(\d+)[/\\]?")
_FINAL_EXPRESSION = re.compile(r"^## Final expression\s*$(.*?)(?=^## |^<review|\Z)", re.M | re.S | re.I)
_FENCED = re.compile(r"```[^\n]*\n(.*?)```", re.S)


@dataclass(frozen=True)
class StateNode:
    """A node as `state.json` has it."""

    parent: str | None
    children: tuple[str, ...]
    visits: int
    score: float | None
    status: str


@dataclass(frozen=True)
class State:
    """The tree and its exact scores, with no order of completion."""

    rules: Rules
    nodes: dict[str, StateNode]

    @property
    def ids(self) -> list[str]:
        """The nodes in the order of dispatch, without the root."""
        return sorted(self.nodes.keys() - {ROOT}, key=lambda node: (len(node), node))


def read_state(text: str) -> State:
    """Parse the text of a `state.json`. Raises `LogError` if it is something else."""
    try:
        state = json.loads(text)
        config = state["config"]
        nodes = {
            name: StateNode(
                node["parent"],
                tuple(node["children"]),
                int(node["visits"]),
                finite(node["score"]) if node["status"] == "done" else None,
                node["status"],
            )
            for name, node in state["nodes"].items()
        }
        return State(Rules("release", config["ucb_c"], config["pw_k"], config["pw_alpha"]), nodes)
    except KeyError as error:
        raise LogError(f"this is not the release's state.json: it lacks the key {error}") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise LogError(f"this is not the release's state.json: {error}") from None


def read_stdout(lines: Iterable[str], state: State | None = None) -> Iterator[Event]:
    """The log's events. It prints four digits of a score, so the state's exact one is taken where the two agree."""
    yield Start(0, state.rules if state else Rules("release"))
    candidate: tuple[int, str] | None = None
    discarded: set[str] = set()
    for number, line in enumerate(map(str.strip, lines), 1):
        if found := _CANDIDATE.fullmatch(line):
            candidate = number, found[1]
        elif candidate and (found := _PARENT.fullmatch(line)):
            yield Dispatch(*candidate, found[1] or ROOT)
            candidate = None
        elif found := _UPDATED.fullmatch(line):
            score = float(found[2])
            exact = state.nodes[found[1]].score if state and found[1] in state.nodes else None
            yield Complete(number, found[1], exact if exact and float(f"{exact:.4g}") == score else score)
        elif (found := _DISCARDED.fullmatch(line)) and found[1] not in discarded:
            discarded.add(found[1])
            yield Discard(number, found[1])


def state_events(state: State) -> list[Event]:
    """The tree as one worker would have grown it, marked as unordered if the rules would not have grown it so."""
    events: list[Event] = []
    for name in state.ids:
        node = state.nodes[name]
        events.append(Dispatch(0, name, str(node.parent)))
        if node.score is not None:
            events.append(Complete(0, name, node.score))
        elif node.status == "discarded":
            events.append(Discard(0, name))
    start = Start(0, state.rules)
    return [replace(start, ordered=replay([start, *events]).ok), *events]


def check_state(state: State, events: Iterable[Event]) -> Difference | None:
    """The first node whose counts or links do not add up, or that the events give another parent or score."""
    logged: dict[tuple[str, str], object] = {}
    for event in events:
        if isinstance(event, Dispatch):
            logged[event.node, "parent"] = event.parent
        elif isinstance(event, Complete):
            logged[event.node, "score"] = event.score
    children: dict[str | None, list[str]] = {}
    for name in state.ids:
        children.setdefault(state.nodes[name].parent, []).append(name)
    for name, node in reversed(state.nodes.items()):
        below = children.get(name, [])
        gone = {child for child in below if state.nodes[child].status == "discarded"}
        visits = (node.score is not None) + sum(state.nodes[child].visits for child in below)
        for what, stated, expected in (
            ("children", sorted(set(node.children) - gone), sorted(set(below) - gone)),
            ("visits", node.visits, visits),
            ("parent", node.parent, logged.get((name, "parent"))),
            ("score", node.score, logged.get((name, "score"))),
        ):
            if stated != expected:
                message = f"state.json gives {name} the {what} {stated}, where the rest of the run has {expected}"
                return Difference(0, "state", name, stated, expected, message)
    return None


def final_expression(report: str) -> str | None:
    """The expression in an `alpha.md`."""
    section = _FINAL_EXPRESSION.search(report)
    if not section:
        return None
    fenced = _FENCED.search(section[1])
    return (fenced[1] if fenced else section[1]).strip().strip("`") or None
