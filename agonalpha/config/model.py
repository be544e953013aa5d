"""The whole configuration. Every key has a default."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from agonalpha.config.roles import ProposerConfig, ReviewerConfig
from agonalpha.config.section import Location, Section
from agonalpha.config.simulator import SimulatorConfig
from agonalpha.store.folder import DEFAULT_RUN
from roles.tournament import TournamentRules
from scheduler.rules import Rules, RuleSet

DEFAULT_NODES = 100


class BudgetConfig(Section):
    """Caps on the whole run, resumes included."""

    nodes: int | None = Field(default=None, ge=1)
    simulations: int | None = Field(default=None, ge=1)


class SchedulerConfig(Section):
    rules: RuleSet | None = None
    """None leaves the choice to the preset."""
    c: float = Field(default=Rules.c, ge=0)
    k: float = Field(default=Rules.k, gt=0)
    alpha: float = Field(default=Rules.alpha, ge=0, le=1)


class Config(Section):
    run: Location = Field(default=Path(DEFAULT_RUN), validate_default=True)
    workers: int = Field(default=10, ge=1, le=1000)
    seed: int = 0
    preset: Literal["default", "paper"] = "default"
    budget: BudgetConfig = Field(default_factory=BudgetConfig)
    simulator: SimulatorConfig = Field(default_factory=SimulatorConfig)
    proposer: ProposerConfig = Field(default_factory=ProposerConfig)
    reviewer: ReviewerConfig = Field(default_factory=ReviewerConfig)
    scheduler: SchedulerConfig = Field(default_factory=SchedulerConfig)
    tournament: TournamentRules = Field(default_factory=TournamentRules)

    @model_validator(mode="after")
    def _preset_holds(self) -> Self:
        if self.preset == "paper" and self.scheduler.rules not in (None, "paper"):
            raise ValueError(
                "preset: paper has the paper's scheduler rules, so leave out scheduler.rules or the preset"
            )
        return self

    @property
    def rules(self) -> Rules:
        name: RuleSet = self.scheduler.rules or ("paper" if self.preset == "paper" else Rules.rules)
        return Rules(name, self.scheduler.c, self.scheduler.k, self.scheduler.alpha)

    @property
    def caps(self) -> BudgetConfig:
        """The budget in force: a run that was given none has a default one."""
        return self.budget if self.budget.model_dump(exclude_none=True) else BudgetConfig(nodes=DEFAULT_NODES)
