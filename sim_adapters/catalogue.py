"""What a simulator offers: its fields and operators."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

FieldKind = Literal["MATRIX", "VECTOR", "GROUP", "UNIVERSE", "SYMBOL"]


@dataclass(frozen=True, slots=True)
class Field:
    """One data field that expressions can name.

    Attributes:
        name: In lower case.
        kind: MATRIX is a number for each stock and day, VECTOR a list of numbers, and GROUP a label such as a sector.
        dataset: The set of fields that it belongs to, such as "pv" for prices and volumes.
        description: What it measures, as shown to proposers.
    """

    name: str
    kind: FieldKind = "MATRIX"
    dataset: str = ""
    description: str = ""
    coverage: float = 1.0
    """The share of listed stock-days that have a value."""
    price_power: int = 0
    """How a split adjustment scales the field: 1 for prices and per-share figures, -1 for share counts, else 0."""

    @property
    def is_data(self) -> bool:
        """Whether it holds numbers to compute with, and not labels."""
        return self.kind in ("MATRIX", "VECTOR")


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The fields and operators that an expression may use. Caches know a catalogue by its identity."""

    fields: Mapping[str, Field]
    operators: frozenset[str]
    signatures: Mapping[str, str] = field(default_factory=dict)
    """The published signatures, by name, of those operators that the operator table lacks."""
    any_field: bool = False
    """A name that `fields` lacks is taken for a field of unknown kind."""
