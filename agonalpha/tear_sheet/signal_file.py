"""A signal that was computed elsewhere, such as a model's scores, laid on a market's days and stocks."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from sim_adapters.errors import StopError, UsageError
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.read.columns import ColumnNames
from sim_adapters.importer.read.rows import Rows, find_columns
from sim_adapters.importer.read.sources import read_sources
from sim_adapters.importer.read.tables import name_and_format
from sim_adapters.importer.report import ImportReport
from sim_adapters.market import Market
from sim_adapters.market.contents import Array, Panel

_USUAL_NAMES = ("signal", "score", "alpha", "prediction", "pred")


def read_signal(
    source: Path | pd.DataFrame, name: str, market: Market, options: ImportOptions
) -> tuple[Panel, list[str]]:
    """The signal on each of the market's days, and notes on what did not fit.

    The table is long or wide, in any form that the importer reads. A value is dated by the close at which it is
    known. The values of one date hold until the table's next date, so that weekly scores are held for the week.
    """
    dates, stocks, values, symbols = _rows(source, name, market, options)
    columns = find_columns(symbols, market.symbols)
    strangers = [symbol for symbol, column in zip(symbols, columns, strict=True) if column < 0]
    if len(strangers) == len(symbols):
        raise StopError(
            f"{name} has symbols such as {', '.join(symbols[:3])}, and the market {market.name} has none of them: "
            f"its own are such as {', '.join(market.symbols[:3])}. Spell them alike, or name another market."
        )
    places = np.array(columns)[stocks]
    given, rows = np.unique(dates, return_inverse=True)
    table = np.full((len(given), market.shape[1] + 1), np.nan, np.float32)  # the last column takes the other stocks
    table[rows, places] = values
    if len(twice := np.flatnonzero((table[rows, places] != values) & (places >= 0))):
        first = twice[0]
        raise StopError(f"{name} has two values for {symbols[stocks[first]]} on {dates[first]}. Keep one.")
    latest = given.searchsorted(market.dates, side="right") - 1
    panel = table[latest, :-1]
    panel[latest < 0] = np.nan
    panel[market.dates.searchsorted(given[-1]) + 1 :] = np.nan
    left_out = f"{len(strangers):,} of the signal's {len(symbols):,} symbols are not in the market, such as "
    return panel, [f"{left_out}{', '.join(strangers[:3])}."] * bool(strangers)


def _rows(
    source: Path | pd.DataFrame, name: str, market: Market, options: ImportOptions
) -> tuple[Array, Array, Array, list[str]]:
    """The date, the symbol's number and the value of each row that has a value, and the symbols."""
    stem = name_and_format(source)[0] if isinstance(source, Path) else "dataframe"
    # A wide table takes its field's name from the file's, and the importer sets a column called `factor` aside.
    usual = {} if "signal" in options.columns.values() else {stem: "signal", "factor": "signal"}
    names = ColumnNames(usual | dict(options.columns), ImportReport())
    with tempfile.TemporaryFile() as file:
        rows = Rows(file)
        rows.symbols.keep_apart(market.symbols)
        read_sources([source], rows, names, replace(options, lag=0))
        numbers = [column for column, series in rows.series.items() if series.kind == "MATRIX"]
        if not numbers:
            raise StopError(f"{name} has no numbers. Give columns of date, symbol and signal, or one for each symbol.")
        chosen = next((usual for usual in _USUAL_NAMES if usual in numbers), None if numbers[1:] else numbers[0])
        if chosen is None:
            headers = ", ".join(names.headers[column] for column in numbers[:12])
            raise UsageError(f"{name} has the columns {headers}. Name the signal with --columns NAME=signal.")
        parts = rows.series[chosen].parts
        days, stocks, values = (
            np.concatenate([getattr(part, key).read() for part in parts]) for key in ("days", "stocks", "values")
        )
    present = np.isfinite(values)
    if (present & (stocks < 0)).any():
        raise StopError(f"{name} has a value without a date or a symbol. Mend or remove its row.")
    if not present.any():
        raise StopError(f"{name} has no value of the signal.")
    return days[present].astype("M8[D]"), stocks[present], values[present].astype(np.float32), rows.symbols.texts
