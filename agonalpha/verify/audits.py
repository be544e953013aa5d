"""Each completed node again: its place in the chain of ancestry, its audits, and its admission to the library.

What only a simulator or a second reader can say is taken from the journal. All else is computed anew.
"""

import asyncio
import json
import multiprocessing
from bisect import bisect_left
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache
from itertools import accumulate, repeat
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Row, RowMapping, bindparam, select

from agonalpha.daemon.resume import read_setups
from agonalpha.store.reader import Reader
from agonalpha.store.schema import nodes, steps
from agonalpha.verify.outcome import Outcome, snapshot
from roles.artifact import Artifact, Evidence, Finding, Report, Review
from roles.context import Simulation
from roles.library import Library, rejection_reason
from roles.reviewers.base import review
from sim_adapters.base_model import digest
from sim_adapters.keys import request_key
from sim_adapters.local.pool import cores
from sim_adapters.records import Alpha, Record, Result

NODES_A_PROCESS = 250
"""Fewer than this are audited sooner than another process starts."""

_FINDINGS = TypeAdapter(list[Finding])
_STEPS = select(steps).where(steps.c.node == bindparam("node"), steps.c.state == "result")


class _Journaled:
    """The part of a `Context` that a review uses, answered from the journal."""

    def __init__(self, reader: Reader, node: str, library: Library) -> None:
        self._reader = reader
        self._library = library
        own = reader.connection.execute(_STEPS, {"node": node}).mappings().all()
        self._answers: dict[str, str] = {step["name"]: step["result"] for step in own}
        self._paid = {step["request"]: step for step in own if step["simulations"]}
        self._found: dict[str, Simulation | None] = {}

    def recorded(self, alpha: Alpha) -> Simulation | None:
        request = request_key(alpha)
        if request not in self._found:
            self._found[request] = self._simulation(self._paid.get(request) or self._reader.paid_step(request))
        return self._found[request]

    def _simulation(self, step: RowMapping | None) -> Simulation | None:
        if not step or step["state"] != "result":
            return None
        source, record = f"{step['node']}/{step['name']}", Record.model_validate_json(step["result"])
        return Simulation(Evidence(origin="cached", source=source, record=record), self._reader.pnl(step))

    async def details(self, alpha: Alpha) -> Result:
        found = self.recorded(alpha)
        assert found
        return found.result

    async def confirm(self, name: str, record: Record) -> Record | None:
        return Record.model_validate_json(self._answers[name]) if name in self._answers else None

    async def look_ahead(self, name: str, alpha: Alpha) -> list[str] | None:
        return json.loads(self._answers[name]) if name in self._answers else None

    async def library(self, name: str) -> Library:
        return self._library.as_it_was(int(self._answers[name]))

    async def step(self, name: str, *_: object) -> list[Finding]:
        return _FINDINGS.validate_json(self._answers[name])


class _Auditor:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._rows = {row.id: row for row in reader.connection.execute(select(nodes).filter_by(status="done"))}
        self._setups = read_setups(reader)
        self._library = reader.library()
        settled = (self._rows[each.name].settled if each.name in self._rows else 0 for each in self._library)
        self._shelved = list(accumulate(settled, max))
        self._artifact = lru_cache(maxsize=32)(self._read)

    def _read(self, node: str) -> tuple[Artifact, str]:
        """With the hash of the report as it is now."""
        row = self._reader.frozen(node)
        if not row or not row["review"]:
            raise LookupError(f"node {node} has no report or no review")
        artifact = Artifact(Report.model_validate_json(row["report"]), Review.model_validate_json(row["review"]))
        return artifact, digest(row["report"])

    async def audit(self, node: str) -> list[str]:
        row, (artifact, report_hash) = self._rows[node], self._artifact(node)
        above = [self._artifact(each) for each in _lineage(node, self._rows)[:-1]]
        ancestors, report, stored = [each for each, _ in above], artifact.report, artifact.review
        setup = next(each for each in reversed(self._setups) if each.first_event < row.settled)
        context: Any = _Journaled(self._reader, node, self._library)
        reviewer: Any = "reviewer" in stored.audits and SimpleNamespace(name=stored.reviewer)
        again = await review(
            context, report, report_hash, setup.platform, setup.config.objective, ancestors, reviewer or None
        )
        pnl = found.pnl if report.winner and (found := context.recorded(report.winner.alpha)) else None
        library = self._library.as_it_was(bisect_left(self._shelved, row.settled))
        against = rejection_reason(artifact, pnl, ancestors, library, setup.config.tournament.max_correlation)
        faults = {
            "its review names the hash of another report": stored.report_hash != report_hash,
            "its report names another node or another parent": (report.node, report.parent) != (node, row.parent),
            f"its report does not name the hash of its parent {row.parent}'s report": (
                report.parent_hash != (above[-1][1] if above else None)
            ),
            _departure(stored, again): (stored.verdict, stored.findings) != (again.verdict, again.findings),
            "the tree lists other results than its report and review": not _listed_rightly(row, artifact),
            f"it was accepted, but {against}": bool(row.accepted and against),
            "it was not accepted, though nothing speaks against it": not row.accepted and not against,
        }
        return [f"Node {node}: {fault}." for fault, found in faults.items() if found]


def _departure(stored: Review, again: Review) -> str:
    odd = [finding.message.rstrip(".") for finding in again.findings if finding not in stored.findings]
    return f"its verdict is {stored.verdict}, and run again the audits give {again.verdict} with " + (
        f"a new finding: {odd[0]}" if odd else f"{len(again.findings)} of its {len(stored.findings)} findings"
    )


def _listed_rightly(row: Row[Any], artifact: Artifact) -> bool:
    winner = artifact.report.winner
    if (row.score, row.verdict) != (artifact.score, artifact.review.verdict):
        return False
    if not winner or artifact.fabricated:
        return row.winner is None
    return bool(
        row.expression == winner.alpha.expression
        and row.winner["request"] == request_key(winner.alpha)
        and row.winner["settings"] == winner.alpha.settings.model_dump(mode="json")
        and row.winner["metrics"] == winner.evidence.record.metrics.model_dump()
    )


def _lineage(node: str, rows: dict[str, Any]) -> list[str]:
    found: list[str] = []
    while node in rows and node not in found:
        found.insert(0, node)
        node = rows[node].parent
    return found


def _audit(folder: Path, names: Sequence[str]) -> list[str]:
    outcome = Outcome("audits")

    async def each(auditor: _Auditor) -> None:
        for node in names:
            with outcome.reading(f"Node {node}"):
                outcome.problems += await auditor.audit(node)

    with snapshot(folder) as reader:
        asyncio.run(each(_Auditor(reader)))
    return outcome.problems


def check_audits(reader: Reader, outcome: Outcome) -> None:
    done = select(nodes.c.id, nodes.c.parent).filter_by(status="done")
    rows = {row.id: row for row in reader.connection.execute(done)}
    names = sorted(rows, key=lambda node: _lineage(node, rows))  # so that a node's ancestors have just been read
    outcome.checked = f"{len(names):,} nodes: ancestry, audits and admission"
    processes = min(cores(), len(names) // NODES_A_PROCESS)
    if processes < 2:
        outcome.problems += _audit(reader.folder, names)
        return
    size = -(-len(names) // processes)
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        shares = (names[start : start + size] for start in range(0, len(names), size))
        outcome.problems += [each for found in pool.map(_audit, repeat(reader.folder), shares) for each in found]
