"""Cells as numbers, labels or lists."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sim_adapters.errors import StopError, UsageError
from sim_adapters.market.contents import Array

BLANKS = frozenset({"", "-", "--", ".", "?", "na", "n/a", "nan", "nat", "null", "none", "<na>", "#n/a", "#na"})
_MISSING = pa.array([*BLANKS, "#div/0!", "#value!", "#ref!", "#num!", "#name?", "inf", "-inf", "infinity", "-infinity"])
_NO_TEXT = pa.array([""])
_NUMBER = (
    r"^(?P<sign>[-+(]?)[$€£¥₹]?(?P<minus>-?)(?P<digits>(?:\d{1,3}(?:,\d{2,3})*,\d{3}|\d*)(?:\.\d*)?(?:e[-+]?\d+)?)"
    r"(?P<unit>[kmbt%万亿]?)[$€£¥₹]?(?P<close>[)-]?)$"
)
_UNITS = {"": 1.0, "k": 1e3, "m": 1e6, "b": 1e9, "t": 1e12, "%": 0.01, "万": 1e4, "亿": 1e8}


@dataclass(frozen=True)
class Labels:
    """A column of text: row `i` holds `texts[codes[i]]`."""

    codes: Array
    texts: list[str]


@dataclass(frozen=True)
class Lists:
    """A column of lists of numbers: each row's length, and all values end to end."""

    lengths: Array
    values: Array


Column = Array | Labels | Lists


def blank_rows(column: Column, rows: Array) -> Column:
    """The column without its values in the rows of that mask."""
    if isinstance(column, Labels):
        return Labels(np.where(rows, len(column.texts), column.codes), [*column.texts, ""])
    if isinstance(column, Lists):
        return Lists(column.lengths * ~rows, column.values[~np.repeat(rows, column.lengths)])
    return np.where(rows, np.float32(np.nan), column)


def is_text(column: pa.Array) -> bool:
    """Whether the Arrow column holds strings."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def encode(column: pa.Array) -> tuple[Array, pa.Array]:
    """Each cell's index into the column's distinct trimmed texts. A null is the empty text, which stands last."""
    if pa.types.is_floating(column.type) and pc.all(pc.equal(pc.floor(column), column)).as_py():
        column = column.cast(pa.int64(), safe=False)
    encoded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    texts = pa.concat_arrays([encoded.dictionary.cast(pa.string()).fill_null(""), _NO_TEXT])
    return encoded.indices.cast(pa.int32()).fill_null(len(texts) - 1).to_numpy(), pc.utf8_trim_whitespace(texts)


def distinct(column: pa.Array) -> tuple[Array, list[str]]:
    """`encode`, with the texts as Python's strings and full-width characters as plain ones."""
    codes, texts = encode(column)
    plain = texts.to_numpy(zero_copy_only=False).tolist()
    return codes, plain if "".join(plain).isascii() else [unicodedata.normalize("NFKC", text) for text in plain]


def decimal_mark(cells: Iterable[str], separator: str) -> str:
    """Whether the cells write decimals with a "point" or a "comma", judged by those that only one can explain."""
    numbers = [
        digits
        for cell in cells
        if ("," in cell or "." in cell)
        and re.fullmatch(r"\d*[.,][\d.,]*\d", digits := re.sub(r"[\s$€£¥₹%()KMB+-]", "", cell))
    ]
    doubtful = [number for number in numbers if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", number)]
    votes = {
        mark: sum(bool(re.fullmatch(form, number)) for number in set(numbers).difference(doubtful))
        for mark, form in (
            ("point", r"(\d*|\d{1,3}(,\d{3})+)\.\d+|\d{1,3}(,\d{3}){2,}"),
            ("comma", r"(\d*|\d{1,3}(\.\d{3})+),\d+|\d{1,3}(\.\d{3}){2,}"),
        )
    }
    if doubtful and separator != "," and not any(votes.values()):
        raise UsageError(f"{doubtful[0]!r} can be a fraction or thousands. Say which with --decimal point or comma.")
    return max(votes, key=votes.__getitem__)


def _are_blank(text: pa.Array) -> pa.Array:
    """Bloomberg adds the reason to a missing value, as in "#N/A Invalid Security"."""
    return pc.or_(pc.is_in(text, _MISSING), pc.starts_with(text, "#n/a"))


def _floats(column: pa.Array) -> Array:
    """Through float64, so that text and typed columns of the same numbers round alike. Infinity is no value."""
    with np.errstate(over="ignore"):
        values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False).astype(np.float32)
    return np.where(np.isfinite(values), values, np.float32(np.nan))


def _parse(column: pa.Array, decimal: str) -> tuple[Array, Array]:
    """The numbers in a column of text, and which cells hold something else."""
    column = column.cast(pa.string())
    if decimal == "point":
        try:
            return _floats(column), np.zeros(len(column), bool)
        except pa.ArrowInvalid:
            pass
    encoded = column.fill_null("").dictionary_encode()
    text = pc.utf8_lower(pc.utf8_normalize(encoded.dictionary, "NFKC"))
    text = pc.replace_substring_regex(text, r"^\s+|\s+$|(\d)[ ']+(\d{3})", r"\1\2")
    blank = _are_blank(text).to_numpy(zero_copy_only=False)
    swaps = [(".", "_"), (",", "."), ("_", ",")] if decimal == "comma" else []
    for old, new in [*swaps, ("\N{MINUS SIGN}", "-"), ("true", "1"), ("false", "0")]:
        text = pc.replace_substring(text, old, new)
    text = pc.replace_substring_regex(text, r"(\d) (\d{3}|\D)|(\D) (\d)", r"\1\2\3\4")
    sign, minus, digits, unit, close = pc.extract_regex(text, _NUMBER).flatten()
    valid = pc.match_substring_regex(digits, r"^\.?\d").fill_null(False)
    size = pc.replace_substring(pc.if_else(valid, digits, None), ",", "").cast(pa.float64())
    size = pc.multiply(size, pa.array(_UNITS.values()).take(pc.index_in(unit, pa.array(list(_UNITS)))))
    negative = pc.match_substring_regex(pc.binary_join_element_wise(sign, minus, close, ""), r"-|\(\)")
    values = _floats(pc.if_else(negative, pc.negate(size), size))
    codes = encoded.indices.to_numpy()
    return values[codes], (~blank & ~valid.to_numpy(zero_copy_only=False))[codes]


def read_numbers(column: pa.Array, decimal: str) -> Array:
    """The column as float32, with NaN for a blank. Text such as `$1,234.50`, `24.8M` and `5%` is understood."""
    if not is_text(column):
        return _floats(column)
    values, strange = _parse(column, decimal)
    if strange.any():
        raise StopError(
            f"{column[int(strange.argmax())].as_py()!r} is not a number (with a decimal {decimal}). "
            "Mend or empty that cell, or leave the column out with --columns NAME=ignore."
        )
    return values


def read_symbols(column: pa.Array) -> Labels:
    """The column as symbols. pandas saves a numeric code as "90001.0" once its column has had a blank."""
    codes, texts = distinct(column)
    return Labels(codes, [text[:-2] if text.endswith(".0") and text[:-2].isdigit() else text for text in texts])


def read_labels(column: pa.Array) -> Labels:
    """The column as labels. "NA" is no blank here, since it is also a country, a region and a ticker."""
    codes, texts = distinct(column)
    return Labels(codes, ["" if x != "NA" and x.casefold().partition("#n/a")[0] in BLANKS else x for x in texts])


def read_lists(column: pa.Array, decimal: str) -> Lists:
    """From typed lists, or from text such as "[1.5, 2]". Missing items are dropped."""
    if is_text(column):
        column = pc.split_pattern_regex(pc.utf8_trim(column.cast(pa.string()), "[] "), r"[,;]?\s+|[,;]")
    values = read_numbers(pc.list_flatten(column), decimal)
    rows = np.repeat(np.arange(len(column)), pc.list_value_length(column).fill_null(0).to_numpy())
    present = ~np.isnan(values)
    return Lists(np.bincount(rows[present], minlength=len(column)), values[present])


def kind_of(column: pa.Array, decimal: str) -> str | None:
    """MATRIX, GROUP, VECTOR or OTHER, by what most of the first cells hold; None while all are blank."""
    kind = column.type
    if column.null_count == len(column):
        return None
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return "VECTOR" if _is_numeric(kind.value_type) else "OTHER"
    if not is_text(column):
        return "MATRIX" if _is_numeric(kind.value_type if pa.types.is_dictionary(kind) else kind) else "OTHER"
    text = column.cast(pa.string())
    first = text.filter(pc.invert(_are_blank(pc.utf8_lower(pc.utf8_trim_whitespace(text))))).drop_null()[:500]
    if not len(first):
        return None
    if pc.all(pc.match_substring_regex(first, r"^\s*\[[-+\d\s.,;ena]*\]\s*$")).as_py():
        return "VECTOR"
    return "GROUP" if _parse(first, decimal)[1].mean() > 0.5 else "MATRIX"


def _is_numeric(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(kind) for test in tests)
