"""How a pipeline tells the run's memory what it has found."""

import math
from collections.abc import Sequence

from roles.artifact import Evidence
from roles.context import Context, gather_to_completion
from roles.memory.memory import Lesson, Observation
from roles.reviewers.integrity import differences
from sim_adapters.records import Alpha
from sim_adapters.scoring.metrics import DAYS_A_YEAR


async def record_lesson(context: Context, name: str, lesson: Lesson) -> None:
    async def effect() -> bool:
        context.learn(lesson)
        return True

    await context.step(name, "", bool, effect)


async def update_memory(
    context: Context, name: str, simulated: Sequence[tuple[Alpha, Evidence]], refusals: Sequence[str]
) -> list[float]:
    """Tell the memory of one pass, and give what each of its alphas adds to the portfolio as it was.

    Only an alpha that would join the portfolio is audited, and only one that may has its PnL fetched.
    """
    real = [(alpha, evidence) for alpha, evidence in simulated if not evidence.record.degenerate]
    root_years = 0.0
    if real:
        pnl = (await context.details(max(real, key=lambda pair: pair[1].record.score)[0])).pnl
        assert pnl
        root_years = math.sqrt(len(pnl.dates) / DAYS_A_YEAR)
    seen = [_observation(alpha, evidence, root_years) for alpha, evidence in simulated]
    for observation in seen:
        if observation.studied:
            await context.details(observation.alpha)

    async def effect() -> list[float]:
        gains = [context.memory.gain(observation) for observation in seen]
        own = [observation for observation in seen if observation.source.startswith(f"{context.node}/{name}/")]
        hopeful = [observation for observation in own if context.memory.would_admit(observation)]
        audited = {each.source: each for each in await gather_to_completion(_audit(context, each) for each in hopeful)}
        observations = tuple(audited.get(observation.source, observation) for observation in own)
        context.learn(Lesson(node=context.node, observations=observations, refusals=tuple(refusals)))
        return gains

    return await context.step(f"{name}/learn", "\n".join(each.source for each in seen), list[float], effect)


def _observation(alpha: Alpha, evidence: Evidence, root_years: float) -> Observation:
    metrics = evidence.record.metrics
    return Observation(
        source=evidence.source,
        alpha=alpha,
        sharpe=-metrics.sharpe if evidence.origin == "reflected" else metrics.sharpe,
        turnover=metrics.turnover,
        t=0 if evidence.record.degenerate else round(abs(metrics.sharpe) * root_years, 2),
    )


async def _audit(context: Context, observation: Observation) -> Observation:
    """Re-execution and the test for look-ahead, as for a winner. An alpha that fails either counts for nothing."""
    trial = observation.source.removeprefix(f"{context.node}/").removesuffix("/simulate")
    record = (await context.details(observation.alpha)).record
    fresh = await context.confirm(f"{trial}/confirm", record)
    failed = (fresh and differences(record, fresh)) or await context.look_ahead(f"{trial}/look-ahead", record.alpha)
    return observation.model_copy(update={"t": 0.0} if failed else {"audited": True})
