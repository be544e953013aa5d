"""Each completed node again: its place in the chain of ancestry, its audits, and its admission to the library.

What only a simulator or a second reader can say is taken from the journal. All else is computed anew.
"""

import asyncio
import multiprocessing
from bisect import bisect_left
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import lru_cache
from itertools import accumulate, repeat
from pathlib import Path

from agonalpha.analysis.caveats import has_earlier_method
from agonalpha.daemon.acceptance import summarise_winner
from agonalpha.daemon.setups import Setup, read_setups
from agonalpha.journal.recorded import AbsentRole, DepartureError, RecordedContext
from agonalpha.store.reader import Reader
from agonalpha.store.records import NodeRow
from agonalpha.verify.outcome import Outcome
from agonalpha.verify.resimulate import UNREPEATABLE
from roles.artifact import Artifact, Report, Review
from roles.library import rejection_reason
from roles.objective import objective_of
from roles.reviewers import integrity
from roles.reviewers.base import review
from scheduler.lineage import lineage
from sim_adapters.base_model import digest
from sim_adapters.local.pool import cores

NODES_A_PROCESS = 250
"""Fewer than this are audited sooner than another process starts."""


class _Auditor:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._rows = {row.id: row for row in reader.nodes("done")}
        self._parents = {node: row.parent for node, row in self._rows.items()}
        self._setups = read_setups(reader)
        self._library = reader.library()
        settled = (
            (self._rows[each.name].settled or 0) if each.name in self._rows else 0 for each in self._library.history
        )
        self._replaced = {each.replaces for each in self._library.history}
        self._accepted_at = list(accumulate(settled, max))
        self._artifact = lru_cache(maxsize=32)(self._read)

    def _read(self, node: str) -> tuple[Artifact, str]:
        """With the hash of the report as it is now."""
        row = self._reader.frozen(node)
        if not row or not row.review:
            raise LookupError(f"node {node} has no report or no review")
        artifact = Artifact(Report.model_validate_json(row.report), Review.model_validate_json(row.review))
        return artifact, digest(row.report)

    async def audit(self, node: str) -> tuple[list[str], bool]:
        """A node's problems, and whether it is of an earlier version and today's audits judge it differently."""
        row, (artifact, report_hash) = self._rows[node], self._artifact(node)
        above = [self._artifact(each) for each in lineage(node, self._parents)[:-1]]
        ancestors, report, stored = [each for each, _ in above], artifact.report, artifact.review
        setup = next(each for each in reversed(self._setups) if each.first_event < (row.settled or 0))
        context = RecordedContext(self._reader, artifact, node, self._library)
        faults = {
            "its review names the hash of another report": stored.report_hash != report_hash,
            "its report names another node or another parent": (report.node, report.parent) != (node, row.parent),
            f"its report does not name the hash of its parent {row.parent}'s report": (
                report.parent_hash != (above[-1][1] if above else None)
            ),
            "the tree lists other results than its report and review": not _listed_rightly(row, artifact),
        }
        found = [fault for fault, holds in faults.items() if holds]
        try:
            judged = await self._judge(row, context, artifact, report_hash, ancestors, setup)
        except DepartureError as departure:
            judged = [f"its audits cannot be run again, because {departure}"]
        differs = bool(judged) and not setup.is_current
        if differs:  # whatever the rules were, its evidence must be the journal's
            altered = integrity.audit_evidence(
                context, report, setup.platform.settings, objective_of(setup.platform.settings)
            )
            judged = [] if artifact.fabricated else [finding.message.rstrip(".") for finding in altered]
        return [f"Node {node}: {fault}." for fault in (*found, *judged)], differs

    async def _judge(
        self,
        row: NodeRow,
        context: RecordedContext,
        artifact: Artifact,
        report_hash: str,
        ancestors: Sequence[Artifact],
        setup: Setup,
    ) -> list[str]:
        """Where today's audits and rules of admission come to another result than the stored one."""
        report, stored = artifact.report, artifact.review
        reviewer = AbsentRole(stored.reviewer) if "reviewer" in stored.audits else None
        again = await review(
            context, report, report_hash, setup.platform, objective_of(setup.platform.settings), ancestors, reviewer
        )
        pnl = found.pnl if report.winner and (found := context.recorded(report.winner.alpha)) else None
        library = self._library.as_it_was(bisect_left(self._accepted_at, row.settled or 0))
        rules, admitted = setup.config.tournament_rules, row.accepted or row.id in self._replaced
        replace = bool(rules.replace and setup.is_current)
        rejection = rejection_reason(artifact, pnl, ancestors, library, rules.max_correlation, replace)
        faults = {
            _departure(stored, again): (stored.verdict, stored.findings) != (again.verdict, again.findings),
            f"it was accepted, but {rejection}": bool(admitted and rejection),
            "it was not accepted, though nothing speaks against it": not admitted and not rejection,
        }
        return [fault for fault, holds in faults.items() if holds]


def _departure(stored: Review, again: Review) -> str:
    odd = [finding.message.rstrip(".") for finding in again.findings if finding not in stored.findings]
    return f"its verdict is {stored.verdict}, and run again the audits give {again.verdict} with " + (
        f"a new finding: {odd[0]}" if odd else f"{len(again.findings)} of its {len(stored.findings)} findings"
    )


def _listed_rightly(row: NodeRow, artifact: Artifact) -> bool:
    winner = artifact.report.winner
    listed = row.score, row.verdict, row.expression, row.winner
    return listed == (
        artifact.score,
        artifact.review.verdict,
        winner and winner.alpha.expression,
        summarise_winner(artifact),
    )


def _audit(folder: Path, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """The problems of these nodes, and the nodes of an earlier version whose audits cannot be repeated."""
    outcome, unrepeated = Outcome("audits"), list[str]()

    async def each(auditor: _Auditor) -> None:
        for node in names:
            with outcome.reading(f"Node {node}"):
                problems, differs = await auditor.audit(node)
                outcome.problems += problems
                unrepeated.extend([node] * differs)

    with closing(Reader(folder).snapshot()) as reader:
        asyncio.run(each(_Auditor(reader)))
    return outcome.problems, unrepeated


def check_audits(reader: Reader, outcome: Outcome) -> None:
    """Audit every completed node again, in several processes if there are many."""
    parents = {row.id: row.parent for row in reader.outline() if row.status == "done"}
    names = sorted(parents, key=lambda node: lineage(node, parents))  # so that a node's ancestors have just been read
    outcome.checked = f"{len(names):,} nodes: ancestry, audits and admission"
    processes = min(cores(), len(names) // NODES_A_PROCESS)
    if processes < 2:
        results = [_audit(reader.folder, names)]
    else:
        size = -(-len(names) // processes)
        with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
            shares = (names[start : start + size] for start in range(0, len(names), size))
            results = list(pool.map(_audit, repeat(reader.folder), shares))
    outcome.problems += [problem for problems, _ in results for problem in problems]
    if count := sum(len(unrepeated) for _, unrepeated in results):
        outcome.notes.append(
            f"The warnings or the admission of {count:,} nodes cannot be repeated, because an earlier version judged "
            "them by other rules. Their ancestry and evidence were checked."
        )
    if has_earlier_method(reader.meta()):
        outcome.notes.append(UNREPEATABLE)
