"""How the user steers a search: directions, seeds, and what an expression may use."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import pydantic

from roles.artifact import Candidate, Trial
from sim_adapters.base_model import FrozenModel, added_field
from sim_adapters.catalogue import Catalogue, Field
from sim_adapters.eligibility import (
    FREE_FIELDS,
    POWER_POOL_FIELDS,
    POWER_POOL_OPERATORS,
    datasets_of,
    power_pool_breach,
)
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
    """How complex an expression may be, and what it must use."""

    model_config = pydantic.ConfigDict(extra="forbid")

    operators: int | None = pydantic.Field(default=None, ge=1)
    fields: int | None = pydantic.Field(default=None, ge=1)
    lookback: int | None = pydantic.Field(default=None, ge=1)
    """Days of history, over all nested windows."""
    constants_per_operator: float | None = added_field(None, ge=0)
    """Numbers other than 0, 1 and -1 among the operands. Windows and named arguments do not count."""
    shared_subtree: int | None = added_field(None, ge=1)
    """The operators, fields and numbers in the largest part that is also a part of a known alpha."""
    dataset: str | None = added_field(None)
    """Every alpha uses a field of this dataset. `*` stands for any text."""
    single_dataset: bool = added_field(False)
    """No alpha mixes datasets. The standard groups belong to none."""
    power_pool: bool = added_field(False)
    """Keep to what BRAIN's Power Pool takes, and on BRAIN judge by its limits."""
    _known_parts: frozenset[str] = pydantic.PrivateAttr(frozenset())

    def know(self, expressions: Iterable[str]) -> None:
        """Take note of the known alphas. One that cannot be parsed is left to the check that reports it."""
        for text in expressions if self.shared_subtree else ():
            with suppress(RepairError):
                self._known_parts |= {part.key for part in subexpressions(ordered(parse(text)))}

    def breach(self, expr: Expr, catalogue: Catalogue) -> str | None:
        """The first limit that an expression passes, in words for the proposer; None if it keeps to all."""
        for what, limit, measure in self._in_force():
            if (used := measure(expr)) > limit:
                shared = self._shared_part(expr) if measure == self._shared_size else None
                advice = f"Change {render(shared)}." if shared else "Simplify it."
                return f"The expression uses {round(used, 2):g} {what}, and this run allows {limit:g}. {advice}"
        datasets = datasets_of(expr, catalogue) if self.dataset or self.single_dataset else []
        if self.dataset and not any(map(self.requires, datasets)):
            return f"The expression uses no field of the dataset {self.dataset}, and this run requires one."
        if self.single_dataset and len(datasets) > 1:
            return f"The expression mixes the datasets {', '.join(datasets)}, and this run allows one to an alpha."
        return power_pool_breach(expr) if self.power_pool else None

    def requires(self, dataset: str) -> bool:
        """Whether that is the required dataset."""
        return bool(self.dataset and fnmatchcase(dataset.lower(), self.dataset.lower()))

    def narrow(self, catalogue: Catalogue) -> Catalogue:
        """The fields that an alpha can use. Raises `UsageError` if the required dataset has none."""
        datasets = {field.dataset for field in catalogue.fields.values() if field.is_data}
        if self.dataset and not any(map(self.requires, datasets)):
            hint = suggest(self.dataset, datasets)
            raise UsageError(f"limits.dataset: no dataset with fields to search is called {self.dataset}.{hint}")
        if not (self.dataset and self.single_dataset):
            return catalogue
        kept = {name: f for name, f in catalogue.fields.items() if self.requires(f.dataset) or name in FREE_FIELDS}
        return replace(catalogue, fields=kept, any_field=False)

    def in_words(self) -> str:
        """The limits as a sentence for a prompt. Empty if there are none."""
        allowed = ", ".join(f"{limit:g} {what}" for what, limit, _ in self._in_force())
        pooled = f"{POWER_POOL_OPERATORS} operators besides backfills and {POWER_POOL_FIELDS} fields besides groups"
        sentences = {
            f"An expression may use at most {allowed}.": allowed,
            f"It must use a field of the dataset {self.dataset}.": self.dataset,
            "Its fields, groups aside, must all be of one dataset.": self.single_dataset,
            f"For the Power Pool it may have {pooled}, repeats counted.": self.power_pool,
        }
        return " ".join(sentence for sentence, holds in sentences.items() if holds)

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
        if not any(field.is_data for field in fields.values()):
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
class ParentTrial:
    """The one trial of its parent that a node is to build on."""

    name: str
    """Such as `0007/pass1/slot3`. A version or a relative of it gives this as `Candidate.derives_from`."""
    trial: Trial
    gain: float
    """The t-statistic of what it added to the portfolio when it was simulated."""


@dataclass(frozen=True)
class Steer:
    """What the user and the scheduler ask of one node."""

    direction: str = ""
    """A theme that this lineage should pursue."""
    seed: Candidate | None = None
    """An alpha of the user's that this node starts from. The tournament gives it the first slot."""
    seeded: bool = False
    """The lineage began with a seed, and should keep to it."""
    limits: Limits = Limits()  # noqa: RUF009
    companions: tuple[Candidate, ...] = ()
    """Further alphas that enter the first pass after the seed, such as those of an earlier run."""
    parent_trial: ParentTrial | None = None
    """The scheduler's pick, under `scheduler.policy: pareto`."""
