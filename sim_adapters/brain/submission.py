"""Submits alphas to BRAIN. That cannot be undone, so they go one at a time and after fresh checks."""

import asyncio
from contextlib import suppress
from typing import Any

import httpx
from pydantic import BaseModel

from sim_adapters.brain import replies
from sim_adapters.brain.account import Account, alpha_path
from sim_adapters.brain.replies import Json, body, reading
from sim_adapters.brain.session import Session
from sim_adapters.brain.transport import UnansweredError
from sim_adapters.errors import AgonAlphaError
from sim_adapters.records import Check, Standing
from sim_adapters.scoring.self_correlation import Entry, self_correlation

CHECK_PACES = 60
VERDICT_PACES = 180
READINGS = 6
_DAILY_LIMIT = "REGULAR_SUBMISSION"


class _PendingSubmission(BaseModel):
    """Written before a submission is sent, and removed when it has ended."""

    alpha: str


class Submitter:
    """Checks and submits an account's alphas, never twice, even across crashes and processes."""

    def __init__(self, session: Session, account: Account) -> None:
        self._session, self._account, self._folder = session, account, session.folder

    async def standing(self, alpha_id: str) -> Standing:
        """Run BRAIN's checks anew. If it is slow to give the self-correlation, that is computed here."""
        data = await self._session.get(alpha_path(alpha_id))
        with reading(f"the alpha {alpha_id}"):
            checks = replies.checks_of(data)
            if _is_submitted(data):
                return Standing(state="already submitted", checks=checks)
            reply = await self._session.polled(f"{alpha_path(alpha_id)}/check", CHECK_PACES)
            if reply is not None:
                checks = replies.checks_of(self._session.content(reply))
            if blocked := _blocked_standing(checks):
                return blocked
            if not any(check.name == "SELF_CORRELATION" and check.result != "PENDING" for check in checks):
                pnl = replies.pnl_of(await self._account.recordset(alpha_id, "pnl"))
                ours = self_correlation(Entry(alpha_id, data["is"]["sharpe"], pnl), await self._account.pool())
                ours = ours.model_copy(update={"message": "computed locally"})
                checks = (*(check for check in checks if check.name != ours.name), ours)
        return _blocked_standing(checks) or Standing(state="ready", checks=checks)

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

    async def _settle(self, alpha_id: str, reply: httpx.Response | None) -> Standing:
        """Only the alpha's own status proves success: a 201 is a beginning, and a 404 can mean either."""
        if reply is None or reply.status_code in (201, 303) or replies.retry_after(reply):
            await asyncio.sleep(min((reply and replies.retry_after(reply)) or 0.0, self._session.transport.pace))
            reply = await self._session.polled(f"{alpha_path(alpha_id)}/submit", VERDICT_PACES)
        verdict: Any = None if reply is None else body(reply)
        with reading(f"the submission of {alpha_id}"):
            checks = replies.checks_of(verdict) if isinstance(verdict, dict) and "is" in verdict else ()
            blocked = _blocked_standing(checks)
            active = await self._became_active(alpha_id, 1 if blocked else READINGS)
        if active or reply is not None:
            self._folder.remove("submission")
        if active:
            with suppress(AgonAlphaError):
                await self._account.pool()  # keeps the cache true, for whoever orders the next submissions offline
            return Standing(state="submitted", checks=() if blocked else checks, reply=verdict)
        if blocked:
            return blocked.model_copy(update={"reply": verdict})
        reason = "it is still deciding" if reply is None else replies.complaint(reply)
        return Standing(state="unsettled", message=f"BRAIN gave no verdict ({reason}).", reply=verdict)

    async def _became_active(self, alpha_id: str, readings: int) -> bool:
        for number in range(readings):
            await asyncio.sleep(self._session.transport.pace if number else 0)
            reply = await self._session.request("GET", alpha_path(alpha_id))
            if reply.status_code != 404 and _is_submitted(self._session.content(reply)):
                return True
        return False


def _is_submitted(alpha: Json) -> bool:
    return alpha.get("status") in ("ACTIVE", "DECOMMISSIONED")


def _blocked_standing(checks: tuple[Check, ...]) -> Standing | None:
    """The standing of an alpha that these checks block, or None. An ERROR or the day's limit only delays it."""
    failed = [check.name for check in checks if check.result == "FAIL"]
    erred = [check.name for check in checks if check.result == "ERROR"]
    if "ALREADY_SUBMITTED" in failed:
        return Standing(state="already submitted", checks=checks)
    if failed == [_DAILY_LIMIT]:
        return Standing(state="unsettled", message="The account's submissions for today are spent.", checks=checks)
    if failed:
        return Standing(state="refused", message=f"It fails {', '.join(failed)}.", checks=checks)
    if erred:
        return Standing(state="unsettled", message=f"BRAIN could not run {', '.join(erred)}.", checks=checks)
    return None
