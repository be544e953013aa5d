"""The halving tournament: gate, simulate, reflect, drop, rank, revise, and at last choose."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import pydantic

from roles.artifact import Candidate, Evidence, Fate, Refusal, Trial, Winner
from roles.context import gather_to_completion
from roles.gate import Gate
from roles.library import Library, quality_shortfall
from roles.objective import Objective
from roles.step_id import OPENING, WINNER_SIMULATION, StepId
from roles.tournament.memory_update import observe, update_memory
from roles.tournament.proposer_calls import ProposerCalls
from sim_adapters.base_model import FrozenModel
from sim_adapters.errors import RepairError
from sim_adapters.fastexpr import parse
from sim_adapters.keys import canonical_alpha
from sim_adapters.records import Alpha, Pnl, Record, Result
from sim_adapters.scoring.reflection import reflect

REPAIRS = 2
"""How often a refused candidate goes back to the proposer."""


class TournamentRules(FrozenModel):
    """The `tournament` section of the configuration."""

    model_config = pydantic.ConfigDict(extra="forbid")

    candidates: int = pydantic.Field(default=16, ge=1, le=256)
    max_correlation: float = pydantic.Field(default=0.85, ge=0, le=1)
    attempts: int = pydantic.Field(default=1, ge=1, le=100)
    rank: Literal["score", "gain", "both"] | None = None
    """Survivors are the best by score, by what they add to the portfolio, or by each in turn."""
    replace: bool | None = None
    """Whether a better version takes the place of its near-copy in the library. None leaves that to the preset."""
    halving: bool = True
    """Without it the same simulations are spread evenly over the passes, and nobody is eliminated."""

    @property
    def passes(self) -> list[int]:
        """The number of slots in each pass."""
        halved = [self.candidates >> halvings for halvings in range(self.candidates.bit_length())]
        return halved if self.halving else [sum(halved) // len(halved)] * len(halved)

    @property
    def worst_case(self) -> int:
        """The most simulations that a node can need: every slot, and a reflected winner."""
        return self.attempts * sum(self.passes) + 1


class TournamentResult(NamedTuple):
    """What a tournament leaves for the report."""

    winner: Winner | None
    """None if every candidate was refused or dropped."""
    trials: tuple[Trial, ...]
    hypothesis: str
    """That of the winner's attempt, or else of the last."""


@dataclass
class _Slot:
    """A trial in the making."""

    id: StepId
    hypothesis: str
    candidate: Candidate
    revises: str | None
    refusals: list[Refusal] = field(default_factory=list)
    alpha: Alpha | None = None
    evidence: Evidence | None = None
    pnl: Pnl | None = None
    score: float = 0.0
    gain: float = 0.0
    fate: Fate = "refused"
    reason: str = ""

    @property
    def record(self) -> Record:
        assert self.evidence
        return self.evidence.record

    def set_result(self, evidence: Evidence, result: Result, objective: Objective) -> None:
        """Keep a result or, if the alpha's negation is the better side, its reflection."""
        origin = evidence.origin
        if objective.side(result.record) < 0:
            origin, result = "reflected", reflect(result)
        self.evidence, self.pnl = Evidence(origin=origin, source=evidence.source, record=result.record), result.pnl
        self.score = objective.score(result.record)

    def set_fate(self, fate: Fate, reason: str = "") -> None:
        self.fate, self.reason = fate, reason

    def trial(self) -> Trial:
        return Trial(
            id=self.id.name,
            pass_number=self.id.pass_number,
            revises=self.revises,
            candidate=self.candidate,
            refusals=tuple(self.refusals),
            evidence=self.evidence,
            fate=self.fate,
            reason=self.reason,
        )


class Tournament:
    """One node's tournament. Each pass simulates its candidates and has the better half revised for the next."""

    def __init__(self, calls: ProposerCalls, rules: TournamentRules) -> None:
        self._calls = calls
        self._rules = rules
        self._brief = brief = calls.brief
        self._context = brief.context
        self._gate = Gate(brief.context, brief.platform, brief.steer.limits)
        self._slots: list[_Slot] = []
        self._trials: list[Trial] = []
        self._hypothesis = ""

    async def run(self) -> TournamentResult:
        """Make attempts until one has an alpha that is good enough for the library, and choose the winner."""
        for attempt in range(1, self._rules.attempts + 1):
            await self._attempt(StepId(self._context.node, attempt))
            if any(not quality_shortfall(each.record, each.score, self._brief.ancestors) for each in self._eligible()):
                break
        winner, hypothesis = await self._choose() or (None, self._hypothesis)
        return TournamentResult(winner, tuple(slot.trial() for slot in self._slots), hypothesis)

    @property
    def _proposer(self) -> ProposerCalls:
        return self._calls.knowing(self._hypothesis, self._trials, {slot.id.name: slot.gain for slot in self._slots})

    async def _attempt(self, attempt: StepId) -> None:
        """Run all the passes, from one proposal to its finalists."""
        passes = self._rules.passes
        proposal = await self._calls.knowing("", self._trials).propose(attempt.with_action(OPENING).name, passes[0])
        self._hypothesis = proposal.hypothesis
        entrants: list[tuple[Candidate | None, str | None]] = [(candidate, None) for candidate in proposal.candidates]
        for number, keep in enumerate([*passes[1:], 0], 1):
            pass_id = attempt._replace(pass_number=number)
            slots = [
                _Slot(pass_id._replace(slot=place), self._hypothesis, candidate, self._origin(candidate, revises))
                for place, (candidate, revises) in enumerate(entrants, 1)
                if candidate
            ]
            await self._pass_gate(pass_id.name, slots)
            await gather_to_completion(self._simulate(slot, urgency=number / (len(passes) + 1)) for slot in slots)
            await self._measure_gains(pass_id, slots)
            survivors = [slot.trial() for slot in await self._rank(pass_id.name, slots, keep)]
            self._slots += slots
            self._trials += [slot.trial() for slot in slots]
            if not survivors:
                return
            revisions = await self._proposer.revise(f"{pass_id.name}/revise", survivors)
            entrants = list(zip(revisions, (trial.id for trial in survivors), strict=True))

    def _origin(self, candidate: Candidate, default: str | None) -> str | None:
        """The earlier trial of this node that a candidate is a version of, if it is one."""
        if candidate.derives_from is None:
            return default
        return next((trial.id for trial in self._trials if trial.id == candidate.derives_from), None)

    async def _pass_gate(self, name: str, slots: list[_Slot]) -> None:
        """Give each slot its alpha, or its refusal. Refused candidates go back to the proposer for repair."""
        for repairs in range(REPAIRS + 1):
            verdicts = await self._gate.admit(f"{name}/gate{repairs + 1}", [slot.candidate for slot in slots])
            for slot, verdict in zip(slots, verdicts, strict=True):
                if isinstance(verdict, Alpha):
                    slot.alpha = verdict
                else:
                    slot.refusals.append(Refusal(candidate=slot.candidate, reason=verdict))
                    slot.set_fate("refused", verdict)
            refused = [slot for slot in slots if not slot.alpha]
            if not refused or repairs == REPAIRS:
                return
            mended = await self._proposer.repair(f"{name}/repair{repairs + 1}", [s.refusals[-1] for s in refused])
            slots = []
            for slot, candidate in zip(refused, mended, strict=True):
                if candidate:
                    slot.candidate, slot.revises = candidate, self._origin(candidate, slot.revises)
                    slots.append(slot)

    async def _simulate(self, slot: _Slot, urgency: float) -> None:
        if slot.alpha:
            try:
                simulation = await self._context.simulate(f"{slot.id.name}/simulate", slot.alpha, urgency=urgency)
            except RepairError as error:
                slot.set_fate("rejected", str(error))
            else:
                slot.set_result(simulation.evidence, simulation.result, self._brief.objective)

    async def _measure_gains(self, pass_id: StepId, slots: list[_Slot]) -> None:
        """Report the pass to the memory and the portfolio, and note what each alpha adds to the latter."""
        simulated = {slot.id: (slot.alpha, slot.evidence) for slot in slots if slot.alpha and slot.evidence}
        observations = await observe(self._context, list(simulated.values()), self._brief.objective)
        refusals = [refusal.reason for slot in slots for refusal in slot.refusals]
        gains = dict(zip(simulated, await update_memory(self._context, pass_id, observations, refusals), strict=True))
        for slot in slots:
            slot.gain = gains.get(slot.id, 0.0)

    def _ranked(self, slots: list[_Slot]) -> list[_Slot]:
        """Best first. Ties go to the earlier slot."""
        by_score, by_gain = sorted(slots, key=lambda s: -s.score), sorted(slots, key=lambda s: -s.gain)
        if self._rules.rank == "both":
            return list({slot.id: slot for pair in zip(by_score, by_gain, strict=True) for slot in pair}.values())
        return by_gain if self._rules.rank == "gain" else by_score

    async def _rank(self, name: str, slots: list[_Slot], keep: int) -> list[_Slot]:
        """Settle each simulated slot's fate, and give the best `keep`, best first."""
        library = await self._context.library(f"{name}/library")
        survivors: list[_Slot] = []
        for slot in self._ranked([slot for slot in slots if slot.evidence]):
            contends = len(survivors) < keep
            if await self._drop(slot, library, fetch=contends):
                continue
            if contends:
                survivors.append(slot)
                slot.set_fate("advanced")
            elif keep:
                slot.set_fate("eliminated", f"not among the best {keep}")
            else:
                slot.set_fate("finalist")
        return survivors

    async def _drop(self, slot: _Slot, library: Library, *, fetch: bool) -> bool:
        """Drop a degenerate book or a near-duplicate. PnL that the simulator left out is fetched only if asked."""
        reason = slot.record.degenerate
        if not reason and fetch and slot.pnl is None:
            assert slot.alpha and slot.evidence
            slot.set_result(slot.evidence, await self._context.details(slot.alpha), self._brief.objective)
        if not reason and slot.pnl:
            reason = library.overlap(slot.pnl, self._rules.max_correlation, slot.score if self._rules.replace else None)
        if reason:
            slot.set_fate("dropped", reason)
        return bool(reason)

    def _eligible(self) -> list[_Slot]:
        """Best first: those that earn and pass the platform's checks, then those that only earn, then the rest."""
        slots = (slot for slot in self._slots if slot.evidence and slot.fate != "dropped")
        return sorted(slots, key=lambda slot: (slot.score <= 0 or bool(slot.record.failed_checks), -slot.score))

    async def _choose(self) -> tuple[Winner, str] | None:
        """The best alpha that is no copy and can have a record of its own, with its attempt's hypothesis."""
        library = await self._context.library("choose/library")
        may_simulate = True
        for slot in self._eligible():
            assert slot.evidence
            evidence, reflected = slot.evidence, slot.evidence.origin == "reflected"
            if (reflected and not may_simulate) or await self._drop(slot, library, fetch=True):
                continue
            alpha = canonical_alpha(slot.record.alpha) if reflected else slot.alpha
            assert alpha
            limits, catalogue = self._brief.steer.limits, self._brief.platform.catalogue
            if reflected and (breach := limits.breach(parse(alpha.expression), catalogue)):
                slot.set_fate("dropped", f"its negation is past a limit: {breach}")
                continue
            holder = await self._context.claim(f"{slot.id.name}/claim", alpha)
            if holder != self._context.node:
                slot.set_fate("dropped", f"a copy of the winner of {holder}")
                continue
            if reflected:
                try:
                    evidence = (await self._context.simulate(WINNER_SIMULATION, alpha, urgency=1.0)).evidence
                except RepairError as error:
                    slot.set_fate("dropped", f"its negation was rejected: {error}")
                    may_simulate = False
                    continue
            evidence = evidence.model_copy(update={"record": (await self._context.details(alpha)).record})
            return Winner(trial=slot.id.name, alpha=alpha, evidence=evidence), slot.hypothesis
        return None
