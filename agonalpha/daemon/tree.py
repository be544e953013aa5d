"""The scheduler's tree and its record, changed together: each change is a row of `nodes` and an event."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from sqlalchemy import select

from agonalpha.store.reader import Reader
from agonalpha.store.schema import nodes
from agonalpha.store.writer import Writer
from scheduler.rules import Rules
from scheduler.tree import Tree


class StoredTree:
    def __init__(self, rules: Rules, writer: Writer, reader: Reader) -> None:
        """Regrow the stored tree. Rewards depend on the order of completion, so that order is kept."""
        self.tree = Tree(rules)
        self._writer = writer
        columns = (nodes.c.id, nodes.c.parent, nodes.c.status, nodes.c.settled, nodes.c.score, nodes.c.verdict)
        stored = reader.connection.execute(select(*columns).order_by(nodes.c.number)).all()
        for row in stored:
            self.tree.dispatch(row.parent)
        for row in sorted((row for row in stored if row.settled), key=lambda row: row.settled):
            if row.status == "done":
                self.tree.complete(row.id, row.score, fabricated=row.verdict == "fabricated")
            else:
                self.tree.discard(row.id)
        pending = select(nodes).where(nodes.c.status == "pending").order_by(nodes.c.number)
        self.pending: dict[str, dict[str, Any]] = {
            r["id"]: dict(r) for r in reader.connection.execute(pending).mappings()
        }

    def start(self, **fields: object) -> None:
        self._writer.event("start", scheduler=asdict(self.tree.rules), **fields)

    def dispatch(self, parent: str | None = None, steer: Callable[[str], object] = lambda parent: None) -> str:
        """Make a pending child of the scheduler's choice, or of `parent` where a log has decided."""
        decision = self.tree.select()
        why = asdict(decision) | {"policy": self.tree.rules.policy} if parent in (None, decision.parent) else None
        parent = parent or decision.parent
        node = self.tree.dispatch(parent)
        self.pending[node] = {"number": int(node), "id": node, "parent": parent, "status": "pending", "decision": why}
        self.pending[node]["steer"] = steer(parent)
        self._writer.put(nodes, self.pending[node])
        self._writer.event("dispatch", node=node, parent=parent)
        return node

    def complete(self, node: str, score: float, *, fabricated: bool, winner: object = None, **columns: object) -> None:
        """`columns` go into the row and the event alike."""
        reward = self.tree.complete(node, score, fabricated=fabricated)
        columns |= {"score": score, "reward": reward, **({"verdict": "fabricated"} if fabricated else {})}
        settled = self._writer.event("complete", node=node, fabricated=fabricated, **columns)
        self._settle(node, status="done", settled=settled, winner=winner, **columns)

    def discard(self, node: str, reason: str | None = None) -> None:
        self.tree.discard(node)
        settled = self._writer.event("discard", node=node, reason=reason)
        self._settle(node, status="discarded", settled=settled, objection=reason)

    def _settle(self, node: str, **columns: object) -> None:
        self._writer.put(nodes, self.pending.pop(node) | columns)
