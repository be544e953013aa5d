"""The checksum of a row, by which `verify` finds a byte that has changed. It is kept in the column `seal`."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any


def checksum(values: Iterable[object]) -> bytes:
    """A hash of a row's values. Text counts as its UTF-8 bytes, so a row can be checked that no longer decodes."""
    parts = [value if isinstance(value, bytes) else str(value).encode("utf-8") for value in values]
    return hashlib.sha256(b"".join([str([*map(len, parts)]).encode(), *parts])).digest()[:16]


def with_checksum(row: Mapping[str, Any]) -> dict[str, Any]:
    """The row with its checksum. Its keys must be in the order of its table's columns."""
    return {**row, "seal": checksum(value for column, value in row.items() if column != "seal")}
