"""The scheduler's tree and its record, changed together: each change is a row of `nodes` and an event."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from agonalpha.store.connection import damaged
from agonalpha.store.reader import Reader
from agonalpha.store.records import NodeRow, StoredSteer, WinnerSummary
from agonalpha.store.writer import Writer
from scheduler.events import LogError, growth_fields, read_events
from scheduler.graph import Growth
from scheduler.policies import select
from scheduler.replay import regrow
from scheduler.rules import Rules
from scheduler.tree import Tree


class StoredTree:
    """Rebuilds the stored tree at a start, and records every change to it."""

    def __init__(self, rules: Rules, writer: Writer, reader: Reader) -> None:
        self.tree = _restore(rules, reader)
        self._writer = writer
        self.pending = {row.id: row for row in reader.nodes("pending")}
        self.accepted = {row.id: row for row in reader.leaders(accepted=True)}
        """The nodes that are in the library."""

    def start(self, **fields: object) -> None:
        """Record the rules under which the next decisions are made."""
        self._writer.event("start", scheduler=self.tree.rules.in_force(), **fields)

    def dispatch(self, parent: str | None = None, steer: Callable[[str], StoredSteer | None] | None = None) -> str:
        """Make a pending child of the policy's choice, or of `parent` where a log has decided."""
        choice = select(self.tree)
        why = {key: value for key, value in asdict(choice).items() if value is not None}
        why["policy"] = self.tree.rules.policy
        chosen = why.pop("parents")[0]
        parent = parent or chosen
        trial = choice.trial if parent == chosen else None
        node = self.tree.dispatch(parent, trial)
        decision = {"parent": parent, **why} if parent == chosen else None
        self.pending[node] = NodeRow(
            int(node), node, parent, "pending", decision=decision, steer=steer(parent) if steer else None
        )
        self._writer.save_node(self.pending[node])
        self._writer.event("dispatch", node=node, parent=parent, **({"trial": trial} if trial else {}))
        return node

    def complete(
        self,
        node: str,
        score: float,
        *,
        fabricated: bool,
        winner: WinnerSummary | None = None,
        added: float | None = None,
        growth: Growth | None = None,
        **fields: Any,
    ) -> None:
        """Back the node's reward up the tree: by what it `added` to the portfolio or, without that, by its score.

        `fields` are those of `NodeRow`, and go into the event too.
        """
        score = 0.0 if fabricated else score  # a replayed log may give the score that was claimed
        reward = self.tree.complete(node, score if added is None else added, fabricated=fabricated, growth=growth)
        fields |= {} if added is None else {"added": added}
        fields |= {"score": score, "reward": reward, **({"verdict": "fabricated"} if fabricated else {})}
        trials = growth_fields(growth) if growth else {}
        settled = self._writer.event("complete", node=node, fabricated=fabricated, **fields, **trials)
        row = replace(self.pending.pop(node), status="done", settled=settled, winner=winner, **fields)
        self._writer.save_node(row)
        if row.accepted:
            self.accepted[node] = row

    def withdraw(self, node: str, by: str) -> None:
        """Record that a better version has taken a node's place in the library."""
        objection = f"replaced by its better version {by}"
        self._writer.event("replace", node=node, by=by, accepted=False, objection=objection)
        self._writer.save_node(replace(self.accepted.pop(node), accepted=False, objection=objection))

    def discard(self, node: str, reason: str | None = None) -> None:
        """Take back a pending node."""
        self.tree.discard(node)
        settled = self._writer.event("discard", node=node, reason=reason)
        self._writer.save_node(replace(self.pending.pop(node), status="discarded", settled=settled, objection=reason))


def _restore(rules: Rules, reader: Reader) -> Tree:
    """Rebuild the tree from its rows or, if it has a graph of trials, from the events, which alone hold that."""
    if rules.policy == "pareto":
        try:  # A line with no end would be passed over as half written.
            return regrow(read_events(f"{line}\n" for line in reader.event_lines()), rules)
        except LogError as error:
            raise damaged(reader.folder, error) from error
    tree = Tree(rules)
    stored = reader.outline()
    for row in stored:
        tree.dispatch(row.parent)
    for row in sorted(stored, key=lambda row: row.settled or 0):  # rewards depend on the order of completion
        if row.status == "done":
            earned = row.score if row.added is None else row.added
            tree.complete(row.id, earned or 0.0, fabricated=row.verdict == "fabricated")
        elif row.status == "discarded":
            tree.discard(row.id)
    return tree
