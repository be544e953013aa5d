"""The `simulator` section, and the simulator that it stands for."""

import os
from datetime import date
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from agonalpha.config.section import Location, Section
from sim_adapters.brain.origin import BRAIN, checked_origin
from sim_adapters.brain.settings import period_of
from sim_adapters.errors import StopError
from sim_adapters.protocol import Simulator
from sim_adapters.records import TRADING_SETTINGS

if TYPE_CHECKING:
    from agonalpha.store.ledger import AccountLedger
    from sim_adapters.brain.simulator import BrainSimulator

_OWN_KEYS = {
    "local": ("market", "holdout_start", "threads", "memory_mb", "cluster", "start", *TRADING_SETTINGS),
    "brain": (
        *("url", "region", "test_period", "settings", "tags", "slots", "batch", "deadline_minutes"),
        *("daily_simulations", "email_env", "password_env"),
    ),
}
_Upper = Annotated[str, AfterValidator(str.upper)]
_Variable = Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")]


def _period(value: object) -> str | None:
    return None if value is None else period_of(value) or "none"


class SimulatorConfig(Section):
    """Where alphas are scored: on a local market, or on BRAIN."""

    kind: Literal["local", "brain"] = "local"
    universe: _Upper | None = None
    delay: int = Field(default=1, ge=0, le=512)

    market: Annotated[Location | None, BeforeValidator(lambda name: None if name == "demo" else name)] = None
    """None is the demo market."""
    holdout_start: date | None = None
    start: date | None = None
    cost_bps: float | None = Field(default=None, ge=0, le=10_000)
    borrow_bps: float | None = Field(default=None, ge=0, le=100_000)
    capital: float | None = Field(default=None, gt=0, le=1e18)
    price_limit: float | None = Field(default=None, ge=0, le=100)
    threads: int | None = Field(default=None, ge=1, le=1024)
    memory_mb: int | None = Field(default=None, ge=64)
    cluster: str | None = None

    url: Annotated[str, AfterValidator(checked_origin)] | None = None
    """None is BRAIN itself."""
    region: _Upper | None = None
    test_period: Annotated[str | None, BeforeValidator(_period)] = None
    """None leaves the choice to the preset and the platform. The word `none` turns it off."""
    settings: dict[str, bool | int | float | str] | None = None
    tags: tuple[str, ...] | None = None
    daily_simulations: int | None = Field(default=None, ge=1)
    slots: int | None = Field(default=None, ge=1, le=100)
    batch: int | None = Field(default=None, ge=1, le=10)
    deadline_minutes: float | None = Field(default=None, gt=0)
    email_env: _Variable | None = None
    password_env: _Variable | None = None

    @model_validator(mode="after")
    def _keys_fit_the_kind(self) -> Self:
        other = "brain" if self.kind == "local" else "local"
        if foreign := [key for key in _OWN_KEYS[other] if getattr(self, key) is not None]:
            keys = ", ".join(foreign)
            raise ValueError(f"kind: {self.kind} has no use for {keys}. Leave that out, or set kind: {other}")
        return self

    @property
    def email_variable(self) -> str:
        """The environment variable that holds the BRAIN account's email."""
        return self.email_env or "BRAIN_EMAIL"

    @property
    def password_variable(self) -> str:
        """The environment variable that holds its password."""
        return self.password_env or "BRAIN_PASSWORD"

    def build(self, **use: Any) -> Simulator:
        """The simulator. Nothing is loaded or contacted before its `describe` is called. `use` is for `brain`."""
        if self.kind == "brain":
            return self.brain(**use)
        from sim_adapters.local.simulator import LocalSimulator

        options = self.model_dump(exclude={"kind", "market"}, exclude_none=True)
        return LocalSimulator(self.market, **options)

    @property
    def email(self) -> str:
        """The BRAIN account's email, from the environment; empty if it is not set."""
        return os.environ.get(self.email_variable, "").strip()

    @property
    def brain_settings(self) -> dict[str, Any]:
        """The settings that are given, under names in lower case and without underscores."""
        own = self.model_dump(include={"region", "universe", "delay", "test_period"}, exclude_none=True)
        return {name.lower().replace("_", ""): value for name, value in (own | (self.settings or {})).items()}

    def brain(
        self, password: str | None = None, *, source: str | None = None, power_pool: bool = False
    ) -> "BrainSimulator":
        """The BRAIN simulator, with the login from the environment unless a password is given."""
        from sim_adapters.brain.session import Credentials, Session
        from sim_adapters.brain.simulator import BrainOptions, BrainSimulator

        ledger = self.ledger()
        login = Credentials(self.email, password or os.environ.get(self.password_variable), self.password_variable)
        keys = {"slots", "batch", "deadline_minutes", "daily_simulations", "tags"}
        given = self.model_dump(include=keys, exclude_none=True)
        options = BrainOptions(self.brain_settings, power_pool=power_pool, source=source, **given)
        return BrainSimulator(Session(self.url or BRAIN, login), ledger, options)

    def ledger(self) -> "AccountLedger":
        """This machine's ledger of the account's alphas. Raises `StopError` if no account is named."""
        from agonalpha.store.ledger import LEDGER, AccountLedger
        from sim_adapters.brain.state import AccountFolder

        if not self.email:
            raise StopError(f"Set {self.email_variable} to the BRAIN account's email, in the environment or in .env.")
        return AccountLedger(AccountFolder(self.url or BRAIN, self.email).path / LEDGER)

    def problems(self) -> list[str]:
        """What would stop a search on BRAIN, as far as can be told without a request."""
        needed = (self.email_variable, self.password_variable) if self.kind == "brain" else ()
        return [f"simulator: set {name} in the environment or in .env." for name in needed if not os.environ.get(name)]
