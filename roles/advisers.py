"""The screener and the trader as language models. They only propose: the forward loop checks and executes.

A briefing holds no date and no symbol, since a model may remember what came next.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from roles.context import Calls
from roles.llm.answers import (
    UnreadableError,
    answer_in,
    list_schema,
    listed,
    lowered,
    object_schema,
    text_schema,
    words,
)
from roles.llm.asking import RoleModel
from roles.llm.backend import Question
from sim_adapters.base_model import FrozenModel

LEAST_BREADTH = 0.1
_LISTED = (120, 60, 25, 10)
"""The most signals in each size of a question, the heaviest first."""
_LONGEST_EXPRESSION, _LONGEST_REASON = 300, 400


class Stance(FrozenModel):
    """What a trader sets: the share of the full book that is held, and the share of its positions that is kept."""

    exposure: float = 1.0
    breadth: float = 1.0
    reason: str = ""

    @property
    def is_full(self) -> bool:
        """Whether it leaves the book as code has made it."""
        return self.exposure == self.breadth == 1


@dataclass(frozen=True)
class SignalRecord:
    """A signal as a model sees it. Its ICs are the way round that it is held."""

    name: str
    expression: str
    weight: float
    """Its share of the ensemble that code would choose, or for the trader of the one that was chosen."""
    ic: float
    recent_ic: float
    error: float
    """The standard error of the recent IC."""


@dataclass(frozen=True)
class Briefing:
    """All that a model is told at one close."""

    book: str
    regime: Sequence[str]
    signals: Sequence[SignalRecord]
    """The heaviest first."""

    def text(self, size: int) -> str:
        """As a prompt. Size 0 is the fullest."""
        rows = (
            f"{number} | {it.weight:.3f} | {it.ic:.4f} | {it.recent_ic:.4f} | {it.error:.4f} | "
            + it.expression[:_LONGEST_EXPRESSION]
            for number, it in enumerate(self.signals[: _LISTED[size]], 1)
        )
        heading = "number | weight | long-run IC | recent IC | its standard error | expression"
        return "\n".join(["# The book", self.book, "", "# The market", *self.regime, "", "# Signals", heading, *rows])


class ModelScreener:
    """Chooses the ensemble from the library."""

    def __init__(self, model: RoleModel, prompt: str) -> None:
        self._model, self._prompt = model, prompt

    async def screen(self, calls: Calls, briefing: Briefing) -> tuple[dict[str, float], str]:
        """The chosen signals' shares by name, which add up to 1, and the reason."""
        choice = object_schema({"number": {"type": "integer"}, "weight": {"type": "number"}})
        schema = object_schema({"reason": text_schema(_LONGEST_REASON), "signals": list_schema(choice, 0, _LISTED[0])})
        form = 'Reply with JSON alone: {"reason": "one sentence", "signals": [{"number": 1, "weight": 0.2}, ...]}'

        shown = 0

        def question(size: int) -> Question:
            nonlocal shown  # The last question to be made is the one that is answered.
            shown = len(briefing.signals[: _LISTED[size]])
            return Question(self._prompt, f"{briefing.text(size)}\n\n{form}", schema)

        def read(reply: str) -> tuple[dict[str, float], str]:
            answer, shares = answer_in(reply, ["signals"]), {}
            for item in listed(answer["signals"]):
                given = lowered(item) if isinstance(item, dict) else {}
                number = _number(given.get("number"), "Each signal's number", 1, shown)
                if number % 1:
                    raise UnreadableError(f"There is no signal {number}.")
                shares[briefing.signals[int(number) - 1].name] = _number(given.get("weight"), "Each weight", 0, 100)
            total = sum(shares.values())
            return {name: share / total for name, share in shares.items() if share}, _reason(answer.get("reason"))

        return await self._model.ask(calls, "screen", question, read)


class ModelTrader:
    """Sets the book's exposure and breadth."""

    def __init__(self, model: RoleModel, prompt: str) -> None:
        self._model, self._prompt = model, prompt

    async def trade(self, calls: Calls, briefing: Briefing, *, fully_invested: bool) -> Stance:
        """The stance. A book that must be `fully_invested` keeps an exposure of 1, whatever the model says."""
        number = {"type": "number"}
        schema = object_schema({"reason": text_schema(_LONGEST_REASON), "exposure": number, "breadth": number})
        form = 'Reply with JSON alone: {"reason": "one sentence", "exposure": 1, "breadth": 1}'
        form += " This book is always fully invested, so the exposure must be 1." * fully_invested

        def read(reply: str) -> Stance:
            answer = answer_in(reply, ["breadth", "exposure"])
            return Stance(
                exposure=1 if fully_invested else _number(answer.get("exposure"), "The exposure", 0, 1),
                breadth=_number(answer.get("breadth"), "The breadth", LEAST_BREADTH, 1),
                reason=_reason(answer.get("reason")),
            )

        return await self._model.ask(
            calls, "trade", lambda size: Question(self._prompt, f"{briefing.text(size)}\n\n{form}", schema), read
        )


def _number(given: object, what: str, least: float, most: float) -> float:
    try:
        value = float(str(given))
    except ValueError:
        value = math.nan
    if not least <= value <= most:
        raise UnreadableError(f"{what} must be a number from {least} to {most}.")
    return value


def _reason(given: object) -> str:
    return words(given)[:_LONGEST_REASON]
