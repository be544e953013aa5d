"""The account: the only thing that holds positions. Its orders are filled by the backtester's execution model."""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from agonalpha.construction.environment import Environment
from agonalpha.construction.optimizer import Optimizer, Row, TradingRules
from agonalpha.forward.ledger import Day, Vector
from sim_adapters.local.limits import DORMANT, HALTED, NO_BUYING, NO_SELLING
from sim_adapters.scoring.costs import CostModel

_REFUSALS = {HALTED: "halted", NO_BUYING: "at the upper limit", NO_SELLING: "at the lower limit"}


@dataclass(frozen=True)
class Terms:
    """The rules that an account is kept by."""

    costs: CostModel | None
    long_only: bool
    fully_invested: bool = False
    """Weights are shares of what the account is worth, and its first allocation is free. Else its size is constant."""


class Balance(BaseModel):
    """What an account holds after a close, and the orders that it has under way."""

    position: Vector
    """The weights before the trades of that close."""
    orders: list[Vector | None]
    """One for that close and one for each later close that is decided already, or None for no order."""


class Account:
    """Keeps a balance from close to close. Each close is first settled, and then gets its order."""

    def __init__(self, environment: Environment, terms: Terms, balance: Balance | None = None) -> None:
        self._exchange, self._symbols, self._terms = environment.exchange, environment.view.market.symbols, terms
        empty = np.zeros(len(self._symbols), np.float32)
        self.balance = balance or Balance(position=empty, orders=[None] * environment.lag)

    def settle(self, day: int) -> Day:
        """Fill the order of the close before the day, and book the day's return."""
        balance, terms, rules = self.balance, self._terms, self._exchange.restrictions[day - 1]
        before, order = balance.position, balance.orders.pop(0)
        wanted = np.full(len(before), np.nan, np.float32) if order is None else order
        execution = self._exchange.execute(wanted[None], day, terms.costs, before)
        weights = execution.weights
        profit, is_free = float(execution.profit[0]), terms.fully_invested and not before.any()
        balance.position = execution.position / np.float32(1 + profit if terms.fully_invested else 1)
        fills = np.where(rules & HALTED == HALTED, np.float32(0), weights[0] - before)
        delisted = (rules & DORMANT != 0) & (weights[0] == 0)
        refused = np.flatnonzero((np.abs(wanted - before) > 0) & (fills == 0) & ~delisted)
        return Day(
            date=execution.dates[0].item(),
            fills=fills,
            refusals={self._symbols[stock]: _REFUSALS[rules[stock] & HALTED] for stock in refused.tolist()},
            held=weights[0],
            profit=profit,
            traded=float(execution.traded[0]),
            costs=0.0 if is_free or execution.costs is None else float(execution.costs[0]),
        )

    def expected(self, day: int, orders: int | None = None) -> Row:
        """The weights once the orders under way, or the first so many, are filled, as far as a close can tell."""
        return self._exchange.expect(day, self.balance.position, self.balance.orders[:orders])

    def place(self, order: Row | None) -> None:
        """Send the order of this close on its way. None leaves every position to drift."""
        self.balance.orders.append(order)


def equal_weights(environment: Environment, day: int, held: Row) -> Row:
    """The universe in equal weights, around the positions that a halt has frozen."""
    return Optimizer(environment, TradingRules(long_only=True)).target(day, np.zeros_like(held), held)


def trade_reference(environment: Environment, terms: Terms, days: range, every: int) -> list[Day]:
    """The reference: equal weights, rebalanced at the first of those closes and every so many, on the same terms."""
    account, settled = Account(environment, terms), []
    for day in days:
        settled.append(account.settle(day))
        account.place(None if (day - days.start) % every else equal_weights(environment, day, account.expected(day)))
    return settled
