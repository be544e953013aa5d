"""The checksum of a row, by which `verify` finds a byte that has changed. It is kept in the column `seal`."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any


def checksum(values: Iterable[object]) -> bytes:
    """A hash of a row's values. Text counts as its UTF-8 bytes, so a row can be checked that no longer decodes."""
    parts = [value if isinstance(value, bytes) else str(value).encode("utf-8") for value in values]
    return hashlib.sha256(b"".join([str([*map(len, parts)]).encode(), *parts])).digest()[:16]


def json_text(value: object) -> str | bytes:
    """What counts of a JSON column: its text. SQLite keeps a bare number as a number, which may change its spelling."""
    if isinstance(value, bytes):
        return value
    return f"{value:.12g}" if type(value) in (int, float) else json.dumps(value)


def with_checksum(row: Mapping[str, Any], json_columns: Collection[str] = ()) -> dict[str, Any]:
    """The row with its checksum. Its keys must be in the order of its table's columns."""
    values = (json_text(value) if name in json_columns else value for name, value in row.items() if name != "seal")
    return {**row, "seal": checksum(values)}
