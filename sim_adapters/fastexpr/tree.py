"""A checked expression: variables are resolved, infix forms are calls, and every attribute has its value.

Sub-expressions may be shared, so walk an expression with `subexpressions`, never by plain recursion.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

Attribute = bool | int | float | str | tuple[float, ...] | None


@dataclass(frozen=True, slots=True)
class Constant:
    """A number, the same for every stock and day."""

    value: float

    @property
    def key(self) -> str:
        """What identifies it among an expression's parts."""
        return f"#{float(self.value)!r}"


@dataclass(frozen=True, slots=True)
class FieldRef:
    """A data field, by its lower-case name."""

    name: str

    @property
    def key(self) -> str:
        """What identifies it among an expression's parts."""
        return self.name


@dataclass(frozen=True, slots=True)
class Call:
    """An operator applied to inputs. The window is the attribute `lookback`.

    An operator of the table has all its attributes, by lower-case name; any other has those written, as written.
    """

    operator: str = field(compare=False)
    inputs: tuple["Expr", ...] = field(compare=False)
    attributes: Mapping[str, Attribute] = field(compare=False, default_factory=dict)
    key: str = field(init=False, repr=False)
    """Equal for calls of the same structure, in every process."""

    def __post_init__(self) -> None:
        text = repr((self.operator, [x.key for x in self.inputs], sorted(self.attributes.items())))
        object.__setattr__(self, "key", "@" + hashlib.blake2b(text.encode("utf-8"), digest_size=16).hexdigest())

    def __repr__(self) -> str:
        """One level only: written out in full, a chain of shared parts doubles with each link."""
        inputs = [f"{x.operator}(...)" if isinstance(x, Call) else repr(x) for x in self.inputs]
        return f"Call({self.operator!r}, ({', '.join(inputs)}), {dict(self.attributes)})"


Expr = Constant | FieldRef | Call


def subexpressions(expr: Expr) -> list[Expr]:
    """Each distinct part once, inputs before the calls that use them, `expr` last."""
    seen: dict[str, Expr] = {}
    _visit(expr, seen)
    return list(seen.values())


def _visit(part: Expr, seen: dict[str, Expr]) -> None:
    key = part.key
    if key not in seen:
        if isinstance(part, Call):
            for child in part.inputs:
                _visit(child, seen)
        seen[key] = part
