"""How the user steers a search: directions, seeds, and what an expression may use."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import pydantic

from roles.artifact import Candidate
from sim_adapters.base_model import FrozenModel
from sim_adapters.catalogue import Catalogue, Field
from sim_adapters.errors import UsageError
from sim_adapters.fastexpr import Expr, fields_of, lookback, operator_count
from sim_adapters.fastexpr.problems import suggest


class Limits(FrozenModel):
    """How complex an expression may be."""

    model_config = pydantic.ConfigDict(extra="forbid")

    operators: int | None = pydantic.Field(default=None, ge=1)
    fields: int | None = pydantic.Field(default=None, ge=1)
    lookback: int | None = pydantic.Field(default=None, ge=1)
    """Days of history, over all nested windows."""

    def breach(self, expr: Expr) -> str | None:
        """The first limit that an expression passes, in words for the proposer; None if it keeps to all."""
        for what, limit, measure in (
            ("operators", self.operators, operator_count),
            ("fields", self.fields, lambda expr: len(fields_of(expr))),
            ("days of history", self.lookback, lookback),
        ):
            if limit is not None and (used := measure(expr)) > limit:
                return f"The expression uses {used} {what}, and this run allows {limit}. Simplify it."
        return None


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
