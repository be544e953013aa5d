"""The `simulator` section, and the simulator that it stands for."""

import os
from contextlib import aclosing
from datetime import date
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from agonalpha.config.section import Location, Section
from sim_adapters.brain.origin import BRAIN, checked_origin
from sim_adapters.errors import StopError
from sim_adapters.protocol import Simulator
from sim_adapters.records import TRADING_SETTINGS

if TYPE_CHECKING:
    from sim_adapters.brain.simulator import BrainSimulator
    from sim_adapters.brain.state import AccountFolder

_OWN_KEYS = {
    "local": ("market", "holdout_start", "threads", "memory_mb", "cluster", "start", *TRADING_SETTINGS),
    "brain": ("url", "region", "slots", "batch", "deadline_minutes", "email_env", "password_env"),
}
_Upper = Annotated[str, AfterValidator(str.upper)]
_Variable = Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")]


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

    def build(self) -> Simulator:
        """The simulator. Nothing is loaded or contacted before its `describe` is called."""
        if self.kind == "brain":
            return self.brain()
        from sim_adapters.local.simulator import LocalSimulator

        options = self.model_dump(exclude={"kind", "market"}, exclude_none=True)
        return LocalSimulator(self.market, **options)

    def brain(self, password: str | None = None) -> "BrainSimulator":
        """The BRAIN simulator, with the login from the environment unless a password is given."""
        from sim_adapters.brain.session import Credentials
        from sim_adapters.brain.simulator import BrainSimulator

        if not (email := os.environ.get(self.email_variable, "").strip()):
            raise StopError(f"Set {self.email_variable} to the BRAIN account's email, in the environment or in .env.")
        credentials = Credentials(email, password or os.environ.get(self.password_variable), self.password_variable)
        options = self.model_dump(exclude={"kind", "url", "email_env", "password_env"}, exclude_none=True)
        return BrainSimulator(self.url or BRAIN, credentials, **options)

    def state_folder(self) -> "AccountFolder | None":
        """Where this machine keeps the account's login and cache, if an account is named."""
        from sim_adapters.brain.state import AccountFolder

        email = os.environ.get(self.email_variable, "").strip()
        return AccountFolder(self.url or BRAIN, email) if self.kind == "brain" and email else None

    def problems(self) -> list[str]:
        """What would stop a search on BRAIN, as far as can be told without a request."""
        if self.kind != "brain":
            return []
        variables = self.email_variable, self.password_variable
        return [
            f"simulator: set {name} in the environment or in .env." for name in variables if not os.environ.get(name)
        ]

    async def ping(self) -> str:
        """Sign in to BRAIN, and say as whom."""
        async with aclosing(self.brain()) as simulator:
            await simulator.session.get("/simulations", "OPTIONS")
            return f"Signed in to {simulator.session.transport.origin} as {simulator.session.login.user}."
