"""Shares the account's few concurrent simulations (slots) among callers: queues, batches, posts and polls them."""

import asyncio
import heapq
import itertools
import math
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import quote
from zoneinfo import ZoneInfo

import httpx

from sim_adapters.base_model import FrozenModel
from sim_adapters.brain import replies
from sim_adapters.brain.replies import SuperAlpha, body, number, retry_after
from sim_adapters.brain.session import Session
from sim_adapters.brain.settings import Json
from sim_adapters.brain.transport import UnansweredError
from sim_adapters.errors import LostError, PauseError, StopError
from sim_adapters.protocol import Meter, Quota, clock_time
from sim_adapters.records import Alpha

T = TypeVar("T")

EASTERN = ZoneInfo("America/New_York")
MISSING_POLLS = 4
"""A simulation can be unknown for a moment after it was posted."""
KEPT_OUTCOMES = 256
LATE_RESET = 900.0


class Handle(FrozenModel):
    """All that is needed to find a posted simulation again, also after a restart."""

    simulation: str
    alpha: SuperAlpha | Alpha
    place: int = 0
    size: int = 1
    """How many alphas were posted together."""
    posted: float
    """By this machine's clock, for the deadline."""
    dated: float
    """By the platform's clock, to tell a new alpha from an old one."""
    asked: SuperAlpha | Alpha | None = None
    """The caller's own spelling of the alpha, if another caller posted it."""
    alpha_id: str | None = None
    """Set if the ledger had the alpha, so that nothing was posted."""

    def as_posted(self) -> str:
        """The handle as the ledger holds it."""
        return self.model_copy(update={"asked": None}).model_dump_json()


@dataclass(order=True)
class _Ticket:
    """An alpha that waits for a slot."""

    rank: tuple[float, int]
    alpha: Alpha = field(compare=False)
    meter: Meter = field(compare=False)
    handle: asyncio.Future[Handle] = field(compare=False)

    def fail(self, error: BaseException) -> None:
        if not self.handle.done():
            self.handle.set_exception(error)


class Slots:
    """A priority queue of alphas in front of the account's slots. Each slot is polled until its simulation ends."""

    def __init__(self, session: Session, slots: int, batch: int, deadline: float) -> None:
        self._session, self._transport = session, session.transport
        self._slots, self._batch, self._deadline = slots, batch, deadline
        self._queue: list[_Ticket] = []
        self._numbers = itertools.count()
        self._taken = 0
        self._tasks: set[asyncio.Task[Any]] = set()
        self._watches: dict[str, asyncio.Task[list[Json]]] = {}
        self._alone: set[Alpha] = set()
        self._refusals = 0
        self._typical: float | None = None
        self._quota_left = self._quota_limit = math.inf
        self._quota_reset, self.quota_told = 0.0, asyncio.Event()
        self._charging = 0
        self._unanswered = 0
        """Alphas that are being posted, which BRAIN's count of the quota may not include yet."""

    def quota(self) -> Quota:
        """What BRAIN last said of the day's quota. It says so only in its reply to a simulation."""
        if self._quota_left < math.inf and time.time() >= self._quota_reset:
            self._quota_left = math.inf
            self.quota_told.clear()
        left = self._quota_left - self._charging - self._unanswered
        return Quota(left, self._quota_limit, self._quota_reset, self.quota_told.is_set())

    async def start(self, alpha: Alpha, meter: Meter, urgency: float) -> Handle:
        """Queue an alpha, and give its handle once it is posted."""
        loop = asyncio.get_running_loop()
        ticket = _Ticket((-urgency, next(self._numbers)), alpha, meter, loop.create_future())
        heapq.heappush(self._queue, ticket)
        loop.call_soon(self._dispatch)  # so that the rest of its pass has joined the queue by then
        return await ticket.handle

    async def outcome(self, handle: Handle) -> Json:
        """Wait for BRAIN's last reply about a simulation. After a restart this resumes polling and retakes the slot."""
        watch = self._watches.get(handle.simulation)
        if watch is None or (watch.done() and not isinstance(watch.exception(), LostError | None)):
            self._taken += 1
            watch = self._begin_watch(handle, 0.0)
        try:
            return _own_outcome(await asyncio.shield(watch), handle)
        except LostError as error:
            if error.cause != "cancelled":
                self._alone.add(handle.alpha)
            raise

    async def aclose(self) -> None:
        """Cancel what is queued, and stop polling."""
        for ticket in self._queue:
            ticket.handle.cancel()
        tasks = list(self._tasks)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _dispatch(self) -> None:
        self.quota()
        while self._queue and self._quota_left < 1:
            self._queue.pop().fail(PauseError(spent_message(self._quota_reset), self._quota_reset - time.time()))
        while self._taken < self._slots and (tickets := self._next_batch()):
            self._taken += 1
            self._spawn(self._fill_slot(tickets))

    def _next_batch(self) -> list[_Ticket]:
        """The most urgent. A batch runs its items in turn, so those that wait are spread over the free slots."""
        size = min(self._batch, math.ceil(len(self._queue) / (self._slots - self._taken)), self._quota_left)
        batch: list[_Ticket] = []
        while self._queue and len(batch) < size:
            if self._queue[0].handle.done():
                heapq.heappop(self._queue)
            elif batch and not self._go_together(batch[0].alpha, self._queue[0].alpha):
                break
            else:
                batch.append(heapq.heappop(self._queue))
        return batch

    def _go_together(self, a: Alpha, b: Alpha) -> bool:
        alike = (a.settings.region, a.settings.delay) == (b.settings.region, b.settings.delay)
        return alike and not any(each in self._alone or isinstance(each, SuperAlpha) for each in (a, b))

    async def _fill_slot(self, tickets: list[_Ticket]) -> None:
        watched = False
        try:
            await self._session.signed_in()
            tickets = await self._charge(tickets)
            watched = bool(tickets) and await self._post(tickets)
        except Exception as error:
            for ticket in tickets:
                ticket.fail(error)
        finally:
            if not watched:
                self._release()

    async def _charge(self, tickets: list[_Ticket]) -> list[_Ticket]:
        """Charge the tickets' meters together, and give the tickets that are paid for and still awaited."""
        wanted = [ticket for ticket in tickets if not ticket.handle.done()]
        self._charging += len(wanted)
        errors = await asyncio.gather(*(ticket.meter.charge() for ticket in wanted), return_exceptions=True)
        self._charging -= len(wanted)
        for ticket, error in zip(wanted, errors, strict=True):
            if error:
                ticket.fail(error)
        return [ticket for ticket in wanted if not ticket.handle.done()]

    async def _post(self, tickets: list[_Ticket]) -> bool:
        """Post a batch. True means that it runs and keeps the slot; False that the slot may be tried again."""
        try:
            reply = await self._send([replies.request_of(ticket.alpha) for ticket in tickets])
        except UnansweredError as error:
            return await self._lose(tickets, str(error))
        except (PauseError, StopError):
            for ticket in tickets:
                ticket.meter.refund()
            raise
        if not reply.is_success:
            await self._handle_refusal(tickets, reply)
            return False
        if "Location" not in reply.headers:
            return await self._lose(tickets, "BRAIN accepted a simulation and did not say where it is.")
        self._refusals = 0
        self._session.keep_pace(retry_after(reply))
        name = httpx.URL(reply.headers["Location"]).path.rstrip("/").rpartition("/")[2]
        posted, dated = time.time(), _date(reply)
        for place, ticket in enumerate(tickets):
            handle = Handle(
                simulation=name, alpha=ticket.alpha, place=place, size=len(tickets), posted=posted, dated=dated
            )
            if not ticket.handle.done():
                ticket.handle.set_result(handle)
        self._begin_watch(handle, retry_after(reply))
        return True

    async def _send(self, requests: list[Json]) -> httpx.Response:
        """Post, and take note of the quota. Replies can cross, so the lowest count of several under way is the last."""
        crossed = self._unanswered > 0
        self._unanswered += len(requests)
        try:
            posted = requests if len(requests) > 1 else requests[0]
            reply = await self._session.request("POST", "/simulations", once=True, json=posted)
        finally:
            self._unanswered -= len(requests)
        reset, left = number(reply, "X-Ratelimit-Reset"), number(reply, "X-Ratelimit-Remaining")
        if reset and left is not None:
            self._quota_left = min(left, self._quota_left) if crossed or self._unanswered else left
            self._quota_reset = time.time() + reset
            self._quota_limit = number(reply, "X-Ratelimit-Limit") or math.inf
        if reply.is_success or left is not None:
            self.quota_told.set()
        return reply

    async def _lose(self, tickets: list[_Ticket], message: str) -> bool:
        """A running simulation cannot be looked up, so its slot counts as taken for as long as one usually runs."""
        error = LostError(message, "reply")
        for ticket in tickets:
            ticket.fail(error)
        await asyncio.sleep(len(tickets) * (self._typical or 12 * self._transport.pace))
        return False

    async def _handle_refusal(self, tickets: list[_Ticket], reply: httpx.Response) -> None:
        for ticket in tickets:
            ticket.meter.refund()
        data, complaint = body(reply), replies.complaint(reply)
        if reply.status_code == 400:
            itemized = isinstance(data, list) and len(data) == len(tickets) and any(data)
            for ticket, fault in zip(tickets, data if itemized else [data or complaint] * len(tickets), strict=True):
                if fault:
                    ticket.fail(replies.refusal(fault))
        elif "DAILY_SIMULATION_LIMIT" in complaint:
            if self._quota_left >= len(tickets):  # else the headers say that a smaller batch fits
                self._quota_left = 0
            if self._quota_reset <= time.time():
                self._quota_reset = quota_reset(time.time())
        elif reply.status_code == 403 and len(tickets) > 1:
            self._batch = 1
        elif "CONCURRENT_SIMULATION_LIMIT" not in complaint:
            self._session.content(reply)
        for ticket in tickets:
            heapq.heappush(self._queue, ticket)
        if "CONCURRENT_SIMULATION_LIMIT" in complaint:
            # The website, another run or an orphan has the slot.
            self._refusals += 1
            await asyncio.sleep(self._transport.pace * min(1 + self._refusals / 10, 4))

    def _begin_watch(self, handle: Handle, wait: float) -> asyncio.Task[list[Json]]:
        if len(self._watches) >= KEPT_OUTCOMES + self._slots:
            self._watches.pop(next((name for name, watch in self._watches.items() if watch.done()), ""), None)
        watch = self._watches[handle.simulation] = self._spawn(self._watch(handle, wait))
        return watch

    async def _watch(self, handle: Handle, wait: float) -> list[Json]:
        """The simulation, or the children of a batch. The slot is handed on before anything else is fetched."""
        try:
            finished = await self._poll(handle.simulation, wait, handle)
        finally:
            self._release()
        if wait and finished.get("status") == "COMPLETE":
            took = (time.time() - handle.posted) / handle.size
            self._typical = took if self._typical is None else 0.8 * self._typical + 0.2 * took
        if handle.size == 1:
            return [finished]
        if len(finished.get("children") or ()) != handle.size:
            raise LostError(f"BRAIN ended a batch as {finished.get('status')}.", "batch")
        return [await self._poll(str(child), 0.0, handle) for child in finished["children"]]

    async def _poll(self, name: str, wait: float, handle: Handle) -> Json:
        path, missing = f"/simulations/{quote(name, safe='')}", 0
        deadline = handle.posted + handle.size * self._deadline
        while True:
            await asyncio.sleep(min(wait, deadline - time.time()) if time.time() < deadline else wait)
            reply = await self._session.request("GET", path)
            wait = retry_after(reply)
            if reply.status_code == 404:
                missing += 1
                if missing >= MISSING_POLLS:
                    raise LostError(f"BRAIN no longer knows the simulation {name}.", "expired")
                wait = self._transport.pace
                continue
            if not reply.is_success or (not wait and body(reply) is not None):
                data: Json = self._session.content(reply)
                if data.get("status") not in (None, "WAITING", "SIMULATING"):
                    return data
            wait = wait or self._transport.pace
            if time.time() >= deadline:
                await self._session.request("DELETE", path)
                message = f"The simulation was cancelled at its deadline of {self._deadline / 60:g} minutes."
                raise LostError(message, "deadline" if handle.size == 1 else "batch")

    def _release(self) -> None:
        self._taken -= 1
        self._dispatch()

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # a watch that nobody asks about is no error


def _own_outcome(finished: Sequence[Json], handle: Handle) -> Json:
    """The handle's result among those of its batch, matched by the echoed request, or by position if there is none."""
    if handle.size == 1:
        return finished[0]
    placed = finished[handle.place]
    echoes = (each for each in (placed, *finished) if replies.agreement(each, handle.alpha))
    own = max(echoes, key=lambda each: replies.agreement(each, handle.alpha), default=None)
    blamed = any(each.get("status") not in ("CANCELLED", "COMPLETE", "WARNING") for each in finished)
    if own is None and placed.get("status") == "CANCELLED" and blamed:
        raise LostError("BRAIN cancelled the simulation, because another of its batch failed.", "cancelled")
    if own is None and (placed.get("regular") or placed.get("status") != "ERROR"):
        raise LostError(f"The batch holds no result for this alpha ({placed.get('status')}).", "batch")
    return own or placed


def _date(reply: httpx.Response) -> float:
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(reply.headers["Date"]).timestamp()
    return time.time()


def quota_reset(now: float) -> float:
    """When to try a spent quota again. Just after midnight the platform's day may not have turned yet."""
    return now + 60 if next_midnight(now - LATE_RESET) <= now else next_midnight(now)


def next_midnight(now: float) -> float:
    """The next midnight in New York, when BRAIN's daily limits reset, in seconds since 1970."""
    today = datetime.fromtimestamp(now, EASTERN).replace(hour=0, minute=0, second=0, microsecond=0)
    return (today + timedelta(days=1)).timestamp()


def spent_message(reset: float, cap: float | None = None) -> str:
    """Says that the account's quota, or else the user's own cap, is spent until then."""
    what = f"The daily cap of {cap:,.0f} simulations is" if cap else "The account's simulations for today are"
    return f"{what} spent. More are allowed at {clock_time(reset)}."
