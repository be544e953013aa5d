"""`evaluate`: the values of expressions as a table, for research and machine learning."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from agonalpha.backtest import frame_of, opened_market
from sim_adapters.catalogue import Catalogue
from sim_adapters.errors import RepairError, UsageError
from sim_adapters.fastexpr import LOCAL_OPERATORS, Expr, parse_formula
from sim_adapters.fastexpr.problems import shorten
from sim_adapters.importer.open import MarketSource
from sim_adapters.local.engine import Engine, auto_vectorised
from sim_adapters.local.pool import cores
from sim_adapters.local.simulator import DEFAULT_MEMORY_MB
from sim_adapters.market import Market
from sim_adapters.market.contents import Array, Indexes, Mask, Panel


def evaluate(
    expression: str | Iterable[str] | Mapping[str, str],
    market: MarketSource = None,
    *,
    universe: str | None = None,
    dialect: str | None = None,
    long: bool = False,
    memory_mb: int = DEFAULT_MEMORY_MB,
) -> pd.DataFrame:
    """Compute expressions on every day of a market, sealed days included, with no delay.

    Args:
        expression: One expression, a list of them, or a mapping from names to them. What they share is computed once.
        market: Whatever `open_market` takes. By default the demo.
        universe: ALL or TOPn. Operators that mix stocks then see only each day's members, and the rest get no value.
            Windows still see a new member's history. By default every stock counts.
        dialect: "qlib" or "alpha101", if the expressions are not in FASTEXPR.
        long: Give a row for each date and symbol, and a column for each expression. The rows are the universe's
            members or, without a universe, the stocks that have a close.
        memory_mb: The memory to work in. The table itself takes 4 bytes a value beyond that.

    Returns:
        The values in single precision. Unless `long`, the rows are dates and the columns are symbols, or for several
        expressions (expression, symbol).

    Raises:
        RepairError: An expression is wrong, names a field that the market lacks, or is too large for the memory.
        StopError: An argument is wrong (`UsageError`), or the market cannot be opened.
    """
    market = opened_market(market)
    names, exprs = _parse_all(expression, dialect, Catalogue(market.fields, LOCAL_OPERATORS))
    members = None if universe is None else market.universe(universe)
    engine = Engine(market, members, 0, memory_mb << 20)
    if long:
        return _long_table(
            engine, market, names, exprs, ~np.isnan(market.matrix("close")) if members is None else members
        )
    table = np.empty((len(exprs), *market.shape), np.float32)
    blank = np.broadcast_to(np.where(True if members is None else members, 0, np.float32(np.nan)), market.shape)

    def receive(index: int, days: slice, values: Panel) -> None:
        np.add(values, blank[days], out=table[index, days])

    engine.evaluate_each(exprs, receive, cores())
    first = frame_of(table[0], market.dates, market.symbols)
    if isinstance(expression, str):
        return first
    frames = [pd.DataFrame(values, first.index, first.columns, copy=False) for values in table]
    return pd.concat(frames, axis=1, keys=names, names=["expression"])


def _parse_all(
    given: str | Iterable[str] | Mapping[str, str], dialect: str | None, catalogue: Catalogue
) -> tuple[list[str], list[Expr]]:
    if isinstance(given, str):
        return [given], [parse_formula(given, dialect, catalogue)]
    named = list(given.items()) if isinstance(given, Mapping | pd.Series) else [(text, text) for text in given]
    if not named or not all(isinstance(text, str) for _, text in named):
        raise UsageError("Give at least one expression, and each as text.")
    exprs = []
    for name, text in named:
        try:
            exprs.append(parse_formula(text, dialect, catalogue))
        except RepairError as error:
            raise RepairError(f"In {shorten(str(name))}: {error}") from error
    return [str(name) for name, _ in named], exprs


def _long_table(engine: Engine, market: Market, names: list[str], exprs: list[Expr], kept: Mask) -> pd.DataFrame:
    sizes = np.count_nonzero(kept, axis=1)
    days, stocks = (np.arange(size, dtype=np.uint16 if size < 2**16 else np.uint32) for size in kept.shape)
    rows_before, stock_codes = np.append(0, sizes.cumsum()), np.broadcast_to(stocks, kept.shape)[kept]
    table = np.empty((len(exprs), rows_before[-1]), np.float32)

    def receive(index: int, days: slice, values: Panel) -> None:
        _pick(values, rows_before[days.start :], stock_codes, table[index])

    engine.evaluate_each(exprs, receive, cores())
    levels: Any = [pd.DatetimeIndex(market.dates), pd.Index(market.symbols)]
    codes: Any = [days.repeat(sizes), stock_codes]
    index = pd.MultiIndex(levels, codes, names=["date", "symbol"], verify_integrity=False)
    return pd.DataFrame(table.T, index, names, copy=False)


@auto_vectorised
def _pick(values: Panel, rows_before: Indexes, stocks: Array, out: Panel) -> None:
    """Copy each day's values to its rows of the long table, whose stocks are listed. NumPy takes twice as long."""
    for day in range(len(values)):
        today, rows = values[day], slice(rows_before[day], rows_before[day + 1])
        chosen, target = stocks[rows], out[rows]
        for row in range(len(target)):
            target[row] = today[chosen[row]]
