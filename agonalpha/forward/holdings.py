"""A user's holdings, as a broker or a spreadsheet saves them, and the prices that turn weights into shares."""

import csv
import json
import math
import re
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path

from sim_adapters.delimited import sniff_delimiter
from sim_adapters.errors import StopError, UsageError
from sim_adapters.market import Market
from sim_adapters.market.contents import LAST_PRICES
from sim_adapters.market.derived import last_values

HoldingsSource = Mapping[str, float] | str | PathLike[str]

LARGEST_FILE = 10_000_000
_SYMBOL = ("symbol", "ticker", "code", "tscode", "instrument", "证券代码")
_SHARES = ("shares", "quantity", "qty", "position", "持仓数量", "股票余额")


def read_holdings(source: HoldingsSource, market: Market) -> dict[str, float]:
    """The shares held of each of the market's symbols, negative if short. Several rows of one stock add up.

    Raises `UsageError` for a row that cannot be read or that names no stock of the market: to pass over it could buy
    the position twice.
    """
    from sim_adapters.importer.read.rows import find_columns

    rows = list(source.items()) if isinstance(source, Mapping) else _read_rows(Path(source).expanduser())
    columns = find_columns((str(given).strip() for given, _ in rows), market.symbols)
    held: dict[str, float] = {}
    for (given, shares), column in zip(rows, columns, strict=True):
        if not math.isfinite(shares):
            raise UsageError(f"The holdings give no number of shares for {given}. Write it in plain digits.")
        if column >= 0:
            symbol = market.symbols[column]
            held[symbol] = held.get(symbol, 0.0) + float(shares)
        elif shares:
            raise UsageError(
                f"The holdings name {given!r}, which is no stock of {market.name}. Spell it as the market does, such "
                f"as {market.symbols[0]}, and leave out cash, totals and whatever is not part of this book."
            )
    return held


def _read_rows(path: Path) -> list[tuple[str, float]]:
    from sim_adapters.importer.read.columns import spelling
    from sim_adapters.importer.read.values import decimal_mark

    def column(row: list[str], names: Iterable[str]) -> int | None:
        spelt = [spelling(cell) for cell in row]
        return next((spelt.index(name) for name in names if name in spelt), None)

    def is_header(row: list[str]) -> bool:
        return None not in (column(row, _SYMBOL), column(row, _SHARES))

    lines = _read_text(path).splitlines()
    separator = sniff_delimiter(lines[:60], is_header)
    if not separator:
        raise UsageError(f"{path} needs a header with the columns symbol and shares. Save it so, as CSV.")
    try:
        table = [[*map(str.strip, row)] for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
    except csv.Error as error:
        raise UsageError(f"{path} is not valid CSV: {error}.") from None
    start = next(place for place, row in enumerate(table) if is_header(row))
    header, rows = table[start], [row for row in table[start + 1 :] if any(row) and row != table[start]]
    if wide := [row for row in rows if any(row[len(header) :])]:
        raise UsageError(f"The row of {wide[0][0]} in {path} has more cells than the header. Quote its numbers.")
    places = [column(header, names) or 0 for names in (_SYMBOL, _SHARES)]
    symbols, cells = (["".join(row[place : place + 1]) for row in rows] for place in places)
    try:
        decimal = decimal_mark(cells, separator)
    except UsageError:
        raise UsageError(
            f"In {path}, a mark in the shares can be for fractions or for thousands. Leave it out."
        ) from None
    shares = [_number(cell, decimal) for cell in cells]
    sides = column(header, ("side", "longshort", "direction"))
    shorts = [sides is not None and "".join(row[sides : sides + 1]).lower() in ("short", "sell") for row in rows]
    return [(name, -abs(count) if short else count) for name, count, short in zip(symbols, shares, shorts, strict=True)]


def _number(cell: str, decimal: str) -> float:
    """NaN if the cell holds none. Accountants put a negative one in brackets."""
    thousands, point = (",", ".") if decimal == "point" else (".", ",")
    digits = re.sub(rf"[{thousands}\s'](?=\d{{3}}(?!\d))", "", cell).replace("\N{MINUS SIGN}", "-")
    try:
        return math.nan if thousands in digits else float(re.sub(r"^\((.*)\)$", r"-\1", digits).replace(point, "."))
    except ValueError:
        return math.nan


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise UsageError(f"{path} is over {LARGEST_FILE:,} bytes, so it is no list of holdings.")
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise UsageError(f"Cannot read the holdings {path}: {error.strerror}.") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from None


def quoted_prices(market: Market) -> dict[str, float]:
    """Each stock's last close as it was quoted. The market's own closes are adjusted, and so count no real shares."""
    if market.synthetic:
        return dict(zip(market.symbols, last_values(market.matrix("close")).tolist(), strict=True))
    prices: dict[str, float] = market.contents.record.get(LAST_PRICES, {})
    if not prices or market.shape[0] < len(market.contents.dates):
        raise StopError(
            f"{market.name} does not record its last prices as they were quoted, so weights cannot be turned into "
            "shares. Add a day with `data import` and --append, which records them."
        )
    return prices
