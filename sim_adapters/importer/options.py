"""The options of an import."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class ImportOptions:
    """Each attribute is the option of `agonalpha data import` that has the same name."""

    groups: Path | None = None
    members: Path | None = None
    holdout_start: date | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal["point", "comma"] | None = None
    encoding: str | None = None
    """UTF-8 by default, or what the file's byte-order mark says."""
    duplicates: Literal["first", "last"] | None = None
    lag: int | None = None
    back_adjusted: bool | None = None
    per_share: Sequence[str] = ()
    keep_break: Sequence[str] = ()
    splice: Sequence[str] = ()
    allow: Sequence[str] = ()
    all_securities: bool = False
    timezone: str | None = None
    file_timezone: str | None = None
    hours: str | None = None
    stamped: Literal["start", "end"] | None = None
    session_fields: Mapping[str, str] = field(default_factory=dict)
    """The formula of each `--session-field`, by name."""
    memory: float = 4.0
    """In GB."""
    replace: bool = False
    append: bool = False
    same_basis: bool = False
