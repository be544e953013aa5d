"""What the proposer can say on one market: the hypotheses, fields, groups and conditions that it has."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from roles.proposers.builtin.hypotheses import BUCKETS, CONDITIONS, FIELD_ALIASES, HYPOTHESES, Hypothesis
from roles.proposers.builtin.signs import divides_safely, is_non_negative
from sim_adapters.catalogue import Catalogue, Field
from sim_adapters.fastexpr import (
    OPERATORS,
    Call,
    Expr,
    FieldRef,
    fields_of,
    is_level_free,
    ordered,
    parse,
    rewrite,
    subexpressions,
)
from sim_adapters.fastexpr.tree import Attribute

_BARS = ("open", "high", "low", "close", "vwap", "volume", "adv20", "amount", "returns")
_ADJUSTMENTS = ("adjfactor", "split")
_CLASSIFICATIONS = ("sector", "industry", "subindustry")
_MOST_GROUPS = 6
"""Of a market's group fields, the classifications and then the best covered are used."""
_DENSE = 0.9
"""A field with this coverage is read without filling its gaps."""


def call(name: str, *inputs: Expr, **attributes: Attribute) -> Call:
    """A call whose other attributes have their defaults."""
    defaults = {key: parameter.default for key, parameter in OPERATORS[name].attributes.items()}
    return Call(name, inputs, defaults | attributes)


@functools.lru_cache(maxsize=16384)
def identity(expr: Expr) -> str:
    """Equal for expressions that differ only in the order of operands."""
    return ordered(expr).key


def unsigned(expr: Expr) -> tuple[Expr, int]:
    """The expression without an outer negation, and the sign that was taken off."""
    return (expr.inputs[0], -1) if isinstance(expr, Call) and expr.operator == "reverse" else (expr, 1)


def reading(field: Field, reduce: str = "vec_avg") -> Expr:
    """A field as one number a day, with its gaps filled from the past."""
    expr: Expr = call(reduce, FieldRef(field.name)) if field.kind == "VECTOR" else FieldRef(field.name)
    if field.kind == "GROUP" or field.name in _BARS or (field.kind == "MATRIX" and field.coverage >= _DENSE):
        return expr
    return call("ts_backfill", expr, lookback=20 if field.kind == "VECTOR" else 60 if field.coverage > 0.2 else 120)


def over_its_mean(value: Expr, days: int) -> Expr:
    """A value as a multiple of its usual size, which takes away its unit."""
    size = value if is_non_negative(value) else call("abs", value)
    return call("divide", value, call("ts_mean", size, lookback=days))


@dataclass(frozen=True, slots=True)
class Measure:
    """One way to measure a hypothesis, at one window."""

    hypothesis: Hypothesis
    core: Expr
    sign: int
    """1 if the hypothesis buys where the core is high, else -1."""
    shorter: Expr | None
    longer: Expr | None


class SearchSpace:
    """The building blocks that one catalogue allows. `bars` are its price and volume fields, `others` the rest."""

    def __init__(self, catalogue: Catalogue, back_adjusted: bool) -> None:
        self.catalogue = catalogue
        self.operators = catalogue.operators & OPERATORS.keys()
        self._back_adjusted = back_adjusted
        self.aliases = {alias: expr for alias in FIELD_ALIASES if (expr := self._fill(alias)) is not None}
        measured = {hypothesis: list(self._measures(hypothesis)) for hypothesis in HYPOTHESES}
        self.hypotheses = {hypothesis: measures for hypothesis, measures in measured.items() if measures}
        self._measure = {identity(m.core): m for measures in self.hypotheses.values() for m in measures}
        self.conditions = self.named(CONDITIONS)
        fields = [catalogue.fields[name] for name in sorted(catalogue.fields)]
        groups = [field for field in fields if field.kind == "GROUP" and field.name != "market"]
        groups.sort(key=lambda field: (field.name not in _CLASSIFICATIONS, -field.coverage))
        self.groups = {field.name: _labels(field) for field in groups[:_MOST_GROUPS]} | self.named(BUCKETS)
        data = [f for f in fields if f.is_data and f.coverage > 0 and f.name not in _ADJUSTMENTS]
        self.bars = [field for field in data if field.name in _BARS]
        self.others = [field for field in data if field.name not in _BARS]
        sizes = Counter(field.dataset for field in self.others)
        # Well covered fields are drawn more often, and a huge data set does not drown a small one.
        self.odds = [(0.5 + field.coverage) / sizes[field.dataset] ** 0.25 for field in self.others]
        self.cumulative_odds = list(itertools.accumulate(self.odds))

    def allows(self, expr: Expr) -> bool:
        """Whether it keeps to the operators on offer and, where prices are back-adjusted, ignores their level."""
        if any(isinstance(part, Call) and part.operator not in self.operators for part in subexpressions(expr)):
            return False
        return not self._back_adjusted or is_level_free(expr, self.catalogue.fields)

    def measure(self, core: Expr) -> Measure | None:
        """The stated measure that a core is, smoothed or not."""
        found = self._measure.get(identity(core))
        if found is None and isinstance(core, Call) and core.operator == "ts_decay_linear":
            return self._measure.get(identity(core.inputs[0]))
        return found

    def _fill(self, alias: str) -> Expr | None:
        fields = self.catalogue.fields
        kinds = ("GROUP",) if alias in ("market", "peers") else ("MATRIX", "VECTOR")
        for expr in map(parse, FIELD_ALIASES[alias]):
            names = fields_of(expr)
            if all(name in fields and fields[name].kind in kinds and fields[name].coverage > 0 for name in names):
                return substitute(expr, {name: reading(fields[name]) for name in names})
        return None

    def _over_aliases(self, text: str) -> Expr | None:
        expr = parse(text)
        if not all(alias in self.aliases for alias in fields_of(expr)):
            return None
        expr = substitute(expr, self.aliases)
        return expr if self.allows(expr) and divides_safely(expr) else None

    def named(self, texts: Mapping[str, str]) -> dict[str, Expr]:
        """Those of some expressions over the field aliases that this market can compute."""
        return {name: expr for name, text in texts.items() if (expr := self._over_aliases(text)) is not None}

    def _measures(self, hypothesis: Hypothesis) -> Iterator[Measure]:
        for text in hypothesis.measures:
            filled = (self._over_aliases(text.format(d=days)) for days in hypothesis.windows)
            signed = [unsigned(expr) for expr in itertools.takewhile(bool, filled) if expr]
            ladder = [None, *(core for core, _ in signed), None]
            for index, (core, sign) in enumerate(signed):
                yield Measure(hypothesis, core, sign, ladder[index], ladder[index + 2])


search_space_of = functools.lru_cache(maxsize=8)(SearchSpace)


def _labels(field: Field) -> Expr:
    return FieldRef(field.name) if field.name in _CLASSIFICATIONS else call("densify", FieldRef(field.name))


def substitute(expr: Expr, values: Mapping[str, Expr]) -> Expr:
    """The expression with those values in place of the fields of their names."""
    return rewrite(expr, lambda part: values.get(part.name, part) if isinstance(part, FieldRef) else part)
