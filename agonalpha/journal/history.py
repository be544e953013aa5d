"""A node's recorded steps, as its pipeline gets them. `NodeContext` and `RecordedContext` both build on this."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from random import Random
from typing import Any, TypeVar

from pydantic import TypeAdapter

from agonalpha.store.reader import Reader
from agonalpha.store.records import StepRow
from roles.artifact import Evidence, Origin
from roles.calls import Reply, Request
from roles.context import Simulation
from sim_adapters.base_model import digest
from sim_adapters.records import Alpha, Result

T = TypeVar("T")

adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
"""Reads and writes the answers of a given type."""


class NodeHistory:
    """A node's committed steps and model replies.

    With `details_on_request`, the simulator gives an alpha's PnL and yearly table only when it is asked for them.
    """

    def __init__(self, reader: Reader, node: str, seed: int, details_on_request: bool) -> None:
        self.node = node
        self._reader = reader
        self._seed = seed
        self._details_on_request = details_on_request
        self._steps = reader.steps(node)
        self._answers = {
            (step.name, step.request): step.result for step in self._steps if step.result and step.kind != "simulation"
        }

    @cached_property
    def _replies(self) -> dict[tuple[str, str, str], Reply]:
        calls = self._reader.calls(self.node)
        return {call_key(call.name, call.request): call.reply for call in calls if call.reply}

    def random(self, name: str) -> Random:
        return Random(f"{self._seed}/{self.node}/{name}")

    def answer(self, name: str, request: str, shape: type[T]) -> T | None:
        stored = self._answers.get((name, digest(request)))
        return None if stored is None else adapter(shape).validate_json(stored)

    def _as_simulated(self, name: str, paid: StepRow, result: Result) -> Simulation:
        """What `simulate` gives the step `name`. Details that were fetched since are left out, as at the first time."""
        if self._details_on_request:
            result = Result(result.record.model_copy(update={"yearly": ()}), None)
        return simulation_of(paid, result, "simulated" if (paid.node, paid.name) == (self.node, name) else "cached")


def simulation_of(paid: StepRow, result: Result, origin: Origin = "cached") -> Simulation:
    """A result as evidence that cites the step which paid for it."""
    return Simulation(Evidence(origin=origin, source=paid.source, record=result.record), result.pnl)


def call_key(name: str, request: Request) -> tuple[str, str, str]:
    """What a call is looked up by in the journal. The model is no part of it, so a resume may change that."""
    return name, request.instructions, request.prompt


def request_text(alphas: Sequence[Alpha]) -> str:
    """The request of a step that is about these alphas."""
    return "\n".join(alpha.model_dump_json() for alpha in alphas)
