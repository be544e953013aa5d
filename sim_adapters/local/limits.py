"""Which closes could be traded at: halts, and the exchange's daily price limits, found from the prices themselves.

Each close is judged on its own day and earlier ones, so later days never change a fill. docs/backtest.md has the rules.
"""

import math

import numpy as np
from numpy.typing import NDArray

from sim_adapters.local.engine import auto_vectorised
from sim_adapters.market import Market
from sim_adapters.market.contents import AT_LOWER_LIMIT, AT_UPPER_LIMIT, LIMITS_GIVEN, NO_TRADE, Array, Panel, read_only

Restrictions = NDArray[np.uint8]

NO_BUYING, NO_SELLING, DORMANT, REOPENED = 1, 2, 4, 8
HALTED = NO_BUYING | NO_SELLING
"""The bits of a close's restrictions. DORMANT: long without a close, as after a delisting. REOPENED: a gap ends."""
DORMANT_DAYS = 20

_LOWEST, _HIGHEST = 4, 40
"""Each whole percentage between these may turn out to be a limit."""
_IN_FORCE, _LEAST, _MOST = 4, -10, 100
"""A limit is in force while its evidence reaches the first of these. The bounds let it follow a change of rules."""
_EXEMPT = 2
"""A stock that has moved past a limit this often is not under it. Once could be a bad price or a special day."""
_LOCK = 1.9
"""In percent, the least move at which one price all day is a lock at a limit, and not a halt."""
_RANGE_DAYS = 60
"""A stock that has shown one price a day for longer has no real highs and lows."""
_ROUNDING = 1e-5


def find_restrictions(market: Market, price_limit: float | None = None) -> Restrictions:
    """The restrictions on each close of a market, days by stocks.

    `price_limit` is the user's word, in percent, or 0 for no limits. Without it a vendor's limits are used where the
    market has them, and elsewhere they are inferred.
    """
    # Every stock gives evidence: which of them a view keeps may depend on later days.
    whole = Market(market.contents, market.shape[0])
    close, stocks = whole.matrix("close"), whole.shape[1]
    high, low = (whole.matrix(name) if name in whole.fields else close for name in ("high", "low"))
    found = np.zeros(whole.shape, np.uint8)
    last, counters = np.full(stocks, np.nan), np.zeros((4, stocks), np.int64)
    counters[1] = _RANGE_DAYS
    tallies, strikes = np.zeros((2, _HIGHEST + 3), np.int64), np.zeros((stocks, _HIGHEST + 3), np.int8)
    stated = math.nan if price_limit is None else float(price_limit)
    _restrict(close, high, low, read_only(whole.trading_flags()), stated, last, counters, tallies, strikes, found)
    if market.symbols != whole.symbols:
        places = {symbol: place for place, symbol in enumerate(whole.symbols)}
        found = found.take([places[symbol] for symbol in market.symbols], axis=1)
    return read_only(found)


@auto_vectorised
def _restrict(
    close: Panel,
    high: Panel,
    low: Panel,
    flags: Restrictions,
    stated: float,
    last: Array,
    counters: Array,
    tallies: Array,
    strikes: Array,
    found: Restrictions,
) -> None:
    """For each stock, `absent` and `flat` count its latest days without a close and without a range, `strikes` its
    moves past each limit, and `narrowest` is no more than the lowest limit that it may be under.
    """
    absent, flat, narrowest, stopped = counters[0], counters[1], counters[2], counters[3]
    evidence, votes = tallies[0], tallies[1]
    for day in range(len(close)):
        count = 0
        for j in range(close.shape[1]):
            price, before, flag = np.float64(close[day, j]), last[j], flags[day, j]
            if price != price:
                absent[j] += 1
                found[day, j] = HALTED | DORMANT * (absent[j] >= DORMANT_DAYS)
                continue
            bits = REOPENED * ((absent[j] > 0) & (before == before))
            absent[j], last[j] = 0, price
            if flag & NO_TRADE:
                found[day, j] = bits | HALTED
                continue
            top, bottom = max(price, np.float64(high[day, j])), min(price, np.float64(low[day, j]))
            at_top, at_bottom = top <= price * (1 + _ROUNDING), bottom >= price * (1 - _ROUNDING)
            flat[j] = (flat[j] + 1) * (at_top & at_bottom)
            locked, percent = (flat[j] > 0) & (flat[j] <= _RANGE_DAYS), 100 / before
            reach = max(top - before, before - bottom) * percent
            move = abs(price - before) * percent * ((price > before) & at_top | (price < before) & at_bottom)
            blocked = 0
            if locked | (reach > narrowest[j]) | (move > _LOWEST - 1):  # Few days are worth a closer look.
                side = NO_BUYING if price > before else NO_SELLING
                if locked and stated != 0:
                    blocked = side if move >= _LOCK else HALTED
                if stated > 0 and move >= stated - _tolerance(stated):
                    blocked |= side
                elif stated != stated and reach == reach:
                    level = _weigh_move(move, reach, locked, strikes[j], votes)
                    if level and not flag & LIMITS_GIVEN:
                        stopped[count], count = (j * 64 + level) * 4 + side, count + 1
                    narrowest[j] = _LOWEST
                    while strikes[j, narrowest[j]] >= _EXEMPT:
                        narrowest[j] += 1
            if flag & LIMITS_GIVEN and stated != stated:
                blocked = NO_BUYING * (flag & AT_UPPER_LIMIT > 0) | NO_SELLING * (flag & AT_LOWER_LIMIT > 0)
            found[day, j] = bits | blocked
        for level in range(len(votes)):
            evidence[level], votes[level] = min(max(evidence[level] + votes[level], _LEAST), _MOST), 0
        for place in range(count):
            j, level, side = stopped[place] >> 8, stopped[place] >> 2 & 63, stopped[place] & 3
            if evidence[level] >= _IN_FORCE:
                found[day, j] |= side
                for lower in range(level):
                    strikes[j, lower] = _EXEMPT


@auto_vectorised
def _tolerance(limit: float) -> float:
    """In percent, how far the rounding of prices can put a limit move from the limit."""
    return min(0.5, limit / 20)


@auto_vectorised
def _weigh_move(move: float, reach: float, locked: bool, strikes: Array, votes: Array) -> int:
    """Learn from one stock's day, and give the limit that it stopped at, should that be in force, or 0.

    `move` is that of a close at the day's extreme, else 0, and `reach` the farthest that the price went. Closes pile up
    at a true limit. Without one they fall on either side twice as often as on it, and such a near miss counts double.
    """
    stopped, nearest = 0, int(min(move + 0.5, _HIGHEST + 2))
    for level in range(max(nearest - 1, _LOWEST), min(nearest + 1, _HIGHEST) + 1):
        tolerance = _tolerance(level)
        if abs(move - level) <= tolerance and reach <= level + tolerance:
            if locked or strikes[level] < _EXEMPT:
                votes[level] += 1
                stopped = level
            strikes[level] = 0 if locked else max(strikes[level] - 1, 0)
        elif tolerance < abs(move - level) <= 3 * tolerance and strikes[level] < _EXEMPT:
            votes[level] -= 2
    for level in range(_LOWEST, int(min(reach, _HIGHEST)) + 1):
        if reach > level + _tolerance(level) and strikes[level] < _EXEMPT:
            strikes[level] += 1
    return stopped
