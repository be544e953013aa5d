"""A node's trials as vertices of the scheduler's graph, from its report and its journal."""

import zlib
from collections.abc import Iterator
from dataclasses import replace

from agonalpha.journal.context import NodeContext
from agonalpha.journal.history import NodeHistory, request_text
from agonalpha.journal.recorded import RecordedContext
from roles.artifact import NEW_IDEA, Artifact, Trial
from roles.gate import alpha_of
from roles.portfolio.selection import LEAST_GAIN
from roles.reviewers.integrity import differences
from roles.step_id import CONFIRMATION, LOOK_AHEAD, StepId
from roles.tournament.memory_update import recorded_gains
from scheduler.graph import Growth, Vertex
from scheduler.likeness import signature_of
from sim_adapters.fastexpr import ordered, parse, subexpressions
from sim_adapters.records import Alpha, Record


def recorded_vertices(context: NodeContext | RecordedContext, artifact: Artifact) -> Iterator[tuple[Vertex, Alpha]]:
    """The trials that the node paid for, each with its alpha, but with no margin or signature yet.

    Those of a fabricated report, degenerate books and alphas that failed their audit are left out.
    """
    trials = () if artifact.fabricated else artifact.report.trials
    gains = recorded_gains(context, trials)
    for trial in trials:
        step = StepId.of(context.node, trial.id)
        if not trial.evidence or StepId.parse(trial.evidence.source).with_action("") != step:
            continue
        settings = trial.evidence.record.alpha.settings
        simulation = context.recorded(alpha := alpha_of(trial.candidate, settings))
        record = simulation.evidence.record if simulation else None
        if record and not record.degenerate and not _failed_audit(context, step, record):
            parts = {zlib.crc32(part.key.encode()) for part in subexpressions(ordered(parse(alpha.expression)))}
            yield Vertex(str(step), _origin(step.node, trial), gains[trial.id], 0.0, tuple(sorted(parts))), alpha


async def measure_growth(context: NodeContext, artifact: Artifact) -> Growth:
    """What a reviewed node brings to the graph, against the portfolio as it is now. Nothing is paid for."""
    portfolio, vertices = context.portfolio, []
    for vertex, alpha in recorded_vertices(context, artifact):
        signature, margin = None, 0.0
        if portfolio.basis.stock_level or ((simulation := context.recorded(alpha)) and simulation.pnl):
            profile = await portfolio.basis.profile(alpha)
            signature = signature_of(profile) if profile.any() else None
        if vertex.quality >= LEAST_GAIN:
            margin = max(0.0, round(vertex.quality - portfolio.threshold(alpha, context.memory.knowledge.trials), 2))
        vertices.append(replace(vertex, margin=margin, signature=signature))
    members = (lead.observation.step.with_action("") for lead in context.memory.knowledge.members)
    return Growth(tuple(vertices), tuple(map(str, members)))


def _origin(node: str, trial: Trial) -> str | None:
    if trial.revises:
        return f"{node}/{trial.revises}"
    return None if trial.candidate.derives_from == NEW_IDEA else trial.candidate.derives_from


def _failed_audit(history: NodeHistory, step: StepId, record: Record) -> bool:
    request = request_text([record.alpha])
    fresh = history.answer(step.with_action(CONFIRMATION).name, request, Record)
    leaks = history.answer(step.with_action(LOOK_AHEAD).name, request, list[str])
    return bool(leaks or (fresh and differences(record, fresh)))
