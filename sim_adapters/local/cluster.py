"""Simulations on the workers of a Dask scheduler. Each worker opens the market itself: only alphas and results travel.

A task has no effect but its result, so Dask may run it again when a worker dies.
"""

import asyncio
import functools
import logging
import threading
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sim_adapters.errors import AgonAlphaError, PauseError, StopError, UsageError
from sim_adapters.importer.open import open_market
from sim_adapters.market import Market
from sim_adapters.protocol import Platform
from sim_adapters.records import Alpha, Settings

if TYPE_CHECKING:
    from sim_adapters.local.backtester import Backtester

PATIENCE = 15.0
"""Seconds to wait for an answer of the scheduler's."""
WORKER_WAIT = 15.0
"""Seconds to wait for a cluster without workers to get one."""

_opening = threading.Lock()


@dataclass(frozen=True)
class WorkerSpec:
    """What a worker needs to open the run's market and to know that it is the same."""

    source: str
    holdout_start: date | None
    memory_mb: int
    settings: Settings
    fingerprint: str
    added: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, source: Market | str | Path | None, holdout_start: date | None, memory_mb: int, platform: Platform
    ) -> "WorkerSpec":
        """The spec of a run's market. Raises `UsageError` for one in memory, which no worker could open."""
        if isinstance(source, Market):
            raise UsageError("A cluster's workers open the market themselves: give its path, not an open market.")
        place = "demo" if source is None or str(source) == "demo" else str(Path(source).expanduser().absolute())
        return cls(place, holdout_start, memory_mb, platform.settings, platform.fingerprint)


class Cluster:
    """A connection to a Dask scheduler, whose workers run the backtester."""

    def __init__(self, address: str, client: Any, spec: WorkerSpec) -> None:
        self._address, self._client, self._spec = address, client, spec

    @classmethod
    async def connect(cls, address: str, spec: WorkerSpec) -> "Cluster":
        """Raises `StopError` if no scheduler answers."""
        try:
            import distributed
        except ImportError as error:
            raise UsageError("A cluster needs Dask. Install agonalpha with its extra: agonalpha[cluster].") from error
        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # Each failure is reported once, by us.
        connect: Any = distributed.Client
        try:
            client = await connect(address, asynchronous=True, timeout=PATIENCE, set_as_default=False)
        except (OSError, ValueError) as error:
            raise StopError(
                f"No Dask scheduler answers at {address}: {error}. Start one, or mend simulator.cluster."
            ) from error
        return cls(address, client, spec)

    async def run(self, method: str, alpha: Alpha, options: dict[str, Any], urgency: float) -> Any:
        """Call that method of a worker's `Backtester`, and return its result."""
        try:
            task = self._client.submit(_work, self._spec, method, alpha, options, priority=urgency, pure=False)
            try:
                return await self._outcome(task)
            finally:
                task.release()
        except AgonAlphaError:
            raise
        except Exception as error:
            raise StopError(
                f"The cluster at {self._address} failed ({type(error).__name__}: {error}). Its scheduler and workers "
                "must be running, with the same version of agonalpha. Mend that, then resume."
            ) from error

    async def _outcome(self, task: Any) -> Any:
        outcome = asyncio.ensure_future(task.result())
        try:
            while not (await asyncio.wait([outcome], timeout=WORKER_WAIT))[0]:
                if not await asyncio.wait_for(self._client.nthreads(), PATIENCE):
                    raise PauseError(f"The cluster at {self._address} has no workers. Start one.", seconds=WORKER_WAIT)
            if outcome.cancelled():
                raise ConnectionError("the task was lost")
            return outcome.result()
        finally:
            outcome.cancel()

    async def aclose(self) -> None:
        """Disconnect. The scheduler and its workers go on."""
        await self._client.close()


def _work(spec: WorkerSpec, method: str, alpha: Alpha, options: dict[str, Any]) -> Any:
    with _opening:
        backtester = _open(spec)
    return getattr(backtester, method)(alpha, **options)


@functools.lru_cache(maxsize=2)
def _open(spec: WorkerSpec) -> "Backtester":
    from sim_adapters.local.backtester import Backtester

    mend = f"Every worker needs the run's market at {spec.source}, and the same version of agonalpha."
    try:
        backtester = Backtester(open_market(spec.source).with_added(spec.added), spec.holdout_start, spec.memory_mb)
        fingerprint = backtester.fingerprint(spec.settings)
    except AgonAlphaError as error:
        raise StopError(f"A worker cannot open the market. {error} {mend}") from error
    if fingerprint != spec.fingerprint:
        raise StopError(f"A worker's market differs from the run's: their fingerprints do not match. {mend}")
    return backtester
