"""A portfolio's members as one thing: a book with their positions netted, or one expression."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from agonalpha.construction.features import with_settings, wrap_in_call
from sim_adapters.fastexpr import ExpressionError, canonical, parse, render
from sim_adapters.fastexpr.tree import Call, Expr
from sim_adapters.records import Alpha

Weights = NDArray[np.float32]


def netted(books: Iterable[tuple[float, Weights]]) -> Weights:
    """The sum of books, days by stocks, each times its share, and scaled so that each day's sizes add up to 1."""
    total: Weights = np.asarray(sum(np.float32(share) * weights for share, weights in books))
    # Added in double precision, so that the stocks which a longer market lists beside these change no digit.
    gross = np.abs(total).sum(axis=1, keepdims=True, dtype=np.float64).astype(np.float32)
    total /= np.where(gross > 0, gross, 1)
    return total


def as_one(members: Sequence[tuple[float, Alpha]]) -> tuple[Alpha, int]:
    """One alpha for as many of the first members as the language's limits allow, and how many those are.

    Each member's decay and neutralization are written out. Its truncation is not, so the two books differ a little.
    """
    truncation = max(alpha.settings.truncation for _, alpha in members)
    changes = {"neutralization": "MARKET", "decay": 0, "truncation": truncation}
    settings = members[0][1].settings.model_copy(update=changes)
    terms = [_term(share, alpha) for share, alpha in members]
    for count in range(len(terms), 1, -1):
        try:
            text = canonical(render(Call("add", tuple(terms[:count]), {"filter": True})))
        except ExpressionError:
            continue
        return Alpha(expression=text, settings=settings), count
    return members[0][1], 1


def _term(share: float, alpha: Alpha) -> Expr:
    part = with_settings(parse(alpha.expression), alpha)
    if alpha.settings.neutralization.lower() == "market":
        part = wrap_in_call("normalize(x)", part)
    return wrap_in_call(f"scale(x, scale={share})", part)
