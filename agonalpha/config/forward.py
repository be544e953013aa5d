"""The settings of the forward loop, which `forward`, `positions` and `stress` share. Every key has a default."""

from collections.abc import Mapping
from datetime import date
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from agonalpha.config.loading import load_secrets, read_yaml, validate_keys
from agonalpha.config.model import BudgetConfig
from agonalpha.config.roles import ScreenerConfig, TraderConfig
from agonalpha.config.section import Section
from sim_adapters.market.calendar import DAYS_A_YEAR

ForwardSource = Mapping[str, Any] | str | PathLike[str] | None

FORESIGHT_EVERY = 10


class Spending(Section):
    """Caps on what the screener and the trader use in one loop, resumes included."""

    tokens: int | None = Field(default=None, ge=1)
    usd: float | None = Field(default=None, gt=0)


class ForwardConfig(Section):
    """How the loop lives through its days. docs/forward.md describes the keys."""

    preset: Literal["default", "foresight"] = "default"
    start: date | None = None
    """The first day that earns. None is the first of the hold-out."""
    every: int | None = Field(default=None, ge=1)
    """Trading days between two decisions. None leaves the choice to the preset."""
    refit: int = Field(default=DAYS_A_YEAR, ge=0)
    """Trading days between two refits, the first being at the first decision. 0 keeps the run's portfolio frozen."""
    nodes: int = Field(default=0, ge=0)
    """How many nodes the search mines before each refit."""
    screener: ScreenerConfig = Field(default_factory=ScreenerConfig)
    trader: TraderConfig = Field(default_factory=TraderConfig)
    ask_every: int = Field(default=10, ge=1)
    """Trading days for which a model's answer stands."""
    budget: Spending = Field(default_factory=Spending)

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        if self.nodes and not self.refit:
            raise ValueError("nodes are mined at each refit, so give refit a number of days or leave out nodes")
        if "agent" in (self.screener.kind, self.trader.kind):
            raise ValueError("a connected agent can be neither screener nor trader. Name a model or a command")
        if self.budget.usd and (unpriced := self.screener.unpriced + self.trader.unpriced):
            raise ValueError(f"the price of {unpriced[0]} is not known. Give its `price`, or cap budget.tokens instead")
        return self

    @property
    def cadence(self) -> int:
        """Trading days between two decisions, with the preset applied."""
        return self.every or (FORESIGHT_EVERY if self.preset == "foresight" else 1)

    @property
    def asks_models(self) -> bool:
        """Whether a language model is the screener or the trader."""
        return bool(self.screener.routes or self.trader.routes)

    @property
    def caps(self) -> BudgetConfig:
        """The budget in force. As in a search, a paid model always has one."""
        return BudgetConfig(**self.budget.model_dump()).with_spending_cap(self.screener, self.trader)

    @property
    def identity(self) -> list[Any]:
        """All of it that decisions depend on, the start aside. Loops that differ in this have their own journals."""
        roles = [[role.models, role.texts(), self.ask_every] for role in (self.screener, self.trader) if role.routes]
        return [self.preset, self.cadence, self.refit, self.nodes, bool(self.screener.routes), roles]


def load_forward(source: ForwardSource, flags: Mapping[str, Any]) -> ForwardConfig:
    """The settings in a YAML file or a mapping. Those of the `flags` that are not None override them."""
    if source is None or isinstance(source, Mapping):
        given, folder = source or {}, Path()
    else:
        given, folder = read_yaml(Path(source), hint="To name a run, use --run."), Path(source).parent
    load_secrets(folder)
    keys = {**given, **{key: value for key, value in flags.items() if value is not None}}
    config = validate_keys(keys, ForwardConfig, "settings of the loop", folder)
    for role in (config.screener, config.trader):
        role.require_keys()
    return config
