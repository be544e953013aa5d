"""An alpha as the proposer sees it: a weighted sum of standardised terms, with its settings.

A template is read back from the expression itself, so what the proposer says of an alpha follows from what it computes.
"""

import functools
import itertools
from collections.abc import Hashable, Iterator
from typing import Literal, NamedTuple

from roles.proposers.builtin.search_space import call, identity, unsigned
from sim_adapters.catalogue import Catalogue
from sim_adapters.fastexpr import Call, Constant, Expr, ExpressionError, negate, parse
from sim_adapters.records import Settings

Shape = Literal["rank", "gaussian", "zscore"]
SHAPES: tuple[Shape, ...] = ("rank", "gaussian", "zscore")

_NEVER, _SQUARE, _CLIP = Constant(-1.0), Constant(2.0), 3.0
_MOST_ADDENDS = 16
"""A longer sum is read as a single term."""


class Term(NamedTuple):
    """One addend of a template. Its `core` is the raw signal, before it is ranked or z-scored."""

    core: Expr
    weight: float
    """Positive if the alpha buys where the core is high."""
    group: Expr | None = None
    """The stocks that it is compared with; all of them if None."""


class AlphaTemplate(NamedTuple):
    """A weighted sum of standardised terms, with the settings to simulate it under."""

    terms: tuple[Term, ...]
    shape: Shape = "rank"
    """How every term is standardised."""
    emphasis: bool = False
    """The sum is squared, keeping its sign, so that the strongest views get most of the book."""
    condition: Expr | None = None
    """Positions are renewed only on days when this holds."""
    neutralization: str = ""
    decay: int = 0
    truncation: float = 0.0

    def expression(self) -> Expr:
        """The FASTEXPR expression that computes it."""
        lead, *others = sorted(self.terms, key=lambda term: term.weight < 0)
        total = _weighted(lead if others else lead._replace(weight=1), self.shape)
        total = total if lead.weight > 0 else negate(total)
        for term in others:
            total = call("add" if term.weight > 0 else "subtract", total, _weighted(term, self.shape))
        if self.emphasis:
            total = call("signed_power", call("zscore", total), _SQUARE)
        return total if self.condition is None else call("trade_when", self.condition, total, _NEVER)

    def version(self) -> Hashable:
        """Equal for templates that hold the same positions, or exactly the opposite ones."""
        terms = sorted((identity(t.core), identity(t.group) if t.group else "", t.weight) for t in self.terms)
        shares = tuple([(core, group, weight / terms[0][2]) for core, group, weight in terms])
        condition = self.condition and identity(self.condition)
        return shares, self.shape, self.emphasis, condition, self.neutralization, self.decay, self.truncation

    def under(self, settings: Settings) -> "AlphaTemplate":
        """The same terms with these settings."""
        return AlphaTemplate(*self[:4], settings.neutralization, settings.decay, settings.truncation)


@functools.lru_cache(maxsize=4096)
def _weighted(term: Term, shape: Shape) -> Expr:
    name = "zscore" if shape == "zscore" else "rank"
    value = call(f"group_{name}", term.core, term.group) if term.group else call(name, term.core)
    if shape == "gaussian":
        value = call("quantile", value if term.group else term.core)
    elif shape == "zscore":
        value = call("winsorize", value, std=_CLIP)
    return value if abs(term.weight) == 1 else call("multiply", Constant(float(abs(term.weight))), value)


@functools.lru_cache(maxsize=8192)
def read_template(text: str, catalogue: Catalogue) -> AlphaTemplate | None:
    """The template of an expression, without settings. One that no template builds becomes the core of one term."""
    try:
        expr = parse(text, catalogue)
    except ExpressionError:
        return None
    body, sign = unsigned(expr)
    condition, emphasis = None, False
    match body:
        case Call("trade_when", (trigger, held, leave)) if leave == _NEVER:
            condition, body = trigger, held
    match body:
        case Call("signed_power", (Call("zscore", (total,)), exponent)) if exponent == _SQUARE:
            emphasis, body = True, total
    addends = list(itertools.islice(_addends(body, sign), _MOST_ADDENDS + 1))
    shaped = [found for part, weight in addends if (found := _term(part, weight))]
    if len(shaped) == len(addends) <= _MOST_ADDENDS and len({shape for _, shape in shaped}) == 1:
        return AlphaTemplate(tuple(term for term, _ in shaped), shaped[0][1], emphasis, condition)
    return AlphaTemplate((Term(*unsigned(expr)),))


def _addends(expr: Expr, weight: float) -> Iterator[tuple[Expr, float]]:
    match expr:
        case Call("reverse", (inner,)):
            yield from _addends(inner, -weight)
        case Call("add" | "subtract", (left, right), {"filter": False}):
            yield from _addends(left, weight)
            yield from _addends(right, weight if expr.operator == "add" else -weight)
        case Call("multiply", (Constant(factor), inner) | (inner, Constant(factor))) if abs(factor) > 0:
            yield inner, weight * factor
        case _:
            yield expr, weight


def _term(expr: Expr, weight: float) -> tuple[Term, Shape] | None:
    shape: Shape
    match expr:
        case Call("rank" | "group_rank", inputs):
            shape = "rank"
        case Call("quantile", (Call("group_rank", inputs),)) | Call("quantile", inputs):
            shape = "gaussian"
        case Call("winsorize", (Call("zscore" | "group_zscore", inputs),)):
            shape = "zscore"
        case _:
            return None
    core, sign = unsigned(inputs[0])
    return Term(core, weight * sign, *inputs[1:]), shape
