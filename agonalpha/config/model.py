"""The whole configuration. Every key has a default."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator
from pydantic_core import PydanticCustomError

from agonalpha.config.roles import ProposerConfig, ReviewerConfig, RoleConfig
from agonalpha.config.section import Location, Section
from agonalpha.config.simulator import SimulatorConfig
from agonalpha.store.folder import DEFAULT_RUN
from roles.artifact import Candidate
from roles.objective import ScoreBy
from roles.portfolio.selection import PortfolioRules
from roles.steering import FieldChoice, Limits
from roles.tournament.tournament import TournamentRules
from scheduler.rules import PolicyName, Rules, RuleSet
from sim_adapters.base_model import added_field
from sim_adapters.fastexpr import ExpressionError, translate

DEFAULT_NODES = {"local": 100, "brain": 10}
DEFAULT_USD = 5.0
DEFAULT_TOKENS = 2_000_000


class BudgetConfig(Section):
    """Caps on the whole run, resumes included."""

    nodes: int | None = Field(default=None, ge=1)
    simulations: int | None = Field(default=None, ge=1)
    tokens: int | None = Field(default=None, ge=1)
    usd: float | None = Field(default=None, gt=0)
    hours: float | None = Field(default=None, gt=0)
    patience: int | None = Field(default=None, ge=1)
    """Nodes in a row that bring no new best score and nothing for the library or the portfolio."""

    def with_spending_cap(self, *roles: RoleConfig) -> Self:
        """The same, with a default cap on spending if it has none and one of the roles pays for a model."""
        if self.tokens or self.usd or not any(role.paid for role in roles):
            return self
        unpriced = any(role.unpriced for role in roles)
        return self.model_copy(update={"tokens": DEFAULT_TOKENS} if unpriced else {"usd": DEFAULT_USD})


class SchedulerConfig(Section):
    """How the parent of each new node is chosen. The keys are those of `scheduler.rules.Rules`."""

    rules: RuleSet | None = None
    """None leaves the choice to the preset."""
    c: float = Field(default=Rules.c, ge=0)
    k: float = Field(default=Rules.k, gt=0)
    alpha: float = Field(default=Rules.alpha, ge=0, le=1)
    pending: bool = Rules.pending
    policy: PolicyName = Rules.policy
    attempts: int = added_field(Rules.attempts, ge=1)
    best_children: int = added_field(Rules.best_children, ge=1)
    relations: tuple[float, float, float] = added_field(Rules.relations)

    @model_validator(mode="after")
    def _has_weights(self) -> Self:
        Rules(relations=self.relations)
        return self


class OwnAlpha(Section):
    """An alpha of the user's. A setting that is left out takes the run's default."""

    expression: str
    dialect: Literal["qlib", "alpha101"] | None = None
    neutralization: str | None = None
    decay: int | None = None
    truncation: float | None = None

    @model_validator(mode="after")
    def _translates(self) -> Self:
        try:
            self.candidate()
        except ExpressionError as error:
            raise ValueError(str(error)) from error
        return self

    def candidate(self, rationale: str = "") -> Candidate:
        """The alpha as a proposer would put it forward, in FASTEXPR."""
        settings = self.model_dump(exclude={"expression", "dialect"})
        return Candidate(expression=translate(self.expression, self.dialect), **settings, rationale=rationale)


_AlphaOrText = Annotated[OwnAlpha, BeforeValidator(lambda it: {"expression": it} if isinstance(it, str) else it)]


def _conflict(key: str, message: str) -> PydanticCustomError:
    """A problem between sections. It is blamed on the top-level `key`."""
    return PydanticCustomError("conflict", "{message}", {"key": key, "message": message})


class Config(Section):
    """The configuration of a search. Every key has a default, and docs/configuration.md describes them all.

    Args:
        **keys: The top-level keys of the YAML file, such as `workers=4` or `budget={"nodes": 50}`.

    Raises:
        pydantic.ValidationError: A key is unknown, a value is wrong, or two keys conflict.
    """

    run: Location = Field(default=Path(DEFAULT_RUN), validate_default=True)
    from_run: Location | None = None
    """Another run, whose alphas a new run starts from."""
    workers: int = Field(default=10, ge=1, le=1000)
    seed: int = 0
    preset: Literal["default", "paper"] = "default"
    score_by: ScoreBy | None = None
    """None leaves the choice to the preset."""
    budget: BudgetConfig = Field(default_factory=BudgetConfig)
    simulator: SimulatorConfig = Field(default_factory=SimulatorConfig)
    proposer: ProposerConfig = Field(default_factory=ProposerConfig)
    reviewer: ReviewerConfig = Field(default_factory=ReviewerConfig)
    scheduler: SchedulerConfig = Field(default_factory=SchedulerConfig)
    tournament: TournamentRules = Field(default_factory=TournamentRules)
    portfolio: PortfolioRules = Field(default_factory=PortfolioRules)
    memory: bool | None = None
    """Whether proposers may read what the whole run has learnt. None leaves the choice to the preset."""
    directions: tuple[str, ...] = ()
    seeds: tuple[_AlphaOrText, ...] = ()
    known: tuple[_AlphaOrText, ...] = ()
    fields: FieldChoice = Field(default_factory=FieldChoice)
    limits: Limits = Field(default_factory=Limits)
    submit: bool = False

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        additions = {
            "scheduler.rules": self.scheduler.rules not in (None, "paper"),
            "scheduler.pending": not self.scheduler.pending,
            "scheduler.policy": self.scheduler.policy != "tree",
            "tournament.rank": self.tournament.rank not in (None, "score"),
            "tournament.halving": not self.tournament.halving,
            "tournament.replace": self.tournament.replace,
            "memory": self.memory,
            "score_by": self.score_by == "net_sharpe",
        }
        if self.preset == "paper" and (key := next((key for key, on in additions.items() if on), None)):
            raise _conflict("preset", f"preset: paper is the published method, so leave out {key} or the preset")
        if self.score_by == "net_sharpe" and self.simulator.kind == "brain":
            raise _conflict("score_by", "BRAIN gives no figures after costs, so leave out score_by: net_sharpe")
        if self.submit and self.simulator.kind == "local":
            raise _conflict("submit", "submit: true needs simulator.kind: brain")
        if self.budget.usd is not None and (unpriced := self.proposer.unpriced + self.reviewer.unpriced):
            raise _conflict(
                "budget",
                f"budget.usd cannot be kept, because the price of {unpriced[0]} is not known. "
                "Give its `price` beside the model, or cap budget.tokens instead",
            )
        self.limits.know(alpha.candidate().expression for alpha in self.known)
        return self

    @property
    def rules(self) -> Rules:
        """The scheduler's rules, with the preset applied."""
        name: RuleSet = self.scheduler.rules or ("paper" if self.preset == "paper" else Rules.rules)
        return Rules(name, **self.scheduler.model_dump(exclude={"rules"}))

    @property
    def score(self) -> ScoreBy:
        """What the search maximises where the simulator charges costs, with the preset applied."""
        return self.score_by or ("fitness" if self.preset == "paper" else "net_sharpe")

    @property
    def remembers(self) -> bool:
        """Whether proposers may read the run's memory, with the preset applied."""
        return self.preset != "paper" if self.memory is None else self.memory

    @property
    def tournament_rules(self) -> TournamentRules:
        """The tournament's rules, with the preset applied."""
        rank = self.tournament.rank or ("score" if self.preset == "paper" else "both")
        replace = self.tournament.replace is not False and self.preset != "paper" and not self.submit
        return self.tournament.model_copy(update={"rank": rank, "replace": replace})

    @property
    def caps(self) -> BudgetConfig:
        """The budget in force. A run that nothing would end gets a cap on nodes, and a paid model one on spending."""
        budget, roles = self.budget, (self.proposer, self.reviewer)
        spends = any((budget.usd and role.paid) or (budget.tokens and role.routes) for role in roles)
        if not (budget.nodes or budget.simulations or budget.hours or budget.patience or spends):
            budget = budget.model_copy(update={"nodes": DEFAULT_NODES[self.simulator.kind]})
        return budget.with_spending_cap(*roles)

    @property
    def worst_case(self) -> int:
        """The most simulations that one node can need, those of its review included."""
        return self.tournament.worst_case + self.reviewer.reruns * bool(self.reviewer.routes)

    @property
    def secret_variables(self) -> list[str]:
        """The environment variables that hold this run's keys and logins."""
        routes = [*self.proposer.routes, *self.reviewer.routes]
        login = [self.simulator.email_variable, self.simulator.password_variable]
        return [*login, *(name for route in routes for name in route.variables)]
