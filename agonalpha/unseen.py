"""A market's unseen days: where a backtest ends unless told otherwise, and the record of who has read further.

The record is `reads.jsonl` in an imported market's folder. For a data file, or a folder that cannot be written to, it
is in the user's state folder. A market that has no path keeps it in memory.
"""

import json
from contextlib import suppress
from datetime import UTC, date, datetime
from pathlib import Path
from weakref import WeakKeyDictionary

from agonalpha.store.folder import DATABASE
from agonalpha.store.records import MarketRead
from sim_adapters.base_model import digest
from sim_adapters.errors import UsageError
from sim_adapters.market import Market
from sim_adapters.market.periods import MIN_SEALED_AT, split
from sim_adapters.market.store import is_store
from sim_adapters.state import state_root

READS = "reads.jsonl"

_in_memory: WeakKeyDictionary[Market, list[MarketRead]] = WeakKeyDictionary()


def open_window(market: Market, start: date | None, end: date | None, by: str) -> tuple[date | None, str | None]:
    """The last day of a backtest for the command `by`, and a warning if it reads days that a run validates on.

    Without `end` that is the last day of the search period, or None if the market is too short to have one. An `end`
    past it is recorded with the market. Raises `UsageError` if only `start` is past it.
    """
    seal = _earliest_seal(market)
    if market.seal(seal) < MIN_SEALED_AT:
        return end, None
    periods = split(market.contents.dates, seal)
    last = periods.search.last
    if end is None:
        if start and start > last:
            raise UsageError(
                f"A simulation stops where the search period ends, on {last}, so no day is left to score. Give an "
                "earlier start, or an end date to read the validation period or the hold-out."
            )
        return min(last, market.dates[-1].item()), None
    first = start or periods.search.first
    if end < periods.validation.first or first > end:
        return end, None
    record_read(market, {"time": now(), "by": by, "first": str(first), "last": str(end)})
    warning = (
        f"This simulation reads days that runs are tested on: the search period ends on {last}. "
        f"For later runs on this market, the days up to {end} count towards no significance."
    )
    return end, warning if end < market.holdout_start else None  # the backtester itself warns of the hold-out


def now() -> str:
    """The time as reads and openings record it."""
    return datetime.now(UTC).isoformat(timespec="seconds")


def reads_of(market: Market) -> list[MarketRead]:
    """Every recorded read of the market's unseen days."""
    reads = list(_in_memory.get(market, ()))
    for file in _places(market):
        with suppress(OSError):
            for line in file.read_bytes().splitlines():
                with suppress(ValueError):  # a line that a crash cut short
                    reads.append(json.loads(line))
    return reads


def record_read(market: Market, read: MarketRead) -> None:
    """Add to the record, unless it has the same read already."""
    if any({**known, "time": ""} == {**read, "time": ""} for known in reads_of(market)):
        return
    for file in _places(market):
        with suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("a", encoding="utf-8", newline="\n") as lines:
                lines.write(json.dumps(read) + "\n")
            return
    _in_memory.setdefault(market, []).append(read)


def _places(market: Market) -> list[Path]:
    if not (source := market.source):
        return []
    return [source / READS] * is_store(source) + [state_root() / "reads" / f"{digest(str(source))[:16]}.jsonl"]


def _earliest_seal(market: Market) -> date:
    """The market's own, or that of a run on it which sealed more days and still exists."""
    runs = (read for read in reads_of(market) if "seal" in read and (Path(read["run"]) / DATABASE).exists())
    return min([market.holdout_start, *(date.fromisoformat(read["seal"]) for read in runs)])
