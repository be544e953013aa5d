"""The versions of a promising alpha that are worth a simulation, the likeliest first."""

import functools
import math
from collections.abc import Iterator

from roles.portfolio.selection import window_of
from roles.proposers.builtin.moves import Edit
from roles.proposers.builtin.search_space import SearchSpace, call
from roles.proposers.builtin.template import AlphaTemplate, Term
from roles.proposers.builtin.typed import centred, uncentred, windowed
from sim_adapters.fastexpr import Call, Expr, FieldRef, rewrite, subexpressions

_LADDER = (2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 35, 40, 45, 50, 55, 60, 70, 80, 90, 100, 120, 150, 180, 200, 250)
"""The windows that a refinement steps along."""
_SWAPS = {"ts_delta": 1, "ts_zscore": 1, "ts_mean": 3, "ts_delay": 3, "ts_av_diff": 3, "ts_rank": 4, "ts_std_dev": 4}
"""How soon each takes the place of a window's operator: 0 is first."""
_WRAPS = {
    ("ts_delta", 20): 0,
    ("ts_mean", 20): 0,
    ("ts_delta", 60): 1,
    ("ts_delay", 10): 1,
    ("ts_zscore", 40): 1,
    ("ts_mean", 5): 3,
    ("ts_mean", 60): 3,
    ("ts_delay", 30): 3,
    ("ts_zscore", 250): 4,
    ("ts_std_dev", 40): 5,
}
"""How soon each is put around a bare field."""
_LAST = 7
"""The turn of any other operator."""

GRID = (
    *(("ts_delta", 40), ("ts_delta", 20), ("ts_delta", 60), ("ts_mean", 20), ("ts_delta", 30), ("ts_delta", 50)),
    *(("ts_zscore", 40), ("ts_delta", 10), ("ts_mean", 60), ("ts_delta", 70), ("ts_std_dev", 50), ("ts_delta", 120)),
    *(("ts_std_dev", 10), ("ts_arg_max", 40), ("ts_mean", 120), ("ts_delta", 5)),
)
"""A coarse survey of a field that carries signal, lest small steps stop at the wrong operator."""

Variant = tuple[int, Expr, str]


@functools.lru_cache(maxsize=512)
def neighbours(template: AlphaTemplate, space: SearchSpace, neutralizations: tuple[str, ...]) -> list[Edit]:
    """Small changes to a template. A sum is taken apart, and a single term is varied in one place at a time."""
    if len(template.terms) > 1:
        alone = template._replace(emphasis=False, condition=None)
        return [(alone._replace(terms=(term,)), "tries one of its terms alone") for term in template.terms]
    (term,) = template.terms

    def with_term(term: Term) -> AlphaTemplate:
        return template._replace(terms=(term,))

    found = [(soon, with_term(term._replace(core=core)), words) for soon, core, words in _cores(term.core, space)]
    groups = [*space.groups.items()][:3]
    found += [(6, with_term(term._replace(group=g)), f"compares within {name} groups") for name, g in groups]
    found += [(6, template._replace(neutralization=name), f"neutralizes by {name.lower()}") for name in neutralizations]
    found += [(5, template._replace(decay=days), f"sets the decay to {days}") for days in (0, 10)]
    found += [(5, template._replace(shape="zscore"), "standardises by clipped z-scores")]
    return [(other, words) for _, other, words in sorted(found, key=lambda entry: entry[0]) if other != template]


def _cores(core: Expr, space: SearchSpace) -> Iterator[Variant]:
    measure = space.measure(core)
    if measure:
        others = (other.core for other in space.hypotheses[measure.hypothesis])
        yield from ((0 if o in (measure.shorter, measure.longer) else 2, o, "measures it another way") for o in others)
    parts = list(subexpressions(core))
    over_time = [part for part in parts if isinstance(part, Call) and window_of(part)]
    read = {x.key for part in over_time for x in subexpressions(part)}
    bare = [part for part in parts if isinstance(part, FieldRef) and part.key not in read]
    sites: list[Call | FieldRef] = [*reversed(over_time), *bare]
    for site in sites:
        for soon, new, words in _of_window(site, space) if isinstance(site, Call) else _of_bare(site, space):
            yield soon + 3 * bool(measure), _replaced(core, site, new), words
    yield from _of_product(core)
    yield 5, call("abs", call("zscore", core)), "reads its distance from the crowd"
    yield 6, call("ts_delta", core, lookback=20), "reads its change"


def _replaced(core: Expr, old: Expr, new: Expr) -> Expr:
    return rewrite(core, lambda part: new if part == old else part)


def _of_window(site: Call, space: SearchSpace) -> Iterator[Variant]:
    days = window_of(site) or 1
    fine = 0 if site.operator in ("ts_delta", "ts_delay") else 4  # these read one day, and are the keenest on which
    rungs = [
        (soon, _rung(days * factor))
        for soon, factor in ((0, 2), (0, 1 / 2), (2, 1.4), (2, 1 / 1.4), (6, 3), (6, 1 / 3))
    ]
    place = _LADDER.index(_rung(days))
    rungs[:0] = [(fine, rung) for rung in _LADDER[max(place - 1, 0) : place + 2]]
    for soon, other in rungs:
        yield soon, Call(site.operator, site.inputs, {**site.attributes, "lookback": other}), f"tries {other} days"
    for name in dict.fromkeys(op.name for op in windowed(len(site.inputs))):
        if name in space.operators:
            yield _SWAPS.get(name, _LAST), call(name, *site.inputs, lookback=max(days, 5)), f"tries {name} instead"
    if len(site.inputs) == 1:
        yield 1, site.inputs[0], f"does without {site.operator}"
        if site.operator == "ts_std_dev":
            yield 2, call("abs", call("ts_delta", site.inputs[0], lookback=days)), "tries the size of the change"
        if site.operator in ("ts_mean", "ts_std_dev"):
            for name in ("ts_max", "ts_min"):
                yield 3, call(name, site.inputs[0], lookback=days), f"tries {name} instead"
        daily = call("ts_delta", site.inputs[0], lookback=1)
        yield 6, Call(site.operator, (daily,), site.attributes), f"applies {site.operator} to daily changes"


def _rung(days: float) -> int:
    return min(_LADDER, key=lambda rung: abs(math.log(rung / max(days, 1))))


def _of_bare(site: FieldRef, space: SearchSpace) -> Iterator[Variant]:
    if space.catalogue.fields[site.name].kind == "MATRIX":
        for (name, days), soon in _WRAPS.items():
            yield soon, call(name, site, lookback=days), f"reads {site.name} through {name}"


def _of_product(core: Expr) -> Iterator[Variant]:
    """Two things that earn together may be joined in other ways."""
    if not isinstance(core, Call) or core.operator != "multiply" or len(core.inputs) != 2:
        return
    left, right = map(uncentred, core.inputs)
    if left is None or right is None:
        return
    for one, other in ((left, right), (right, left)):
        yield 1, call("multiply", centred(one), call("sign", centred(other))), "lets one part only set the sign"
    yield 2, call("multiply", left, right), "multiplies the parts unranked"
    yield 3, call("ts_corr", left, right, lookback=20), "reads how the parts move together"
