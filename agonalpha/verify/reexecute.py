"""Run a stored run's nodes again from their journals. No simulator and no model is asked, and nothing is written.

The tournament and the audits are computed anew, and a model's replies are read anew. A proposer that calls no model
answers from the record, because what it saw of the run's memory has moved on.
"""

from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from agonalpha.daemon.setups import Setup, pinned_setups, read_setups
from agonalpha.daemon.steering import steer_of
from agonalpha.journal.recorded import AbsentRole, DepartureError, RecordedContext
from agonalpha.store.reader import Reader
from agonalpha.store.records import Json, NodeRow
from roles.artifact import Artifact
from roles.library import Library
from roles.objective import objective_of
from roles.pipeline import Pipeline
from scheduler.lineage import lineage
from scheduler.replay import Difference
from sim_adapters.errors import StopError


async def reexecute(folder: Path) -> tuple[int, Difference | None]:
    """How many completed nodes arrive at their stored report and verdict, and the first that does not.

    A node that an earlier version of the pipeline made may take another path today. It is then only not counted.
    """
    with closing(Reader(folder)) as reader:
        setups, texts = read_setups(reader), reader.meta().get("texts", {})
        if not setups:
            raise StopError(f"{folder} was made from a log, so it has no journal to execute.")
        artifact = lru_cache(maxsize=128)(reader.artifact)
        rows = sorted(reader.nodes("done"), key=lambda row: row.settled or 0)
        parents, library = {row.id: row.parent for row in rows}, reader.library()
        pinned = pinned_setups(reader, parents)
        count = 0
        for row in rows:
            before = [each for each in setups if each.first_event < (row.settled or 0)]
            spanned = [each for each in before if each.first_event >= pinned.get(row.id, before[-1]).first_event]
            artifacts = [found for node in lineage(row.id, parents) if (found := artifact(node))]
            try:
                await _run_again(reader, row, artifacts, spanned, texts, library)
                count += 1
            except DepartureError as departure:
                if spanned[0].is_current:
                    message = f"node {row.id} was run again, and {departure}"
                    return count, Difference(row.settled or 0, "execute", row.id, None, None, message)
        return count, None


async def _run_again(
    reader: Reader, row: NodeRow, artifacts: list[Artifact], spanned: list[Setup], texts: Json, library: Library
) -> None:
    """`spanned` are the setups that the node has worked under. A role that changed among them is not run anew."""
    *ancestors, stored = artifacts
    setup, config = spanned[0], spanned[0].config
    roles = {
        role: section.build(texts[role])
        for role in {call.request.role for call in reader.calls(row.id)}
        if (section := getattr(config, role)).models and all(getattr(each.config, role) == section for each in spanned)
    }
    proposer = roles.get("proposer") or AbsentRole(stored.report.proposer)
    reviewer = roles.get("reviewer") or (
        AbsentRole(stored.review.reviewer) if "reviewer" in stored.review.audits else None
    )
    platform = replace(setup.platform, name=stored.report.platform)
    pipeline = Pipeline(
        platform,
        config.tournament_rules,
        objective_of(platform.settings),
        proposer,
        reviewer,
        config.remembers,
        stored.report.added is not None,
    )
    context = RecordedContext(reader, stored, row.id, library, config.seed, "details" in setup.capabilities, roles)
    again = await pipeline.run(context, ancestors, steer_of(row, ancestors, config.limits))
    if again.review != stored.review:
        raise DepartureError(f"its review differs: the verdict was {stored.review.verdict}, now {again.review.verdict}")
