"""The `simulator` section, and the simulator that it stands for."""

from datetime import date
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from agonalpha.config.section import Location, Section
from sim_adapters.protocol import Simulator


class SimulatorConfig(Section):
    kind: Literal["local"] = "local"
    market: Annotated[Location | None, BeforeValidator(lambda name: None if name == "demo" else name)] = None
    """None is the demo market."""
    universe: Annotated[str, AfterValidator(str.upper)] | None = None
    delay: int = Field(default=1, ge=0, le=512)
    holdout_start: date | None = None
    threads: int | None = Field(default=None, ge=1, le=1024)
    memory_mb: int | None = Field(default=None, ge=64)
    cluster: str | None = None

    def build(self) -> Simulator:
        from sim_adapters.local.simulator import LocalSimulator

        options = self.model_dump(exclude={"kind", "market"}, exclude_none=True)
        return LocalSimulator(self.market, **options)
