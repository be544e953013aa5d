"""The journal's model calls, within the caps on tokens and dollars.

A call is committed with its bound before it is made, and settled at its real usage with its reply. One whose reply
was lost stays charged at the bound, since the provider may have billed it.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable

import anyio

from agonalpha.config.model import BudgetConfig
from agonalpha.journal.budget import SpentError
from agonalpha.logs import log
from agonalpha.store.reader import Reader
from agonalpha.store.writer import Writer
from roles.calls import LostReplyError, ModelCall, Reply, Request, Usage
from sim_adapters.errors import AgonAlphaError

CALLS_A_NODE = 8
"""What a node is expected to need, until one has completed."""


class ModelCalls:
    """Makes and records the model calls of a run, and keeps count of their tokens and dollars."""

    def __init__(self, caps: BudgetConfig, writer: Writer, reader: Reader, pending: Iterable[str]) -> None:
        self._caps = {name: cap for name in ("tokens", "usd") if (cap := getattr(caps, name)) is not None}
        self._writer = writer
        stored = reader.spend("node")
        self._calls: int = sum(row["calls"] for row in stored.values())
        if self._calls:
            writer.set_meta(earlier_calls=self._calls)
        self._by_node: dict[str, Usage] = defaultdict(Usage, {k: Usage.model_validate(v) for k, v in stored.items()})
        # A call with no price counts for no dollars. A run with a dollar cap makes no such call.
        self._spent = {name: sum(_amount(usage, name) for usage in self._by_node.values()) for name in self._caps}
        self._in_flight: dict[int, Usage] = {}
        self._settled = asyncio.Event()
        self._closed = False
        self._costliest = {kind: dict.fromkeys(self._caps, 0.0) for kind in ("bound", "call", "node")}
        for request in reader.latest_requests(50):
            self._note_cost("bound", request.bound)
        self._answered = False
        """Until a first reply or a first node tells what calls cost, only one node is at work."""
        for node in stored.keys() - set(pending):
            self.release(node)

    def cap_in_the_way(self, node: str, working: Iterable[str]) -> str | None:
        """The cap, if any, under which this node and those at work would not all finish at the cost seen so far."""
        others = list(working)
        for name, cap in self._caps.items():
            if others and not self._answered:
                return name
            cost = self._costliest["node"][name] or CALLS_A_NODE * self._costliest["call"][name]
            owed = sum(max(cost - _amount(self._by_node.get(each, Usage()), name), 0) for each in (node, *others))
            if self._spent[name] + owed + self._costliest["bound"][name] > cap:
                return name
        return None

    def release(self, node: str) -> None:
        """Take note of what a completed or discarded node has cost."""
        self._note_cost("node", self._by_node.pop(node, Usage()))
        self._answered = True

    async def call(self, node: str, name: str, request: Request, effect: Callable[[], Awaitable[Reply]]) -> Reply:
        """Make one call. Raises `SpentError` if the caps leave no room for the most that it can use."""
        await self._make_room(request.bound)
        if self._closed:
            await anyio.sleep_forever()
        self._calls += 1
        number = self._calls
        call = ModelCall(name=name, request=request, reply=None, error=None, usage=request.bound)
        self._in_flight[number] = request.bound
        self._note_cost("bound", request.bound)
        self._writer.save_call(number, node, call)
        try:
            await self._writer.commit()
            reply = await effect()
            call, self._answered = call.model_copy(update={"reply": reply, "usage": reply.usage}), True
            self._note_cost("call", reply.usage)
        except AgonAlphaError as error:
            charged = (error.billed or request.bound) if isinstance(error, LostReplyError) else Usage()
            call = call.model_copy(update={"error": str(error), "usage": charged})
            raise
        finally:
            del self._in_flight[number]
            self._by_node[node] += call.usage
            self._spent = {name: spent + _amount(call.usage, name) for name, spent in self._spent.items()}
            self._writer.save_call(number, node, call)
            facts = {"role": request.role, "model": request.model, **call.usage.model_dump()}
            self._writer.event("call", node=node, name=name, **facts)
            log.info("model call", **facts, error=call.error)
            self._settled.set()
        await self._writer.commit()
        return reply

    @property
    def paid_in_flight(self) -> int:
        """How many replies are on their way that would be charged even if nobody waited for them."""
        return sum(bound.tokens > 0 for bound in self._in_flight.values())

    async def finish(self) -> None:
        """Begin no more calls, and wait for the replies that are being paid for. Later callers wait to be cancelled."""
        self._closed = True
        while self.paid_in_flight:
            self._settled.clear()
            await self._settled.wait()

    async def _make_room(self, bound: Usage) -> None:
        """Wait until the caps have room for a call. Those in flight seldom use all that they have reserved."""
        while name := next((name for name in self._caps if _amount(bound, name) > self._free(name)), None):
            if not self._in_flight:
                raise SpentError(self.describe_shortage(name, "the next call to a model"))
            self._settled.clear()
            await self._settled.wait()

    def describe_shortage(self, name: str, what: str) -> str:
        """Tell the user that the cap called `name` has too little left for `what`."""
        shown = "${:,.2f}" if name == "usd" else "{:,.0f} tokens"
        cap, left = shown.format(self._caps[name]), shown.format(max(self._free(name), 0))
        return f"The budget of {cap} has {left} left, too little for {what}. To go on, raise budget.{name}."

    def _free(self, name: str) -> float:
        reserved = sum(_amount(bound, name) for bound in self._in_flight.values())
        return float(self._caps[name] - self._spent[name] - reserved)

    def _note_cost(self, kind: str, usage: Usage) -> None:
        self._costliest[kind] = {name: max(most, _amount(usage, name)) for name, most in self._costliest[kind].items()}


def _amount(usage: Usage, name: str) -> float:
    return getattr(usage, name) or 0.0
