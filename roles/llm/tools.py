"""Tools with which a model looks before it spends a simulation. None shows a return or an unseen day."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np

from roles.artifact import Candidate
from roles.gate import checked
from roles.library import Library
from roles.llm import answers, operators
from roles.llm.briefing import clipped
from roles.llm.fields import fields_in, listing
from roles.steering import Limits
from sim_adapters.errors import RepairError
from sim_adapters.fastexpr import check
from sim_adapters.inspection import PERCENTILES, Profile, SupportsInspection
from sim_adapters.protocol import Platform
from sim_adapters.records import Alpha, Pnl
from sim_adapters.scoring.correlation import correlation, correlations

Tool = Literal["search", "operators", "describe", "lint", "correlate"]
TOOLS: dict[Tool, str] = {
    "search": "words, to find fields",
    "operators": "names or words, for definitions",
    "describe": "fields or expressions, for coverage, distribution and pace of change",
    "lint": "expressions, to check them",
    "correlate": "expressions or trial ids, for their profit's correlation with each other and the library",
}
"""What each tool takes a list of, and what for."""
MOST_ITEMS = 16
"""In one list."""
_LONGEST_ITEM = 2000
_FOUND = 10
"""The fields or operators that one query gives."""
_ALIKE = 0.5
"""Weaker correlations between candidates are not listed."""


class ToolCall(NamedTuple):
    """One use of a tool. Only `correlate` takes several items at once."""

    tool: Tool
    items: tuple[str, ...]


def calls_in(answer: answers.Json) -> list[ToolCall]:
    """The tool calls that a model's answer asks for, within the caps."""
    calls = []
    for tool in TOOLS:
        given = (answers.candidate(item, Candidate(expression="")) for item in answers.listed(answer.get(tool)))
        items = list(dict.fromkeys(each.expression[:_LONGEST_ITEM] for each in given if each))[:MOST_ITEMS]
        groups = [items] if tool == "correlate" else [[item] for item in items]
        calls += [ToolCall(tool, tuple(group)) for group in groups if group]
    return calls


async def _unknown(alpha: Alpha) -> None:
    return None


@dataclass(frozen=True)
class Toolbox:
    """The tools on one platform. Without an `inspector`, as on BRAIN, they know the catalogue and past results."""

    platform: Platform
    limits: Limits
    inspector: SupportsInspection | None
    library: Library = field(default_factory=Library)
    trials: Mapping[str, Candidate] = field(default_factory=dict)
    """By id."""
    simulated_pnl: Callable[[Alpha], Awaitable[Pnl | None]] = _unknown

    async def run(self, call: ToolCall) -> str:
        """A tool's result in words. A fault of the item is part of the result."""
        item = call.items[0]
        try:
            match call.tool:
                case "search":
                    found = listing(fields_in(self.platform.catalogue).search(item, _FOUND))
                case "operators":
                    found = operators.search(self.platform.catalogue, item, _FOUND)
                case "describe":
                    found = await self._describe(item)
                case "lint":
                    found = await self._lint(item)
                case "correlate":
                    return f"correlate:\n{await self._correlate(call.items)}"
        except RepairError as error:
            found = f"Refused: {clipped(str(error), 700)}"
        return f"{call.tool} {clipped(item, 100)}:\n{found or 'Nothing was found.'}"

    def _alpha(self, item: str, limits: Limits) -> Alpha:
        return checked(self.trials.get(item) or Candidate(expression=item), self.platform, limits)

    async def _describe(self, item: str) -> str:
        known = self.platform.catalogue.fields.get(item.lower())
        lines = []
        if known:
            dataset = f" of {known.dataset}" * bool(known.dataset)
            meaning = clipped(known.description, 400)
            lines.append(f"A {known.kind.lower()} field{dataset}, {known.coverage:.0%} filled. {meaning}".strip())
            if not known.is_data:
                return lines[0]
            item = f"vec_avg({item})" if known.kind == "VECTOR" else item
        alpha = self._alpha(item, Limits())
        if self.inspector:
            undecayed = alpha.model_copy(update={"settings": alpha.settings.model_copy(update={"decay": 0})})
            lines.append(_in_words(await self.inspector.profile(undecayed)))
        return "\n".join([*lines, *["This platform does not show values."] * (not self.inspector)])

    async def _lint(self, item: str) -> str:
        alpha = self._alpha(item, self.limits)
        if self.inspector:
            await self.inspector.vet(alpha)
        return " ".join(["Fine.", *(f"Warning: {each}" for each in check(item, self.platform.catalogue).warnings)])

    async def _correlate(self, items: Sequence[str]) -> str:
        """The sizes of the correlations. Their signs would tell, for free, whether an alpha earns."""
        lines, series, entries = [], dict[int, Pnl](), list(self.library)
        for number, item in enumerate(items, 1):
            try:
                series[number] = await self._pnl(self._alpha(item, Limits()))
            except RepairError as error:
                found = clipped(str(error), 300)
            else:
                sizes = np.abs(correlations(series[number], [entry.pnl for entry in entries]))
                found = f"{sizes.max():.2f} with {entries[int(sizes.argmax())].name}" if entries else "no library yet"
            lines.append(f"#{number} {clipped(item, 50)}: {found}")
        pairs = sorted(
            ((abs(correlation(series[a], series[b])), a, b) for a, b in combinations(series, 2)), reverse=True
        )
        shown = [pair for place, pair in enumerate(pairs[: 2 * MOST_ITEMS]) if place < 3 or pair[0] >= _ALIKE]
        if shown:
            lines.append(f"The closest pairs: {', '.join(f'#{a} and #{b} {size:.2f}' for size, a, b in shown)}.")
        return "\n".join(lines)

    async def _pnl(self, alpha: Alpha) -> Pnl:
        if pnl := await self.simulated_pnl(alpha):
            return pnl
        if not self.inspector:
            raise RepairError("This platform gives profit only for what has been simulated.")
        return await self.inspector.centred_pnl(alpha)


def _in_words(profile: Profile) -> str:
    if not profile.percentiles:
        return "It has no value in the universe in the search period."
    spread = ", ".join(f"{level}% {value:.4g}" for level, value in zip(PERCENTILES, profile.percentiles, strict=True))
    pace = f"changes once in {1 / profile.changes:.3g} days" if profile.changes else "never changes"
    return (
        f"In the universe it has a value on {profile.coverage:.0%} of stock-days, from {profile.first_date}. "
        f"Percentiles: {spread}. {profile.zeros:.0%} are 0. On days that have one, a stock's value {pace}."
    )
