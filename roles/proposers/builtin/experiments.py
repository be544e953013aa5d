"""Chooses the run's next experiment from what its memory holds.

Things to try stand in queues, whose positions all pipelines share, so that no two try the same. Each queue has a
priority, its *worth*, which falls as it is worked off. The first test of a new idea has a worth of 1.
"""

import functools
import math
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from roles.memory.memory import Lead
from roles.proposers.base import Brief
from roles.proposers.builtin.moves import Draft, MoveContext
from roles.proposers.builtin.neighbours import GRID, neighbours
from roles.proposers.builtin.ratings import idea_of
from roles.proposers.builtin.screens import Screen, comparable, screens
from roles.proposers.builtin.search_space import Measure, call
from roles.proposers.builtin.template import AlphaTemplate, Term, read_template
from roles.proposers.builtin.typed import centred
from sim_adapters.fastexpr import Expr, fields_of

_ROUNDS = (1.0, 0.8, 0.7, 0.5, 0.4, 0.33, 0.14)
"""The worth of a screen in each round. The last holds for all later ones."""
_REFINING, _SURVEYING = 1.5, 1.3
"""The worth of the first refinement of a lead, and of the first survey of its field, if its gain is surely no luck."""
_CONDITIONS, _PRODUCTS, _COMOVEMENTS = 0.3, 0.25, 0.34
"""The worth of each kind of pair, where signals are strong."""
_STEERED = 3.0
"""The factor on the worth of screens that fit the lineage's direction."""
_LONG_QUEUE = 20_000
"""A queue of this many pairs is worth half."""
_VERSIONS = 40
"""After this many versions of a term, refining it is worth half."""
_EVEN_ODDS, _HEAD_START = 2.8, 0.6
"""The gain that is as likely luck as not, and how much lower that is for a sum or on a field that earns already."""
_CERTAIN = 3.8
"""A member needs this gain to be tried in pairs."""
_POOLED_T, _LARGEST_POOL = 3.2, 6
"""Terms are tried several at once where one that is as strong as the members would still show with this t."""


class Queue(NamedTuple):
    """A list of things to try. `worth` and `item` take a position in it, called a turn."""

    name: str
    length: int
    worth: Callable[[int], float]
    item: Callable[[int], Draft | None]


class ExperimentQueue:
    """All queues as the memory suggests them now: new ideas, versions of leads, and pairs of fields or members."""

    def __init__(self, brief: Brief, resources: MoveContext) -> None:
        self._context, self._resources, self._settings = brief.context, resources, brief.platform.settings
        memory = brief.context.memory
        self._seed = memory.seed
        self.members = [(lead, template) for lead in memory.knowledge.members if (template := self._template(lead))]
        leads = [(lead, template) for lead in memory.knowledge.leads if (template := self._template(lead))]
        self._earning = {
            name for _, template in self.members for term in template.terms for name in fields_of(term.core)
        }
        self._refining = {
            lead.observation.source: self._refinements(lead, template) for lead, template in self.members + leads
        }
        queues = [*self._screens(""), *self._refining.values(), *self._surveys(leads), *self._interactions()]
        if brief.steer.direction:
            queues += self._screens(brief.steer.direction)
        self._queues = {queue.name: queue for queue in queues}
        self._worths = {queue.name: self._worth(queue) for queue in queues}

    @property
    def best(self) -> float:
        """The highest worth of any queue."""
        return max(self._worths.values())

    def next(self) -> Draft | None:
        """The experiment that is worth most."""
        return self._take(self._queues[max(self._worths, key=self._worths.__getitem__)])

    def refine(self, source: str) -> Draft | None:
        """The next version of a simulated alpha, if that is worth nearly as much as anything else."""
        queue = self._refining.get(source)
        return self._take(queue) if queue and self._worths[queue.name] >= 0.8 * self.best else None

    def _worth(self, queue: Queue) -> float:
        turn = self._context.turns(queue.name)
        return queue.worth(turn) if turn < queue.length else 0.0

    def _take(self, queue: Queue) -> Draft | None:
        if not self._worths[queue.name]:
            return None
        turn = self._context.take_turn(queue.name)
        self._worths[queue.name] = self._worth(queue)
        return queue.item(turn)

    def _template(self, lead: Lead) -> AlphaTemplate | None:
        alpha = lead.observation.alpha
        template = read_template(alpha.expression, self._resources.space.catalogue)
        if template and lead.observation.sharpe < 0:
            template = template._replace(terms=tuple(term._replace(weight=-term.weight) for term in template.terms))
        return template and template.under(alpha.settings)

    def _new(self, *cores: Expr) -> AlphaTemplate:
        neutral, default = self._resources.neutralizations, self._settings.neutralization
        neutralization = default if default in neutral else neutral[0]
        terms = tuple(Term(core, 1) for core in cores)
        return AlphaTemplate(terms, neutralization=neutralization, truncation=self._settings.truncation)

    def _screens(self, direction: str) -> Iterator[Queue]:
        """First tests of hypotheses and of fields. Each kind loses worth while only the other has brought members."""
        space = self._resources.space
        stated = sum(any(space.measure(term.core) for term in template.terms) for _, template in self.members)
        hits = stated, len(self.members) - stated
        for kind, listed, hit in zip(
            ("hypotheses", "fields"), screens(space, self._seed, direction), hits, strict=True
        ):
            weight = _STEERED if direction else min(1.0, (2 * hit + 2) / (len(self.members) + 2))
            worth = functools.partial(_worth_of_screen, listed, weight)
            yield Queue(f"{kind} {direction}", len(listed), worth, functools.partial(self._screen, listed))

    def _likely(self, lead: Lead, template: AlphaTemplate) -> float:
        """Roughly the chance that a gain is no luck. It is higher on a field that earns already."""
        known = len(template.terms) == 1 and self._earning.issuperset(fields_of(template.terms[0].core))
        pooled = len(template.terms) > 1
        return 1 / (1 + math.exp(3 * (_EVEN_ODDS - _HEAD_START * (known or pooled) - lead.gain)))

    def _surveys(self, leads: Sequence[tuple[Lead, AlphaTemplate]]) -> Iterator[Queue]:
        fields, likely = self._resources.space.catalogue.fields, dict[str, float]()
        for lead, template in (*self.members, *leads):
            if len(template.terms) == 1 and len(names := fields_of(template.terms[0].core)) == 1:
                likely[names[0]] = max(likely.get(names[0], 0), self._likely(lead, template))

        def survey(name: str) -> Queue:
            def item(turn: int) -> Draft:
                operator, days = GRID[turn]
                core = call(operator, comparable(fields[name]), lookback=days)
                return self._new(core), f"{name} showed promise, and this reads it through {operator}."

            return Queue(f"survey {name}", len(GRID), lambda turn: _SURVEYING * likely[name] / (1 + turn / 3), item)

        return map(survey, likely)

    def _screen(self, listed: Sequence[Screen], turn: int) -> Draft:
        screen = listed[turn]
        if isinstance(screen.subject, Measure):
            return self._resources.alone(Term(screen.core, screen.subject.sign), self._settings.truncation)
        return self._new(screen.core), f"Tries {screen.subject.name} {screen.probe}."

    def _refinements(self, lead: Lead, template: AlphaTemplate) -> Queue:
        likely = self._likely(lead, template) / (1 + lead.versions / _VERSIONS * (len(template.terms) == 1))
        found = functools.partial(neighbours, template, self._resources.space, tuple(self._resources.neutralizations))

        def item(turn: int) -> Draft:
            other, words = found()[turn]
            return other, f"{lead.observation.step.with_action('')} showed promise, and this {words}."

        def worth(turn: int) -> float:
            """Most leads never get a turn, and their neighbours need not be listed to know that there is a first."""
            patience = 2 * len(template.terms) ** 3
            return 0.0 if turn and turn >= len(found()) else _REFINING * likely / (1 + turn / patience)

        return Queue(lead.observation.source, sys.maxsize, worth, item)

    def _interactions(self) -> Iterator[Queue]:
        """Whether a member earns only under a condition, and whether two fields earn only together."""
        terms = [(lead.gain, template.terms[0].core) for lead, template in self.members if len(template.terms) == 1]
        if not terms:
            return
        space = self._resources.space
        typical = statistics.median(gain for gain, _ in terms)
        power, pool = min(1.0, (typical / 5) ** 2), max(1, min(_LARGEST_POOL, round((typical / _POOLED_T) ** 2)))
        fields, cores = space.others, [core for _, core in terms]
        for place, (gain, core) in enumerate(terms):
            idea = idea_of(core, space)
            if "/" not in idea and gain >= _CERTAIN:
                condition = functools.partial(lambda core, i: _product(core, comparable(fields[i])), core)
                yield self._pooled(f"{idea} by fields", len(fields), condition, pool, _CONDITIONS * power)
                partner = functools.partial(lambda core, i: _product(core, cores[i]), core)
                yield self._pooled(f"{idea} by members", place, partner, pool, _PRODUCTS * power)

        # Fields that earn alone have their own queues above. An effect of two fields only is as strong as any.
        large = max(1, min(_LARGEST_POOL, round((max(gain for gain, _ in terms) / _POOLED_T) ** 2)))

        def pair(join: Callable[[Expr, Expr], Expr], index: int) -> Expr | None:
            gap, first = divmod(index, len(fields))
            left, right = fields[first], fields[(first + gap + 1) % len(fields)]
            return None if {left.name, right.name} & self._earning else join(comparable(left), comparable(right))

        for name, join, worth in (("products", _product, _PRODUCTS), ("comovements", _comovement, _COMOVEMENTS)):
            pairs = math.comb(len(fields), 2)
            yield self._pooled(f"{name} of fields", pairs, functools.partial(pair, join), large, worth * power)

    def _pooled(self, name: str, count: int, core: Callable[[int], Expr | None], pool: int, worth: float) -> Queue:
        """A queue whose items each sum `pool` terms. Each term takes a turn, so that a new pool size skips none."""

        def item(turn: int) -> Draft | None:
            cores = [core(turn)]
            while sum(map(bool, cores)) < pool and self._context.turns(name) < count:
                cores.append(core(self._context.take_turn(name)))
            self._worths[name] = self._worth(self._queues[name])
            found = [each for each in cores if each]
            words = f"Tries {name}, {len(found)} at once, for an effect that needs two things."
            return (self._new(*found), words) if found else None

        return Queue(name, count, lambda turn: worth / (1 + count / _LONG_QUEUE), item)


def _worth_of_screen(listed: Sequence[Screen], weight: float, turn: int) -> float:
    return weight * _ROUNDS[min(listed[turn].round, len(_ROUNDS) - 1)]


def _product(left: Expr, right: Expr) -> Expr:
    return call("multiply", centred(left), centred(right))


def _comovement(left: Expr, right: Expr) -> Expr:
    return call("ts_corr", left, right, lookback=30)
