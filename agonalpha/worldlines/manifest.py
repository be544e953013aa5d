"""A worldline's manifest: a seed, and stages that each say where prices end and how the market behaves meanwhile."""

from datetime import date, timedelta
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from agonalpha.config.section import Section
from sim_adapters.errors import UsageError

LONGEST_YEARS = 30
_YEAR = 365.25

Factor = Literal["beta", "momentum", "size", "volatility"]


def _from_percent(given: object) -> object:
    return float(given.strip()[:-1]) / 100 if isinstance(given, str) and given.strip().endswith("%") else given


Return = Annotated[float, BeforeValidator(_from_percent), Field(gt=-1, le=20)]
"""Over one stage: -0.3, or `-30%`, is a fall of three tenths."""


class Stage(Section):
    """A stretch of a worldline. Its anchors are returns over this stage alone, and each is met exactly."""

    years: float | None = Field(default=None, gt=0, le=LONGEST_YEARS)
    """It ends so long after the market's last day."""
    end: date | None = None
    narrative: str = Field(default="", max_length=500)
    market: Return | None = None
    """The return of the universe, bought in equal weights as the stage begins."""
    groups: dict[str, dict[str, Return]] = Field(default_factory=dict)
    """For a group field such as `sector`, the return of the stocks with each label, in equal weights too."""
    symbols: dict[str, Return] = Field(default_factory=dict)
    factors: dict[Factor, Return] = Field(default_factory=dict)
    """What one standard deviation more of the trait adds to a stock's return, other anchored traits being equal."""
    volatility: float = Field(default=1.0, gt=0, le=10)
    """Like the next two, a multiple of the market's recent level."""
    correlation: float = Field(default=1.0, ge=0, le=20)
    volume: float = Field(default=1.0, gt=0, le=100)

    @model_validator(mode="after")
    def _ends_once(self) -> Self:
        if (self.years is None) == (self.end is None):
            raise ValueError("give the stage either `years` since the market's last day or an `end` date")
        return self


class Manifest(Section):
    """All that decides a worldline, besides the market that it continues."""

    name: str = Field(default="worldline", min_length=1, max_length=60)
    seed: int = Field(default=0, ge=0)
    stages: tuple[Stage, ...] = Field(min_length=1, max_length=50)

    def ends(self, last_day: date) -> list[date]:
        """The last calendar day of each stage. Raises `UsageError` if they do not follow the day and one another."""
        ends = [stage.end or last_day + timedelta(round((stage.years or 0) * _YEAR)) for stage in self.stages]
        for number, (before, end) in enumerate(zip([last_day, *ends], ends, strict=False), 1):
            if end <= before:
                raise UsageError(
                    f"Stage {number} of {self.name} ends on {end}, which is not after {before}. Stages follow the "
                    "market's last day in order, and `years` counts from that day, not from the stage's start."
                )
        if (ends[-1] - last_day).days > LONGEST_YEARS * _YEAR + 1:
            raise UsageError(f"{self.name} runs to {ends[-1]}. A worldline may last {LONGEST_YEARS} years at most.")
        return ends
