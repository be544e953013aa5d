"""Each completed node again: its place in the chain of ancestry, its audits, and its admission to the library.

What only a simulator or a second reader can say is taken from the journal. All else is computed anew.
"""

import asyncio
import gc
import multiprocessing
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache, lru_cache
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
"""How many a process audits at a time. Fewer are audited sooner than it starts."""

_Found = tuple[list[str], int]
"""The problems of some nodes, and how many are of an earlier version whose audits cannot be repeated."""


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

    def audit(self, names: Sequence[str]) -> _Found:
        """Audit these nodes."""

        async def each() -> _Found:
            outcome, unrepeated = Outcome("audits"), 0
            for node in names:
                with outcome.reading(f"Node {node}"):
                    problems, differs = await self._audit(node)
                    outcome.problems += problems
                    unrepeated += differs
            return outcome.problems, unrepeated

        return asyncio.run(each())

    async def _audit(self, node: str) -> tuple[list[str], bool]:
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


@cache
def _auditor_of_worker(folder: Path) -> _Auditor:
    gc.disable()  # Records are many objects and no cycles.
    return _Auditor(Reader(folder).snapshot())


def _audit_in_worker(folder: Path, names: Sequence[str]) -> _Found:
    return _auditor_of_worker(folder).audit(names)


class Audits:
    """Audits every completed node again. If there are many, other processes begin at once, until `exits` is closed."""

    def __init__(self, reader: Reader, exits: ExitStack) -> None:
        self._reader, self._exits = reader, exits
        self._begun: tuple[int, Iterator[_Found]] | None = None
        with suppress(Exception):  # `check` meets it again, and reports it.
            self._begun = self._begin()

    def _begin(self) -> tuple[int, Iterator[_Found]]:
        parents = {row.id: row.parent for row in self._reader.outline() if row.status == "done"}
        names = sorted(parents, key=lambda node: lineage(node, parents))  # so that ancestors have just been read
        processes = min(cores(), len(names) // NODES_A_PROCESS)
        if processes < 2:
            return len(names), (_Auditor(self._reader).audit(share) for share in [names])
        pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"))
        self._exits.callback(pool.shutdown, cancel_futures=True)
        shares = (names[start : start + NODES_A_PROCESS] for start in range(0, len(names), NODES_A_PROCESS))
        return len(names), pool.map(_audit_in_worker, repeat(self._reader.folder), shares)

    def check(self, outcome: Outcome) -> None:
        """Wait for the audits, and name every node that fails one."""
        nodes, results = self._begun or self._begin()
        outcome.checked, unrepeated = f"{nodes:,} nodes: ancestry, audits and admission", 0
        for problems, count in results:
            outcome.problems += problems
            unrepeated += count
        if unrepeated:
            outcome.notes.append(
                f"The warnings or the admission of {unrepeated:,} nodes cannot be repeated, because an earlier version "
                "judged them by other rules. Their ancestry and evidence were checked."
            )
        if has_earlier_method(self._reader.meta()):
            outcome.notes.append(UNREPEATABLE)
