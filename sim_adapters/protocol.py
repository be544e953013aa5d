"""The Simulator protocol. A simulator declares an optional capability by having that protocol's method.

Every method fails with one of the four kinds in `sim_adapters.errors`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol, runtime_checkable

from sim_adapters.catalogue import Catalogue
from sim_adapters.records import Alpha, Pnl, Record, Result, Settings, Standing


@dataclass(frozen=True)
class Platform:
    """What a simulator offers a search: data, operators and settings. None of it depends on days kept unseen."""

    name: str
    """Shown with every result, such as "demo (synthetic)"."""
    catalogue: Catalogue
    settings: Settings
    """The run's region, universe, delay and dates, and the defaults for what a proposer chooses."""
    neutralizations: tuple[str, ...]
    """Those that a search may use."""
    fingerprint: str
    """Changes whenever the same alpha could score differently."""
    synthetic: bool = False
    back_adjusted: bool = False
    """Price levels know of later splits, so an alpha must not depend on them."""
    metered: bool = False
    """`start` itself spends quota, so a start whose handle was lost is charged again."""
    library: tuple[tuple[str, Pnl], ...] = ()
    """The alphas that the account has submitted, by name. They head a run's library."""
    notes: tuple[str, ...] = ()
    """Caveats to show at the start of a search."""
    check_limits: Mapping[str, float] = field(default_factory=dict, hash=False)
    """The limits of the submission checks, by name, where they are not an ordinary BRAIN account's."""


class Simulator(Protocol):
    """Whatever backtests alphas for a search: the local engine, BRAIN, or one of your own.

    Raises:
        RepairError: The alpha cannot be simulated. Its proposer is told why.
        RetryError: A passing fault. The same call is made again.
        PauseError: Work cannot go on for now.
        StopError: The user must act.
    """

    async def describe(self) -> Platform:
        """Connect or load, and return what is on offer. Called once, before anything else."""

    async def start(self, alpha: Alpha, *, urgency: float = 0.0) -> str:
        """Begin a simulation and give a handle that outlives this process.

        `urgency` runs from 0 to 1 as a pipeline nears its end. Where slots are scarce, the more urgent go first.
        """

    async def result(self, handle: str) -> Result:
        """Wait for a simulation. May be called again for the same handle, also after a restart."""

    async def aclose(self) -> None:
        """Let go of threads and connections."""


@runtime_checkable
class SupportsVet(Protocol):
    """A simulator that can refuse an alpha before it is paid for."""

    async def vet(self, alpha: Alpha) -> None:
        """Raise `RepairError`, free of charge, for a well-formed alpha whose score could not be trusted."""


@runtime_checkable
class SupportsDetails(Protocol):
    """A simulator whose `result` leaves out the PnL and the yearly table, since they cost further requests."""

    async def details(self, record: Record) -> Result:
        """The record with its yearly table and PnL, where `result` left them out."""


@runtime_checkable
class SupportsConfirm(Protocol):
    """A simulator that can repeat a simulation for an audit."""

    async def confirm(self, record: Record) -> Record:
        """The platform's record of the same alpha, got anew past every cache and free of charge."""


@runtime_checkable
class SupportsLookAhead(Protocol):
    """A simulator that can test whether an alpha reads later days."""

    async def look_ahead(self, alpha: Alpha) -> str | None:
        """Simulate on data cut short, free of charge, and describe how earlier weights changed, if they did."""


class Meter(Protocol):
    """Keeps count of the quota that one alpha has spent."""

    async def charge(self) -> None:
        """Record for good that a start is about to be sent. If this raises, it is not sent."""

    def refund(self) -> None:
        """Undo the last charge: the platform has certainly created nothing."""


@runtime_checkable
class SupportsMeteredStart(Protocol):
    """A simulator that queues for a free slot, and spends quota only when it gets one."""

    async def start_metered(self, alpha: Alpha, meter: Meter, *, urgency: float = 0.0) -> str:
        """`start`, for a simulator where waiting for a slot is free and only sending the request is charged."""


@dataclass(frozen=True)
class Quota:
    """The simulations that are left of a day, those of a whole day, and when the next begins, in seconds since 1970."""

    left: float
    limit: float
    reset: float
    known: bool = True
    """False while the platform has not said, which it does with the first simulation."""


def clock_time(moment: float) -> str:
    """A time in seconds since 1970 as the user's clock shows it, to the nearest minute and with its zone."""
    return datetime.fromtimestamp(moment + 30).astimezone().strftime("%H:%M %Z")


@runtime_checkable
class SupportsQuota(Protocol):
    """A simulator that allows only so many simulations a day."""

    def quota(self) -> Quota:
        """What is left now."""

    async def learn_quota(self) -> None:
        """Wait until the quota is known."""


@runtime_checkable
class SupportsSubmit(Protocol):
    """A simulator whose platform takes submissions of alphas, as BRAIN does."""

    async def name(self, handle: str, alpha_id: str, name: str) -> bool:
        """Name the alpha if this simulation created it and it has no name yet, and say whether it bears the name."""

    async def standing(self, alpha_id: str) -> Standing:
        """Run the submission checks anew."""

    async def submit(self, alpha_id: str) -> Standing:
        """Submit, if fresh checks allow. This cannot be undone, and is safe to call again after any fault."""
