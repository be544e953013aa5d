"""What keeps a search from winning by a flaw: degenerate books, price levels that know of splits, and look-ahead."""

import numpy as np

from sim_adapters.fastexpr import Expr, fields_of, level_advice
from sim_adapters.local import book
from sim_adapters.local.universe_view import UniverseView
from sim_adapters.market.contents import Array, Panel
from sim_adapters.market.derived import blocks
from sim_adapters.records import Settings

MAX_NET = 0.10
MAX_LEVEL_SHIFT = 0.01
MAX_LOOK_AHEAD_SHIFT = 1e-5
CUTS = (0.5, 0.9)
"""Where the data is cut short, as shares of the scored days on which the alpha has all that it needs."""


def degeneracy(ledger: book.Doubles, members: float, neutralized: bool) -> str | None:
    """Why the book is no portfolio, in words that fit its negation too. `members` is the universe's mean size."""
    days, held = len(ledger), np.count_nonzero(ledger[:, book.LARGEST])
    if 2 * held < days:
        return f"it holds no position on {days - held} of {days} days"
    effective, fewest = held / ledger[:, book.SQUARES].sum(), min(20, max(3, members / 4))
    if effective < fewest:
        return f"it effectively holds {effective:.1f} stocks, and a portfolio here needs {fewest:.0f}"
    net = np.abs(ledger[:, book.NET]).sum() / held
    if neutralized and net > MAX_NET:
        return f"truncation leaves it {net:.0%} net long or short on average, although it is neutralized"
    return None


def level_dependence(scope: UniverseView, expr: Expr, settings: Settings, days: range, threads: int = 1) -> str | None:
    """How to mend an alpha whose weights move when each stock's prices are rescaled, on a back-adjusted market."""
    advice = level_advice(expr, scope.market.fields) if scope.market.back_adjusted else None
    if advice is None:
        return None
    with (
        scope.signal(expr, settings, threads=threads) as signal,
        scope.signal(scope.rescaled(expr), settings, threads=threads) as other,
    ):
        shift = _shifts(scope, signal, scope, other, settings, days).mean()
    if shift <= MAX_LEVEL_SHIFT:
        return None
    return f"Rescaling each stock's prices moves the weights by {shift:.2f} of the book a day. {advice}"


def look_ahead(scope: UniverseView, expr: Expr, settings: Settings, days: range) -> str | None:
    """How the weights of earlier days change when the later days are taken away, if they do."""
    dates = scope.market.dates
    with scope.signal(expr, settings) as lent:
        signal = lent.copy()
    del lent
    first = max(days.start, _first_possible_day(scope, expr, settings))
    for share in CUTS:
        earlier = range(days.start, first + int((days.stop - first) * share) + 1)
        shifts = _shifts_when_cut(scope, signal, expr, settings, earlier)
        moved = np.flatnonzero(shifts > MAX_LOOK_AHEAD_SHIFT)
        if len(moved):
            return (
                f"Without the data after {dates[earlier[-1]]}, the weights differ on {len(moved)} of the days up "
                f"to then, first on {dates[earlier[moved[0]]]}, by up to {shifts.max():.4f} of the book."
            )
    return None


def _first_possible_day(scope: UniverseView, expr: Expr, settings: Settings) -> int:
    """A market cut short before this day would lack a field, the group or any member."""
    needed = scope.market.fields.keys() & {*fields_of(expr), settings.neutralization.lower()}
    return max([int((scope.sizes > 0).argmax()), *map(scope.market.first_day_of, needed)])


def _shifts_when_cut(scope: UniverseView, signal: Panel, expr: Expr, settings: Settings, days: range) -> Array:
    short = scope.cut_short(days.stop)
    with short.signal(expr, settings, cached=False) as other:
        return _shifts(scope, signal, short, other, settings, days)


def _shifts(
    scope: UniverseView, signal: Panel, part: UniverseView, other: Panel, settings: Settings, days: range
) -> Array:
    """For each day, the sum of the absolute differences in weight. `part` has some or all of the scope's stocks."""
    same_stocks = other.shape[1] == signal.shape[1]
    shared = slice(None) if same_stocks else np.isin(scope.market.symbols, part.market.symbols)
    shifts = np.zeros(len(days))
    for rows in blocks(len(days), signal.shape[1]):
        block = slice(days[rows].start, days[rows].stop)
        if same_stocks and np.array_equal(signal[block].view(np.int32), other[block].view(np.int32)):
            continue
        difference = scope.weights(signal, settings, days[rows])
        difference[:, shared] -= part.weights(other, settings, days[rows])
        shifts[rows] = np.abs(difference, out=difference).sum(axis=1)
    return shifts
