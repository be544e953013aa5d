"""The configured simulator, for an agent to explore outside a search. It reaches the search period and no later day."""

import asyncio
from collections.abc import Sequence
from contextlib import closing, suppress

from agonalpha.config.model import Config
from agonalpha.daemon.steering import configured_platform
from agonalpha.store.connection import NoRunError
from agonalpha.store.reader import Reader
from roles.artifact import Candidate
from roles.context import gather_to_completion
from roles.gate import checked
from roles.library import Library
from roles.llm import briefing
from roles.llm.tools import MOST_ITEMS, Tool, Toolbox, calls_in
from roles.proposers.llm.reference import describe_platform
from roles.steering import Limits
from sim_adapters.errors import RepairError, UsageError
from sim_adapters.inspection import SupportsInspection
from sim_adapters.protocol import Platform, Simulator, SupportsDetails, SupportsVet
from sim_adapters.records import Alpha, Pnl, Result

METERED_SIMULATIONS = 100
"""What one session may spend of a platform's quota outside a search, unless the user says otherwise."""


class Workbench:
    """Opens the simulator on first use. `simulations` caps what the session may simulate outside a search."""

    def __init__(self, config: Config, simulations: int | None) -> None:
        self._config = config
        self._cap = simulations
        self._opened: tuple[Simulator, Platform] | None = None
        self._opening = asyncio.Lock()
        self._simulations: dict[Alpha, asyncio.Task[Result]] = {}
        self._spent = 0

    async def open(self) -> tuple[Simulator, Platform]:
        """The simulator, and its platform as the search gets it."""
        async with self._opening:
            if not self._opened:
                simulator = self._config.simulator.build(power_pool=self._config.limits.power_pool)
                try:
                    self._opened = simulator, configured_platform(await simulator.describe(), self._config)
                except BaseException:
                    await simulator.aclose()
                    raise
        return self._opened

    async def aclose(self) -> None:
        """Stop waiting for simulations, and close the simulator."""
        for task in self._simulations.values():
            task.cancel()
        await asyncio.gather(*self._simulations.values(), return_exceptions=True)
        if self._opened:
            await self._opened[0].aclose()

    async def overview(self) -> str:
        """The market, the score, the checks, the operators, and the fields or their datasets."""
        _, platform = await self.open()
        return f"# {platform.name}\n\n{describe_platform(platform, self._config.limits, 0)}"

    async def use(self, tool: Tool, items: Sequence[str]) -> str:
        """One of the tools that a proposing model has."""
        _check_count(items)
        simulator, platform = await self.open()
        library = Library()
        if tool == "correlate":
            with suppress(NoRunError), closing(Reader(self._config.run)) as reader:
                library = reader.library()
        inspector = simulator if isinstance(simulator, SupportsInspection) else None
        toolbox = Toolbox(platform, self._config.limits, inspector, library, {}, self._simulated_pnl)
        return "\n".join([await toolbox.run(call) for call in calls_in({tool: list(items)})])

    async def simulate(self, candidates: Sequence[Candidate], wait: float) -> str:
        """A line of results for each candidate. One that takes longer than `wait` goes on, and is paid for once."""
        _check_count(candidates)
        simulator, platform = await self.open()
        cap = METERED_SIMULATIONS if self._cap is None and platform.metered else self._cap

        async def line(candidate: Candidate) -> str:
            name = briefing.clipped(candidate.expression, 200)
            try:
                alpha = checked(candidate, platform, Limits())
                if isinstance(simulator, SupportsVet):
                    await simulator.vet(alpha)
                if alpha not in self._simulations:
                    if cap is not None and self._spent >= cap:
                        return f"{name} -> not simulated: this session's {cap} simulations are spent."
                    self._spent += 1
                    self._simulations[alpha] = asyncio.create_task(_simulate(simulator, alpha))
                task = self._simulations[alpha]
                if not (await asyncio.wait([task], timeout=wait))[0]:
                    return f"{name} -> still running. Ask for it again."
                if task.exception():
                    self._simulations.pop(alpha, None)
                record = task.result().record
            except RepairError as error:
                return f"{name} -> refused: {error}"
            flaw = f". The book is degenerate: {record.degenerate}" * bool(record.degenerate)
            return f"{briefing.alpha(alpha)} -> {briefing.results(record, detail=2)}{flaw}"

        return "\n".join(await gather_to_completion(map(line, candidates)))

    async def _simulated_pnl(self, alpha: Alpha) -> Pnl | None:
        task = self._simulations.get(alpha)
        return task.result().pnl if task and task.done() and not task.exception() else None


async def _simulate(simulator: Simulator, alpha: Alpha) -> Result:
    result = await simulator.result(await simulator.start(alpha))
    return await simulator.details(result.record) if isinstance(simulator, SupportsDetails) else result


def _check_count(items: Sequence[object]) -> None:
    if not 0 < len(items) <= MOST_ITEMS:
        raise UsageError(f"Give from 1 to {MOST_ITEMS} items in one call.")
