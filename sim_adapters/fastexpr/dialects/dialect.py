"""What it takes to define a dialect."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from sim_adapters.fastexpr.syntax import Spelling


class UntranslatableError(ValueError):
    """A call has no counterpart in FASTEXPR. The message says why."""


@dataclass(frozen=True, slots=True)
class Function:
    """One of a dialect's functions, as a FASTEXPR program in which its parameters are variables."""

    parameters: str
    """Such as "x, y, d". The parameter d is the window, and must be a number."""
    body: str | Callable[[float], str]
    """The program, or a function that writes it for the window as given. That may raise `UntranslatableError`."""
    nearest: str = ""
    """The FASTEXPR operator to offer to someone who calls it outside the dialect."""
    caution: str = ""
    """A sentence on how that operator differs."""

    @property
    def names(self) -> list[str]:
        """The parameters' names, in order."""
        return self.parameters.split(", ")


@dataclass(frozen=True)
class Dialect:
    """A notation for alphas. Whatever it does not define is read as FASTEXPR."""

    name: str
    spelling: Spelling
    functions: Mapping[str, Function]
    """By the name as the dialect writes it. Letter case is ignored."""
    data: Mapping[str, str]
    """Patterns for the lower-case names of data, each with the FASTEXPR that replaces it."""
    window: Callable[[float], float]
    """The number of days that a window as written stands for."""
    overloads: Callable[[str, float | None], bool]
    """Given a call's name as written and its last argument if that is a number: is it FASTEXPR's operator of that name?

    It may raise `UntranslatableError` where that cannot be told.
    """
    refused: Mapping[str, str] = field(default_factory=dict)
    """Patterns for the lower-case names that cannot be translated, each with the reason."""
    truths: frozenset[str] = frozenset()
    """The functions that give true or false rather than numbers, by lower-case name."""
    on_truths: Mapping[str, str] = field(default_factory=dict)
    """The functions that turn into others when all their inputs are true or false."""

    def function(self, name: str) -> Function | None:
        """Look up a function, whatever its letter case."""
        return self._by_lower_case.get(name.lower())

    @cached_property
    def _by_lower_case(self) -> dict[str, Function]:
        return {name.lower(): function for name, function in self.functions.items()}
