"""Recognises a table's layout (long, one symbol, wide, or two header rows) and reads it as long rows."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sim_adapters.errors import StopError, UsageError
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.read import values, vendors
from sim_adapters.importer.read.columns import IGNORE, ColumnNames, in_column, spelling
from sim_adapters.importer.read.dates import NO_DATE, looks_like_date
from sim_adapters.importer.read.moments import DAY, NO_MOMENT, MomentReader
from sim_adapters.importer.read.roles import (
    CLOSES,
    DATE_ROLES,
    FLAG_ROLES,
    GROUP_ROLES,
    KEY_ROLES,
    NOT_FIGURES,
    PRICE_ROLES,
)
from sim_adapters.importer.read.tables import Table
from sim_adapters.importer.read.timing import RowDater, RowDates
from sim_adapters.importer.read.values import Column, Labels
from sim_adapters.importer.report import abridge
from sim_adapters.market.contents import Array

_TOTALS = frozenset({"total", "totals", "grandtotal", "合计", "总计"})
_AROUND_SYMBOL = re.compile(
    r"^(historical_?(data|quotes|prices)_|daily_(adjusted_)?)|( stock price history| historical data)( ?\(\d+\))?$"
    r"|[_-](daily|data|prices?|history|1d)$|_d$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Batch:
    """Some rows of a table: each one's day and symbol, and its values by role or field name."""

    days: Array
    symbols: Labels
    columns: dict[str, Column]
    carried: bool = False
    """Each row holds from its day until the stock's next row, as slower data does."""
    seconds: Array | None = None
    """The time of day of each row, if the rows are intraday bars."""


def read_batches(table: Table, name: str, names: ColumnNames, options: ImportOptions) -> Iterator[Batch]:
    """The table's rows. `name` is the file's, which stands in for the symbol or the field if the table has none."""
    if not table.header or (first := next(table.pieces, None)) is None:
        return
    header, pieces = table.header, table.pieces
    field_row = max(reversed(header), key=lambda row: _score(row, names))
    roles = set(map(names.role, field_row))
    if "symbol" in roles and roles.isdisjoint({*DATE_ROLES, "end"}) and (day := vendors.date_in_name(name)):
        header = [field_row := [*field_row, "date"]]
        pieces = ([*piece, pa.repeat(day, len(piece[0]))] for piece in itertools.chain([first], pieces))
        first = next(pieces)
    date_column = _date_column(header, field_row, first, names)
    others = [position for position, cell in enumerate(field_row) if position != date_column and cell]
    priced = [position for position in others if names.role(field_row[position]) in PRICE_ROLES]
    repeated = len({spelling(field_row[position]) for position in priced}) < len(priced)
    symbol_row = _symbol_row(header, field_row, priced, date_column, name, names) if priced else None

    claimed = [position for position in others if names.role(field_row[position]) == "symbol"]
    doubtful = [i for i in claimed if len(field_row[i]) <= 4 and not names.override(field_row[i])]
    numbers = [position for position in doubtful if _is_series(first[position], first[date_column])]
    has_symbols = any(_holds_symbols(first[position]) for position in claimed if position not in numbers)

    reader = _Reader(table.decimal, names, options)
    if symbol_row and (repeated or not has_symbols):
        cells = {position: (symbol_row[position], field_row[position]) for position in others}
        read = partial(reader.wide, date_column=date_column, cells=cells)
    elif has_symbols or any(names.role(field_row[position]) in CLOSES for position in others):
        headers = ["" if position in numbers else cell for position, cell in enumerate(field_row)]
        if names.role(headers[date_column]) not in {*DATE_ROLES, "end"}:
            headers[date_column] = "date"
        read = partial(reader.long, headers=headers, symbol=_AROUND_SYMBOL.sub("", name) or name)
    else:
        row = max(reversed(header), key=lambda cells: len(set(cells)))
        symbols = {i: cell for i, cell in enumerate(row) if i != date_column and cell}
        field = _field_of_wide(name, list(symbols.values()), names)
        cells = {i: (symbol, field) for i, symbol in symbols.items() if names.override(symbol) != IGNORE}
        read = partial(reader.wide, date_column=date_column, cells=cells)
    yield from map(read, itertools.chain([first], pieces))


def _score(row: list[str], names: ColumnNames) -> tuple[int, int]:
    """The row that names the fields has a close, and more known names than a row of tickers such as LOW and OPEN."""
    roles = [names.role(cell) for cell in row]
    return any(role in CLOSES for role in roles[1:] or roles) or "symbol" in roles[1:], sum(map(bool, roles))


def _date_column(header: list[list[str]], field_row: list[str], piece: list[pa.Array], names: ColumnNames) -> int:
    roles = [[names.role(cell) for cell in row] for row in header]
    preferred = ("date", *DATE_ROLES, "end")
    candidates = [place for role in preferred for row in roles for place, found in enumerate(row) if found == role]
    if not field_row[0] or field_row[0].startswith("Unnamed") or len(header) > 1:
        candidates.append(0)
    if candidates:
        rivals = candidates if len(candidates) > 1 else ()
        return next((position for position in rivals if _holds_dates(piece[position])), candidates[0])
    raise UsageError(
        f"none of the columns {abridge(map(repr, field_row), 12)} is known as a date. Name it with "
        "--columns NAME=date, or give a table of groups with --groups."
    )


def _symbol_row(
    header: list[list[str]], field_row: list[str], priced: list[int], date_column: int, name: str, names: ColumnNames
) -> list[str] | None:
    """The header row of symbols, as opposed to one of units or of headings over several columns."""
    fields = [spelling(field_row[position]) for position in priced]
    for given in header:
        # A symbol can stand once over all its columns, as in a spreadsheet's merged cells.
        merged = len(set(fields)) < len(fields) and sum(map(bool, given)) > 1
        row = given.copy()
        for position in range(1, len(row) if merged else 0):
            row[position] = row[position] or row[position - 1]
        if given is not field_row and all(spelling(row[position]) for position in priced):
            symbols = {row[position] for position in priced}
            one = len(symbols) == 1 and (row[priced[0]].casefold() in name.casefold() or "volume" in fields)
            if one or len(set(fields)) < len(fields) or names.role(row[date_column]) == "symbol":
                return row
    return None


def _holds_dates(column: pa.Array) -> bool:
    """Tells a column of dates from the prices of a ticker such as DAY."""
    if pa.types.is_timestamp(column.type):
        return bool(column.null_count < len(column))
    first = column.drop_null()[:20].cast(pa.string()).to_pylist()
    return sum(map(looks_like_date, first)) > len(first) / 2


def _holds_symbols(column: pa.Array) -> bool:
    """Tells a column of symbols from the prices of a ticker such as CODE."""
    first = column.drop_null()[:20].cast(pa.string())
    return len(first) > 0 and not pc.any(pc.match_substring_regex(first, r"^\s*\d+[.,]\d*[1-9]\d*\s*$")).as_py()


def _is_series(column: pa.Array, dates: pa.Array) -> bool:
    """One row a day, and numbers that keep changing: a database's row ids, or the volumes of a ticker such as SID."""
    column, dates = column[:1000].drop_null().cast(pa.string()), dates[:1000].drop_null()
    numbers = pc.all(pc.match_substring_regex(column, r"^[-\d\s.,]*$")).as_py()
    return bool(numbers) and len(dates.unique()) == len(dates) and 2 * len(column.unique()) > len(column) >= 10


def _field_of_wide(name: str, symbols: list[str], names: ColumnNames) -> str:
    words = re.split(r"[\W_]+", name)
    parts = ["_".join(words[start:]) for start in range(len(words))] + words
    roles = (names.role(part) or names.role(part.removesuffix("s")) for part in parts)
    role = next((role for role in roles if role in {*PRICE_ROLES, "cap", "sharesout"}), None)
    tickers = sum(symbol.isupper() or bool(re.search(r"\d| (Equity|Index)$", symbol)) for symbol in symbols)
    if not (field := names.override(name) or role or (2 * tickers > len(symbols) > 1 and "close")):
        raise UsageError(
            f"none of the columns {abridge(map(repr, symbols), 12)} is known as a close or a symbol. Name one with "
            f"--columns NAME=close or NAME=symbol. If each column is a symbol, give --columns {name}=close or the like."
        )
    return field


class _Reader:
    """Converts the pieces of one table, the later ones as the first settled it."""

    def __init__(self, decimal: str, names: ColumnNames, options: ImportOptions) -> None:
        self._decimal, self._names, self._dater = decimal, names, RowDater(names, options)
        self._moments, self._by_end = MomentReader(options), options.stamped == "end"
        self._intraday: bool | None = None
        self._roles: dict[str, int] = {}
        self._kinds: dict[str, str | None] = {}

    def long(self, piece: list[pa.Array], headers: list[str], symbol: str) -> Batch:
        piece, headers = vendors.normalise(piece, headers, self._names)
        roles = self._roles = self._roles or self._names.assign(headers)
        symbols = Labels(np.zeros(len(piece[0]), np.int32), [symbol.upper() if symbol.islower() else symbol])
        if "symbol" in roles:
            symbols = values.read_symbols(piece[roles["symbol"]])
            last = symbols.codes[-1]
            if spelling(symbols.texts[last]) in _TOTALS and np.count_nonzero(symbols.codes == last) == 1:
                raise StopError(f"the last row, {symbols.texts[last]!r}, is not a stock's. Remove it.")
        stamps = {header: piece[i] for i, header in enumerate(headers) if self._names.role(header) == "date"}
        if times := self._times(list(stamps.values()), symbols.codes, not PRICE_ROLES.isdisjoint(roles)):
            for header in stamps:
                self._names.report.left_out.pop(header.strip(), None)
        dating = RowDates(times[0], False) if times else self._dater.date_rows(piece, headers, roles, symbols.codes)
        columns: dict[str, Column] = {}
        for name, position in roles.items():
            if dating.carried and name in PRICE_ROLES:
                self._names.report.left_out[headers[position]] = "a price or a volume in a table of slower data"
            elif name not in KEY_ROLES:
                with in_column(headers[position]):
                    if (column := self._column(name, piece[position])) is not None:
                        columns[name] = column
        columns |= vendors.implied_columns(piece, headers, roles, columns, self._decimal)
        if dating.withheld is not None:
            for name in columns.keys() - NOT_FIGURES:
                columns[name] = values.blank_rows(columns[name], dating.withheld)
        for name in [name for name in columns if times and not isinstance(columns[name], np.ndarray)]:
            self._names.report.left_out[self._names.headers[name]] = "no numbers, beside intraday bars"
            del columns[name]
        return Batch(dating.days, symbols, columns, dating.carried, times[1] if times else None)

    def wide(self, piece: list[pa.Array], date_column: int, cells: dict[int, tuple[str, str]]) -> Batch:
        """`cells` gives the symbol and the field's header of each column."""
        priced = any(self._names.role(header) in PRICE_ROLES for _, header in cells.values())
        times = self._times([piece[date_column]], np.zeros(len(piece[date_column]), np.int32), priced)
        days = times[0] if times else self._dater.dates.read(piece[date_column])
        symbols = {symbol: place for place, symbol in enumerate(dict.fromkeys(s for s, _ in cells.values() if s))}
        by_header: dict[str, dict[int, pa.Array]] = defaultdict(dict)
        for position, (symbol, header) in cells.items():
            if symbol and by_header[header].setdefault(symbols[symbol], piece[position]) is not piece[position]:
                raise StopError(f"two columns hold the {header} of {symbol}. Remove one.")
        headers = list(by_header)
        columns: dict[str, Column] = {}
        for name, position in self._names.assign(headers).items():
            arrays = by_header[headers[position]]
            panel = np.full((len(symbols), len(days)), np.nan, np.float32)
            panel[list(arrays)] = self._side_by_side(arrays, list(symbols)).reshape(-1, len(days))
            if name == "close" and np.count_nonzero(panel < 0) > np.count_nonzero(panel > 0) / 4:
                raise UsageError("so many values are negative that they are no closes. Use --columns FILENAME=FIELD.")
            columns[name] = panel.T.ravel()
        labels = Labels(np.tile(np.arange(len(symbols), dtype=np.int32), len(days)), list(symbols))
        days, carried = np.repeat(days, len(symbols)), not PRICE_ROLES.intersection(columns)
        if carried:
            days = self._dater.known_on(days, labels.codes, "date", "date")
        return Batch(days, labels, columns, carried, np.repeat(times[1], len(symbols)) if times else None)

    def _times(self, stamps: list[pa.Array], stocks: Array, priced: bool) -> tuple[Array, Array] | None:
        """Each row's day and second of the day, if the table holds intraday bars."""
        if self._intraday is None:
            self._intraday = priced and self._moments.are_intraday(stamps, stocks)
        if not self._intraday:
            return None
        moments = self._moments.read(stamps)
        days = np.where(moments == NO_MOMENT, NO_DATE, (moments - self._by_end) // DAY)  # Midnight can end a day.
        return days.astype(np.int32), (moments - days * DAY).astype(np.int32)

    def _side_by_side(self, arrays: dict[int, pa.Array], symbols: list[str]) -> Array:
        """The columns are read in one step, and one by one only to name the one at fault."""
        kind = pa.string() if any(map(values.is_text, arrays.values())) else pa.float64()
        joined = pa.concat_arrays([array.cast(kind, safe=False) for array in arrays.values()])
        try:
            return values.read_numbers(joined, self._decimal)
        except StopError:
            for place, array in arrays.items():
                with in_column(symbols[place]):
                    values.read_numbers(array, self._decimal)
            raise

    def _column(self, name: str, column: pa.Array) -> Column | None:
        if name == "split" and values.kind_of(column, self._decimal) == "GROUP":
            self._names.report.left_out[self._names.headers[name]] = "text, and no ratio of a split"
            return None
        if name in PRICE_ROLES | FLAG_ROLES:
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
            self._names.report.left_out[self._names.headers[name]] = "neither numbers, labels nor lists of numbers"
        return None
