"""The review of a frozen report: every audit that code can decide, then the configured reviewer's, if there is one."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from roles.artifact import Artifact, Finding, Report, Review, Winner
from roles.context import Context
from roles.objective import Objective
from roles.reviewers import citations, integrity, warnings
from roles.step_id import READING
from sim_adapters.protocol import Platform


class Reviewer(Protocol):
    """A second reader of reports, for `search(reviewer=...)`. It adds to code's audits and cannot overrule them."""

    @property
    def name(self) -> str:
        """Recorded in each review."""

    @property
    def reruns(self) -> int:
        """The most simulations that one review may pay for."""

    async def review(
        self, context: Context, report: Report, platform: Platform, ancestors: Sequence[Artifact]
    ) -> Sequence[Finding]:
        """Look for faults in a report that has a winner and has passed the audits of code.

        Args:
            context: Journals the reviewer's own effects, and simulates for it.
            report: The frozen report.
            platform: The simulator's fields, operators and settings.
            ancestors: The node's lineage, parent last, for checking a figure that the prose cites.

        Returns:
            The findings. A verified one about integrity sets the node's score to 0.

        Raises:
            AgonAlphaError: The review cannot be made now. The report is kept, and is reviewed on the next try.
        """


async def review(
    context: Context,
    report: Report,
    report_hash: str,
    platform: Platform,
    objective: Objective,
    ancestors: Sequence[Artifact],
    reviewer: Reviewer | None = None,
) -> Review:
    """Audit a report, and give the verdict. `reviewer` reads it too, unless code has already found it fabricated."""
    audits: dict[str, Iterable[Finding]] = {
        "evidence": (altered := list(integrity.audit_evidence(context, report, platform.settings, objective))),
        "figures": citations.audit_figures(report, ancestors),
        "meaning": integrity.audit_meaning(report),
    }
    if report.winner and not altered:
        audits |= await _audit_winner(context, report, report.winner)
    findings = [finding for found in audits.values() for finding in found]
    ran, reader = list(audits), "builtin"
    if reviewer and report.winner and not _fabricated(findings):

        async def read() -> list[Finding]:
            return list(await reviewer.review(context, report, platform, ancestors))

        said = {finding.dimension for finding in findings} & {"constant", "regime", "redundancy"}
        second = await context.step(READING, report_hash, list[Finding], read)
        findings += [finding for finding in second if finding.dimension not in said]
        ran, reader = [*ran, "reviewer"], reviewer.name
    return Review(
        node=report.node,
        report_hash=report_hash,
        reviewer=reader,
        verdict="fabricated" if _fabricated(findings) else "warn" if findings else "pass",
        audits=tuple(ran),
        findings=tuple(findings),
    )


def _fabricated(findings: Sequence[Finding]) -> bool:
    return any(finding.verified and finding.dimension == "integrity" for finding in findings)


async def _audit_winner(context: Context, report: Report, winner: Winner) -> dict[str, Iterable[Finding]]:
    audits: dict[str, Iterable[Finding]] = {}
    record = winner.evidence.record
    if (fresh := await context.confirm("review/confirm", record)) is not None:
        found = integrity.differences(record, fresh)
        audits["re-execution"] = [integrity.violation(f"Run again, the winner differs in {found}.")] if found else []
    if (leaks := await context.look_ahead("review/look-ahead", winner.alpha)) is not None:
        audits["look-ahead"] = [integrity.violation(f"The alpha looks ahead: {leak}") for leak in leaks]
    pnl = (await context.details(winner.alpha)).pnl
    assert pnl
    return audits | {
        "sign": warnings.audit_sign(report, winner),
        "constant": warnings.audit_constants(report, winner),
        "regime": warnings.audit_regime(winner, pnl),
        "redundancy": warnings.audit_redundancy(pnl, await context.library("review/library")),
    }
