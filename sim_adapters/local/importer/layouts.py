"""Long, one-symbol, wide and two-level tables, all read as batches of long rows."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sim_adapters.errors import StopError, UsageError
from sim_adapters.local.importer import values
from sim_adapters.local.importer.columns import (
    CLOSES,
    DATE_ROLES,
    GROUP_ROLES,
    IGNORE,
    PRICE_ROLES,
    Names,
    spelling,
)
from sim_adapters.local.importer.dates import NO_DATE, DateReader, looks_like_date
from sim_adapters.local.importer.options import ImportOptions
from sim_adapters.local.importer.tables import Table
from sim_adapters.local.importer.values import Column, Labels
from sim_adapters.local.market.contents import Array

_TOTALS = frozenset({"total", "totals", "grandtotal", "合计", "总计"})
_AROUND_SYMBOL = re.compile(
    r"^(historical_?(data|quotes|prices)_|daily_(adjusted_)?)|( stock price history| historical data)( ?\(\d+\))?$"
    r"|[_-](daily|data|prices?|history|1d|d)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Batch:
    days: Array
    symbols: Labels
    columns: dict[str, Column]
    carried: bool = False
    """Each row holds from its day until the stock's next row, as slower data does."""


@contextmanager
def in_column(header: str) -> Iterator[None]:
    try:
        yield
    except StopError as error:
        raise type(error)(f"in the column {header!r}, {error}") from error


def read_batches(table: Table, name: str, names: Names, options: ImportOptions) -> Iterator[Batch]:
    """`name` is the file's, which stands in for the symbol or the field where the table has none."""
    if not table.header or (first := next(table.pieces, None)) is None:
        return
    header = table.header
    field_row = max(reversed(header), key=lambda row: _score(row, names))
    date_column = _date_column(header, field_row, first, names)
    others = [position for position, cell in enumerate(field_row) if position != date_column and cell]
    priced = [position for position in others if names.role(field_row[position]) in PRICE_ROLES]
    repeated = len({spelling(field_row[position]) for position in priced}) < len(priced)
    symbol_row = _symbol_row(header, field_row, priced, date_column, name, names) if priced else None

    reader = _Reader(table.decimal, names, options)
    for piece in itertools.chain([first], table.pieces):
        has_symbols = any(names.role(field_row[i]) == "symbol" and _holds_symbols(piece[i]) for i in others)
        if symbol_row and (repeated or not has_symbols):
            cells = {position: (symbol_row[position], field_row[position]) for position in others}
            yield reader.wide(piece, date_column, cells)
        elif has_symbols or any(names.role(field_row[position]) in CLOSES for position in others):
            headers = list(field_row)
            if names.role(headers[date_column]) not in DATE_ROLES:
                headers[date_column] = "date"
            yield reader.long(piece, headers, _AROUND_SYMBOL.sub("", name) or name)
        else:
            row = max(reversed(header), key=lambda cells: len(set(cells)))
            symbols = {i: cell for i, cell in enumerate(row) if i != date_column and cell}
            field = _field_of_wide(name, list(symbols.values()), names)
            cells = {i: (symbol, field) for i, symbol in symbols.items() if names.override(symbol) != IGNORE}
            yield reader.wide(piece, date_column, cells)


def _score(row: list[str], names: Names) -> tuple[int, int]:
    """The row that names the fields has a close, and more known names than a row of tickers such as LOW and OPEN."""
    roles = [names.role(cell) for cell in row]
    return any(role in CLOSES for role in roles[1:] or roles) or "symbol" in roles[1:], sum(map(bool, roles))


def _date_column(header: list[list[str]], field_row: list[str], piece: list[pa.Array], names: Names) -> int:
    roles = [[names.role(cell) for cell in row] for row in header]
    candidates = [
        position
        for role in ("date", *DATE_ROLES, "end")
        for row in roles
        for position, found in enumerate(row)
        if found == role
    ]
    if not field_row[0] or field_row[0].startswith("Unnamed") or len(header) > 1:
        candidates.append(0)
    if candidates:
        rivals = candidates if len(candidates) > 1 else ()
        return next((position for position in rivals if _holds_dates(piece[position])), candidates[0])
    raise UsageError(
        f"none of {_some(field_row)} is known as a date. Name it with --columns NAME=date, "
        "or give a table of groups with --groups."
    )


def _symbol_row(
    header: list[list[str]], field_row: list[str], priced: list[int], date_column: int, name: str, names: Names
) -> list[str] | None:
    """The header row of symbols, as opposed to one of units or of headings over several columns."""
    for row in header:
        if row is not field_row and all(row[position] for position in priced):
            fields = [spelling(field_row[position]) for position in priced]
            symbols = {row[position] for position in priced}
            one = len(symbols) == 1 and (row[priced[0]].casefold() in name.casefold() or "volume" in fields)
            if one or len(set(fields)) < len(fields) or names.role(row[date_column]) == "symbol":
                return row
    return None


def _holds_dates(column: pa.Array) -> bool:
    """Tells a column of dates from the prices of a ticker such as DAY."""
    first = column.drop_null()[:20].cast(pa.string()).to_pylist()
    return sum(map(looks_like_date, first)) > len(first) / 2


def _holds_symbols(column: pa.Array) -> bool:
    """Tells a column of symbols from the prices of a ticker such as CODE."""
    first = column.drop_null()[:20].cast(pa.string())
    return len(first) > 0 and not pc.any(pc.match_substring_regex(first, r"^\s*\d+[.,]\d*[1-9]\d*\s*$")).as_py()


def _field_of_wide(name: str, symbols: list[str], names: Names) -> str:
    words = re.split(r"[\W_]+", name)
    parts = ["_".join(words[start:]) for start in range(len(words))] + words
    roles = (names.role(part) or names.role(part.removesuffix("s")) for part in parts)
    role = next((role for role in roles if role in {*PRICE_ROLES, "cap", "sharesout"}), None)
    tickers = sum(symbol.isupper() or any(map(str.isdigit, symbol)) for symbol in symbols)
    if not (field := names.override(name) or role or (2 * tickers > len(symbols) > 1 and "close")):
        raise UsageError(
            f"none of {_some(symbols)} is known as a close or a symbol. Name one with --columns NAME=close or "
            f"NAME=symbol. If each column is a symbol, say what the file holds, such as --columns {name}=close."
        )
    return field


def _some(headers: list[str]) -> str:
    return "the columns " + ", ".join(map(repr, headers[:12])) + (" and the rest" if len(headers) > 12 else "")


class _Reader:
    """Converts the pieces of one table, the later ones as the first settled it."""

    def __init__(self, decimal: str, names: Names, options: ImportOptions) -> None:
        self._decimal, self._names, self._lag = decimal, names, options.lag
        self._dates = DateReader(options.date_order)
        self._kinds: dict[str, str | None] = {}

    def long(self, piece: list[pa.Array], headers: list[str], symbol: str) -> Batch:
        roles = self._names.assign(headers)
        priced = any(role in roles for role in PRICE_ROLES)
        order = ("date", "period_end", "known") if priced else DATE_ROLES
        dated_by = next((role for role in (*order, "end") if role in roles), "start")
        with in_column(headers[roles[dated_by]]):
            days = self._dates.read(piece[roles[dated_by]])
        symbols = Labels(np.zeros(len(days), np.int32), [symbol.upper() if symbol.islower() else symbol])
        if "symbol" in roles:
            symbols = Labels(*values.distinct(piece[roles["symbol"]]))
            last = symbols.codes[-1]
            if spelling(symbols.texts[last]) in _TOTALS and np.count_nonzero(symbols.codes == last) == 1:
                raise StopError(f"the last row, {symbols.texts[last]!r}, is not a stock's. Remove it.")
        columns = {}
        for name, position in roles.items():
            if name not in {"symbol", "end", *DATE_ROLES}:
                with in_column(headers[position]):
                    if (column := self._column(name, piece[position])) is not None:
                        columns[name] = column
        if "close" in columns and spelling(headers[roles["close"]]) == "prc":
            columns["close"] = np.abs(np.asarray(columns["close"]))  # CRSP marks a quote's midpoint with a minus.
        if "known" in roles and (priced or "period_end" in roles):
            other = "known" if priced else "period_end"
            with in_column(headers[roles[other]]):
                dates = self._dates.read(piece[roles[other]])
            withheld = dates > days if priced else _superseded(days, dates, symbols.codes)
            self._names.not_yet_known += int(np.count_nonzero(withheld)) * priced
            for name in columns.keys() - PRICE_ROLES - GROUP_ROLES - {"member"}:
                columns[name] = values.blanked(columns[name], withheld)
        if not priced and dated_by != "known":
            days = self._known_on(days, symbols, dated_by, headers[roles[dated_by]])
        return Batch(days, symbols, columns, carried=not priced)

    def wide(self, piece: list[pa.Array], date_column: int, cells: dict[int, tuple[str, str]]) -> Batch:
        """`cells` gives the symbol and the field's header of each column."""
        days = self._dates.read(piece[date_column])
        symbols = {symbol: place for place, symbol in enumerate(dict.fromkeys(s for s, _ in cells.values() if s))}
        by_header: dict[str, dict[int, pa.Array]] = defaultdict(dict)
        for position, (symbol, header) in cells.items():
            if symbol and by_header[header].setdefault(symbols[symbol], piece[position]) is not piece[position]:
                raise StopError(f"two columns hold the {header} of {symbol}. Remove one.")
        headers = list(by_header)
        columns: dict[str, Column] = {}
        for name, position in self._names.assign(headers).items():
            arrays = by_header[headers[position]]
            kind = pa.string() if any(map(values.is_text, arrays.values())) else pa.float64()
            joined = pa.concat_arrays([array.cast(kind, safe=False) for array in arrays.values()])
            panel = np.full((len(symbols), len(days)), np.nan, np.float32)
            panel[list(arrays)] = values.read_numbers(joined, self._decimal).reshape(-1, len(days))
            if name == "close" and np.count_nonzero(panel < 0) > np.count_nonzero(panel > 0) / 4:
                raise UsageError("so many values are negative that they are no closes. Use --columns FILENAME=FIELD.")
            columns[name] = panel.T.ravel()
        labels = Labels(np.tile(np.arange(len(symbols), dtype=np.int32), len(days)), list(symbols))
        days, carried = np.repeat(days, len(symbols)), not PRICE_ROLES.intersection(columns)
        return Batch(self._known_on(days, labels, "date", "date") if carried else days, labels, columns, carried)

    def _column(self, name: str, column: pa.Array) -> Column | None:
        if name in PRICE_ROLES or name == "member":
            return values.read_numbers(column, self._decimal)
        kind = self._kinds[name] = self._kinds.get(name) or values.kind_of(column, self._decimal)
        if kind == "VECTOR":
            return values.read_lists(column, self._decimal)
        if kind == "MATRIX" and name not in GROUP_ROLES:
            return values.read_numbers(column, self._decimal)
        if kind in {"GROUP", "MATRIX"}:
            labels = values.read_labels(column)
            if not all(looks_like_date(text) for text in labels.texts[:50] if text) or name in GROUP_ROLES:
                return labels
        if kind:
            self._names.left_out[self._names.headers[name]] = "neither numbers, labels nor lists of numbers"
        return None

    def _known_on(self, days: Array, symbols: Labels, role: str, header: str) -> Array:
        """The days on which slower rows became known, given no column that says so."""
        if self._lag is not None:
            return np.where(days == NO_DATE, days, days + self._lag)
        if role in {"period_end", "end"} or _are_period_ends(days, symbols.codes):
            raise UsageError(
                f"the column {header!r} holds the ends of periods, and figures are published later than that. Name the "
                "column of publication dates with --columns NAME=known, or give the delay in days, such as --lag 90."
            )
        return days


def _superseded(known: Array, period_ends: Array, stocks: Array) -> Array:
    """Reports on a period that is not the stock's latest by then, such as last year's figures in this year's filing."""
    order = np.lexsort((-period_ends.astype(np.int64), known, stocks))
    order = order[known[order] != NO_DATE]
    keys = (stocks[order].astype(np.int64) << 33) + period_ends[order]
    older = np.zeros(len(known), bool)
    older[order] = keys < np.maximum.accumulate(keys)
    return older


def _are_period_ends(days: Array, stocks: Array) -> bool:
    """Nearly all are ends of months, and a stock's rows are a quarter or more apart."""
    dates = days.astype("datetime64[D]")
    if np.mean((dates + 1).astype("datetime64[M]") != dates.astype("datetime64[M]")) < 0.8:
        return False
    order = np.lexsort((days, stocks))
    steps = np.diff(days[order].astype(np.int64))[np.diff(stocks[order]) == 0]
    return not steps.any() or bool(np.median(steps[steps > 0]) > 80)
