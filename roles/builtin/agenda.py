"""What is most worth a simulation next, by all that the run has learnt.

Things to try stand in queues that all pipelines share, so that no two try the same. A queue's worth falls as it is
worked off, and the next experiment comes from the queue that is worth most. A worth of 1 is a first look at an idea.
"""

import functools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from roles.builtin.leads import idea_of
from roles.builtin.moves import Change, Means
from roles.builtin.neighbours import neighbours
from roles.builtin.plan import Plan, Term, read_plan
from roles.builtin.repertoire import Measure, call
from roles.builtin.screens import Screen, comparable, screens
from roles.builtin.typed import centred
from roles.memory import Lead
from roles.proposer import Brief
from sim_adapters.fastexpr import Expr

_ROUNDS = (1.0, 0.8, 0.7, 0.5, 0.45, 0.35, 0.14)
"""The worth of a screen in each round. The last holds for all later ones."""
_REFINING, _CONDITIONS, _PRODUCTS, _PAIRS = 1.5, 0.3, 0.22, 0.17
_STEERED = 3.0
_POOLED_T, _LARGEST_POOL = 3.2, 4
"""Terms are tried several at once where one that is as strong as the members would still show with this t."""


class Queue(NamedTuple):
    name: str
    length: int
    worth: Callable[[int], float]
    item: Callable[[int], Change | None]


class Agenda:
    def __init__(self, brief: Brief, means: Means) -> None:
        self._context, self._means, self._settings = brief.context, means, brief.platform.settings
        memory = brief.context.memory
        self._seed = memory.seed
        self.members = [(lead, plan) for lead in memory.known.members if (plan := self._plan(lead))]
        leads = [(lead, plan) for lead in memory.known.leads if (plan := self._plan(lead))]
        self._refining = {lead.observation.source: self._refinements(lead, plan) for lead, plan in self.members + leads}
        queues = [self._screens(""), *self._refining.values(), *self._interactions()]
        if brief.steer.direction:
            queues.append(self._screens(brief.steer.direction))
        self._queues = {queue.name: queue for queue in queues}
        self._worths = {queue.name: self._worth(queue) for queue in queues}

    @property
    def best(self) -> float:
        return max(self._worths.values())

    def next(self) -> Change | None:
        """The experiment that is worth most."""
        return self._take(self._queues[max(self._worths, key=self._worths.__getitem__)])

    def refine(self, source: str) -> Change | None:
        """The next version of a simulated alpha, if that is worth nearly as much as anything else."""
        queue = self._refining.get(source)
        return self._take(queue) if queue and self._worths[queue.name] >= 0.8 * self.best else None

    def _worth(self, queue: Queue) -> float:
        turn = self._context.turns(queue.name)
        return queue.worth(turn) if turn < queue.length else 0.0

    def _take(self, queue: Queue) -> Change | None:
        if not self._worths[queue.name]:
            return None
        turn = self._context.take_turn(queue.name)
        self._worths[queue.name] = self._worth(queue)
        return queue.item(turn)

    def _plan(self, lead: Lead) -> Plan | None:
        alpha = lead.observation.alpha
        plan = read_plan(alpha.expression, self._means.repertoire.catalogue)
        if plan and lead.observation.sharpe < 0:
            plan = plan._replace(terms=tuple(term._replace(weight=-term.weight) for term in plan.terms))
        return plan and plan.under(alpha.settings)

    def _new(self, *cores: Expr) -> Plan:
        neutral, default = self._means.neutralizations, self._settings.neutralization
        neutralization = default if default in neutral else neutral[0]
        terms = tuple(Term(core, 1) for core in cores)
        return Plan(terms, neutralization=neutralization, truncation=self._settings.truncation)

    def _screens(self, direction: str) -> Queue:
        listed = screens(self._means.repertoire, self._seed, direction)
        boost = _STEERED if direction else 1.0
        return Queue(
            f"screen {direction}",
            len(listed),
            lambda turn: boost * _ROUNDS[min(listed[turn].round, len(_ROUNDS) - 1)],
            lambda turn: self._screen(listed[turn]),
        )

    def _screen(self, screen: Screen) -> Change:
        if isinstance(screen.subject, Measure):
            return self._means.alone(Term(screen.core, screen.subject.sign), self._settings.truncation)
        return self._new(screen.core), f"Tries {screen.words}."

    def _refinements(self, lead: Lead, plan: Plan) -> Queue:
        likely = 1 / (1 + math.exp(2.5 * (2.7 - lead.gain)))
        found = functools.partial(neighbours, plan, self._means.repertoire, tuple(self._means.neutralizations))

        def item(turn: int) -> Change:
            other, words = found()[turn]
            return other, f"{lead.observation.source.removesuffix('/simulate')} showed promise, and this {words}."

        patience = 3 * len(plan.terms) ** 2
        return Queue(
            lead.observation.source, len(found()), lambda turn: _REFINING * likely / (1 + turn / patience), item
        )

    def _interactions(self) -> Iterator[Queue]:
        """Whether a member earns only under a condition, and whether two fields earn only together."""
        terms = [(lead.gain, plan.terms[0].core) for lead, plan in self.members if len(plan.terms) == 1]
        if not terms:
            return
        repertoire = self._means.repertoire
        typical = statistics.median(gain for gain, _ in terms)
        power, pool = min(1.0, (typical / 5) ** 2), max(1, min(_LARGEST_POOL, round((typical / _POOLED_T) ** 2)))
        fields, cores = repertoire.others, [core for _, core in terms]
        for place, core in enumerate(cores):
            idea = idea_of(core, repertoire)
            if "/" not in idea:
                condition = functools.partial(lambda core, i: _product(core, comparable(fields[i])), core)
                yield self._pooled(f"{idea} by fields", len(fields), condition, -(-pool // 2), _CONDITIONS * power)
                partner = functools.partial(lambda core, i: _product(core, cores[i]), core)
                yield self._pooled(f"{idea} by members", place, partner, -(-pool // 2), _PRODUCTS * power)

        def pair(join: Callable[[Expr, Expr], Expr], index: int) -> Expr:
            gap, first = divmod(index, len(fields))
            return join(comparable(fields[first]), comparable(fields[(first + gap + 1) % len(fields)]))

        for name, join in (("products of fields", _product), ("comovements of fields", _comovement)):
            pairs = math.comb(len(fields), 2)
            queue = self._pooled(name, pairs, functools.partial(pair, join), pool, _PAIRS * power)
            yield queue._replace(worth=lambda turn: _PAIRS * power / (1 + turn / 2000))

    def _pooled(self, name: str, count: int, core: Callable[[int], Expr], pool: int, worth: float) -> Queue:
        """Each term takes a turn, so that a change of the pool's size skips none."""

        def item(turn: int) -> Change:
            more = (self._context.take_turn(name) for _ in range(min(pool, count - turn) - 1))
            cores: Sequence[Expr] = [core(index) for index in (turn, *more)]
            self._worths[name] = self._worth(self._queues[name])
            return self._new(*cores), f"Tries {name}, {len(cores)} at once, for an effect that needs two things."

        return Queue(name, count, lambda turn: worth, item)


def _product(left: Expr, right: Expr) -> Expr:
    return call("multiply", centred(left), centred(right))


def _comovement(left: Expr, right: Expr) -> Expr:
    return call("ts_corr", left, right, lookback=30)
