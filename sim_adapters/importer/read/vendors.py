"""What some vendors' long tables mean beyond the names of their columns."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sim_adapters.importer.read import values
from sim_adapters.importer.read.columns import ColumnNames, identifier, in_column, spelling
from sim_adapters.importer.read.dates import looks_like_date
from sim_adapters.importer.read.values import Column
from sim_adapters.market.contents import Array

_EQUITY_SERIES = pa.array(["EQ", "BE", "BZ", "SM", "ST"])
"""The series in which India's NSE trades ordinary shares. Bonds and block deals have others, under the same symbol."""
_CRSP = frozenset({"permno", "prc", "dlyprc"})
_CRSP_RETURNS = frozenset({"ret", "retx", "dlret", "dlyret", "dlyretx", "delret"})
_CRSP_PRICES = frozenset({"prc", "dlyprc"})
_TYPE_COLUMNS = frozenset({"shrcd", "tpci", "securitytype", "assettype", "quotetype", "instrumenttype", "etf", "isetf"})
_NO_STOCK = re.compile(r"etf|etn|(mutual ?)?fund|index|bond|y|yes|true|%|7\d|\d[45]", re.IGNORECASE)
"""Compustat writes % for an ETF. CRSP's share codes are 7x for trust units and ETFs, x4 and x5 for closed-end funds."""
_RATIO = re.compile(r"(\d+(?:\.\d+)?) ?(?::|/|-?for-?) ?(\d*[1-9]\d*(?:\.\d+)?)")


def date_in_name(name: str) -> str | None:
    """The day of an exchange's daily file, such as `prices_20240304`, or the BSE's `EQ040324`."""
    if bse := re.fullmatch(r"EQ(?:_ISINCODE_)?(\d\d)(\d\d)(\d\d)", name, re.IGNORECASE):
        return f"20{bse[3]}-{bse[2]}-{bse[1]}"
    found = re.findall(r"(?<!\d)(\d{4}-\d\d-\d\d|\d{8})(?!\d)", name)
    return found[0] if len(found) == 1 and looks_like_date(found[0]) else None


def normalise(piece: list[pa.Array], headers: list[str], names: ColumnNames) -> tuple[list[pa.Array], list[str]]:
    """The table's rows of ordinary shares, with a vendor's codes turned into plain values."""
    piece, at = list(piece), {spelling(header): position for position, header in enumerate(headers)}
    has_symbols = "symbol" in map(names.role, headers)
    if not has_symbols and {"gvkey", "iid"} <= at.keys():  # Compustat numbers companies, and then their issues.
        parts = (pc.utf8_lpad(piece[at[key]].cast(pa.string()), size, "0") for key, size in (("gvkey", 6), ("iid", 2)))
        piece, headers = [*piece, pc.binary_join_element_wise(*parts, "-")], [*headers, "symbol"]
    for key, position in at.items():
        column = piece[position]
        if key in _CRSP_RETURNS and not _CRSP.isdisjoint(at):
            piece[position] = _without_codes(column)
        elif names.role(headers[position]) == "split" and values.is_text(column):
            codes, texts = values.distinct(column)
            ratios = [str(float(m[1]) / float(m[2])) if (m := _RATIO.fullmatch(text)) else text for text in texts]
            piece[position] = pa.array(ratios).take(codes)
    series = at.get("series", at.get("sctysrs"))
    if has_symbols and series is not None and values.is_text(piece[series]) and not names.override(headers[series]):
        equity = pc.is_in(pc.utf8_upper(pc.utf8_trim_whitespace(piece[series].cast(pa.string()))), _EQUITY_SERIES)
        if equity.true_count:
            names.report.other_series += equity.false_count
            piece = [column.filter(equity) for column in piece]
    return piece, headers


def _without_codes(returns: pa.Array) -> pa.Array:
    """CRSP gives the reason for a missing return as a letter, or as a number from -44 to -99."""
    if values.is_text(returns):
        code = r"^\s*(\.?[A-Za-z]|-(44|55|66|77|88|99)\b.*)\s*$"
        return pc.replace_substring_regex(returns.cast(pa.string()), code, "")
    numbers = returns.cast(pa.float64())
    return pc.if_else(pc.less(numbers, -1), None, numbers)


def implied_columns(
    piece: list[pa.Array], headers: list[str], roles: Mapping[str, int], columns: Mapping[str, Column], decimal: str
) -> dict[str, Array]:
    """The roles that other columns imply: a close without its sign, a total return, and what is no stock."""
    at, found = {spelling(header): position for position, header in enumerate(headers)}, {}
    if "close" in columns and spelling(headers[roles["close"]]) in _CRSP_PRICES:
        found["close"] = np.abs(np.asarray(columns["close"]))  # A minus marks the midpoint of a quote.
    # Outside CRSP, a column called `ret` could be any return, even tomorrow's.
    for key in at.keys() & {"dlyret", "dretwd", *(() if _CRSP.isdisjoint(at) else ("ret",))}:
        if identifier(headers[at[key]]) in roles:
            with in_column(headers[at[key]]):
                found["holding_return"] = values.read_numbers(piece[at[key]], decimal)
    return found | mark_non_stocks(dict(zip(headers, piece, strict=True)))


def mark_non_stocks(columns: Mapping[str, pa.Array]) -> dict[str, Array]:
    """The role `non_stock`, if a header is that of a column of types: 1 for a fund, an index or a bond, else 0."""
    marks = []
    for header, column in columns.items():
        if (key := spelling(header)) in _TYPE_COLUMNS:
            codes, texts = values.distinct(column)
            if key in {"shrcd", "tpci"} or not any(map(str.isdigit, texts)):
                kinds = [bool(_NO_STOCK.fullmatch(text)) if text else np.nan for text in texts]
                marks.append(np.array(kinds, np.float32)[codes])
    return {"non_stock": np.fmax.reduce(marks)} if marks else {}
