"""A list of data fields, saved as CSV."""

import csv
import io
import re
from typing import get_args

from sim_adapters.catalogue import Field, FieldKind
from sim_adapters.delimited import sniff_delimiter
from sim_adapters.errors import UsageError
from sim_adapters.fastexpr.problems import shorten

_KINDS: dict[str, FieldKind] = {kind.lower(): kind for kind in get_args(FieldKind)}
_HEADER_LINES = 1000


def _is_header(row: list[str]) -> bool:
    return {"id", "type"} <= {cell.strip().lower() for cell in row}


def read_field_list(text: str, source: str) -> dict[str, Field]:
    """The fields under the first row that has the columns `id` and `type`. Other columns are ignored."""
    delimiter = sniff_delimiter(text.split("\n", _HEADER_LINES)[:_HEADER_LINES], _is_header)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter or ",", skipinitialspace=True)
    rows = ([cell.strip().lower() for cell in row] for row in reader)
    try:
        if not (header := next(filter(_is_header, rows), None)):
            raise UsageError(f'{source} has no header row with the columns "id" and "type".')
        records = [(reader.line_num, dict(zip(header, row, strict=False))) for row in rows if any(row)]
    except csv.Error as error:
        raise UsageError(f"{source}, line {reader.line_num}: {error}.") from error
    fields: dict[str, Field] = {}
    for line, record in records:
        name, kind = record.get("id", ""), record.get("type", "")
        if not re.fullmatch(r"\w+", name):
            raise UsageError(f"{source}, line {line}: the id {shorten(name)!r} is not a field's name.")
        if kind not in _KINDS:
            kinds = ", ".join(_KINDS.values())
            raise UsageError(f"{source}, line {line}: the type {shorten(kind)!r} is none of {kinds}.")
        fields[name] = Field(name, _KINDS[kind])
    if not fields:
        raise UsageError(f"{source} lists no field.")
    return fields
