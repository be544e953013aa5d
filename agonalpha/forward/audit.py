"""The audit: at each decision, the library against the declared ensemble against the holdings.

It reads only the ledger and the market, and none of the loop's state, so it also catches the loop's own faults.
"""

from collections.abc import Iterator

import numpy as np

from agonalpha.construction.environment import Environment
from agonalpha.forward.account import Terms
from agonalpha.forward.ledger import Day, Decision, Ledger
from agonalpha.store.records import Json
from sim_adapters.local.limits import DORMANT, HALTED
from sim_adapters.market.contents import Array, Mask
from sim_adapters.market.periods import days_before

MOST_SHOWN = 20
_TOLERANCE = 1e-6

Problem = tuple[str, str]
"""The kind of a problem, such as `lost_order`, and a sentence that describes it."""


def audit(ledger: Ledger, environment: Environment, terms: Terms) -> Json:
    """Whether the ledger holds together, the first problems, and how many decisions were made without an ensemble."""
    exchange, problems, library = environment.exchange, [], set[str]()
    position: Array = np.zeros(len(ledger.symbols), np.float32)
    first = days_before(exchange.market.dates, ledger.days[0].date)
    for row, entry in enumerate(ledger.days):
        day, earlier = first + row, ledger.days[row - ledger.lag].decision if row >= ledger.lag else None
        returns = exchange.returns[day]
        delisted = (exchange.restrictions[day - 1] & DORMANT != 0) & np.isnan(returns)
        found = list(_check_holdings(entry, earlier.order if earlier else None, position, delisted, ledger.symbols))
        gains = entry.held * np.nan_to_num(returns)
        position = np.where(delisted, position, entry.held + gains) / (1 + gains.sum() if terms.fully_invested else 1)
        if decision := entry.decision:
            for change in decision.changes:
                (library.add if change.kind == "admit" else library.discard)(change.name)
            tradable = environment.view.members[day] & (exchange.restrictions[day] & HALTED != HALTED)
            found += _check_decision(decision, library, tradable, terms.long_only)
        problems += [{"date": str(entry.date), "kind": kind, "message": message} for kind, message in found]
    decisions = [decision for _, decision in ledger.decisions]
    return {
        "ok": not problems,
        "decisions": len(decisions),
        "without_ensemble": sum(made.ensemble is not None and not made.ensemble.weights for made in decisions),
        "problem_count": len(problems),
        "problems": problems[:MOST_SHOWN],
    }


def _check_decision(decision: Decision, library: set[str], tradable: Mask, long_only: bool) -> Iterator[Problem]:
    declared = list(decision.ensemble.weights) if decision.ensemble else []
    if declared and not library:
        yield "empty_library", f"An ensemble of {len(declared)} is declared, and the library is empty."
    elif foreign := [name for name in declared if name not in library]:
        yield "not_in_library", f"The ensemble names {foreign[0]}, which the library does not hold."
    if decision.target is None or tradable.sum() < 2 or not decision.stance.exposure:
        return
    weights, fallback = decision.target[tradable], "equal weights" if long_only else "empty"
    is_fallback = bool((weights == (weights[0] if long_only else 0)).all())
    if declared and is_fallback:
        yield "undeclared_fallback", f"An ensemble of {len(declared)} is declared, and the proposal is {fallback}."
    elif not declared and not is_fallback:
        yield "undeclared_ensemble", f"No ensemble is declared, and the proposal is not {fallback}."


def _check_holdings(
    entry: Day, order: Array | None, position: Array, delisted: Mask, symbols: tuple[str, ...]
) -> Iterator[Problem]:
    """Each holding must be what was ordered, or what prices have made of the last one if that was logged or let be."""
    wanted = np.full(len(position), np.nan) if order is None else order
    as_ordered, unchanged = (np.abs(entry.held - each) <= _TOLERANCE for each in (wanted, position))
    is_gone = delisted & (entry.held == 0)
    for stock in np.flatnonzero(~(as_ordered | unchanged | is_gone))[:1]:
        yield "unasked_holding", f"{symbols[stock]} is held at {entry.held[stock]:.4%}, which no proposal asked for."
    unfilled = np.flatnonzero(unchanged & ~as_ordered & ~np.isnan(wanted) & ~is_gone)
    for symbol in [symbols[stock] for stock in unfilled if symbols[stock] not in entry.refusals][:1]:
        yield "lost_order", f"The order for {symbol} was neither filled nor logged as refused."
