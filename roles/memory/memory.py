"""What a run has learnt from all its simulations, eliminated candidates included. Its size is bounded."""

from dataclasses import dataclass, field, replace

from roles.artifact import cause_of
from roles.portfolio.admission import Observation, RunPortfolio
from roles.portfolio.selection import LEAST_GAIN, complexity_penalty, degrees_of_freedom, window_of
from sim_adapters.base_model import FrozenModel
from sim_adapters.fastexpr import Call, FieldRef, parse, subexpressions
from sim_adapters.records import Alpha

MOST_LEADS = 48
"""How many near misses are kept besides the portfolio's members."""
_SAME_IDEA = 0.7
"""Alphas that correlate more than this are versions of one idea."""
_MOST_REFUSALS, _MOST_PARENTS, _MOST_SIBLINGS, _MOST_CREDITS = 24, 64, 6, 1024
"""Of each, only the latest are kept."""
_LONGEST_WINDOW = 2000
"""Longer ones are not tallied, which bounds that tally."""


class Lesson(FrozenModel):
    """One update from a node: its hypothesis, the results of a pass, or that its report was fabricated."""

    node: str
    parent: str = ""
    hypothesis: str = ""
    observations: tuple[Observation, ...] = ()
    refusals: tuple[str, ...] = ()
    fabricated: bool = False


@dataclass
class Lead:
    """A member of the portfolio, or an alpha that nearly earns a place there."""

    observation: Observation
    gain: float
    """The t-statistic of what it adds to the other members."""
    versions: int = 1
    """How many simulations have been like it."""


@dataclass
class Knowledge:
    """The memory's state. With the leads' PnL it is all that a resume needs."""

    trials: int = 0
    """How many simulations the run has learnt from."""
    members: list[Lead] = field(default_factory=list)
    """The portfolio's members, as the memory was last told of them."""
    leads: list[Lead] = field(default_factory=list)
    """The best first."""
    fields: dict[str, tuple[int, float]] = field(default_factory=dict)
    """For each field, how many simulations used it, and the highest gain among them. Operators and windows likewise."""
    operators: dict[str, tuple[int, float]] = field(default_factory=dict)
    windows: dict[str, tuple[int, float]] = field(default_factory=dict)
    refusals: dict[str, int] = field(default_factory=dict)
    children: dict[str, dict[str, str]] = field(default_factory=dict)
    """For the latest parents, the hypotheses of their latest children."""
    calendar: Alpha | None = None
    """The first promising alpha. Every PnL is laid on its dates."""
    hints: list[Observation] = field(default_factory=list)
    """The alphas over which a window promises most, the best first."""
    added: dict[str, float] = field(default_factory=dict)
    """For the latest nodes, by how much their admissions raised the portfolio's squared t-statistic."""


class Memory:
    """Tallies of what has earned, and the leads that are worth more work. It only reads the portfolio."""

    def __init__(self, seed: int = 0, knowledge: Knowledge | None = None) -> None:
        self.seed = seed
        """The run's, for an order that all pipelines must agree on."""
        self.knowledge = knowledge or Knowledge()

    @property
    def all_leads(self) -> list[Lead]:
        """The members, and then the near misses."""
        return [*self.knowledge.members, *self.knowledge.leads]

    def note(self, lesson: Lesson) -> None:
        """Keep a lesson's hypothesis and refusals, and forget the alphas of a node whose report is fabricated."""
        knowledge = self.knowledge
        if lesson.hypothesis:
            siblings = knowledge.children.pop(lesson.parent, {}) | {lesson.node: lesson.hypothesis[:200]}
            knowledge.children[lesson.parent] = dict(list(siblings.items())[-_MOST_SIBLINGS:])
            knowledge.children = dict(list(knowledge.children.items())[-_MOST_PARENTS:])
        for reason in lesson.refusals:
            cause = cause_of(reason)
            knowledge.refusals[cause] = knowledge.refusals.pop(cause, 0) + 1
            knowledge.refusals = dict(list(knowledge.refusals.items())[-_MOST_REFUSALS:])
        if lesson.fabricated:
            knowledge.hints = [each for each in knowledge.hints if each.step.node != lesson.node]
            for leads in (knowledge.members, knowledge.leads):
                leads[:] = [lead for lead in leads if lead.observation.step.node != lesson.node]

    def tally(self, alpha: Alpha, gain: float) -> None:
        """Count a simulation for each field, operator and window in it.

        A long sum's gain is marked down, or it would lend that gain to all that is in it.
        """
        self.knowledge.trials += 1
        gain = round(gain / max(complexity_penalty(degrees_of_freedom(alpha)), 1), 2)
        parts = list(subexpressions(parse(alpha.expression)))
        calls = [part for part in parts if isinstance(part, Call)]
        for tallies, names in (
            (self.knowledge.fields, [part.name for part in parts if isinstance(part, FieldRef)]),
            (self.knowledge.operators, [call.operator for call in calls]),
            (self.knowledge.windows, [str(days) for days in map(window_of, calls) if days and days <= _LONGEST_WINDOW]),
        ):
            for name in dict.fromkeys(names):
                count, best = tallies.get(name, (0, 0.0))
                tallies[name] = count + 1, max(best, gain)

    def keep_hint(self, observation: Observation) -> None:
        """Remember an alpha if a window over it promises more than those that are remembered."""
        if observation.hints:
            hints = [*self.knowledge.hints, observation]
            self.knowledge.hints = sorted(hints, key=lambda each: -each.hints[0].t)[:MOST_LEADS]

    def credit(self, node: str, added: float) -> None:
        """Count what a node has just added to the portfolio."""
        if added:
            credits = self.knowledge.added | {node: round(self.knowledge.added.get(node, 0) + added, 2)}
            self.knowledge.added = dict(list(credits.items())[-_MOST_CREDITS:])

    def compare(self, observation: Observation, portfolio: RunPortfolio) -> tuple[Lead, list[Lead]]:
        """A promising alpha as a lead, counted as a version of the nearest one, and the near misses like it."""
        knowledge, held = self.knowledge, self.all_leads
        alike = portfolio.correlations(observation, (lead.observation for lead in held))
        newcomer = Lead(observation, portfolio.gain(observation))
        if alike.max(initial=0) > _SAME_IDEA:
            nearest = held[int(alike.argmax())]
            newcomer.versions = nearest.versions = nearest.versions + 1
        near_misses = zip(knowledge.leads, alike[len(knowledge.members) :], strict=True)
        return newcomer, [lead for lead, correlation in near_misses if correlation > _SAME_IDEA]

    def keep_if_best(self, newcomer: Lead, rivals: list[Lead]) -> None:
        """Keep a near miss in place of the other versions of its idea, if it adds more than each of them."""
        if newcomer.gain >= LEAST_GAIN and all(newcomer.gain > rival.gain for rival in rivals):
            others = (lead for lead in self.knowledge.leads if not any(lead is rival for rival in rivals))
            self._keep([*others, newcomer])

    def follow(self, portfolio: RunPortfolio, *newcomers: Lead) -> None:
        """Take note that the portfolio has changed, and with it what every lead adds."""
        by_source = {lead.observation.source: lead for lead in (*self.all_leads, *newcomers)}
        member_gains = portfolio.selection.member_gains
        self.knowledge.members = [replace(by_source[source], gain=gain) for source, gain in member_gains.items()]
        others = [lead for source, lead in by_source.items() if source not in member_gains]
        gains = portfolio.gains([lead.observation for lead in others])
        self._keep([replace(lead, gain=gain) for lead, gain in zip(others, gains, strict=True) if gain >= LEAST_GAIN])

    def _keep(self, leads: list[Lead]) -> None:
        self.knowledge.leads = sorted(leads, key=lambda lead: -lead.gain)[:MOST_LEADS]
