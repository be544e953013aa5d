"""The loop's journal: its days, its state and its model calls, in a `run.db` of its own inside the run's folder.

Days and the state after them are committed together, so a killed loop goes on from its last commit as if unbroken.
"""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, closing
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, Field

from agonalpha.config.model import BudgetConfig
from agonalpha.forward.account import Balance
from agonalpha.forward.ledger import Day, Ensemble
from agonalpha.forward.origin import Candidates
from agonalpha.forward.strategy import Carry, Library
from agonalpha.journal.history import call_key
from agonalpha.journal.model_calls import ModelCalls
from agonalpha.store.connection import parsing
from agonalpha.store.folder import DATABASE, FORWARD, is_served, locked
from agonalpha.store.reader import Reader
from agonalpha.store.records import StepRow
from agonalpha.store.writer import Writer, writing
from roles.advisers import Stance
from roles.calls import Reply, Request
from sim_adapters.base_model import FrozenModel, digest
from sim_adapters.errors import StopError
from sim_adapters.market import Market

Model = TypeVar("Model", bound=BaseModel)

_LOOP = "loop"
"""The journal's node for what belongs to no day. A day's node is its date."""


class LoopState(BaseModel):
    """All that a loop carries from one close to the next."""

    day: int
    """The last close that it has lived through."""
    balance: Balance
    carry: Carry = Field(default_factory=Carry)
    library: Library | None = None
    candidates: Candidates
    refitted: int | None = None
    """The close of the last refit."""
    asked: int | None = None
    """The close at which language models gave `ensemble` and `stance`. None if they must be asked again."""
    ensemble: Ensemble | None = None
    stance: Stance = Stance()
    recent: list[float] = []
    """The book's latest daily results after costs."""


class _Data(FrozenModel):
    """The first days of a market, which a journal's decisions were made on."""

    days: int
    fingerprint: str


def find_journal(run: Path, key: str, market: Market) -> Path:
    """The folder of the loop with that key on this market's data, which may not exist yet.

    A journal of other data is left as it is, so a market that was imported anew never mixes with its old decisions.
    """
    for number in count(1):
        folder = run / FORWARD / (key if number == 1 else f"{key}-{number}")
        if not (folder / DATABASE).exists():
            return folder
        with closing(Reader(folder)) as reader:
            data = _stored(reader, "data", _Data)
        if not data or (data.days <= market.shape[0] and market.head(data.days).fingerprint == data.fingerprint):
            return folder
    raise AssertionError


def _stored(reader: Reader, name: str, model: type[Model]) -> Model | None:
    text = reader.answers(name, [_LOOP]).get(_LOOP)
    with parsing(reader.folder, f"the loop's {name}"):
        return model.model_validate_json(text) if text else None


class StoredLoop:
    """Reads a journal. Its vectors come back in the order of `symbols`, since a longer market has more stocks."""

    def __init__(self, reader: Reader, symbols: tuple[str, ...]) -> None:
        self._reader, self._symbols = reader, symbols
        self._steps = {(step.name, step.request): step.result or "" for step in reader.steps(_LOOP)}
        self._places: dict[str, np.typing.NDArray[np.intp]] = {}

    def state(self) -> LoopState | None:
        """The loop's state at the last commit, if there has been one."""
        if ("state", "") not in self._steps:
            return None
        with parsing(self._reader.folder, "the loop's state"):
            parts = {name: json.loads(self._steps[name, ""]) for name in ("library", "candidates")}
            state = LoopState.model_validate(json.loads(self._steps["state", ""]) | parts)
        columns, balance, carry = self._steps["columns", ""], state.balance, state.carry
        balance.position = self._laid(balance.position, columns)
        balance.orders = [self._laid(order, columns) for order in balance.orders]
        carry.scores, carry.full_book = self._laid(carry.scores, columns, np.nan), self._laid(carry.full_book, columns)
        return state

    def days(self, dates: Sequence[str]) -> list[Day]:
        """The ledger's entries for those dates. Raises `StopError` if one is missing or damaged."""
        found = []
        for each in dates:
            with parsing(self._reader.folder, f"the ledger of {each}"):
                (step,) = self._reader.steps(each)
                day = Day.model_validate_json(step.result or "")
            laid = self._with_laid(day, step.request, "fills", "held")
            decision = day.decision and self._with_laid(day.decision, step.request, "before", "target")
            found.append(laid.model_copy(update={"decision": decision}))
        return found

    def _with_laid(self, record: Model, columns: str, *names: str) -> Model:
        return record.model_copy(update={name: self._laid(getattr(record, name), columns) for name in names})

    def _laid(self, values: Any, columns: str, blank: float = 0.0) -> Any:
        """A stored vector in the order of today's symbols. `columns` names the list that it was stored with."""
        if columns not in self._places:
            place_of = {symbol: place for place, symbol in enumerate(json.loads(self._steps["symbols", columns]))}
            self._places[columns] = np.array([place_of.get(symbol, -1) for symbol in self._symbols])
        return None if values is None else np.append(values, values.dtype.type(blank))[self._places[columns]]


class LoopJournal:
    """Writes a journal. Get one from `open_journal`."""

    def __init__(self, writer: Writer, reader: Reader, symbols: tuple[str, ...], caps: BudgetConfig) -> None:
        self.folder, self._writer, self._reader = reader.folder, writer, reader
        self.stored = StoredLoop(reader, symbols)
        self._calls = ModelCalls(caps, writer, reader, ())
        self._columns = digest(text := json.dumps(symbols))[:16]
        self._save("symbols", text, self._columns)
        self._saved: dict[str, object] = {}

    def note_data(self, market: Market) -> None:
        """Record that decisions are about to be made on these days."""
        known = _stored(self._reader, "data", _Data)
        if not known or known.days < market.shape[0]:
            self._save("data", _Data(days=market.shape[0], fingerprint=market.fingerprint).model_dump_json())

    async def commit(self, days: Sequence[Day], state: LoopState) -> None:
        """Store some new days, and the state after the last of them."""
        for day in days:
            self._writer.save_step(StepRow(str(day.date), "day", self._columns, "day", result=day.model_dump_json()))
        for name in ("library", "candidates"):  # They are large, and seldom change.
            if name not in self._saved or self._saved[name] is not getattr(state, name):
                part = self._saved[name] = getattr(state, name)
                self._save(name, part.model_dump_json() if part else "null")
        self._save("state", state.model_dump_json(exclude=set(self._saved)))
        self._save("columns", self._columns)
        await self._writer.commit()

    def calls(self, node: str) -> "DayCalls":
        """The model calls of one day."""
        return DayCalls(node, self._calls, self._reader)

    def _save(self, name: str, text: str, request: str = "") -> None:
        self._writer.save_step(StepRow(_LOOP, name, request, _LOOP, result=text))


class DayCalls:
    """Makes a day's calls to models within the caps, or answers them from the journal."""

    def __init__(self, node: str, calls: ModelCalls, reader: Reader) -> None:
        self.node, self._calls = node, calls
        self._replies = {call_key(it.name, it.request): it.reply for it in reader.calls(node) if it.reply}

    async def call(self, name: str, request: Request, effect: Callable[[], Awaitable[Reply]]) -> Reply:
        return self._replies.get(call_key(name, request)) or await self._calls.call(self.node, name, request, effect)


@asynccontextmanager
async def open_journal(folder: Path, symbols: tuple[str, ...], caps: BudgetConfig) -> AsyncIterator[LoopJournal]:
    """Take a loop's folder, making it if need be. Raises `StopError` if another process has it."""
    if (folder / DATABASE).exists() and is_served(folder):
        raise StopError(f"Another process is running this loop, in {folder}. Wait for it to end.")
    with locked(folder):
        async with writing(folder) as writer:
            with closing(Reader(folder)) as reader:
                yield LoopJournal(writer, reader, symbols, caps)
