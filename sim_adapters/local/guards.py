"""What keeps a search from winning by a flaw: degenerate books, price levels that know of splits, and look-ahead."""

import numpy as np

from sim_adapters.fastexpr import Expr, fields_of, level_advice
from sim_adapters.local.universe_view import UniverseView
from sim_adapters.local.weights import LARGEST, NET, SQUARES, Doubles
from sim_adapters.market.contents import Array, Panel
from sim_adapters.market.derived import blocks
from sim_adapters.records import Settings

MAX_NET = 0.10
MAX_LEVEL_SHIFT = 0.01
MAX_LOOK_AHEAD_SHIFT = 1e-5
CUTS = (0.5, 0.9)
"""Where the data is cut short, as shares of the scored days on which the alpha has all that it needs."""


def degeneracy(profile: Doubles, members: float, neutralized: bool) -> str | None:
    """Why the targets are no portfolio, in words that fit its negation too. `members` is the universe's mean size."""
    days, held = len(profile), np.count_nonzero(profile[:, LARGEST])
    if 2 * held < days:
        return f"it holds no position on {days - held} of {days} days"
    effective, fewest = held / profile[:, SQUARES].sum(), min(20, max(3, members / 4))
    if effective < fewest:
        return f"it effectively holds {effective:.1f} stocks, and a portfolio here needs {fewest:.0f}"
    net = np.abs(profile[:, NET]).sum() / held
    if neutralized and net > MAX_NET:
        return f"truncation leaves it {net:.0%} net long or short on average, although it is neutralized"
    return None


def level_dependence(view: UniverseView, expr: Expr, settings: Settings, days: range, threads: int = 1) -> str | None:
    """How to mend an alpha whose weights move when each stock's prices are rescaled, on a back-adjusted market."""
    advice = level_advice(expr, view.market.fields) if view.market.back_adjusted else None
    if advice is None:
        return None
    with (
        view.signal(expr, settings, threads=threads) as signal,
        view.signal(view.rescale_prices(expr), settings, threads=threads) as other,
    ):
        shift = _shifts(view, signal, view, other, settings, days).mean()
    if shift <= MAX_LEVEL_SHIFT:
        return None
    return f"Rescaling each stock's prices moves the weights by {shift:.2f} of the book a day. {advice}"


def look_ahead(view: UniverseView, expr: Expr, settings: Settings, days: range) -> str | None:
    """How the weights of earlier days change when the later days are taken away, if they do."""
    dates = view.market.dates
    with view.signal(expr, settings) as lent:
        signal = lent.copy()
    del lent
    first = max(days.start, _first_possible_day(view, expr, settings))
    for share in CUTS:
        earlier = range(days.start, first + int((days.stop - first) * share) + 1)
        shifts = _shifts_when_cut(view, signal, expr, settings, earlier)
        moved = np.flatnonzero(shifts > MAX_LOOK_AHEAD_SHIFT)
        if len(moved):
            return (
                f"Without the data after {dates[earlier[-1]]}, the weights differ on {len(moved)} of the days up "
                f"to then, first on {dates[earlier[moved[0]]]}, by up to {shifts.max():.4f} of the book."
            )
    return None


def _first_possible_day(view: UniverseView, expr: Expr, settings: Settings) -> int:
    """A market cut short before this day would lack a field, the group or any member."""
    needed = view.market.fields.keys() & {*fields_of(expr), settings.neutralization.lower()}
    return max([int((view.sizes > 0).argmax()), *map(view.market.first_day_of, needed)])


def _shifts_when_cut(view: UniverseView, signal: Panel, expr: Expr, settings: Settings, days: range) -> Array:
    short = view.cut_short(days.stop)
    with short.signal(expr, settings, cached=False) as other:
        return _shifts(view, signal, short, other, settings, days)


def _shifts(
    view: UniverseView, signal: Panel, part: UniverseView, other: Panel, settings: Settings, days: range
) -> Array:
    """For each day, the sum of the absolute differences in weight. `part` has some or all of the view's stocks."""
    same_stocks = other.shape[1] == signal.shape[1]
    shared = slice(None) if same_stocks else np.isin(view.market.symbols, part.market.symbols)
    shifts = np.zeros(len(days))
    for rows in blocks(len(days), signal.shape[1]):
        block = slice(days[rows].start, days[rows].stop)
        if same_stocks and np.array_equal(signal[block].view(np.int32), other[block].view(np.int32)):
            continue
        difference = view.targets(signal, settings, days[rows])
        difference[:, shared] -= part.targets(other, settings, days[rows])
        shifts[rows] = np.abs(difference, out=difference).sum(axis=1)
    return shifts
