"""The execution model: target weights go in, and out come the weights really held, their profit and their costs.

The weights of a day are traded at the close before it, on a book of constant size 1. An order that the close does not
allow is not filled, and that position stays as prices have left it. Alphas and portfolios are all traded here.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from sim_adapters.fastexpr import parse
from sim_adapters.local.engine import Engine
from sim_adapters.local.engine.simd.jit import kernel
from sim_adapters.local.engine.simd.lanes import WIDTH, bits, count_true, ints, lesser, sqrt, valid, where
from sim_adapters.local.engine.simd.pointers import get, load, put, row, store
from sim_adapters.local.engine.simd.sums import add_to, empty_sum, sum_of
from sim_adapters.local.limits import DORMANT, NO_BUYING, NO_SELLING, REOPENED, Restrictions, find_restrictions
from sim_adapters.local.weights import Doubles, Floats
from sim_adapters.market import Market
from sim_adapters.market.calendar import DAYS_A_YEAR
from sim_adapters.market.contents import Dates, Panel, read_only
from sim_adapters.market.derived import daily_returns
from sim_adapters.records import Pnl
from sim_adapters.scoring.costs import CostModel
from sim_adapters.scoring.metrics import BOOK, Daily

_PROFIT, _TRADED, _TURNOVER, _LONGS, _SHORTS, _ONE_SIDED, _BORROWED, _IMPACT = range(8)
_SUMS = 8
_ILLIQUIDITY = "ts_std_dev(returns, 20) / sqrt(ts_mean(close * volume, 20))"
_NO_PANEL = read_only(np.empty((0, 0), np.float32))


@dataclass(frozen=True, eq=False)
class Execution:
    """What a book did. Each series has a value for each day, and amounts are shares of the book."""

    dates: Dates
    weights: Panel
    """Really held through each day, days by stocks. Empty where they were not asked for."""
    profit: Doubles
    """Before costs."""
    traded: Doubles
    """Bought plus sold at the close before the day, with the trades that undo the drift of prices."""
    costs: Doubles | None
    """None without a cost model."""
    turnover: Doubles
    """BRAIN's: the change in the weights that were traded, ignoring drift."""
    longs: Doubles
    shorts: Doubles
    position: Floats
    """Each stock's holding at the last close, from which later days can go on."""
    symmetric: bool
    """No order met a price limit, so the negated targets would give exactly the negated weights."""

    @property
    def net(self) -> Doubles:
        """The profit after costs."""
        return self.profit if self.costs is None else self.profit - self.costs

    @property
    def daily(self) -> Daily:
        """The same in dollars, as `metrics.measure` takes it."""
        costs = None if self.costs is None else (self.costs * BOOK).astype(np.float32)
        pnl = Pnl(self.dates, (self.profit * BOOK).astype(np.float32), costs)
        return Daily(pnl, self.turnover, self.longs, self.shorts, self.traded)


class Exchange:
    """A market's returns and trading rules. Making one takes a pass over its prices; threads may then share it.

    `price_limit` overrules the daily limits that the data shows: a percentage, or 0 for none. `returns` saves a copy
    where the caller has the market's already.
    """

    def __init__(self, market: Market, price_limit: float | None = None, returns: Panel | None = None) -> None:
        self.market = market
        self.restrictions = find_restrictions(market, price_limit)
        returns = market.matrix("returns") if returns is None else returns
        reopened = np.flatnonzero(self.restrictions >= REOPENED)
        if len(lost := reopened[np.isnan(returns.take(reopened))]):  # A market of format 1 stores none across a gap.
            returns = returns.copy()
            returns.put(lost, daily_returns(market.afresh().matrix("close")).take(lost))
        self.returns: Panel = read_only(returns)

    def execute(
        self,
        targets: ArrayLike,
        start: int,
        costs: CostModel | None = None,
        position: ArrayLike | None = None,
        band: float = 0.0,
    ) -> Execution:
        """Trade towards target weights.

        Args:
            targets: Days by the market's stocks. Row i is wanted through day `start + i`, and so is traded at the
                close before it. NaN places no order, and the position drifts.
            start: The market's day of the first row.
            costs: What trading and borrowing cost.
            position: Each stock's holding before the first trade, such as an earlier execution's. By default none.
            band: A holding this close to its target is left alone, and any other is traded only to that distance.

        Raises:
            ValueError: The targets or the position do not fit the market, or are infinite.
        """
        weights = np.array(targets, np.float32, order="C")
        book = Book(self, range(start, start + len(weights)), costs, position, band)
        book.trade(weights)
        execution = book.close(weights)
        if not np.isfinite(execution.traded).all():
            raise ValueError("A target weight or a starting position is not finite.")
        return execution

    def expect(self, day: int, position: Floats, orders: Sequence[Floats | None]) -> Floats:
        """The weights once the orders under way are filled, as far as is known at a day's close.

        `position` is that before the close's trades. The first order is filled as this close allows, and any later
        ones are taken to be filled whole. None is no order.
        """
        unknown = np.full((2, len(position)), np.nan, np.float32)
        weights = np.array([orders[0] if orders and orders[0] is not None else unknown[0]], np.float32)
        market = read_only(unknown), self.restrictions[day : day + 1], _NO_PANEL
        _fill(weights, *market, 1, np.float32(0), False, _state(len(position), position), np.zeros((1, _SUMS)))
        held: Floats = weights[0]
        for order in orders[1:]:
            if order is not None:
                np.copyto(held, order, where=order == order)
        return held

    @cached_property
    def illiquidity(self) -> Panel:
        """Daily volatility over the root of the money traded a day. A stock without it counts as the day's worst."""
        with Engine(self.market.afresh(), None, 0).evaluate(parse(_ILLIQUIDITY), cached=False) as values:
            return read_only(np.where(values > 0, values, np.fmax.reduce(values, axis=1, initial=0, keepdims=True)))


class Book:
    """An execution under way. It takes its targets a few days at a time, so that they can stay in the cache."""

    def __init__(
        self,
        exchange: Exchange,
        days: range,
        costs: CostModel | None = None,
        position: ArrayLike | None = None,
        band: float = 0.0,
    ) -> None:
        if days.start < 0 or days.stop > len(exchange.returns):
            raise ValueError(f"The market has {len(exchange.returns)} days, and not all of {days}.")
        self._exchange, self._days, self._costs, self._band = exchange, days, costs, np.float32(band)
        self._illiquidity = exchange.illiquidity if costs and costs.capital else _NO_PANEL
        self._stocks = exchange.returns.shape[1]
        self._state = _state(self._stocks, 0 if position is None else position)
        self._sums, self._done = np.zeros((len(days), _SUMS)), 0

    @property
    def position(self) -> Floats:
        """Each stock's holding at the last close so far, before that close's trades."""
        holdings: Floats = self._state[0, : self._stocks]
        return holdings

    def trade(self, weights: Panel) -> None:
        """Trade the next days, a row each, and overwrite their targets with the weights really held."""
        exchange, sums = self._exchange, self._sums[self._done : self._done + len(weights)]
        if weights.shape != (len(sums), self._stocks):
            raise ValueError(f"The targets have the shape {weights.shape}, not {len(sums), self._stocks}.")
        day, borrows = self._days.start + self._done, bool(self._costs and self._costs.borrow_bps)
        market = exchange.returns, exchange.restrictions, self._illiquidity
        _fill(weights, *market, day, self._band, borrows, self._state, sums)
        self._done += len(weights)

    def close(self, weights: Panel = _NO_PANEL, unscored: int = 0) -> Execution:
        """The execution of all the days but the first `unscored`."""
        sums, model = self._sums[unscored:].T.copy(), self._costs
        return Execution(
            dates=self._exchange.market.dates[self._days.start + unscored : self._days.stop],
            weights=weights[unscored:],
            profit=sums[_PROFIT],
            traded=sums[_TRADED],
            costs=model.charge(sums[_TRADED], sums[_BORROWED] / DAYS_A_YEAR, sums[_IMPACT]) if model else None,
            turnover=sums[_TURNOVER],
            longs=sums[_LONGS],
            shorts=sums[_SHORTS],
            position=self.position,
            symmetric=not self._sums[:, _ONE_SIDED].any(),
        )


def _state(stocks: int, position: ArrayLike) -> Panel:
    """Each stock's holding at the last close and its weight through that day, with zeros to fill the last lanes."""
    state = np.zeros((2, stocks + -stocks % WIDTH), np.float32)
    state[:, :stocks] = position
    return state


@kernel
def _fill(
    weights: Panel,
    returns: Panel,
    restrictions: Restrictions,
    illiquidity: Panel,
    start: int,
    band: np.float32,
    borrows: bool,
    state: Panel,
    sums: Doubles,
) -> None:
    """Money is summed in double precision, so that the order of the stocks does not show in it."""
    position, before, stocks = row(state, 0), row(state, 1), weights.shape[1]
    for t in range(len(weights)):
        day, held, entry = start + t, row(weights, t), row(sums, t)
        if day == 0:  # No close comes before it.
            for j in range(stocks):
                held[j] = 0
            continue
        profit = traded = turnover = borrowed = impact = empty_sum()
        longs = shorts = one_sided = 0
        for j in range(0, stocks, WIDTH):
            target, have = load(held, j, stocks), get(position, j)
            rules, gain = ints(load(row(restrictions, day - 1), j, stocks)), load(row(returns, day), j, stocks)
            may_buy, may_sell = (rules & NO_BUYING) == 0, (rules & NO_SELLING) == 0
            buys, sells = have < target - band, have > target + band
            one_sided |= bits((buys | sells) & (may_buy ^ may_sell))
            weight = where(sells & may_sell, target + band, where(buys & may_buy, target - band, have))
            order, earned = abs(weight - have), weight * where(valid(gain), gain, 0)
            traded, profit = add_to(traded, order), add_to(profit, earned)
            turnover = add_to(turnover, where(order > 0, abs(weight - get(before, j)), 0))
            put(before, j, weight)
            put(position, j, weight + earned)
            # A stock that has long had no close is taken for delisted. It stays in the position, in case it returns.
            weight = where(((rules & DORMANT) == 0) | valid(gain), weight, 0) + 0
            store(held, j, stocks, weight)
            longs += count_true(weight > 0)
            shorts += count_true(weight < 0)
            if borrows:
                borrowed = add_to(borrowed, -lesser(weight, 0))
            if len(illiquidity):
                moved = order * sqrt(order) * load(row(illiquidity, day - 1), j, stocks)
                impact = add_to(impact, where(order > 0, moved, 0))
        entry[_PROFIT], entry[_TRADED], entry[_TURNOVER] = sum_of(profit), sum_of(traded), sum_of(turnover)
        entry[_BORROWED], entry[_IMPACT] = sum_of(borrowed), sum_of(impact)
        entry[_LONGS], entry[_SHORTS], entry[_ONE_SIDED] = longs, shorts, one_sided
