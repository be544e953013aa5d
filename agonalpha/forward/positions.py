"""`positions`: the loop's next step, as weights and as orders in shares. It shows no performance, so opens nothing."""

import math
from collections.abc import Iterator, Mapping
from contextlib import closing
from datetime import date
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from agonalpha.analysis.validation import ValidationTests
from agonalpha.config.forward import ForwardSource, load_forward
from agonalpha.forward.holdings import HoldingsSource, quoted_prices, read_holdings
from agonalpha.forward.ledger import Decision, intended
from agonalpha.forward.loop import Loop, Watch
from agonalpha.forward.origin import Origin
from agonalpha.store.folder import DEFAULT_RUN
from agonalpha.store.reader import Reader
from agonalpha.store.records import Json
from sim_adapters.errors import StopError, UsageError
from sim_adapters.importer.open import MarketSource
from sim_adapters.local.limits import HALTED

STALE_DAYS = 4
"""Data is called stale after more calendar days than a long weekend has."""
TOLERANCE = 0.15
"""Where the loop leaves a position alone, a holding within this share of it gets no order either."""
MOST_MISSED = 0.25
"""The share of the book by which the holdings may be off the target after the orders, without a warning."""


def positions(
    run: str | PathLike[str] = DEFAULT_RUN,
    config: ForwardSource = None,
    *,
    market: MarketSource = None,
    holdings: HoldingsSource | None = None,
    capital: float | None = None,
    lot: int = 1,
    max_age: int | None = None,
    watch: Watch | None = None,
    **keys: Any,
) -> Json:
    """The weights to trade to at the next close: those that the forward loop would, after the market's last day.

    The loop is journaled in the run's folder. So a call costs only the days since the last, and a second one nothing.

    Args:
        run: A local run's folder.
        config: The loop's settings, as a YAML file or a mapping.
        market: Where the run's market is, if it has moved, or a longer copy of it.
        holdings: The shares held now, negative if short: a CSV file with `symbol` and `shares`, or a mapping.
        capital: The book's size, long plus short, in the market's currency. With it there are orders.
        lot: Orders are multiples of so many shares, unless they close a position.
        max_age: Refuse data whose last close is more than so many calendar days ago.
        watch: Is called with the progress while days are caught up on.
        **keys: Settings that override `config`, as for `walk_forward`.

    Returns:
        What `positions --json` prints: `as_of`, `age_days`, `positions`, `orders`, `decision` and `warnings`.

    Raises:
        UsageError: A setting or the holdings are wrong.
        StopError: The data is too old, or the run has no portfolio, is being served, or does not fit the market.
    """
    settings = load_forward(config, keys)
    if holdings is not None and capital is None:
        raise UsageError("Orders need the size of the book too. Give --capital, long plus short.")
    if (capital is not None and not 0 < capital <= 1e18) or lot < 1:
        raise UsageError("The capital must be above 0, and a lot at least 1 share.")
    with closing(Reader(Path(run))) as reader:
        origin = Origin(reader, market)
        data, last = origin.market, origin.market.shape[0] - 1
        age = (date.today() - data.dates[last].item()).days
        if max_age is not None and age > max_age:
            raise StopError(
                f"The last close in {data.name} is that of {data.dates[last]}, {age:,} days ago. Append more."
            )
        held, prices = {} if holdings is None else read_holdings(holdings, data), quoted_prices(data) if capital else {}
        first = origin.first_decision(settings.start)
        loop = Loop(origin, settings, data, range(first, last + 1), watch)
        loop.run(origin.loop_key(settings, first))
        is_proven = (
            origin.portfolio
            and ValidationTests(reader, origin.meta).of("portfolio", origin.portfolio.key)["significant"]
        )
    delay, symbols = origin.settings.delay, loop.environment.view.market.symbols
    order = loop.account.balance.orders[min(delay, 1)]
    weights = intended(order, loop.account.expected(last, min(delay, 1)))
    is_kept = np.ones(len(symbols), bool) if order is None else np.isnan(order)
    is_halted = loop.environment.exchange.restrictions[last] & HALTED == HALTED
    rows = [
        {"symbol": symbols[j], "weight": float(str(weights[j])), "kept": bool(is_kept[j]), "halted": bool(is_halted[j])}
        for j in np.argsort(-weights, kind="stable").tolist()
        if weights[j]
    ]
    days = loop.ledger(max(delay, 1)).days
    decision = days[0].decision if len(days) == max(delay, 1) else None
    orders, warnings = None, list(_warnings(loop, age, decision))
    if not is_proven:
        warnings.append("No test has found the run's portfolio significant, so it may earn nothing.")
    if capital:
        orders = list(size_orders(rows, held, prices, capital, lot))
        warnings += _order_warnings(rows, orders, None if holdings is None else held, prices, capital)
    return {
        "as_of": str(data.dates[last]),
        "age_days": age,
        "market": data.name,
        "synthetic": data.synthetic,
        "decision": decision and decision.model_dump(mode="json", include={"outcome", "failed", "reason", "refitted"}),
        "positions": rows,
        "orders": orders,
        "warnings": warnings,
    }


def size_orders(
    rows: list[Json], held: Mapping[str, float], prices: Mapping[str, float], capital: float, lot: int
) -> Iterator[Json]:
    """The shares to buy or, if negative, to sell, for each stock whose holding must change."""
    wanted = {row["symbol"]: row for row in rows}
    for symbol in sorted(wanted.keys() | held.keys()):
        row, have, price = wanted.get(symbol), held.get(symbol, 0.0), prices.get(symbol)
        shares = -have
        if row:
            if not price:
                raise StopError(f"The market has no quoted price for {symbol}. Append a day that has one.")
            target = row["weight"] * capital / price
            if row["kept"] and abs(target - have) <= TOLERANCE * abs(target):
                continue
            shares = lot * math.copysign(math.floor(abs(target - have) / lot + 0.5), target - have)
            if (have + shares) * target < 0:  # Rounding never turns a position round.
                shares = -have
        if shares:
            counts = {"shares": shares, "held": have, "after": have + shares}
            whole = {key: int(count) if count % 1 == 0 else count for key, count in counts.items()}
            yield {"symbol": symbol, **whole, "price": price, "value": price and round(shares * price, 2)}


def _order_warnings(
    rows: list[Json], orders: list[Json], held: Mapping[str, float] | None, prices: Mapping[str, float], capital: float
) -> Iterator[str]:
    if held is None:
        yield "These orders build the book from nothing. If you hold stocks already, give them with --holdings."
    after = {**(held or {}), **{order["symbol"]: order["after"] for order in orders}}
    missed = sum(abs(after.get(row["symbol"], 0) * prices[row["symbol"]] / capital - row["weight"]) for row in rows)
    if missed > MOST_MISSED:
        yield f"In whole lots the orders miss {missed:.0%} of the target. The capital is too small for so many stocks."


def _warnings(loop: Loop, age: int, decision: Decision | None) -> Iterator[str]:
    if loop.market.synthetic:
        yield "The market is synthetic, so these positions are not for trading."
    elif age > STALE_DAYS:
        yield f"The data is {age:,} days old. Add the days since with `data import` and --append."
    if not loop.origin.settings.delay:
        yield "The run has a delay of 0, so it counts on trading at the last close itself, and not at the next."
    if decision and decision.failed:
        yield f"The stage {decision.failed} failed, so the holdings stay. {decision.reason}"
