"""The review of a frozen report: every audit that code can decide, then the configured reviewer's, if there is one."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from roles.artifact import Artifact, Finding, Report, Review, Winner
from roles.context import Context
from roles.reviewers import integrity, warnings
from sim_adapters.protocol import Platform


class Reviewer(Protocol):
    """A second reader. It adds to the audits of code and cannot overrule them."""

    @property
    def name(self) -> str:
        """Recorded in each review."""

    @property
    def reruns(self) -> int:
        """The most simulations that one review may pay for."""

    async def review(
        self, context: Context, report: Report, platform: Platform, ancestors: Sequence[Artifact]
    ) -> Sequence[Finding]:
        """The ancestors are for checking a figure that the prose cites. A model is not shown them."""


async def review(
    context: Context,
    report: Report,
    report_hash: str,
    platform: Platform,
    ancestors: Sequence[Artifact],
    reviewer: Reviewer | None = None,
) -> Review:
    audits: dict[str, Iterable[Finding]] = {
        "evidence": (altered := list(integrity.evidence(context, report, platform.settings))),
        "figures": integrity.figures(report, ancestors),
        "meaning": integrity.meaning(report),
    }
    if report.winner and not altered:
        audits |= await _audit_winner(context, report, report.winner)
    findings = [finding for found in audits.values() for finding in found]
    ran, reader = list(audits), "builtin"
    if reviewer and report.winner and not _fabricated(findings):

        async def read() -> list[Finding]:
            return list(await reviewer.review(context, report, platform, ancestors))

        said = {finding.dimension for finding in findings} & {"constant", "regime", "redundancy"}
        second = await context.step("review/reviewer", report_hash, list[Finding], read)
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
        audits["re-execution"] = [integrity.verified(f"Run again, the winner differs in {found}.")] if found else []
    if (leaks := await context.look_ahead("review/look-ahead", winner.alpha)) is not None:
        audits["look-ahead"] = [integrity.verified(f"The alpha looks ahead: {leak}") for leak in leaks]
    pnl = (await context.details(winner.alpha)).pnl
    assert pnl
    return audits | {
        "sign": warnings.sign(report, winner),
        "constant": warnings.constants(report, winner),
        "regime": warnings.regime(winner, pnl),
        "redundancy": warnings.redundancy(pnl, await context.library("review/library")),
    }
