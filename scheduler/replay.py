"""Decide a log's dispatches again, recompute its rewards, and name the first difference."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from scheduler.events import Complete, Discard, Dispatch, Event, LogError, Start
from scheduler.lineage import lineage
from scheduler.policies import TIE, Decision, select, ucb_score
from scheduler.rules import ROOT, Rules
from scheduler.tree import Tree

UNORDERED = "the tree is consistent, but its decisions can only be checked with the log of the run"


@dataclass(frozen=True)
class Difference:
    """The first place where a log departs from what its rules give."""

    line: int
    type: str
    node: str
    logged: object
    expected: object
    message: str
    bounds: dict[str, float] = field(default_factory=dict)
    """The upper confidence bounds that were compared, by node."""


@dataclass(frozen=True)
class Replay:
    """The outcome of replaying a log."""

    decisions: int
    """Dispatches that were decided again, with the logged outcome."""
    difference: Difference | None = None
    note: str | None = None

    @property
    def ok(self) -> bool:
        """Whether the whole log follows its rules."""
        return self.difference is None


def replay(events: Iterable[Event]) -> Replay:
    """Grow the tree again from a log's events. Raises `LogError` if it does not begin with a start event."""
    remaining = iter(events)
    first = next(remaining, None)
    if not isinstance(first, Start):
        raise LogError("the log does not begin with a start event, which names the scheduler's rules")
    tree, decisions = Tree(first.rules), 0
    for event in remaining:
        difference = None
        match event:
            case Start():
                tree.rules = event.rules
            case Dispatch():
                difference = (_decide(tree, event) if first.ordered else None) or _dispatch(tree, event)
                decisions += first.ordered and difference is None
            case Complete() | Discard():
                difference = _settle(tree, event)
        if difference:
            return Replay(decisions, difference)
    return Replay(decisions, note=None if first.ordered else UNORDERED)


def regrow(events: Iterable[Event], rules: Rules) -> Tree:
    """The tree and the graph that a run's own log leads to, ready to go on under `rules`. Nothing is decided again."""
    tree = Tree(rules)
    for event in events:
        match event:
            case Start():
                tree.rules = event.rules
            case Dispatch():
                tree.dispatch(event.parent, event.trial)
            case Complete() | Discard():
                _settle(tree, event)
    tree.rules = rules
    return tree


def _decide(tree: Tree, event: Dispatch) -> Difference | None:
    decision = select(tree)
    if (decision.parents[0], decision.trial) == (event.parent, event.trial):
        return None
    if event.trial or tree.rules.policy == "pareto":
        logged, chosen = event.trial or event.parent, decision.trial or decision.parents[0]
        given = f"{logged} of {event.parent}" if logged == chosen else logged
        message = f"{event.node} was given the parent {given}, but the rules choose {chosen}"
        return Difference(event.line, "dispatch", event.node, given, chosen, message)
    bounds = {node: bound for step in decision.descent for node, bound in step.bounds.items()}
    if event.parent != ROOT and event.parent in tree and tree.visits(event.parent):
        bounds |= {node: ucb_score(tree, node) for node in lineage(event.parent, tree.parents)}
    message = f"{event.node} was given the parent {event.parent}, but the rules choose {_why(decision)}"
    return Difference(event.line, "dispatch", event.node, event.parent, decision.parents[0], message, bounds)


def _why(decision: Decision) -> str:
    path = " > ".join([ROOT, *(step.child for step in decision.descent)])
    return f"{decision.parents[0]} ({path} is {'a dead end' if decision.dead_end else 'the first eligible node'})"


def _dispatch(tree: Tree, event: Dispatch) -> Difference | None:
    if event.parent != ROOT and not (event.parent in tree and tree.visits(event.parent)):
        message = f"{event.node} was given the parent {event.parent}, which is not a completed node"
        return Difference(event.line, "dispatch", event.node, event.parent, None, message)
    if event.trial and event.trial not in tree.graph.numbers:
        message = f"{event.node} was given the parent {event.trial}, which is not a trial of a completed node"
        return Difference(event.line, "dispatch", event.node, event.trial, None, message)
    node = tree.dispatch(event.parent, event.trial)
    if node == event.node:
        return None
    message = f"{event.node} was dispatched where {node} is the next id"
    return Difference(event.line, "dispatch", event.node, event.node, node, message)


def _settle(tree: Tree, event: Complete | Discard) -> Difference | None:
    kind = type(event).__name__.lower()
    if not tree.is_pending(event.node):
        return Difference(event.line, kind, event.node, event.node, None, f"{event.node} is not pending")
    if isinstance(event, Discard):
        tree.discard(event.node)
        return None
    score = event.score if event.added is None else event.added
    reward = tree.complete(event.node, score, fabricated=event.fabricated, growth=event.growth)
    if event.reward is None or abs(reward - event.reward) <= TIE:
        return None
    message = f"{event.node} was given the reward {event.reward}, but its score of {score} earns {reward}"
    return Difference(event.line, kind, event.node, event.reward, reward, message)
