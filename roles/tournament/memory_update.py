"""How a pipeline reports its results to the run's memory and portfolio."""

from collections.abc import Sequence

from roles.artifact import Evidence, Trial
from roles.context import Context, Steps, gather_to_completion
from roles.memory.memory import Lesson
from roles.objective import Objective
from roles.portfolio.admission import Observation
from roles.reviewers.integrity import is_reproducible
from roles.step_id import StepId
from sim_adapters.market.calendar import DAYS_A_YEAR
from sim_adapters.records import Alpha


async def record_lesson(context: Context, name: str, lesson: Lesson) -> None:
    """Learn a lesson once, however often the pipeline is resumed."""

    async def learn() -> bool:
        context.learn(lesson)
        return True

    await context.step(name, "", bool, learn)


async def observe(
    context: Context, simulated: Sequence[tuple[Alpha, Evidence]], objective: Objective
) -> list[Observation]:
    """Sum up the simulations of one pass, and fetch the PnL of those that might join the portfolio."""
    years = 0.0
    if real := [(alpha, evidence) for alpha, evidence in simulated if not evidence.record.degenerate]:
        best, _ = max(real, key=lambda pair: objective.score(pair[1].record))
        years = len(objective.series(await context.details(best)).dates) / DAYS_A_YEAR
    observations = [
        Observation.of(it.source, alpha, it.record, years, objective, reflected=it.origin == "reflected")
        for alpha, it in simulated
    ]
    for observation in observations:
        if observation.promising:
            await context.details(observation.alpha)
    return observations


async def update_memory(
    context: Context, pass_id: StepId, observations: Sequence[Observation], refusals: Sequence[str]
) -> list[float]:
    """Audit those of a pass's alphas that would join the portfolio, and then learn from the pass, once.

    Gives what each alpha added to the portfolio as it was before the pass.
    """
    name, request = _learning_step(pass_id, [each.source for each in observations])
    if (recorded := context.answer(name, request, list[float])) is not None:
        return recorded
    observations = await gather_to_completion(_measure(context, each) for each in observations)
    gains = [context.portfolio.gain(each) for each in observations]
    paid_here = [each for each in observations if each.step._replace(slot=0, action="") == pass_id]
    trials = context.memory.knowledge.trials
    contenders = [each for each in paid_here if context.portfolio.would_admit(each, trials)]
    audited = {each.source: each for each in await gather_to_completion(_audit(context, each) for each in contenders)}
    learnt = tuple(audited.get(each.source, each) for each in paid_here)

    async def learn() -> list[float]:
        context.learn(Lesson(node=context.node, observations=learnt, refusals=tuple(refusals)))
        return gains

    return await context.step(name, request, list[float], learn)


def recorded_gains(steps: Steps, trials: Sequence[Trial]) -> dict[str, float]:
    """By id, what `update_memory` gave for each of a node's simulated trials."""
    passes: dict[StepId, dict[str, str]] = {}
    for trial in trials:
        if trial.evidence:
            passes.setdefault(StepId.of(steps.node, trial.id)._replace(slot=0), {})[trial.id] = trial.evidence.source
    gains: dict[str, float] = {}
    for pass_id, sources in passes.items():
        recorded = steps.answer(*_learning_step(pass_id, list(sources.values())), list[float])
        gains |= zip(sources, recorded or [0.0] * len(sources), strict=True)
    return gains


def _learning_step(pass_id: StepId, sources: Sequence[str]) -> tuple[str, str]:
    return pass_id.with_action("learn").name, "\n".join(sources)


async def _measure(context: Context, observation: Observation) -> Observation:
    simulation = context.recorded(observation.alpha)
    degenerate = simulation and simulation.evidence.record.degenerate
    return observation if degenerate else await context.portfolio.basis.measure(observation)


async def added_by_node(context: Context) -> float:
    """By how much this node's admissions have raised the portfolio's squared t-statistic."""

    async def read() -> float:
        return context.memory.knowledge.added.get(context.node, 0.0)

    return await context.step("added", "", float, read)


async def _audit(context: Context, observation: Observation) -> Observation:
    """The observation marked as audited or, if its alpha fails the audit, with its t-statistic set to 0."""
    passed = await is_reproducible(context, observation.step, observation.alpha)
    return observation.model_copy(update={"audited": True} if passed else {"t": 0.0})
