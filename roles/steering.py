"""How the user steers a search: directions, seeds, and what an expression may use."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import pydantic

from roles.artifact import Candidate
from sim_adapters.base_model import FrozenModel, added_field
from sim_adapters.catalogue import Catalogue, Field
from sim_adapters.errors import RepairError, UsageError
from sim_adapters.fastexpr import (
    Call,
    Constant,
    Expr,
    fields_of,
    lookback,
    operator_count,
    ordered,
    parse,
    render,
    subexpressions,
)
from sim_adapters.fastexpr.problems import suggest


class Limits(FrozenModel):
    """How complex an expression may be."""

    model_config = pydantic.ConfigDict(extra="forbid")

    operators: int | None = pydantic.Field(default=None, ge=1)
    fields: int | None = pydantic.Field(default=None, ge=1)
    lookback: int | None = pydantic.Field(default=None, ge=1)
    """Days of history, over all nested windows."""
    constants_per_operator: float | None = added_field(None, ge=0)
    """Numbers other than 0, 1 and -1 among the operands. Windows and named arguments do not count."""
    shared_subtree: int | None = added_field(None, ge=1)
    """The operators, fields and numbers in the largest part that is also a part of a known alpha."""
    _known_parts: frozenset[str] = pydantic.PrivateAttr(frozenset())

    def know(self, expressions: Iterable[str]) -> None:
        """Take note of the known alphas. One that cannot be parsed is left to the check that reports it."""
        for text in expressions if self.shared_subtree else ():
            with suppress(RepairError):
                self._known_parts |= {part.key for part in subexpressions(ordered(parse(text)))}

    def breach(self, expr: Expr) -> str | None:
        """The first limit that an expression passes, in words for the proposer; None if it keeps to all."""
        for what, limit, measure in self._in_force():
            if (used := measure(expr)) > limit:
                shared = self._shared_part(expr) if measure == self._shared_size else None
                advice = f"Change {render(shared)}." if shared else "Simplify it."
                return f"The expression uses {round(used, 2):g} {what}, and this run allows {limit:g}. {advice}"
        return None

    def in_words(self) -> str:
        """The limits as a sentence for a prompt. Empty if there are none."""
        allowed = ", ".join(f"{limit:g} {what}" for what, limit, _ in self._in_force())
        return allowed and f"An expression may use at most {allowed}."

    def _in_force(self) -> Iterator[tuple[str, float, Callable[[Expr], float]]]:
        limits: tuple[tuple[str, float | None, Callable[[Expr], float]], ...] = (
            ("operators", self.operators, operator_count),
            ("fields", self.fields, lambda expr: len(fields_of(expr))),
            ("days of history", self.lookback, lookback),
            ("constants per operator", self.constants_per_operator, _constants_per_operator),
            ("operators, fields and numbers in one part of a known alpha", self.shared_subtree, self._shared_size),
        )
        return ((what, limit, measure) for what, limit, measure in limits if limit is not None)

    def _shared_part(self, expr: Expr) -> Expr | None:
        shared = (part for part in subexpressions(ordered(expr)) if part.key in self._known_parts)
        return max(shared, key=lambda part: len(subexpressions(part)), default=None)

    def _shared_size(self, expr: Expr) -> float:
        return len(subexpressions(part)) if (part := self._shared_part(expr)) else 0


def _constants_per_operator(expr: Expr) -> float:
    calls = [part for part in subexpressions(expr) if isinstance(part, Call)]
    free = sum(isinstance(x, Constant) and abs(x.value) not in (0, 1) for call in calls for x in call.inputs)
    return free / max(len(calls), 1)


class FieldChoice(FrozenModel):
    """Names of fields or datasets, in any letter case. `*` stands for any text."""

    model_config = pydantic.ConfigDict(extra="forbid")

    allow: tuple[str, ...] = ()
    """If given, only these, and the groups."""
    ban: tuple[str, ...] = ()

    def narrow(self, catalogue: Catalogue) -> Catalogue:
        """The catalogue with only the chosen fields. Raises `UsageError` for a name that matches nothing."""
        if not self.allow and not self.ban:
            return catalogue
        offered = catalogue.fields.values()
        allowed, banned = _matching(self.allow, offered, "allow"), _matching(self.ban, offered, "ban")
        fields = {
            name: field
            for name, field in catalogue.fields.items()
            if name not in banned and (not self.allow or name in allowed or field.kind == "GROUP")
        }
        if not any(field.kind in ("MATRIX", "VECTOR") for field in fields.values()):
            raise UsageError("fields: no data field is left to search. Allow more, or ban fewer.")
        return replace(catalogue, fields=fields, any_field=False)


def _matching(patterns: Iterable[str], fields: Iterable[Field], key: str) -> set[str]:
    found: set[str] = set()
    for pattern in map(str.lower, patterns):
        names = {f.name for f in fields if fnmatchcase(f.name, pattern) or fnmatchcase(f.dataset.lower(), pattern)}
        if not names:
            known = {name for field in fields for name in (field.name, field.dataset.lower()) if name}
            raise UsageError(f"fields.{key}: no field or dataset is called {pattern}.{suggest(pattern, known)}")
        found |= names
    return found


@dataclass(frozen=True)
class Steer:
    """What the user asks of one node."""

    direction: str = ""
    """A theme that this lineage should pursue."""
    seed: Candidate | None = None
    """An alpha of the user's that this node starts from. The tournament gives it the first slot."""
    seeded: bool = False
    """The lineage began with a seed, and should keep to it."""
    limits: Limits = Limits()  # noqa: RUF009
    companions: tuple[Candidate, ...] = ()
    """Further alphas that enter the first pass after the seed, such as those of an earlier run."""
