"""The changes that a revision can make, and which of them a result calls for."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from roles.artifact import NEW_IDEA
from roles.proposers.builtin.ratings import Rating, idea_of
from roles.proposers.builtin.search_space import SearchSpace, call, identity
from roles.proposers.builtin.template import SHAPES, AlphaTemplate, Term
from roles.proposers.builtin.typed import WINDOWS, draw_core
from sim_adapters.fastexpr import Call, Expr, lookback, rewrite, subexpressions
from sim_adapters.records import Record
from sim_adapters.scoring.metrics import TURNOVER_FLOOR

MOST_TERMS = 6
"""In one sum."""
DECAYS = (0, 3, 5, 10, 20, 40, 60)
_WEIGHTS = (0.5, 1.0, 2.0, 3.0)
_TRUNCATIONS = (0.01, 0.02, 0.05, 0.08)
"""These three are ladders, along which a move steps."""


@dataclass(frozen=True)
class MoveContext:
    """What a move may draw on: the market's search space, chance, neutralizations and terms known to earn."""

    space: SearchSpace
    random: Random
    neutralizations: Sequence[str]
    ratings: Sequence[Rating]

    def ideas(self, template: AlphaTemplate) -> list[str]:
        """The name of each term's idea."""
        return [idea_of(term.core, self.space) for term in template.terms]

    def new_term(self) -> Term | None:
        """A stated measure or a typed expression. The more fields a market has beyond its bars, the more are typed."""
        space, random = self.space, self.random
        if space.hypotheses and random.random() > min(0.75, 0.25 + len(space.others) / 80):
            measure = random.choice(random.choice(list(space.hypotheses.values())))
            return Term(measure.core, measure.sign)
        core = draw_core(space, random)
        return None if core is None else Term(core, 1)

    def alone(self, term: Term, truncation: float) -> AlphaTemplate:
        """One idea by itself, so that its result tells its sign and its worth."""
        slow = lookback(term.core) >= 40 and self.space.measure(term.core) is not None
        neutralization = self.random.choice(self.neutralizations)
        decay = self.random.choice((0, 3, 5) if slow else (3, 5, 10))
        return AlphaTemplate((term,), neutralization=neutralization, decay=decay, truncation=truncation)


class Draft(NamedTuple):
    """A template to try, and where it comes from."""

    template: AlphaTemplate
    change: str = ""
    """How it differs from its origin, as words that follow "It"."""
    origin: str = NEW_IDEA
    """What `Candidate.derives_from` will say."""


Edit = tuple[AlphaTemplate, str]
"""A template to try, and in words what it is or changes."""
Move = Callable[[AlphaTemplate, MoveContext], Edit | None]


def _with_term(template: AlphaTemplate, index: int, *terms: Term) -> AlphaTemplate:
    return template._replace(terms=(*template.terms[:index], *terms, *template.terms[index + 1 :]))


def _any_term(template: AlphaTemplate, resources: MoveContext) -> tuple[int, Term, str]:
    index = resources.random.randrange(len(template.terms))
    return index, template.terms[index], idea_of(template.terms[index].core, resources.space)


def _next(ladder: Sequence[float], value: float, direction: int, steps: int = 1) -> float | None:
    beyond = [rung for rung in ladder[::direction] if (rung - value) * direction > 0]
    return beyond[:steps][-1] if beyond else None


def _draw_rating(template: AlphaTemplate, resources: MoveContext) -> Rating | None:
    held = resources.ideas(template)
    ratings = [rating for rating in resources.ratings if rating.idea not in held and rating.sharpe > 0][:6]
    return resources.random.choices(ratings, [rating.sharpe**4 for rating in ratings])[0] if ratings else None


def _joined(template: AlphaTemplate, term: Term, resources: MoveContext) -> AlphaTemplate:
    """The template with one more term, or with it in place of another if the template is full."""
    if len(template.terms) < MOST_TERMS:
        return template._replace(terms=(*template.terms, term))
    return _with_term(template, resources.random.randrange(len(template.terms)), term)


def combine(template: AlphaTemplate, resources: MoveContext) -> Edit | None:
    """Add a term that earned in another trial."""
    rating = _draw_rating(template, resources)
    if rating is None:
        return None
    term = rating.term._replace(weight=rating.term.weight * resources.random.choice((1, 1, 0.5)))
    return _joined(template, term, resources), f"brings in {rating.idea}, which earned in another trial"


def extend(template: AlphaTemplate, resources: MoveContext) -> Edit | None:
    """Add an untested term."""
    term = resources.new_term()
    if term is None or (idea := idea_of(term.core, resources.space)) in resources.ideas(template):
        return None
    return _joined(template, term, resources), f"brings in {idea} as a new idea"


def branch(template: AlphaTemplate, resources: MoveContext) -> Edit | None:
    """Keep half the terms and add two others, so as not to be a near-duplicate."""
    kept = template._replace(terms=tuple(resources.random.sample(template.terms, math.ceil(len(template.terms) / 2))))
    first = combine(kept, resources) or extend(kept, resources)
    second = first and (combine(first[0], resources) or extend(first[0], resources))
    return second and (second[0], f"keeps {', '.join(resources.ideas(kept))} and builds on that with other ideas")


def prune(template: AlphaTemplate, resources: MoveContext) -> Edit | None:
    """Remove a term."""
    index, _, idea = _any_term(template, resources)
    return (_with_term(template, index), f"leaves out {idea}") if len(template.terms) > 1 else None


def reweigh(template: AlphaTemplate, resources: MoveContext) -> Edit | None:
    """Raise or lower one term's weight."""
    index, term, idea = _any_term(template, resources)
    direction = resources.random.choice((1, -1))
    weight = _next(_WEIGHTS, abs(term.weight), direction)
    if weight is None or len(template.terms) == 1:
        return None
    changed = _with_term(template, index, term._replace(weight=math.copysign(weight, term.weight)))
    return changed, f"gives {idea} {'more' if direction > 0 else 'less'} weight"


def remeasure(template: AlphaTemplate, resources: MoveContext) -> Edit | None:
    """Measure one term's hypothesis in another way."""
    index, term, idea = _any_term(template, resources)
    old = resources.space.measure(term.core)
    if old is None:
        return None
    new = resources.random.choice(resources.space.hypotheses[old.hypothesis])
    changed = Term(new.core, term.weight * old.sign * new.sign, term.group)
    return _with_term(template, index, changed), f"measures {idea} in another way"


def _shift_window(template: AlphaTemplate, resources: MoveContext, direction: int) -> Edit | None:
    index, term, idea = _any_term(template, resources)
    measure = resources.space.measure(term.core)
    if measure and identity(measure.core) == identity(term.core):
        core = measure.longer if direction > 0 else measure.shorter
    else:
        core = _other_window(term.core, resources.random, direction, outermost=measure is not None)
    words = f"{'lengthens' if direction > 0 else 'shortens'} a window of {idea}"
    return None if core is None else (_with_term(template, index, term._replace(core=core)), words)


def _other_window(core: Expr, random: Random, direction: int, *, outermost: bool) -> Expr | None:
    calls = [part for part in subexpressions(core) if isinstance(part, Call) and "lookback" in part.attributes]
    if not calls:
        return None
    old = calls[-1] if outermost else random.choice(calls)
    days = _next(WINDOWS[2:], int(str(old.attributes["lookback"])), direction)
    if days is None:
        return None
    new = Call(old.operator, old.inputs, {**old.attributes, "lookback": days})
    return rewrite(core, lambda part: new if part == old else part)


def lengthen(template: AlphaTemplate, resources: MoveContext) -> Edit | None:
    """Lengthen a window."""
    return _shift_window(template, resources, 1)


def shorten(template: AlphaTemplate, resources: MoveContext) -> Edit | None:
    """Shorten a window."""
    return _shift_window(template, resources, -1)


def smooth(template: AlphaTemplate, resources: MoveContext) -> Edit | None:
    """Put a moving average around one term."""
    index, term, idea = _any_term(template, resources)
    if isinstance(term.core, Call) and term.core.operator in ("ts_decay_linear", "ts_mean"):
        return None
    core = call("ts_decay_linear", term.core, lookback=resources.random.choice((5, 10, 20)), dense=True)
    return _with_term(template, index, term._replace(core=core)), f"smooths {idea}"


def more_decay(template: AlphaTemplate, resources: MoveContext) -> Edit | None:
    """Raise the decay setting."""
    decay = _next(DECAYS, template.decay, 1, resources.random.randint(1, 3))
    return None if decay is None else (template._replace(decay=int(decay)), "raises the decay")


def less_decay(template: AlphaTemplate, resources: MoveContext) -> Edit | None:
    """Lower the decay setting."""
    decay = _next(DECAYS, template.decay, -1, resources.random.randint(1, 2))
    return None if decay is None else (template._replace(decay=int(decay)), "lowers the decay")


def condition(template: AlphaTemplate, resources: MoveContext) -> Edit | None:
    """Trade only under a condition, or drop the condition that there is."""
    if template.condition is not None:
        return template._replace(condition=None), "trades on every day again"
    if not resources.space.conditions:
        return None
    words, trigger = resources.random.choice(list(resources.space.conditions.items()))
    return template._replace(condition=trigger), f"trades only when {words}"


def neutralize(template: AlphaTemplate, resources: MoveContext) -> Edit | None:
    """Choose another neutralization."""
    name = resources.random.choice(resources.neutralizations)
    return template._replace(neutralization=name), f"neutralizes by {name.lower()}"


def regroup(template: AlphaTemplate, resources: MoveContext) -> Edit | None:
    """Standardise one term within other groups of stocks."""
    index, term, idea = _any_term(template, resources)
    name, group = resources.random.choice([("", None), *resources.space.groups.items()])
    words = f"compares {idea} " + (f"within {name} groups" if name else "across all stocks")
    return _with_term(template, index, term._replace(group=group)), words


def level_liquidity(template: AlphaTemplate, resources: MoveContext) -> Edit | None:
    """Standardise every term among stocks of like liquidity or size."""
    name = next((name for name in ("liquidity", "size") if name in resources.space.groups), None)
    if name is None:
        return None
    terms = tuple(term._replace(group=resources.space.groups[name]) for term in template.terms)
    return template._replace(terms=terms), f"compares stocks only within {name} groups"


def reshape(template: AlphaTemplate, resources: MoveContext) -> Edit | None:
    """Standardise the terms in another way."""
    shape = resources.random.choice(SHAPES)
    words = {"rank": "ranks", "gaussian": "ranks stretched to a bell curve", "zscore": "clipped z-scores"}[shape]
    return template._replace(shape=shape), f"standardises by {words}"


def emphasise(template: AlphaTemplate, resources: MoveContext) -> Edit | None:
    """Switch the squaring of the sum on or off."""
    words = "spreads the book evenly again" if template.emphasis else "puts more of the book on the strongest views"
    return template._replace(emphasis=not template.emphasis), words


def flatten(template: AlphaTemplate, resources: MoveContext) -> Edit | None:
    """Go back to plain ranks, which spread the book most evenly."""
    return template._replace(shape="rank", emphasis=False), "weighs stocks by plain ranks"


def truncate(template: AlphaTemplate, resources: MoveContext) -> Edit | None:
    """Lower the largest weight that one stock may have."""
    limit = _next(_TRUNCATIONS, template.truncation or 1, -1, resources.random.randint(1, 2))
    return None if limit is None else (template._replace(truncation=limit), "truncates weights harder")


class Diagnosis(NamedTuple):
    """A weakness of a result, and the moves that may cure it."""

    finding: str
    """What the result shows, as a clause."""
    urgency: float
    moves: tuple[Move, ...]
    """A move that is listed twice is drawn twice as often."""


_VARIATIONS = (lengthen, shorten, remeasure, neutralize, regroup, reshape, reshape, emphasise, reweigh, prune)
BLIND = (*_VARIATIONS, more_decay, more_decay, smooth, combine, extend, condition)
"""For an alpha that has no result yet."""
TRADING = (more_decay, less_decay, neutralize, truncate, lengthen, shorten, remeasure)
"""Those that keep an alpha a simple signal. A stock-level portfolio does its own adding up and reshaping."""


def diagnose(record: Record) -> list[Diagnosis]:
    """What a result calls for, the most urgent first."""
    turnover, failed = record.metrics.turnover, record.failed_checks
    found = [
        Diagnosis("an idea that earns apart from it could steady it", 3, (combine,)),
        Diagnosis("its neighbours are worth a look", 2, _VARIATIONS),
    ]
    if turnover > 1.2 * TURNOVER_FLOOR:
        urgency = 30 if "HIGH_TURNOVER" in failed else 4 * (turnover / TURNOVER_FLOOR - 1)
        found.append(Diagnosis("it trades too much", urgency, (*[more_decay] * 4, smooth, lengthen, condition)))
    elif turnover < TURNOVER_FLOOR / 2:
        urgency = 30 if "LOW_TURNOVER" in failed else 0.5
        found.append(Diagnosis("it could afford to trade more", urgency, (less_decay, shorten)))
    if "CONCENTRATED_WEIGHT" in failed:
        found.append(Diagnosis("too much weight sits in one stock", 30, (flatten, truncate)))
    if "LOW_SUB_UNIVERSE_SHARPE" in failed:
        found.append(Diagnosis("it is weak among the most liquid stocks", 2, (level_liquidity, neutralize, combine)))
    if any(year.fitness is not None and year.fitness <= 0 for year in record.yearly):
        found.append(Diagnosis("it has a losing year", 2, (combine, combine, neutralize, regroup)))
    return sorted(found, key=lambda diagnosis: -diagnosis.urgency)
