"""WorldQuant BRAIN, or anything that speaks its protocol, as a `Simulator`.

Of an alpha with a test period, the `Simulator` methods give only what the days before that period show. The whole
record goes into the ledger, which no role can read.
"""

import asyncio
import json
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

import httpx
from pydantic import ValidationError

from sim_adapters.brain import replies
from sim_adapters.brain.account import LOCAL, Account, AccountCatalogue, Progress, UnknownAlphaError, alpha_path
from sim_adapters.brain.checks import EXCUSED, POWER_POOL_SHARPE
from sim_adapters.brain.dispatcher import Dispatcher
from sim_adapters.brain.ledger import Ledger, LedgerEntry
from sim_adapters.brain.replies import ledger_key, reading
from sim_adapters.brain.session import Session
from sim_adapters.brain.settings import Json
from sim_adapters.brain.slots import Handle, Slots
from sim_adapters.brain.submission import Submitter
from sim_adapters.errors import LostError, RepairError, StopError
from sim_adapters.fastexpr import is_level_free, parse
from sim_adapters.protocol import Meter, Platform, Quota
from sim_adapters.records import Alpha, Check, Record, Result, Standing

ORDINARY_SLOTS, CONSULTANT_SLOTS = 3, 8
LARGEST_BATCH = 10
QUIET_SECONDS = 5.0
LOCAL_HEADER = "X-Agonalpha"
"""In it `sim serve` gives what BRAIN has no key for: the score over all days, and why a book is degenerate."""


@dataclass(frozen=True)
class BrainOptions:
    """How a `BrainSimulator` uses its account. Most are keys of the configuration's `simulator` section."""

    settings: Json = field(default_factory=dict)
    """Any of the settings that the account lists. The rest take their defaults."""
    slots: int | None = None
    batch: int = LARGEST_BATCH
    deadline_minutes: float = 30.0
    daily_simulations: int | None = None
    tags: Sequence[str] = ()
    power_pool: bool = False
    """Judge alphas by the Power Pool's limits."""
    source: str | None = None
    """What the ledger records as having asked for the alphas."""


class BrainSimulator:
    """Simulates, names and submits alphas over BRAIN's HTTP API. It closes the session and the ledger at its end."""

    def __init__(self, session: Session, ledger: Ledger, options: BrainOptions) -> None:
        self.session, self.ledger, self.options = session, ledger, options
        self.account = Account(session, ledger)
        self.submitter = Submitter(session, self.account, ledger, options.power_pool)
        self.repeats = 0
        """How many alphas have been answered from the ledger, and so have spent no quota."""
        self._connecting = asyncio.Lock()
        self._catalogue: AccountCatalogue | None = None
        self._dispatcher: Dispatcher | None = None

    async def describe(self) -> Platform:
        """Sync with the account. A first sync takes thousands of requests, so a slow one logs its progress."""
        progress = after_quiet(lambda step: logging.getLogger(__name__).warning("Syncing with BRAIN: %s", step))
        platform = (await self.sync(progress=progress)).platform
        await self.dispatcher()
        if self.options.power_pool:
            limits = {**platform.check_limits, "LOW_SHARPE": POWER_POOL_SHARPE, "LOW_FITNESS": 0.0}
            return replace(platform, check_limits=limits)
        return platform

    async def sync(self, *, refresh: bool = False, progress: Progress = lambda _: None) -> AccountCatalogue:
        """What the account offers. With `refresh`, nothing is taken from the cache."""
        async with self._connecting:
            if refresh or self._catalogue is None:
                self._catalogue = await self.account.catalogue(
                    self.options.settings, refresh=refresh, progress=progress
                )
            return self._catalogue

    def quota(self) -> Quota:
        """What is left of the day's simulations. Call `describe` first."""
        assert self._dispatcher
        return self._dispatcher.quota()

    async def learn_quota(self) -> None:
        """Wait until BRAIN has said what is left of the quota, which it does in its reply to a simulation."""
        await (await self.dispatcher()).slots.quota_told.wait()

    async def start(self, alpha: Alpha, *, urgency: float = 0.0) -> str:
        """Wait for a slot, post the simulation, and give its handle. An alpha that the ledger has needs no slot."""
        return await self.start_metered(alpha, None, urgency=urgency)

    async def start_metered(self, alpha: Alpha, meter: Meter | None, *, urgency: float = 0.0) -> str:
        """`start`, charging the meter just before the request is sent."""
        if fault := (await self.account.allowed()).fault(alpha.settings):
            raise RepairError(fault)
        return (await (await self.dispatcher()).start(alpha, meter, urgency)).model_dump_json()

    async def result(self, handle: str) -> Result:
        """Wait for a simulation's record. Its PnL and yearly table are fetched only by `details`."""
        known = _parse_handle(handle)
        reply, message = await self._finish(known)
        record = self._record(reply, known.asked or known.alpha)
        warning = next((check.message for check in record.checks if check.name == "UNITS"), None) or message
        return Result(record.model_copy(update={"warnings": (warning,)}) if warning else record, None)

    async def finish(self, handle: str) -> LedgerEntry:
        """Wait for a simulation's entry in the ledger, test period included. This is for the user, never for a role."""
        reply, _ = await self._finish(_parse_handle(handle))
        entry = self.ledger.entry(self.session.content(reply)["id"])
        assert entry
        return entry

    async def details(self, record: Record) -> Result:
        """Fetch the PnL and the yearly table of a record."""
        pnl = await self.account.pnl(record.id)
        with reading(f"the years of {record.id}"):
            yearly = replies.yearly_of(await self.account.recordset(record.id, "yearly-stats"))
            if record.alpha.settings.test_period:
                entry = self.ledger.entry(record.id)
                start = (entry and entry.test_start) or (await self.account.alpha(record.id))["test"]["startDate"]
                pnl, yearly = replies.before_test(start, record.metrics, pnl, yearly)
        return Result(record.model_copy(update={"yearly": yearly}), pnl)

    async def confirm(self, record: Record) -> Record:
        """A repeated simulation would spend quota, so the alpha is read again.

        A check that depends on what the account has done since is no evidence against the record, and stays as it was.
        """
        fresh = self._record(await self.account.fetch(record.id, 4), record.alpha)
        now = {check.name: check for check in fresh.checks if _is_settled(check)}
        checks = tuple(now.get(check.name, check) if _is_settled(check) else check for check in record.checks)
        return fresh.model_copy(update={"checks": checks, "warnings": record.warnings})

    async def vet(self, alpha: Alpha) -> None:
        """Raise `RepairError`, free of charge, for settings that the account lacks or a biased price level."""
        offered = await self.sync()
        if fault := offered.allowed.fault(alpha.settings):
            raise RepairError(fault)
        catalogue = offered.platform.catalogue
        if offered.platform.back_adjusted and not is_level_free(parse(alpha.expression, catalogue), catalogue.fields):
            data = await self.session.get("/local/vet", "POST", json=replies.request_of(alpha))
            if data["refusal"]:
                raise RepairError(data["refusal"])

    async def name(self, handle: str, alpha_id: str, name: str) -> bool:
        """Name and tag the alpha if this simulation created it. A repeat gives an older alpha, which is left alone."""
        known = _parse_handle(handle)
        reply = None if known.alpha_id else await self.session.request("GET", alpha_path(alpha_id))
        if reply is None or reply.status_code == 404:
            return False
        with reading(f"the alpha {alpha_id}"):
            data = self.session.content(reply)
            if data.get("name") or datetime.fromisoformat(data["dateCreated"]).timestamp() < known.dated - 1:
                return bool(data.get("name") == name)
            tags = list(dict.fromkeys([*(data.get("tags") or ()), *self.options.tags]))
        changes = {"name": name, **({"tags": tags} if self.options.tags else {})}
        if named := (await self.session.request("PATCH", alpha_path(alpha_id), json=changes)).is_success:
            self.ledger.update(alpha_id, **changes)
        return named

    async def standing(self, alpha_id: str) -> Standing:
        """Run the submission checks anew."""
        return await self.submitter.standing(alpha_id)

    async def submit(self, alpha_id: str) -> Standing:
        """Submit the alpha if fresh checks allow. This cannot be undone."""
        return await self.submitter.submit(alpha_id)

    async def aclose(self) -> None:
        """Stop polling and close the connections. Simulations that are running go on at BRAIN."""
        if self._dispatcher:
            await self._dispatcher.slots.aclose()
        await self.session.transport.aclose()
        self.ledger.close()

    async def dispatcher(self) -> Dispatcher:
        """The queue for the account's slots, whose number and batches depend on the login's permissions."""
        if self._dispatcher is None:
            permissions, options = (await self.session.signed_in()).permissions, self.options
            count = options.slots or (CONSULTANT_SLOTS if "CONSULTANT" in permissions else ORDINARY_SLOTS)
            if not options.slots and options.settings.get("region") == "GLB":  # each of its simulations takes two
                count //= 2
            batch = options.batch if "MULTI_SIMULATION" in permissions else 1
            slots = Slots(self.session, count, batch, 60 * options.deadline_minutes)
            dispatcher = Dispatcher(slots, self.ledger, self.session.transport, options.daily_simulations)
            self._dispatcher = self._dispatcher or dispatcher
        return self._dispatcher

    async def _finish(self, handle: Handle) -> tuple[httpx.Response, str]:
        """The reply with the simulation's alpha, which is entered in the ledger, and BRAIN's warning if it has one."""
        with reading(f"the simulation {handle.simulation}"):
            finished = await (await self.dispatcher()).outcome(handle)
        try:
            reply = await self.account.fetch(finished["alpha"], 1 if handle.alpha_id else 4)
        except UnknownAlphaError as error:
            self.ledger.release(ledger_key(handle.alpha), handle.as_posted(), refund=False)
            raise LostError(str(error), "cancelled" if handle.alpha_id else "expired") from None
        self.account.enter([self.session.content(reply)], self.options.source, ledger_key(handle.alpha))
        self.repeats += bool(handle.alpha_id or handle.asked)
        return reply, replies.message_of(finished)

    def _record(self, reply: httpx.Response, alpha: Alpha) -> Record:
        with reading("an alpha"):
            record = replies.record_of(self.session.content(reply), alpha, power_pool=self.options.power_pool)
            if LOCAL in self.session.login.permissions:
                local = json.loads(reply.headers[LOCAL_HEADER])
                record = record.model_copy(update={"score": float(local["score"]), "degenerate": local["degenerate"]})
        return record


def after_quiet(progress: Progress) -> Progress:
    """Progress that is passed on only once the work has taken a few seconds."""
    quiet_until = time.monotonic() + QUIET_SECONDS
    return lambda step: progress(step) if time.monotonic() > quiet_until else None


def _is_settled(check: Check) -> bool:
    passing = check.name.startswith("MATCHES_") or check.name.endswith(("_CORRELATION", "_SUBMISSION", "_DIVERSITY"))
    return check.result != "PENDING" and not passing and not (check.result == "WARNING" and check.name in EXCUSED)


def _parse_handle(handle: str) -> Handle:
    try:
        return Handle.model_validate_json(handle)
    except ValidationError:
        raise StopError(f"{handle[:80]!r} is not a handle of the BRAIN adapter.") from None
