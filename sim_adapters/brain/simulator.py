"""WorldQuant BRAIN, or anything that speaks its protocol, as a `Simulator`."""

import asyncio
import json
import logging
import time
from collections.abc import Callable
from datetime import datetime

from pydantic import ValidationError

from sim_adapters.brain import replies
from sim_adapters.brain.account import LOCAL, Account, AccountCatalogue, alpha_path
from sim_adapters.brain.replies import choices_of, reading
from sim_adapters.brain.session import Credentials, Session
from sim_adapters.brain.slots import Handle, Slots
from sim_adapters.brain.submission import Submitter
from sim_adapters.errors import RepairError, StopError
from sim_adapters.fastexpr import is_level_free, parse
from sim_adapters.protocol import Meter, Platform
from sim_adapters.records import Alpha, Check, Record, Result, Standing

ORDINARY_SLOTS, CONSULTANT_SLOTS = 3, 8
LARGEST_BATCH = 10
DEADLINE_MINUTES = 30.0
QUIET_SECONDS = 5.0
LOCAL_HEADER = "X-Agonalpha"
"""In it `sim serve` gives what BRAIN has no key for: the score over all days, and why a book is degenerate."""


class BrainSimulator:
    """Simulates, names and submits alphas over BRAIN's HTTP API.

    Without a region or a universe, the first that the account lists is taken.
    """

    def __init__(
        self,
        url: str,
        credentials: Credentials,
        region: str | None = None,
        universe: str | None = None,
        delay: int = 1,
        slots: int | None = None,
        batch: int = LARGEST_BATCH,
        deadline_minutes: float = DEADLINE_MINUTES,
    ) -> None:
        self.session = Session(url, credentials)
        self.account = Account(self.session)
        self._submitter = Submitter(self.session, self.account)
        self._scope = region, universe, delay
        self._limits = slots, batch, 60 * deadline_minutes
        self._connecting = asyncio.Lock()
        self._catalogue: AccountCatalogue | None = None
        self._slots: Slots | None = None

    async def describe(self) -> Platform:
        """Sync with the account. A first sync takes thousands of requests, so a slow one logs its progress."""
        quiet_until = time.monotonic() + QUIET_SECONDS

        def progress(step: str) -> None:
            if time.monotonic() > quiet_until:
                logging.getLogger(__name__).warning("Syncing with BRAIN: %s", step)

        return (await self.sync(progress=progress)).platform

    async def sync(
        self, *, refresh: bool = False, progress: Callable[[str], None] = lambda _: None
    ) -> AccountCatalogue:
        """What the account offers. With `refresh`, nothing is taken from the cache."""
        async with self._connecting:
            if refresh or self._catalogue is None:
                self._catalogue = await self.account.catalogue(*self._scope, refresh=refresh, progress=progress)
            return self._catalogue

    async def start(self, alpha: Alpha, *, urgency: float = 0.0) -> str:
        """Wait for a slot, post the simulation, and give its handle."""
        return await self.start_metered(alpha, None, urgency=urgency)

    async def start_metered(self, alpha: Alpha, meter: Meter | None, *, urgency: float = 0.0) -> str:
        """`start`, charging the meter just before the request is sent."""
        _check_settings(alpha, await self.sync())
        return (await (await self._limiter()).start(alpha, meter, urgency)).model_dump_json()

    async def result(self, handle: str) -> Result:
        """Wait for a simulation's record. Its PnL and yearly table are fetched only by `details`."""
        known = _parse_handle(handle)
        with reading(f"the simulation {known.simulation}"):
            finished = await (await self._limiter()).outcome(known)
            record = await self._record(replies.alpha_id(finished), known.alpha)
        warning = replies.message_of(finished)
        return Result(record.model_copy(update={"warnings": (warning,)}) if warning else record, None)

    async def details(self, record: Record) -> Result:
        """Fetch the PnL and the yearly table of a record."""
        with reading(f"the PnL of {record.id}"):
            pnl = replies.pnl_of(await self.account.recordset(record.id, "pnl"))
            yearly = replies.yearly_of(await self.account.recordset(record.id, "yearly-stats"))
        return Result(record.model_copy(update={"yearly": yearly}), pnl)

    async def confirm(self, record: Record) -> Record:
        """A repeated simulation would spend quota, so the alpha is read again.

        A check that depends on what the account has done since is no evidence against the record, and stays as it was.
        """
        fresh = await self._record(record.id, record.alpha)
        now = {check.name: check for check in fresh.checks if _is_settled(check)}
        checks = tuple(now.get(check.name, check) if _is_settled(check) else check for check in record.checks)
        return fresh.model_copy(update={"checks": checks, "warnings": record.warnings})

    async def vet(self, alpha: Alpha) -> None:
        """Raise `RepairError`, free of charge, for settings that the account lacks or a biased price level."""
        offered = await self.sync()
        _check_settings(alpha, offered)
        catalogue = offered.platform.catalogue
        if offered.platform.back_adjusted and not is_level_free(parse(alpha.expression, catalogue), catalogue.fields):
            data = await self.session.get("/local/vet", "POST", json=replies.request_of(alpha))
            if data["refusal"]:
                raise RepairError(data["refusal"])

    async def name(self, handle: str, alpha_id: str, name: str) -> bool:
        """Name the alpha if this simulation created it. A repeat gives an older alpha, which is left alone."""
        reply = await self.session.request("GET", alpha_path(alpha_id))
        if reply.status_code == 404:
            return False
        with reading(f"the alpha {alpha_id}"):
            data = self.session.content(reply)
            if (
                data.get("name")
                or datetime.fromisoformat(data["dateCreated"]).timestamp() < _parse_handle(handle).dated - 1
            ):
                return bool(data.get("name") == name)
        return (await self.session.request("PATCH", alpha_path(alpha_id), json={"name": name})).is_success

    async def standing(self, alpha_id: str) -> Standing:
        """Run the submission checks anew."""
        return await self._submitter.standing(alpha_id)

    async def submit(self, alpha_id: str) -> Standing:
        """Submit the alpha if fresh checks allow. This cannot be undone."""
        return await self._submitter.submit(alpha_id)

    async def aclose(self) -> None:
        """Stop polling and close the connections. Simulations that are running go on at BRAIN."""
        if self._slots:
            await self._slots.aclose()
        await self.session.transport.aclose()

    async def _limiter(self) -> Slots:
        if self._slots is None:
            permissions = (await self.session.signed_in()).permissions
            slots, batch, deadline = self._limits
            slots = slots or (CONSULTANT_SLOTS if "CONSULTANT" in permissions else ORDINARY_SLOTS)
            batch = batch if "MULTI_SIMULATION" in permissions else 1
            self._slots = self._slots or Slots(self.session, slots, batch, deadline)
        return self._slots

    async def _record(self, alpha_id: str, alpha: Alpha) -> Record:
        reply = await self.session.request("GET", alpha_path(alpha_id))
        for _ in range(3):
            if reply.status_code == 404:  # a new alpha can lag behind its simulation
                await asyncio.sleep(self.session.transport.pace)
                reply = await self.session.request("GET", alpha_path(alpha_id))
        with reading(f"the alpha {alpha_id}"):
            record = replies.record_of(self.session.content(reply), alpha)
            if LOCAL in self.session.login.permissions:
                local = json.loads(reply.headers[LOCAL_HEADER])
                record = record.model_copy(update={"score": float(local["score"]), "degenerate": local["degenerate"]})
        return record


def _is_settled(check: Check) -> bool:
    passing = check.name.startswith("MATCHES_") or check.name.endswith(("_CORRELATION", "_SUBMISSION", "_DIVERSITY"))
    return check.result != "PENDING" and not passing


def _parse_handle(handle: str) -> Handle:
    try:
        return Handle.model_validate_json(handle)
    except ValidationError:
        raise StopError(f"{handle[:80]!r} is not a handle of the BRAIN adapter.") from None


def _check_settings(alpha: Alpha, offered: AccountCatalogue) -> None:
    """Refuse, free of charge, what the account does not allow."""
    settings, own = alpha.settings, offered.platform.settings
    if settings.start_date not in (None, own.start_date) or settings.end_date not in (None, own.end_date):
        raise RepairError("BRAIN fixes the dates of a simulation. Leave them out.")
    for name, value in settings.model_dump(exclude={"start_date", "end_date"}).items():
        allowed = offered.settings.get(name, {})
        if "choices" in allowed and value not in (choices := choices_of(offered.settings, name, settings.region)):
            raise RepairError(f"This account has no {name} {value}. Choose from {', '.join(map(str, choices))}.")
        if not allowed.get("minValue", value) <= value <= allowed.get("maxValue", value):
            raise RepairError(f"The {name} must lie between {allowed.get('minValue')} and {allowed.get('maxValue')}.")
