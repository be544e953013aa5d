"""What an import changed, set aside or doubts, as data and as sentences."""

from collections.abc import Container, Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from sim_adapters.market.calendar import DAYS_A_YEAR
from sim_adapters.market.contents import Dates, Mask

LONG_CLOSURE_DAYS = 14
ENDINGS_A_YEAR = 0.005
"""Real markets lose several percent of their stocks a year. Fewer endings than this share suggest survivors only."""


_EXCLUDED = {
    "untraded": "with no volume traded",
    "stale": "with a close that has stood still for a week",
    "outside_range": "with a close outside the day's range",
    "quiet_jump": "with a jump that neither volume nor range confirms",
    "one_price": "with one price all day on thin volume",
}
_STANDING = "adjusted_by set_aside allowed cut carried undated_groups excluded bad_bars raw_volume has_members"


@dataclass(frozen=True)
class Move:
    """A stock's close on a date over its previous close."""

    symbol: str
    date: str
    ratio: float


@dataclass
class ImportReport:
    """All that an import changed, set aside or doubts. It is stored with the market, and shown as its `findings`."""

    adjusted_by: str | None = None
    spliced: list[Move] = field(default_factory=list)
    breaks: list[Move] = field(default_factory=list)
    """Moves to over double or under half that were kept."""
    set_aside: dict[str, str] = field(default_factory=dict)
    allowed: dict[str, str] = field(default_factory=dict)
    cut: dict[str, list[str]] = field(default_factory=dict)
    """The date from which a field is blank, and why."""
    left_out: dict[str, str] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)
    carried: list[str] = field(default_factory=list)
    undated_groups: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    duplicates: int = 0
    conflicts: int = 0
    not_positive: dict[str, int] = field(default_factory=dict)
    gaps: dict[str, int] = field(default_factory=dict)
    closures: list[str] = field(default_factory=list)
    stray_dates: list[str] = field(default_factory=list)
    undated_rows: int = 0
    empty_files: list[str] = field(default_factory=list)
    excluded: dict[str, int] = field(default_factory=dict)
    """How many rows are in no universe, by reason."""
    bad_bars: int = 0
    not_yet_known: int = 0
    has_members: bool = False
    late_listings: int = 0
    delistings: int = 0
    survivors_only: bool = False
    raw_volume: bool = False
    readjusted: int = 0
    revised: list[str] = field(default_factory=list)
    not_continued: list[str] = field(default_factory=list)

    @classmethod
    def carried_over(cls, stored: Mapping[str, Any]) -> "ImportReport":
        """A report for appended days, which starts with the lasting decisions of the stored one."""
        moves: dict[str, Any] = {key: [Move(**move) for move in stored[key]] for key in ("spliced", "breaks")}
        return cls(**moves, **{key: deepcopy(stored[key]) for key in _STANDING.split()})

    def as_json(self) -> dict[str, Any]:
        """The report as it is stored."""
        return asdict(self)

    def survey(self, dates: Dates, symbols: tuple[str, ...], listed: Mask) -> None:
        """Finds gaps, closures, listings and delistings."""
        counts = np.count_nonzero(listed, axis=0)
        first, stop = listed.argmax(axis=0), len(dates) - listed[::-1].argmax(axis=0)
        holes = np.where(counts > 0, stop - first - counts, 0)
        self.gaps = {symbols[i]: int(holes[i]) for i in np.argsort(-holes, kind="stable") if holes[i]}
        closed = np.flatnonzero(np.diff(dates).astype(int) > LONG_CLOSURE_DAYS)
        self.closures = [f"{dates[day]} to {dates[day + 1]}" for day in closed]
        self.late_listings, self.delistings = int(np.count_nonzero(first)), int(np.count_nonzero(stop < len(dates) - 5))
        stock_years = counts.sum() / DAYS_A_YEAR
        self.survivors_only = bool(stock_years >= 50 and self.delistings < ENDINGS_A_YEAR * stock_years)

    def notes(self, fields: Container[str]) -> tuple[str, ...]:
        """The report in sentences, for a market that has those fields."""
        return (*self._on_prices(), *self._on_fields(fields), *self._on_rows())

    def _on_prices(self) -> Iterator[str]:
        if self.adjusted_by:
            yield f"Prices are adjusted by {self.adjusted_by} and volumes inversely. The factor is not a field."
        if self.raw_volume:
            yield "Close times volume does not match the money traded, so volume counts as unadjusted."
        if self.spliced:
            yield (
                f"Spliced {_count(self.spliced, 'break')}, leaving that day without a return: "
                f"{_moves(self.spliced, 20)}. Overrule one with --keep-break SYMBOL:DATE."
            )
        if self.breaks:
            largest = sorted(self.breaks, key=lambda move: -abs(np.log(move.ratio)))
            yield (
                f"Kept {_count(self.breaks, 'move')} to over double or under half: {_moves(largest, 5)}. "
                "Splice a false one, such as an unadjusted split, with --splice SYMBOL:DATE."
            )
        if self.readjusted:
            yield f"The history of {self.readjusted:,} stocks was rescaled since. New days follow the stored basis."
        if self.revised:
            yield f"The new data disagrees with the stored closes of {abridge(self.revised)}. Those were kept."
        if self.survivors_only:
            yield (
                f"Hardly any stock ends before the market does ({self.delistings:,}), so it probably holds survivors "
                "only. Buying losers will look better than it was."
            )

    def _on_fields(self, fields: Container[str]) -> Iterator[str]:
        for name, reason in self.set_aside.items():
            yield f"Set aside {name}: {reason}. Keep it with --allow {name}."
        for name, (day, reason) in self.cut.items():
            yield f"Set aside {name} from {day} on: {reason}. Keep it with --allow {name}."
        for name, reason in self.allowed.items():
            yield f"Kept {name} as allowed, although {reason}."
        if self.left_out:
            yield f"Left out {abridge((f'{header} ({reason})' for header, reason in self.left_out.items()), 20)}."
        if self.renamed:
            yield f"Read {abridge((f'{header!r} as {name}' for name, header in self.renamed.items()), 30)}."
        if slower := [name for name in self.carried if name in fields and name not in self.undated_groups]:
            yield f"Joined by the date on which each value was known, and held until the next: {abridge(slower)}."
        if undated := [name for name in self.undated_groups if name in fields]:
            yield f"These groups have no dates, so today's labels stand for the past too: {abridge(undated)}."
        if self.not_continued:
            yield f"The new days have no {abridge(self.not_continued)}."
        if self.missing:
            effects = {"volume": " With no volume, the only universe is ALL.", "sector": " Add groups with --groups."}
            yield f"The market has no {abridge(self.missing)}." + "".join(
                effects.get(name, "") for name in self.missing
            )

    def _on_rows(self) -> Iterator[str]:
        if self.duplicates:
            yield f"Dropped {self.duplicates:,} duplicate rows, of which {self.conflicts:,} had other values."
        if self.not_positive:
            counts = abridge(f"{count:,} of {name}" for name, count in self.not_positive.items())
            yield f"Values that cannot be zero or negative count as missing: {counts}."
        if self.gaps:
            yield f"Gaps, in days without a close: {abridge(f'{stock} {days:,}' for stock, days in self.gaps.items())}."
        if self.closures:
            yield f"No stock has a close for over {LONG_CLOSURE_DAYS} days: {abridge(self.closures)}."
        if self.stray_dates:
            yield f"Dropped dates on which hardly any stock has a close: {abridge(self.stray_dates)}."
        if self.excluded:
            counts = abridge(f"{count:,} {_EXCLUDED[reason]}" for reason, count in self.excluded.items())
            yield f"A stock is in no universe on a day when its close could not be traded at. Rows: {counts}."
        if self.bad_bars:
            yield f"Opens and average prices outside the day's range count as missing: {self.bad_bars:,}."
        if self.not_yet_known:
            yield f"{self.not_yet_known:,} rows are dated before their figures were known. Those are left out."
        if self.undated_rows:
            yield f"Dropped {self.undated_rows:,} rows of slower data that do not say when they became known."
        if self.empty_files:
            yield f"No data in {abridge(self.empty_files)}."


def _count(items: list[Move], noun: str) -> str:
    return f"{len(items):,} {noun}{'s' * (len(items) != 1)}"


def _moves(moves: list[Move], limit: int) -> str:
    return abridge((f"{move.symbol}:{move.date} (x{move.ratio:g})" for move in moves), limit)


def abridge(items: Iterable[str], limit: int = 8) -> str:
    """The first items as a list in words, and how many more there are."""
    texts = list(items)
    return ", ".join(texts[:limit]) + (f" and {len(texts) - limit:,} more" if len(texts) > limit else "")
