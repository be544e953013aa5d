"""The journal's model calls, within the caps on tokens and dollars.

A call is committed with its bound before it is made, and settled at its real usage with its reply. One whose reply
was lost stays charged at the bound, since the provider may have billed it.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable

from sqlalchemy import select

from agonalpha.config.model import BudgetConfig
from agonalpha.journal.budget import SpentError
from agonalpha.store.reader import Reader
from agonalpha.store.schema import calls
from agonalpha.store.writer import Writer
from roles.llm.calls import LostReplyError, Reply, Request, Usage
from sim_adapters.errors import AgonAlphaError

CALLS_A_NODE = 8
"""What a node is expected to need, until one has completed."""


class ModelCalls:
    def __init__(self, caps: BudgetConfig, writer: Writer, reader: Reader, pending: Iterable[str]) -> None:
        self._caps = {name: cap for name in ("tokens", "usd") if (cap := getattr(caps, name)) is not None}
        self._writer = writer
        stored = reader.spend("node")
        self._calls: int = sum(row["calls"] for row in stored.values())
        self._by_node: dict[str, Usage] = defaultdict(Usage, {node: Usage(**row) for node, row in stored.items()})
        # A call with no price counts for no dollars. A run with a dollar cap makes no such call.
        self._spent = {name: sum(_amount(usage, name) for usage in self._by_node.values()) for name in self._caps}
        self._in_flight: dict[int, Usage] = {}
        self._settled = asyncio.Event()
        self._dearest = {kind: dict.fromkeys(self._caps, 0.0) for kind in ("bound", "call", "node")}
        for request in reader.connection.scalars(select(calls.c.request).order_by(calls.c.number.desc()).limit(50)):
            self._note("bound", Request.model_validate_json(request).bound)
        self._answered = False
        """Until a first reply or a first node tells what calls cost, only one node is at work."""
        for node in stored.keys() - set(pending):
            self.release(node)

    def room_for_node(self, node: str, working: Iterable[str]) -> str | None:
        """The cap, if any, under which this node and those at work would not all finish at the cost seen so far."""
        others = list(working)
        for name, cap in self._caps.items():
            if others and not self._answered:
                return name
            cost = self._dearest["node"][name] or CALLS_A_NODE * self._dearest["call"][name]
            owed = sum(max(cost - _amount(self._by_node.get(each, Usage()), name), 0) for each in (node, *others))
            if self._spent[name] + owed + self._dearest["bound"][name] > cap:
                return name
        return None

    def release(self, node: str) -> None:
        self._note("node", self._by_node.pop(node, Usage()))
        self._answered = True

    async def call(self, node: str, name: str, request: Request, effect: Callable[[], Awaitable[Reply]]) -> Reply:
        await self._make_room(request.bound)
        self._calls += 1
        number = self._calls
        row = {"number": number, "node": node, "name": name, "role": request.role, "request": request.model_dump_json()}
        self._in_flight[number] = charged = request.bound
        self._note("bound", charged)
        self._writer.put(calls, row | charged.model_dump())
        outcome: dict[str, str] = {}
        try:
            await self._writer.commit()
            reply = await effect()
            charged, outcome, self._answered = reply.usage, {"reply": reply.model_dump_json()}, True
            self._note("call", charged)
        except AgonAlphaError as error:
            charged, outcome = charged if isinstance(error, LostReplyError) else Usage(), {"error": str(error)}
            raise
        finally:
            del self._in_flight[number]
            self._by_node[node] += charged
            self._spent = {name: spent + _amount(charged, name) for name, spent in self._spent.items()}
            self._writer.put(calls, row | charged.model_dump() | outcome)
            self._writer.event(
                "call", node=node, name=name, role=request.role, model=request.model, **charged.model_dump()
            )
            self._settled.set()
        await self._writer.commit()
        return reply

    async def _make_room(self, bound: Usage) -> None:
        """Calls in flight seldom use all that they reserved, so one that does not fit beside them waits."""
        while name := next((name for name in self._caps if _amount(bound, name) > self._free(name)), None):
            if not self._in_flight:
                raise SpentError(self.too_little(name, "the next call to a model"))
            self._settled.clear()
            await self._settled.wait()

    def too_little(self, name: str, what: str) -> str:
        shown = "${:,.2f}" if name == "usd" else "{:,.0f} tokens"
        cap, left = shown.format(self._caps[name]), shown.format(max(self._free(name), 0))
        return f"The budget of {cap} has {left} left, too little for {what}. To go on, raise budget.{name}."

    def _free(self, name: str) -> float:
        reserved = sum(_amount(bound, name) for bound in self._in_flight.values())
        return float(self._caps[name] - self._spent[name] - reserved)

    def _note(self, kind: str, usage: Usage) -> None:
        self._dearest[kind] = {name: max(most, _amount(usage, name)) for name, most in self._dearest[kind].items()}


def _amount(usage: Usage, name: str) -> float:
    return getattr(usage, name) or 0.0
