"""Runs a list of alphas on BRAIN with no tree: checks them for free, fills the slots, and enters each in the ledger.

A sweep keeps no state of its own. Run again after a kill, it finds in the ledger what has finished or is running.
"""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress

from agonalpha.consultant.grid import Grid
from sim_adapters.brain.account import Progress
from sim_adapters.brain.datasets import field_details
from sim_adapters.brain.ledger import LedgerEntry
from sim_adapters.brain.replies import SuperAlpha, ledger_key
from sim_adapters.brain.simulator import BrainSimulator
from sim_adapters.brain.transport import LONGEST_PAUSE
from sim_adapters.errors import LostError, PauseError, RepairError
from sim_adapters.fastexpr import fields_of, parse
from sim_adapters.keys import negated
from sim_adapters.losses import LossTracker
from sim_adapters.protocol import Platform
from sim_adapters.records import Alpha

UNDER_WAY = 200
"""Alphas that are queued or running: enough to fill eight slots with batches of ten, twice over."""
PAUSES = 5
"""How often one alpha waits out a passing fault before the sweep stops."""


class _OutageMeter(LossTracker):
    """A `Meter` that has no budget to charge, and only holds starts back during an outage."""

    async def charge(self) -> None:
        self.check_outage()

    def refund(self) -> None:
        pass


class Sweep:
    """One command's simulations.

    `home` is the platform of one region and delay, against whose catalogue alphas there are checked. With `wait`, a
    spent quota or a long outage is waited out, and otherwise it stops the sweep.
    """

    def __init__(
        self, simulator: BrainSimulator, home: Platform | None, progress: Progress, wait: bool = False
    ) -> None:
        self._simulator, self._home, self._progress, self._wait = simulator, home, progress, wait
        self._places: dict[str, set[tuple[str, int]]] = {}
        self._keys: dict[Alpha, str] = {}
        self._told: set[str] = set()
        self._losses = _OutageMeter()
        self.done: dict[Alpha, LedgerEntry] = {}
        self.refused: dict[Alpha, str] = {}
        self.left: list[Alpha] = []
        """What was not simulated because the sweep was `stopped`."""
        self.stopped: PauseError | None = None

    async def screen(self, alphas: Iterable[Alpha]) -> tuple[list[Alpha], int]:
        """Those that can be simulated, each once, and how many are new to the ledger. The rest are `refused`."""
        fit: dict[str, Alpha] = {}
        for alpha in alphas:
            try:
                await self._check(alpha)
                fit.setdefault(self._key(alpha), alpha)
            except RepairError as error:
                self.refused[alpha] = str(error)
        requests = map(self._simulator.ledger.request, fit)
        return list(fit.values()), sum(not (request and (request.alpha or request.handle)) for request in requests)

    async def run(self, alphas: Sequence[Alpha]) -> None:
        """Simulate screened alphas. Whatever has been posted is seen to its end, even if the sweep is stopped."""
        waiting, goal = iter(alphas), len(self.done) + len(alphas)

        async def work() -> None:
            for alpha in waiting:
                await self._obtain(alpha)
                if alpha in self.done and not len(self.done) % max(len(alphas) // 10, 10):
                    self._progress(f"{len(self.done):,} of {goal:,} done")

        tasks = [asyncio.create_task(work()) for _ in range(min(UNDER_WAY, len(alphas)))]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def halve(self, grid: Grid) -> None:
        """Run a grid by successive halving, on the Sharpe before the test period, whichever its sign."""
        rounds = grid.halving()
        alphas = next(rounds)
        with suppress(StopIteration):
            while True:
                await self.run((await self.screen(alphas))[0])
                if self.stopped:
                    return
                entries = (None if alpha in self.refused else self._finished(alpha) for alpha in alphas)
                alphas = rounds.send([abs(_seen_sharpe(entry)) if entry else 0.0 for entry in entries])

    def negations(self, least_sharpe: float) -> list[Alpha]:
        """The opposites of the alphas that lost with at least this Sharpe before the test period."""
        found = []
        for alpha, entry in self.done.items():
            if -_seen_sharpe(entry) >= least_sharpe and not isinstance(alpha, SuperAlpha):
                with suppress(RepairError):
                    found.append(negated(alpha))
        return found

    def _key(self, alpha: Alpha) -> str:
        if alpha not in self._keys:
            self._keys[alpha] = ledger_key(alpha)
        return self._keys[alpha]

    def _finished(self, alpha: Alpha) -> LedgerEntry | None:
        request = self._simulator.ledger.request(self._key(alpha))
        return self._simulator.ledger.entry(request.alpha) if request and request.alpha else None

    async def _check(self, alpha: Alpha) -> None:
        """Syncing a whole region takes thousands of requests, so away from home only the fields are looked up."""
        place, home = (alpha.settings.region, alpha.settings.delay), self._home
        if isinstance(alpha, SuperAlpha):
            return
        if home and place == (home.settings.region, home.settings.delay):
            parse(alpha.expression, home.catalogue)
            return
        for name in fields_of(parse(alpha.expression)):
            if name not in self._places:
                details = await field_details(self._simulator.session, name)
                self._places[name] = details[1] if details else set()
            if place not in self._places[name]:
                raise RepairError(f"{place[0]} has no field {name} at delay {place[1]}.")

    async def _obtain(self, alpha: Alpha) -> None:
        pauses = 0
        while True:
            try:
                entry = await self._simulate(alpha)
                return await self._keep(alpha, entry) if entry else self.left.append(alpha)
            except RepairError as error:
                self.refused[alpha] = str(error)
                return None
            except PauseError as pause:
                seconds, pauses = pause.seconds, pauses + 1
                if seconds is None or (not self._wait and (seconds > LONGEST_PAUSE or pauses > PAUSES)):
                    self.stopped = self.stopped or pause
                    return self.left.append(alpha)
                if str(pause) not in self._told:
                    self._told.add(str(pause))
                    self._progress(f"Waiting. {pause}")
                await asyncio.sleep(seconds)

    async def _simulate(self, alpha: Alpha) -> LedgerEntry | None:
        """The alpha's entry, started again whenever it is lost. None if the sweep is stopped before it is posted."""
        simulator, key = self._simulator, self._key(alpha)
        while not (entry := self._finished(alpha)):
            posted = bool((request := simulator.ledger.request(key)) and request.handle)
            if self.stopped and not posted:
                return None
            try:
                entry = await simulator.finish(await simulator.start_metered(alpha, None if posted else self._losses))
            except LostError as loss:
                self._losses.count_loss(key, loss)
            else:
                self._losses.count_result()
                break
        return entry

    async def _keep(self, alpha: Alpha, entry: LedgerEntry) -> None:
        source, tags = self._simulator.options.source, list(dict.fromkeys([*entry.tags, *self._simulator.options.tags]))
        if tags != entry.tags:
            await self._simulator.account.edit(entry.id, {"tags": tags})
        if source and source not in entry.sources:
            self._simulator.ledger.update(entry.id, sources=[*entry.sources, source])
        self.done[alpha] = entry


def _seen_sharpe(entry: LedgerEntry) -> float:
    return entry.sharpe if entry.train_sharpe is None else entry.train_sharpe
