"""Chooses the run's next experiment from what its memory holds.

Things to try stand in queues, whose positions all pipelines share, so that no two try the same. Each queue has a
priority, its *worth*, which falls as it is worked off. The first test of a new idea has a worth of 1.
"""

import math
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from roles.artifact import NEW_IDEA
from roles.memory.memory import Lead
from roles.portfolio.admission import Observation
from roles.proposers.base import Brief
from roles.proposers.builtin.bar_statistics import Statistic, bar_statistics_of
from roles.proposers.builtin.moves import Draft, Edit, MoveContext
from roles.proposers.builtin.neighbours import GRID, neighbours
from roles.proposers.builtin.ratings import idea_of
from roles.proposers.builtin.screens import Screen, comparable, screens
from roles.proposers.builtin.search_space import Measure, call
from roles.proposers.builtin.sums import Idea, sums
from roles.proposers.builtin.template import AlphaTemplate, Term, read_template
from roles.proposers.builtin.typed import centred
from sim_adapters.fastexpr import Expr, fields_of
from sim_adapters.scoring.checks import check_limits

_REFINING, _SURVEYING = 1.5, 1.3
"""The worth of the first refinement of a lead, and of the first survey of its field, if its gain is surely no luck."""
_CONDITIONS, _PRODUCTS, _COMOVEMENTS = 0.36, 0.22, 0.34
"""The worth of each kind of pair, where signals are strong."""
_STATISTICS, _STATISTICS_PATIENCE = 0.9, 30
"""The worth of a new statistic of the bars, and about how many are tried for each that has joined the portfolio."""
_RELATIVES, _RELATIVES_PATIENCE = 1.1, 40
"""The worth of the first relative of what a lineage has added, and after how many that is halved."""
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
_POOLED_T, _LARGEST_POOL = 4.2, 6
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
        self._dataset = brief.steer.limits.dataset
        memory, self.stock_level = brief.context.memory, brief.context.portfolio.basis.stock_level
        self._seed, self._statistics = memory.seed, bar_statistics_of(resources.space)
        self.members = [(lead, it) for lead in memory.knowledge.members if (it := self._template(lead.observation))]
        leads = [(lead, it) for lead in memory.knowledge.leads if (it := self._template(lead.observation))]
        certain = [template for lead, template in self.members if lead.gain >= _CERTAIN or not self.stock_level]
        self._others = {field.name for field in resources.space.others}
        self._earning = self._others & {name for it in certain for term in it.terms for name in fields_of(term.core)}
        self._refining = {
            lead.observation.source: self._refinements(lead, template) for lead, template in self.members + leads
        }
        queues = [*self._screens(""), *self._refining.values(), *self._interactions()]
        if self.stock_level:
            queues += map(self._hint, memory.knowledge.hints)
            queues += self._bar_statistics({ancestor.report.node for ancestor in brief.ancestors})
        else:
            queues += self._surveys(leads)
        if brief.platform.metered:
            queues.append(self._sums(leads, check_limits(brief.platform)["LOW_SHARPE"]))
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

    def _template(self, observation: Observation) -> AlphaTemplate | None:
        alpha = observation.alpha
        template = read_template(alpha.expression, self._resources.space.catalogue)
        if template and observation.side < 0:
            template = template._replace(terms=tuple(term._replace(weight=-term.weight) for term in template.terms))
        return template and template.under(alpha.settings)

    def _reads_others(self, template: AlphaTemplate) -> bool:
        """Whether it reads a field besides prices and volumes."""
        return any(name in self._others for term in template.terms for name in fields_of(term.core))

    def _origin(self, observation: Observation) -> str:
        trial = observation.step.with_action("")
        return trial.name if trial.node == self._context.node else str(trial)

    def _new(self, *cores: Expr) -> AlphaTemplate:
        neutral, default = self._resources.neutralizations, self._settings.neutralization
        neutralization = default if default in neutral else neutral[0]
        terms = tuple(Term(core, 1) for core in cores)
        return AlphaTemplate(terms, neutralization=neutralization, truncation=self._settings.truncation)

    def _screens(self, direction: str) -> Iterator[Queue]:
        """First tests of hypotheses and of fields. Each kind loses worth while only the other has brought members."""
        space = self._resources.space
        stated = sum(any(space.measure(term.core) for term in template.terms) for _, template in self.members)
        hits = stated, len(self.members) - stated - len(self._member_statistics())
        both = screens(space, self._seed, direction, self.stock_level, self._dataset)
        for kind, listed, hit in zip(("hypotheses", "fields"), both, hits, strict=True):
            weight = _STEERED if direction else min(1.0, (2 * hit + 2) / (len(self.members) + 2))
            worth = partial(_worth_of_screen, listed, weight)
            yield Queue(f"{kind} {direction}{self._dataset or ''}", len(listed), worth, partial(self._screen, listed))

    def _member_statistics(self) -> list[tuple[Observation, Statistic]]:
        single = ((lead.observation, it.terms[0].core) for lead, it in self.members if len(it.terms) == 1)
        return [(observation, found) for observation, core in single if (found := self._statistics.read(core))]

    def _bar_statistics(self, lineage: set[str]) -> Iterator[Queue]:
        """New statistics, for as long as some join the portfolio, and relatives of those that this lineage added."""
        held, new = self._member_statistics(), self._statistics.screens(self._seed)
        patience = _STATISTICS_PATIENCE * (1 + 4 * len(held))

        def draft(statistics: Sequence[Statistic], change: str, origin: str, turn: int) -> Draft:
            return Draft(self._new(self._statistics.core(statistics[turn])), change, origin)

        def worth(first: float, patience: float, turn: int) -> float:
            return first / (1 + turn / patience)

        yield Queue("statistics", len(new), partial(worth, _STATISTICS, patience), partial(draft, new, "", NEW_IDEA))
        for observation, statistic in held:
            if observation.step.node in lineage:
                relatives = self._statistics.relatives(statistic)
                item = partial(draft, relatives, "changes its form or one of its measures", self._origin(observation))
                name = f"relatives of {observation.source}"
                yield Queue(name, len(relatives), partial(worth, _RELATIVES, _RELATIVES_PATIENCE), item)

    def _hint(self, observation: Observation) -> Queue:
        template, reads = self._template(observation), [(hint.operator, hint.days) for hint in observation.hints]
        reads += [("ts_zscore", days) for operator, days in reads if operator == "ts_av_diff"]

        def item(turn: int) -> Draft | None:
            operator, days = reads[turn]
            if not template:
                return None
            core, change = call("abs", call("zscore", template.terms[0].core)), "reads its distance from the crowd"
            if days:
                core = call(operator, template.terms[0].core, lookback=days)
                change = f"reads it through {operator} over {days} days, where its lags point"
            return Draft(self._new(core), change, self._origin(observation))

        return Queue(f"hints of {observation.source}", len(reads), lambda turn: _REFINING, item)

    def _likely(self, lead: Lead, template: AlphaTemplate) -> float:
        """Roughly the chance that a gain is no luck. It is higher on a field that earns already."""
        known = len(template.terms) == 1 and not self._earning.isdisjoint(fields_of(template.terms[0].core))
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
                return Draft(self._new(core), f"is part of a survey of {name}, which showed promise")

            return Queue(f"survey {name}", len(GRID), lambda turn: _SURVEYING * likely[name] / (1 + turn / 3), item)

        return map(survey, likely)

    def _sums(self, leads: Sequence[tuple[Lead, AlphaTemplate]], least_sharpe: float) -> Queue:
        """The list changes as leads come and go, so each sum has a turn of its own."""
        ideas = (
            Idea(
                idea_of(it.terms[0].core, self._resources.space),
                it,
                abs(lead.observation.sharpe),
                lead.observation.t,
                self._likely(lead, it),
            )
            for lead, it in (*self.members, *leads)
            if len(it.terms) == 1
        )
        listed = sums(ideas, least_sharpe, self._context.memory.knowledge.trials)
        left = [each for each in reversed(listed) if not self._context.turns(each.name)]

        def item(turn: int) -> Draft:
            chosen = left.pop()
            self._context.take_turn(chosen.name)
            self._worths["sums"] = worth(turn)
            return Draft(chosen.template, "adds up unlike ideas that earned alone")

        def worth(turn: int) -> float:
            return left[-1].worth if left else 0.0

        return Queue("sums", sys.maxsize, worth, item)

    def _screen(self, listed: Sequence[Screen], turn: int) -> Draft:
        screen = listed[turn]
        if not isinstance(screen.subject, Measure):
            return Draft(self._new(screen.core), f"tries {screen.subject.name} {screen.probe.words}")
        term = Term(screen.core, screen.subject.sign)
        if self.stock_level:  # The portfolio does its own smoothing and hedging.
            return Draft(self._new()._replace(terms=(term,)))
        return Draft(self._resources.alone(term, self._settings.truncation))

    def _refinements(self, lead: Lead, template: AlphaTemplate) -> Queue:
        likely = self._likely(lead, template) / (1 + lead.versions / _VERSIONS * (len(template.terms) == 1))
        statistic = self.stock_level and len(template.terms) == 1 and self._statistics.read(template.terms[0].core)

        def found() -> list[Edit]:
            if statistic:
                return [(self._new(self._statistics.core(it)), how) for it, how in self._statistics.versions(statistic)]
            if self.stock_level and not self._reads_others(template):
                return []  # Variations on prices soon grow baroque, and the statistics cover the simple ones.
            return neighbours(template, self._resources.space, tuple(self._resources.neutralizations))

        def item(turn: int) -> Draft | None:
            return Draft(*found()[turn], self._origin(lead.observation)) if turn < len(found()) else None

        def worth(turn: int) -> float:
            """Most leads never get a turn, and their neighbours need not be listed to know that there is a first."""
            patience = 2 * len(template.terms) ** 3
            return 0.0 if turn and turn >= len(found()) else _REFINING * likely / (1 + turn / patience)

        return Queue(lead.observation.source, sys.maxsize, worth, item)

    def _interactions(self) -> Iterator[Queue]:
        """Whether a member earns only under a condition, and whether two fields earn only together."""
        single = [(lead, it) for lead, it in self.members if len(it.terms) == 1]
        terms = [(lead.gain, it.terms[0].core) for lead, it in single if not self.stock_level or self._reads_others(it)]
        if not (terms := [(gain, core) for gain, core in terms if gain >= _CERTAIN] or terms):
            return
        space = self._resources.space
        typical = statistics.median(gain for gain, _ in terms)
        power, pool = min(1.0, (typical / 5) ** 2), max(1, min(_LARGEST_POOL, round((typical / _POOLED_T) ** 2)))
        fields, cores = space.others, [core for _, core in terms]
        for place, (gain, core) in enumerate(terms):
            idea = idea_of(core, space)
            if "/" not in idea and not self._statistics.read(core) and gain >= _CERTAIN:
                condition = partial(lambda core, i: _product(core, comparable(fields[i])), core)
                yield self._pooled(f"{idea} by fields", len(fields), condition, pool, _CONDITIONS * power)
                partner = partial(lambda core, i: _product(core, cores[i]), core)
                yield self._pooled(f"{idea} by members", place, partner, pool, _PRODUCTS * power)

        # Fields that earn alone have their own queues above. An effect of two fields only is as strong as any.
        large = max(1, min(_LARGEST_POOL, round((max(gain for gain, _ in terms) / _POOLED_T) ** 2)))

        def pair(join: Callable[[Expr, Expr], Expr], index: int) -> Expr | None:
            gap, first = divmod(index, len(fields))
            left, right = fields[first], fields[(first + gap + 1) % len(fields)]
            return None if {left.name, right.name} & self._earning else join(comparable(left), comparable(right))

        for name, join, worth in (("products", _product, _PRODUCTS), ("comovements", _comovement, _COMOVEMENTS)):
            pairs = math.comb(len(fields), 2)
            yield self._pooled(f"{name} of fields", pairs, partial(pair, join), large, worth * power)

    def _pooled(self, name: str, count: int, core: Callable[[int], Expr | None], pool: int, worth: float) -> Queue:
        """A queue whose items each sum `pool` terms. Each term takes a turn, so that a new pool size skips none."""

        def item(turn: int) -> Draft | None:
            cores = [core(turn)]
            while sum(map(bool, cores)) < pool and self._context.turns(name) < count:
                cores.append(core(self._context.take_turn(name)))
            self._worths[name] = self._worth(self._queues[name])
            found = [each for each in cores if each]
            return Draft(self._new(*found), "looks for an effect that needs two things at once") if found else None

        return Queue(name, count, lambda turn: worth / (1 + count / _LONG_QUEUE), item)


def _worth_of_screen(listed: Sequence[Screen], weight: float, turn: int) -> float:
    return weight * listed[turn].worth


def _product(left: Expr, right: Expr) -> Expr:
    return call("multiply", centred(left), centred(right))


def _comovement(left: Expr, right: Expr) -> Expr:
    return call("ts_corr", left, right, lookback=30)
