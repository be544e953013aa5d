"""The loop itself: at each close it settles the account, and at some it mines, admits, screens and proposes.

The calendar never stalls. A stage that fails is logged, no order is placed, and nothing stands in for it.
"""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from threadpoolctl import threadpool_limits

from agonalpha.config.forward import ForwardConfig
from agonalpha.construction.features import Feature
from agonalpha.forward.account import Account
from agonalpha.forward.evidence import RECENT_DAYS, describe_regime
from agonalpha.forward.foresight import ForesightStrategy
from agonalpha.forward.journal import DayCalls, LoopJournal, LoopState, StoredLoop, find_journal, open_journal
from agonalpha.forward.ledger import Day, Decision, Ensemble, Ledger, LibraryChange, Stage
from agonalpha.forward.mining import check_minable, mine
from agonalpha.forward.origin import Origin
from agonalpha.forward.portfolios import BlendStrategy, NettingStrategy
from agonalpha.forward.strategy import Library, Situation, Strategy, admissions
from agonalpha.journal.budget import SpentError
from agonalpha.store.folder import DATABASE
from agonalpha.store.reader import Reader
from agonalpha.wording import EMPTY_PORTFOLIO
from roles.advisers import Briefing, ModelScreener, ModelTrader, Stance
from roles.llm.asking import RoleModel
from sim_adapters.errors import AgonAlphaError, StopError
from sim_adapters.market import Market

COMMIT_EVERY = 0.5
"""Seconds between two commits, which is the most of the cheap work that a kill loses."""


class Progress(NamedTuple):
    """How far a loop has got: so many of its days are done, and this is what it does at that date."""

    market: str
    date: str
    done: int
    days: int
    doing: Literal["trading", "mining", "refitting"]


Watch = Callable[[Progress], None]
Refits = dict[int, tuple[Library, list[LibraryChange]]]


@dataclass
class _Work:
    """A decision as far as it has got."""

    stage: Stage = "admit"
    mined: int = 0
    refitted: bool = False
    changes: list[LibraryChange] = field(default_factory=list)
    ensemble: Ensemble | None = None
    stance: Stance = field(default_factory=Stance)


class Loop:
    """Lives through the closes `days` of a market, the first of which has the first decision.

    Loops whose markets agree up to that close, as worldlines do, can share `first_refit`: it is then fitted only once.
    """

    def __init__(
        self,
        origin: Origin,
        config: ForwardConfig,
        market: Market,
        days: range,
        watch: Watch | None = None,
        first_refit: Refits | None = None,
    ) -> None:
        if config.nodes:
            check_minable(origin)
        self.origin, self.config, self.market, self.days = origin, config, market, days
        self.environment = origin.environment(market, days.stop)
        self.strategy = self._choose_strategy()
        self.folder: Path | None = None
        """Its journal's folder, if it has a journal."""
        self._watch, self._first_refit = watch, {} if first_refit is None or config.nodes else first_refit
        self._symbols = self.environment.view.market.symbols
        self._journal: LoopJournal | None = None
        self._unsaved: list[Day] = []

    def run(self, key: str | None) -> None:
        """Live through the days that the journal with that key lacks. Without a key, all stays in memory."""
        self.folder = find_journal(self.origin.reader.folder, key, self.market) if key else None
        if self.folder and (self.folder / DATABASE).exists():
            with closing(Reader(self.folder)) as reader:
                state = StoredLoop(reader, self._symbols).state()
            if state and state.day >= self.days[-1]:
                self._resume(state)
                return
        with threadpool_limits(1, "blas"):  # More threads would only spin, and could change the last digit.
            _run_to_end(self._run())

    def ledger(self, last: int | None = None) -> Ledger:
        """The days that have been lived through, or only the `last` so many."""
        days, rows = self._unsaved, slice(-(last or len(self.days)), None)
        if not self.folder:
            return Ledger(days[rows], self._symbols, self.environment.lag)
        dates = self.market.dates[self.days.start : self.days.stop][rows].astype(str).tolist()
        with closing(Reader(self.folder)) as reader:
            return Ledger(StoredLoop(reader, self._symbols).days(dates), self._symbols, self.environment.lag)

    def _choose_strategy(self) -> Strategy:
        origin, config = self.origin, self.config
        if config.preset == "foresight":
            return ForesightStrategy(self.environment, origin.periods.search.start, self.days[:: config.cadence])
        if not origin.portfolio:
            raise StopError(EMPTY_PORTFOLIO)
        return (BlendStrategy if origin.portfolio.blend else NettingStrategy)(origin, self.environment)

    def _resume(self, state: LoopState | None) -> None:
        self.account = Account(self.environment, self.strategy.terms, state.balance if state else None)
        self._state = state or LoopState(
            day=self.days.start - 1, balance=self.account.balance, candidates=self.origin.candidates
        )

    async def _run(self) -> None:
        if not self.folder:
            self._resume(None)
            return await self._live()
        async with open_journal(self.folder, self._symbols, self.config.caps) as journal:
            self._journal = journal
            journal.note_data(self.market.head(self.days.stop))
            self._resume(journal.stored.state())
            return await self._live()

    async def _live(self) -> None:
        state, committed = self._state, time.monotonic()
        for day in range(state.day + 1, self.days.stop):
            entry = self.account.settle(day)
            state.recent = [*state.recent[1 - RECENT_DAYS :], entry.profit - entry.costs]
            decision = None if (day - self.days.start) % self.config.cadence else await self._decide(day)
            self.account.place(decision.order if decision else None)
            self._unsaved.append(entry.model_copy(update={"decision": decision}))
            state.day = day
            is_costly = day in (state.refitted, state.asked) or (decision and decision.failed)
            if is_costly or day == self.days[-1] or time.monotonic() - committed > COMMIT_EVERY:
                if self._journal:
                    await self._journal.commit(self._unsaved, state)
                    self._unsaved = []
                await asyncio.sleep(0)  # Ctrl-C takes effect here.
                self._tell(day, "trading")
                committed = time.monotonic()

    async def _decide(self, day: int) -> Decision:
        state, work, held = self._state, _Work(), self.account.expected(day)
        if state.library is None:
            state.library = self.strategy.inherit(state.candidates)
            work.changes += admissions(state.library.features, "the run's portfolio holds it")
        outcome: dict[str, Any]
        try:
            library = await self._renew(day, state.library, work)
            ensemble = await self._advise(day, library, work)
            next_refit = state.refitted + self.config.refit if state.refitted is not None else self.days.stop
            until = min(max(next_refit, day + 1), self.days.stop)
            proposal = self.strategy.propose(Situation(day, library, ensemble, work.stance, held, state.carry, until))
            verdict = "placed" if proposal.is_worthwhile else "skipped"
            outcome = {"target": proposal.target, "outcome": verdict, "reason": proposal.reason}
        except SpentError:  # A cap is no failure of a stage: the user can raise it and go on.
            raise
        except AgonAlphaError as error:
            outcome = {"outcome": "failed", "failed": work.stage, "reason": str(error)}
        return Decision(before=held, **outcome, **{key: it for key, it in vars(work).items() if key != "stage"})

    async def _renew(self, day: int, library: Library, work: _Work) -> Library:
        """The stages mine and admit. If mining fails, what is known is still scored anew before that is raised."""
        state, config, trouble = self._state, self.config, ""
        if config.refit and (state.refitted is None or day - state.refitted >= config.refit):
            state.refitted, state.asked, work.refitted = day, None, True
            trouble = await self._mine(day, work) if config.nodes else ""
            self._tell(day, "refitting")
        if work.refitted or self.strategy.admits_at_every_decision:
            made = self._first_refit.get(day) or self.strategy.admit(day, library, state.candidates)
            if day == self.days.start:
                self._first_refit[day] = made
            library = state.library = made[0]
            work.changes += made[1]
        if trouble:
            work.stage = "mine"
            raise StopError(trouble)
        return library

    async def _mine(self, day: int, work: _Work) -> str:
        """Search on for more nodes. Returns why not all of them were mined, or the empty text if they were."""
        state, before = self._state, self._state.candidates.nodes
        assert self._journal
        self._tell(day, "mining")
        folder, nodes = self._journal.folder / "search", before + self.config.nodes
        try:
            state.candidates, trouble = await mine(self.origin, folder, self.market.head(day + 1), nodes)
        except AgonAlphaError as error:
            return str(error)
        work.mined = state.candidates.nodes - before
        return trouble

    async def _advise(self, day: int, library: Library, work: _Work) -> Ensemble:
        """The stage screen, and the trader's stance. A model's answer stands until it is due to be asked again."""
        state, config = self._state, self.config
        work.stage, ensemble = "screen", self.strategy.screen(library)
        offered = [it for it in library.features if it.weight]
        if not config.asks_models or not offered:
            work.stage, work.ensemble, state.asked = "propose", ensemble, None
            return ensemble
        is_stale = state.ensemble and state.ensemble.weights.keys() - {it.name for it in library.features}
        if is_due := state.asked is None or day - state.asked >= config.ask_every or bool(is_stale):
            state.asked, state.ensemble, state.stance = None, None, Stance()
        if is_due and (screener := self._model("screener", day)):
            shown = [(it, abs(ensemble.weights.get(it.name, 0.0))) for it in offered]
            shares, reason = await ModelScreener(*screener).screen(self._calls(day), self._brief(day, shown))
            weights = {it.name: math.copysign(shares[it.name], it.weight) for it in offered if it.name in shares}
            state.ensemble = Ensemble(weights=weights, by=screener[0].route.name, reason=reason)
        work.stage, ensemble = "propose", state.ensemble or ensemble
        work.ensemble = ensemble
        if is_due and ensemble.weights and (trader := self._model("trader", day)):
            briefing = self._brief(day, [(it, abs(weight)) for it, weight in library.chosen(ensemble) if weight])
            invested = self.strategy.terms.fully_invested
            state.stance = await ModelTrader(*trader).trade(self._calls(day), briefing, fully_invested=invested)
        state.asked, work.stance = day if is_due else state.asked, state.stance
        return ensemble

    def _model(self, role: Literal["screener", "trader"], day: int) -> tuple[RoleModel, str] | None:
        """The role's model and its prompt, or None where code has the role. Several models take turns."""
        section = getattr(self.config, role)
        if not (routes := section.routes):
            return None
        turn = (day - self.days.start) // self.config.ask_every % len(routes)
        return RoleModel(role, routes[turn]), section.texts()["prompt"]

    def _calls(self, day: int) -> DayCalls:
        assert self._journal
        return self._journal.calls(str(self.market.dates[day]))

    def _brief(self, day: int, signals: list[tuple[Feature, float]]) -> Briefing:
        terms, recent = self.strategy.terms, self._state.recent
        book = (
            f"{'Long only' if terms.long_only else 'Long against short'}. Each dollar traded costs "
            f"{terms.costs.bps if terms.costs else 0:g} basis points. After costs the book made "
            f"{sum(recent[-20:]):+.2%} of its size in its last 20 days, and {sum(recent):+.2%} in {len(recent)}."
        )
        records = self.strategy.evidence.records(signals, range(self.origin.periods.search.start, day + 1))
        return Briefing(book, describe_regime(self.environment, day), records)

    def _tell(self, day: int, doing: Literal["trading", "mining", "refitting"]) -> None:
        if self._watch:
            done = self._state.day + 1 - self.days.start
            self._watch(Progress(self.market.name, str(self.market.dates[day]), done, len(self.days), doing))


def _run_to_end(work: Coroutine[Any, Any, None]) -> None:
    """In a notebook this thread has an event loop already, so there the work gets a thread of its own."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, work).result()
    return asyncio.run(work)
