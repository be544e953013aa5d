"""A row's seal: a hash of all its other columns, by which `verify` finds a byte that has changed since."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any


def seal(values: Iterable[object]) -> bytes:
    """Text counts as its UTF-8 bytes, so a row can be checked even if it no longer decodes."""
    parts = [value if isinstance(value, bytes) else str(value).encode("utf-8") for value in values]
    return hashlib.sha256(b"".join([str([*map(len, parts)]).encode(), *parts])).digest()[:16]


def sealed(row: Mapping[str, Any]) -> dict[str, Any]:
    """The row, whose keys are in the order of its table's columns, with its seal."""
    return {**row, "seal": seal(value for column, value in row.items() if column != "seal")}
