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

from agonalpha.daemon.acceptance import summarise_winner
from agonalpha.daemon.setups import read_setups
from agonalpha.journal.recorded import AbsentRole, RecordedContext
from agonalpha.store.reader import Reader
from agonalpha.store.records import NodeRow
from agonalpha.verify.outcome import Outcome
from roles.artifact import Artifact, Report, Review
from roles.library import rejection_reason
from roles.objective import objective_of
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
        settled = ((self._rows[each.name].settled or 0) if each.name in self._rows else 0 for each in self._library)
        self._accepted_at = list(accumulate(settled, max))
        self._artifact = lru_cache(maxsize=32)(self._read)

    def _read(self, node: str) -> tuple[Artifact, str]:
        """With the hash of the report as it is now."""
        row = self._reader.frozen(node)
        if not row or not row.review:
            raise LookupError(f"node {node} has no report or no review")
        artifact = Artifact(Report.model_validate_json(row.report), Review.model_validate_json(row.review))
        return artifact, digest(row.report)

    async def audit(self, node: str) -> list[str]:
        row, (artifact, report_hash) = self._rows[node], self._artifact(node)
        above = [self._artifact(each) for each in lineage(node, self._parents)[:-1]]
        ancestors, report, stored = [each for each, _ in above], artifact.report, artifact.review
        setup = next(each for each in reversed(self._setups) if each.first_event < (row.settled or 0))
        context = RecordedContext(self._reader, artifact, node, self._library)
        reviewer = AbsentRole(stored.reviewer) if "reviewer" in stored.audits else None
        again = await review(
            context, report, report_hash, setup.platform, objective_of(setup.platform.settings), ancestors, reviewer
        )
        pnl = found.pnl if report.winner and (found := context.recorded(report.winner.alpha)) else None
        library = self._library.as_it_was(bisect_left(self._accepted_at, row.settled or 0))
        rejection = rejection_reason(artifact, pnl, ancestors, library, setup.config.tournament.max_correlation)
        faults = {
            "its review names the hash of another report": stored.report_hash != report_hash,
            "its report names another node or another parent": (report.node, report.parent) != (node, row.parent),
            f"its report does not name the hash of its parent {row.parent}'s report": (
                report.parent_hash != (above[-1][1] if above else None)
            ),
            _departure(stored, again): (stored.verdict, stored.findings) != (again.verdict, again.findings),
            "the tree lists other results than its report and review": not _listed_rightly(row, artifact),
            f"it was accepted, but {rejection}": bool(row.accepted and rejection),
            "it was not accepted, though nothing speaks against it": not row.accepted and not rejection,
        }
        return [f"Node {node}: {fault}." for fault, found in faults.items() if found]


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


def _audit(folder: Path, names: Sequence[str]) -> list[str]:
    outcome = Outcome("audits")

    async def each(auditor: _Auditor) -> None:
        for node in names:
            with outcome.reading(f"Node {node}"):
                outcome.problems += await auditor.audit(node)

    with closing(Reader(folder).snapshot()) as reader:
        asyncio.run(each(_Auditor(reader)))
    return outcome.problems


def check_audits(reader: Reader, outcome: Outcome) -> None:
    """Audit every completed node again, in several processes if there are many."""
    parents = {row.id: row.parent for row in reader.outline() if row.status == "done"}
    names = sorted(parents, key=lambda node: lineage(node, parents))  # so that a node's ancestors have just been read
    outcome.checked = f"{len(names):,} nodes: ancestry, audits and admission"
    processes = min(cores(), len(names) // NODES_A_PROCESS)
    if processes < 2:
        outcome.problems += _audit(reader.folder, names)
        return
    size = -(-len(names) // processes)
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        shares = (names[start : start + size] for start in range(0, len(names), size))
        outcome.problems += [each for found in pool.map(_audit, repeat(reader.folder), shares) for each in found]
