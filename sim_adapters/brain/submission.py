"""Submits alphas to BRAIN. That cannot be undone, so they go one at a time and after fresh checks."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal

import httpx
from pydantic import BaseModel

from sim_adapters.brain import replies
from sim_adapters.brain.account import Account, alpha_path
from sim_adapters.brain.checks import EXCUSED, POWER_POOL_CORRELATION, PROD_CORRELATION, bars_power_pool, judge
from sim_adapters.brain.description import write_description
from sim_adapters.brain.ledger import POWER_POOL_CLASS, Ledger, LedgerEntry
from sim_adapters.brain.replies import body, reading
from sim_adapters.brain.session import Session
from sim_adapters.brain.settings import Json
from sim_adapters.brain.transport import UnansweredError
from sim_adapters.errors import AgonAlphaError, PauseError
from sim_adapters.records import Check, Pnl, Standing
from sim_adapters.scoring.checks import at_most
from sim_adapters.scoring.self_correlation import Entry, self_correlation

CHECK_PACES = 60
VERDICT_PACES = 180
READINGS = 6
CORRELATIONS_AN_HOUR = 120
"""BRAIN is said to allow 150. The rest are left for its website."""


class _PendingSubmission(BaseModel):
    """Written before a submission is sent, and removed when it has ended."""

    alpha: str


def rivals(submitted: Iterable[tuple[LedgerEntry, Pnl]], *, power_pool: bool = False) -> list[Entry]:
    """Those of a region's active alphas that the self-correlation compares with, or the Power Pool's correlation."""
    return [
        Entry(entry.id, entry.sharpe, pnl)
        for entry, pnl in submitted
        if (POWER_POOL_CLASS in entry.classes if power_pool else entry.classes != [POWER_POOL_CLASS])
    ]


class Submitter:
    """Checks and submits an account's alphas, never twice, even across crashes and processes.

    With `power_pool`, an alpha may miss the limits that the Power Pool excuses.
    """

    def __init__(self, session: Session, account: Account, ledger: Ledger, power_pool: bool) -> None:
        self._session, self._account, self._folder = session, account, session.folder
        self._ledger, self._power_pool = ledger, power_pool

    async def standing(self, alpha_id: str) -> Standing:
        """Run BRAIN's checks anew. A correlation that it leaves pending is asked for, or computed here."""
        data = await self._account.alpha(alpha_id)
        self._account.enter([data])
        with reading(f"the alpha {alpha_id}"):
            if _is_submitted(data):
                return Standing(state="already submitted", checks=replies.checks_of(data))
            if self._power_pool or data.get("type") == "SUPER":  # their checks read the description
                await write_description(self._session, self._account, alpha_id)
            reply = await self._session.polled(f"{alpha_path(alpha_id)}/check", CHECK_PACES)
            fresh = replies.checks_of(data if reply is None else self._session.content(reply))
            checks = judge(fresh, power_pool=self._power_pool)
            if blocked := self._blocked(alpha_id, checks):
                if not self._power_pool and (entry := self._ledger.entry(alpha_id)) and _is_excused(entry):
                    hint = " It may still enter the Power Pool: add --power-pool to try that."
                    return blocked.model_copy(update={"message": blocked.message + hint})
                return blocked
            try:
                for name in self._undecided(checks, replies.checks_of(data)):
                    decided = await self._decide(name, data)
                    checks = (*(check for check in checks if check.name != name), decided)
                    if blocked := self._blocked(alpha_id, checks):
                        return blocked
            except PauseError as pause:
                return Standing(state="unsettled", message=str(pause), checks=checks)
        return Standing(state="ready", checks=checks)

    async def correlation(self, alpha_id: str, pool: Literal["prod", "power-pool"]) -> float:
        """The alpha's highest correlation with all of BRAIN's production alphas, or with the account's Power Pool.

        These requests have a tight limit of their own, so they go one at a time, and are counted across processes.
        Raises `PauseError` if there is no answer for now.
        """
        async with self._folder.locked("correlation"):
            if wait := self._ledger.take_call(CORRELATIONS_AN_HOUR, 3600):
                message = (
                    f"This hour's {CORRELATIONS_AN_HOUR} correlations are spent. Try again in {wait / 60:.0f} min."
                )
                raise PauseError(message, wait)
            reply = await self._session.polled(f"{alpha_path(alpha_id)}/correlations/{pool}", CHECK_PACES)
        if reply is None or reply.status_code == 429:
            message = f"BRAIN has not yet given the {pool} correlation of {alpha_id}. Try again later."
            raise PauseError(message, self._session.transport.patience())
        with reading(f"the {pool} correlation of {alpha_id}"):
            highest = float(self._session.content(reply)["max"] or 0)
        self._ledger.update(alpha_id, **{f"{pool.replace('-', '_')}_correlation": highest})
        return highest

    async def submit(self, alpha_id: str) -> Standing:
        """Submit if fresh checks allow, after first settling any submission that a crash left open."""
        async with self._folder.locked("submission"):
            if earlier := self._folder.read("submission", _PendingSubmission):
                ended = await self._settle(earlier.alpha, None)
                if self._folder.read("submission", _PendingSubmission):
                    return Standing(state="unsettled", message=f"BRAIN is still deciding on {earlier.alpha}.")
                if earlier.alpha == alpha_id and ended.state != "unsettled":
                    return ended
            standing = await self.standing(alpha_id)
            if standing.state != "ready":
                return standing
            self._folder.write("submission", _PendingSubmission(alpha=alpha_id))
            try:
                reply = await self._session.request("POST", f"{alpha_path(alpha_id)}/submit", once=True)
            except UnansweredError:
                reply = None
            if reply is not None and reply.status_code == 429:
                self._folder.remove("submission")
                message = f"BRAIN is busy with other submissions of the account ({replies.complaint(reply)})."
                return Standing(state="unsettled", message=message, checks=standing.checks)
            ended = await self._settle(alpha_id, reply)
            return ended if ended.checks else ended.model_copy(update={"checks": standing.checks})

    def _undecided(self, checks: tuple[Check, ...], listed: tuple[Check, ...]) -> list[str]:
        """The correlations that bear on this route and have no result yet, the cheapest first."""
        decided = {check.name for check in checks if check.result != "PENDING"}
        gates = ["POWER_POOL_CORRELATION"] if self._power_pool else []
        if any(check.name == "PROD_CORRELATION" for check in (*checks, *listed)):
            gates.append("PROD_CORRELATION")
        return [name for name in ("SELF_CORRELATION", *gates) if name not in decided]

    async def _decide(self, name: str, data: Json) -> Check:
        alpha_id = data["id"]
        if name == "PROD_CORRELATION":
            check = at_most(name, await self.correlation(alpha_id, "prod"), PROD_CORRELATION)
            return (
                check.model_copy(update={"result": "WARNING"}) if self._power_pool and check.result == "FAIL" else check
            )
        if name == "POWER_POOL_CORRELATION":
            return at_most(name, await self.correlation(alpha_id, "power-pool"), POWER_POOL_CORRELATION)
        own = Entry(alpha_id, data["is"]["sharpe"], await self._account.pnl(alpha_id))
        check = self_correlation(own, rivals(await self._account.submitted(data["settings"]["region"])))
        return check.model_copy(update={"message": "computed locally"})

    def _blocked(self, alpha_id: str, checks: tuple[Check, ...]) -> Standing | None:
        """`_blocked_standing`. What the checks have shown goes into the ledger, so that its best set knows of it."""
        blocked = _blocked_standing(checks)
        values = {check.name: check.value for check in checks if check.value is not None}
        changes: dict[str, Any] = {
            name.lower(): values[name] for name in ("PROD_CORRELATION", "POWER_POOL_CORRELATION") if name in values
        }
        known = entry.failed if (entry := self._ledger.entry(alpha_id)) else []
        if blocked and blocked.state == "refused":
            failed = [check.name for check in checks if check.result == "FAIL" and not _is_allowance(check)]
            regular = [name for name in failed if name not in known and not name.startswith("POWER_POOL_")]
            changes["failed"] = [*known, *regular] if self._power_pool else failed
            if self._power_pool or bars_power_pool(failed):
                changes["power_pool"] = False
        elif known:
            lenient = EXCUSED if self._power_pool else ()  # a pass of these says nothing of the regular limits
            passed = {check.name for check in checks if check.result == "PASS" and check.name not in lenient}
            changes["failed"] = [name for name in known if name not in passed]
        if changes:
            self._ledger.update(alpha_id, **changes)
        return blocked

    async def _settle(self, alpha_id: str, reply: httpx.Response | None) -> Standing:
        """Only the alpha's own status proves success: a 201 is a beginning, and a 404 can mean either."""
        if reply is None or reply.status_code in (201, 303) or replies.retry_after(reply):
            await asyncio.sleep(min((reply and replies.retry_after(reply)) or 0.0, self._session.transport.pace))
            reply = await self._session.polled(f"{alpha_path(alpha_id)}/submit", VERDICT_PACES)
        verdict: Any = None if reply is None else body(reply)
        with reading(f"the submission of {alpha_id}"):
            given = replies.checks_of(verdict) if isinstance(verdict, dict) and "is" in verdict else ()
            checks = judge(given, power_pool=self._power_pool)
            blocked = self._blocked(alpha_id, checks)
            active = await self._as_submitted(alpha_id, 1 if blocked else READINGS)
        if active or reply is not None:
            self._folder.remove("submission")
        if active:
            with suppress(AgonAlphaError):  # keeps the ledger true, for whoever orders the next submissions offline
                self._account.enter([active])
                await self._account.pnl(alpha_id)
            return Standing(state="submitted", checks=() if blocked else checks, reply=verdict)
        if blocked:
            return blocked.model_copy(update={"reply": verdict})
        reason = "it is still deciding" if reply is None else replies.complaint(reply)
        return Standing(state="unsettled", message=f"BRAIN gave no verdict ({reason}).", reply=verdict)

    async def _as_submitted(self, alpha_id: str, readings: int) -> Json | None:
        for number in range(readings):
            await asyncio.sleep(self._session.transport.pace if number else 0)
            reply = await self._session.request("GET", alpha_path(alpha_id))
            if reply.status_code != 404 and _is_submitted(data := self._session.content(reply)):
                return dict(data)
        return None


def _is_excused(entry: LedgerEntry) -> bool:
    return entry.power_pool and bool(entry.failed) and set(entry.failed) <= set(EXCUSED)


def _is_submitted(alpha: Json) -> bool:
    return alpha.get("status") in ("ACTIVE", "DECOMMISSIONED")


def _is_allowance(check: Check) -> bool:
    """Whether the check counts the account's submissions of the day or the month, and so says nothing of the alpha."""
    return check.name.endswith("_SUBMISSION")


def _blocked_standing(checks: tuple[Check, ...]) -> Standing | None:
    """The standing of an alpha that these checks block, or None. An ERROR or the day's limit only delays it."""
    failed = [check.name for check in checks if check.result == "FAIL" and not _is_allowance(check)]
    spent = [check.name for check in checks if check.result == "FAIL" and _is_allowance(check)]
    erred = [check.name for check in checks if check.result == "ERROR"]
    if "ALREADY_SUBMITTED" in failed:
        return Standing(state="already submitted", checks=checks)
    if failed:
        return Standing(state="refused", message=f"It fails {', '.join(failed)}.", checks=checks)
    if spent:
        message = f"The account's submissions for today are spent ({', '.join(spent)})."
        return Standing(state="unsettled", message=message, checks=checks)
    if erred:
        return Standing(state="unsettled", message=f"BRAIN could not run {', '.join(erred)}.", checks=checks)
    return None
