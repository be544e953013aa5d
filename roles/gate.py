"""The gate: what is checked, free of charge, before a candidate may be simulated."""

from collections.abc import Sequence

from pydantic import ValidationError

from roles.artifact import CHOSEN_SETTINGS, Candidate
from roles.context import Simulations
from roles.steering import Limits
from sim_adapters.errors import RepairError
from sim_adapters.fastexpr import parse
from sim_adapters.keys import canonical_alpha, negated
from sim_adapters.protocol import Platform
from sim_adapters.records import Alpha, Settings


def alpha_of(candidate: Candidate, defaults: Settings) -> Alpha:
    """The canonical alpha that a candidate stands for. Raises `RepairError` if there is none."""
    return canonical_alpha(as_written(candidate, defaults))


def as_written(candidate: Candidate, defaults: Settings) -> Alpha:
    """The alpha of a candidate, spelt as it was given. Raises `RepairError` for a setting that is out of range."""
    chosen = candidate.model_dump(include=set(CHOSEN_SETTINGS), exclude_none=True)
    if candidate.neutralization:
        chosen["neutralization"] = candidate.neutralization.strip().upper()
    try:
        settings = Settings(**vars(defaults) | chosen)
    except ValidationError as error:
        raise RepairError("; ".join(f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors())) from None
    return Alpha(expression=candidate.expression, settings=settings)


def checked(candidate: Candidate, platform: Platform, limits: Limits) -> Alpha:
    """The alpha that a candidate stands for. Raises `RepairError` if this run may not simulate it."""
    if breach := limits.breach(parse(candidate.expression, platform.catalogue), platform.catalogue):
        raise RepairError(breach)
    alpha = alpha_of(candidate, platform.settings)
    if alpha.settings.neutralization not in platform.neutralizations:
        offered = ", ".join(platform.neutralizations)
        raise RepairError(f"The neutralization {alpha.settings.neutralization} is not on offer. Choose from {offered}.")
    return alpha


class Gate:
    """One pipeline's gate. It remembers the versions that it has let through."""

    def __init__(self, context: Simulations, platform: Platform, limits: Limits) -> None:
        self._context = context
        self._limits = limits
        self._platform = platform
        self._tried: set[Alpha] = set()

    async def admit(self, name: str, candidates: Sequence[Candidate]) -> list[Alpha | str]:
        """For each candidate, the alpha to simulate or the reason for its refusal."""
        verdicts = [self._check(candidate) for candidate in candidates]
        alphas = [verdict for verdict in verdicts if isinstance(verdict, Alpha)]
        objections = dict(zip(alphas, await self._context.vet(name, alphas), strict=True))
        self._tried -= {alpha for alpha, objection in objections.items() if objection}
        return [objections[verdict] or verdict if isinstance(verdict, Alpha) else verdict for verdict in verdicts]

    def _check(self, candidate: Candidate) -> Alpha | str:
        try:
            alpha = checked(candidate, self._platform, self._limits)
            negation = negated(alpha)
        except RepairError as error:
            return str(error)
        if alpha in self._tried or negation in self._tried:
            return "This version, or its negation, has been tried already. Change the expression or a setting."
        self._tried.add(alpha)
        return alpha
