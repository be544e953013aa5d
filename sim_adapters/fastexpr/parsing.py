"""Parsing text, and the canonical form. A search asks about each candidate many times, so answers are cached."""

import functools

from sim_adapters.catalogue import Catalogue
from sim_adapters.fastexpr.checker import resolve
from sim_adapters.fastexpr.operators import MAX_OPERATORS
from sim_adapters.fastexpr.printer import operator_count, render
from sim_adapters.fastexpr.problems import ExpressionError, Problem
from sim_adapters.fastexpr.syntax import MAX_LENGTH
from sim_adapters.fastexpr.transform import ordered
from sim_adapters.fastexpr.tree import Expr

_KEPT = 8192
_parsed: dict[str, tuple[Expr, Catalogue | None]] = {}
"""Each text's expression, which is the same under every catalogue that takes it, and the last one that did."""


def parse(text: str, catalogue: Catalogue | None = None) -> Expr:
    """Give the expression that a program computes, or raise `ExpressionError`.

    Without a catalogue no name is unknown, so whatever some catalogue takes is read, and to the same expression.
    """
    return _parse(text, catalogue)[0]


def canonical(text: str, catalogue: Catalogue | None = None) -> str:
    """Give the one text that all spellings of a computation share, or raise `ExpressionError`."""
    expr, passed = _parse(text, catalogue)
    result = canonical_text(expr)
    if result not in _parsed:
        _keep(result, ordered(expr), None if ";" in result else passed)  # A field could have a variable's name.
    return result


@functools.lru_cache(maxsize=_KEPT)
def canonical_text(expr: Expr) -> str:
    """Print the canonical form. Raises `ExpressionError` if that is past a limit of length or operators."""
    expr = ordered(expr)
    text = render(expr)
    if len(text) > MAX_LENGTH:
        message = f"Expression is too long in its canonical form: the limit is {MAX_LENGTH:,} characters."
    elif len(text) > 2 * MAX_OPERATORS and (count := operator_count(expr)) > MAX_OPERATORS:
        message = f"Too many operators: {count}, and the limit is {MAX_OPERATORS}. Leave room for one to negate it."
    else:
        return text
    raise ExpressionError([Problem.at(text, 0, 1, message)])


def _parse(text: str, catalogue: Catalogue | None) -> tuple[Expr, Catalogue | None]:
    known = _parsed.get(text)
    if known is None or catalogue not in (None, known[1]):
        known = resolve(text, catalogue), catalogue
        _keep(text, *known)
    return known


def _keep(text: str, expr: Expr, catalogue: Catalogue | None) -> None:
    if len(_parsed) >= _KEPT:
        _parsed.clear()
    _parsed[text] = expr, catalogue
