"""The base of every value that is stored or shown as JSON."""

import hashlib

from pydantic import BaseModel, ConfigDict


class FrozenModel(BaseModel):
    """An immutable value. Its validator is built on first use, which keeps imports quick."""

    model_config = ConfigDict(frozen=True, defer_build=True, allow_inf_nan=False)


def digest(text: str) -> str:
    """The SHA-256 of a text, in hexadecimal."""
    return hashlib.sha256(text.encode("utf-8")).hexdigest()
