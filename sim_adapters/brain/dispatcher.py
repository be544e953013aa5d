"""Decides whether an alpha needs a simulation at all, and keeps to the user's daily cap.

What the ledger has finished is read again, and what another process has posted is polled there. Neither spends quota.
"""

import asyncio
import math
import time
from dataclasses import dataclass
from datetime import datetime

from sim_adapters.brain import replies
from sim_adapters.brain.ledger import Ledger
from sim_adapters.brain.replies import ledger_key
from sim_adapters.brain.settings import Json
from sim_adapters.brain.slots import EASTERN, Handle, Slots, next_midnight, spent_message
from sim_adapters.brain.transport import Transport
from sim_adapters.errors import LostError, PauseError, RepairError
from sim_adapters.protocol import Meter, Quota
from sim_adapters.records import Alpha

LEASE_PACES, SHORTEST_LEASE = 12, 2.0
"""How long others wait for a process that is about to post an alpha, in polling intervals and at least in seconds."""


class _TakenError(Exception):
    """Another task or process is posting the same alpha."""


@dataclass
class _Claim:
    """A `Meter` that also claims the alpha in the ledger, at the moment when a slot is free for it."""

    ledger: Ledger
    key: str
    lease: float
    cap: float
    meter: Meter | None
    held: bool = False

    async def charge(self) -> None:
        outcome = self.ledger.claim(self.key, self.lease, _today(), self.cap)
        if outcome == "taken":
            raise _TakenError
        if outcome == "capped":
            reset = next_midnight(time.time())
            raise PauseError(spent_message(reset, self.cap), reset - time.time())
        self.held = True
        try:
            if self.meter:
                await self.meter.charge()
        except BaseException:
            self.release(refund=True)
            raise

    def refund(self) -> None:
        self.release(refund=True)
        if self.meter:
            self.meter.refund()

    def release(self, *, refund: bool) -> None:
        if self.held:
            self.held = False
            self.ledger.release(self.key, None, refund=refund)


class Dispatcher:
    """Stands between callers and the slots. `cap` is the most simulations a day, over all processes."""

    def __init__(self, slots: Slots, ledger: Ledger, transport: Transport, cap: int | None) -> None:
        self.slots, self._ledger, self._transport = slots, ledger, transport
        self._cap = math.inf if cap is None else cap

    def quota(self) -> Quota:
        """What is left of the day: BRAIN's quota or the user's cap, whichever is less."""
        brains, own, reset = self.slots.quota(), self._cap - self._ledger.spent(_today()), next_midnight(time.time())
        tighter = Quota(own, self._cap, reset) if own < brains.left else brains
        return Quota(tighter.left, min(self._cap, brains.limit), tighter.reset, brains.known)

    async def start(self, alpha: Alpha, meter: Meter | None, urgency: float) -> Handle:
        """A handle for the alpha. The meter is charged for a repeat too, since it is one more trial of its run."""
        key = ledger_key(alpha)
        while not (handle := self._known(key, alpha)):
            claim = _Claim(self._ledger, key, max(LEASE_PACES * self._transport.pace, SHORTEST_LEASE), self._cap, meter)
            try:
                handle = await self.slots.start(alpha, claim, urgency)
            except _TakenError:
                await asyncio.sleep(self._transport.pace)
            except BaseException:
                claim.release(refund=False)
                raise
            else:
                self._ledger.post(key, handle.as_posted())
                return handle
        if meter:
            await meter.charge()
        return handle

    async def outcome(self, handle: Handle) -> Json:
        """The finished simulation, which has an `alpha`. Raises `RepairError` or `LostError` if it gave none."""
        if handle.alpha_id:
            return {"alpha": handle.alpha_id}
        try:
            finished = await self.slots.outcome(handle)
            replies.alpha_id(finished)
        except (LostError, RepairError) as error:
            uncounted = isinstance(error, RepairError) or error.cause == "cancelled"
            self._ledger.release(ledger_key(handle.alpha), handle.as_posted(), refund=uncounted)
            raise
        return finished

    def _known(self, key: str, alpha: Alpha) -> Handle | None:
        request = self._ledger.request(key)
        if request and request.alpha:
            return Handle(simulation="", alpha=alpha, alpha_id=request.alpha, posted=time.time(), dated=time.time())
        if request and request.handle:
            return Handle.model_validate_json(request.handle).model_copy(update={"asked": alpha})
        return None


def _today() -> str:
    return datetime.fromtimestamp(time.time(), EASTERN).date().isoformat()
