"""The base of every value that is stored or shown as JSON."""

import hashlib
from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class FrozenModel(BaseModel):
    """An immutable value. Its validator is built on first use, which keeps imports quick."""

    model_config = ConfigDict(frozen=True, defer_build=True, allow_inf_nan=False)


def added_field(default: Any, **constraints: Any) -> Any:
    """Declare a field that a stored model gained after its first release. At its default it is left out of JSON.

    Request keys, journal steps and reports are hashes of JSON, so an ordinary new field would orphan all of them.
    """
    return Field(default=default, exclude_if=lambda value: value == default, **constraints)


def digest(text: str) -> str:
    """The SHA-256 of a text, in hexadecimal."""
    return hashlib.sha256(text.encode("utf-8")).hexdigest()
