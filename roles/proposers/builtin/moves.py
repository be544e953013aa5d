"""The changes that a revision can make, and which of them a result calls for."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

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
    """What a move may draw on."""

    repertoire: SearchSpace
    random: Random
    neutralizations: Sequence[str]
    ratings: Sequence[Rating]

    def ideas(self, plan: AlphaTemplate) -> list[str]:
        return [idea_of(term.core, self.repertoire) for term in plan.terms]

    def new_term(self) -> Term | None:
        """A stated measure or a typed expression. The more fields a market has beyond its bars, the more are typed."""
        repertoire, random = self.repertoire, self.random
        if repertoire.hypotheses and random.random() > min(0.75, 0.25 + len(repertoire.others) / 80):
            measure = random.choice(random.choice(list(repertoire.hypotheses.values())))
            return Term(measure.core, measure.sign)
        core = draw_core(repertoire, random)
        return None if core is None else Term(core, 1)

    def alone(self, term: Term, truncation: float) -> "Draft":
        """One idea by itself, so that its result tells its sign and its worth."""
        slow = lookback(term.core) >= 40 and self.repertoire.measure(term.core) is not None
        neutralization = self.random.choice(self.neutralizations)
        decay = self.random.choice((0, 3, 5) if slow else (3, 5, 10))
        plan = AlphaTemplate((term,), neutralization=neutralization, decay=decay, truncation=truncation)
        return plan, f"Tries {idea_of(term.core, self.repertoire)} alone."


Draft = tuple[AlphaTemplate, str]
"""A plan to try, and in words what it is or changes."""
Move = Callable[[AlphaTemplate, MoveContext], Draft | None]


def _with_term(plan: AlphaTemplate, index: int, *terms: Term) -> AlphaTemplate:
    return plan._replace(terms=(*plan.terms[:index], *terms, *plan.terms[index + 1 :]))


def _any_term(plan: AlphaTemplate, means: MoveContext) -> tuple[int, Term, str]:
    index = means.random.randrange(len(plan.terms))
    return index, plan.terms[index], idea_of(plan.terms[index].core, means.repertoire)


def _next(ladder: Sequence[float], value: float, direction: int, steps: int = 1) -> float | None:
    beyond = [rung for rung in ladder[::direction] if (rung - value) * direction > 0]
    return beyond[:steps][-1] if beyond else None


def _draw_rating(plan: AlphaTemplate, means: MoveContext) -> Rating | None:
    held = means.ideas(plan)
    ratings = [rating for rating in means.ratings if rating.idea not in held and rating.sharpe > 0][:6]
    return means.random.choices(ratings, [rating.sharpe**4 for rating in ratings])[0] if ratings else None


def _joined(plan: AlphaTemplate, term: Term, means: MoveContext) -> AlphaTemplate:
    """The plan with one more term, or with it in place of another if the plan is full."""
    if len(plan.terms) < MOST_TERMS:
        return plan._replace(terms=(*plan.terms, term))
    return _with_term(plan, means.random.randrange(len(plan.terms)), term)


def combine(plan: AlphaTemplate, means: MoveContext) -> Draft | None:
    rating = _draw_rating(plan, means)
    if rating is None:
        return None
    term = rating.term._replace(weight=rating.term.weight * means.random.choice((1, 1, 0.5)))
    return _joined(plan, term, means), f"brings in {rating.idea}, which earned in another trial"


def extend(plan: AlphaTemplate, means: MoveContext) -> Draft | None:
    term = means.new_term()
    if term is None or (idea := idea_of(term.core, means.repertoire)) in means.ideas(plan):
        return None
    return _joined(plan, term, means), f"brings in {idea} as a new idea"


def branch(plan: AlphaTemplate, means: MoveContext) -> Draft | None:
    """Far enough from the plan not to be its near-duplicate."""
    kept = plan._replace(terms=tuple(means.random.sample(plan.terms, math.ceil(len(plan.terms) / 2))))
    first = combine(kept, means) or extend(kept, means)
    second = first and (combine(first[0], means) or extend(first[0], means))
    return second and (second[0], f"keeps {', '.join(means.ideas(kept))} and builds on that with other ideas")


def prune(plan: AlphaTemplate, means: MoveContext) -> Draft | None:
    index, _, idea = _any_term(plan, means)
    return (_with_term(plan, index), f"leaves out {idea}") if len(plan.terms) > 1 else None


def reweigh(plan: AlphaTemplate, means: MoveContext) -> Draft | None:
    index, term, idea = _any_term(plan, means)
    direction = means.random.choice((1, -1))
    weight = _next(_WEIGHTS, abs(term.weight), direction)
    if weight is None or len(plan.terms) == 1:
        return None
    changed = _with_term(plan, index, term._replace(weight=math.copysign(weight, term.weight)))
    return changed, f"gives {idea} {'more' if direction > 0 else 'less'} weight"


def remeasure(plan: AlphaTemplate, means: MoveContext) -> Draft | None:
    index, term, idea = _any_term(plan, means)
    old = means.repertoire.measure(term.core)
    if old is None:
        return None
    new = means.random.choice(means.repertoire.hypotheses[old.hypothesis])
    changed = Term(new.core, term.weight * old.sign * new.sign, term.group)
    return _with_term(plan, index, changed), f"measures {idea} in another way"


def _shift_window(plan: AlphaTemplate, means: MoveContext, direction: int) -> Draft | None:
    index, term, idea = _any_term(plan, means)
    measure = means.repertoire.measure(term.core)
    if measure and identity(measure.core) == identity(term.core):
        core = measure.longer if direction > 0 else measure.shorter
    else:
        core = _other_window(term.core, means.random, direction, outermost=measure is not None)
    words = f"{'lengthens' if direction > 0 else 'shortens'} a window of {idea}"
    return None if core is None else (_with_term(plan, index, term._replace(core=core)), words)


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


def lengthen(plan: AlphaTemplate, means: MoveContext) -> Draft | None:
    return _shift_window(plan, means, 1)


def shorten(plan: AlphaTemplate, means: MoveContext) -> Draft | None:
    return _shift_window(plan, means, -1)


def smooth(plan: AlphaTemplate, means: MoveContext) -> Draft | None:
    index, term, idea = _any_term(plan, means)
    if isinstance(term.core, Call) and term.core.operator in ("ts_decay_linear", "ts_mean"):
        return None
    core = call("ts_decay_linear", term.core, lookback=means.random.choice((5, 10, 20)), dense=True)
    return _with_term(plan, index, term._replace(core=core)), f"smooths {idea}"


def more_decay(plan: AlphaTemplate, means: MoveContext) -> Draft | None:
    decay = _next(DECAYS, plan.decay, 1, means.random.randint(1, 3))
    return None if decay is None else (plan._replace(decay=int(decay)), "raises the decay")


def less_decay(plan: AlphaTemplate, means: MoveContext) -> Draft | None:
    decay = _next(DECAYS, plan.decay, -1, means.random.randint(1, 2))
    return None if decay is None else (plan._replace(decay=int(decay)), "lowers the decay")


def condition(plan: AlphaTemplate, means: MoveContext) -> Draft | None:
    if plan.condition is not None:
        return plan._replace(condition=None), "trades on every day again"
    if not means.repertoire.conditions:
        return None
    words, trigger = means.random.choice(list(means.repertoire.conditions.items()))
    return plan._replace(condition=trigger), f"trades only when {words}"


def neutralize(plan: AlphaTemplate, means: MoveContext) -> Draft | None:
    name = means.random.choice(means.neutralizations)
    return plan._replace(neutralization=name), f"neutralizes by {name.lower()}"


def regroup(plan: AlphaTemplate, means: MoveContext) -> Draft | None:
    index, term, idea = _any_term(plan, means)
    name, group = means.random.choice([("", None), *means.repertoire.groups.items()])
    words = f"compares {idea} " + (f"within {name} groups" if name else "across all stocks")
    return _with_term(plan, index, term._replace(group=group)), words


def level_liquidity(plan: AlphaTemplate, means: MoveContext) -> Draft | None:
    name = next((name for name in ("liquidity", "size") if name in means.repertoire.groups), None)
    if name is None:
        return None
    terms = tuple(term._replace(group=means.repertoire.groups[name]) for term in plan.terms)
    return plan._replace(terms=terms), f"compares stocks only within {name} groups"


def reshape(plan: AlphaTemplate, means: MoveContext) -> Draft | None:
    shape = means.random.choice(SHAPES)
    words = {"rank": "ranks", "gaussian": "ranks stretched to a bell curve", "zscore": "clipped z-scores"}[shape]
    return plan._replace(shape=shape), f"standardises by {words}"


def emphasise(plan: AlphaTemplate, means: MoveContext) -> Draft | None:
    words = "spreads the book evenly again" if plan.emphasis else "puts more of the book on the strongest views"
    return plan._replace(emphasis=not plan.emphasis), words


def flatten(plan: AlphaTemplate, means: MoveContext) -> Draft | None:
    return plan._replace(shape="rank", emphasis=False), "weighs stocks by plain ranks"


def truncate(plan: AlphaTemplate, means: MoveContext) -> Draft | None:
    limit = _next(_TRUNCATIONS, plan.truncation or 1, -1, means.random.randint(1, 2))
    return None if limit is None else (plan._replace(truncation=limit), "truncates weights harder")


class Diagnosis(NamedTuple):
    finding: str
    """What the result shows, as a clause."""
    urgency: float
    moves: tuple[Move, ...]
    """A move that is listed twice is drawn twice as often."""


_VARIATIONS = (lengthen, shorten, remeasure, neutralize, regroup, reshape, reshape, emphasise, reweigh, prune)
BLIND = (*_VARIATIONS, more_decay, more_decay, smooth, combine, extend, condition)
"""For an alpha that has no result yet."""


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
